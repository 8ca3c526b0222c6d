import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from emcore.base import parallel
from emcore.engine.dataset import Dataset
from emcore.engine.e_step import EStepParameters
from emcore.engine.kernels.row_groups import find_row_groups
from emcore.engine.parameters import MixtureParameters
from tests import oracle
from tests.engine_helpers import assert_components_close, make_random_mixture

parametrize_diagonal = pytest.mark.parametrize("is_diagonal", [False, True])
parametrize_shapes = pytest.mark.parametrize(
    ("row_count", "dimension", "component_count", "missing_rate"),
    [(7, 1, 1, 0), (263, 3, 7, 0), (90, 5, 9, 0.3), (300, 2, 2, 0.5), (30, 18, 2, 0.1)],
)


def make_rows(row_count, dimension, missing_rate):
    X, _ = oracle.make_blobs(row_count=row_count, dimension=dimension, separation=1)
    return oracle.add_missing_values(X, missing_rate)


def get_arrays(mixture):
    return mixture.weights, mixture.means, mixture.covariances


def assert_moments_match(moments, expected_arrays, is_diagonal):
    weights, means, covariances = expected_arrays
    if is_diagonal:
        covariances = covariances * np.eye(moments.dimension)
    assert_components_close(moments, MixtureParameters.from_arrays(weights, means, covariances), atol=1e-9)


@parametrize_diagonal
@parametrize_shapes
def test_fused_e_step_matches_the_oracle(row_count, dimension, component_count, missing_rate, is_diagonal):
    X = make_rows(row_count, dimension, missing_rate)
    mixture = make_random_mixture(component_count, dimension, is_diagonal=is_diagonal)
    dataset = Dataset.from_arrays(X.T)
    e_step = EStepParameters(mixture, is_diagonal=is_diagonal)

    log_density, responsibilities = oracle.compute_posterior(X, *get_arrays(mixture))
    scores = dataset.score_rows(e_step)
    assert_allclose(scores.log_density, log_density, atol=1e-10)
    assert_allclose(scores.responsibilities, responsibilities, atol=1e-10)
    moments, total_weights = e_step.compute_moments(dataset.compute_statistics(e_step))
    assert total_weights == pytest.approx(row_count)
    assert_moments_match(moments, oracle.run_em_step(X, *get_arrays(mixture)), is_diagonal)


@parametrize_diagonal
@parametrize_shapes
def test_emission_step_matches_the_oracle(row_count, dimension, component_count, missing_rate, is_diagonal):
    X = make_rows(row_count, dimension, missing_rate)
    mixture = make_random_mixture(component_count, dimension, is_diagonal=is_diagonal)
    rng = np.random.default_rng(0)
    row_weights = rng.uniform(0.5, 2, row_count)
    dataset = Dataset.from_arrays(X.T, weights=row_weights)
    e_step = EStepParameters(mixture, is_diagonal=is_diagonal)

    expected_log_densities = oracle.compute_log_densities(X, mixture.means, mixture.covariances)
    assert_allclose(dataset.compute_emission_log_densities(e_step), expected_log_densities, atol=1e-10)

    # These are unrelated to the densities, so the kernel cannot pass by applying its own softmax.
    responsibilities = rng.dirichlet(np.ones(component_count), row_count)
    moments, _ = e_step.compute_moments(dataset.accumulate_statistics(e_step, responsibilities))
    expected = oracle.compute_moments(X, responsibilities * row_weights[:, None], mixture.means, mixture.covariances)
    assert_moments_match(moments, expected, is_diagonal)


