"""A hidden Markov model of the number of orders that a customer places in each period.

Each state has a categorical distribution over ranges of the order count, the first of which is "no purchase". Spend is
not an emission, because the states would then describe price levels instead of purchase rates.
"""

from typing import NamedTuple

import numpy as np

from emcore.base.typing import FloatArray
from emcore.engine.covariance import STRUCTURES
from emcore.engine.dataset import Dataset
from emcore.engine.family import DataSchema, MixtureFamily
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import run_em
from emcore.hmm.m_step import HMMMStep
from emcore.hmm.parameters import HMMArrays, HMMParameters
from emcore.hmm.sequences import HMMEStep, SequenceDataset
from emcore.model_selection.criteria import compute_criteria
from tasks.dataset.order_history import Activity
from tasks.storage.json_record import FORMAT_VERSION, JsonRecord

MIN_ORDER_COUNTS = (0, 1, 2, 3, 5, 9, 17, 33)
"""The lower bound of each level of the emission."""
STATE_COUNTS = (1, 2, 4, 6, 8)
MAX_FITTED_CUSTOMERS = 10_000
CHAIN_PSEUDO_COUNT = 0.5
TOLERANCE = 1e-5
MAX_ITERATIONS = 200
INITIAL_PERSISTENCE = 0.8
INITIAL_TILT_RANGE = (-3.0, 2.25)
"""A state starts with the overall frequency of each level, times exp(tilt * sqrt(level)) for a tilt in this range."""
SPEND_PRIOR_ORDERS = 2
"""A customer's spend relative to their states' is shrunk towards 1, with the weight of this many average orders."""


class PurchaseForecast(NamedTuple):
    """The forecast for some customers, over the horizon that follows their last period."""

    state_probabilities: FloatArray  # (customers, k): in the last period
    purchase_probabilities: FloatArray  # (customers,): of at least one order
    expected_values: FloatArray  # (customers,)


class PurchaseModel(JsonRecord):
    """A fitted model with k states, as stored in forecast_model.json.

    Attributes
    ----------
    periods_per_horizon : int
    min_order_counts : list of shape (levels,)
    start_probabilities : list of shape (k,)
    transition_matrix : list of shape (k, k)
    level_probabilities : list of shape (k, levels)
    state_values : list of shape (k,)
        The mean net spend per period.
    spend_prior : float
        `SPEND_PRIOR_ORDERS` times the mean order value.
    """

    format_version: int = FORMAT_VERSION
    periods_per_horizon: int
    min_order_counts: tuple[int, ...]
    start_probabilities: list[float]
    transition_matrix: list[list[float]]
    level_probabilities: list[list[float]]
    state_values: list[float]
    spend_prior: float

    def predict_purchases(self, activity: Activity) -> PurchaseForecast:
        """Forecast the horizon after `activity`, in whose last period every customer must be observed."""
        transitions = np.array(self.transition_matrix)
        level_probabilities = np.array(self.level_probabilities)
        state_values = np.array(self.state_values)
        parameters = _build_parameters(np.array(self.start_probabilities), transitions, level_probabilities)
        sequences = _build_sequences(activity, self.min_order_counts)
        posteriors = sequences.smooth_states(HMMEStep.for_scoring(parameters)).posteriors
        states = posteriors[sequences.offsets[1:] - 1]

        # Backward recursions over the horizon, for each current state.
        no_purchase_probabilities = np.ones(len(transitions))
        horizon_values = np.zeros(len(transitions))
        for _ in range(self.periods_per_horizon):
            no_purchase_probabilities = transitions @ (level_probabilities[:, 0] * no_purchase_probabilities)
            horizon_values = transitions @ (state_values + horizon_values)

        actual_spend = activity.amounts.sum(axis=1).clip(0) + self.spend_prior
        modeled_spend = np.add.reduceat(posteriors @ state_values, sequences.offsets[:-1]) + self.spend_prior
        spend_ratios = np.divide(actual_spend, modeled_spend, out=np.ones(len(activity)), where=modeled_spend > 0)
        purchase_probabilities = (1 - states @ no_purchase_probabilities).clip(0, 1)
        return PurchaseForecast(states, purchase_probabilities, spend_ratios * (states @ horizon_values))


