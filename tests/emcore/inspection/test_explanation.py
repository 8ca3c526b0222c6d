from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import emcore
from emcore.base.exceptions import InputError
from emcore.inspection.reference_quantiles import compute_reference_quantiles
from emcore.inspection.shapley import plan_coalitions


def compute_brute_force_shapley(model, row, segment):
    """Return the mean marginal contribution of each column over all permutations."""
    segment_index, gains = model.segments_.ids.index(segment), dict.fromkeys(row, 0.0)
    orders = list(permutations(row))
    for order in orders:
        stages = [row.assign(**dict.fromkeys(order[known:], np.nan)) for known in range(len(order) + 1)]
        for name, gain in zip(order, np.diff([model.predict_proba(s)[0, segment_index] for s in stages]), strict=True):
            gains[name] += gain / len(orders)
    return gains


@pytest.mark.parametrize("row", [0, 7])
def test_exact_shapley_values_equal_brute_force(model, customers, row):
    explanation = model.explain(customers.iloc[[row]])
    assert explanation.exact
    expected = compute_brute_force_shapley(model, customers.iloc[[row]], explanation.rows.segment[row])
    assert explanation.contributions.loc[row].to_dict() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("coalitions", [8, 4096])
def test_shapley_values_sum_to_probability_minus_prior(model, customers, coalitions):
    explanation, assigned = model.explain(customers, coalitions=coalitions), model.assign(customers)
    prior = assigned.segment.map(dict(zip(model.segments_.ids, model.shares_, strict=True)))
    assert explanation.exact == (coalitions > 8)
    np.testing.assert_allclose(explanation.contributions.sum(axis=1), assigned.confidence - prior, atol=1e-6)
    assert explanation.contributions.visits[customers.visits.isna()].abs().max() < 1e-6


def test_sampled_shapley_values_approximate_exact_values():
    log_odds = np.random.default_rng(0).normal(size=14)
    exact, sampled = (
        plan.weights @ (1 / (1 + np.exp(-plan.member_mask.astype(float) @ log_odds)))
        for plan in (plan_coalitions(14, 2**14, 0), plan_coalitions(14, 4096, 0))
    )
    assert 0 < np.abs(sampled - exact).max() < 0.01


def test_explain_accepts_another_segment(model, customers):
    explanation = model.explain(customers.head(5), segment=3)
    np.testing.assert_allclose(explanation.rows.probability, model.assign(customers.head(5)).p_3)
    with pytest.raises(InputError, match="no segment 9"):
        model.explain(customers.head(5), segment=9)


def test_counterfactual_moves_row_to_its_runner_up(model, customers):
    rows = customers.head(25)
    explanation, changed = model.explain(rows), rows.copy()
    for step in explanation.changes.itertuples():
        changed.loc[step.Index, step.feature] = step.new_value
    assert model.assign(changed).segment.tolist() == explanation.rows.runner_up.tolist()
    assert (changed.visits.dropna() % 1 == 0).all()
    assert (changed[["spend", "refunds"]] >= 0).all(axis=None)


def test_shorter_counterfactual_does_not_reach_the_runner_up(model, customers):
    steps = model.explain(customers.head(25)).changes.query("feature == 'spend'")
    assert len(steps)
    for step in steps[~steps.index.duplicated()].itertuples():
        row = customers.loc[[step.Index]].assign(spend=step.value + 0.95 * (step.new_value - step.value))
        assert model.assign(row).segment.iloc[0] != step.runner_up


def test_loaded_model_gives_the_same_explanation(model, customers, tmp_path):
    model.save(tmp_path / "model.json")
    before, after = (
        segmenter.explain(customers.head(3)) for segmenter in (model, emcore.load(tmp_path / "model.json"))
    )
    pd.testing.assert_frame_equal(before.contributions, after.contributions)
    pd.testing.assert_frame_equal(before.changes, after.changes)


def test_explanation_is_empty_for_one_segment_or_no_rows(model, customers):
    explanation = emcore.Segmenter(k=1).fit(customers).explain(customers.head(2))
    assert explanation.contributions.abs().max(axis=None) < 1e-12
    assert explanation.changes.empty
    assert model.explain(customers.head(0)).contributions.empty


def test_reference_quantiles_omit_extremes_and_rare_levels():
    quantiles = compute_reference_quantiles(
        pd.DataFrame({"x": np.arange(200.0), "plan": pd.Categorical(["a"] * 198 + ["rare"] * 2)})
    )
    assert (min(quantiles["x"]), max(quantiles["x"]), quantiles["plan"]) == (4, 194, ["a"])


def test_counterfactual_uses_the_informative_columns_of_a_wide_table():
    numbers = np.random.default_rng(0).normal(size=(400, 30))
    numbers[:200, -3:] += 4
    model = emcore.Segmenter(k=2, recipe="textbook", covariance="diag", n_init=1).fit(numbers)
    changes = model.explain(numbers[:1], coalitions=8).changes
    assert 0 < len(changes) == changes.feature.isin(["27", "28", "29"]).sum()
