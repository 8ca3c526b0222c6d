import numpy as np
import pytest
from sklearn.datasets import load_iris, load_wine

from emcore import GaussianMixture
from emcore.base.options import MCLUST_NAMES
from tests import oracle


@pytest.mark.parametrize("name", MCLUST_NAMES)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_plain_em_is_monotone_and_satisfies_the_structure(name):
    X = oracle.add_missing_values(oracle.make_blobs(separation=1.5)[0], 0.1)
    model = GaussianMixture(3, covariance_type=name, tol=0, max_iter=40, prior=2, random_state=0).fit(X)
    assert np.diff(model.lower_bounds_).min() > -1e-9

    covariances = model.covariances_
    volumes = np.linalg.det(covariances) ** (1 / 3)
    shapes = np.linalg.eigvalsh(covariances) / volumes[:, None]
    volume_letter, shape_letter, axes_letter = name
    assert np.allclose(volumes, volumes[0]) == (volume_letter == "E")
    assert np.allclose(shapes, 1) == (shape_letter == "I")
    assert np.allclose(shapes, shapes[0]) == (shape_letter != "V")
    assert np.allclose(covariances, covariances * np.eye(3)) == (axes_letter == "I")
    assert np.allclose(covariances[0] @ covariances[1], covariances[1] @ covariances[0]) == (axes_letter != "V")


@pytest.mark.parametrize(
    ("load_dataset", "name", "k", "parameter_count", "published_log_likelihood"),
    [(load_iris, "VEV", 2, 26, -215.726), (load_iris, "VEV", 3, 38, -186.074), (load_wine, "VVE", 3, 158, -3015.3)],
)
def test_log_likelihood_reaches_the_published_mclust_value(
    load_dataset, name, k, parameter_count, published_log_likelihood
):
    X = load_dataset().data
    model = GaussianMixture(k, covariance_type=name, n_init=10, random_state=0).fit(X)
    log_likelihood = model.score(X) * len(X)
    assert published_log_likelihood - 0.1 <= log_likelihood <= published_log_likelihood + 25
    assert model.bic(X) == pytest.approx(-2 * log_likelihood + parameter_count * np.log(len(X)))