def fit_purchase_model(activity: Activity, periods_per_horizon: int, seed: int) -> PurchaseModel:
    """Fit each of `STATE_COUNTS` to a sample of `activity` until BIC increases, and return the best model."""
    sample_indices = np.random.default_rng(seed).permutation(len(activity))[:MAX_FITTED_CUSTOMERS]
    sequences = _build_sequences(activity.select_customers(sample_indices), MIN_ORDER_COUNTS)
    level_counts = np.bincount(sequences.rows.level_codes[0], minlength=len(MIN_ORDER_COUNTS))
    level_frequencies = (level_counts + 1) / (level_counts + 1).sum()
    schema = DataSchema(0, category_sizes=np.array([len(level_counts)]), level_frequencies=level_frequencies)
    emission_m_step = MixtureMStep.from_dataset(sequences.rows, MixtureFamily(schema, STRUCTURES["diag"]))
    m_step = HMMMStep(emission_m_step, CHAIN_PSEUDO_COUNT)

    best_bic = np.inf
    for k in STATE_COUNTS:
        (fit,) = run_em(sequences, m_step, [_initialize_parameters(level_frequencies, k)], TOLERANCE, MAX_ITERATIONS)
        parameter_count = (k + 1) * (k - 1) + k * (int(np.count_nonzero(level_counts)) - 1)
        bic = compute_criteria(fit.log_likelihood, 0.0, parameter_count, len(sequences.rows))["bic"]
        if bic >= best_bic:
            break
        best_bic = bic
        parameters = fit.parameters

    # Spend has a heavy tail, so its means use all of `activity`.
    all_sequences = _build_sequences(activity, MIN_ORDER_COUNTS)
    posteriors = all_sequences.smooth_states(HMMEStep.for_scoring(parameters)).posteriors
    state_values = activity.amounts[activity.observed_mask] @ posteriors / posteriors.sum(axis=0)
    mean_order_value = max(activity.amounts.sum(), 0) / max(activity.order_counts.sum(), 1)
    return PurchaseModel(
        periods_per_horizon=periods_per_horizon,
        min_order_counts=MIN_ORDER_COUNTS,
        start_probabilities=parameters.start[0].tolist(),
        transition_matrix=parameters.transitions[0].tolist(),
        level_probabilities=parameters.emissions.level_probabilities.tolist(),
        state_values=state_values.clip(0).tolist(),
        spend_prior=SPEND_PRIOR_ORDERS * mean_order_value,
    )


def _build_sequences(activity: Activity, min_order_counts: tuple[int, ...]) -> SequenceDataset:
    levels = np.searchsorted(min_order_counts, activity.order_counts[activity.observed_mask], side="right") - 1
    rows = Dataset.from_arrays(np.empty((0, len(levels))), level_codes=levels[None])
    return SequenceDataset.from_lengths(rows, activity.observed_mask.sum(axis=1))


def _build_parameters(start: FloatArray, transitions: FloatArray, level_probabilities: FloatArray) -> HMMParameters:
    k = len(start)
    emissions = MixtureParameters.from_arrays(np.full(k, 1 / k), np.empty((k, 0)), np.eye(0), level_probabilities)
    return HMMArrays.from_arrays(emissions, start, transitions)


def _initialize_parameters(level_frequencies: FloatArray, k: int) -> HMMParameters:
    """Return persistent states in increasing order of purchase rate, so that no restart is needed."""
    tilts = np.linspace(*INITIAL_TILT_RANGE, k)[:, None]
    level_weights = level_frequencies * np.exp(tilts * np.sqrt(np.arange(len(level_frequencies))))
    transitions = INITIAL_PERSISTENCE * np.eye(k) + (1 - INITIAL_PERSISTENCE) / k
    return _build_parameters(np.full(k, 1 / k), transitions, level_weights / level_weights.sum(axis=1, keepdims=True))
