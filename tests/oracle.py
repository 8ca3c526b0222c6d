"""A naive reference implementation of EM with missing values, and synthetic data to compare it on."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def make_blobs(seed=0, row_count=600, dimension=3, cluster_count=3, separation=3.0):
    """Return rows from equally large Gaussian clusters with random covariances, and each row's cluster."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % cluster_count
    factors = np.eye(dimension) + 0.3 * rng.normal(size=(cluster_count, dimension, dimension))
    deviations = np.einsum("ni,nij->nj", rng.normal(size=(row_count, dimension)), factors[labels])
    means = separation * rng.normal(size=(cluster_count, dimension))
    return deviations + means[labels], labels


def add_missing_values(X, missing_rate, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < missing_rate, np.nan, X)


def compute_log_densities(X, means, covariances):
    """Return the log density (rows, components) of each row's observed values."""
    log_densities = np.zeros((len(X), len(means)))
    for row, x in enumerate(X):
        observed = ~np.isnan(x)
        if not observed.any():
            continue
        for component, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            marginal = multivariate_normal(mean[observed], covariance[np.ix_(observed, observed)])
            log_densities[row, component] = marginal.logpdf(x[observed])
    return log_densities


def compute_posterior(X, weights, means, covariances):
    """Return each row's log density under the mixture, and its responsibilities."""
    scores = np.log(weights) + compute_log_densities(X, means, covariances)
    log_density = logsumexp(scores, axis=1)
    return log_density, np.exp(scores - log_density[:, None])


def condition_on_observed(x, mean, covariance):
    """Return a row's mean and covariance under one Gaussian, given its observed values."""
    observed = ~np.isnan(x)
    slopes = covariance[:, observed] @ np.linalg.inv(covariance[np.ix_(observed, observed)])
    return mean + slopes @ (x[observed] - mean[observed]), covariance - slopes @ covariance[observed]


def compute_moments(X, responsibilities, means, covariances):
    """Return the weights, means and covariances that `responsibilities` imply."""
    new_means = []
    new_covariances = []
    for row_weights, mean, covariance in zip(responsibilities.T, means, covariances, strict=True):
        conditionals = [condition_on_observed(x, mean, covariance) for x in X]
        row_means, row_covariances = map(np.array, zip(*conditionals, strict=True))
        new_means.append(np.average(row_means, axis=0, weights=row_weights))
        between = np.cov(row_means.T, aweights=row_weights, bias=True)
        new_covariances.append(between + np.average(row_covariances, axis=0, weights=row_weights))
    return responsibilities.sum(axis=0) / responsibilities.sum(), np.array(new_means), np.array(new_covariances)


def run_em_step(X, weights, means, covariances):
    _, responsibilities = compute_posterior(X, weights, means, covariances)
    return compute_moments(X, responsibilities, means, covariances)
