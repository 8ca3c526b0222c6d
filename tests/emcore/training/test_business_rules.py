import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from emcore import InputError, Rule
from emcore.engine.constraints import ComponentConstraints
from emcore.engine.parameters import ComponentMoments, MixtureParameters
from emcore.model.constraints import build_component_constraints
from emcore.model.warning_codes import WARNING_MESSAGES
from emcore.training.fit import refit_model
from tests.knowledge_helpers import fit_segmenter, make_groups, save_load_and_refit

BIG_SPEND_RULES = {"Big": {"members": {"spend": {"min": 28.5}}}}


def get_members(name, model, frame):
    return frame[model.assign(frame).segment_name == name]


def test_every_member_is_eligible_after_fit_and_refit(tmp_path):
    frame, group = make_groups()
    model = fit_segmenter(frame, rules=BIG_SPEND_RULES)
    next_frame, _ = make_groups(seed=1)
    next_frame.loc[::7, "spend"] = np.nan
    for segmenter, rows in ((model, frame), (save_load_and_refit(model, next_frame, tmp_path), next_frame)):
        big = segmenter.assign(rows).segment_name == "Big"
        assert big.equals(rows.spend >= 28.5)
    assert pd.crosstab(group, model.predict(frame)).max(axis=1)[[0, 2]].tolist() == [240, 120]


def test_ineligible_row_has_zero_probability_at_any_distance():
    frame, group = make_groups()
    frame.loc[group == 1, "visits"] += 5_000
    model = fit_segmenter(
        frame, rules={"Big": Rule(members={"spend": {"min": 24.5}})}, columns={"visits": "continuous"}
    )
    (big,) = model.anchors_
    assert model.assign(frame[group == 1].assign(spend=24.0))[f"p_{big}"].max() == 0


@pytest.mark.parametrize("covariance", ["full", "VEE"])
def test_mean_bound_holds_for_members_and_has_a_cost(covariance, tmp_path):
    frame, group = make_groups()
    model = fit_segmenter(frame, rules={"Big": {"mean": {"spend": {"min": 29.5}}}}, covariance=covariance)
    assert (model.assign(frame).segment_name.str.contains("Big") == (group == 1)).all()
    next_frame = make_groups(seed=1)[0]
    next_frame["spend"] -= 0.8
    for segmenter, rows in ((model, frame), (save_load_and_refit(model, next_frame, tmp_path), next_frame)):
        (record,) = segmenter.check_rules(rows).itertuples()
        assert record.members_mean == pytest.approx(get_members("Big", segmenter, rows).spend.mean())
        assert 29.5 <= record.members_mean < 29.55
        assert record.cost > 0.01


@pytest.mark.parametrize(
    ("settings", "zeros", "bounds"),
    [
        *((settings, 0, {"max": 40}) for settings in ({"pca": True}, {"outcome": "tenure"}, {"weight": "n"})),
        ({}, 0.6, {"min": 150, "max": 170}),
    ],
)
def test_mean_bound_is_in_original_units_for_any_column_model(settings, zeros, bounds):
    frame, group = make_groups()
    rng = np.random.default_rng(0)
    frame["paid"] = rng.lognormal(3.5 + 0.5 * group, 0.9) * (rng.random(len(frame)) >= zeros)
    frame.loc[::10, "paid"] = np.nan
    frame = frame.assign(n=1 + (frame.paid > 30)) if "weight" in settings else frame
    members = get_members("R", fit_segmenter(frame, rules={"R": {"mean": {"paid": bounds}}}, **settings), frame)
    known = members.dropna()
    assert bounds.get("min", 36) <= np.average(known.paid, weights=known.get("n")) <= bounds["max"]
    assert len(members) > len(known) >= 15


def test_m_step_bounds_the_mean_of_a_log_column_in_original_units():
    frame = pd.DataFrame({"paid": np.random.default_rng(0).lognormal(3, 1, 500)})
    model = fit_segmenter(frame, k=1)
    encoder = model.encoding_.with_supervision(anchor_names=("R",), rules={"R": Rule(mean={"paid": {"min": 50}})})
    lower_bound = build_component_constraints(encoder, model.segments_, {1: "R"}, model.model_.parameters).min_means[
        0, 0
    ]
    draws = np.random.default_rng(1).normal(lower_bound, np.sqrt(model.model_.parameters.variances[0, 0]), 200_000)
    assert encoder.numeric_features[0].unscale_values(draws).mean() == pytest.approx(50, rel=0.02)


def test_bound_that_would_restrict_every_segment_warns_until_refit():
    frame, _ = make_groups(sizes=(300,))
    model = fit_segmenter(frame, rules={"All": {"mean": {"spend": {"min": 19}}}}).model_
    violating = refit_model(model, lambda: [frame - 2], model.as_of)
    assert violating.warnings == (WARNING_MESSAGES["mean_out_of_bounds"],)
    assert not refit_model(violating, lambda: [frame], model.as_of).warnings


