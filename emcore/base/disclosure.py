"""Statistics that do not disclose an individual's value. A value shared by MIN_GROUP_SIZE rows is not an individual's.

An order statistic (a median, a percentile, an extreme) is one row's value. Those that people read are rounded with
`round_statistics`. Those that parameterize a fit are interpolated instead, so that the fit does not depend on units.
Each function takes `sorted_values`: the column in ascending order, without missing values.
"""

import numpy as np
from numpy.typing import ArrayLike

from emcore.base.typing import BoolArray, FloatArray, IntArray

MIN_GROUP_SIZE = 5
"""The minimum number of rows that a published statistic or category level must describe."""
SMALL_COLUMN_RADIUS_DIVISOR = 10
_EXACT_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
_STEP_FACTORS = np.array([0.5, 1, 2])
"""A rounding step is one of these times a power of ten. Multiplying by them is exact."""
_STEP_THRESHOLDS = np.array([0.49999995, 0.99999995, 1.9999995])
"""The lowest width that equals each of `_STEP_FACTORS` in 7 significant digits."""


def is_shared(candidates: FloatArray, sorted_values: FloatArray) -> BoolArray:
    """Return whether at least MIN_GROUP_SIZE rows equal each candidate."""
    row_counts = sorted_values.searchsorted(candidates, "right") - sorted_values.searchsorted(candidates)
    return np.asarray(row_counts >= MIN_GROUP_SIZE)


def round_statistics(statistics: ArrayLike, sorted_values: FloatArray) -> FloatArray:
    """Round each statistic to a step as wide as its neighborhood of MIN_GROUP_SIZE rows. Shared values stay exact.

    The step follows the local spacing of the rows, so neither a large offset nor a long tail collapses the column.
    """
    rounded = np.array(statistics, float)
    finite_mask = np.isfinite(rounded)
    if len(sorted_values):
        finite_statistics = rounded[finite_mask]
        widths = 2 * _measure_radii(finite_statistics, sorted_values)
        rounded[finite_mask] = _round_to_widths(finite_statistics, widths)
    return rounded


def interpolate_quantile(sorted_values: FloatArray, probability: float) -> float:
    """Return the mean of the MIN_GROUP_SIZE rows around the quantile, or of one more to keep the window symmetric."""
    position = probability * (len(sorted_values) - 1)
    start = max(0, int(np.floor(position)) - MIN_GROUP_SIZE // 2)
    stop = int(np.ceil(position)) + MIN_GROUP_SIZE // 2 + 1
    window = sorted_values[start:stop]
    return float(window[0] + (window - window[0]).mean())


def compute_interquartile_range(sorted_values: FloatArray) -> float:
    """Return the interquartile range.

    If exactly one quartile is a shared value such as 0, the exact range would disclose the other, so both are
    interpolated.
    """
    quartiles = np.quantile(sorted_values, [0.25, 0.75])
    if is_shared(quartiles, sorted_values).sum() == 1:
        return interpolate_quantile(sorted_values, 0.75) - interpolate_quantile(sorted_values, 0.25)
    return float(quartiles[1] - quartiles[0])


def extrapolate_bounds(sorted_values: FloatArray, trim_count: int) -> tuple[float, float]:
    """Return the extremes without `trim_count` rows at each end, each moved outward by the local row spacing."""
    trimmed = sorted_values[trim_count : len(sorted_values) - trim_count]
    bounds = trimmed[[0, -1]]
    inner_values = np.array([trimmed[:MIN_GROUP_SIZE][-1], trimmed[-MIN_GROUP_SIZE:][0]])
    low, high = np.where(is_shared(bounds, sorted_values), bounds, bounds + (bounds - inner_values) / MIN_GROUP_SIZE)
    return float(low), float(high)


def scale_by_powers_of_ten(integers: FloatArray, exponents: IntArray) -> FloatArray:
    """Return the float nearest to each decimal `integer * 10**exponent`, which prints without a rounding error."""
    # One operation on two exact operands is correctly rounded. Larger powers are not exact.
    powers = _EXACT_POWERS_OF_TEN.take(abs(exponents), mode="clip")
    scaled = np.where(exponents < 0, integers / powers, integers * powers)
    for index in np.flatnonzero(abs(exponents) >= len(_EXACT_POWERS_OF_TEN)):
        scaled[index] = float(f"{integers[index]:.0f}e{exponents[index]}")
    return np.asarray(scaled + 0.0)  # converts -0.0 to 0.0


def _measure_radii(statistics: FloatArray, sorted_values: FloatArray) -> FloatArray:
    """Return, for each statistic, the radius that covers MIN_GROUP_SIZE rows around the row nearest to it."""
    row_count = len(sorted_values)
    indices = sorted_values.searchsorted(statistics)[:, None] + np.arange(-MIN_GROUP_SIZE, MIN_GROUP_SIZE)
    windows = np.where((indices >= 0) & (indices < row_count), sorted_values.take(indices, mode="clip"), np.inf)
    nearest = windows[np.arange(len(windows)), abs(windows - statistics[:, None]).argmin(axis=1)]
    radii: FloatArray = np.sort(abs(windows - nearest[:, None]))[:, min(MIN_GROUP_SIZE, row_count) - 1]
    if row_count < MIN_GROUP_SIZE:  # the whole column has too few rows for a neighborhood
        return np.maximum(radii, abs(statistics) / SMALL_COLUMN_RADIUS_DIVISOR)
    return radii


def _round_to_widths(values: FloatArray, widths: FloatArray) -> FloatArray:
    """Round each value to the largest step of 1, 2 or 5 times a power of ten that does not exceed its width, if any."""
    positive_widths = np.where(widths > 0, widths, 1)
    exponents = np.floor(np.log10(positive_widths / _STEP_THRESHOLDS[0])).astype(np.int64)
    powers = scale_by_powers_of_ten(np.ones(len(widths)), exponents)
    factors = _STEP_FACTORS[_STEP_THRESHOLDS[1:].searchsorted(positive_widths / powers, "right")]
    rounded = factors * scale_by_powers_of_ten(np.rint(values / (factors * powers)), exponents)
    return np.where(widths > 0, rounded, values)
