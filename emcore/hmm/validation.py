"""Validation of the arguments and the assigned attributes of `GaussianHMM`."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils._param_validation import Interval, StrOptions

from emcore.base.typing import FloatArray
from emcore.engine.kernels.linalg import invert_positive_definite
from emcore.mixture.covariance_layouts import compress_matrices, expand_matrices
from emcore.mixture.validation import validate_array

ALGORITHMS = ("viterbi", "map")

_NON_NEGATIVE = Interval(Real, 0, None, closed="left")

PARAMETER_CONSTRAINTS: dict[str, list[Any]] = {
    "n_components": [Interval(Integral, 1, None, closed="left")],
    "covariance_type": [StrOptions({"full", "tied", "diag", "spherical"})],
    "min_covar": [_NON_NEGATIVE, StrOptions({"auto"})],
    "startprob_prior": [_NON_NEGATIVE, "array-like"],
    "transmat_prior": [_NON_NEGATIVE, "array-like"],
    "means_prior": [Real, "array-like"],
    "means_weight": [_NON_NEGATIVE, "array-like"],
    "covars_prior": [_NON_NEGATIVE, "array-like"],
    "covars_weight": [_NON_NEGATIVE, "array-like"],
    "algorithm": [StrOptions(set(ALGORITHMS))],
    "random_state": ["random_state"],
    "n_iter": [Interval(Integral, 1, None, closed="left")],
    "tol": [Interval(Real, -np.inf, None, closed="left")],
    "verbose": ["verbose"],
    "params": [str],
    "init_params": [str],
    "implementation": [StrOptions({"log", "scaling"})],
    "n_init": [Interval(Integral, 1, None, closed="left")],
}


def broadcast_parameter(values: ArrayLike, name: str, shape: tuple[int, ...]) -> FloatArray:
    """Return `values` as a finite array, broadcast to `shape`."""
    try:
        array = np.broadcast_to(np.asarray(values, float), shape)
    except ValueError:
        raise ValueError(f"`{name}` has shape {np.shape(values)}, which does not broadcast to {shape}.") from None
    return validate_array(array, name, shape)


def validate_probabilities(values: ArrayLike, name: str, shape: tuple[int, ...]) -> FloatArray:
    """Return `values` as an array of `shape` whose last axis holds probability distributions."""
    array = validate_array(values, name, shape)
    if (array < 0).any() or not np.allclose(array.sum(axis=-1), 1):
        raise ValueError(f"`{name}` must be non-negative, and sum to 1 along its last axis.")
    return array


def validate_covariances(values: ArrayLike, covariance_type: str, state_count: int, dimension: int) -> FloatArray:
    """Return the covariances (k, d, d), from `values` of that shape or of the compact shape of `covariance_type`."""
    full_shape = (state_count, dimension, dimension)
    if np.ndim(values) == len(full_shape):
        matrices = validate_array(values, "covars_", full_shape)
    else:
        compact = validate_array(values, "covars_", compress_matrices(np.empty(full_shape), covariance_type).shape)
        matrices = np.array(expand_matrices(compact, covariance_type, state_count, dimension))
    _, log_determinants = invert_positive_definite(matrices)
    if np.isnan(log_determinants).any() or not np.allclose(matrices, matrices.transpose(0, 2, 1)):
        raise ValueError("`covars_` must be symmetric and positive definite.")
    return matrices
