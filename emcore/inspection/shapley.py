"""Shapley values of the membership probabilities.

The value of a coalition is the membership probability given its columns alone, which a mixture has in closed form.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.typing import BoolArray, FloatArray
from emcore.inspection.reference_quantiles import is_category
from emcore.model.fitted_model import FittedModel
from emcore.model.values import adapt_to_values

MAX_BATCH_CELL_COUNT = 4_000_000


@dataclass(frozen=True)
class Coalitions:
    """The coalitions to evaluate. The Shapley values are `weights @ coalition_values`.

    Attributes
    ----------
    member_mask : ndarray of shape (n_coalitions, n_features)
    weights : ndarray of shape (n_features, n_coalitions)
    """

    member_mask: BoolArray
    weights: FloatArray

    @property
    def is_exact(self) -> bool:
        """Whether every subset of the features is included."""
        coalition_count, feature_count = self.member_mask.shape
        return bool(coalition_count == 2**feature_count)


def plan_coalitions(feature_count: int, max_coalition_count: int, seed: int) -> Coalitions:
    """Return every coalition if `max_coalition_count` allows, else the prefixes of random feature permutations."""
    if 2**feature_count <= max_coalition_count:
        return _enumerate_coalitions(feature_count)
    pair_count = max(1, max_coalition_count // (2 * feature_count))
    return _sample_coalitions(feature_count, pair_count, np.random.default_rng(seed))


def compute_shapley_values(
    model: FittedModel, values: pd.DataFrame, coalitions: Coalitions, feature_names: Sequence[str] | None = None
) -> FloatArray:
    """Return the Shapley values, (n_rows, n_features, k). Columns outside `feature_names` are always observed."""
    model = adapt_to_values(model)
    coalition_count, feature_count = coalitions.member_mask.shape
    feature_indices = values.columns.get_indexer(values.columns if feature_names is None else feature_names)
    observed_mask = np.ones((coalition_count, values.shape[1]), bool)
    observed_mask[:, feature_indices] = coalitions.member_mask
    shapley_values = np.empty((len(values), feature_count, model.k))
    batch_size = max(1, MAX_BATCH_CELL_COUNT // observed_mask.size)
    for start in range(0, len(values), batch_size):
        row_indices = np.arange(start, min(start + batch_size, len(values)))
        batch_mask = observed_mask.repeat(len(row_indices), axis=0)
        masked_values = mask_values(values, np.tile(row_indices, coalition_count), batch_mask)
        coalition_values = model.predict_proba(masked_values).reshape(coalition_count, len(row_indices), -1)
        shapley_values[row_indices] = np.tensordot(coalitions.weights, coalition_values, 1).swapaxes(0, 1)
    return shapley_values


def mask_values(values: pd.DataFrame, row_indices: NDArray[Any], observed_mask: BoolArray) -> pd.DataFrame:
    """Return the rows at `row_indices`, with missing values where `observed_mask`, of the result's shape, is False."""
    columns = {}
    for (name, column), column_mask in zip(values.items(), observed_mask.T, strict=True):
        if is_category(column):
            codes = np.where(column_mask, column.array.codes[row_indices], -1)
            columns[name] = pd.Categorical.from_codes(codes, dtype=column.dtype)
        else:
            columns[name] = np.where(column_mask, column.to_numpy()[row_indices], np.nan)
    return pd.DataFrame(columns, copy=False)


def _enumerate_coalitions(feature_count: int) -> Coalitions:
    bits = (np.arange(2**feature_count)[:, None] >> np.arange(feature_count)) & 1
    member_mask = bits.astype(bool)
    other_member_counts = member_mask.sum(axis=1) - member_mask.T
    weight_by_size = np.array([1 / (feature_count * comb(feature_count - 1, size)) for size in range(feature_count)])
    return Coalitions(member_mask, np.where(member_mask.T, 1, -1) * weight_by_size[other_member_counts])


def _sample_coalitions(feature_count: int, pair_count: int, rng: np.random.Generator) -> Coalitions:
    """Pair each permutation with its reverse, which reduces the variance. The estimates still sum exactly."""
    features = np.arange(feature_count)
    positions = rng.permuted(np.tile(features, (pair_count, 1)), axis=1)
    positions = np.concatenate([positions, feature_count - 1 - positions])
    prefix_masks = positions[:, None, :] < np.arange(feature_count + 1)[:, None]
    member_mask, coalition_indices = np.unique(prefix_masks.reshape(-1, feature_count), axis=0, return_inverse=True)
    coalition_indices = coalition_indices.reshape(len(positions), feature_count + 1)
    with_feature = np.take_along_axis(coalition_indices, positions + 1, axis=1)
    without_feature = np.take_along_axis(coalition_indices, positions, axis=1)
    weights = np.zeros((feature_count, len(member_mask)))
    np.add.at(weights, (features, with_feature), 1 / len(positions))
    np.add.at(weights, (features, without_feature), -1 / len(positions))
    return Coalitions(member_mask, weights)
