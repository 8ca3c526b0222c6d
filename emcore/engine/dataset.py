"""Encoded rows in memory, and the E-step over them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.e_step import EStepParameters, SufficientStatistics
from emcore.engine.kernels import dispatch
from emcore.engine.kernels.arguments import ColumnArrays, RowArrays, RowScores
from emcore.engine.kernels.indicators import Indicators, encode_indicators
from emcore.engine.kernels.row_groups import RowGroups, find_row_groups, make_single_group, sort_by_pattern

MAX_TABLE_SIZE = 64
ROWS_PER_TABLE_ENTRY = 32
"""Limit the combinations of levels in one table of `Indicators`, which is read after every block of every pass."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows in memory. Build it with `from_arrays`.

    Rows with the same missing columns are stored consecutively, so the *storage order* can differ from the *input
    order*. The array properties and `take_rows` use the storage order. The per-row arguments and results of the other
    methods use the input order.

    With `isolates_rows`, a row's scores do not depend on the other rows, not even by rounding. Without it, rows share
    the work for their missing values and levels, as they do in `compute_statistics`.
    """

    columns: ColumnArrays
    dimension: int
    has_missing: bool
    input_indices: IntArray | None  # the input position of each stored row, or None if the orders are the same
    isolates_rows: bool = True

    @classmethod
    def from_arrays(
        cls,
        numbers: FloatArray,
        *,
        rounding_variances: FloatArray | None = None,
        level_codes: IntArray | None = None,
        weights: FloatArray | None = None,
        noise_log_density: FloatArray | None = None,
    ) -> Self:
        """Create a dataset from columns.

        Parameters
        ----------
        numbers : ndarray of shape (d, n)
            NaN marks a missing value.
        rounding_variances : ndarray of shape (d, n), optional
        level_codes : ndarray of shape (categories, n), optional
            Indices into the concatenated levels of all categories, or -1 for a missing value.
        weights : ndarray of shape (n,), optional
        noise_log_density : ndarray of shape (n,), optional
            The log density of each row under the noise component.
        """
        dimension, row_count = numbers.shape
        columns = ColumnArrays(
            numbers=numbers if rounding_variances is None else np.concatenate([numbers, rounding_variances]),
            level_codes=np.empty((0, row_count), np.int64) if level_codes is None else level_codes,
            weights=np.ones(row_count) if weights is None else weights,
            noise_log_density=np.zeros(row_count) if noise_log_density is None else noise_log_density,
        )
        missing_mask = np.isnan(numbers)
        if missing_mask.any():
            input_indices = sort_by_pattern(missing_mask)
            return cls(_take_rows(columns, input_indices), dimension, has_missing=True, input_indices=input_indices)
        columns = ColumnArrays._make(np.require(array, requirements=["C", "W"]) for array in columns)
        return cls(columns, dimension, has_missing=False, input_indices=None)

    def __len__(self) -> int:
        return len(self.columns.weights)

    def __sizeof__(self) -> int:
        """Dask uses this to decide which partitions to move or to spill to disk."""
        return self.nbytes

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.columns, self.input_indices) if array is not None)

    @property
    def numbers(self) -> FloatArray:
        """Shape (d, n)."""
        return self.columns.numbers[: self.dimension]

    @property
    def level_codes(self) -> IntArray:
        """Shape (categories, n)."""
        return self.columns.level_codes

    @property
    def weights(self) -> FloatArray:
        """Shape (n,)."""
        return self.columns.weights

    @property
    def noise_log_density(self) -> FloatArray:
        """Shape (n,)."""
        return self.columns.noise_log_density

    @property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @property
    def has_rounding(self) -> bool:
        return len(self.columns.numbers) > self.dimension

    def take_rows(self, storage_indices: IntArray) -> Self:
        """Return the indexed rows as a new dataset, whose input order is their present storage order."""
        return replace(self, columns=_take_rows(self.columns, np.sort(storage_indices)), input_indices=None)

    def sample_rows(self, row_count: int, rng: np.random.Generator) -> Self:
        """Return `row_count` rows drawn without replacement, or this dataset if it has no more than that."""
        if row_count >= len(self):
            return self
        return self.take_rows(rng.choice(len(self), row_count, replace=False))

    def drop_input_order(self) -> Self:
        """Return the same rows with the storage order as their input order."""
        return replace(self, input_indices=None)

    def restore_input_order(self, values: FloatArray) -> FloatArray:
        """Reorder `values` (n, ...) from storage order to input order. An empty array is returned unchanged."""
        if self.input_indices is None or len(values) == 0:
            return values
        reordered = np.empty_like(values)
        reordered[self.input_indices] = values
        return reordered

    def compute_statistics(self, e_step: EStepParameters) -> SufficientStatistics:
        """Run the E-step of a batch of mixtures, without storing the responsibilities."""
        return self._sum_features(e_step, RowArrays())

    def score_rows(
        self, e_step: EStepParameters, *, with_responsibilities: bool = True, with_imputed: bool = False
    ) -> RowScores:
        """Score each row under a single mixture.

        Returns
        -------
        RowScores
            `log_density` (n,), and if requested `responsibilities` (n, m) and `imputed` (n, d).
        """
        row_count = len(self)
        imputes_means = with_imputed and e_step.is_diagonal  # independent columns need no regression
        scores = RowScores(
            np.empty(row_count),
            np.empty((row_count if with_responsibilities or imputes_means else 0, e_step.parameters.component_count)),
            np.zeros((row_count if with_imputed else 0, self.dimension)),
        )
        self._write_rows(e_step, RowArrays(*scores))
        if imputes_means:
            np.copyto(scores.imputed, scores.responsibilities @ e_step.parameters.means, where=np.isnan(self.numbers.T))
        return RowScores._make(map(self.restore_input_order, scores))

    def compute_log_density(self, e_step: EStepParameters) -> FloatArray:
        """Return the log density (n,) of each row under a single mixture."""
        return self.score_rows(e_step, with_responsibilities=False).log_density

    def compute_emission_log_densities(self, e_step: EStepParameters) -> FloatArray:
        """Run the part of the E-step that precedes the softmax.

        Returns
        -------
        ndarray of shape (n, m)
            ln p(row | component), with missing values marginalized. It excludes the mixing weights and the row weights.
        """
        log_densities = np.empty((len(self), e_step.parameters.component_count))
        self._write_rows(e_step.emission_parameters, RowArrays(component_log_densities=log_densities))
        return self.restore_input_order(log_densities)

    def accumulate_statistics(self, e_step: EStepParameters, responsibilities: FloatArray) -> SufficientStatistics:
        """Run the part of the E-step that follows the softmax.

        Parameters
        ----------
        e_step : EStepParameters
            Determines the conditional moments of the missing values.
        responsibilities : ndarray of shape (n, m)
            Each row is multiplied by its row weight.

        Returns
        -------
        SufficientStatistics
            The fields that come from the softmax are zero: `noise_counts`, `log_likelihoods` and
            `classification_entropies`.
        """
        expected_shape = (len(self), e_step.parameters.component_count)
        if responsibilities.shape != expected_shape:  # the kernel does not check bounds
            raise ValueError(f"`responsibilities` must have shape {expected_shape}, got {responsibilities.shape}.")
        if self.input_indices is not None:
            responsibilities = responsibilities[self.input_indices]
        responsibilities = np.require(responsibilities, np.float64, ["C", "W"])
        return self._sum_features(e_step, RowArrays(given_responsibilities=responsibilities))

    def _sum_features(self, e_step: EStepParameters, rows: RowArrays) -> SufficientStatistics:
        inputs = self._build_kernel_inputs(e_step, isolates_rows=False)
        feature_sums, mixture_totals = dispatch.run_pass(inputs, rows, sum_features=True)
        return SufficientStatistics(feature_sums, *mixture_totals)

    def _write_rows(self, e_step: EStepParameters, rows: RowArrays) -> None:
        """Fill the outputs in `rows`, without the row weights. Imputation needs each row's own missing columns."""
        inputs = self._build_kernel_inputs(e_step, self.isolates_rows or len(rows.imputed) > 0)
        columns = self.columns._replace(weights=np.ones(len(self)))
        dispatch.run_pass(inputs._replace(data=columns), rows, sum_features=False)

    def _build_kernel_inputs(self, e_step: EStepParameters, isolates_rows: bool) -> dispatch.KernelInputs:
        max_table_size = 0 if isolates_rows else min(MAX_TABLE_SIZE, len(self) // ROWS_PER_TABLE_ENTRY)
        indicators = self._get_indicators(e_step, max_table_size)
        groups = None
        if self.has_missing and not e_step.is_diagonal:
            groups = make_single_group(len(self), self.dimension) if isolates_rows else self._row_groups
        return dispatch.KernelInputs(self.columns, e_step.natural_parameters, indicators, groups)

    def _get_indicators(self, e_step: EStepParameters, max_table_size: int) -> Indicators:
        first_feature = len(e_step.natural_parameters.dense_features)
        key = (e_step.is_diagonal, first_feature, max_table_size)
        if key not in self._indicator_cache:
            columns = self._iterate_indicator_codes(e_step.is_diagonal)
            self._indicator_cache[key] = encode_indicators(columns, len(self), first_feature, max_table_size)
        return self._indicator_cache[key]

    def _iterate_indicator_codes(self, is_diagonal: bool) -> Iterator[IntArray]:
        """Yield columns of codes (n,) in the order of `NaturalParameters`, with -1 for no indicator."""
        if is_diagonal and self.has_missing:
            for index, values in enumerate(self.numbers):
                if (missing_mask := np.isnan(values)).any():
                    yield np.where(missing_mask, index, -1)
        for codes in self.level_codes:
            yield np.where(codes < 0, -1, codes + self.dimension) if is_diagonal else codes

    @cached_property
    def _indicator_cache(self) -> dict[tuple[bool, int, int], Indicators]:
        return {}

    @cached_property
    def _row_groups(self) -> RowGroups:
        return find_row_groups(np.isnan(self.numbers))


def _take_rows(columns: ColumnArrays, indices: IntArray) -> ColumnArrays:
    return ColumnArrays._make(array.take(indices, axis=-1) for array in columns)
