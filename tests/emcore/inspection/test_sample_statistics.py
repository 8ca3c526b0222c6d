import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import silhouette_samples

from emcore import Segmenter
from emcore.inspection.outlier_attribution import attribute_outliers
from emcore.inspection.profile_tables import compute_level_shares
from emcore.inspection.projection import project_sample
from emcore.inspection.prototypes import find_prototypes
from emcore.inspection.scored_sample import ScoredSample
from emcore.inspection.silhouette import compute_silhouettes
from emcore.inspection.surrogate_rules import find_rules
from emcore.plotting.binned_scatter import aggregate_points

FAST_SETTINGS = {"covariance": "full", "n_init": 1, "min_stability": 0}


@pytest.fixture(scope="module")
def sample(model, customers):
    return ScoredSample.from_frame(model.model_, customers)


def evaluate_rule_text(frame, rule):
    """Return the mask of the rows that satisfy a rule, parsed from its text."""
    covered_mask = pd.Series(True, frame.index)
    rule = re.sub(r"([\d.-]+) < (\w+)", r"\2 > \1 and \2", rule)
    for name, sign, bound in re.findall(r'(\w+) (≤|>|is not|is) "?([\w.-]+)', rule):
        column = frame[name]
        match_mask = column == bound if sign.startswith("is") else column <= float(bound)
        covered_mask &= column.notna() & (match_mask != (sign in (">", "is not")))
    return covered_mask


def test_rules_have_their_stated_precision_and_recall(sample, customers):
    rules = find_rules(sample, sample.compute_profile())
    assert (rules.groupby("segment")[["precision", "recall"]].last() > 0.75).to_numpy().sum() == 6
    for rule in rules.itertuples():
        covered_mask, member = evaluate_rule_text(customers, rule.rule), sample.segment_ids == rule.segment
        assert (rule.precision, rule.recall) == pytest.approx(
            (member[covered_mask].mean(), covered_mask[member].mean())
        )


def test_silhouettes_match_scikit_learn(sample):
    silhouettes = pd.Series(silhouette_samples(sample.compute_points()[0], sample.segment_ids))
    np.testing.assert_allclose(compute_silhouettes(sample), silhouettes.groupby(sample.segment_ids).mean(), atol=1e-6)


def test_subsample_preserves_segment_weights(sample):
    subsample = sample.subsample_rows(90)
    assert len(subsample.weights) == 90
    np.testing.assert_allclose(
        np.bincount(subsample.segment_indices, subsample.weights), np.bincount(sample.segment_indices)
    )


def test_prototypes_are_confident_central_and_complete(sample):
    rows = sample.take_rows(find_prototypes(sample, 10))
    assert np.bincount(rows.segment_indices).tolist() == [10, 10, 10]
    assert rows.memberships.max(axis=1).min() > 0.9
    assert rows.values.notna().all(axis=None)
    ranks = sample.values.spend.groupby(sample.segment_ids).rank(pct=True)[rows.values.index]
    assert (ranks - 0.5).abs().mean() < 0.15


def test_outlier_is_attributed_to_its_extreme_value(model, customers, sample):
    outliers = customers.iloc[1:5].copy()
    outliers.loc[1, "spend"], outliers.loc[2, "visits"], outliers.loc[3, "refunds"] = 9e7, 4000, 5e5
    outliers.loc[4, ["spend", "visits"]] = 1e9, 9000
    attributed_columns = sample.values.columns[
        attribute_outliers(ScoredSample.from_frame(model.model_, outliers), sample)
    ]
    assert attributed_columns[:3].tolist() == ["spend", "visits", "refunds"]
    assert attributed_columns[3] in ("spend", "visits")


def test_outlier_is_attributed_to_a_conditionally_extreme_value():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 1)) + rng.normal(0, 0.1, (500, 3)), columns=list("abc"))
    model = Segmenter(k=1, **FAST_SETTINGS).fit(frame)
    outliers = pd.DataFrame({"a": [1.5], "b": [0.0], "c": [1.5]})
    assert attribute_outliers(
        ScoredSample.from_frame(model.model_, outliers), ScoredSample.from_frame(model.model_, frame)
    ).tolist() == [1]


def test_projection_finds_the_discriminating_column():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(600, 1)) + rng.normal(0, 0.3, (600, 4)), columns=list("abcd"))
    frame["informative"] = rng.normal(np.repeat([0, 7], 300))
    projection = project_sample(ScoredSample.from_frame(Segmenter(k=2, **FAST_SETTINGS).fit(frame).model_, frame))
    assert "Mostly informative" in projection.axes[0].label
    assert (
        projection.compute_memberships(projection.points).argmax(axis=1) == projection.sample.segment_indices
    ).mean() > 0.99


def test_two_features_are_their_own_axes_with_the_models_memberships(customers):
    frame = customers[["spend", "visits"]].dropna()
    projection = project_sample(ScoredSample.from_frame(Segmenter(k=3, **FAST_SETTINGS).fit(frame).model_, frame))
    assert [axis.label for axis in projection.axes] == ["spend", "visits"]
    np.testing.assert_allclose(
        projection.compute_memberships(projection.points), projection.sample.memberships, atol=1e-9
    )


def test_aggregated_points_keep_all_rows_in_groups_of_minimum_size(sample):
    projection = project_sample(sample)
    single, pooled = (
        aggregate_points(projection, sample.segment_indices, min_group_size, 70) for min_group_size in (1, 5)
    )
    assert (single.counts.min(), single.counts.sum()) == (1, projection.get_visible_mask().sum())
    assert pooled.counts.min() >= 5
    assert pooled.counts.sum() == single.counts.sum()


def test_level_shares_equal_the_crosstab(sample, customers):
    shares = compute_level_shares(sample.profiler, sample.segment_ids).pivot(
        index="segment", columns="level", values="value"
    )
    np.testing.assert_allclose(shares, pd.crosstab(sample.segment_ids, customers.plan, normalize="index"))


def test_points_keep_the_most_discriminative_levels():
    rng, group = np.random.default_rng(0), np.arange(1_200) % 2
    frame = pd.DataFrame(rng.integers(40, size=(1_200, 8))).map("L{}".format)
    frame["x"], frame["informative"] = (
        rng.normal(6 * group),
        np.where(rng.random(1_200) < 0.05 * group, "rare", "usual"),
    )
    points, sources = ScoredSample.from_frame(Segmenter(k=2, **FAST_SETTINGS).fit(frame).model_, frame).compute_points(
        max_level_count=5
    )
    assert (points.shape[1], sources.count("informative")) == (6, 2)
