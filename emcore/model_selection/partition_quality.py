"""Rates candidates as groupings of the rows. An information criterion only rates them as densities."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from emcore.base.metrics import compute_adjusted_rand_index
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.dataset import Dataset
from emcore.model_selection.candidates import Candidate
from emcore.model_selection.stability import count_label_pairs
from emcore.model_selection.table_sweep import get_block_index

MIN_PROBABILITY = 1e-300


@dataclass(frozen=True)
class PartitionQuality:
    """Three measures of a candidate's segments, each at most 1.

    Attributes
    ----------
    agreement : float
        The mean ARI with all fits that have as many components, one fewer or one more, including this one. A boundary
        that only one covariance structure or one count draws usually models the shape of a group.
    separation : float
        See `compute_separation`.
    balance : float
        The entropy of the segment sizes, as a fraction of that of equal sizes. Splitting off a tail scores low.
    """

    agreement: float
    separation: float
    balance: float


class _Partition(NamedTuple):
    labels: IntArray
    separation: float


class PartitionRater:
    """Measures the `candidates` of one sweep on the rows of `dataset`, and caches the results."""

    def __init__(self, candidates: list[Candidate], dataset: Dataset) -> None:
        self._candidates = [candidate for candidate in candidates if candidate.component_count > 1]
        self._dataset = dataset
        self._partitions: dict[Candidate, _Partition] = {}
        self._rand_indices: dict[frozenset[Candidate], float] = {}
        self.qualities: dict[Candidate, PartitionQuality] = {}

    def measure_quality(self, candidate: Candidate) -> PartitionQuality:
        if candidate not in self.qualities:
            self.qualities[candidate] = PartitionQuality(
                agreement=self.measure_agreement(candidate, max_count_difference=1),
                separation=self._get_partition(candidate).separation,
                balance=float(_compute_entropy(candidate.segment_shares)) / math.log(candidate.segment_count),
            )
        return self.qualities[candidate]

    def measure_agreement(self, candidate: Candidate, max_count_difference: int) -> float:
        """Return the mean ARI with the fits of similar counts. Other blocks are left out, as `k` may exclude them."""
        count = candidate.component_count
        rand_indices = [
            self._measure_rand_index(candidate, other)
            for other in self._candidates
            if abs(other.component_count - count) <= max_count_difference
            and get_block_index(other.component_count) == get_block_index(count)
        ]
        return float(np.mean(rand_indices))

    def _measure_rand_index(self, first: Candidate, second: Candidate) -> float:
        pair = frozenset((first, second))
        if pair not in self._rand_indices:
            labels, other_labels = self._get_partition(first).labels, self._get_partition(second).labels
            counts = count_label_pairs(labels, other_labels, first.segment_count)
            self._rand_indices[pair] = compute_adjusted_rand_index(counts)
        return self._rand_indices[pair]

    def _get_partition(self, candidate: Candidate) -> _Partition:
        if candidate not in self._partitions:
            probabilities = candidate.predict_probabilities(self._dataset)
            self._partitions[candidate] = _Partition(probabilities.argmax(axis=1), compute_separation(probabilities))
        return self._partitions[candidate]


def compute_separation(probabilities: FloatArray) -> float:
    """Return the fraction of the entropy of the segment sizes that a row's responsibilities (n, k) remove.

    It is 1 if every row certainly belongs to one segment, and 0 if the segments coincide.
    """
    size_entropy = float(_compute_entropy(probabilities.mean(axis=0)))
    return 1 - float(_compute_entropy(probabilities).mean()) / size_entropy if size_entropy > 0 else 0.0


def _compute_entropy(probabilities: FloatArray) -> FloatArray:
    entropy: FloatArray = -(probabilities * np.log(probabilities.clip(MIN_PROBABILITY))).sum(axis=-1)
    return entropy
