"""The batch solver, on a model that shares no code with the Gaussian mixture."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from emcore.engine.solvers.batch import resume_em, run_em
from emcore.engine.solvers.protocols import EStepResult

# The likelihood of each of 500 coin flips under two known coins. The model is the probability of the first coin.
HEADS = np.random.default_rng(0).random(500) < 0.5
FIRST_LIKELIHOODS = np.where(HEADS, 0.7, 0.3)
SECOND_LIKELIHOODS = np.where(HEADS, 0.4, 0.6)


@dataclass(frozen=True)
class Probabilities:
    values: np.ndarray

    @property
    def size(self):
        return len(self.values)

    @classmethod
    def concatenate(cls, batches):
        return cls(np.concatenate([batch.values for batch in batches]))

    def get_model(self, index):
        return Probabilities(self.values[[index]])

    def select_models(self, mask):
        return Probabilities(self.values[mask])

    def where(self, mask, other):
        return Probabilities(np.where(mask, self.values, other.values))


class CoinFlips:
    def compute_statistics(self, probabilities):
        first = probabilities[:, None] * FIRST_LIKELIHOODS
        total = first + (1 - probabilities[:, None]) * SECOND_LIKELIHOODS
        return (first / total).sum(axis=1), np.log(total).sum(axis=1)


class CoinMStep:
    supports_momentum = True
    is_monotone = True

    def build_e_step_parameters(self, parameters):
        return parameters.values

    def evaluate_statistics(self, e_step, statistics):
        counts, log_likelihoods = statistics
        moments = Probabilities(counts / len(HEADS))
        return EStepResult(moments, log_likelihoods / len(HEADS), log_likelihoods, np.zeros(len(counts)))

    def maximize(self, moments, previous):
        return moments

    def get_model_moments(self, parameters):
        return parameters

    def is_valid(self, parameters):
        return (parameters.values > 0) & (parameters.values < 1)

    def extrapolate(self, moments, previous, momentum):
        return Probabilities(moments.values + momentum * (moments.values - previous.values))

    def reinitialize(self, moments, allowed_mask):
        return moments, []


def fit_coins(initial_values, tol, max_iter):
    starts = [Probabilities(np.array([value])) for value in initial_values]
    return run_em(CoinFlips(), CoinMStep(), starts, tol, max_iter)


def test_every_valid_start_converges_monotonically_and_an_invalid_one_fails_alone():
    def compute_loss(probability):
        _, log_likelihoods = CoinFlips().compute_statistics(np.array([probability]))
        return -log_likelihoods.item()

    expected = minimize_scalar(compute_loss, bounds=(0, 1), method="bounded").x
    low, invalid, high = fit_coins([0.05, 1.5, 0.95], tol=1e-12, max_iter=1000)
    assert (invalid.objective, invalid.converged) == (-np.inf, False)
    for fit in (low, high):
        assert fit.converged
        assert fit.parameters.values.item() == pytest.approx(expected, abs=1e-4)
        assert np.diff(fit.objective_curve).min() >= 0


def test_momentum_outpaces_plain_steps():
    (accelerated,) = fit_coins([0.95], tol=1e-12, max_iter=30)
    (plain,) = fit_coins([0.95], tol=0, max_iter=30)
    assert accelerated.objective > plain.objective + 1e-3


def test_resuming_plain_steps_equals_one_longer_run():
    (resumed,) = resume_em(CoinFlips(), CoinMStep(), fit_coins([0.9], tol=0, max_iter=4), tol=0, max_iter=6)
    (expected,) = fit_coins([0.9], tol=0, max_iter=10)
    assert resumed.iteration_count == 10
    assert resumed.objective_curve == expected.objective_curve
