"""Conditions on one column, such as "high" or "equal to a level", and the share of each segment that meets them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.typing import FloatArray
from emcore.inspection.binning import MIN_TOTAL_WEIGHT, normalize_counts
from emcore.inspection.profiles import Profiler

RANK_INTERVALS = {
    "low": (0.0, 0.5),
    "middle": (0.25, 0.75),
    "high": (0.5, 1.0),
    "very_low": (0.0, 0.25),
    "lower_middle": (0.25, 0.5),
    "upper_middle": (0.5, 0.75),
    "very_high": (0.75, 1.0),
}
"""The quantiles that each relation covers. Segments have equal weight, so that a large one can be low or high too."""
MAX_LISTED_VALUES = 50


class Trait(NamedTuple):
    """A condition on a column. A missing value never meets it.

    Attributes
    ----------
    column : str
    relation : str
        A key of `RANK_INTERVALS`, or "equal".
    value : str, float or None
        The level or number of the relation "equal".
    """

    column: str
    relation: str
    value: str | float | None = None


class TraitMeter:
    """Measures traits in one grouping of a profiler's rows.

    Parameters
    ----------
    profiler : Profiler
    labels : ndarray of shape (n_rows,)
        The segment id of each row.
    """

    def __init__(self, profiler: Profiler, labels: NDArray[Any]) -> None:
        self.profiler = profiler
        segment_ids, self._segment_indices = np.unique(labels, return_inverse=True)
        self.segment_ids: list[int] = segment_ids.tolist()
        self._sizes = np.bincount(self._segment_indices, profiler.weights).clip(MIN_TOTAL_WEIGHT)
        self._shares: dict[Trait, FloatArray] = {}

    def compute_shares(self, trait: Trait) -> FloatArray:
        """Return the share of each segment's members that has `trait`, in the order of `segment_ids`."""
        if trait not in self._shares:
            self._shares[trait] = self._count_members(trait) / self._sizes
        return self._shares[trait]

    def compute_share(self, trait: Trait, segment: int) -> float:
        """Return the share of one segment's members that has `trait`."""
        return float(self.compute_shares(trait)[self.segment_ids.index(segment)])

    def count_rows(self, segment: int) -> int:
        """Return the unweighted number of rows in one segment."""
        return int(np.count_nonzero(self._segment_indices == self.segment_ids.index(segment)))

    def iterate_traits(self) -> Iterator[Trait]:
        """Yield every relation of every column. "equal" is limited to the most frequent levels and integers."""
        for name, column in self.profiler.values.items():
            counts = column.value_counts().head(MAX_LISTED_VALUES)
            values = list(counts.index[counts >= MIN_GROUP_SIZE])
            if self.profiler.kinds[name] != "category":
                yield from (Trait(name, relation) for relation in RANK_INTERVALS)
                values = [value for value in values if value % 1 == 0 and self.profiler.kinds[name] == "number"]
            yield from (Trait(name, "equal", value) for value in values)

    def _count_members(self, trait: Trait) -> FloatArray:
        weights = self.profiler.weights
        k = len(self.segment_ids)
        column = self.profiler.binned_columns[trait.column]
        if trait.relation == "equal" and column.is_ordered:
            match_mask = self.profiler.values[trait.column].to_numpy(float) == trait.value
            return np.bincount(self._segment_indices, weights * match_mask, k).astype(float)
        counts, _ = column.count_by_group(self._segment_indices, k, weights)
        if trait.relation == "equal":
            return np.asarray(counts[:, column.bounds == trait.value].sum(axis=1))
        (bin_shares,) = normalize_counts(normalize_counts(counts).sum(axis=0, keepdims=True))
        mid_ranks = bin_shares.cumsum() - bin_shares / 2
        low, high = RANK_INTERVALS[trait.relation]
        return np.asarray(counts[:, (low <= mid_ranks) & (mid_ranks <= high)].sum(axis=1))
