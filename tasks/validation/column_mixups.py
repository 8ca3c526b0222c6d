"""Find a negated column or two swapped columns, even where the parent model finds the new values plausible.

A column is mixed up if undoing the suspected error restores the histograms in the parent's profile. With ids, each
segment's customers are compared with that segment's histogram, which also separates columns with the same marginal.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from emcore.base.metrics import Labels
from tasks.storage.data_profile import DataProfile, compute_histogram

KS_CRITICAL_VALUE = 1.63
"""The critical value of the two-sample Kolmogorov-Smirnov test at the 1% level."""

MAX_REMAINING_DISTANCE_SHARE = 0.5
"""A correction must remove at least the rest of a column's distance. The remainder allows for ordinary change."""

MAX_SUSPECT_COLUMN_COUNT = 10
"""Only the most changed columns are tested, since the number of pairs grows quadratically."""


@dataclass(frozen=True)
class _Distance:
    """A Kolmogorov-Smirnov distance, averaged over segments, and the part of it that sampling can cause."""

    value: float
    sampling_margin: float

    def is_explained_by(self, corrected: "_Distance") -> bool:
        is_significant = self.value - corrected.value > self.sampling_margin
        return is_significant and corrected.value < MAX_REMAINING_DISTANCE_SHARE * self.value


def find_column_mixup(
    values: pd.DataFrame, previous_segments: Labels | None, profile: DataProfile
) -> tuple[str, str] | None:
    """Return a column of `values` that is negated or swapped, with a message, or None.

    Parameters
    ----------
    values : DataFrame of shape (n_rows, n_columns)
        Parsed columns that the parent model fitted.
    previous_segments : ndarray of shape (n_rows,), or None
        Each row's segment in the parent run. None if the runs have no ids in common.
    profile : DataProfile
        The parent run's profile.
    """

    def compute_distance(column: pd.Series, name: str) -> _Distance:
        return _compute_distance(column, name, previous_segments, profile)

    distances = {name: compute_distance(values[name], name) for name in values}
    changed_names = [name for name, distance in distances.items() if distance.value > distance.sampling_margin]
    suspect_names = sorted(changed_names, key=lambda name: -distances[name].value)[:MAX_SUSPECT_COLUMN_COUNT]
    numeric_names = set(values.select_dtypes("number"))

    for name in suspect_names:
        if name in numeric_names and distances[name].is_explained_by(compute_distance(-values[name], name)):
            return name, f'Column "{name}" matches the last run only if it is negated. Has its sign changed?'
    for first, second in combinations(suspect_names, 2):
        if (
            (first in numeric_names) == (second in numeric_names)
            and distances[first].is_explained_by(compute_distance(values[second], first))
            and distances[second].is_explained_by(compute_distance(values[first], second))
        ):
            return first, f'Column "{first}" and column "{second}" match each other in the last run. Are they swapped?'
    return None


def _compute_distance(
    column: pd.Series, name: str, previous_segments: Labels | None, profile: DataProfile
) -> _Distance:
    """Return the distance of the non-missing values of `column` from the parent's histograms of column `name`."""
    histogram = profile.histograms[name]
    previous_counts = np.array(histogram.counts)
    if previous_segments is None:
        previous_counts = previous_counts.sum(axis=0, keepdims=True)
        current_histogram = compute_histogram(column, np.ones(len(column), int), [1], histogram.bins)
    else:
        current_histogram = compute_histogram(column, previous_segments, profile.segments, histogram.bins)

    # Shape (2 runs, segments, bins). The last bin counts missing values, which have their own gate.
    counts = np.array([previous_counts, current_histogram.counts])[:, :, :-1]
    counts = counts[:, counts.any(axis=2).all(axis=0)]
    sizes = counts.sum(axis=2)
    previous_cdf, current_cdf = counts.cumsum(axis=2) / sizes[:, :, None]
    _, current_sizes = sizes
    weights = current_sizes / current_sizes.sum()
    return _Distance(
        value=float(weights @ np.abs(current_cdf - previous_cdf).max(axis=1)),
        sampling_margin=float(KS_CRITICAL_VALUE * weights @ np.sqrt((1 / sizes).sum(axis=0))),
    )
