import numpy as np
import pandas as pd
import pytest

from emcore import InputError
from emcore.model_selection import select_model
from emcore.training.fit import fit_final_model
from tests.knowledge_helpers import fit_segmenter, make_groups, make_partial_labels, save_load_and_refit


def test_labels_name_their_segments_and_unlabeled_segments_remain(tmp_path):
    frame, group = make_groups()
    model = fit_segmenter(frame.assign(tier=make_partial_labels(group, {1: "Gold", 2: "Silver"})), known="tier")
    next_frame, _ = make_groups(seed=1)
    refitted = save_load_and_refit(model, next_frame.assign(tier=make_partial_labels(group, {1: "gold "})), tmp_path)
    names = refitted.assign(next_frame).segment_name.groupby(group).agg(set)
    assert (names[1], names[2], len(names[0]), refitted.k_) == ({"Gold"}, {"Silver"}, 1, 3)
    assert "tier" not in model.encoding_.kinds


def test_labels_separate_overlapping_groups(tmp_path):
    rng, group = np.random.default_rng(0), np.arange(2_000) // 1_000
    frame = pd.DataFrame({"x": rng.normal(1.5 * group), "y": rng.normal(size=2_000)})
    assert fit_segmenter(frame).k_ == 1
    frame["tier"] = make_partial_labels(group, {0: "a", 1: "b"}, every=5)
    model = save_load_and_refit(fit_segmenter(frame, known="tier"), frame, tmp_path)
    # The best possible is 77%.
    assert (model.assign(frame[["x", "y"]]).segment_name == np.array(["a", "b"])[group]).mean() > 0.74
    known = frame.dropna()
    assert (model.assign(known).segment_name == known.tier).all()


def test_one_label_can_cover_two_groups():
    frame, group = make_groups()
    model = fit_segmenter(frame.assign(tier=make_partial_labels(group, {1: "Gold", 2: "Gold"})), known="tier")
    assert ((model.assign(frame).segment_name == "Gold") == (group > 0)).all()


def test_rule_takes_precedence_over_label():
    frame, group = make_groups()
    frame["tier"] = make_partial_labels(group, {1: "Gold"}, every=2)
    model = fit_segmenter(frame, known="tier", rules={"GOLD": {"members": {"spend": {"min": 28.5}}}})
    assert (model.assign(frame).segment_name == "GOLD").equals(frame.spend >= 28.5)


def test_weights_are_equivalent_to_repeated_rows_in_any_unit(tmp_path):
    frame, group = make_groups()
    repeat_counts = np.where(group == 2, 4, 1) + (frame.tenure > 21)
    settings = {"k": 3, "recipe": "textbook", "scale": "none"}
    copies = frame.loc[frame.index.repeat(repeat_counts)]
    repeated = fit_segmenter(copies, **settings)
    for unit in (1, 1e6):
        weighted = fit_segmenter(frame.assign(n=repeat_counts * unit), weight="n", **settings)
        np.testing.assert_allclose(np.sort(weighted.shares_), np.sort(repeated.shares_), atol=1e-6)
        np.testing.assert_allclose(weighted.score_samples(frame), repeated.score_samples(frame), atol=1e-4)
    overall = (
        profile.overall.sum() for profile in (weighted.profile(frame.assign(n=repeat_counts)), repeated.profile(copies))
    )
    assert next(overall) == pytest.approx(next(overall), abs=0.01)
    refitted = save_load_and_refit(weighted, make_groups(seed=1)[0].assign(n=repeat_counts * 1e6), tmp_path)
    np.testing.assert_allclose(refitted.shares_, weighted.shares_, atol=1e-6)


def test_zero_weight_rows_are_assigned_but_form_no_segment():
    frame, group = make_groups()
    frame["n"] = 1000.0 * (group < 2)
    model = fit_segmenter(frame, weight="n")
    assert model.k_ == 2
    np.testing.assert_allclose(model.predict_proba(frame).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("values", "settings", "reason"),
    [
        ([1, -1], {"weight": "extra"}, "missing or negative"),
        ([1, np.nan], {"weight": "extra"}, "missing or negative"),
        ([0], {"weight": "extra"}, "weight of 0"),
        (list("abcdef"), {"known": "extra"}, "name 6 segments"),
        ([1], {"known": "extr"}, 'Did you mean "extra"'),
        ([1], {"known": "extra", "weight": "extra"}, "two roles"),
    ],
)
def test_invalid_labels_or_weights_are_rejected(values, settings, reason):
    frame, _ = make_groups()
    with pytest.raises(InputError, match=reason):
        fit_segmenter(frame.assign(extra=np.resize(values, len(frame))), **settings)


def test_combined_segments_sum_memberships_and_persist_after_refit(tmp_path):
    frame, group = make_groups()
    model = fit_segmenter(frame)
    combined = model.combine(3, 2)
    np.testing.assert_allclose(combined.predict_proba(frame)[:, 1], model.predict_proba(frame)[:, 1:].sum(axis=1))
    next_frame, _ = make_groups(seed=1)
    assert (save_load_and_refit(combined, next_frame, tmp_path).predict(next_frame) == 1 + (group > 0)).all()
    with pytest.raises(InputError, match="no segment 7"):
        model.combine(1, 7)
    with pytest.raises(InputError, match="cannot be combined"):
        fit_segmenter(frame, rules={"Big": {"members": {"spend": {"min": 25}}}}).combine(1, 2)


@pytest.mark.parametrize(
    "settings",
    [{"known": "tier"}, *({"rules": {"Gold": {part: {"spend": {"min": 25}}}}} for part in ("members", "mean"))],
)
def test_anchor_without_members_is_retired(settings):
    frame, group = make_groups()
    frame = frame.assign(tier=make_partial_labels(group, {1: "Gold"})) if "known" in settings else frame

    def fit_challenger(previous, rows):
        selection = select_model(previous.encoder, rows, previous.options, previous.as_of)
        return fit_final_model(previous.encoder, selection, lambda: [rows], previous.options, previous.as_of, previous)

    retired = fit_challenger(fit_segmenter(frame, **settings).model_, frame[group != 1])
    assert (retired.k, retired.anchors) == (2, {})
    assert '"Gold" has no members' in retired.warnings[0]
    if "rules" in settings:
        assert ((fit_challenger(retired, frame).assign(frame).segment_name == "Gold") == (group == 1)).all()
