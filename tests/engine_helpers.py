"""Mixtures and datasets for the tests of the engine."""

import numpy as np

from emcore.engine.covariance import STRUCTURES
from emcore.engine.dataset import Dataset
from emcore.engine.family import DataSchema, MixtureFamily
from emcore.engine.m_step import MixtureMStep
from emcore.engine.parameters import MixtureParameters

TRUE_MEANS = np.array([[0.0, 0.0], [3.0, 1.0], [0.0, 4.0]])
INITIAL_PARAMETERS = MixtureParameters.from_arrays(np.full(3, 1 / 3), TRUE_MEANS + 0.5, np.eye(2))


def make_random_mixture(component_count, dimension, seed=0, is_diagonal=False):
    rng = np.random.default_rng(seed)
    factors = np.eye(dimension) + 0.3 * rng.normal(size=(component_count, dimension, dimension))
    covariances = factors @ factors.transpose(0, 2, 1)
    if is_diagonal:
        covariances *= np.eye(dimension)
    weights = rng.dirichlet(np.full(component_count, 5))
    return MixtureParameters.from_arrays(weights, 2 * rng.normal(size=(component_count, dimension)), covariances)


def draw_overlapping_clusters(row_count, missing_rate=0.0):
    """Return rows around TRUE_MEANS, with missing values in the second column."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, row_count, p=[0.5, 0.3, 0.2])
    X = TRUE_MEANS[labels] + rng.normal(size=(row_count, 2)) @ [[1, 0.3], [0, 1]]
    X[rng.random(row_count) < missing_rate, 1] = np.nan
    return X


def build_dataset_and_m_step(X, covariance_type="full"):
    dataset = Dataset.from_arrays(X.T)
    family = MixtureFamily(DataSchema(dataset.dimension), STRUCTURES[covariance_type])
    return dataset, MixtureMStep.from_dataset(dataset, family)


def assert_components_close(actual, expected, atol=1e-10):
    for name in ("weights", "noise_weights", "means", "covariances", "level_probabilities"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=atol, err_msg=name)
