"""The segment probabilities at the horizon."""

import numpy as np

from tasks.forecast.purchase_model import PurchaseForecast
from tasks.forecast.segment_moves import estimate_buyer_moves, predict_segments


def test_buyers_move_by_their_state_and_others_reach_the_inactive_segment():
    states = np.arange(2).repeat(5000)
    moves = estimate_buyer_moves(
        np.full_like(states, 2), np.zeros_like(states), 1 + states, np.eye(2)[states], segment_count=3
    )
    forecast = PurchaseForecast(np.eye(2)[[0, 1, 1]], np.array([0.25, 0.5, 0.5]), np.zeros(3))
    probabilities = predict_segments(np.full(3, 2), np.array([0, 0, 1]), forecast, moves)
    np.testing.assert_allclose(probabilities, [[0.75, 0.25, 0], [0.5, 0, 0.5], [0, 1, 0]], atol=0.001)
