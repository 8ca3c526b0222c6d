"""The sweep for an encoded table: its degeneracy test, and the starts that each covariance structure gets."""

import math
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from emcore.base.options import ModelOptions
from emcore.engine.covariance import STRUCTURES
from emcore.engine.dataset import Dataset
from emcore.engine.family import MixtureFamily
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import compute_next_parameters, run_em
from emcore.model_selection.candidates import Candidate, get_best_by_count, sweep_structures
from emcore.model_selection.search import BestFits, CandidateSearch

FIRST_BLOCK_MAX_COUNT = 10
LATER_BLOCK_SIZE = 5
MIN_COMPONENT_ROWS = 5
FOLD_COUNT = 3

MIN_SWEEP_TOLERANCE = 1e-5
"""The sweep only has to rank candidates, because the final fit converges the selected one."""
MAX_FOCUS_COUNT = 5
"""Most selections have at most this many segments. They repeat only if the search finds the global optimum."""

# A non-diagonal covariance costs about d² + 2 m³ per row and component, with d numeric columns and m missing values.
MAX_NARROW_ROW_COST = 40**2
"""A table with a higher cost is *wide*: the structures after the first get no restarts."""
MAX_WIDE_MISSING_COUNT = 16
MAX_WIDE_PARAMETERS_PER_ROW = 2
"""On a wide table, a non-diagonal structure is skipped beyond either limit. The second is for MAX_FOCUS_COUNT."""


def get_min_component_rows(family: MixtureFamily) -> int:
    """Return the number of rows below which a component is degenerate."""
    return max(MIN_COMPONENT_ROWS, family.get_min_row_count())


def get_block_index(component_count: int) -> int:
    """Return the index of the block of counts that are swept together with `component_count`."""
    return max(0, math.ceil((component_count - FIRST_BLOCK_MAX_COUNT) / LATER_BLOCK_SIZE))


def is_wide_table(dataset: Dataset) -> bool:
    """Return whether a non-diagonal covariance costs more than MAX_NARROW_ROW_COST."""
    return dataset.dimension**2 + 2 * _average_missing_count(dataset) ** 3 > MAX_NARROW_ROW_COST


def fit_candidates(dataset: Dataset, m_step: MixtureMStep, count_limit: int, options: ModelOptions) -> list[Candidate]:
    """Return the best candidate for each structure and each count up to `count_limit` that `options.k` needs.

    Adjacent counts initialize each other, so a fit depends on the counts that are swept with it. Sweeping in fixed
    blocks, each with its own seed, makes it independent of `options.k`. The first block is always swept.
    """
    min_count, max_count = options.k
    if not options.knee:
        # The criterion alone ranks the candidates, so counts outside `options.k` have no use.
        requested_counts = sorted({1, *range(min_count, min(max_count, count_limit) + 1)})
        return _fit_block(dataset, m_step, requested_counts, options, np.random.default_rng(options.seed))
    candidates = []
    for block_index, block in groupby(range(1, count_limit + 1), get_block_index):
        counts = list(block)
        if counts[0] > max_count:
            break
        if block_index == 0 or counts[-1] >= min_count:
            seed = [options.seed, counts[0]] if block_index else [options.seed]
            candidates += _fit_block(dataset, m_step, counts, options, np.random.default_rng(seed))
    return candidates


def _fit_block(
    dataset: Dataset, m_step: MixtureMStep, component_counts: list[int], options: ModelOptions, rng: np.random.Generator
) -> list[Candidate]:
    """Return the best candidate for each structure of `options.covariance` and each of the ascending counts."""
    # Without numeric columns, all structures are equivalent.
    covariance_types = options.covariance if dataset.dimension > 0 else options.covariance[:1]
    searches = {
        name: _create_search(dataset, m_step.with_structure(STRUCTURES[name]), options, rng)
        for name in covariance_types
    }
    is_wide = options.knee and is_wide_table(dataset)
    if is_wide:
        first_type, missing_count = covariance_types[0], _average_missing_count(dataset)
        searches = {
            name: search
            for name, search in searches.items()
            if name == first_type or _is_feasible(search, missing_count)
        }
        restarts = searches[first_type].draw_starts(component_counts, options.n_init, options.init)
    else:
        # The structures share the restarts, which must therefore keep all that the most general one can represent.
        most_general = max(searches.values(), key=lambda search: search.m_step.family.count_parameters(2))
        restarts = most_general.draw_starts(component_counts, options.n_init, options.init)
    candidates = sweep_structures(searches, partial(_run_search, restarts, options, is_wide))
    if options.criterion != "held_out":
        return candidates
    validated_candidates = []
    for search, group in groupby(candidates, lambda candidate: candidate.search):
        validated_candidates += _add_held_out_loss(search, list(group), options.seed)
    return validated_candidates


