"""The plausible values of each column, which a model stores instead of rows."""

from typing import Any

import numpy as np
import pandas as pd

from emcore.base.disclosure import MIN_GROUP_SIZE, round_statistics
from emcore.base.typing import FloatArray
from emcore.preprocessing.distributions import count_levels, sort_numbers

MAX_LEVELS_PER_COLUMN = 50
MIN_TRIM_PERCENT = 0.1
MAX_TRIM_PERCENT = 25


def is_category(column: pd.Series) -> bool:
    """Return whether `column` has a categorical dtype."""
    return isinstance(column.dtype, pd.CategoricalDtype)


def compute_reference_quantiles(values: pd.DataFrame) -> dict[str, list[Any]]:
    """Return the rounded percentiles of each numeric column, and the most frequent levels of each category."""
    return {
        name: _find_frequent_levels(column.array)
        if is_category(column)
        else _compute_percentiles(column.to_numpy(float))
        for name, column in values.items()
    }


def _find_frequent_levels(labels: pd.Categorical) -> list[Any]:
    levels = [level for level, row_count in count_levels(labels).items() if row_count >= MIN_GROUP_SIZE]
    return levels[:MAX_LEVELS_PER_COLUMN]


def _compute_percentiles(numbers: FloatArray) -> list[Any]:
    sorted_values = sort_numbers(numbers)
    if not len(sorted_values):
        return []
    # The extremes are individual customers' values, and often typos.
    trim_percent = min(max(100 * MIN_GROUP_SIZE / len(sorted_values), MIN_TRIM_PERCENT), MAX_TRIM_PERCENT)
    percents = np.arange(101.0).clip(trim_percent, 100 - trim_percent)
    percentiles = sorted_values[np.rint((len(sorted_values) - 1) * (percents / 100)).astype(np.intp)]
    return sorted(round_statistics(percentiles, sorted_values).tolist())
