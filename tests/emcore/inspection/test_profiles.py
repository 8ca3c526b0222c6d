import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

from emcore.inspection.binning import discretize_column
from emcore.inspection.formatting import format_contrast, format_number, format_percent
from emcore.inspection.profile_tables import compute_level_shares
from emcore.inspection.profiles import Profiler, select_top_features

LABELS = np.repeat([1, 2, 7], 400)


def build_profile(segment=LABELS, weight=None, kinds=None, **columns):
    frame = pd.DataFrame(columns)
    inferred_kinds = {name: "category" if frame[name].dtype == "category" else "number" for name in frame}
    return Profiler(frame, inferred_kinds | (kinds or {}), weight).compute_profile(segment)


def sample_normal(*centers, seed=0):
    return np.random.default_rng(seed).normal(np.repeat(centers, 400))


def test_most_different_column_ranks_first_in_original_units():
    spend = np.exp(sample_normal(3, 6, 9))
    table = build_profile(idle=sample_normal(0, 0, 0, seed=1), spend=spend)
    first = table[table["rank"] == 1]
    assert first.feature.tolist() == ["spend"] * 3
    assert first.direction.tolist() == ["low", "middle", "high"]
    assert first.value.tolist() == pytest.approx(np.median(spend.reshape(3, -1), axis=1), rel=0.02)
    assert first.overall.iloc[0] == pytest.approx(np.median(spend), rel=0.02)
    assert set(table[table.feature == "idle"].direction) == {"usual"}


def test_effect_is_cliffs_delta():
    counts = np.random.default_rng(0).poisson(np.repeat([2, 3, 3], 400)).clip(max=6).astype(float)
    wins = mannwhitneyu(counts[:400], counts[400:]).statistic
    assert build_profile(orders=counts).effect[0] == pytest.approx(2 * wins / (400 * 800) - 1)


def test_separation_is_robust_to_units_and_typos():
    x = sample_normal(0, 1, 2)
    rescaled = 1.7e9 + 1e-3 * x
    rescaled[0] = 1e300
    assert build_profile(x=rescaled).separation.tolist() == pytest.approx(
        build_profile(x=x).separation.tolist(), abs=0.02
    )


def test_weight_is_equivalent_to_repeated_rows():
    x, weight = sample_normal(0, 1, 2).round(), np.repeat([1, 3, 2], 400)
    weighted, repeated = (
        build_profile(weight=weight * 1.0, x=x),
        build_profile(LABELS.repeat(weight), x=x.repeat(weight)),
    )
    statistics = ["effect", "value", "overall", "all_at_overall"]
    np.testing.assert_allclose(weighted[statistics], repeated[statistics], atol=0.005)


def test_equal_medians_are_contrasted_by_tied_share():
    refunds = np.where(np.arange(1200) % 5 < np.repeat([0, 2, 2], 400), 10.0, 0)
    assert format_contrast(next(build_profile(refunds=refunds).itertuples())) == ("100% at 0", "73%")


def test_redundant_column_is_marked_and_not_a_top_feature():
    x = sample_normal(0, 4, 4)
    table = build_profile(x=x, double=2 * x, other=sample_normal(0, 2, 2, seed=1))
    assert table[table.segment == 1].repeats.count() == 1
    assert select_top_features(table, 2).query("segment == 1").feature.iloc[1] == "other"


def test_level_of_a_single_customer_is_never_reported():
    table = build_profile(email=pd.Categorical([f"{row}@example.org" for row in range(1200)]))
    assert table.level.isna().all()


def test_empty_and_constant_columns_are_not_notable():
    table = build_profile(empty=np.full(1200, np.nan), same=np.ones(1200), none=pd.Categorical([None] * 1200))
    assert set(table.direction) == {"usual"}


def test_thresholds_are_rounded_and_separate_every_count():
    assert discretize_column(pd.Series([0.0, 1, 2, 3] * 10)).bounds.tolist() == [0, 1, 2, np.inf]
    assert discretize_column(pd.Series([0.1234, 0.3456, 17.89, 2345.6])).bounds.tolist() == [0.2, 10, 1000, np.inf]


def test_formatting_keeps_integer_digits_and_nonzero_shares():
    assert [format_number(x) for x in (1234567.8, 1975, 0.012345, -0.0, 2.50)] == [
        "1,234,568",
        "1,975",
        "0.0123",
        "0",
        "2.5",
    ]
    assert [format_percent(x) for x in (0, 1e-5, 0.034, 0.5, 0.99999, 1)] == [
        "0%",
        "<0.1%",
        "3.4%",
        "50%",
        ">99.9%",
        "100%",
    ]


@pytest.mark.parametrize("value_count", [1, 4, 5])
def test_segment_with_few_values_has_no_statistics(value_count):
    observed_mask = (LABELS != 1) | (np.arange(len(LABELS)) < value_count)
    frame = pd.DataFrame({"age": np.arange(1200.0) % 60 + 18, "diet": pd.Categorical(["vegan", "halal", "any"] * 400)})
    profiler = Profiler(frame[observed_mask].reindex(frame.index), {"age": "number", "diet": "category"})
    records = profiler.compute_profile(LABELS).query("segment == 1")
    levels = compute_level_shares(profiler, LABELS).query("segment == 1")

    is_suppressed = value_count < 5
    assert records[["value", "low", "high"]].isna().all(axis=None) == is_suppressed
    assert (records[["effect", "separation"]] == 0).all(axis=None) == is_suppressed
    assert levels.empty == is_suppressed
    assert records.missing_share.tolist() == pytest.approx([1 - value_count / 400] * 2)


def test_one_sampled_row_of_a_large_segment_has_no_statistics():
    labels = np.append(np.ones(99, int), 2)
    profile = build_profile(labels, weight=np.full(100, 50.0), age=np.arange(100.0) % 10)
    assert profile.value.isna().tolist() == [False, True]


def test_column_with_too_few_values_in_every_segment_has_no_statistics():
    observed_mask = np.arange(len(LABELS)) % 400 < 3
    frame = pd.DataFrame({"age": 40.0, "diet": pd.Categorical(["vegan"] * 1200)})[observed_mask].reindex(range(1200))
    profiler = Profiler(frame, {"age": "number", "diet": "category"})
    assert profiler.compute_profile(LABELS)[["level", "value", "overall"]].isna().all(axis=None)
    assert compute_level_shares(profiler, LABELS).empty
