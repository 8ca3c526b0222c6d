"""Agreement metrics between two labelings of the same rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from emcore.base.typing import FloatArray, IntArray

Labels = NDArray[np.integer[Any]]


def build_contingency_table(
    old_labels: Labels, new_labels: Labels, old_ids: Sequence[int], new_ids: Sequence[int]
) -> IntArray:
    """Return row counts of shape (len(old_ids), len(new_ids)). The ids must be ascending and include every label."""
    flat_indices = np.searchsorted(old_ids, old_labels) * len(new_ids) + np.searchsorted(new_ids, new_labels)
    return np.bincount(flat_indices, minlength=len(old_ids) * len(new_ids)).reshape(len(old_ids), len(new_ids))


def compute_adjusted_rand_index(counts: IntArray) -> float:
    """Return the adjusted Rand index of the contingency table `counts`."""
    old_pair_count = _count_ordered_pairs(counts.sum(axis=1))
    new_pair_count = _count_ordered_pairs(counts.sum(axis=0))
    expected_pair_count = old_pair_count * new_pair_count / max(_count_ordered_pairs(counts.sum()), 1)
    denominator = (old_pair_count + new_pair_count) / 2 - expected_pair_count
    return (_count_ordered_pairs(counts) - expected_pair_count) / denominator if denominator else 1.0


def compute_best_jaccard(counts: IntArray) -> FloatArray:
    """Return the maximum Jaccard index of each group of the first labeling with any group of the second."""
    union_sizes = counts.sum(axis=1, keepdims=True) + counts.sum(axis=0) - counts
    jaccard_indices: FloatArray = (counts / union_sizes.clip(1)).max(axis=1)
    return jaccard_indices


def _count_ordered_pairs(group_sizes: IntArray | np.int64) -> float:
    return float(np.vdot(group_sizes, group_sizes - 1.0))
