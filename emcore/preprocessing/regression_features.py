"""Features for a regression, which must stay linear in each column's original units."""

from dataclasses import replace

import numpy as np

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.base.typing import IntArray
from emcore.preprocessing.column_specs import MAX_DISCRETE_VALUES, ColumnSpec, ColumnSpecs, fit_scaling
from emcore.preprocessing.distributions import count_distinct_values, estimate_resolution, sort_numbers
from emcore.preprocessing.features import LOG1P, IdentityTransform, NumericFeature

MAX_GATING_MODE_SHARE = 0.1
"""A predictor with this share of its rows at one value does not gate: a Gaussian would collapse onto that value."""


def build_regression_specs(specs: ColumnSpecs, options: ModelOptions) -> ColumnSpecs:
    """Return new specs for the fitted numeric and date columns, without inferred transforms or point masses."""
    outcome = specs[str(options.outcome)]
    if outcome.values is None or outcome.kind != "number" or len(_count_values(outcome)) <= MAX_DISCRETE_VALUES:
        raise InputError(
            f'The outcome "{options.outcome}" must be a number with more than {MAX_DISCRETE_VALUES} values.'
        )
    fitted_specs = {name: spec for name, spec in specs.items() if spec.model != "ignore"}
    if len(fitted_specs) < 2:
        raise InputError(f'No column is left to predict "{options.outcome}" from. Check `features` and `exclude`.')
    return {
        name: _build_linear_spec(name, spec, options) for name, spec in fitted_specs.items() if spec.kind != "category"
    }


def build_indicator_features(specs: ColumnSpecs) -> list[NumericFeature]:
    """Return a standardized 0/1 feature for each stored level of each category, except its reference level."""
    indicators = []
    for feature in (spec.categorical_feature for spec in specs.values() if spec.categorical_feature):
        levels = [
            (label, index) for label, index in zip(feature.labels, feature.level_indices, strict=False) if index >= 0
        ]
        if len(levels) > 1:  # otherwise the pooled level is the reference
            levels = levels[1:]
        for label, index in levels:
            share = feature.level_shares[index]
            indicators.append(
                NumericFeature(column=feature.column, level=label, center=share, scale=np.sqrt(share * (1 - share)))
            )
    return indicators


def find_shared_indices(
    features: tuple[NumericFeature, ...], specs: ColumnSpecs, options: ModelOptions
) -> tuple[int, ...]:
    """Return the indices of the predictors that have one distribution for all segments."""
    return tuple(
        index
        for index, feature in enumerate(features)
        if feature.column != options.outcome
        and (
            options.response == "classic"
            or feature.level is not None
            or _compute_mode_share(specs[feature.column]) >= MAX_GATING_MODE_SHARE
        )
    )


def _count_values(spec: ColumnSpec) -> IntArray:
    """Return the row count of each distinct value of a numeric column."""
    _, row_counts = count_distinct_values(sort_numbers(spec.values))
    return row_counts


def _compute_mode_share(spec: ColumnSpec) -> float:
    row_counts = _count_values(spec)
    return float(row_counts.max() / row_counts.sum())


def _build_linear_spec(name: str, spec: ColumnSpec, options: ModelOptions) -> ColumnSpec:
    sorted_values = sort_numbers(spec.values)
    is_outcome = name == options.outcome
    uses_log1p = name in options.log1p
    feature = NumericFeature(
        column=name,
        transform=LOG1P if uses_log1p else IdentityTransform(),
        # A rounding variance on a predictor would attenuate its slope.
        resolution=estimate_resolution(sorted_values) if is_outcome else 0.0,
    )
    reason = "the outcome" if is_outcome else "a predictor"
    if uses_log1p:
        reason += ", transformed with log(1 + x)"
    spec = replace(
        spec, reason=reason, numeric_feature=fit_scaling(feature, sorted_values, options), categorical_feature=None
    )
    if spec.kind == "date":
        return replace(spec, model="date")
    return replace(spec, model="skewed" if uses_log1p else "continuous")
