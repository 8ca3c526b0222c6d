"""Discretize a column into a few bins, so that any grouping of its rows is cheap to count."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.disclosure import MIN_GROUP_SIZE, is_shared, scale_by_powers_of_ten
from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.inspection.reference_quantiles import is_category

BIN_QUANTILES = np.linspace(0, 1, 201)
MISSING_CODE = -1
MIN_TOTAL_WEIGHT = 1e-9
"""The lower bound of a denominator, so that an empty group has shares of 0."""
ROUNDING_TOLERANCE = 1e-9


@dataclass(frozen=True)
class BinnedColumn:
    """A discretized column.

    Attributes
    ----------
    codes : ndarray of shape (n_rows,)
        The bin index of each row, or `MISSING_CODE`.
    bounds : ndarray of shape (n_bins,)
        The inclusive upper bound of each bin, or the levels of a category.
    is_ordered : bool
        False for a category.
    """

    codes: IntArray
    bounds: NDArray[Any]
    is_ordered: bool

    @cached_property
    def reportable_mask(self) -> BoolArray:
        """Whether each bin has at least `MIN_GROUP_SIZE` rows, so that naming it discloses no individual."""
        return np.bincount(self.codes + 1, minlength=len(self.bounds) + 1)[1:] >= MIN_GROUP_SIZE

    def count_by_group(
        self, group_indices: NDArray[Any], group_count: int, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the weighted counts per bin, (group_count, n_bins), and of missing values, (group_count,)."""
        slot_count = len(self.bounds) + 1
        counts = np.bincount(group_indices * slot_count + self.codes + 1, weights, group_count * slot_count)
        table = counts.reshape(group_count, slot_count).astype(float)
        return table[:, 1:], table[:, 0]

    def take_rows(self, row_indices: NDArray[Any]) -> Self:
        """Return the same bins for a subset of the rows."""
        return replace(self, codes=self.codes[row_indices])


class SortedColumn(NamedTuple):
    """The non-missing rows of a numeric column, by ascending value."""

    row_indices: IntArray
    values: FloatArray


def sort_column(column: pd.Series) -> SortedColumn:
    numbers = column.to_numpy(float)
    row_indices = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
    return SortedColumn(row_indices, numbers[row_indices])


def discretize_column(column: pd.Series) -> BinnedColumn:
    """Bin a category by level, and a numeric column at its rounded quantiles."""
    if is_category(column):
        levels = column.array.categories.to_numpy(object)
        return BinnedColumn(column.array.codes.astype(np.intp), levels, is_ordered=False)
    return discretize_numbers(sort_column(column), len(column))


def discretize_numbers(column: SortedColumn, row_count: int) -> BinnedColumn:
    """Return `discretize_column` for a numeric column that is already sorted."""
    bounds = np.append(round_thresholds(column.values), np.inf)
    codes = np.full(row_count, MISSING_CODE)
    codes[column.row_indices] = bounds.searchsorted(column.values)
    return BinnedColumn(codes, bounds, is_ordered=True)


def normalize_counts(counts: FloatArray) -> FloatArray:
    """Divide each row of `counts`, (n_groups, n_bins), by its total."""
    return np.asarray(counts / counts.sum(axis=1, keepdims=True).clip(MIN_TOTAL_WEIGHT))


def compute_bin_shares(counts: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the distribution over bins inside each group and outside it, both (n_groups, n_bins)."""
    return normalize_counts(counts), normalize_counts(counts.sum(axis=0) - counts)


def round_thresholds(sorted_values: FloatArray) -> FloatArray:
    """Return a threshold with few significant digits between each quantile and the next."""
    if not len(sorted_values):
        return sorted_values
    quantiles = np.unique(sorted_values[np.rint(BIN_QUANTILES * (len(sorted_values) - 1)).astype(int)])
    low, high = quantiles[:-1], quantiles[1:]
    thresholds = _round_between(low, high)
    # A quantile that rounding left unchanged is an individual's value, unless many rows share it.
    disclosed_mask = (thresholds == low) & ~is_shared(low, sorted_values)
    midpoints = (low + high) / 2
    disclosed_mask &= midpoints < high  # adjacent floats have no midpoint
    thresholds[disclosed_mask] = _round_between(midpoints[disclosed_mask], high[disclosed_mask])
    return np.unique(thresholds)


def _round_between(low: FloatArray, high: FloatArray) -> FloatArray:
    """Return a number with few significant digits in each interval [low, high)."""
    exponents = np.floor(np.log10(high - low)).astype(np.int64)
    coarse = _round_up(low, exponents + 1)
    return np.where(coarse < high, coarse, _round_up(low, exponents))


def _round_up(values: FloatArray, exponents: IntArray) -> FloatArray:
    """Round up to a multiple of 10**exponent, so that the printed threshold is the applied one."""
    return scale_by_powers_of_ten(np.ceil(values / 10.0**exponents - ROUNDING_TOLERANCE), exponents)
