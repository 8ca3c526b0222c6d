"""The intervals of the projected segment sizes."""

import numpy as np
import pytest

from tasks.forecast.transitions import build_size_table, normalize_counts


def test_intervals_cover_the_sizes_of_a_stationary_chain():
    rng = np.random.default_rng(0)
    probabilities = np.array([[0.8, 0.15, 0.05], [0.3, 0.6, 0.1]])
    sizes = np.array([900, 300])
    covered = []
    for _ in range(300):
        counts = rng.multinomial([200, 400], probabilities).astype(float)
        table = build_size_table([1, 2], sizes[:, None] * normalize_counts(counts), counts.sum(axis=1))
        actual_sizes = rng.multinomial(sizes, probabilities).sum(axis=0)[:2]
        covered.append((table.projected_low <= actual_sizes) & (actual_sizes <= table.projected_high))
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)


def test_unobserved_segment_keeps_its_members_with_a_wide_interval():
    counts = np.array([[100.0, 0], [0, 0]])
    table = build_size_table([1, 2], 100 * normalize_counts(counts), counts.sum(axis=1))
    assert table.projected_size.tolist() == [100, 100]
    assert table.projected_low[1] < 50
