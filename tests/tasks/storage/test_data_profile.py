import numpy as np
import pandas as pd
import pytest

from emcore.base.options import ParseOptions
from tasks.dataset.column_statistics import compute_baseline, compute_relabeled_share, estimate_scale_factor
from tasks.monitoring.drift import compute_psi
from tasks.storage.data_profile import Bins

RNG = np.random.default_rng(0)
SPEND = RNG.lognormal(3, 1, 2_000)
DAYS_SINCE = np.where(RNG.random(2_000) < 0.85, -1, RNG.integers(1, 400, 2_000))


def build_baseline(values, kind="number"):
    return compute_baseline(pd.Series(values), kind, ParseOptions())


@pytest.mark.parametrize(
    ("previous", "current", "is_rescaled"),
    [
        (SPEND, SPEND * 100, True),
        (SPEND, SPEND / 2.2, True),
        (DAYS_SINCE, np.where(DAYS_SINCE > 0, DAYS_SINCE * 24, -1), True),
        (SPEND, SPEND * 1.4, False),
        (SPEND, np.r_[SPEND, SPEND * 100], False),
        ([0] * 500 + [1, 2], [0] * 500 + [70, 90], False),
    ],
)
def test_scale_factor_distinguishes_unit_change_from_growth(previous, current, is_rescaled):
    assert (not 0.5 <= estimate_scale_factor(build_baseline(previous), build_baseline(current)) <= 2) == is_rescaled


def test_relabeled_share_ignores_added_level():
    previous = build_baseline(["M", "F"] * 50, "category")
    shares = [
        compute_relabeled_share(previous, build_baseline(current * 50, "category"))
        for current in (["Male", "F"], ["m", "F", "X"])
    ]
    assert shares == [0.5, 0]


def test_bins_count_unlisted_levels_and_missing_values():
    bins = Bins.from_values(pd.Series(["a", "b"], dtype="category"))
    counts = bins.count_by_segment(pd.Series(["B", "z", None, "a"], dtype="category"), np.array([4, 4, 4, 7]), [4, 7])
    assert counts.tolist() == [[0, 1, 1, 1], [1, 0, 0, 0]]


def test_value_on_an_edge_is_counted_in_the_lower_bin():
    values = pd.Series([-np.inf, 1, 1.5, 2, 3, np.nan])
    counts = Bins(edges=(1, 2)).count_by_segment(values, np.array([4, 4, 4, 100, 100, 100], np.int8), [4, 7, 100])
    assert counts.tolist() == [[2, 1, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]]


def test_psi_matches_formula():
    expected = 0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5)
    assert compute_psi([5e5, 5e5, 0], [8e5, 2e5, 0]) == pytest.approx(expected, rel=1e-4)
