"""Selection of the model for one column."""

import re
from dataclasses import dataclass, replace
from datetime import date
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from emcore.base.disclosure import MIN_GROUP_SIZE, compute_interquartile_range, interpolate_quantile
from emcore.base.exceptions import InputError, Sensitive
from emcore.base.limits import MAX_LEVELS
from emcore.base.options import ColumnModel, ModelOptions
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.robust_statistics import estimate_cluster_widths
from emcore.parsing import parse_column, parse_labels
from emcore.preprocessing import distributions
from emcore.preprocessing.encoder import ColumnKind, parse_as_kind
from emcore.preprocessing.features import (
    LOG1P,
    CategoricalFeature,
    Column,
    IdentityTransform,
    NumericFeature,
    Transform,
    remove_point_masses,
)
from emcore.preprocessing.identifiers import detect_excluded_identifier
from emcore.preprocessing.integer_codes import is_integer_code, is_postcode

MAX_DISCRETE_VALUES = 3
"""A numeric column with no more distinct values than this consists only of point masses."""
MAX_RATING_VALUES = 7
"""A rating scale with up to this many values consists only of point masses too."""
MAX_STORED_LEVELS = 50
MIN_LEVEL_SHARE = 0.005
"""A level with a smaller share of the rows is pooled with the other rare levels."""
MIN_RELATIVE_VARIANCE = 1e-4
"""The minimum rounding variance, relative to the squared width of one cluster."""
MIN_COUNT_VARIANCE_RATIO = 10
"""A column is reported as a count if its rounding variance exceeds the minimum by this factor."""
ID_HEADER_REGEX = re.compile(r"(^|[^a-z])(id|key|uuid|guid)([^a-z]|$)")
DECLARED_KINDS: dict[ColumnModel | None, ColumnKind] = {"flag": "category", "category": "category", "date": "date"}
DECLARED_REASON = "specified in the settings"


@dataclass(frozen=True, eq=False)
class ColumnSpec:
    """The model selected for one column, with its parsed values and the features that encode them."""

    model: ColumnModel
    reason: str
    kind: ColumnKind = "number"
    values: Any = None  # a `Column`, unless the model is "ignore"
    numeric_feature: NumericFeature | None = None
    categorical_feature: CategoricalFeature | None = None


ColumnSpecs = dict[str, ColumnSpec]


def exclude_column(reason: str) -> ColumnSpec:
    """Return the spec of a column that is not fitted."""
    return ColumnSpec("ignore", reason)


def infer_column_kind(parsed_column: pd.Series) -> ColumnKind:
    """Return the kind of a result of `parse_column`."""
    if parsed_column.dtype.kind == "M":
        return "date"
    return "number" if parsed_column.dtype.kind in "fiu" else "category"


def select_column_spec(name: str, column: pd.Series, options: ModelOptions, as_of: date) -> ColumnSpec:
    """Return the spec of the raw column `name`. Dates are converted to ages in days at `as_of`."""
    declared_model = options.columns.get(name, "count" if name == options.outcome else None)
    if declared_model == "ignore":
        return exclude_column(DECLARED_REASON)
    if identifier := detect_excluded_identifier(name, column, options):
        return exclude_column(f"a direct identifier ({identifier}): name it in `features` or `columns` to fit it")
    has_declared_kind = declared_model is not None or name in options.log1p
    if has_declared_kind:
        kind = DECLARED_KINDS.get(declared_model, "number")
    else:
        if options.detect_columns and name not in options.features and is_postcode(name, column):
            return exclude_column("a postcode: name it in `features` to fit it as a category")
        column = parse_column(column, options)
        kind = infer_column_kind(column)
        if options.detect_columns and is_integer_code(name, column):
            labels = parse_labels(column, options)
            if len(labels.categories) > 2:
                return _select_categorical_spec(name, labels, is_requested=False)
        if not options.detect_columns and kind != "number":
            if name in options.features:
                raise InputError(
                    f'Column "{name}" is not numeric, and `detect_columns` is false, as in the textbook recipe. '
                    "Remove it from `features`, or declare its model in `columns`."
                )
            return exclude_column("not numeric")
    values = parse_as_kind(column, kind, options, as_of)
    if isinstance(values, np.ndarray):
        sorted_values = distributions.sort_numbers(values)
        distinct_count = len(distributions.count_distinct_values(sorted_values)[0])
    else:
        distinct_count = len(values.categories)
    if distinct_count < 2:
        return exclude_column("the same in every row" if distinct_count else "empty")
    if kind == "number" and distinct_count == 2 and options.detect_columns and not has_declared_kind:
        values = parse_labels(column, options)

    is_requested = has_declared_kind or name in options.features
    if isinstance(values, np.ndarray):
        spec = _select_numeric_spec(name, values, sorted_values, kind, is_requested, options)
    else:
        spec = _select_categorical_spec(name, values, is_requested)
    if declared_model and spec.model != "ignore":
        return replace(spec, model=declared_model, reason=DECLARED_REASON)
    return spec


