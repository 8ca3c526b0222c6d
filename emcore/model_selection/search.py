"""Finds the best fit for each number of components, for one covariance structure.

The search spends iterations where they can change the result. The *overall best* fit is the one with the lowest BIC,
and the *focus counts* are its count and the small counts that the caller may prefer to it.

1. On a small sample, all starts run a few iterations, and only the best continue. Each focus count then tries splits
   and merges of the fits with one component fewer or more.
2. The best fit of each count moves to successively larger samples. On each, the overall best fit tries a new component.
   If that fit has the largest count, it then tries swaps: a split followed by a merge.
3. On all rows, the caller converges either the fits that could have the lowest BIC, or those of the focus counts.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice
from typing import Self

import numpy as np

from emcore.base.options import InitMethod
from emcore.engine.dataset import Dataset
from emcore.engine.initialization import draw_initial_parameters
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import compute_next_parameters, resume_em, run_em
from emcore.model_selection.criteria import compute_criteria
from emcore.model_selection.proposals import propose_birth, propose_merges, propose_splits

FIRST_SAMPLE_ROWS = 2048
FOCUSED_FIRST_SAMPLE_ROWS = 4096
"""For a search with a `max_focus_count`. Too few components have optima so similar that fewer rows misrank them."""
FIRST_SAMPLE_ROWS_PER_MEAN_PARAMETER = 10
SAMPLE_GROWTH_FACTOR = 8
MAX_SAMPLE_ROWS = 70_000
"""Beyond this the search uses all rows. Iterations are then expensive, so it runs fewer."""

LLOYD_ITERATIONS = 4
SCREENING_ITERATIONS = 6
FINALIST_ITERATIONS = 20
TRANSFER_ITERATIONS = 3
"""For a fit that moves to a larger sample."""
PROPOSAL_ITERATIONS = 3
SWAP_SPLIT_ITERATIONS = 10

RESTART_FINALIST_COUNT = 2
SWAP_FINALIST_COUNT = 2
SWAP_MERGE_COUNT = 3
SPLIT_MERGE_PROPOSAL_COUNT = 2

RANKING_TOLERANCE_PER_PARAMETER = 2e-6
"""Per row. On the first sample, fitting a parameter to sampling noise alone gains over 100 times as much."""
NON_FOCUS_TOLERANCE_FACTOR = 10
MIN_IMPROVEMENT_PER_COMPONENT_PARAMETER = 0.25
"""In total log-likelihood: a smaller improvement does not count as a new optimum."""
CATCH_UP_ITERATIONS = 30
"""A fit stops once this many more iterations, at its current gain, would not reach the overall best BIC."""
LARGE_DATA_CATCH_UP_ITERATIONS = 5
PROPOSAL_CATCH_UP_ITERATIONS = 10
"""The same, for a proposal and the best fit with its count."""

BestFits = dict[int, MixtureFit]
"""The best fit for each component count, in ascending order of the count."""


@dataclass(frozen=True, eq=False)
class CandidateSearch:
    """A search on one dataset with one covariance structure.

    Attributes
    ----------
    dataset : Dataset
    m_step : MixtureMStep
    rng : numpy.random.Generator
    count_degenerate : callable
        Returns the number of degenerate components of a fit. A fit with fewer is better, whatever its objective.
    tol : float
        The tolerance to which the overall best fit converges.
    max_iter : int
        The limit for each run of EM.
    max_focus_count : int
        The counts up to this one are searched as thoroughly as that of the overall best fit.
    swap_rounds : int
        The maximum number of split-then-merge rounds for an overall best fit that has the largest count.
    """

    dataset: Dataset
    m_step: MixtureMStep
    rng: np.random.Generator
    count_degenerate: Callable[[MixtureFit], int]
    tol: float
    max_iter: int
    max_focus_count: int = 0
    swap_rounds: int = 0

    def draw_starts(self, component_counts: Sequence[int], n_init: int, init: InitMethod) -> list[MixtureParameters]:
        """Return `n_init` starts for each count above one, and a single start for one component."""
        stage = self._with_sample(self._get_first_sample_size(max(component_counts)))
        restart_counts = [count for count in component_counts for _ in range(n_init if count > 1 else 1)]
        return draw_initial_parameters(stage.dataset, stage.m_step, restart_counts, init, self.rng, LLOYD_ITERATIONS)

    def find_best_fits(self, starts: Sequence[MixtureParameters]) -> BestFits:
        """Run stages 1 and 2 from `starts`, which may have another covariance structure.

        Returns
        -------
        dict of int to MixtureFit
            Fitted to all rows, for each count among `starts`. A count is absent if all its fits became singular.
        """
        component_counts = sorted({start.component_count for start in starts})
        sample_size = self._get_first_sample_size(component_counts[-1])
        stage = self._with_sample(sample_size)
        fits = stage._run_split_merge_rounds(stage.screen_starts(starts), component_counts)

        while fits and len(stage.dataset) < len(self.dataset):
            sample_size *= SAMPLE_GROWTH_FACTOR
            stage = self._with_sample(sample_size) if sample_size <= MAX_SAMPLE_ROWS else self
            fits = stage._run_birth_rounds(stage._transfer_fits(fits.values()), component_counts)
        return self._run_swap_rounds(fits, component_counts)

    def screen_starts(self, starts: Sequence[MixtureParameters]) -> BestFits:
        """Return the best fit from `starts` for each count, converged only enough to rank it."""
        finalists = self._select_finalists(self.m_step.project_to_family(starts), RESTART_FINALIST_COUNT)
        leaders = self._keep_best(finalists)
        focus_counts = self._get_focus_counts(leaders)
        runners_up = [
            fit
            for fit in finalists
            if fit not in leaders.values()
            and fit.component_count in focus_counts
            and self._could_become_best(fit, leaders)
        ]
        return self._keep_best(self._resume_finalists([*leaders.values(), *runners_up], focus_counts))

    def refit_starts(self, starts: Sequence[MixtureParameters]) -> BestFits:
        """Run only a few iterations from `starts`, which were fitted with another covariance structure."""
        return self._keep_best(self._select_finalists(self.m_step.project_to_family(starts), fits_per_count=1))

    def converge_contenders(self, fits: BestFits) -> BestFits:
        """Converge the overall best fit to `tol`, and each other fit to a tolerance that grows with its BIC gap.

        The overall best fit can change on the way, so this repeats until no tolerance has tightened materially: it has
        neither halved nor newly reached `tol`. A fit that meets its own, looser tolerance counts as converged.
        """
        tol = self.tol
        is_large = len(self.dataset) > MAX_SAMPLE_ROWS
        catch_up_iterations = LARGE_DATA_CATCH_UP_ITERATIONS if is_large else CATCH_UP_ITERATIONS
        applied_tolerances = dict.fromkeys(fits, math.inf)
        while fits:
            best_bic = self.compute_criteria(self._get_overall_best(fits))["bic"]
            stopped_counts = []
            pending_tolerances = {}
            for count, fit in fits.items():
                objective_gap = abs(self.compute_criteria(fit)["bic"] - best_bic) / 2 / self.m_step.total_weight
                tolerance = max(tol, objective_gap / catch_up_iterations)
                has_halved = tolerance < applied_tolerances[count] / 2
                has_reached_tol = tolerance == tol and tol < applied_tolerances[count]
                if tolerance > tol and fit.last_gain < tolerance:
                    stopped_counts.append(count)
                elif has_halved or has_reached_tol:
                    pending_tolerances[count] = tolerance
            if not pending_tolerances:
                return fits | {count: replace(fits[count], converged=True) for count in stopped_counts}

            applied_tolerances |= pending_tolerances
            pending_fits = [fits[count] for count in pending_tolerances]
            other_fits = [fit for count, fit in fits.items() if count not in pending_tolerances]
            tolerances = list(pending_tolerances.values())
            resumed_fits = resume_em(self.dataset, self.m_step, pending_fits, tolerances, self.max_iter)
            fits = self._keep_best([*resumed_fits, *other_fits])
        return fits

    def converge_all(self, fits: BestFits) -> BestFits:
        """Converge every fit to `tol`, for a criterion that may prefer another count than BIC does."""
        return self._keep_best(resume_em(self.dataset, self.m_step, list(fits.values()), self.tol, self.max_iter))

    def converge_focus_counts(self, fits: BestFits) -> BestFits:
        """Continue `fits` until their segments are settled enough to compare."""
        return self._keep_best(self._resume_finalists(list(fits.values()), self._get_focus_counts(fits)))

    def with_dataset(self, dataset: Dataset) -> Self:
        return replace(self, dataset=dataset, m_step=self.m_step.with_total_weight(dataset.total_weight))

    def compute_criteria(self, fit: MixtureFit) -> dict[str, float]:
        parameter_count = self.m_step.family.count_parameters(fit.component_count)
        return compute_criteria(
            fit.log_likelihood, fit.classification_entropy, parameter_count, self.m_step.total_weight
        )

    def _get_overall_best(self, fits: BestFits) -> MixtureFit:
        """Return the fit with the lowest BIC among those with the fewest degenerate components."""
        return min(fits.values(), key=lambda fit: (self.count_degenerate(fit), self.compute_criteria(fit)["bic"]))

    def _get_focus_counts(self, fits: BestFits) -> set[int]:
        if not fits:
            return set()
        best_count = self._get_overall_best(fits).component_count
        # A BIC that falls up to the largest count says that the groups are not Gaussian, not that there are so many.
        has_minimum = best_count < max(fits) or len(fits) == 1 or not self.max_focus_count
        return {*range(1, self.max_focus_count + 1), *([best_count] if has_minimum else [])}

    def _get_first_sample_size(self, max_count: int) -> int:
        min_size = FOCUSED_FIRST_SAMPLE_ROWS if self.max_focus_count else FIRST_SAMPLE_ROWS
        return max(min_size, FIRST_SAMPLE_ROWS_PER_MEAN_PARAMETER * max_count * self.dataset.dimension)

    def _with_sample(self, row_count: int) -> Self:
        """Return this search on a sample, unless the sample would hold more than half of the rows."""
        if 2 * row_count > len(self.dataset):
            return self
        return self.with_dataset(self.dataset.sample_rows(row_count, self.rng))

    def _run_split_merge_rounds(self, fits: BestFits, component_counts: Sequence[int]) -> BestFits:
        """Propose starts for each focus count from its neighbors, and for one component more than the overall best fit.

        Each pair of counts is tried once, so the rounds end when the count of the overall best fit stops changing.
        """
        tried_pairs: set[tuple[int, int]] = set()
        while fits:
            best_count = self._get_overall_best(fits).component_count
            pairs = {(count + step, count) for count in self._get_focus_counts(fits) for step in (-1, 1)}
            pairs.add((best_count, best_count + 1))
            starts = []
            for source_count, target_count in sorted(pairs - tried_pairs):
                if source_count in fits and target_count in component_counts and target_count > 1:
                    starts += self._propose_adjacent(fits[source_count].parameters, target_count)
            if not starts:
                break
            tried_pairs |= pairs
            fits = self._try_proposals(fits, starts)
        return fits

    def _run_birth_rounds(self, fits: BestFits, component_counts: Sequence[int]) -> BestFits:
        """Add a component to the overall best fit until its count repeats. More rows can reveal a small cluster."""
        visited_counts = set()
        while fits:
            best_fit = self._get_overall_best(fits)
            count = best_fit.component_count
            if count in visited_counts or (count == 1 and 2 not in component_counts):
                break
            visited_counts.add(count)
            parameters = best_fit.parameters
            if count + 1 not in component_counts:
                closest_pair_merged, _ = propose_merges(parameters, 1)
                (parameters,) = self.m_step.project_to_family([closest_pair_merged])
            starts = self.m_step.project_to_family([propose_birth(parameters, self.m_step, self.dataset)])
            fits = self._keep_best([*fits.values(), *self._run_for_ranking(starts, PROPOSAL_ITERATIONS)])
        return fits

    def _run_swap_rounds(self, fits: BestFits, component_counts: Sequence[int]) -> BestFits:
        """Improve an overall best fit that has no larger neighbor to merge from. A small sample ranks the swaps."""
        if not fits or not self.swap_rounds:
            return fits
        count = self._get_overall_best(fits).component_count
        if count == 1 or count + 1 in component_counts:
            return fits
        stage = self._with_sample(self._get_first_sample_size(count))
        sample_fits = stage._transfer_fits([fits[count]])
        if not sample_fits:
            return fits
        for _ in range(self.swap_rounds):
            previous_fit = sample_fits[count]
            sample_fits = stage._try_proposals(sample_fits, stage._propose_swaps(previous_fit.parameters))
            if not stage._is_clear_improvement(sample_fits[count], previous_fit):
                break
        return self._keep_best([*fits.values(), *self._transfer_fits(sample_fits.values()).values()])

    def _propose_swaps(self, mixture: MixtureParameters) -> list[MixtureParameters]:
        """Return starts with as many components as `mixture`, each from a briefly fitted split and then a merge."""
        splits = propose_splits(mixture, self.m_step, 2 * mixture.component_count, self.rng)
        split_fits = self._run_for_ranking(self.m_step.project_to_family(splits), SWAP_SPLIT_ITERATIONS)
        finalists = self._keep_top(split_fits, SWAP_FINALIST_COUNT)
        return [merged for fit in finalists for merged in propose_merges(fit.parameters, SWAP_MERGE_COUNT)]

    def _transfer_fits(self, fits: Iterable[MixtureFit]) -> BestFits:
        """Continue `fits`, which were fitted to other rows, for a few iterations."""
        next_parameters = compute_next_parameters(self.m_step, list(fits))
        return self._keep_best(self._run_for_ranking(next_parameters, TRANSFER_ITERATIONS))

    def _try_proposals(self, fits: BestFits, proposals: list[MixtureParameters]) -> BestFits:
        """Run `proposals` briefly, continue the best for each count if they could beat `fits`, and keep the best."""
        finalists = self._select_finalists(self.m_step.project_to_family(proposals), fits_per_count=1)
        promising_fits = [fit for fit in finalists if self._could_become_best(fit, fits)]
        return self._keep_best([*fits.values(), *self._resume_finalists(promising_fits, self._get_focus_counts(fits))])

    def _select_finalists(self, starts: list[MixtureParameters], fits_per_count: int) -> list[MixtureFit]:
        return self._keep_top(self._run_for_ranking(starts, min(SCREENING_ITERATIONS, self.max_iter)), fits_per_count)

    def _resume_finalists(self, fits: list[MixtureFit], focus_counts: set[int]) -> list[MixtureFit]:
        pending_fits, tolerances, finished_fits = [], [], []
        for fit in fits:
            factor = 1 if fit.component_count in focus_counts else NON_FOCUS_TOLERANCE_FACTOR
            tolerance = factor * self._get_ranking_tolerance(fit.component_count)
            if fit.converged or fit.last_gain < tolerance:
                finished_fits.append(replace(fit, converged=True))
            else:
                pending_fits.append(fit)
                tolerances.append(tolerance)
        max_iter = min(FINALIST_ITERATIONS, self.max_iter)
        return resume_em(self.dataset, self.m_step, pending_fits, tolerances, max_iter) + finished_fits

    def _propose_adjacent(self, mixture: MixtureParameters, target_count: int) -> list[MixtureParameters]:
        """Return starts with `target_count` components, which is one fewer or one more than `mixture` has."""
        if target_count < mixture.component_count:
            return propose_merges(mixture, SPLIT_MERGE_PROPOSAL_COUNT - 1)
        splits = propose_splits(mixture, self.m_step, SPLIT_MERGE_PROPOSAL_COUNT, self.rng)
        return [*splits, propose_birth(mixture, self.m_step, self.dataset)]

    def _run_for_ranking(self, starts: list[MixtureParameters], max_iter: int) -> list[MixtureFit]:
        tolerances = [self._get_ranking_tolerance(start.component_count) for start in starts]
        return run_em(self.dataset, self.m_step, starts, tolerances, max_iter)

    def _get_ranking_tolerance(self, component_count: int) -> float:
        return max(self.tol, RANKING_TOLERANCE_PER_PARAMETER * self.m_step.family.count_parameters(component_count))

    def _keep_top(self, fits: Iterable[MixtureFit], fits_per_count: int) -> list[MixtureFit]:
        """Return the best `fits_per_count` valid fits of each component count."""
        valid_fits = [fit for fit in fits if math.isfinite(fit.objective)]
        valid_fits.sort(key=lambda fit: (fit.component_count, self.count_degenerate(fit), -fit.objective))
        groups = groupby(valid_fits, lambda fit: fit.component_count)
        return [fit for _, group in groups for fit in islice(group, fits_per_count)]

    def _keep_best(self, fits: Iterable[MixtureFit]) -> BestFits:
        return {fit.component_count: fit for fit in self._keep_top(fits, 1)}

    def _could_become_best(self, fit: MixtureFit, best_fits: BestFits) -> bool:
        best_fit = best_fits.get(fit.component_count)
        if best_fit is None or self.count_degenerate(fit) < self.count_degenerate(best_fit):
            return True
        return fit.objective + PROPOSAL_CATCH_UP_ITERATIONS * fit.last_gain > best_fit.objective

    def _is_clear_improvement(self, fit: MixtureFit, previous_fit: MixtureFit) -> bool:
        improvement = (fit.objective - previous_fit.objective) * len(self.dataset)
        return improvement > MIN_IMPROVEMENT_PER_COMPONENT_PARAMETER * self.m_step.family.count_parameters(1)