def test_emission_step_with_a_softmax_equals_the_fused_e_step():
    rng = np.random.default_rng(0)
    offsets = np.array([[0.0], [1e5]])  # the second component is recentered
    X = oracle.add_missing_values(rng.normal(size=(3000, 2)) + offsets[np.arange(3000) % 2], 0.2)
    dataset = Dataset.from_arrays(
        X.T, rounding_variances=rng.random((2, 3000)), level_codes=rng.integers(-1, 3, (1, 3000))
    )
    base = make_random_mixture(2, 2)
    level_probabilities = rng.dirichlet(np.ones(3), 2)
    mixture = MixtureParameters.from_arrays(base.weights, base.means + offsets, base.covariances, level_probabilities)
    e_step = EStepParameters(mixture, has_rounding=True)

    responsibilities = softmax(np.log(mixture.weights) + dataset.compute_emission_log_densities(e_step), axis=1)
    actual, _ = e_step.compute_moments(dataset.accumulate_statistics(e_step, responsibilities))
    expected, _ = e_step.compute_moments(dataset.compute_statistics(e_step))
    assert_components_close(actual, expected)


def test_responsibilities_of_the_wrong_shape_are_rejected():
    dataset = Dataset.from_arrays(np.zeros((2, 5)))
    with pytest.raises(ValueError, match=r"shape \(5, 3\), got \(3, 5\)"):
        dataset.accumulate_statistics(EStepParameters(make_random_mixture(3, 2)), np.ones((3, 5)))


def test_statistics_are_unchanged_when_missing_values_exceed_the_scratch_capacity():
    X = oracle.add_missing_values(np.random.default_rng(0).normal(size=(120, 60)), 0.6)
    e_step = EStepParameters(make_random_mixture(2, 60))
    expected = reduce(operator.add, (Dataset.from_arrays(row[:, None]).compute_statistics(e_step) for row in X))
    actual = Dataset.from_arrays(X.T).compute_statistics(e_step)
    for name, values in vars(actual).items():
        assert_allclose(values, getattr(expected, name), atol=1e-8, err_msg=name)


def test_log_density_includes_levels_rounding_and_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(50, 2))
    rounding_variances = rng.random((50, 2))
    noise_log_density = rng.normal(-4, 1, 50)
    level_codes = rng.integers(-1, 3, 50)
    level_probabilities = rng.dirichlet(np.ones(3), 2)
    base = make_random_mixture(2, 2)
    mixture = MixtureParameters.from_arrays(0.9 * base.weights, base.means, base.covariances, level_probabilities, 0.1)
    scores = [
        np.log(weight)
        + multivariate_normal(mean, covariance).logpdf(X)
        - rounding_variances @ np.linalg.inv(covariance).diagonal() / 2
        + np.where(level_codes < 0, 0, np.log(probabilities[level_codes]))
        for weight, mean, covariance, probabilities in zip(*get_arrays(mixture), level_probabilities, strict=True)
    ]
    dataset = Dataset.from_arrays(
        X.T, rounding_variances=rounding_variances.T, level_codes=level_codes[None], noise_log_density=noise_log_density
    )
    expected = logsumexp([*scores, np.log(0.1) + noise_log_density], axis=0)
    assert_allclose(dataset.compute_log_density(EStepParameters(mixture, has_rounding=True)), expected)


@pytest.mark.parametrize("missing_rate", [0, 0.2])
def test_narrow_component_far_from_the_origin_loses_no_accuracy(missing_rate):
    rng = np.random.default_rng(0)
    X = oracle.add_missing_values(np.r_[rng.normal(size=(60, 2)), rng.normal(1e6, 1e-3, (60, 2))], missing_rate)
    X = X[~np.isnan(X).all(axis=1)]
    means = np.array([[0, 0], [1e6, 1e6]])
    mixture = MixtureParameters.from_arrays(np.full(2, 0.5), means, np.array([np.eye(2), 1e-6 * np.eye(2)]))
    dataset = Dataset.from_arrays(X.T)
    e_step = EStepParameters(mixture)

    expected_log_density, _ = oracle.compute_posterior(X, *get_arrays(mixture))
    assert_allclose(dataset.compute_log_density(e_step), expected_log_density, atol=1e-9)
    moments, _ = e_step.compute_moments(dataset.compute_statistics(e_step))
    _, _, expected_covariances = oracle.run_em_step(X, *get_arrays(mixture))
    assert_allclose(moments.covariances[1], expected_covariances[1], rtol=1e-4)