def assign_level_shares(feature: CategoricalFeature, row_counts: FloatArray | IntArray) -> CategoricalFeature:
    """Return `feature` with a level for each positive entry of `row_counts`. Other values count as missing."""
    present_mask = row_counts > 0
    level_indices = np.where(present_mask, present_mask.cumsum() - 1, -1)
    level_shares = row_counts[present_mask] / row_counts.sum()
    return feature.replace(level_indices=tuple(level_indices.tolist()), level_shares=tuple(level_shares.tolist()))


def fit_scaling(feature: NumericFeature, sorted_values: FloatArray, options: ModelOptions) -> NumericFeature:
    """Return `feature` with its center, scale and minimum variance.

    Values are centered even if `scale` is "none", which changes no fit and preserves precision.
    """
    transformed = feature.transform.forward(sorted_values)
    if options.scale == "standard":
        center = transformed.mean()
        scale = transformed.std()
    else:
        center = interpolate_quantile(transformed, 0.5)
        scale = 1.0 if options.scale == "none" else compute_interquartile_range(transformed) or transformed.std()
    min_variance = 0.0
    if feature.resolution:
        min_variance = MIN_RELATIVE_VARIANCE * (estimate_cluster_widths(transformed[None])[0] / scale) ** 2
    return feature.replace(center=float(center), scale=float(scale), min_variance=float(min_variance))


def _fit_categorical_feature(
    name: str, values: Column, labels: tuple[str, ...] = (), point_masses: tuple[float, ...] = ()
) -> CategoricalFeature:
    """Return a feature with one level per label or point mass, and one for all other values if any occur."""
    feature = CategoricalFeature(
        column=name, labels=labels, point_masses=point_masses, level_indices=(), level_shares=()
    )
    indices = feature.find_value_indices(values)
    return assign_level_shares(feature, np.bincount(indices[indices >= 0], minlength=feature.other_index + 1))


def _select_categorical_spec(name: str, values: pd.Categorical, is_requested: bool) -> ColumnSpec:
    row_counts = distributions.count_levels(values)
    level_count = len(row_counts)
    value_count = sum(row_counts.values())
    if is_requested and level_count > MAX_LEVELS:
        raise InputError(
            f'Column "{name}" has {level_count:,} levels, and the limit for a category is {MAX_LEVELS:,}. '
            "Group its levels, or add it to `exclude`."
        )
    # The model is shared, and a level with few rows may be a person's name.
    disclosable_levels = [
        level for level in islice(row_counts, MAX_STORED_LEVELS) if row_counts[level] >= MIN_GROUP_SIZE
    ]
    stored_levels = [level for level in disclosable_levels if row_counts[level] >= MIN_LEVEL_SHARE * value_count]
    is_mostly_distinct = level_count > value_count / 2
    if level_count == 2 or (is_requested and not stored_levels):
        stored_levels = disclosable_levels
    elif not is_requested and (
        is_mostly_distinct or sum(row_counts[level] for level in stored_levels) < value_count / 2
    ):
        cause = "an id or free text" if is_mostly_distinct else "too many rare values"
        return exclude_column(f"{cause}: {level_count:,} different values in {value_count:,} rows")
    if not stored_levels:
        return exclude_column(f"no value occurs in at least {MIN_GROUP_SIZE} rows")

    feature = _fit_categorical_feature(name, values, labels=tuple(sorted(stored_levels)))
    if level_count == 2:
        return ColumnSpec("flag", "two values", "category", values, categorical_feature=feature)
    reason = f"{level_count} different values"
    pooled_count = level_count - len(stored_levels)
    if pooled_count > 1:
        reason += f"; the {pooled_count} rarest are treated as one"
    return ColumnSpec("category", reason, "category", values, categorical_feature=feature)


