"""Remove ordinary growth from numeric columns, so that an earlier model can score them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np
import pandas as pd

from emcore.base.typing import FloatArray
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.features import find_point_mass_indices
from tasks.storage.data_profile import Histogram

QUANTILE_LEVEL_TOLERANCE = 0.02
"""A quantile has moved only if no level this close to it matches. In a discrete column, it can jump by chance."""

AGE_GROWTH_RANGE = (0.25, 1.5)
"""The growth of an age's deciles per elapsed day. It is below 1 where some customers' ages restart, as recency does."""


@dataclass(frozen=True)
class Deciles:
    """The deciles of a column in an earlier run: their `values`, and the cumulative share of the rows at each."""

    values: FloatArray
    levels: FloatArray

    @classmethod
    def from_histogram(cls, histogram: Histogram) -> Self:
        edges = np.array(histogram.bins.edges)
        non_missing_counts = np.sum(histogram.counts, axis=0)[:-1]
        return cls(edges, non_missing_counts.cumsum()[: len(edges)] / max(non_missing_counts.sum(), 1))

    @classmethod
    def from_percentiles(cls, percentiles: Sequence[float]) -> Self:
        """Select the deciles from the 101 `percentiles`, which are empty for an empty column."""
        values = np.array(percentiles[10:100:10])
        return cls(values, np.arange(1, len(values) + 1) / 10)

    def match_quantiles(self, column: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the deciles, and the quantiles of `column` at the same levels. Both are empty if either is."""
        finite_values = column[np.isfinite(column)]
        if not len(self.values) or not len(finite_values):
            return np.empty(0), np.empty(0)
        bands = np.clip([self.levels - QUANTILE_LEVEL_TOLERANCE, self.levels + QUANTILE_LEVEL_TOLERANCE], 0, 1)
        return self.values, self.values.clip(*np.quantile(finite_values, bands, method="inverted_cdf"))


def parse_fitted_columns(encoder: TableEncoder, rows: pd.DataFrame, as_of: date) -> pd.DataFrame:
    """Return `rows` with the fitted columns parsed, for a model from `adapt_to_values`. Other columns are kept."""
    fitted_headers = encoder.resolve_headers(encoder.add_missing_outcome(rows)).values()
    return encoder.parse_values(rows, as_of).join(rows.drop(columns=list(fitted_headers), errors="ignore"))


def is_age(column: FloatArray, deciles: Deciles, elapsed_days: int) -> bool:
    """Return whether `column` has grown as a count of days since an event does."""
    previous, current = deciles.match_quantiles(column)
    min_growth, max_growth = np.multiply(AGE_GROWTH_RANGE, elapsed_days)
    return bool(len(previous) and min_growth < np.median(current - previous) < max_growth)


def remove_drift(
    encoder: TableEncoder, rows: pd.DataFrame, deciles_by_column: Mapping[str, Deciles], shift_allowance: float
) -> pd.DataFrame:
    """Return the parsed `rows` without the shift or scale factor that is common to each column.

    A column's median is corrected by at most half its interdecile range, or by `shift_allowance` if that is more.
    Values at a point mass, such as -1 for "never", are not changed.
    """
    point_masses = {feature.column: feature.point_masses for feature in encoder.categorical_features}
    corrected = rows.copy()
    for name, deciles in deciles_by_column.items():
        column = rows[name].to_numpy()
        corrected[name] = _remove_column_drift(column, deciles, point_masses.get(name, ()), shift_allowance)
    return corrected


def _remove_column_drift(
    column: FloatArray, deciles: Deciles, point_masses: tuple[float, ...], shift_allowance: float
) -> FloatArray:
    """Undo a shift or a scale factor, whichever better maps `deciles` to those of `column`."""
    previous, current = deciles.match_quantiles(column)
    continuous_mask = find_point_mass_indices(current, point_masses) == len(point_masses)
    if not continuous_mask.any():
        return column
    max_shift = max(np.ptp(previous) / 2, shift_allowance)
    previous = previous[continuous_mask]
    current = current[continuous_mask]
    shift = np.median(current - previous).clip(-max_shift, max_shift)
    corrected = column - shift
    if (previous > 0).all() and (current > 0).all():
        max_factor = 1 + max_shift / np.median(previous)
        factor = np.median(current / previous).clip(1 / max_factor, max_factor)
        if np.abs(current - previous * factor).sum() < np.abs(current - previous - shift).sum():
            corrected = column / factor
    return np.where(find_point_mass_indices(column, point_masses) < len(point_masses), column, corrected)
