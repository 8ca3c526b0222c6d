import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from emcore.engine.kernels.linalg import invert_positive_definite
from tests.engine_helpers import make_random_mixture


def test_only_the_indefinite_matrix_gets_a_nan_log_determinant():
    matrices = make_random_mixture(11, 5).covariances.copy()
    matrices[4, 2, 2] = -1
    inverses, log_determinants = invert_positive_definite(matrices)
    valid_mask = np.arange(11) != 4
    assert_array_equal(np.isnan(log_determinants), ~valid_mask)
    assert_allclose(inverses[valid_mask], np.linalg.inv(matrices[valid_mask]), rtol=1e-8)
    assert_allclose(log_determinants[valid_mask], np.linalg.slogdet(matrices[valid_mask]).logabsdet)
