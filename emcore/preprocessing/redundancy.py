"""Removal of information that several columns repeat, so that it counts once in the likelihood.

Each function of REDUNDANCY_STEPS takes the fitted specs and the names of the columns that must not be excluded as
derived from others. It returns the specs that it changes.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.robust_statistics import subsample
from emcore.preprocessing import dependency_tests
from emcore.preprocessing.column_specs import ColumnSpec, ColumnSpecs, assign_level_shares, exclude_column
from emcore.preprocessing.features import CategoricalFeature

MAX_LISTED_COLUMNS = 6
FLAG_LEVEL_INDICES = (0, 1, -1)
"""The `level_indices` of a column with two levels and no pooled level."""


class _ColumnSample(NamedTuple):
    values: FloatArray
    resolution: float


def _exclude_derived_numbers(specs: ColumnSpecs, protected_names: set[str]) -> ColumnSpecs:
    """Exclude each numeric column that is a function of others.

    A total is linear in its terms, a product in their logs, and a monotonic function of a column in its ranks.
    """
    numeric_specs = {name: spec for name, spec in specs.items() if spec.kind != "category"}
    excluded: ColumnSpecs = {}
    for draw_sample in (_sample_values, _sample_logs, _sample_ranks):
        samples = {name: draw_sample(spec) for name, spec in numeric_specs.items() if name not in excluded}
        columns = {name: sample.values for name, sample in samples.items()}
        resolutions = {name: sample.resolution for name, sample in samples.items()}
        for name, source_names in dependency_tests.find_linear_dependencies(columns, resolutions):
            excluded[name] = _exclude_as_derived(source_names)
    return {name: spec for name, spec in excluded.items() if name not in protected_names}


def _sample_values(spec: ColumnSpec) -> _ColumnSample:
    resolution = spec.numeric_feature.resolution if spec.numeric_feature else 0.0
    return _ColumnSample(subsample(spec.values), resolution)


def _sample_logs(spec: ColumnSpec) -> _ColumnSample:
    values, resolution = _sample_values(spec)
    positive_mask = values > 0
    log_resolution = resolution * np.sqrt(np.mean(values[positive_mask] ** -2.0)) if positive_mask.any() else 0.0
    return _ColumnSample(np.log(np.where(positive_mask, values, np.nan)), log_resolution)


def _sample_ranks(spec: ColumnSpec) -> _ColumnSample:
    """Rank the values without the point masses, because any two columns of nearly all zeros have similar ranks."""
    values = _sample_values(spec).values
    point_masses = spec.numeric_feature.point_masses if spec.numeric_feature else values
    ranked_mask = ~(np.isnan(values) | np.isin(values, point_masses))
    _, value_indices, row_counts = np.unique(values[ranked_mask], return_inverse=True, return_counts=True)
    ranks = np.full(len(values), np.nan)
    ranks[ranked_mask] = (row_counts.cumsum() - (row_counts - 1) / 2)[value_indices]
    return _ColumnSample(ranks, resolution=1.0)  # ties make the ranks slightly inexact


def _exclude_derived_categories(specs: ColumnSpecs, protected_names: set[str]) -> ColumnSpecs:
    """Exclude each category that groups another's levels or bins a number, since it would create spurious segments."""
    codes = {
        name: _sample_level_codes(spec.categorical_feature, spec)
        for name, spec in specs.items()
        if spec.categorical_feature and spec.kind == "category"
    }
    if not codes:
        return {}
    category_names = list(codes)
    code_matrix = np.array(list(codes.values()))
    numeric_names = [name for name, spec in specs.items() if spec.kind != "category"]
    sort_orders = dependency_tests.SortOrders([_sample_values(specs[name]).values for name in numeric_names])
    excluded: ColumnSpecs = {}
    for name in reversed([name for name in codes if name not in protected_names]):
        source_names = chain(
            (category_names[index] for index in dependency_tests.find_finer_categories(codes[name], code_matrix)),
            (numeric_names[index] for index in sort_orders.find_binned_columns(codes[name])),
        )
        source_name = next((other for other in source_names if other != name and other not in excluded), None)
        if source_name is not None:
            excluded[name] = _exclude_as_derived([source_name])
    return excluded


