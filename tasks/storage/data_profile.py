"""The schema of profile.json: summary statistics of a run's features, which the next run is compared with."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from emcore.base.metrics import Labels
from emcore.parsing import normalize_label
from tasks.storage.json_record import FORMAT_VERSION, JsonRecord
from tasks.storage.migration import DATA_PROFILE_RENAMES

NUMERIC_BIN_COUNT = 10
MAGNITUDE_QUANTILE_LEVELS = (0.2, 0.5, 0.8)
MIN_MAGNITUDE_SAMPLE_SIZE = 20


class Bins(JsonRecord):
    """The decile edges of a numeric column, or the levels of a categorical one.

    Two more bins follow these: one for unlisted levels, and one for missing values.
    """

    edges: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()

    @classmethod
    def from_values(cls, values: pd.Series) -> Self:
        """Return the bins for the parsed column `values`."""
        if isinstance(values.dtype, pd.CategoricalDtype):
            return cls(levels=tuple(normalize_label(str(level)) for level in values.dropna().unique()))
        quantile_levels = np.arange(1, NUMERIC_BIN_COUNT) / NUMERIC_BIN_COUNT
        return cls(edges=tuple(values.quantile(quantile_levels).dropna().unique()))

    def count_by_segment(self, values: pd.Series, labels: Labels, segment_ids: Sequence[int]) -> NDArray[np.int64]:
        """Count the rows in each segment and bin.

        Parameters
        ----------
        values : Series of shape (n_rows,)
            The parsed column.
        labels : array of shape (n_rows,)
            The segment id of each row.
        segment_ids : sequence of int
            The order of the result's rows.

        Returns
        -------
        array of shape (n_segments, n_bins)
        """
        unlisted_bin = len(self.levels) or len(self.edges) + 1
        missing_bin = unlisted_bin + 1
        if isinstance(values.dtype, pd.CategoricalDtype):
            bin_by_level = {level: index for index, level in enumerate(self.levels)}
            bins = [bin_by_level.get(normalize_label(str(level)), unlisted_bin) for level in values.cat.categories]
            bin_indices = np.array([*bins, missing_bin])[values.cat.codes]  # a missing value has the code -1
        else:
            # With so few edges, comparing is several times faster than a binary search.
            bin_indices = np.less.outer(self.edges, values.to_numpy()).sum(axis=0, dtype=np.uint8)
            bin_indices[values.isna()] = missing_bin
        shape = (max(segment_ids) + 1, missing_bin + 1)
        counts = np.bincount(labels.astype(np.int64) * shape[1] + bin_indices, minlength=math.prod(shape))
        return counts.reshape(shape)[list(segment_ids)]


class Histogram(JsonRecord):
    """The bin counts and the mean of one feature in each segment. The means of a categorical feature are None."""

    bins: Bins
    counts: tuple[tuple[int, ...], ...]
    means: tuple[float | None, ...]


class ColumnBaseline(JsonRecord):
    """The statistics of one input column that the gates compare between runs.

    Attributes
    ----------
    non_mode_count : int or None
        The number of non-missing values that differ from the most frequent value.
    zero_share : float or None
        The share of zeros among the non-missing values.
    magnitude_quantiles : tuple of float
        For a numeric column, quantiles of the distinct nonzero absolute values.
    level_shares : dict
        For a categorical column, the share of each level among the non-missing values.
    """

    missing_rate: float
    non_mode_count: int | None = None
    zero_share: float | None = None
    magnitude_quantiles: tuple[float, ...] = ()
    level_shares: dict[str, float] = Field(default_factory=dict)

    @classmethod
    def from_values(cls, values: pd.Series) -> Self:
        """Compute the statistics of the parsed column `values`."""
        missing_rate = float(values.isna().mean())
        non_missing = values.dropna()
        if non_missing.empty:
            return cls(missing_rate=missing_rate)
        is_date = values.dtype.kind == "M"
        if values.dtype.kind == "f":  # sorting is several times faster than hashing distinct floats
            counts = np.unique(non_missing, return_counts=True)[1]
            zero_mask = non_missing == 0
        else:
            counts = non_missing.value_counts().to_numpy()
            zero_mask = non_missing.isin([0, "0"])
        return cls(
            missing_rate=missing_rate,
            non_mode_count=int(len(non_missing) - counts.max()),
            zero_share=None if is_date else float(zero_mask.mean()),
            magnitude_quantiles=_compute_magnitude_quantiles(non_missing),
            level_shares=_compute_level_shares(non_missing),
        )


class DataProfile(JsonRecord):
    """The content of profile.json, computed from a sample of `row_count` rows."""

    format_1_renames = DATA_PROFILE_RENAMES

    format_version: int = FORMAT_VERSION
    row_count: int
    segments: tuple[int, ...]
    baselines: dict[str, ColumnBaseline]
    histograms: dict[str, Histogram]


def compute_histogram(values: pd.Series, labels: Labels, segment_ids: Sequence[int], bins: Bins) -> Histogram:
    """Return the histogram of `values` in each segment. The parameters are those of `Bins.count_by_segment`."""
    is_numeric = values.dtype.kind == "f"
    means = values.groupby(labels).mean().reindex(segment_ids) if is_numeric else np.full(len(segment_ids), np.nan)
    return Histogram(
        bins=bins,
        counts=bins.count_by_segment(values, labels, segment_ids).tolist(),
        means=tuple(None if np.isnan(mean) else mean for mean in means),
    )


def _compute_magnitude_quantiles(values: pd.Series) -> tuple[float, ...]:
    if values.dtype.kind != "f":
        return ()
    magnitudes = np.abs(values.to_numpy())
    magnitudes = magnitudes[magnitudes != 0]
    if len(magnitudes) < MIN_MAGNITUDE_SAMPLE_SIZE:
        return ()
    # Use distinct values, so that a frequent sentinel, such as -1 for "never", cannot mask a change in the others.
    return tuple(np.quantile(np.unique(magnitudes), MAGNITUDE_QUANTILE_LEVELS))


def _compute_level_shares(values: pd.Series) -> dict[str, float]:
    if not isinstance(values.dtype, pd.CategoricalDtype):
        return {}
    return {normalize_label(level): share for level, share in values.value_counts(normalize=True).items()}
