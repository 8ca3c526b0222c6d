"""Queries on customer ids."""

import pandas as pd

from tasks.dataset.id_queries import find_assignments


def test_assignments_are_found_by_id_across_parts_and_spellings(tmp_path):
    for part, ids in enumerate([[1, 2], [3, 4]]):
        scores = pd.DataFrame({"id": ids, "segment": ids, "outlier": False, "log_density": 0.0})
        scores.to_parquet(tmp_path / f"part-{part}.parquet")
    requested = pd.Series(["4.0", None, "9.0", "1.0"], index=[10, 20, 30, 40])
    assert find_assignments(requested, tmp_path, "id").segment.to_dict() == {10: 4, 40: 1}
