"""Model selection for a table: the sweep, followed by the selection of one candidate."""

import math
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from emcore.base.exceptions import InputError
from emcore.base.options import ModelOptions
from emcore.base.typing import IntArray
from emcore.engine.dataset import Dataset
from emcore.engine.m_step import MixtureMStep
from emcore.engine.solvers.batch import run_em
from emcore.model_selection.candidates import Candidate
from emcore.model_selection.selector import CandidateSelector
from emcore.model_selection.stability import Stability
from emcore.model_selection.summary import build_sweep_table, collect_warnings
from emcore.model_selection.table_sweep import fit_candidates
from emcore.preprocessing import TableEncoder
from emcore.preprocessing.encoder import get_prior_strength

MAX_PARSED_SAMPLE_ROWS = 20_000
MIN_SWEEP_ROWS = 30_000
SWEEP_ROWS_PER_SMALLEST_SEGMENT = 300
"""More rows than these two limits allow would only resolve details that the selection ignores."""
MAX_PREVIEW_ROW_ITERATIONS = 2_000_000
"""Surplus components converge very slowly on many rows, because they divide a group arbitrarily."""
MIN_MEMBERSHIP_MARGIN = 0.1
"""A row clearly belongs to a segment whose responsibility exceeds all others by this much."""

# A table is treated as the result of a join that duplicated its rows only if it meets all three limits.
MIN_DUPLICATED_FRACTION = 0.8
MIN_DISTINCT_ROWS = 20
MIN_HIGH_CARDINALITY_COLUMNS = 2


@dataclass(frozen=True, eq=False)
class Preview:
    """The candidate for one number of segments, and the tolerance to which a final fit would converge it."""

    candidate: Candidate
    tol: float

    @cached_property
    def converged_candidate(self) -> Candidate:
        """The sweep stops a fit once its rank is known, while rows may still be changing segments."""
        search = self.candidate.search
        max_iter = min(search.max_iter, math.ceil(MAX_PREVIEW_ROW_ITERATIONS / len(search.dataset)))
        return _converge(self.candidate, search.dataset, self.tol, max_iter)


@dataclass(frozen=True, eq=False)
class Selection:
    """The result of `select_model`.

    Attributes
    ----------
    encoder : TableEncoder
    selected : Candidate
    stability : Stability or None
        Of `selected`, if it was measured.
    supported_k : tuple of int
        The smallest and the largest number of segments that the data supports about as well as the selected one.
    previews : dict of int to Preview
        By each allowed number of segments.
    table : DataFrame
        One row per candidate, as in sweep.parquet.
    reason : str
        Why `selected` was selected.
    warnings : tuple of str
    row_count : int
        The number of rows to which the candidates were fitted.
    parsed_sample : DataFrame
        Up to MAX_PARSED_SAMPLE_ROWS of these rows, as `TableEncoder.parse_values` returns them.
    raw_sample : DataFrame
        The sample that `select_model` received.
    """

    encoder: TableEncoder
    selected: Candidate
    stability: Stability | None
    supported_k: tuple[int, int]
    previews: dict[int, Preview]
    table: pd.DataFrame
    reason: str
    warnings: tuple[str, ...]
    row_count: int
    parsed_sample: pd.DataFrame
    raw_sample: pd.DataFrame

    @property
    def best_by_k(self) -> dict[int, Candidate]:
        """For each allowed number of segments, the candidate that is selected if `k` is fixed to it."""
        return {k: preview.candidate for k, preview in self.previews.items()}

    def predict_labels(self, frame: pd.DataFrame, as_of: date) -> dict[int, IntArray]:
        """Return each row's segment for each allowed `k`. Segments are numbered from 1 by descending size."""
        dataset = self.encoder.encode_values(self.encoder.parse_values(frame, as_of))
        candidates = {k: preview.converged_candidate for k, preview in self.previews.items()}
        return {
            k: rank_by_size(candidate.segment_shares)[candidate.predict_labels(dataset)]
            for k, candidate in candidates.items()
        }


def rank_by_size(sizes: ArrayLike) -> IntArray:
    """Return the rank of each size, with 1 for the largest."""
    return np.argsort(np.argsort(-np.asarray(sizes), kind="stable")) + 1


