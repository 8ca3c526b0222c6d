"""Tests and transforms for the distribution of a numeric column.

`sorted_values` is the column in ascending order, without missing values. `resolution` is its rounding step.
"""

import statistics
from itertools import pairwise

import numpy as np
import pandas as pd

from emcore.base.disclosure import extrapolate_bounds, interpolate_quantile
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.kernels.univariate import WEIGHT, maximize_mixture_likelihood, pack_values, score_log_offsets
from emcore.engine.robust_statistics import subsample
from emcore.preprocessing.features import IdentityTransform, LogTransform, Transform, UniformToGaussianTransform

MIN_CONSECUTIVE_PAIRS = 15
MIN_CONSECUTIVE_PAIRS_PER_TIE = 50

MAX_POINT_MASSES = 2
MIN_POINT_MASS_SHARE = 0.05
MIN_POINT_MASS_ROWS = 8
BOUNDARY_SHARE = 0.01
"""A value is at a boundary of the column if at most this share of the rows lies beyond it."""
MIN_BOUNDARY_MASS_RATIO = 2
MIN_INTERIOR_MASS_RATIO = 5

MAX_FREQUENT_VALUES = 20
MAX_FREQUENCY_RATIO = 20
"""A value is frequent if the mode occurs at most this many times as often."""

MAX_QUANTILES = 512
MAX_UNTRIMMED_ROWS = 20
ROWS_PER_TRIMMED_VALUE = 1000
MIN_RESOLUTION = 1e-100
MIN_RESOLUTION_TO_RANGE = 1e-5
MIN_RESOLUTION_TO_MAGNITUDE = 1e-12

LOG_OFFSET_EXPONENTS = np.arange(-6, 3, 0.5)
"""The candidate offsets of a log transform, as powers of 2 times the median distance from its origin."""
MIN_LOG_GAIN = 0.03
"""The gain in log-likelihood per row that makes a log transform a candidate."""
LOG_PENALTY = 0.003
"""Resolves a tie in log-likelihood per row in favor of the identity transform."""
WEAK_LOG_OFFSET_FACTOR = 6
"""If part of a tail is a separate cluster, the best offset for one Gaussian expands the opposite end too much."""
MAX_UNIFORM_DEVIATION = 0.06
"""The maximum distance of a uniform column's quantiles from exact uniform quantiles, relative to its range."""

MAX_COMPONENTS = 4
MIXTURE_RELATIVE_RIDGE = 1e-4
MIXTURE_TOLERANCE = 2e-4
MIXTURE_MAX_ITERATIONS = 25
PARAMETERS_PER_COMPONENT = 3


def sample_numbers(column: pd.Series) -> FloatArray:
    """Return a fixed sample of the values of a numeric column, without the missing ones."""
    values: FloatArray = column.to_numpy(np.float64)
    return subsample(values[~np.isnan(values)])


def sort_numbers(numbers: FloatArray) -> FloatArray:
    """Return `numbers` as `sorted_values`."""
    return np.sort(numbers[~np.isnan(numbers)])


def count_levels(labels: pd.Categorical) -> dict[str, int]:
    """Return the row count of each level, in descending order. Ties keep the order of the levels."""
    levels = labels.categories.tolist()
    row_counts = np.bincount(labels.codes + 1, minlength=len(levels) + 1)[1:].tolist()
    return dict(sorted(zip(levels, row_counts, strict=True), key=lambda item: -item[1]))