def _select_numeric_spec(
    name: str,
    values: FloatArray,
    sorted_values: FloatArray,
    kind: ColumnKind,
    is_requested: bool,
    options: ModelOptions,
) -> ColumnSpec:
    declared_model = options.columns.get(name)
    uses_log1p = name in options.log1p
    if uses_log1p and sorted_values[0] <= -1:
        raise InputError(
            f'Column "{name}" has the minimum ',
            Sensitive(f"{sorted_values[0]:g}"),
            ", but log1p requires values above -1. Remove it from `log1p`.",
        )
    if not options.detect_columns and not declared_model:
        feature = NumericFeature(column=name, transform=LOG1P if uses_log1p else IdentityTransform())
        model, reason = _describe_numeric_feature(feature, kind, uses_log1p)
        return ColumnSpec(model, reason, kind, values, fit_scaling(feature, sorted_values, options))
    if not is_requested and kind == "number" and _is_id_column(name, sorted_values):
        return exclude_column("an id: integers that do not repeat")

    # A Gaussian component would fit the answers that accumulate at one end of the scale as a group of their own.
    if kind == "number" and not (declared_model or uses_log1p or options.pca) and _is_rating_scale(sorted_values):
        ratings = tuple(np.unique(sorted_values).tolist())
        reason = f"a scale from {ratings[0]:g} to {ratings[-1]:g}, with a probability for each value"
        rating_feature = _fit_categorical_feature(name, values, point_masses=ratings)
        return ColumnSpec("point_mass", reason, kind, values, categorical_feature=rating_feature)

    point_masses = _select_point_masses(sorted_values, declared_model) if kind == "number" else ()
    continuous_values = remove_point_masses(sorted_values, point_masses)
    categorical_feature = None
    point_mass_reason = None
    if point_masses:
        categorical_feature = _fit_categorical_feature(name, values, point_masses=point_masses)
        listing = " or ".join(f"{point_mass:g}" for point_mass in point_masses)
        point_mass_reason = f"{1 - len(continuous_values) / len(sorted_values):.0%} of the values are {listing}"
        if len(continuous_values) < MIN_GROUP_SIZE or continuous_values[0] == continuous_values[-1]:
            return ColumnSpec("point_mass", point_mass_reason, kind, values, categorical_feature=categorical_feature)

    resolution = distributions.estimate_resolution(continuous_values)
    transform = LOG1P if uses_log1p else _select_transform(continuous_values, resolution, declared_model)
    feature = NumericFeature(column=name, point_masses=point_masses, resolution=resolution, transform=transform)
    feature = fit_scaling(feature, continuous_values, options)
    rounding_variance = np.median(feature.compute_rounding_variance(continuous_values))
    is_count = bool(rounding_variance > MIN_COUNT_VARIANCE_RATIO * feature.min_variance)
    model, reason = _describe_numeric_feature(feature, kind, uses_log1p, is_count, point_mass_reason)
    return ColumnSpec(model, reason, kind, values, feature, categorical_feature)


def _describe_numeric_feature(
    feature: NumericFeature,
    kind: ColumnKind,
    uses_log1p: bool,
    is_count: bool = False,
    point_mass_reason: str | None = None,
) -> tuple[ColumnModel, str]:
    """Return the first model that applies to `feature`, and the reasons for all that apply."""
    reasons: dict[ColumnModel, str] = {}
    if kind == "date":
        reasons["date"] = "a date, converted to its age in days"
    if point_mass_reason:
        reasons["point_mass"] = point_mass_reason
    if feature.transform.kind == "log":
        reasons["skewed"] = "transformed with log(1 + x)" if uses_log1p else "skewed, so fitted on a log scale"
    if is_count:
        reasons["count"] = f"values in steps of {feature.resolution:.3g}"
    if feature.transform.kind == "stretch":
        reasons["continuous"] = "evenly spread over its range, so rescaled to a bell curve"
    if not reasons:
        reasons["continuous"] = "numeric, with no transform"
    return next(iter(reasons)), "; ".join(reasons.values())


def _is_id_column(name: str, sorted_values: FloatArray) -> bool:
    if distributions.is_serial_number(sorted_values):
        return True
    has_id_header = ID_HEADER_REGEX.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()) is not None
    return (
        has_id_header
        and distributions.is_integer_valued(sorted_values)
        and bool(np.count_nonzero(np.diff(sorted_values)) > len(sorted_values) / 2)
    )


def _is_rating_scale(sorted_values: FloatArray) -> bool:
    """Return whether the values are a few consecutive codes, without the rare values in the tail of a count."""
    distinct_values, row_counts = distributions.count_distinct_values(sorted_values)
    if not MAX_DISCRETE_VALUES < len(distinct_values) <= MAX_RATING_VALUES or row_counts.min() < MIN_GROUP_SIZE:
        return False
    lowest_codes = (0, 1, -distinct_values[-1])
    return bool(distinct_values[0] in lowest_codes and (np.diff(distinct_values) == 1).all())


def _select_point_masses(sorted_values: FloatArray, declared_model: ColumnModel | None) -> tuple[float, ...]:
    if declared_model not in (None, "point_mass"):
        return ()
    distinct_values, row_counts = distributions.count_distinct_values(sorted_values)
    if len(distinct_values) <= MAX_DISCRETE_VALUES:
        return tuple(distinct_values[row_counts >= MIN_GROUP_SIZE].tolist())
    point_masses = distributions.detect_point_masses(sorted_values)
    if not point_masses and declared_model and row_counts.max() >= MIN_GROUP_SIZE:
        return (float(distinct_values[row_counts.argmax()]),)
    return point_masses


def _select_transform(sorted_values: FloatArray, resolution: float, declared_model: ColumnModel | None) -> Transform:
    if declared_model == "skewed":
        return distributions.fit_log_transform(sorted_values, resolution)
    if declared_model in ("continuous", "count"):
        return IdentityTransform()
    return distributions.select_transform(sorted_values, resolution)