def test_mixtures_in_a_batch_get_the_same_statistics_as_alone():
    dataset = Dataset.from_arrays(make_rows(600, 3, missing_rate=0.1).T)
    mixtures = [make_random_mixture(count, 3, seed=count) for count in (1, 4, 7)]
    batched = dataset.compute_statistics(EStepParameters(MixtureParameters.concatenate(mixtures)))
    separate = [dataset.compute_statistics(EStepParameters(mixture)) for mixture in mixtures]
    for name, values in vars(batched).items():
        assert_allclose(values, np.concatenate([getattr(statistics, name) for statistics in separate]), err_msg=name)


@pytest.mark.parametrize("missing_rows", [slice(40), slice(-40, None)])
def test_statistics_add_when_only_one_batch_has_missing_values(missing_rows):
    X, _ = oracle.make_blobs()
    X[missing_rows, 1] = np.nan
    e_step = EStepParameters(make_random_mixture(3, 3))
    first, second = (Dataset.from_arrays(batch.T).compute_statistics(e_step) for batch in np.split(X, 2))
    actual, _ = e_step.compute_moments(first + second)
    expected, _ = e_step.compute_moments(Dataset.from_arrays(X.T).compute_statistics(e_step))
    assert_components_close(actual, expected)


@parametrize_diagonal
@pytest.mark.parametrize("missing_rate", [0, 0.3])
def test_statistics_are_bit_identical_for_any_thread_count(monkeypatch, missing_rate, is_diagonal):
    dataset = Dataset.from_arrays(make_rows(40_000, 3, missing_rate).T)
    e_step = EStepParameters(make_random_mixture(5, 3), is_diagonal=is_diagonal)
    monkeypatch.setattr(parallel, "get_thread_count", lambda: 1)
    expected = dataset.compute_statistics(e_step)
    monkeypatch.setattr(parallel, "get_thread_count", lambda: 5)
    for name, values in vars(dataset.compute_statistics(e_step)).items():
        assert_array_equal(values, getattr(expected, name), err_msg=name)


def compute_moments(dataset, mixture, **options):
    e_step = EStepParameters(mixture, **options)
    moments, _ = e_step.compute_moments(dataset.compute_statistics(e_step))
    return moments


def make_patterned_rows():
    """Return rows with a few frequent missing patterns, one of them without any value, and many rare ones."""
    X = make_rows(700, 10, missing_rate=0)
    X[:250, [1, 4, 9]] = np.nan
    X[150:400, [0, 5, 6, 8]] = np.nan
    X[::4] = oracle.add_missing_values(X[::4], 0.15)
    X[600:] = np.nan
    return X


def make_proportional_mixture(scales):
    base = make_random_mixture(len(scales), 10)
    return base.replace(covariances=np.multiply.outer(scales, base.covariances[0]))


def test_frequent_patterns_are_marginalized_once_per_group():
    missing_mask = np.isnan(Dataset.from_arrays(make_patterned_rows().T).numbers)
    offsets, marginalized_mask, has_other_missing = find_row_groups(missing_mask)
    row_mask = marginalized_mask.repeat(np.diff(offsets), axis=0).T
    assert not (row_mask & ~missing_mask).any()
    assert row_mask.sum() > 0.8 * missing_mask.sum()
    assert_array_equal(np.logical_or.reduceat((row_mask != missing_mask).any(axis=0), offsets[:-1]), has_other_missing)
    assert 0 < has_other_missing.sum() < len(has_other_missing)


@pytest.mark.parametrize("offset", [0, 1e4])  # at 1e4 the components are recentered
@pytest.mark.parametrize("is_proportional", [False, True])
def test_marginalized_groups_match_the_oracle(offset, is_proportional):
    X = make_patterned_rows() + offset
    mixture = make_proportional_mixture([1.0, 0.7, 1.9]) if is_proportional else make_random_mixture(3, 10)
    mixture = mixture.replace(means=mixture.means / 4 + offset)
    assert len(mixture.factored_precisions.shapes) == (1 if is_proportional else 3)
    dataset = Dataset.from_arrays(X.T)

    log_density, _ = oracle.compute_posterior(X, *get_arrays(mixture))
    assert_allclose(dataset.compute_statistics(EStepParameters(mixture)).log_likelihoods, log_density.sum())
    assert_moments_match(compute_moments(dataset, mixture), oracle.run_em_step(X, *get_arrays(mixture)), False)


