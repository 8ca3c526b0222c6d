"""Conversion between full matrices and the compact shapes that scikit-learn uses for each covariance type."""

import numpy as np

from emcore.base.typing import FloatArray


def compress_matrices(matrices: FloatArray, covariance_type: str) -> FloatArray:
    """Copy (k, d, d) to (d, d) for "tied", (k, d) for "diag", (k,) for "spherical", and (k, d, d) otherwise."""
    if covariance_type == "tied":
        matrices = matrices[0]
    elif covariance_type == "diag":
        matrices = matrices.diagonal(axis1=1, axis2=2)
    elif covariance_type == "spherical":
        matrices = matrices[:, 0, 0]
    return matrices.copy()


def expand_matrices(compact: FloatArray, covariance_type: str, component_count: int, dimension: int) -> FloatArray:
    """Invert `compress_matrices`. The result is read-only."""
    if covariance_type == "diag":
        compact = compact[:, None] * np.eye(dimension)
    elif covariance_type == "spherical":
        compact = compact[:, None, None] * np.eye(dimension)
    return np.broadcast_to(compact, (component_count, dimension, dimension))


def compute_precision_cholesky(covariances: FloatArray) -> FloatArray:
    """Return the upper triangular U (k, d, d) for which U U' is the inverse of each covariance."""
    factors = np.linalg.cholesky(covariances)
    # Inverting with a unit diagonal avoids a loss of accuracy when columns have very different units.
    scales = factors.diagonal(axis1=1, axis2=2)[:, :, None]
    return np.triu(np.linalg.inv(factors / scales).transpose(0, 2, 1) / scales)
