import numpy as np
import pytest

from emcore.base.disclosure import (
    compute_interquartile_range,
    extrapolate_bounds,
    interpolate_quantile,
    round_statistics,
    scale_by_powers_of_ten,
)
from emcore.inspection.binning import round_thresholds

rng = np.random.default_rng(0)
NORMAL = np.sort(rng.normal(size=1_001))


@pytest.mark.parametrize("values", [NORMAL, 1e9 + NORMAL, 1e-9 * NORMAL, np.exp(5 * NORMAL)])
def test_rounding_changes_each_value_and_preserves_approximate_rank(values):
    rounded = round_statistics(values, values)
    assert not np.isin(rounded, values).any()
    assert abs(values.searchsorted(rounded) - np.arange(len(values))).max() <= 5


def test_shared_values_stay_exact():
    values = np.repeat([0.37, 19.99, 123.45], 5)
    assert round_statistics([19.99], values) == [19.99]
    assert extrapolate_bounds(values, 0) == (0.37, 123.45)
    assert interpolate_quantile(values, 0.5) == 19.99


def test_fit_parameters_are_not_row_values_and_are_affine_equivariant():
    def compute_parameters(values):
        return np.array([interpolate_quantile(values, 0.5), *extrapolate_bounds(values, 2)])

    assert not np.isin(compute_parameters(NORMAL), NORMAL).any()
    np.testing.assert_allclose(compute_parameters(7 * NORMAL + 3), 7 * compute_parameters(NORMAL) + 3)


def test_interquartile_range_from_zero_is_not_a_row_value():
    values = NORMAL.clip(0)
    assert compute_interquartile_range(values) not in values
    assert compute_interquartile_range(values) == pytest.approx(values[750], rel=0.02)


def test_threshold_is_not_an_individual_value():
    values = np.arange(1_001.0, 1_200.0, 3)
    thresholds = round_thresholds(values)
    assert not np.isin(thresholds, values).any()
    assert values.searchsorted(thresholds).tolist() == list(range(1, len(values)))


def test_scaling_by_powers_of_ten_equals_parsing_the_decimal():
    exponents = np.arange(-40, 41).repeat(10)
    integers = np.random.default_rng(1).integers(-(10**9), 10**9, len(exponents))
    expected = [float(f"{integer}e{exponent}") for integer, exponent in zip(integers, exponents, strict=True)]
    assert scale_by_powers_of_ten(integers.astype(float), exponents).tolist() == expected


@pytest.mark.parametrize("row_count", [1, 2, 7, 8, 9, 10])
def test_interquartile_range_of_distinct_values_equals_numpy(row_count):
    low, high = np.quantile(NORMAL[:row_count], [0.25, 0.75])
    assert compute_interquartile_range(NORMAL[:row_count]) == high - low
