"""The purchase model and its backtest, on activity that is simulated from a known chain."""

from itertools import product

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from tasks.dataset.order_history import Activity
from tasks.forecast.backtest import compute_auc, run_backtest
from tasks.forecast.purchase_model import PurchaseModel, fit_purchase_model

PERIODS_PER_HORIZON = 3


def simulate_activity(rates, churn_probability, customer_count=1500, period_count=12):
    """Customers order at their rate until they churn. Each order is worth 10."""
    rng = np.random.default_rng(0)
    active_mask = np.cumprod(rng.random((customer_count, period_count)) >= churn_probability, axis=1)
    order_counts = rng.poisson(rng.choice(rates, (customer_count, 1)) * active_mask)
    return Activity(order_counts, 10.0 * order_counts, np.ones(order_counts.shape, bool))


def test_forecast_matches_enumeration_of_the_future_states():
    transitions, no_purchase, values = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.8, 0.25]), np.array([2.0, 9.0])
    model = PurchaseModel(
        periods_per_horizon=3,
        min_order_counts=(0, 1),
        start_probabilities=[0.5, 0.5],
        transition_matrix=transitions.tolist(),
        level_probabilities=np.column_stack([no_purchase, 1 - no_purchase]).tolist(),
        state_values=values.tolist(),
        spend_prior=5,
    )
    forecast = model.predict_purchases(Activity(np.array([[0, 4]]), np.array([[0, 20.0]]), np.array([[False, True]])))

    posterior = (1 - no_purchase) / (1 - no_purchase).sum()
    paths = np.array(list(product(range(2), repeat=4)))
    weights = posterior[paths[:, 0]] * transitions[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    spend_ratio = (20 + 5) / (posterior @ values + 5)
    assert forecast.purchase_probabilities == pytest.approx([1 - weights @ no_purchase[paths[:, 1:]].prod(axis=1)])
    assert forecast.expected_values == pytest.approx([spend_ratio * weights @ values[paths[:, 1:]].sum(axis=1)])


def test_backtest_beats_the_naive_baseline_when_customers_churn():
    result = run_backtest(simulate_activity([0.3, 2], churn_probability=0.1), PERIODS_PER_HORIZON, seed=0)
    metrics = result.metrics
    assert metrics["backtest_auc"] > metrics["backtest_naive_auc"]
    assert metrics["backtest_buyer_ratio"] == pytest.approx(1, abs=0.1)
    assert metrics["backtest_value_ratio"] == pytest.approx(1, abs=0.1)
    assert metrics["backtest_naive_buyer_ratio"] > 1.2
    calibration = result.tables["backtest"]
    np.testing.assert_allclose(calibration.predicted_rate, calibration.actual_rate, atol=0.08)
    assert not result.warnings


def test_backtest_does_not_see_the_last_horizon():
    activity = simulate_activity([0.3, 2], churn_probability=0.1, customer_count=200)
    expected = run_backtest(activity, PERIODS_PER_HORIZON, seed=0).tables["backtest"].predicted_rate
    activity.order_counts[:, -PERIODS_PER_HORIZON:] = activity.amounts[:, -PERIODS_PER_HORIZON:] = 0
    result = run_backtest(activity, PERIODS_PER_HORIZON, seed=0)
    assert result.tables["backtest"].predicted_rate.equals(expected)
    assert "backtest_auc" not in result.metrics
    assert "none of its 200 customers ordered" in result.warnings[0]


def test_identical_customers_give_one_state_and_a_warning():
    activity = simulate_activity([0.2], churn_probability=0)
    assert len(fit_purchase_model(activity, PERIODS_PER_HORIZON, seed=0).state_values) == 1
    (warning,) = run_backtest(activity, PERIODS_PER_HORIZON, seed=0).warnings
    assert "does not predict" in warning


def test_auc_matches_scikit_learn_with_ties():
    rng = np.random.default_rng(0)
    scores = rng.integers(4, size=100).astype(float)
    labels = rng.random(100) < scores / 4
    assert compute_auc(scores, labels) == pytest.approx(roc_auc_score(labels, scores))