@parametrize_diagonal
def test_pooled_covariances_equal_the_mean_of_the_separate_ones(is_diagonal):
    X = make_patterned_rows()
    dataset = Dataset.from_arrays(X.T, rounding_variances=np.random.default_rng(0).random(X.T.shape))
    batch = MixtureParameters.concatenate([make_proportional_mixture(np.ones(count)) for count in (1, 3, 7)])
    batch = batch.replace(noise_weights=1e-9)
    options = {"has_rounding": True, "is_diagonal": is_diagonal}
    separate = compute_moments(dataset, batch, **options)
    pooled = compute_moments(dataset, batch, **options, pools_covariances=True)
    assert_components_close(pooled, separate.replace(covariances=separate.pool_values(separate.covariances)))


def test_invalid_mixture_does_not_affect_the_others_in_its_batch():
    X = make_patterned_rows()[:-3]
    dataset = Dataset.from_arrays(X.T)
    valid = make_random_mixture(9, 10)
    invalid = valid.replace(covariances=-valid.covariances)
    actual = compute_moments(dataset, MixtureParameters.concatenate([invalid, valid, invalid])).get_model(1)
    assert_components_close(actual, compute_moments(dataset, valid))


def test_row_scores_are_bit_identical_in_any_batch():
    X = make_patterned_rows()
    e_step = EStepParameters(make_random_mixture(3, 10))
    batches = [Dataset.from_arrays(batch.T).compute_log_density(e_step) for batch in np.array_split(X, 90)]
    assert_array_equal(np.concatenate(batches), Dataset.from_arrays(X.T).compute_log_density(e_step))


@parametrize_diagonal
@pytest.mark.parametrize("with_imputed", [False, True])
def test_rows_that_share_work_get_the_same_scores(is_diagonal, with_imputed):
    dataset = Dataset.from_arrays(make_patterned_rows().T)
    e_step = EStepParameters(make_random_mixture(3, 10, is_diagonal=is_diagonal), is_diagonal=is_diagonal)
    actual = replace(dataset, isolates_rows=False).score_rows(e_step, with_imputed=with_imputed)
    for values, expected in zip(actual, dataset.score_rows(e_step, with_imputed=with_imputed), strict=True):
        assert_allclose(values, expected, atol=1e-10)


@parametrize_diagonal
def test_level_tables_match_one_indicator_per_level(is_diagonal):
    rng = np.random.default_rng(0)
    row_count, sizes = 2100, np.array([2, 3, 2, 70, 1, 4, 2])  # the category of 70 levels exceeds one table
    codes = rng.integers(0, sizes, (row_count, len(sizes))) + sizes.cumsum() - sizes
    codes[rng.random(codes.shape) < [0, 0.2, 0, 0.1, 0, 1, 0]] = -1
    level_mask = (codes[:, :, None] == np.arange(sizes.sum())).any(axis=1)
    X = make_rows(row_count, 3, missing_rate=0.2)
    arrays = get_arrays(make_random_mixture(11, 3, is_diagonal=is_diagonal))
    mixture = MixtureParameters.from_arrays(*arrays, rng.uniform(0.1, 1, (11, sizes.sum())))

    gaussian_scores = Dataset.from_arrays(X.T).compute_emission_log_densities(EStepParameters(mixture))
    scores = np.log(mixture.weights) + gaussian_scores + level_mask @ np.log(mixture.level_probabilities).T
    responsibilities = softmax(scores, axis=1)
    moments = compute_moments(Dataset.from_arrays(X.T, level_codes=codes.T.copy()), mixture, is_diagonal=is_diagonal)
    assert_allclose(moments.weights, responsibilities.mean(axis=0))
    assert_allclose(moments.level_probabilities * moments.weights[:, None], responsibilities.T @ level_mask / row_count)
