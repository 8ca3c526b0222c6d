"""A replacement for hmmlearn's GaussianHMM."""

import sys
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from emcore.base.typing import FloatArray, IntArray
from emcore.engine.covariance import STRUCTURES
from emcore.engine.dataset import Dataset
from emcore.engine.family import DataSchema, MixtureFamily
from emcore.engine.initialization import draw_initial_parameters
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.robust_statistics import center_and_transpose, compute_quantiles, subsample
from emcore.engine.solvers.batch import run_em
from emcore.hmm import validation
from emcore.hmm.m_step import HMMMStep
from emcore.hmm.parameters import HMMArrays, HMMParameters
from emcore.hmm.priors import GaussianPrior
from emcore.hmm.sequences import HMMEStep, SequenceDataset
from emcore.mixture.covariance_layouts import compress_matrices, expand_matrices
from emcore.mixture.gaussian_mixture import create_generator
from emcore.mixture.validation import validate_array
from emcore.model_selection.criteria import compute_criteria

INITIALIZATION_ROWS = 4096
LLOYD_ITERATIONS = 10
MIXTURE_RESTARTS = 6
"""Each restart is initialized with the best of this many mixtures, which are fitted to a sample of the rows."""
MIXTURE_ITERATIONS = 5

_ATTRIBUTE_BY_CODE = {"s": "startprob_", "t": "transmat_", "m": "means_", "c": "covars_"}


@dataclass(frozen=True)
class ConvergenceMonitor:
    """The history of a fit, under hmmlearn's names.

    Attributes
    ----------
    history : list of float
        The total log-likelihood plus the log prior, at each iteration.
    iter : int
        The number of iterations.
    converged : bool
        Whether the gain fell below `tol`. Unlike in hmmlearn, reaching `n_iter` does not count.
    """

    history: list[float]
    iter: int
    converged: bool


