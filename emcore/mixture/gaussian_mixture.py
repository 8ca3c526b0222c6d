"""A drop-in replacement for scikit-learn's GaussianMixture."""

import warnings
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from emcore.base.options import InitMethod
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.covariance import STRUCTURES
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters
from emcore.engine.family import DataSchema, MixtureFamily
from emcore.engine.initialization import draw_initial_parameters, initialize_from_centers, run_lloyd_iterations
from emcore.engine.kernels.arguments import RowScores
from emcore.engine.m_step import MixtureFit, MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.robust_statistics import center_and_transpose, compute_quantiles, subsample
from emcore.engine.solvers.batch import run_em
from emcore.engine.solvers.minibatch import MinibatchState
from emcore.mixture import validation
from emcore.mixture.covariance_layouts import compress_matrices, compute_precision_cholesky, expand_matrices
from emcore.model_selection.criteria import compute_criteria

INITIALIZATION_ROWS = 16_384
LLOYD_ITERATIONS = 20
SINGULAR_COVARIANCE_MESSAGE = (
    "Fitting the mixture model failed because some components have ill-defined empirical covariance. "
    'Lower n_components, or leave reg_covar at "auto".'
)


class FitInputs(NamedTuple):
    """The validated arguments of a fit, in the engine's form."""

    dataset: Dataset  # the rows with positive weight, minus `center`
    m_step: MixtureMStep
    center: FloatArray  # (d,): the median of each column