def test_inactive_rule_has_no_cost():
    frame, _ = make_groups()
    model = fit_segmenter(frame, rules={"Big": {"mean": {"spend": {"min": 27}}, "members": {"spend": {"min": 24.5}}}})
    assert (model.predict(frame) == fit_segmenter(frame).predict(frame)).all()
    records = model.check_rules(frame)
    assert records.cost.max() < 1e-5
    assert records.compliance[0] == 1


def test_constrained_mean_maximizes_likelihood_within_bounds():
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.1], [0.3, 0.1, 2]])
    unconstrained, low, high = (
        MixtureParameters.from_arrays(np.ones(1), np.zeros((1, 3)), covariance),
        [1, -np.inf, -np.inf],
        [np.inf, 0.5, np.inf],
    )
    constraints = ComponentConstraints(np.zeros((1, 0), bool), np.array([low]), np.array([high]))
    constrained = constraints.constrain_means(ComponentMoments.from_components(unconstrained), unconstrained)
    best = minimize(lambda m: m @ np.linalg.solve(covariance, m), [1, 0, 0], bounds=[*zip(low, high, strict=True)]).x
    np.testing.assert_allclose(constrained.means[0], best, atol=1e-4)
    np.testing.assert_allclose(constrained.covariances[0], covariance + np.outer(best, best), atol=1e-3)


def test_rows_ineligible_for_every_anchor_get_a_segment():
    frame, _ = make_groups(sizes=(400,))
    frame["region"] = np.resize(["North", "south", "East"], len(frame))
    model = fit_segmenter(frame, rules={"Home": {"members": {"region": {"one_of": ["north", "South"]}}}})
    assert (model.assign(frame).segment_name == "Home").equals(frame.region != "East")
    assert (model.k_, len(model.warnings_)) == (2, 1)


@pytest.mark.parametrize("lower_bound", [28, 29, 30])
def test_rule_that_splits_a_group_adds_a_remainder_segment(lower_bound):
    frame, group = make_groups()
    assigned = fit_segmenter(frame, rules={"Big": {"members": {"spend": {"min": lower_bound}}}}).assign(frame)
    assert (assigned.segment_name == "Big").equals(frame.spend >= lower_bound)
    assert (assigned.segment_name == "Like Big, but not eligible").equals((frame.spend < lower_bound) & (group == 1))
    assert assigned.outlier.sum() <= 1


def test_shapley_values_sum_correctly_under_a_rule():
    frame, group = make_groups()
    explanation = fit_segmenter(frame, rules=BIG_SPEND_RULES).explain(frame[group == 1].head(5))
    np.testing.assert_allclose(
        explanation.contributions.sum(axis=1), explanation.rows.probability - explanation.rows.prior, atol=1e-9
    )


@pytest.mark.parametrize(
    ("rule", "settings", "reason"),
    [
        ({"members": {"spend": {"min": 99}}}, {}, "no row has spend at least 99"),
        ({"members": {"spend": {"max": 22}}, "mean": {"spend": {"min": 28}}}, {}, "its rows can only have"),
        ({"members": {"spend": {"min": 2, "max": 1}}}, {}, "Nothing is at least 2 and at most 1"),
        ({"members": {"spnd": {"min": 2}}}, {}, 'Did you mean "spend"'),
        ({"members": {"spend": {"one_of": "a"}}}, {}, "fitted as a number"),
        ({"members": {"region": {"none_of": "Nrth"}}}, {}, 'Did you mean "North"'),
        ({"mean": {"region": {"min": 1}}}, {}, "fitted as a category"),
        ({"members": {"spend": {"min": "__import__('os')"}}}, {}, "valid number"),
        ({}, {}, "needs conditions"),
        (BIG_SPEND_RULES["Big"], {"exclude": "spend"}, r"not fitted \(excluded\)"),
        (BIG_SPEND_RULES["Big"], {"k": 1}, "eligible for no named segment"),
        ({"mean": {"spend": {"min": 25}}}, {"k": 1}, "eligible for no named segment"),
    ],
)
def test_unsatisfiable_rule_is_rejected_with_the_reason(rule, settings, reason):
    frame, _ = make_groups()
    with pytest.raises(InputError, match=reason):
        fit_segmenter(frame.assign(region=np.resize(["North", "South"], len(frame))), rules={"Big": rule}, **settings)


def test_block_scoring_preserves_row_constraints(monkeypatch):
    frame, _ = make_groups()
    frame.loc[::7, "visits"] = np.nan
    model = fit_segmenter(frame, rules=BIG_SPEND_RULES)
    expected = model.assign(frame)
    monkeypatch.setattr("emcore.preprocessing.encoder.BLOCK_ROWS", 100)
    pd.testing.assert_frame_equal(model.assign(frame), expected)