def select_model(encoder: TableEncoder, sample: pd.DataFrame, options: ModelOptions, as_of: date) -> Selection:
    """Select the number of segments and the covariance structure for `sample`, whose row order has no effect."""
    values, content_ids = _sort_by_content(encoder.parse_values(sample, as_of).reset_index(drop=True))
    values = _drop_join_duplicates(values, content_ids)
    weights = encoder.supervision.compute_weights(sample, encoder.parse_options)
    dataset = replace(encoder.encode_values(values, weights[values.index]).drop_input_order(), isolates_rows=False)
    if options.knee and options.min_share > 0:
        row_count = max(MIN_SWEEP_ROWS, math.ceil(SWEEP_ROWS_PER_SMALLEST_SEGMENT / options.min_share))
        dataset = dataset.sample_rows(row_count, np.random.default_rng(options.seed))

    min_count, max_count = options.k
    distinct_row_count = int(content_ids[-1]) + 1
    if distinct_row_count < min_count:
        raise InputError(
            f"`k` requires {min_count} segments, but the table has only {distinct_row_count} distinct rows."
        )
    family = encoder.build_family(options.covariance[0], options)

    # Components that the data cannot distinguish coincide and leave segments empty. Hard assignment separates them.
    for hard_assignment in (False, True):
        m_step = MixtureMStep.from_dataset(
            dataset, family, options.reg_covar, get_prior_strength(options), hard_assignment
        )
        candidates = fit_candidates(dataset, m_step, distinct_row_count, options)
        if not any(min_count <= candidate.component_count <= max_count for candidate in candidates):
            raise InputError('Every fit had a singular covariance. Set `reg_covar` to "auto".')
        selector = CandidateSelector(candidates, dataset, options)
        result = selector.select()
        if min_count == 1 or _has_members_in_every_segment(result.selected, selector.evaluation_data, options.tol):
            break

    return Selection(
        encoder,
        result.selected,
        stability=result.stabilities.get(result.selected),
        supported_k=result.supported_counts,
        previews={k: Preview(candidate, options.tol) for k, candidate in result.representatives.items()},
        table=build_sweep_table(result),
        reason=result.reason,
        warnings=collect_warnings(result, options.min_stability),
        row_count=len(dataset),
        parsed_sample=values.sample(min(len(values), MAX_PARSED_SAMPLE_ROWS), random_state=0),
        raw_sample=sample,
    )


def _converge(candidate: Candidate, dataset: Dataset, tol: float, max_iter: int) -> Candidate:
    m_step = candidate.m_step.with_total_weight(dataset.total_weight)
    (fit,) = run_em(dataset, m_step, [candidate.fit.parameters], tol, max_iter)
    return replace(candidate, fit=fit)


def _has_members_in_every_segment(candidate: Candidate, dataset: Dataset, tol: float) -> bool:
    """Return whether some row clearly belongs to each segment, once `candidate` has converged on `dataset`."""
    probabilities = _converge(candidate, dataset, tol, candidate.search.max_iter).predict_probabilities(dataset)
    near_maximum_mask = probabilities > probabilities.max(axis=1, keepdims=True) - MIN_MEMBERSHIP_MARGIN
    unambiguous_mask = near_maximum_mask.sum(axis=1) == 1
    return len(np.unique(probabilities[unambiguous_mask].argmax(axis=1))) == candidate.segment_count


def _sort_by_content(values: pd.DataFrame) -> tuple[pd.DataFrame, IntArray]:
    """Return the rows in lexicographic order, and for each a zero-based id that equal rows share."""
    content_ids = np.zeros(len(values), np.int64)
    for name in sorted(values):
        codes, distinct_values = pd.factorize(values[name], sort=True, use_na_sentinel=False)
        content_ids, distinct_ids = pd.factorize(content_ids * len(distinct_values) + codes, sort=True)
        if len(distinct_ids) == len(values):
            break
    return values.take(content_ids.argsort()), np.sort(content_ids)


def _drop_join_duplicates(values: pd.DataFrame, content_ids: IntArray) -> pd.DataFrame:
    """Undo a join that repeated nearly every row, since the copies would overstate the evidence for more components.

    High-cardinality columns rule out repetition by chance. One row is kept per median number of copies.
    """
    copy_counts = np.bincount(content_ids)
    if (copy_counts > 1).mean() < MIN_DUPLICATED_FRACTION or len(copy_counts) < MIN_DISTINCT_ROWS:
        return values
    if (values.nunique() > len(copy_counts) / 2).sum() < MIN_HIGH_CARDINALITY_COLUMNS:
        return values
    copy_numbers = np.arange(len(content_ids)) - np.searchsorted(content_ids, content_ids)
    return values[copy_numbers % int(np.median(copy_counts)) == 0]
