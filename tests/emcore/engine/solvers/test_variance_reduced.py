import numpy as np
import pytest

from emcore.engine.dataset import Dataset
from emcore.engine.solvers.batch import run_e_step, run_em
from emcore.engine.solvers.variance_reduced import run_variance_reduced_em
from tests.engine_helpers import INITIAL_PARAMETERS, build_dataset_and_m_step, draw_overlapping_clusters


@pytest.mark.parametrize("covariance_type", ["full", "diag"])
def test_reaches_the_full_data_optimum_in_few_passes(covariance_type):
    dataset, m_step = build_dataset_and_m_step(draw_overlapping_clusters(100_000, missing_rate=0.05), covariance_type)
    sample = dataset.sample_rows(5_000, np.random.default_rng(0))
    (sample_fit,) = run_em(sample, m_step, [INITIAL_PARAMETERS], tol=1e-6, max_iter=1_000)
    (exact_fit,) = run_em(dataset, m_step, [sample_fit.parameters], tol=1e-9, max_iter=1_000)
    fit = run_variance_reduced_em(dataset, sample, m_step, sample_fit.parameters, tol=1e-6, max_iter=1_000)
    assert exact_fit.objective - run_e_step(dataset, m_step, sample_fit.parameters).objective > 5e-4
    assert exact_fit.objective - run_e_step(dataset, m_step, fit.parameters).objective < 1e-5
    assert fit.converged
    assert fit.iteration_count <= 3


def test_objective_is_monotone_with_a_biased_sample():
    X = draw_overlapping_clusters(20_000)
    dataset, m_step = build_dataset_and_m_step(X)
    biased_sample = Dataset.from_arrays(X[X[:, 1] < 1][:300].T)
    (exact_fit,) = run_em(dataset, m_step, [INITIAL_PARAMETERS], tol=1e-9, max_iter=1_000)
    fit = run_variance_reduced_em(dataset, biased_sample, m_step, INITIAL_PARAMETERS, tol=1e-8, max_iter=300)
    assert (np.diff(fit.objective_curve) >= 0).all()
    assert exact_fit.objective - fit.objective < 1e-3
