from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from tasks.dataset.table import Table

FRAMES = [pd.DataFrame({"x": np.arange(start, start + 100)}) for start in range(0, 1000, 100)]
TABLE = Table("t", ("x",), 1000, None, date(2024, 1, 1), "", lambda: FRAMES)


def test_batches_are_indexed_by_row_number_on_every_pass():
    for _ in range(2):
        rows = pd.concat(TABLE.iterate_batches())
        assert rows.index.tolist() == rows.x.tolist() == list(range(1000))


def test_sample_is_seeded_ordered_and_covers_all_batches():
    sample = TABLE.sample_rows(200, seed=1)
    assert sample.index.tolist() == sample.x.tolist() == sorted(set(sample.x))
    assert (len(sample), (sample.x // 100).nunique()) == (200, 10)
    assert sample.equals(TABLE.sample_rows(200, seed=1))
    assert not sample.equals(TABLE.sample_rows(200, seed=2))
    assert len(TABLE.sample_rows(5000)) == 1000


def test_sample_of_wide_table_is_limited_by_cell_count():
    assert len(replace(TABLE, columns=("x",) * 40_000).sample_rows(5000)) == 500