def count_distinct_values(sorted_values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct values and the row count of each. Unlike `np.unique`, this does not sort again."""
    boundary_mask = np.ones(len(sorted_values) + 1, bool)
    boundary_mask[1:-1] = sorted_values[1:] != sorted_values[:-1]
    boundaries = np.flatnonzero(boundary_mask)
    return sorted_values[boundaries[:-1]], boundaries[1:] - boundaries[:-1]


def is_integer_valued(values: FloatArray) -> bool:
    return bool((values == values.round()).all())


def is_serial_number(sorted_values: FloatArray) -> bool:
    """Return whether the values are integers that are too dense to have so few ties by chance."""
    if not is_integer_valued(sorted_values):
        return False
    differences = np.diff(sorted_values)
    consecutive_count = (differences == 1).sum()
    return bool(
        consecutive_count >= MIN_CONSECUTIVE_PAIRS
        and (differences == 0).sum() <= consecutive_count / MIN_CONSECUTIVE_PAIRS_PER_TIE
    )


def detect_point_masses(sorted_values: FloatArray) -> tuple[float, ...]:
    """Return up to MAX_POINT_MASSES values that are far more frequent than any other.

    A value at a boundary, such as a floor or a cap, needs a lower frequency ratio than an interior value.
    """
    value_count = len(sorted_values)
    distinct_values, row_counts = count_distinct_values(sorted_values)
    min_row_count = max(MIN_POINT_MASS_SHARE * value_count, MIN_POINT_MASS_ROWS)
    if row_counts.max() < min_row_count:
        return ()
    frequency_order = np.argsort(-row_counts, kind="stable")
    cumulative_counts = row_counts.cumsum()
    outer_counts = np.minimum(cumulative_counts - row_counts, value_count - cumulative_counts)
    boundary_mask = outer_counts <= BOUNDARY_SHARE * value_count
    min_ratios = np.where(boundary_mask, MIN_BOUNDARY_MASS_RATIO, MIN_INTERIOR_MASS_RATIO)
    for mass_count in range(min(MAX_POINT_MASSES, len(distinct_values) - 1), 0, -1):
        top_indices = frequency_order[:mass_count]
        next_row_count = row_counts[frequency_order[mass_count]]
        if (row_counts[top_indices] >= np.maximum(min_ratios[top_indices] * next_row_count, min_row_count)).all():
            return tuple(sorted(distinct_values[top_indices].tolist()))
    return ()


def estimate_resolution(sorted_values: FloatArray) -> float:
    """Return the spacing of the frequent values if they cover most rows, and otherwise the minimum spacing."""
    distinct_values, row_counts = count_distinct_values(sorted_values)
    top_indices = np.sort(np.argsort(-row_counts, kind="stable")[:MAX_FREQUENT_VALUES])
    frequent_indices = top_indices[row_counts[top_indices] >= max(2, row_counts.max() / MAX_FREQUENCY_RATIO)]
    if len(frequent_indices) > 1 and row_counts[frequent_indices].sum() >= len(sorted_values) / 2:
        return float(statistics.median_low(np.diff(distinct_values[frequent_indices]).tolist()))
    return float(np.diff(distinct_values).min()) if len(distinct_values) > 1 else 0.0


def estimate_bounds(sorted_values: FloatArray) -> tuple[float, float]:
    """Return the lower and upper bound of the column, ignoring the few extremes that may be typos."""
    return extrapolate_bounds(sorted_values, _count_extremes(sorted_values))


def fit_log_transform(sorted_values: FloatArray, resolution: float) -> LogTransform:
    """Return the log transform, with its origin at either bound, that makes the column closest to Gaussian."""
    transform, _ = _search_log_transforms(_sample_quantiles(sorted_values), estimate_bounds(sorted_values), resolution)
    return transform


def fit_uniform_transform(sorted_values: FloatArray, resolution: float) -> UniformToGaussianTransform:
    low, high = estimate_bounds(sorted_values)
    return UniformToGaussianTransform(midpoint=(low + high) / 2, radius=(high - low + resolution) / 2)


def select_transform(sorted_values: FloatArray, resolution: float) -> Transform:
    """Return the transform under which a small Gaussian mixture fits the column best.

    A single Gaussian would mistake clusters of unequal size for skew, and equal ones for a uniform distribution.
    """
    identity = IdentityTransform()
    quantiles = _sample_quantiles(sorted_values)
    if quantiles[0] == quantiles[-1]:
        return identity
    row_count = len(sorted_values)
    scores: dict[Transform, float] = {}

    log_transform, log_score = _search_log_transforms(quantiles, estimate_bounds(sorted_values), resolution)
    step = _clip_resolution(quantiles, resolution)
    identity_score = np.log(step) - np.log(quantiles.var() + step**2 / 12) / 2
    if log_score > identity_score + MIN_LOG_GAIN + 2 / row_count:
        weak_transform = LogTransform(origin=log_transform.origin, offset=WEAK_LOG_OFFSET_FACTOR * log_transform.offset)
        for candidate in (log_transform, weak_transform):
            scores[candidate] = _score_mixture(quantiles, resolution, candidate, row_count) - LOG_PENALTY

    value_range = quantiles[-1] - quantiles[0] + resolution
    uniform_deviation = abs(quantiles - np.linspace(quantiles[0], quantiles[-1], len(quantiles))).max()
    if uniform_deviation < MAX_UNIFORM_DEVIATION * value_range + resolution / 2:
        uniform_transform = fit_uniform_transform(sorted_values, resolution)
        scores[uniform_transform] = -np.log(value_range / step)

    if not scores:
        return identity
    scores[identity] = _score_mixture(quantiles, resolution, identity, row_count)
    return max(scores, key=scores.__getitem__)


def _count_extremes(sorted_values: FloatArray) -> int:
    """Return the number of rows at each end that may be typos."""
    row_count = len(sorted_values)
    return 1 + row_count // ROWS_PER_TRIMMED_VALUE if row_count > MAX_UNTRIMMED_ROWS else 0


def _sample_quantiles(sorted_values: FloatArray) -> FloatArray:
    """Return evenly spaced quantiles, without the few extremes that may be typos."""
    trim_count = _count_extremes(sorted_values)
    quantile_count = min(len(sorted_values) - 2 * trim_count, MAX_QUANTILES)
    indices = np.linspace(trim_count, len(sorted_values) - 1 - trim_count, quantile_count).round().astype(int)
    return sorted_values.take(indices)


def _clip_resolution(quantiles: FloatArray, resolution: float) -> float:
    """Return `resolution`, raised to a step that floating-point subtraction can resolve."""
    range_limit = MIN_RESOLUTION_TO_RANGE * (quantiles[-1] - quantiles[0])
    magnitude_limit = MIN_RESOLUTION_TO_MAGNITUDE * abs(quantiles).max()
    return float(max(resolution, range_limit, magnitude_limit, MIN_RESOLUTION))


def _search_log_transforms(
    quantiles: FloatArray, origins: tuple[float, float], resolution: float
) -> tuple[LogTransform, float]:
    """Return the best log transform, and the log-likelihood per row of one Gaussian after it, up to a constant."""
    step = _clip_resolution(quantiles, resolution)
    distinct_values, row_counts = count_distinct_values(quantiles)
    candidates = []
    for origin in origins:
        distances = np.sort(abs(quantiles[quantiles != origin] - origin))
        median_distance = interpolate_quantile(distances, 0.5) if quantiles[-1] > quantiles[0] else 1.0
        offsets = np.maximum(resolution, median_distance * 2.0**LOG_OFFSET_EXPONENTS)
        scores = score_log_offsets(_pack_weighted(distinct_values - origin, row_counts), step, offsets)
        candidates.append((LogTransform(origin=origin, offset=offsets[scores.argmax()]), float(scores.max())))
    return max(candidates, key=lambda candidate: candidate[1])


def _score_mixture(quantiles: FloatArray, resolution: float, transform: Transform, row_count: int) -> float:
    """Return the best small mixture's log-likelihood per row, in the column's original units, minus the BIC penalty."""
    half_step = _clip_resolution(quantiles, resolution) / 2
    distinct_values, row_counts = count_distinct_values(quantiles)
    widths = transform.forward(distinct_values + half_step) - transform.forward(distinct_values - half_step)
    centers = transform.forward(quantiles)
    centers = centers - centers[len(centers) // 2]
    variance = centers.var()
    rounding_variances = widths**2 / 12 + MIXTURE_RELATIVE_RIDGE * variance
    data = _pack_weighted(centers[row_counts.cumsum() - 1], row_counts, rounding_variances)
    component_penalty = PARAMETERS_PER_COMPONENT / 2 * np.log(row_count) / row_count
    scores = []
    for k in range(1, min(MAX_COMPONENTS, len(centers)) + 1):
        for means in _list_initial_means(centers, k):
            initial_parameters = np.array([[1 / k] * k, means, [variance / (2 * k) ** 2] * k])
            objective = maximize_mixture_likelihood(data, initial_parameters, MIXTURE_TOLERANCE, MIXTURE_MAX_ITERATIONS)
            scores.append(objective - k * component_penalty)
    return float(np.log(widths) @ row_counts / len(quantiles) + max(scores))


def _list_initial_means(sorted_values: FloatArray, k: int) -> list[list[float]]:
    """Return the means of `k` intervals of equal count and, as a second start, the centers of `k` of equal width."""
    size, remainder = divmod(len(sorted_values), k)
    boundaries = [index * size + min(index, remainder) for index in range(k + 1)]
    equal_count_means = [sorted_values[start:stop].sum() / (stop - start) for start, stop in pairwise(boundaries)]
    low, high = sorted_values.item(0), sorted_values.item(-1)
    equal_width_means = [low + (high - low) * (index + 0.5) / k for index in range(k)]
    return [equal_count_means, equal_width_means] if k > 1 else [equal_count_means]


def _pack_weighted(values: FloatArray, row_counts: IntArray, variances: FloatArray | float = 0.0) -> FloatArray:
    """Return `pack_values` for distinct `values`, so that the kernels evaluate tied rows once."""
    data = pack_values(values, variances)
    data[WEIGHT, : len(values)] = row_counts / row_counts.sum()
    return data