def _remove_duplicate_levels(specs: ColumnSpecs, protected_names: set[str]) -> ColumnSpecs:
    """Keep a level that several columns share, such as "no contract", in one, and treat it as missing in the others."""
    features = [spec.categorical_feature for spec in specs.values() if spec.categorical_feature]
    features.sort(key=lambda feature: len(feature.level_shares))
    codes = [_sample_level_codes(feature, specs[feature.column]) for feature in features]
    source_names_by_feature: dict[int, dict[int, str]] = defaultdict(dict)
    for feature_index, level, source_index in dependency_tests.find_duplicate_levels(codes):
        source_names_by_feature[feature_index][level] = features[source_index].column
    changed = {}
    for feature_index, source_name_by_level in source_names_by_feature.items():
        feature = features[feature_index]
        spec = specs[feature.column]
        shares = np.array(
            [
                0 if level < 0 or level in source_name_by_level else feature.level_shares[level]
                for level in feature.level_indices
            ]
        )
        reduced_feature = assign_level_shares(feature, shares) if np.count_nonzero(shares) > 1 else None
        listing = _format_names(sorted(set(source_name_by_level.values())))
        if reduced_feature or spec.numeric_feature:
            reason = f"{spec.reason}; information shared with {listing} is counted once"
            changed[feature.column] = replace(spec, categorical_feature=reduced_feature, reason=reason)
        else:
            changed[feature.column] = exclude_column(f"redundant: duplicates {listing}")
    return changed


def _combine_exclusive_flags(specs: ColumnSpecs, protected_names: set[str]) -> ColumnSpecs:
    """Model mutually exclusive flags as one category: each counts only in rows where no more frequent one is set."""
    features = [spec.categorical_feature for spec in specs.values() if spec.kind == "category"]
    flags = [feature for feature in features if feature and feature.level_indices == FLAG_LEVEL_INDICES]
    codes = [_sample_level_codes(flag, specs[flag.column]) for flag in flags]
    changed = {}
    for flag_indices in dependency_tests.find_exclusive_flags(codes):
        for position, flag_index in enumerate(flag_indices[1:], 1):
            flag = flags[flag_index]
            preceding_indices = flag_indices[:position]
            preceding_names = [flags[index].column for index in preceding_indices]
            remaining_codes = codes[flag_index][~np.any([codes[index] == 1 for index in preceding_indices], axis=0)]
            row_counts = np.bincount(remaining_codes[remaining_codes >= 0], minlength=len(FLAG_LEVEL_INDICES))
            has_unset_rows = row_counts[0] > 0
            if has_unset_rows:
                feature = assign_level_shares(flag, row_counts)
                feature = feature.replace(exclusive_flags=tuple(preceding_names))
                reason = f"mutually exclusive with {_format_names(preceding_names)}, so fitted as one category"
                changed[flag.column] = replace(specs[flag.column], categorical_feature=feature, reason=reason)
            else:
                changed[flag.column] = _exclude_as_derived(preceding_names)
    return changed


def _sample_level_codes(feature: CategoricalFeature, spec: ColumnSpec) -> IntArray:
    return subsample(feature.encode(spec.values))


def _exclude_as_derived(source_names: list[str]) -> ColumnSpec:
    return exclude_column(f"redundant: can be computed from {_format_names(source_names)}")


def _format_names(names: list[str]) -> str:
    listing = ", ".join(f'"{name}"' for name in names[:MAX_LISTED_COLUMNS])
    return f"{listing}, ..." if len(names) > MAX_LISTED_COLUMNS else listing


REDUNDANCY_STEPS = (
    _exclude_derived_numbers,
    _exclude_derived_categories,
    _remove_duplicate_levels,
    _combine_exclusive_flags,
)
