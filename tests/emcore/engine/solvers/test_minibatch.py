import pickle

import numpy as np
import pytest

from emcore import GaussianMixture, sweep
from emcore.engine.dataset import Dataset
from emcore.engine.parameters import MixtureParameters
from emcore.engine.solvers.batch import run_e_step, run_em
from emcore.engine.solvers.minibatch import interpolate_moments, run_minibatch_em
from tests.engine_helpers import (
    INITIAL_PARAMETERS,
    TRUE_MEANS,
    assert_components_close,
    build_dataset_and_m_step,
    draw_overlapping_clusters,
)


def test_interpolated_moments_equal_the_moments_of_all_rows():
    X = draw_overlapping_clusters(1_000, missing_rate=0.1)
    X = X[X[:, 0].argsort()]
    _, m_step = build_dataset_and_m_step(X)
    first, second, expected = (
        run_e_step(Dataset.from_arrays(rows.T), m_step, INITIAL_PARAMETERS).moments for rows in (X[:700], X[700:], X)
    )
    assert_components_close(interpolate_moments(first, second, 0.3), expected)


@pytest.mark.parametrize("covariance_type", ["full", "diag", "tied"])
def test_partial_fit_approaches_the_full_batch_fit(covariance_type):
    X = draw_overlapping_clusters(60_000, missing_rate=0.05)
    optimal_score = GaussianMixture(3, covariance_type=covariance_type, means_init=TRUE_MEANS).fit(X).score(X)
    model = GaussianMixture(3, covariance_type=covariance_type, means_init=TRUE_MEANS).partial_fit(X[:200])
    initial_loss = optimal_score - model.score(X)
    for batch in np.array_split(X[200:], 100):
        model.partial_fit(batch)
    assert optimal_score - model.score(X) < initial_loss / 5


@pytest.mark.parametrize("step_exponent", [0.7, 1.0])
def test_partial_fit_follows_the_step_size_schedule(step_exponent):
    model = GaussianMixture(step_exponent=step_exponent)
    expected_mean = np.zeros(2)
    for index, batch in enumerate(np.split(draw_overlapping_clusters(400), 4)):
        expected_mean += (1 + index) ** -step_exponent * (batch.mean(axis=0) - expected_mean)
        np.testing.assert_allclose(model.partial_fit(batch).means_[0], expected_mean)


def test_partial_fit_continues_from_a_pickled_sweep_result():
    result = sweep(draw_overlapping_clusters(5_000), k=[3], covariance_types=("full", "spherical"))
    model = pickle.loads(pickle.dumps(result.best))
    np.testing.assert_allclose(model.partial_fit([[1.0, 1.0]]).covariances_, result.best.covariances_, atol=0.03)
    with pytest.raises(ValueError, match="3 features"):
        model.partial_fit([[1.0, 1.0, 1.0]])


def fit_with_minibatches(dataset, m_step, initial_parameters, sample, round_row_count, round_count):
    rng = np.random.default_rng(0)
    rounds = (dataset.sample_rows(round_row_count, rng) for _ in range(round_count))
    return run_minibatch_em(sample, rounds, m_step, initial_parameters, 5_000, 0.7, 1e-7, 1_000, rng)


def test_minibatch_em_crosses_a_plateau_of_the_objective():
    X = draw_overlapping_clusters(200_000)
    dataset, m_step = build_dataset_and_m_step(X[X[:, 0].argsort()])
    # Two components nearly coincide, which is a saddle point.
    means = np.array([[1.1, 0.4], [1.2, 0.4], [0.0, 4.0]])
    start = MixtureParameters.from_arrays(np.array([0.4, 0.4, 0.2]), means, np.array([[3.0, 1.0], [1.0, 1.3]]))
    sample = dataset.sample_rows(20_000, np.random.default_rng(1))
    (exact_fit,) = run_em(dataset, m_step, [INITIAL_PARAMETERS], tol=1e-8, max_iter=1_000)
    fit = fit_with_minibatches(dataset, m_step, start, sample, 100_000, round_count=3)
    assert fit.converged
    assert exact_fit.objective - run_e_step(dataset, m_step, fit.parameters).objective < 2e-4


def test_minibatch_em_discards_a_fit_at_another_optimum():
    X = draw_overlapping_clusters(50_000)
    dataset, m_step = build_dataset_and_m_step(X)
    biased_sample = Dataset.from_arrays(X[X[:, 0] < 1.5][:10_000].T)
    (exact_fit,) = run_em(dataset, m_step, [INITIAL_PARAMETERS], tol=1e-8, max_iter=1_000)
    fit = fit_with_minibatches(dataset, m_step, INITIAL_PARAMETERS, biased_sample, 50_000, round_count=1)
    assert not fit.converged
    assert exact_fit.objective - run_e_step(dataset, m_step, fit.parameters).objective < 2e-4


def test_a_small_batch_size_does_not_multiply_the_passes_over_a_round(monkeypatch):
    dataset, m_step = build_dataset_and_m_step(draw_overlapping_clusters(100_000))
    rng = np.random.default_rng(0)
    row_counts = []
    compute_statistics = Dataset.compute_statistics

    def record_pass(rows, e_step):
        row_counts.append(len(rows))
        return compute_statistics(rows, e_step)

    monkeypatch.setattr(Dataset, "compute_statistics", record_pass)
    sample = dataset.sample_rows(20_000, rng)
    run_minibatch_em(sample, [dataset], m_step, INITIAL_PARAMETERS, 30, 0.7, 1e-7, 1_000, rng)
    assert row_counts.count(len(dataset)) <= 6