class GaussianHMM(BaseEstimator):  # type: ignore[misc]
    """A hidden Markov model with Gaussian emissions, with hmmlearn's parameters, attributes and methods.

    In all methods, `X` (n_samples, n_features) holds the concatenated sequences, and `lengths` (n_sequences,) their
    row counts. Without `lengths`, `X` is one sequence. NaN in `X` is marginalized out.

    Parameters
    ----------
    n_components : int, default=1
        The number of states.
    covariance_type : {"diag", "full", "tied", "spherical"}, default="diag"
    min_covar : float or "auto", default="auto"
        Added to each variance in every M-step. "auto" is relative to each column's scale.
    startprob_prior, transmat_prior : float or array-like, default=1
        The parameters of the Dirichlet priors on `startprob_` and on each row of `transmat_`.
    means_prior, means_weight : float or array-like, default=0
        The mean (n_components, n_features) of the prior on `means_`, and its weight (n_components,) in rows.
    covars_prior : float or array-like, default=0
        Added to each state's sum of squared deviations: a number to the diagonal, or an array in the compact shape.
    covars_weight : float or array-like, default=1
        Its excess over 1 ("diag", "spherical") or over n_features is added to the row count that divides that sum.
    algorithm : {"viterbi", "map"}, default="viterbi"
        The decoder of `decode` and `predict`.
    random_state : int, RandomState or None
    n_iter : int, default=1000
    tol : float, default=0.01
        The gain in the total log-likelihood at which EM stops. EM is accelerated with momentum if `tol` is positive.
    verbose : bool, default=False
        Print `monitor_.history` to standard error after the fit.
    params, init_params : str, default="stmc"
        The parameters that `fit` updates, and those that it initializes even if they are assigned: "s" for
        `startprob_`, "t" for `transmat_`, "m" for `means_` and "c" for `covars_`.
    implementation : {"log", "scaling"}, default="log"
        Has no effect. Probabilities are rescaled, or kept in log space if a transition is nearly impossible.
    n_init : int, default=1
        The number of restarts.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
    transmat_ : ndarray of shape (n_components, n_components)
    means_ : ndarray of shape (n_components, n_features)
    covars_ : ndarray of shape (n_components, n_features, n_features)
        It may also be assigned in scikit-learn's compact shape for `covariance_type`.
    monitor_ : ConvergenceMonitor
    n_features : int
    """

    startprob_: FloatArray
    transmat_: FloatArray
    means_: FloatArray
    monitor_: ConvergenceMonitor

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = validation.PARAMETER_CONSTRAINTS

    def __init__(
        self,
        n_components: int = 1,
        covariance_type: str = "diag",
        min_covar: float | str = "auto",
        startprob_prior: ArrayLike = 1.0,
        transmat_prior: ArrayLike = 1.0,
        means_prior: ArrayLike = 0,
        means_weight: ArrayLike = 0,
        covars_prior: ArrayLike = 0,
        covars_weight: ArrayLike = 1,
        algorithm: str = "viterbi",
        random_state: int | np.random.RandomState | None = None,
        n_iter: int = 1000,
        tol: float = 1e-2,
        verbose: bool = False,
        params: str = "stmc",
        init_params: str = "stmc",
        implementation: str = "log",
        *,
        n_init: int = 1,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.min_covar = min_covar
        self.startprob_prior = startprob_prior
        self.transmat_prior = transmat_prior
        self.means_prior = means_prior
        self.means_weight = means_weight
        self.covars_prior = covars_prior
        self.covars_weight = covars_weight
        self.algorithm = algorithm
        self.random_state = random_state
        self.n_iter = n_iter
        self.tol = tol
        self.verbose = verbose
        self.params = params
        self.init_params = init_params
        self.implementation = implementation
        self.n_init = n_init

    @property
    def n_features(self) -> int:
        return int(np.shape(self.means_)[-1])

    @property
    def covars_(self) -> FloatArray:
        if self._covariances.ndim == 3:
            return self._covariances
        return validation.validate_covariances(
            self._covariances, self.covariance_type, self.n_components, self.n_features
        )

    @covars_.setter
    def covars_(self, covariances: ArrayLike) -> None:
        self._covariances: FloatArray = np.array(covariances, float)

    def fit(self, X: ArrayLike, lengths: ArrayLike | None = None) -> Self:
        """Run Baum-Welch from `n_init` initializations, and keep the best of the fits that collapse the least."""
        self._validate_params()
        table = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=self.n_components)
        empty_column_mask = np.isnan(table).all(axis=0)
        if empty_column_mask.any():
            raise ValueError(f"Column {empty_column_mask.argmax()} has no values. Remove it from X.")
        (center,) = compute_quantiles(subsample(table.T), [0.5])
        sequences = _build_sequences(table, lengths, center)
        m_step = self._build_m_step(sequences.rows, center)
        starts = self._initialize_parameters(sequences.rows, m_step.emissions, center)
        fits = run_em(sequences, m_step, starts, max(self.tol, 0) / len(table), self.n_iter)

        valid_fits = [fit for fit in fits if np.isfinite(fit.objective)]
        if not valid_fits:
            raise ValueError('A state has a singular covariance. Lower n_components, or leave min_covar at "auto".')
        count_collapsed = m_step.emissions.regularization.count_collapsed_directions
        best = min(
            valid_fits, key=lambda fit: (count_collapsed(fit.parameters.emissions).round().sum(), -fit.objective)
        )
        # As in hmmlearn, an iteration ends with its M-step.
        parameters = m_step.maximize(best.moments, best.parameters)
        if not parameters.emissions.is_positive_definite:
            parameters = best.parameters

        self.startprob_ = parameters.start[0].copy()
        self.transmat_ = parameters.transitions[0].copy()
        self.means_ = parameters.emissions.means + center
        self.covars_ = parameters.emissions.covariances
        history = [objective * len(table) for objective in best.objective_curve]
        self.monitor_ = ConvergenceMonitor(history, best.iteration_count, best.converged)
        if self.verbose:
            for iteration, objective in enumerate(history, start=1):
                print(f"{iteration:>10} {objective:>16.8f}", file=sys.stderr)
        return self

    def score_samples(self, X: ArrayLike, lengths: ArrayLike | None = None) -> tuple[float, FloatArray]:
        """Return the total log-likelihood, and the posterior state probabilities (n_samples, n_components)."""
        sequences, e_step = self._prepare_scoring(X, lengths)
        result = sequences.smooth_states(e_step)
        return float(result.log_likelihoods[0]), result.posteriors

    def score(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the total log-likelihood."""
        log_likelihood, _ = self.score_samples(X, lengths)
        return log_likelihood

    def predict_proba(self, X: ArrayLike, lengths: ArrayLike | None = None) -> FloatArray:
        """Return the posterior state probabilities, with shape (n_samples, n_components)."""
        _, posteriors = self.score_samples(X, lengths)
        return posteriors

    def decode(
        self, X: ArrayLike, lengths: ArrayLike | None = None, algorithm: str | None = None
    ) -> tuple[float, IntArray]:
        """Return a score and the states (n_samples,).

        "viterbi" finds the most probable path, with its joint log density. "map" finds each row's most probable state,
        and its score is, as in hmmlearn, the sum of their probabilities.
        """
        algorithm = algorithm or self.algorithm
        if algorithm not in validation.ALGORITHMS:
            raise ValueError(f"`algorithm` must be one of {validation.ALGORITHMS}, got {algorithm!r}.")
        if algorithm == "map":
            posteriors = self.predict_proba(X, lengths)
            return float(posteriors.max(axis=1).sum()), posteriors.argmax(axis=1)
        sequences, e_step = self._prepare_scoring(X, lengths)
        return sequences.decode_states(e_step)

    def predict(self, X: ArrayLike, lengths: ArrayLike | None = None) -> IntArray:
        """Return the states (n_samples,) that `decode` finds."""
        _, states = self.decode(X, lengths)
        return states

    def bic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        return self._compute_criteria(X, lengths)["bic"]

    def aic(self, X: ArrayLike, lengths: ArrayLike | None = None) -> float:
        """Return the Akaike information criterion. Lower is better."""
        return self._compute_criteria(X, lengths)["aic"]

    def sample(
        self, n_samples: int = 1, random_state: int | np.random.RandomState | None = None, currstate: int | None = None
    ) -> tuple[FloatArray, IntArray]:
        """Draw one sequence, starting in the state `currstate` if it is given.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        states : ndarray of shape (n_samples,)
        """
        parameters = self._get_parameters(center=0.0)
        if n_samples < 1:
            raise ValueError(f"`n_samples` must be at least 1, got {n_samples}.")
        if currstate is not None and currstate not in range(self.n_components):
            raise ValueError(f"`currstate` must be from 0 to {self.n_components - 1}, got {currstate}.")
        rng = check_random_state(self.random_state if random_state is None else random_state)
        draws = rng.random_sample(n_samples)
        # successors[i][t] is the state at step t if state i precedes it. The last row is for the first step.
        successors = [np.searchsorted(row[:-1].cumsum(), draws, "right").tolist() for row in parameters.chains[0]]
        path = [successors[-1][0] if currstate is None else currstate]
        for step in range(1, n_samples):
            path.append(successors[path[-1]][step])

        states = np.array(path, np.int64)
        samples = rng.standard_normal((n_samples, self.n_features))
        for state, factor in enumerate(np.linalg.cholesky(parameters.emissions.covariances)):
            samples[states == state] = parameters.emissions.means[state] + samples[states == state] @ factor.T
        return samples, states

    def get_stationary_distribution(self) -> FloatArray:
        """Return a distribution (n_components,) over the states that `transmat_` leaves unchanged."""
        check_is_fitted(self, "transmat_")
        state_count = len(self.transmat_)
        equations = np.vstack([np.transpose(self.transmat_) - np.eye(state_count), np.ones(state_count)])
        distribution: FloatArray = np.linalg.lstsq(equations, np.eye(state_count + 1)[-1], rcond=None)[0].clip(0)
        return distribution

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _build_family(self, dimension: int) -> MixtureFamily:
        return MixtureFamily(DataSchema(dimension), STRUCTURES[self.covariance_type])

    def _build_m_step(self, rows: Dataset, center: FloatArray) -> HMMMStep:
        k = self.n_components
        transition_prior = validation.broadcast_parameter(self.transmat_prior, "transmat_prior", (k, k))
        start_prior = validation.broadcast_parameter(self.startprob_prior, "startprob_prior", (k,))
        return HMMMStep(
            MixtureMStep.from_dataset(rows, self._build_family(rows.dimension), self.min_covar),
            pseudo_counts=np.vstack([transition_prior, start_prior]) - 1,
            gaussian_prior=self._build_gaussian_prior(center),
            fits_start="s" in self.params,
            fits_transitions="t" in self.params,
            fits_means="m" in self.params,
            fits_covariances="c" in self.params,
        )

    def _build_gaussian_prior(self, center: FloatArray) -> GaussianPrior:
        k, dimension = self.n_components, len(center)
        if np.ndim(self.covars_prior) == 0:
            scatters = np.tile(np.eye(dimension) * np.asarray(self.covars_prior, float), (k, 1, 1))
        else:
            compact_shape = compress_matrices(np.empty((k, dimension, dimension)), self.covariance_type).shape
            compact = validation.broadcast_parameter(self.covars_prior, "covars_prior", compact_shape)
            scatters = expand_matrices(compact, self.covariance_type, k, dimension)
        weights = validation.broadcast_parameter(self.covars_weight, "covars_weight", (k,))
        excess_weights = np.maximum(weights - (1 if STRUCTURES[self.covariance_type].is_diagonal else dimension), 0)
        sharing_state_count = k if self.covariance_type == "tied" else 1
        return GaussianPrior(
            means=validation.broadcast_parameter(self.means_prior, "means_prior", (k, dimension)) - center,
            mean_weights=validation.broadcast_parameter(self.means_weight, "means_weight", (k,)),
            scatters=scatters / sharing_state_count,
            scatter_weights=excess_weights / sharing_state_count,
        )

    def _initialize_parameters(self, rows: Dataset, m_step: MixtureMStep, center: FloatArray) -> list[HMMParameters]:
        """Return one start per restart. An assigned attribute is kept unless `init_params` has its code."""
        k = self.n_components
        kept_codes = {code for code in _ATTRIBUTE_BY_CODE if code not in self.init_params and self._is_assigned(code)}
        uniform = np.full((k, k), 1 / k)
        start = self._get_start_probabilities() if "s" in kept_codes else uniform[0]
        transitions = self._get_transition_matrix() if "t" in kept_codes else uniform
        overrides = {}
        if "c" in kept_codes:
            overrides["covariances"] = self._get_covariances(rows.dimension)
        if "m" in kept_codes:
            means = validate_array(self.means_, "means_", (k, rows.dimension)) - center
            # The covariances of a fitted mixture would belong to other means.
            variances = np.diag(m_step.regularization.data_covariance.diagonal())
            mixtures = m_step.project_to_family([MixtureParameters.from_arrays(uniform[0], means, variances)])
        else:
            rng = create_generator(self.random_state)
            mixtures = [_draw_initial_mixture(rows, m_step, k, rng) for _ in range(self.n_init)]
        return [HMMArrays.from_arrays(mixture.replace(**overrides), start, transitions) for mixture in mixtures]

    def _is_assigned(self, code: str) -> bool:
        return hasattr(self, "_covariances" if code == "c" else _ATTRIBUTE_BY_CODE[code])

    def _get_start_probabilities(self) -> FloatArray:
        return validation.validate_probabilities(self.startprob_, "startprob_", (self.n_components,))

    def _get_transition_matrix(self) -> FloatArray:
        return validation.validate_probabilities(self.transmat_, "transmat_", (self.n_components, self.n_components))

    def _get_covariances(self, dimension: int) -> FloatArray:
        return validation.validate_covariances(self._covariances, self.covariance_type, self.n_components, dimension)

    def _get_parameters(self, center: FloatArray | float) -> HMMParameters:
        """Return the parameters relative to `center`, from the public attributes, which a user may have assigned."""
        check_is_fitted(self, list(_ATTRIBUTE_BY_CODE.values()))
        means = validate_array(self.means_, "means_", (self.n_components, self.n_features)) - center
        emissions = MixtureParameters.from_arrays(np.ones(len(means)), means, self._get_covariances(self.n_features))
        return HMMArrays.from_arrays(emissions, self._get_start_probabilities(), self._get_transition_matrix())

    def _prepare_scoring(self, X: ArrayLike, lengths: ArrayLike | None) -> tuple[SequenceDataset, HMMEStep]:
        check_is_fitted(self, "means_")
        table = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        if table.shape[1] != self.n_features:
            raise ValueError(f"X has {table.shape[1]} features, but `means_` has {self.n_features}.")
        center = np.median(self.means_, axis=0)
        return _build_sequences(table, lengths, center), HMMEStep.for_scoring(self._get_parameters(center))

    def _compute_criteria(self, X: ArrayLike, lengths: ArrayLike | None) -> dict[str, float]:
        """Count only the parameters in `params`, as hmmlearn does."""
        log_likelihood, posteriors = self.score_samples(X, lengths)
        k = self.n_components
        counts = {
            "s": k - 1,
            "t": k * (k - 1),
            "m": k * self.n_features,
            "c": STRUCTURES[self.covariance_type].count_parameters(k, self.n_features),
        }
        parameter_count = sum(count for code, count in counts.items() if code in self.params)
        return compute_criteria(log_likelihood, 0.0, parameter_count, len(posteriors))


def _build_sequences(table: FloatArray, lengths: ArrayLike | None, center: FloatArray) -> SequenceDataset:
    rows = Dataset.from_arrays(center_and_transpose(table, center))
    return SequenceDataset.from_lengths(rows, np.asarray([len(table)] if lengths is None else lengths))


def _draw_initial_mixture(
    rows: Dataset, m_step: MixtureMStep, state_count: int, rng: np.random.Generator
) -> MixtureParameters:
    """Return the best of several short mixture fits, which ignore the order of the rows."""
    sample = rows.sample_rows(INITIALIZATION_ROWS, rng)
    starts = draw_initial_parameters(sample, m_step, [state_count] * MIXTURE_RESTARTS, "kmeans", rng, LLOYD_ITERATIONS)
    fits = run_em(sample, m_step.with_total_weight(sample.total_weight), starts, 0, MIXTURE_ITERATIONS)
    count_collapsed = m_step.regularization.count_collapsed_directions
    mixture = min(fits, key=lambda fit: (count_collapsed(fit.parameters).round().sum(), -fit.objective)).parameters
    # Equally good fits differ only in their order, which must not depend on rounding.
    return mixture.take_components(mixture.means[:, 0].argsort())