class GaussianMixture(DensityMixin, BaseEstimator):  # type: ignore[misc]
    """A Gaussian mixture with scikit-learn's parameters, attributes and methods. NaN in X is marginalized out.

    Only the parameters that differ from those of `sklearn.mixture.GaussianMixture` are described here.

    Parameters
    ----------
    covariance_type : str, default="full"
        "full", "tied", "diag", "spherical", or one of mclust's names from "EII" to "VVV". With an mclust name,
        `covariances_` and the precisions have shape (n_components, n_features, n_features).
    tol : float, default=1e-8
        Small enough for overlapping clusters to converge. EM is accelerated with momentum unless `tol` is 0.
    max_iter : int, default=1000
    reg_covar : float or "auto", default="auto"
        "auto" is relative to each column's scale. A number is added to each variance, as in scikit-learn.
    prior : float, default=0
        The strength, in rows, of a conjugate prior that shrinks each covariance towards a fraction of the data's.
    hard : bool, default=False
        Assign each row entirely to its most probable component.
    equal_weights : bool, default=False
        Fix the mixing weights at 1 / n_components. With `hard` and "EII", this is k-means.
    step_exponent : float, default=0.7
        Batch t of `partial_fit` has the step size (1 + t) ** -step_exponent.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    means_ : ndarray of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        The shape depends on `covariance_type`, as in scikit-learn.
    converged_ : bool
    n_iter_ : int
    lower_bound_ : float
        The final objective per row.
    lower_bounds_ : list of float
        The objective per row after each iteration.
    """

    converged_: bool
    n_iter_: int
    lower_bound_: float
    lower_bounds_: list[float]

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = validation.PARAMETER_CONSTRAINTS

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float = 1e-8,
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        n_init: int = 1,
        init_params: InitMethod = "kmeans",
        weights_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
        random_state: int | np.random.RandomState | None = None,
        warm_start: bool = False,
        verbose: int = 0,
        verbose_interval: int = 10,
        prior: float = 0.0,
        hard: bool = False,
        equal_weights: bool = False,
        step_exponent: float = 0.7,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.prior = prior
        self.hard = hard
        self.equal_weights = equal_weights
        self.step_exponent = step_exponent

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Run EM from `n_init` initializations, and keep the best of the fits with the fewest collapsed directions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            Frequency weights: a weight of 2 is equivalent to a repeated row.

        Returns
        -------
        self
        """
        is_warm_start = self.warm_start and hasattr(self, "converged_")
        inputs = prepare_fit_inputs(self, X, sample_weight, reset=not is_warm_start)
        dataset, m_step, center = inputs
        starts = [self._get_parameters(center)] if is_warm_start else self._initialize_parameters(inputs)
        initial_objective = self.lower_bound_ if is_warm_start else -np.inf
        fits = run_em(dataset, m_step, starts, self.tol, max(self.max_iter, 1), initial_objective)
        if self.verbose:
            self._print_progress(fits)

        valid_fits = [fit for fit in fits if np.isfinite(fit.objective)]
        if not valid_fits:
            raise ValueError(SINGULAR_COVARIANCE_MESSAGE)
        count_collapsed = m_step.regularization.count_collapsed_directions
        best_fit = min(valid_fits, key=lambda fit: (count_collapsed(fit.parameters).round().sum(), -fit.objective))

        if self.max_iter == 0:
            store_fit(self, best_fit, best_fit.parameters, m_step, center)
            self.n_iter_ = 0
            self.converged_ = False
            self.lower_bound_ = -np.inf
            self.lower_bounds_ = []
            return self
        if self.max_iter == 1 and abs(best_fit.objective - initial_objective) < self.tol:
            # The solver requires two consecutive small gains, which a loop over single iterations never shows it.
            best_fit = replace(best_fit, converged=True)
        # As in scikit-learn, an iteration ends with its M-step.
        parameters = m_step.maximize(best_fit.moments, best_fit.parameters)
        store_fit(
            self, best_fit, parameters if parameters.is_positive_definite else best_fit.parameters, m_step, center
        )
        return self

    def partial_fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Take one step of mini-batch EM, or run `fit` if the model is not fitted. Pass batches in random order.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        self
        """
        if not hasattr(self, "_minibatch_state"):
            return self.fit(X, sample_weight=sample_weight)
        table, weights = self._validate_training_data(X, sample_weight, reset=False, min_row_count=1)
        batch = Dataset.from_arrays(center_and_transpose(table, self._fit_center), weights=weights)
        state = self._minibatch_state.process_batch(batch, self._m_step, self.step_exponent)
        if not state.parameters.is_positive_definite:
            raise ValueError(SINGULAR_COVARIANCE_MESSAGE)
        self._set_fitted_attributes(state, self._m_step, self._fit_center)
        self.n_iter_ += 1
        return self

    def fit_predict(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> IntArray:
        """Run `fit`, and return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: ArrayLike) -> IntArray:
        """Return the most probable component of each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        labels : ndarray of shape (n_samples,)
        """
        labels: IntArray = self.predict_proba(X).argmax(axis=1)
        return labels

    def predict_proba(self, X: ArrayLike) -> FloatArray:
        """Return the probability of each component for each row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        responsibilities : ndarray of shape (n_samples, n_components)
        """
        return self._score_rows(X, hard_assignment=self.hard).responsibilities

    def score_samples(self, X: ArrayLike) -> FloatArray:
        """Return the log density of each row's observed values.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        log_density : ndarray of shape (n_samples,)
        """
        return self._score_rows(X).log_density

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the weighted mean log density per row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        log_density = self.score_samples(X)
        return float(np.average(log_density, weights=validation.validate_sample_weight(sample_weight, log_density)))

    def bic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Bayesian information criterion. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        return self._compute_criteria(X, sample_weight)["bic"]

    def aic(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the Akaike information criterion. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        return self._compute_criteria(X, sample_weight)["aic"]

    def icl(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the integrated completed likelihood, BIC - 2 Σ ln max γ, which penalizes overlap. Lower is better.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        sample_weight : array-like of shape (n_samples,), optional

        Returns
        -------
        float
        """
        return self._compute_criteria(X, sample_weight)["icl"]

    def impute(self, X: ArrayLike) -> FloatArray:
        """Return a copy of `X` with each missing value replaced by its mean given the rest of the row.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        conditional_means = self._score_rows(X, with_imputed=True).imputed + self._get_scoring_center()
        table = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        return np.where(np.isnan(table), conditional_means, table)

    def sample(self, n_samples: int = 1) -> tuple[FloatArray, IntArray]:
        """Draw rows from the mixture.

        Returns
        -------
        X : ndarray of shape (n_samples, n_features)
        y : ndarray of shape (n_samples,)
            The component of each row.
        """
        check_is_fitted(self)
        if n_samples < 1:
            raise ValueError(f"Invalid value for 'n_samples': {n_samples}. The sampling requires at least one sample.")
        rng = check_random_state(self.random_state)
        counts = rng.multinomial(n_samples, self.weights_)
        factors = np.linalg.cholesky(self._get_parameters(self._get_scoring_center()).covariances)
        samples = [
            mean + rng.standard_normal((count, len(mean))) @ factor.T
            for count, mean, factor in zip(counts, self.means_, factors, strict=True)
        ]
        return np.vstack(samples), np.arange(len(counts)).repeat(counts)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_training_data(
        self, X: ArrayLike, sample_weight: ArrayLike | None, reset: bool, min_row_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the rows with positive weight, and their weights."""
        self._validate_params()
        table = validate_data(
            self, X, dtype=float, ensure_all_finite="allow-nan", ensure_min_samples=min_row_count, reset=reset
        )
        weights = validation.validate_sample_weight(sample_weight, table)
        if weights.all():
            return table, weights
        return table[weights > 0], weights[weights > 0]

    def _build_family(self, dimension: int) -> MixtureFamily:
        return MixtureFamily(DataSchema(dimension), STRUCTURES[self.covariance_type], equal_weights=self.equal_weights)

    def _initialize_parameters(self, inputs: FitInputs) -> list[MixtureParameters]:
        dataset, m_step, center = inputs
        rng = create_generator(self.random_state)
        overrides = {}
        if self.weights_init is not None:
            overrides["weights"] = validation.validate_mixing_weights(self.weights_init, self.n_components)
        if self.precisions_init is not None:
            overrides["covariances"] = validation.convert_precisions(
                self.precisions_init, self.covariance_type, self.n_components, dataset.dimension
            )

        if self.means_init is None:
            sample = dataset.sample_rows(INITIALIZATION_ROWS, rng)
            counts = [self.n_components] * self.n_init
            starts = draw_initial_parameters(sample, m_step, counts, self.init_params, rng, LLOYD_ITERATIONS)
        else:
            means = validation.validate_array(self.means_init, "means", (self.n_components, dataset.dimension)) - center
            overrides["means"] = means
            starts = [initialize_from_centers(m_step, means, np.diag(m_step.regularization.data_covariance.diagonal()))]
            if self.weights_init is None or self.precisions_init is None:
                starts = run_lloyd_iterations(dataset, m_step, starts, iteration_count=1)
        return [start.replace(**overrides) for start in starts]

    def _set_fitted_attributes(self, state: MinibatchState, m_step: MixtureMStep, center: FloatArray) -> None:
        self._minibatch_state: MinibatchState = state
        self._m_step: MixtureMStep = m_step
        self._fit_center: FloatArray = center
        parameters = state.parameters
        self.weights_ = parameters.weights.copy()
        self.means_ = parameters.means + center
        self.covariances_ = compress_matrices(parameters.covariances, self.covariance_type)
        self.precisions_ = compress_matrices(parameters.precisions, self.covariance_type)
        precision_factors = compute_precision_cholesky(parameters.covariances)
        self.precisions_cholesky_ = compress_matrices(precision_factors, self.covariance_type)
        self._fitted_precisions_cholesky = self.precisions_cholesky_.copy()
        self.lower_bound_ = state.objective_curve[-1]
        self.lower_bounds_ = list(state.objective_curve)

    def _print_progress(self, fits: list[MixtureFit]) -> None:
        for index, fit in enumerate(fits):
            print(f"Initialization {index}")
            for iteration in range(self.verbose_interval, len(fit.objective_curve) + 1, self.verbose_interval):
                detail = f"\t lower bound {fit.objective_curve[iteration - 1]:.5f}" if self.verbose > 1 else ""
                print(f"  Iteration {iteration}{detail}")
            print(f"Initialization {'converged' if fit.converged else 'did not converge'}.")

    def _get_scoring_center(self) -> FloatArray:
        center: FloatArray = self.means_[self.weights_.argmax()]
        return center

    def _get_parameters(self, center: FloatArray) -> MixtureParameters:
        """Return the parameters relative to `center`, from the public attributes, which a user may have assigned."""
        component_count, dimension = self.means_.shape
        if hasattr(self, "covariances_") and not self._has_assigned_precisions():
            covariances = expand_matrices(self.covariances_, self.covariance_type, component_count, dimension)
        else:
            factors = expand_matrices(self.precisions_cholesky_, self.covariance_type, component_count, dimension)
            covariances = np.linalg.inv(factors @ factors.transpose(0, 2, 1)).astype(float)
        return MixtureParameters.from_arrays(self.weights_, self.means_ - center, covariances)

    def _has_assigned_precisions(self) -> bool:
        """Return whether the user set `precisions_cholesky_`, which then overrides `covariances_`."""
        if not hasattr(self, "precisions_cholesky_"):
            return False
        return not np.array_equal(self.precisions_cholesky_, getattr(self, "_fitted_precisions_cholesky", ()))

    def _score_rows(self, X: ArrayLike, hard_assignment: bool = False, with_imputed: bool = False) -> RowScores:
        check_is_fitted(self)
        table = validate_data(self, X, dtype=float, ensure_all_finite="allow-nan", reset=False)
        center = self._get_scoring_center()
        parameters = self._get_parameters(center)
        e_step = _build_cached_e_step(
            parameters.weights.tobytes(),
            parameters.means.tobytes(),
            parameters.covariances.tobytes(),
            STRUCTURES[self.covariance_type].is_diagonal,
            hard_assignment,
        )
        return Dataset.from_arrays(center_and_transpose(table, center)).score_rows(e_step, with_imputed=with_imputed)

    def _compute_criteria(self, X: ArrayLike, sample_weight: ArrayLike | None) -> dict[str, float]:
        scores = self._score_rows(X)
        weights = validation.validate_sample_weight(sample_weight, scores.log_density)
        return compute_criteria(
            log_likelihood=float((weights * scores.log_density).sum()),
            classification_entropy=float(-(weights * np.log(scores.responsibilities.max(axis=1))).sum()),
            parameter_count=self._n_parameters(),
            total_weight=float(weights.sum()),
        )

    def _n_parameters(self) -> int:
        """Return the number of free parameters. The name is scikit-learn's."""
        component_count, dimension = self.means_.shape
        return self._build_family(dimension).count_parameters(component_count)


# `fit` consists of `prepare_fit_inputs`, EM and `store_fit`. `sweep` runs its own search between the two.


def prepare_fit_inputs(
    estimator: GaussianMixture, X: ArrayLike, sample_weight: ArrayLike | None, reset: bool = True
) -> FitInputs:
    """Validate the parameters of `estimator` and the data. With `reset`, it records the features of `X`."""
    table, weights = estimator._validate_training_data(X, sample_weight, reset, min_row_count=2)
    if len(table) < estimator.n_components:
        raise ValueError(
            f"Expected n_samples >= n_components but got n_components = {estimator.n_components}, "
            f"n_samples = {len(table)}"
        )
    (center,) = compute_quantiles(subsample(table.T), [0.5])
    dataset = Dataset.from_arrays(center_and_transpose(table, center), weights=weights)
    if dataset.has_missing:
        empty_column_mask = np.isnan(dataset.numbers).all(axis=1)
        if empty_column_mask.any():
            raise ValueError(f"Column {empty_column_mask.argmax()} has no values. Remove it from X.")
    family = estimator._build_family(dataset.dimension)
    m_step = MixtureMStep.from_dataset(dataset, family, estimator.reg_covar, estimator.prior, estimator.hard)
    return FitInputs(dataset, m_step, center)


def store_fit(
    estimator: GaussianMixture, fit: MixtureFit, parameters: MixtureParameters, m_step: MixtureMStep, center: FloatArray
) -> None:
    """Set the fitted attributes of `estimator` to `parameters` and the history of `fit`. Warn unless it converged."""
    state = MinibatchState(parameters, fit.moments, m_step.total_weight, fit.objective_curve)
    estimator._set_fitted_attributes(state, m_step, center)
    estimator.converged_ = fit.converged
    estimator.n_iter_ = fit.iteration_count
    if estimator.max_iter > 0 and not fit.converged:
        message = "Best performing initialization did not converge. Increase max_iter or tol."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


def create_generator(random_state: int | np.random.RandomState | None) -> np.random.Generator:
    """Return a generator seeded from a scikit-learn `random_state`."""
    return np.random.default_rng(check_random_state(random_state).randint(2**31))


@lru_cache(maxsize=4)
def _build_cached_e_step(
    weight_bytes: bytes, mean_bytes: bytes, covariance_bytes: bytes, is_diagonal: bool, hard_assignment: bool
) -> EStepParameters:
    """Cache by content, because preparing an E-step takes longer than scoring a few rows."""
    weights = np.frombuffer(weight_bytes)
    means = np.frombuffer(mean_bytes).reshape(len(weights), -1)
    covariances = np.frombuffer(covariance_bytes).reshape(*means.shape, -1)
    parameters = MixtureParameters.from_arrays(weights, means, covariances)
    return EStepParameters(parameters, is_diagonal=is_diagonal, hard_assignment=hard_assignment)
