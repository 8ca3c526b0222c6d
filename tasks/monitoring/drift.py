"""Measure the drift of each feature and of each segment's share since the parent run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.metrics import Labels
from tasks.storage.data_profile import DataProfile, Histogram, compute_histogram

PSI_PSEUDOCOUNT = 0.5
"""Added to each bin, so that the index is finite when a bin is empty in one run."""


class DriftRow(NamedTuple):
    """One row of drift.parquet.

    `segment` is None for all customers. `previous` and `current` are the means of `feature` or, if `feature` is None,
    the segment's shares.
    """

    segment: int | None
    feature: str | None
    previous: float
    current: float
    psi: float


def compute_psi(previous_counts: ArrayLike, current_counts: ArrayLike) -> float:
    """Return the population stability index (PSI) of two histograms of shape (bin_count,)."""
    counts = np.array([previous_counts, current_counts], dtype=float)
    counts = counts[:, counts.any(axis=0)] + PSI_PSEUDOCOUNT
    previous_shares, current_shares = counts / counts.sum(axis=1, keepdims=True)
    return float(np.sum((current_shares - previous_shares) * np.log(current_shares / previous_shares)))


def compute_feature_drift(
    previous_profile: DataProfile,
    values: pd.DataFrame,
    segments: Labels,
    segment_ids: Sequence[int],
    elapsed_days: Mapping[str, int],
) -> Iterator[DriftRow]:
    """Yield the drift of each feature, over all customers and within each segment that both runs have.

    Parameters
    ----------
    previous_profile : DataProfile
        The parent run's histograms.
    values : DataFrame of shape (row_count, feature_count)
        The current parsed values.
    segments : ndarray of shape (row_count,)
        The segment of each row.
    segment_ids : sequence of int
        The current segment ids.
    elapsed_days : mapping of str to int
        For each feature that is an age, the days since the parent run. An age has drifted only if its distribution has
        neither stayed the same nor shifted by that many days.
    """
    previous_ids = previous_profile.segments
    groups: dict[int | None, tuple[list[int], list[int]]] = {
        None: (list(range(len(previous_ids))), list(range(len(segment_ids))))
    }
    for index, segment in enumerate(segment_ids):
        if segment in previous_ids:
            groups[segment] = ([previous_ids.index(segment)], [index])

    for feature, previous in previous_profile.histograms.items():
        if feature not in values:
            continue
        is_categorical = isinstance(values[feature].dtype, pd.CategoricalDtype)
        if is_categorical != bool(previous.bins.levels):
            continue
        current = compute_histogram(values[feature], segments, segment_ids, previous.bins)
        shifted = current
        if feature in elapsed_days:
            shifted = compute_histogram(values[feature] - elapsed_days[feature], segments, segment_ids, previous.bins)

        for group, (previous_indices, current_indices) in groups.items():
            previous_counts = _sum_counts(previous, previous_indices)
            psi = min(
                compute_psi(previous_counts, _sum_counts(current, current_indices)),
                compute_psi(previous_counts, _sum_counts(shifted, current_indices)),
            )
            previous_mean = _compute_pooled_mean(previous, previous_indices)
            yield DriftRow(group, feature, previous_mean, _compute_pooled_mean(current, current_indices), psi)


def compute_share_drift(previous_sizes: dict[int, int], current_sizes: dict[int, int]) -> Iterator[DriftRow]:
    """Yield the drift of each segment's share. The PSI has two bins: inside and outside the segment."""
    previous_total = sum(previous_sizes.values())
    current_total = sum(current_sizes.values())
    for segment in sorted(previous_sizes | current_sizes):
        previous_size = previous_sizes.get(segment, 0)
        current_size = current_sizes.get(segment, 0)
        psi = compute_psi([previous_size, previous_total - previous_size], [current_size, current_total - current_size])
        yield DriftRow(segment, None, previous_size / previous_total, current_size / current_total, psi)


def build_drift_table(rows: Iterable[DriftRow]) -> pd.DataFrame:
    """Return the content of drift.parquet."""
    dtypes = {"segment": "Int64", "feature": "string", "previous": float, "current": float, "psi": float}
    return pd.DataFrame(list(rows), columns=DriftRow._fields).astype(dtypes)


def compute_drift_metrics(drift: pd.DataFrame) -> dict[str, float]:
    """Return each feature's PSI over all customers, and each segment's largest PSI."""
    overall = drift[drift.segment.isna()]
    metrics = {f"drift/{feature}": psi for feature, psi in zip(overall.feature, overall.psi, strict=True)}
    return metrics | {f"segment_drift/{segment}": psi for segment, psi in drift.groupby("segment").psi.max().items()}


def _sum_counts(histogram: Histogram, segment_indices: list[int]) -> ArrayLike:
    return np.asarray(np.array(histogram.counts)[segment_indices].sum(axis=0))


def _compute_pooled_mean(histogram: Histogram, segment_indices: list[int]) -> float:
    non_null_counts = np.array(histogram.counts)[segment_indices, :-1].sum(axis=1)  # the last bin counts missing values
    # The mean of a few values discloses them, however large the segment is.
    if non_null_counts.sum() < MIN_GROUP_SIZE:
        return np.nan
    means = np.array(histogram.means, float)[segment_indices]
    non_empty_mask = non_null_counts > 0
    return float(np.average(means[non_empty_mask], weights=non_null_counts[non_empty_mask]))