def _create_search(
    dataset: Dataset, m_step: MixtureMStep, options: ModelOptions, rng: np.random.Generator
) -> CandidateSearch:
    family = m_step.family
    min_share = max(options.min_share, get_min_component_rows(family) / len(dataset))
    # Beyond one row for each mean, a non-diagonal covariance needs more rows than columns.
    count_limit = len(dataset) if family.structure.is_diagonal else len(dataset) - dataset.dimension
    count_degenerate = partial(_count_small_components, min_share, count_limit)
    tol = max(options.tol, MIN_SWEEP_TOLERANCE)
    max_focus_count = MAX_FOCUS_COUNT if options.knee else 0
    return CandidateSearch(dataset, m_step, rng, count_degenerate, tol, options.max_iter, max_focus_count)


def _count_small_components(min_share: float, count_limit: int, fit: MixtureFit) -> int:
    """Count the components below `min_share`, plus one if the fit has `count_limit` components or more."""
    small_count = np.count_nonzero(fit.moments.weights < min_share) if fit.component_count > 1 else 0
    if fit.component_count >= count_limit:
        small_count += 1
    return int(small_count)


def _average_missing_count(dataset: Dataset) -> float:
    """Return the cubic mean of the number of missing values per row."""
    return float(np.cbrt(np.mean(np.isnan(dataset.numbers).sum(axis=0) ** 3.0)))


def _is_feasible(search: CandidateSearch, missing_count: float) -> bool:
    """Return whether the structure of `search` is worth its cost on a wide table with `missing_count` per row."""
    family, dataset = search.m_step.family, search.dataset
    has_enough_rows = family.count_parameters(MAX_FOCUS_COUNT) <= MAX_WIDE_PARAMETERS_PER_ROW * len(dataset)
    return family.structure.is_diagonal or (has_enough_rows and missing_count <= MAX_WIDE_MISSING_COUNT)


def _run_search(
    restarts: list[MixtureParameters],
    options: ModelOptions,
    is_wide: bool,
    search: CandidateSearch,
    previous_candidates: list[Candidate],
) -> BestFits:
    """Run `search` from `restarts` and from the best fits of the preceding structures."""
    warm_starts = [candidate.fit.parameters for candidate in get_best_by_count(previous_candidates, "bic").values()]
    if not options.knee:
        fits = search.find_best_fits([*restarts, *warm_starts])
        return search.converge_contenders(fits) if options.criterion == "bic" else search.converge_all(fits)
    if warm_starts and is_wide:
        return search.refit_starts(warm_starts)
    if warm_starts:
        # A large count keeps only its last restart, which has the whitened seeding that a diagonal structure lacks.
        last_restarts = {restart.component_count: restart for restart in restarts}.values()
        restarts = [start for start in restarts if start.component_count <= MAX_FOCUS_COUNT or start in last_restarts]
    return search.converge_focus_counts(search.find_best_fits([*restarts, *warm_starts]))


def _add_held_out_loss(search: CandidateSearch, candidates: list[Candidate], seed: int) -> list[Candidate]:
    """Add the criterion "held_out", -2 x the cross-validated log-likelihood. The folds depend only on `seed`."""
    dataset = search.dataset
    folds = np.random.default_rng(seed).permutation(len(dataset)) % min(FOLD_COUNT, len(dataset))
    losses = np.zeros(len(candidates))
    for fold in np.unique(folds):
        training_data = dataset.take_rows(np.flatnonzero(folds != fold))
        test_data = dataset.take_rows(np.flatnonzero(folds == fold))
        m_step = search.m_step.with_total_weight(training_data.total_weight)
        starts = compute_next_parameters(m_step, [candidate.fit for candidate in candidates])
        refits = run_em(training_data, m_step, starts, search.tol, search.max_iter)
        evaluations = run_em(test_data, m_step, [refit.parameters for refit in refits], tol=0, max_iter=1)
        losses -= [2 * evaluation.log_likelihood for evaluation in evaluations]
    losses = np.nan_to_num(losses, posinf=math.inf)
    return [
        replace(candidate, criteria=candidate.criteria | {"held_out": loss})
        for candidate, loss in zip(candidates, losses, strict=True)
    ]
