"""A sample of rows with their membership probabilities."""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.inspection.binning import MIN_TOTAL_WEIGHT, discretize_column
from emcore.inspection.profiles import Profiler
from emcore.inspection.reference_quantiles import MAX_LEVELS_PER_COLUMN, is_category
from emcore.model.fitted_model import FittedModel
from emcore.model.values import adapt_to_values
from emcore.preprocessing.encoder import to_frame

MIN_ROWS_PER_SEGMENT = 10
"""The lower bound of a segment's quota in a stratified subsample."""


@dataclass(frozen=True)
class ScoredSample:
    """Rows that a model has scored.

    Attributes
    ----------
    model : FittedModel
    values : DataFrame of shape (n_rows, n_features)
        The fitted columns in original units.
    memberships : ndarray of shape (n_rows, k)
        Membership probabilities.
    weights : ndarray of shape (n_rows,)
        Sampling weights: the number of table rows that each row represents.
    row_weights : ndarray of shape (n_rows,)
        The weights from the `weight` setting, which multiply the sampling weights in a profile.
    """

    model: FittedModel
    values: pd.DataFrame
    memberships: FloatArray
    weights: FloatArray
    row_weights: FloatArray

    @classmethod
    def from_frame(cls, model: FittedModel, frame: pd.DataFrame, as_of: date | None = None) -> Self:
        """Score every row of `frame`, with a sampling weight of 1."""
        frame = to_frame(frame)
        values = model.encoder.parse_values(frame, as_of or model.as_of)
        return cls(
            model=model,
            values=values,
            memberships=model.predict_proba(frame, as_of),
            weights=np.ones(len(values)),
            row_weights=model.compute_weights(frame),
        )

    @cached_property
    def value_model(self) -> FittedModel:
        """The model that accepts `values` as input."""
        return adapt_to_values(self.model)

    @cached_property
    def segment_indices(self) -> IntArray:
        """Each row's most probable segment, as a column index of `memberships`."""
        return np.asarray(self.memberships.argmax(axis=1))

    @cached_property
    def segment_ids(self) -> IntArray:
        """The id of each row's most probable segment."""
        return np.array(self.model.segments.ids)[self.segment_indices]

    @cached_property
    def profiler(self) -> Profiler:
        """The profiler of `values`, with both kinds of weight applied."""
        return Profiler(self.values, self.model.encoder.kinds, self.weights * self.row_weights)

    @cached_property
    def coordinates(self) -> pd.DataFrame:
        """The numeric and date columns, transformed and scaled as in the fit."""
        return self.model.encoder.compute_coordinates(self.values, self.model.as_of)

    def compute_profile(self) -> pd.DataFrame:
        """Return the profile of the model's segments. See `Profiler.compute_profile`."""
        return self.profiler.compute_profile(self.segment_ids)

    def compute_points(self, max_level_count: int | None = None) -> tuple[FloatArray, list[str]]:
        """Embed the rows in Euclidean space, where different levels of a category are at distance 1.

        Parameters
        ----------
        max_level_count : int, optional
            The number of levels to keep over all categories, the most discriminative first.

        Returns
        -------
        points : ndarray of shape (n_rows, n_dimensions)
        feature_names : list of str
            The source column of each dimension.
        """
        levels = self._rank_levels()[:max_level_count]
        blocks = [np.empty((len(self.weights), 0))]
        feature_names = []
        for name, column in self.values.items():
            if is_category(column):
                codes = sorted(code for feature, code in levels if feature == name)
                block = np.equal.outer(column.array.codes, codes) / np.sqrt(2)
            else:
                block = self.coordinates[name].to_numpy(float, copy=True)[:, None]
            self._impute_segment_means(block, column.isna().to_numpy())
            blocks.append(block)
            feature_names += [name] * block.shape[1]
        return np.hstack(blocks), feature_names

    def take_rows(self, row_indices: NDArray[Any]) -> Self:
        """Return the rows at `row_indices`, with their weights unchanged."""
        return replace(
            self,
            values=self.values.iloc[row_indices],
            memberships=self.memberships[row_indices],
            weights=self.weights[row_indices],
            row_weights=self.row_weights[row_indices],
        )

    def draw_stratified_rows(self, max_row_count: int) -> tuple[IntArray, FloatArray]:
        """Draw about `max_row_count` rows, with an equal quota per segment.

        Returns
        -------
        row_indices : ndarray of shape (n_drawn,)
        weights : ndarray of shape (n_drawn,)
            Sampling weights that preserve each segment's total.
        """
        row_count = len(self.weights)
        if row_count <= max_row_count:
            return np.arange(row_count), self.weights
        order = np.random.default_rng(self.model.options.seed).permutation(row_count)
        ranks_in_segment = pd.Series(order).groupby(self.segment_indices[order]).cumcount().to_numpy()
        quota = max(max_row_count // self.model.k, MIN_ROWS_PER_SEGMENT)
        row_indices = np.sort(order[ranks_in_segment < quota])
        segment_indices = self.segment_indices[row_indices]
        weights = self.weights[row_indices]
        original_totals = np.bincount(self.segment_indices, self.weights)
        drawn_totals = np.bincount(segment_indices, weights)
        return row_indices, weights * original_totals[segment_indices] / drawn_totals[segment_indices]

    def subsample_rows(self, max_row_count: int) -> Self:
        """Return the reweighted rows that `draw_stratified_rows` selects."""
        row_indices, weights = self.draw_stratified_rows(max_row_count)
        return replace(self.take_rows(row_indices), weights=weights)

    def _impute_segment_means(self, block: FloatArray, missing_mask: BoolArray) -> None:
        """Fill missing values in place with their segment's mean, so that they do not move a row away from it."""
        for segment_index in np.unique(self.segment_indices[missing_mask]):
            member_mask = self.segment_indices == segment_index
            observed = block[member_mask & ~missing_mask]
            if not len(observed):
                observed = block[~missing_mask]
            block[member_mask & missing_mask] = observed.mean(axis=0) if len(observed) else 0

    def _rank_levels(self) -> list[tuple[str, int]]:
        """Return the frequent levels as (column, code), by decreasing between-segment variance of their share."""
        variances: dict[tuple[str, int], float] = {}
        for name, column in self.values.items():
            if not is_category(column):
                continue
            counts, _ = discretize_column(column).count_by_group(self.segment_indices, self.model.k, self.weights)
            segment_sizes = counts.sum(axis=1).clip(MIN_TOTAL_WEIGHT)
            level_totals = counts.sum(axis=0)
            share_deviations = counts / segment_sizes[:, None] - level_totals / segment_sizes.sum()
            between_variances = segment_sizes @ share_deviations**2
            frequent_codes = np.argsort(-level_totals, kind="stable")[:MAX_LEVELS_PER_COLUMN].tolist()
            variances |= {(name, code): between_variances[code] for code in frequent_codes}
        return sorted(variances, key=variances.__getitem__, reverse=True)
