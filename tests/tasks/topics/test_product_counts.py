"""Order lines are counted by customer and product."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from tasks.dataset.product_counts import ProductCounts
from tasks.ingestion import read_input
from tasks.settings import Settings


@pytest.mark.parametrize("entries_per_frame", [1, 2, 5, 100])
def test_matrices_cover_every_row_whatever_the_frame_size(entries_per_frame):
    expected = np.random.default_rng(0).integers(3, size=(9, 4))
    expected[[0, 4, 8]] = 0
    rows, columns = expected.nonzero()
    entries = pd.DataFrame({"row_index": rows, "product_index": columns, "line_count": expected[rows, columns]})
    frames = [entries[start : start + entries_per_frame] for start in range(0, len(entries), entries_per_frame)]
    counts = ProductCounts(pd.DataFrame(index=list("abcd")), len(expected), lambda: frames)

    actual = scipy.sparse.vstack(list(counts.iterate_matrices(pd.Index(["d", "new", "a"])))).toarray()
    assert_array_equal(actual, expected[:, [3, 0, 0]] * [1, 0, 1])


@pytest.mark.parametrize(
    ("items", "names"),
    [([7.0, 7.0, 8.0, None, 8.0], ["7", "8"]), (["007", " 007", "7", "", "7"], ["007", "7"])],
)
def test_codes_are_normalized_and_refunds_do_not_count(items, names):
    lines = pd.DataFrame({"id": [1, 1, 1, 2, 3], "day": "2024-01-01", "paid": [5, 6, 7, 8, -7], "item": items})
    counts = read_input(Settings(id="id", date="day", amount="paid", product="item"), lines).order_log.products

    actual = scipy.sparse.vstack(list(counts.iterate_matrices(pd.Index(names)))).toarray()
    assert actual.tolist() == [[2, 1], [0, 0], [0, 0]]
    assert counts.compute_known_share(pd.Index(names[:1])) == pytest.approx(2 / 3)
