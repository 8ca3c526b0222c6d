"""GaussianHMM against the enumeration of all state paths, and against the invariants of EM."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

from emcore import GaussianHMM
from emcore.hmm import sequences

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
ATTRIBUTES = ("startprob_", "transmat_", "means_", "covars_")


def make_model(state_count=3, covariance_type="full", separation=1.0, **options):
    rng = np.random.default_rng(0)
    model = GaussianHMM(state_count, covariance_type, **options)
    model.startprob_ = rng.dirichlet(np.full(state_count, 5))
    model.transmat_ = (np.eye(state_count) + rng.dirichlet(np.ones(state_count), state_count)) / 2
    model.means_ = separation * (np.arange(state_count)[:, None] + rng.random((state_count, 2)) / 2)
    scales = rng.uniform(0.5, 1.5, (state_count, 2))
    correlations = np.array([[1, 0.5], [0.5, 1]])
    compact = {"full": scales[:, :1, None] * correlations, "tied": correlations, "diag": scales}
    model.covars_ = compact.get(covariance_type, scales[:, 0])
    return model


def enumerate_paths(model, X):
    """Return every state path of one sequence, and the joint log density of each."""
    emissions = np.zeros((len(X), model.n_components))
    for (step, row), state in product(enumerate(X), range(model.n_components)):
        if (observed := ~np.isnan(row)).any():
            covariance = model.covars_[state][np.ix_(observed, observed)]
            emissions[step, state] = multivariate_normal.logpdf(
                row[observed], model.means_[state, observed], covariance
            )
    paths = np.array(list(product(range(model.n_components), repeat=len(X))))
    with np.errstate(divide="ignore"):
        chain = np.log(model.startprob_[paths[:, 0]]) + np.log(model.transmat_[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, chain + emissions[np.arange(len(X)), paths].sum(axis=1)


def compute_expectations(model, X, lengths):
    """Return the log-likelihood, the state posteriors and the expected transition counts, by enumeration."""
    log_likelihood, posteriors, counts = 0, [], 0
    for sequence in np.split(X, np.cumsum(lengths)[:-1]):
        paths, log_densities = enumerate_paths(model, sequence)
        weights = np.exp(log_densities - logsumexp(log_densities))
        indicators = np.eye(model.n_components)[paths]
        log_likelihood += logsumexp(log_densities)
        posteriors.append(np.einsum("p,pti->ti", weights, indicators))
        counts += np.einsum("p,pti,ptj->ij", weights, indicators[:, :-1], indicators[:, 1:])
    return log_likelihood, np.vstack(posteriors), counts


@pytest.mark.parametrize(("state_count", "covariance_type"), [(3, name) for name in COVARIANCE_TYPES] + [(9, "full")])
def test_inference_matches_enumeration(state_count, covariance_type):
    model = make_model(state_count, covariance_type)
    X, _ = model.sample(8, random_state=0)
    X[1, 0] = X[6] = np.nan
    lengths = [4, 1, 3]
    expected_log_likelihood, expected_posteriors, _ = compute_expectations(model, X, lengths)
    log_likelihood, posteriors = model.score_samples(X, lengths)
    assert log_likelihood == pytest.approx(expected_log_likelihood)
    np.testing.assert_allclose(posteriors, expected_posteriors, atol=1e-10)

    enumerations = [enumerate_paths(model, sequence) for sequence in np.split(X, [4, 5])]
    log_density, states = model.decode(X, lengths)
    assert log_density == pytest.approx(sum(densities.max() for _, densities in enumerations))
    assert states.tolist() == [state for paths, densities in enumerations for state in paths[densities.argmax()]]
    assert model.decode(X, lengths, "map")[1].tolist() == expected_posteriors.argmax(axis=1).tolist()


@pytest.mark.parametrize("return_probability", [0, 1e-300, 1e-80])
def test_state_recovers_after_its_probability_underflows(return_probability):
    model = make_model(2, "diag", separation=40, n_iter=1, init_params="", params="t")
    model.transmat_ = np.array([[0.9, 0.1], [return_probability, 1]])
    X = model.means_[[0, 1, 0, 0, 0, 1, 0, 1, 1]]
    expected_log_likelihood, expected_posteriors, counts = compute_expectations(model, X, [6, 3])
    log_likelihood, posteriors = model.score_samples(X, [6, 3])
    assert log_likelihood == pytest.approx(expected_log_likelihood)
    np.testing.assert_allclose(posteriors, expected_posteriors, atol=1e-10)
    np.testing.assert_allclose(model.fit(X, [6, 3]).transmat_, counts / counts.sum(axis=1, keepdims=True), atol=1e-10)


@pytest.mark.parametrize("params", ["stmc", "tc", "m"])
def test_one_iteration_is_the_posterior_mode_for_the_enumerated_expectations(params):
    priors = {"transmat_prior": 3, "means_prior": 1.0, "means_weight": 2, "covars_prior": 0.5, "covars_weight": 6}
    initial = make_model()
    X, _ = initial.sample(10, random_state=0)
    _, posteriors, counts = compute_expectations(initial, X, [5, 5])
    model = make_model(n_iter=1, min_covar=0, init_params="", params=params, **priors).fit(X, [5, 5])

    totals = posteriors.sum(axis=0)
    means = (posteriors.T @ X + 2 * 1.0) / (totals[:, None] + 2) if "m" in params else initial.means_
    deviations = X[:, None] - means
    scatters = np.einsum("tk,tki,tkj->kij", posteriors, deviations, deviations) + 0.5 * np.eye(2)
    scatters += 2 * np.einsum("ki,kj->kij", means - 1.0, means - 1.0)
    updates = (
        posteriors[[0, 5]].mean(axis=0),
        (counts + 2) / (counts + 2).sum(axis=1, keepdims=True),
        means,
        scatters / (totals + 6 - 2)[:, None, None],
    )
    for code, name, update in zip("stmc", ATTRIBUTES, updates, strict=True):
        np.testing.assert_allclose(getattr(model, name), update if code in params else getattr(initial, name))


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fit_recovers_the_sampled_model_despite_missing_values(covariance_type):
    truth = make_model(3, covariance_type, separation=3)
    X, _ = truth.sample(4000, random_state=1)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    model = GaussianHMM(3, covariance_type, random_state=0, n_init=2).fit(X)
    order = model.means_[:, 0].argsort()
    np.testing.assert_allclose(model.means_[order], truth.means_, atol=0.2)
    np.testing.assert_allclose(model.covars_[order], truth.covars_, atol=0.25)
    np.testing.assert_allclose(model.transmat_[np.ix_(order, order)], truth.transmat_, atol=0.06)
    assert model.monitor_.converged
    assert (np.diff(model.monitor_.history) >= 0).all()
    assert model.score(X) >= truth.score(X)


def test_bic_selects_the_true_state_count():
    X, _ = make_model(separation=3).sample(1000, random_state=0)
    bics = {k: GaussianHMM(k, "full", random_state=0).fit(X).bic(X) for k in (1, 2, 3, 4)}
    assert min(bics, key=bics.get) == 3


def test_fit_is_independent_of_units_and_blocks(monkeypatch):
    X, _ = make_model(separation=3).sample(600, random_state=0)
    lengths = [100, 1, 299, 200]
    model = GaussianHMM(3, "full", random_state=0, n_iter=8, tol=0).fit(X, lengths)
    monkeypatch.setattr(sequences, "ROWS_PER_BLOCK", 64)
    rescaled = clone(model).fit(X * 1e-4 + 1e3, lengths)
    np.testing.assert_allclose(rescaled.transmat_, model.transmat_, atol=1e-6)


def test_impossible_transitions_stay_impossible_for_a_distant_row():
    model = make_model(2, "diag", separation=100, init_params="", params="t", transmat_prior=2)
    model.startprob_, model.transmat_ = np.array([1.0, 0]), np.array([[0.5, 0.5], [0, 1]])
    X = model.means_[[1, 0, 1, 1]]  # the first row is far from the only possible start
    assert model.score(X) == pytest.approx(logsumexp(enumerate_paths(model, X)[1]))
    assert model.fit(X).transmat_[1, 0] == 0
    np.testing.assert_allclose(model.get_stationary_distribution(), [0, 1], atol=1e-12)


def test_assigning_the_saved_attributes_restores_a_model(tmp_path):
    X, _ = make_model().sample(200, random_state=0)
    model = GaussianHMM(3, random_state=0).fit(X)
    np.savez(tmp_path / "model.npz", **{name: getattr(model, name) for name in ATTRIBUTES})
    restored = GaussianHMM(3)
    with pytest.raises(NotFittedError):
        restored.score(X)
    for name, values in np.load(tmp_path / "model.npz").items():
        setattr(restored, name, values)
    assert restored.score(X) == model.score(X)


@pytest.mark.parametrize("lengths", [[2, 2], [6, -1], [0, 5], [2.5, 2.5], [], [[5]]])
def test_invalid_lengths_are_rejected(lengths):
    with pytest.raises(ValueError, match="`lengths` must"):
        make_model().score(np.zeros((5, 2)), lengths)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("startprob_", [0.5, 0.5]),
        ("transmat_", np.ones((3, 3))),
        ("means_", np.ones((3, 4))),
        ("covars_", np.ones((3, 2, 2))),
    ],
)
def test_invalid_attributes_are_rejected(name, value):
    model = make_model()
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.score(np.zeros((5, 2)))
