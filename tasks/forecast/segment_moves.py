"""The probability of each segment at the horizon, for the customers of an order log.

Without a new order, a customer's features at the horizon are known, and so is their segment: the *inactive segment*.
With one, they move as the last horizon's buyers with the same segment, inactive segment and hidden state did.
Segments are positions in the model's segment ids.
"""

import numpy as np

from emcore.base.typing import FloatArray, IntArray
from tasks.forecast.purchase_model import PurchaseForecast
from tasks.forecast.transitions import normalize_counts

PRIOR_BUYER_COUNT = 10
"""The weight with which the moves of a group of buyers are shrunk towards those of the next larger group."""


def estimate_buyer_moves(
    segments: IntArray,
    inactive_segments: IntArray,
    final_segments: IntArray,
    state_probabilities: FloatArray,
    segment_count: int,
) -> FloatArray:
    """Return the probabilities of the final segment, with shape (segments, states, inactive segments, final segments).

    The arguments have one row per buyer. `segments` and `state_probabilities` refer to the start of the horizon.
    """
    counts = np.zeros((segment_count, state_probabilities.shape[1], segment_count, segment_count))
    np.add.at(np.moveaxis(counts, 1, -1), (segments, inactive_segments, final_segments), state_probabilities)
    probabilities = normalize_counts(counts.sum(axis=(0, 1)))
    for group_counts in (counts.sum(axis=1, keepdims=True), counts):
        smoothed_counts = group_counts + PRIOR_BUYER_COUNT * probabilities
        probabilities = smoothed_counts / smoothed_counts.sum(axis=-1, keepdims=True)
    return probabilities


def predict_segments(
    segments: IntArray, inactive_segments: IntArray, forecast: PurchaseForecast, buyer_moves: FloatArray
) -> FloatArray:
    """Return the probabilities (customers, segments) at the horizon."""
    purchase_probabilities = forecast.purchase_probabilities[:, None]
    probabilities: FloatArray = (1 - purchase_probabilities) * np.eye(len(buyer_moves))[inactive_segments]
    for state, state_probabilities in enumerate(forecast.state_probabilities.T):
        moves = buyer_moves[segments, state, inactive_segments]
        probabilities += purchase_probabilities * state_probabilities[:, None] * moves
    return probabilities
