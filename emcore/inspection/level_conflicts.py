"""Pairs of levels that never occur in one row, such as "no internet" in one column and "fiber" in another.

The levels of a column are its stored labels or its point masses, followed by one level for all other values.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from emcore.base.typing import BoolArray, IntArray
from emcore.engine.robust_statistics import subsample
from emcore.model.schema import LevelConflict
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.dependency_tests import MAX_VIOLATION_SHARE
from emcore.preprocessing.features import CategoricalFeature

MIN_EXPECTED_ROWS = 5
"""Two levels conflict only if independent columns would have this many rows with both."""
MAX_LEVEL_COUNT = 500
"""Only the most frequent levels of a table are compared, because time and memory grow with the square of this."""


def find_level_conflicts(encoder: TableEncoder, values: pd.DataFrame) -> tuple[LevelConflict, ...]:
    """Return the pairs of levels that (nearly) no row of `values`, a result of `parse_values`, has together."""
    codes = {name: subsample(column) for name, column in encode_levels(encoder, values).items()}
    if len(codes) < 2:
        return ()
    row_counts = Counter(
        {
            (name, level): row_count
            for name, column in codes.items()
            for level, row_count in enumerate(np.bincount(column + 1)[1:].tolist())
        }
    )
    levels = sorted(level for level, _ in row_counts.most_common(MAX_LEVEL_COUNT))
    column_indices = pd.Index(list(codes)).get_indexer([name for name, _ in levels])
    level_indicators = np.array([codes[name] == level for name, level in levels], np.float32)
    observed_indicators = np.array([column >= 0 for column in codes.values()], np.float32)
    # Each matrix has shape (levels, levels), and counts only the rows in which both columns have a value.
    level_sizes = (level_indicators @ observed_indicators.T)[:, column_indices]
    overlap_counts = (observed_indicators @ observed_indicators.T)[np.ix_(column_indices, column_indices)]
    expected_counts = level_sizes * level_sizes.T / overlap_counts.clip(1)
    conflict_mask = (
        (level_indicators @ level_indicators.T <= MAX_VIOLATION_SHARE * expected_counts)
        & (expected_counts >= MIN_EXPECTED_ROWS)
        & (column_indices[:, None] < column_indices)
    )
    return tuple((*levels[first], *levels[second]) for first, second in np.argwhere(conflict_mask).tolist())


def encode_levels(encoder: TableEncoder, values: pd.DataFrame) -> dict[str, IntArray]:
    """Return each row's level, or -1 if it is missing, in each column of `values` that has levels."""
    # A point mass that another column duplicates has no categorical feature.
    features = {
        feature.column: CategoricalFeature(
            column=feature.column, point_masses=feature.point_masses, level_indices=(), level_shares=()
        )
        for feature in encoder.numeric_features
        if feature.point_masses
    }
    features |= {feature.column: feature for feature in encoder.categorical_features}
    return {name: features[name].find_value_indices(values[name].values) for name in values if name in features}


def match_conflict(conflict: LevelConflict, codes: Mapping[str, IntArray]) -> BoolArray:
    """Return which rows of `codes`, a result of `encode_levels`, have both levels of `conflict`."""
    first_name, first_level, second_name, second_level = conflict
    return np.asarray((codes[first_name] == first_level) & (codes[second_name] == second_level))
