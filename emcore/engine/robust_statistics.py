"""Location and scale estimates that are equivariant to units and insensitive to outliers.

Unless stated otherwise, `numbers` has shape (d, n) and marks missing values with NaN.
"""

from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from emcore.base.typing import FloatArray, IntArray

ScalarT = TypeVar("ScalarT", bound=np.generic)

SUBSAMPLE_ROWS = 4096
TRANSPOSE_CHUNK_ROWS = 2048
MAX_CLUSTER_WIDTH_IN_LOCAL_SCALES = 3
LOCAL_SCALE_INTERVAL_COUNT = 40
"""A column's distinct values are divided into at most this many intervals of equal count."""
INTERVAL_RANGE_IN_LOCAL_SCALES = 3
WINSORIZING_MARGIN_IN_INTERDECILE_RANGES = 3
RELATIVE_DIAGONAL_LOADING = 1e-6


def center_and_transpose(table: FloatArray, center: FloatArray) -> FloatArray:
    """Return `table` (n, d) minus `center` (d,), with shape (d, n). Working in chunks keeps it in the CPU cache."""
    numbers = np.empty(table.shape[::-1])
    for start in range(0, len(table), TRANSPOSE_CHUNK_ROWS):
        chunk = slice(start, start + TRANSPOSE_CHUNK_ROWS)
        np.subtract(table[chunk].T, center[:, None], out=numbers[:, chunk])
    return numbers


def subsample(values: NDArray[ScalarT]) -> NDArray[ScalarT]:
    """Return a fixed random sample of the last axis. A regular stride could alias with a periodic table."""
    row_count = values.shape[-1]
    return values if row_count <= SUBSAMPLE_ROWS else values[..., _get_subsample_indices(row_count)]


@lru_cache(maxsize=8)
def _get_subsample_indices(row_count: int) -> IntArray:
    return np.sort(np.random.default_rng(0).choice(row_count, SUBSAMPLE_ROWS, replace=False))


def compute_quantiles(numbers: FloatArray, probabilities: list[float]) -> FloatArray:
    """Return the nearest-rank quantiles, of shape (probabilities, d). A column without values gets 0."""
    sorted_numbers = np.sort(numbers, axis=1)
    last_indices = (~np.isnan(sorted_numbers)).sum(axis=1) - 1
    indices = np.rint(np.outer(probabilities, last_indices.clip(0))).astype(int)
    quantiles: FloatArray = np.nan_to_num(sorted_numbers[np.arange(len(numbers)), indices])
    return quantiles


def estimate_local_scales(numbers: FloatArray) -> FloatArray:
    """Return the approximate width (d,) of one cluster in each column, however far apart the clusters are.

    A constant column gets the smallest scale of the other columns.
    """
    scales = np.zeros(len(numbers))
    for index, (sampled_values, all_values) in enumerate(zip(subsample(numbers), numbers, strict=True)):
        scales[index] = _estimate_local_scale(sampled_values) or _estimate_local_scale(all_values)
    default_scale = scales[scales > 0].min() if scales.any() else 1.0
    return np.where(scales > 0, scales, default_scale)


def _estimate_local_scale(values: FloatArray) -> float:
    """Extrapolate from the median spacing of quantiles, which ignores the few intervals between clusters."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) <= 1:
        return 0.0
    spacings = np.diff(distinct[:: 1 + len(distinct) // LOCAL_SCALE_INTERVAL_COUNT])
    median_spacing = np.sort(spacings)[(len(spacings) - 1) // 2]
    return float(median_spacing * max(1, len(spacings) / INTERVAL_RANGE_IN_LOCAL_SCALES))


def winsorize(numbers: FloatArray) -> FloatArray:
    """Clip values that lie far outside the interdecile range, and replace missing values by the median."""
    low, median, high = compute_quantiles(numbers, [0.1, 0.5, 0.9])[:, :, None]
    margin = np.where(high > low, WINSORIZING_MARGIN_IN_INTERDECILE_RANGES * (high - low), np.inf)
    return np.where(np.isnan(numbers), median, numbers.clip(low - margin, high + margin))


def estimate_covariance(numbers: FloatArray, ridge: FloatArray) -> FloatArray:
    """Return a positive definite covariance (d, d) of the winsorized numbers, with `ridge` (d,) on its diagonal."""
    sample = subsample(numbers)
    deviations = winsorize(sample)
    deviations -= deviations.mean(axis=1, keepdims=True)
    deviations /= np.sqrt((~np.isnan(sample)).sum(axis=1, keepdims=True).clip(1))
    covariance: FloatArray = np.einsum("in,jn->ij", deviations, deviations)
    return covariance + np.diag(RELATIVE_DIAGONAL_LOADING * covariance.diagonal() + ridge)


def estimate_cluster_widths(numbers: FloatArray) -> FloatArray:
    """Return each column's standard deviation (d,), limited to a few local scales."""
    local_scales = estimate_local_scales(numbers)
    deviations = winsorize(subsample(numbers)).std(axis=1)
    limited_deviations = np.minimum(deviations, MAX_CLUSTER_WIDTH_IN_LOCAL_SCALES * local_scales)
    return np.where(deviations > 0, limited_deviations, local_scales)
