"""Transition probabilities between segments, and the uncertainty of the segment sizes that they project.

A matrix has one row per segment and one column per segment. It may have a last column for leaving the input.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from emcore.base.typing import FloatArray

INTERVAL_Z_SCORE = 1.96


def normalize_counts(counts: FloatArray) -> FloatArray:
    """Return the transition probabilities. A segment without an observed customer is assumed to keep its members."""
    totals = counts.sum(axis=1, keepdims=True)
    probabilities: FloatArray = np.divide(counts, totals, out=np.eye(*counts.shape), where=totals > 0)
    return probabilities


def build_transition_table(segment_ids: Sequence[int], expected_moves: FloatArray) -> pd.DataFrame:
    """Return the content of transitions.parquet, from the expected number of customers who make each move."""
    destinations = [*segment_ids, None][: expected_moves.shape[1]]
    return pd.DataFrame(
        {
            "from": np.repeat(segment_ids, len(destinations)),
            "to": pd.array(destinations * len(segment_ids), "Int64"),
            "probability": normalize_counts(expected_moves).ravel(),
            "expected_count": expected_moves.ravel(),
        }
    )


def build_size_table(
    segment_ids: Sequence[int], expected_moves: FloatArray, observed_sizes: FloatArray
) -> pd.DataFrame:
    """Return each segment's current size, and its projected size with a 95% interval for the sampling error.

    Parameters
    ----------
    segment_ids : sequence of int
    expected_moves : ndarray of shape (segments, destinations)
        The expected number of the current customers who make each transition.
    observed_sizes : ndarray of shape (segments,)
        The number of customers from which each row was estimated.
    """
    segment_count = len(segment_ids)
    sizes = expected_moves.sum(axis=1, keepdims=True)
    probabilities = normalize_counts(expected_moves)
    # The Dirichlet-multinomial variance covers both the customers' random moves and the error of the estimates.
    # Smoothing keeps it positive for a transition that was never observed.
    evidence = observed_sizes[:, None] + 1
    smoothed = (observed_sizes[:, None] * probabilities + 1 / expected_moves.shape[1]) / evidence
    variances = sizes * smoothed * (1 - smoothed) * (sizes + evidence) / (1 + evidence)
    margins = INTERVAL_Z_SCORE * np.sqrt(variances.sum(axis=0)[:segment_count])
    projected_sizes = expected_moves.sum(axis=0)[:segment_count]
    return pd.DataFrame(
        {
            "segment": segment_ids,
            "size": sizes[:, 0].round().astype(np.int64),
            "projected_size": projected_sizes,
            "projected_low": (projected_sizes - margins).clip(0),
            "projected_high": (projected_sizes + margins).clip(max=sizes.sum()),
        }
    )
