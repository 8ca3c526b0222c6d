"""The sweep over numbers of components and covariance structures, for a plain array."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from threadpoolctl import threadpool_limits

from emcore.base.exceptions import InputError, format_suggestion
from emcore.base.options import validate_covariance_types
from emcore.base.typing import BoolArray, FloatArray
from emcore.engine.covariance import STRUCTURES
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.robust_statistics import subsample
from emcore.engine.split_merge import pool_components
from emcore.mixture.gaussian_mixture import GaussianMixture, create_generator, prepare_fit_inputs, store_fit
from emcore.model_selection.candidates import Candidate, sweep_structures
from emcore.model_selection.search import BestFits, CandidateSearch

if TYPE_CHECKING:
    from emcore.plotting.figure import Chart

ESTIMATOR_PARAMETERS = ("tol", "max_iter", "reg_covar", "init_params", "prior", "equal_weights")
SWAP_ROUNDS = 3
SMALL_COMPONENT_ROWS_PER_DIMENSION = 2
"""With more rows than this per dimension, zero variance in a continuous column is a point mass and not a collapse."""
MIN_ROWS_PER_DISCRETE_VALUE = 5
"""A column is discrete if it has more than two distinct values, and half of them occur at least this often."""


@dataclass(frozen=True, eq=False)
class SweepResult:
    """The result of `sweep`.

    Attributes
    ----------
    best : GaussianMixture
        The fitted model with the lowest BIC.
    table : DataFrame
        One row per fit, with the columns `k`, `covariance_type`, `log_likelihood`, `n_parameters`, `bic`, `aic`, `icl`,
        `converged`, `chosen` and `reason`.
    """

    best: GaussianMixture
    table: pd.DataFrame

    def plot_bic(self) -> "Chart":
        """Plot BIC against k for each covariance structure, and mark the selected fit."""
        from emcore.plotting.curves import plot_criterion

        return plot_criterion(self.table)

    def _repr_html_(self) -> str:
        return str(self.table.to_html(index=False, na_rep="", float_format="{:,.2f}".format))


def sweep(
    X: ArrayLike,
    k: int | Iterable[int] = range(1, 11),
    covariance_types: str | Iterable[str] = ("full",),
    n_init: int = 5,
    random_state: int | np.random.RandomState | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    **parameters: Any,
) -> SweepResult:
    """Fit every number of components with every covariance structure, and select the fit with the lowest BIC.

    A fit with a component that collapsed onto a few rows, or onto one value of a discrete column, has an arbitrarily
    high likelihood, so it is not selected. If every fit has one, the fit with the fewest components is selected.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        NaN marks a missing value.
    k : int or iterable of int
        The numbers of components.
    covariance_types : str or iterable of str
    n_init : int
        The number of restarts for each combination.
    random_state : int or RandomState, optional
    sample_weight : array-like of shape (n_samples,), optional
    **parameters
        `tol`, `max_iter`, `reg_covar`, `init_params`, `prior` and `equal_weights`, as in `GaussianMixture`.

    Returns
    -------
    SweepResult
    """
    requested_counts = sorted(set(k)) if isinstance(k, Iterable) else [k]
    structure_names = validate_covariance_types(
        [covariance_types] if isinstance(covariance_types, str) else covariance_types
    )
    _validate_arguments(requested_counts, structure_names, parameters)
    estimator = GaussianMixture(requested_counts[0], n_init=n_init, random_state=random_state, **parameters)
    dataset, base_m_step, center = prepare_fit_inputs(estimator, X, sample_weight)
    component_counts = [count for count in requested_counts if count <= len(dataset)]
    rng = create_generator(random_state)
    discrete_mask = _find_discrete_columns(dataset.numbers)

    def create_search(covariance_type: str) -> CandidateSearch:
        m_step = base_m_step.with_structure(STRUCTURES[covariance_type])
        count_degenerate = partial(_count_collapsed_components, m_step, discrete_mask)
        max_iter = max(estimator.max_iter, 1)
        return CandidateSearch(dataset, m_step, rng, count_degenerate, estimator.tol, max_iter, swap_rounds=SWAP_ROUNDS)

    def run_search(search: CandidateSearch, previous_candidates: list[Candidate]) -> BestFits:
        warm_starts = [candidate.fit.parameters for candidate in previous_candidates[-len(component_counts) :]]
        restarts = search.draw_starts(component_counts, n_init, estimator.init_params)
        return search.converge_contenders(search.find_best_fits([*restarts, *warm_starts]))

    with threadpool_limits(1, "blas"):  # its idle threads would spin on the cores that the kernels need
        candidates = sweep_structures({name: create_search(name) for name in structure_names}, run_search)
    if not candidates:
        raise InputError('Every fit had a singular covariance. Leave reg_covar at "auto".')
    selected = _select_lowest_bic(candidates)
    estimator.set_params(n_components=selected.component_count, covariance_type=selected.covariance_type)
    store_fit(estimator, selected.fit, selected.fit.parameters, selected.m_step, center)
    return SweepResult(estimator, _build_table(candidates, selected))


def _validate_arguments(counts: list[int], structure_names: tuple[str, ...], parameter_names: Iterable[str]) -> None:
    if not counts or not structure_names or not all(isinstance(count, Integral) for count in counts):
        raise InputError("`sweep` needs at least one covariance type and at least one `k`, and each `k` is an integer.")
    for name in parameter_names:
        if name not in ESTIMATOR_PARAMETERS:
            suggestion = format_suggestion(name, [*ESTIMATOR_PARAMETERS, "covariance_types"])
            raise InputError(f'`sweep` has no parameter "{name}". {suggestion}')


def _find_discrete_columns(numbers: FloatArray) -> BoolArray:
    """Return the mask (d,) of the columns of `numbers` (d, n) that hold counts or coarsely rounded values."""
    value_counts = (np.unique(values[~np.isnan(values)], return_counts=True)[1] for values in subsample(numbers))
    return np.array([len(counts) > 2 and np.median(counts) >= MIN_ROWS_PER_DISCRETE_VALUE for counts in value_counts])


def _find_repeated_value_components(
    m_step: MixtureMStep, discrete_mask: BoolArray, parameters: MixtureParameters
) -> BoolArray:
    """Return the mask (m,) of the components that are constant along more discrete directions than the table is."""
    if not discrete_mask.any():
        return np.zeros(parameters.component_count, bool)
    regularization = replace(m_step.regularization, ridge=m_step.regularization.ridge * discrete_mask)
    count_collapsed = regularization.count_collapsed_directions
    return count_collapsed(parameters) > count_collapsed(pool_components(parameters)) + 0.5


def _count_collapsed_components(m_step: MixtureMStep, discrete_mask: BoolArray, fit: MixtureFit) -> int:
    """Count the components whose variance is zero in a discrete column, or for lack of rows in any direction."""
    repeated_value_mask = _find_repeated_value_components(m_step, discrete_mask, fit.parameters)
    row_counts = fit.moments.weights * m_step.total_weight
    small_mask = row_counts < SMALL_COMPONENT_ROWS_PER_DIMENSION * (fit.parameters.dimension + 1)
    if not small_mask.any():
        return int(repeated_value_mask.sum())
    # Both quantities are fractional, and the offsets of 0.5 round them.
    underdetermined_mask = row_counts < m_step.family.get_min_row_count() - 0.5
    collapsed_mask = m_step.regularization.count_collapsed_directions(fit.parameters) > 0.5
    return int((repeated_value_mask | underdetermined_mask | (small_mask & collapsed_mask)).sum())


def _select_lowest_bic(candidates: list[Candidate]) -> Candidate:
    valid_candidates = [candidate for candidate in candidates if not candidate.is_degenerate]
    if valid_candidates:
        return min(valid_candidates, key=lambda candidate: candidate.criteria["bic"])
    return min(candidates, key=lambda candidate: (candidate.component_count, candidate.criteria["bic"]))


def _build_table(candidates: list[Candidate], selected: Candidate) -> pd.DataFrame:
    records = []
    for candidate in candidates:
        if candidate is selected:
            reason = ""
        elif candidate.is_degenerate:
            reason = "a component collapsed onto a few rows or a repeated value"
        else:
            reason = "higher BIC"
        records.append({**candidate.to_record(), "chosen": candidate is selected, "reason": reason})
    # No components are merged here, so `k` is the number of components.
    return pd.DataFrame(records).drop(columns="n_components")
