import numpy as np
import pytest
import sklearn.mixture
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from emcore import GaussianMixture
from tests import oracle

COVARIANCE_TYPES = ["full", "tied", "diag", "spherical"]
deterministic_examples = settings(derandomize=True, deadline=None, database=None, max_examples=20)
blob_datasets = st.builds(
    oracle.make_blobs, st.integers(0, 999), st.integers(60, 400), st.integers(1, 5), st.integers(1, 4)
)
ignore_convergence_warning = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def get_init_arguments(model):
    return {"weights_init": model.weights_, "means_init": model.means_, "precisions_init": model.precisions_}


@parametrize_with_checks([GaussianMixture()])
def test_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


@ignore_convergence_warning
@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_matches_scikit_learn_from_the_same_initialization(covariance_type):
    X, _ = oracle.make_blobs(separation=1.5)
    start = sklearn.mixture.GaussianMixture(3, covariance_type=covariance_type, max_iter=1, random_state=0).fit(X)
    options = {
        "covariance_type": covariance_type,
        "tol": 0,
        "max_iter": 15,
        "reg_covar": 1e-2,
        **get_init_arguments(start),
    }
    model = GaussianMixture(3, **options).fit(X)
    reference = sklearn.mixture.GaussianMixture(3, **options).fit(X)
    for name in (name for name in vars(reference) if name.endswith("_") and not name.startswith("_")):
        assert_allclose(getattr(model, name), getattr(reference, name), rtol=1e-8, atol=1e-10, err_msg=name)
    for method in ("predict", "predict_proba", "score_samples", "score", "bic", "aic"):
        assert_allclose(getattr(model, method)(X), getattr(reference, method)(X), atol=1e-8, err_msg=method)
    assert reference.get_params().keys() <= model.get_params().keys()


@deterministic_examples
@given(blob_datasets, st.sampled_from(COVARIANCE_TYPES), st.integers(1, 5), st.sampled_from([0, 0.2]))
def test_objective_is_monotone_and_responsibilities_sum_to_one(blobs, covariance_type, k, missing_rate):
    X = oracle.add_missing_values(blobs[0], missing_rate)
    model = GaussianMixture(k, covariance_type=covariance_type, random_state=0).fit(X)
    assert (np.diff(model.lower_bounds_) >= -1e-9).all()
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)


@ignore_convergence_warning
@deterministic_examples
@given(blob_datasets, st.sampled_from(COVARIANCE_TYPES))
def test_sample_weight_equals_row_repetition(blobs, covariance_type):
    X = blobs[0]
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    start = GaussianMixture(2, covariance_type=covariance_type, max_iter=1, random_state=0).fit(X)
    options = {"covariance_type": covariance_type, "tol": 0, "max_iter": 10, **get_init_arguments(start)}
    weighted = GaussianMixture(2, **options).fit(X, sample_weight=repeats)
    repeated = GaussianMixture(2, **options).fit(X.repeat(repeats, axis=0))
    assert_allclose(weighted.means_, repeated.means_, atol=1e-8)
    assert weighted.bic(X, sample_weight=repeats) == pytest.approx(repeated.bic(X.repeat(repeats, axis=0)))


@deterministic_examples
@given(blob_datasets, st.sampled_from(COVARIANCE_TYPES[:3]), st.randoms(use_true_random=False))
def test_responsibilities_are_invariant_to_scale_and_offset(blobs, covariance_type, random):
    X, true_labels = blobs
    units = np.array([10.0 ** random.randint(-6, 6) for _ in X.T])
    transformed = (X + np.array([random.choice([0, 1.7e5]) for _ in X.T])) * units
    model = GaussianMixture(true_labels.max() + 1, covariance_type=covariance_type, random_state=0)
    assert_allclose(model.fit(X).predict_proba(X), model.fit(transformed).predict_proba(transformed), atol=1e-4)


@pytest.mark.parametrize("transform", [lambda X: X * 1e-5, lambda X: X + 1.7e9, lambda X: (X + 3e4).astype(np.float32)])
@pytest.mark.parametrize("init", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_init_method_recovers_separated_clusters(init, transform):
    X, true_labels = oracle.make_blobs(seed=2, separation=6)
    labels = GaussianMixture(3, init_params=init, n_init=5, random_state=0).fit_predict(transform(X))
    assert adjusted_rand_score(true_labels, labels) > 0.99


def test_distant_clusters_keep_their_covariances():
    X = np.random.default_rng(0).normal(size=(1000, 2)) + 1e6 * (np.arange(1000) % 2)[:, None]
    assert_allclose(GaussianMixture(2, random_state=0).fit(X).covariances_, [np.eye(2)] * 2, atol=0.2)


def test_converges_on_overlapping_clusters():
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, 16_000), rng.normal(2, 1, 4_000)][:, None]
    model = GaussianMixture(2, random_state=0).fit(X)
    reference = sklearn.mixture.GaussianMixture(2, tol=1e-9, max_iter=300, **get_init_arguments(model)).fit(X)
    assert model.converged_
    assert model.score(X) > reference.score(X) - 1e-5
    assert model.weights_.min() == pytest.approx(0.2, abs=0.04)


def test_reaching_max_iter_warns_and_is_not_converged():
    with pytest.warns(ConvergenceWarning):
        model = GaussianMixture(3, max_iter=3, random_state=0).fit(oracle.make_blobs(separation=0.5)[0])
    assert not model.converged_
    assert model.n_iter_ == 3


