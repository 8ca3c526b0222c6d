import numpy as np
from numba import njit
from numpy.testing import assert_allclose

from emcore.engine.kernels.simd import SIMD_WIDTH, exp, load, log, store


def test_exp_and_log_match_numpy():
    @njit
    def apply_in_place(exp_values, log_values):
        for start in range(0, len(exp_values), SIMD_WIDTH):
            store(exp_values, (start,), exp(load(exp_values, (start,))))
            store(log_values, (start,), log(load(log_values, (start,))))

    exp_values = -np.geomspace(1e-9, 499, 800)
    log_values = np.geomspace(1e-250, 1e250, 800)
    expected_exp = np.exp(exp_values)
    expected_log = np.log(log_values)
    apply_in_place(exp_values, log_values)
    assert_allclose(exp_values, expected_exp, rtol=1e-13)
    assert_allclose(log_values, expected_log, rtol=1e-14)
