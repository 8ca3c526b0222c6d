"""Validation of the arguments of `GaussianMixture`, with scikit-learn's messages."""

from numbers import Integral, Real
from typing import Any, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight

from emcore.base.options import InitMethod
from emcore.base.typing import FloatArray
from emcore.engine.covariance import STRUCTURES
from emcore.engine.kernels.linalg import invert_positive_definite
from emcore.mixture.covariance_layouts import compress_matrices, expand_matrices

PARAMETER_CONSTRAINTS: dict[str, list[Any]] = {
    "n_components": [Interval(Integral, 1, None, closed="left")],
    "covariance_type": [StrOptions(set(STRUCTURES))],
    "tol": [Interval(Real, 0, None, closed="left")],
    "reg_covar": [Interval(Real, 0, None, closed="left"), StrOptions({"auto"})],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
    "n_init": [Interval(Integral, 1, None, closed="left")],
    "init_params": [StrOptions(set(get_args(InitMethod)))],
    "weights_init": ["array-like", None],
    "means_init": ["array-like", None],
    "precisions_init": ["array-like", None],
    "random_state": ["random_state"],
    "warm_start": ["boolean"],
    "verbose": ["verbose"],
    "verbose_interval": [Interval(Integral, 1, None, closed="left")],
    "prior": [Interval(Real, 0, None, closed="left")],
    "hard": ["boolean"],
    "equal_weights": ["boolean"],
    "step_exponent": [Interval(Real, 0.5, 1, closed="right")],
}


def validate_sample_weight(sample_weight: ArrayLike | None, rows: FloatArray) -> FloatArray:
    """Return one non-negative weight for each of `rows`."""
    weights: FloatArray = _check_sample_weight(sample_weight, rows, dtype=np.float64, ensure_non_negative=True)
    return weights


def validate_array(values: ArrayLike, name: str, shape: tuple[int, ...]) -> FloatArray:
    """Return `values` as a finite array of `shape`."""
    array = np.asarray(values, dtype=float)
    if array.shape != shape:
        raise ValueError(f"The parameter '{name}' should have the shape of {shape}, but got {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"The parameter '{name}' should be finite.")
    return array


def validate_mixing_weights(weights: ArrayLike, component_count: int) -> FloatArray:
    array = validate_array(weights, "weights", (component_count,))
    if (array < 0).any() or not np.isclose(array.sum(), 1):
        raise ValueError("The parameter 'weights' should be in the range [0, 1] and normalized to sum to 1.")
    return array


def convert_precisions(precisions: ArrayLike, covariance_type: str, component_count: int, dimension: int) -> FloatArray:
    """Validate `precisions` in the compact shape of `covariance_type`, and return the covariances (k, d, d)."""
    name = f"{covariance_type} precision"
    compact_shape = compress_matrices(np.empty((component_count, dimension, dimension)), covariance_type).shape
    compact = validate_array(precisions, name, compact_shape)
    matrices = expand_matrices(compact, covariance_type, component_count, dimension)
    covariances, log_determinants = invert_positive_definite(matrices)
    if np.isnan(log_determinants).any() or not np.allclose(matrices, matrices.transpose(0, 2, 1)):
        raise ValueError(f"'{name}' should be symmetric, positive-definite")
    return covariances * np.eye(dimension) if STRUCTURES[covariance_type].is_diagonal else covariances