def test_singular_restart_does_not_abort_the_fit():
    X = np.r_[oracle.make_blobs(row_count=60, dimension=2, cluster_count=2)[0], [[9.0, 9.0]]]
    outcomes = set()
    for seed in range(12):
        try:
            outcomes.add(GaussianMixture(3, reg_covar=0, random_state=seed).fit(X).converged_)
        except ValueError:
            outcomes.add("singular")
    assert "singular" in outcomes
    assert GaussianMixture(3, reg_covar=0, n_init=30, init_params="random", random_state=0).fit(X).converged_


def test_empty_component_is_reinitialized():
    X, true_labels = oracle.make_blobs(seed=2, separation=6)
    means = np.r_[X[:2], [[1e4, 1e4, 1e4]]]
    model = GaussianMixture(3, weights_init=[0.4, 0.4, 0.2], means_init=means, precisions_init=[np.eye(3)] * 3).fit(X)
    assert adjusted_rand_score(true_labels, model.predict(X)) > 0.99
    assert np.diff(model.lower_bounds_).min() >= -1e-9


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_fits_constant_collinear_and_duplicate_data(covariance_type):
    X, true_labels = oracle.make_blobs(seed=2, separation=6)
    degenerate_X = np.c_[X, X.sum(axis=1), np.full(len(X), 1.7e9)]
    model = GaussianMixture(3, covariance_type=covariance_type, n_init=3, random_state=0)
    assert adjusted_rand_score(true_labels, model.fit_predict(degenerate_X)) > 0.95
    assert np.isfinite(model.fit(np.ones((10, 2))).score([[1, 1]]))


def test_hard_assignment_with_equal_spheres_equals_k_means():
    X, _ = oracle.make_blobs(separation=1)
    start = {"means_init": X[:3], "precisions_init": [np.eye(3)] * 3, "weights_init": np.full(3, 1 / 3)}
    model = GaussianMixture(3, covariance_type="EII", hard=True, equal_weights=True, tol=1e-12, **start).fit(X)
    kmeans = KMeans(3, init=X[:3], tol=0).fit(X)
    assert_allclose(model.means_, kmeans.cluster_centers_)
    assert_array_equal(model.predict_proba(X), np.eye(3)[kmeans.labels_])


@ignore_convergence_warning
def test_warm_start_continues_the_previous_fit():
    X, _ = oracle.make_blobs(separation=1)
    warm_started = GaussianMixture(3, tol=0, max_iter=1, warm_start=True, random_state=0)
    for _ in range(6):
        warm_started.fit(X)
    assert_allclose(warm_started.means_, GaussianMixture(3, tol=0, max_iter=6, random_state=0).fit(X).means_)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_refit_on_samples_recovers_the_model(covariance_type):
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(
        oracle.make_blobs(seed=2, separation=6)[0]
    )
    X, component = model.sample(30_000)
    refitted = GaussianMixture(3, covariance_type=covariance_type, **get_init_arguments(model)).fit(X)
    assert_allclose(refitted.covariances_, model.covariances_, atol=0.15)
    assert (model.predict(X) == component).mean() > 0.99


def test_icl_adds_the_classification_entropy_to_bic():
    X, _ = oracle.make_blobs(separation=1)
    model = GaussianMixture(3, random_state=0).fit(X)
    _, responsibilities = oracle.compute_posterior(X, model.weights_, model.means_, model.covariances_)
    assert model.icl(X) == pytest.approx(model.bic(X) - 2 * np.log(responsibilities.max(axis=1)).sum())


def test_impute_returns_conditional_means():
    X = oracle.add_missing_values(oracle.make_blobs(row_count=150)[0], 0.3) + 100
    model = GaussianMixture(2, random_state=0).fit(X)
    _, responsibilities = oracle.compute_posterior(X, model.weights_, model.means_, model.covariances_)
    components = list(zip(model.means_, model.covariances_, strict=True))
    conditional_means = [[oracle.condition_on_observed(x, *component)[0] for component in components] for x in X]
    assert_allclose(model.impute(X), np.einsum("nc,ncd->nd", responsibilities, conditional_means))


@pytest.mark.parametrize(
    ("options", "added_value", "message"),
    [
        ({"n_components": 50}, 0.0, "n_samples >= n_components"),
        ({"covariance_type": "ful"}, 0.0, "covariance_type"),
        ({"means_init": [[0, 0]]}, 0.0, "shape"),
        ({"weights_init": [0.5]}, 0.0, "sum to 1"),
        ({"precisions_init": [-np.eye(3)]}, 0.0, "positive-definite"),
        ({}, np.inf, "infinity"),
        ({}, np.nan, "Column 1 has no values"),
    ],
)
def test_invalid_input_raises_a_descriptive_error(options, added_value, message):
    X, _ = oracle.make_blobs(row_count=20)
    X[:, 1] += added_value
    with pytest.raises(ValueError, match=message):
        GaussianMixture(**options).fit(X)


@ignore_convergence_warning
def test_single_iteration_loop_converges_at_the_same_call_as_scikit_learn():
    X, _ = oracle.make_blobs(separation=1)
    start = {"means_init": X[:3], "precisions_init": [np.eye(3)] * 3, "weights_init": np.full(3, 1 / 3)}

    def count_calls(estimator_class):
        model = estimator_class(3, tol=1e-3, reg_covar=1e-6, max_iter=1, warm_start=True, **start)
        return next(call for call in range(1, 1000) if model.fit(X).converged_)

    assert count_calls(GaussianMixture) == count_calls(sklearn.mixture.GaussianMixture)


@pytest.mark.parametrize("covariance_type", COVARIANCE_TYPES)
def test_assigned_precisions_cholesky_determines_the_scores(covariance_type):
    X, _ = oracle.make_blobs()
    reference = sklearn.mixture.GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(2 * X)
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    for name in ("weights_", "means_", "precisions_cholesky_"):
        setattr(model, name, getattr(reference, name))
    assert_allclose(model.score_samples(X), reference.score_samples(X))
