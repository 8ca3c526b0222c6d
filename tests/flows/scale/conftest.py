import numpy as np
import pandas as pd
import pytest

from tests.pipeline_helpers import make_customers


@pytest.fixture
def write_sorted_customers(monkeypatch):
    """Return a function that writes customers sorted by group, with missing values, many times the sample size."""
    monkeypatch.setattr("tasks.context.MAX_SAMPLE_ROWS", 1_500)
    monkeypatch.setattr("tasks.ingestion.source.BATCH_CELLS", 16 * 2_000)

    def write_customers(path, seed=0, **changes):
        frame = make_customers((6_000, 4_000, 2_000), seed)
        rng = np.random.default_rng(seed)
        frame["spend"] += rng.normal(0, 2, len(frame))
        frame["visits"] = frame.visits.mask(rng.random(len(frame)) < 0.05)
        frame["plan"] = rng.choice(["basic", "plus"], len(frame))
        frame.assign(**changes).to_parquet(path, index=False, row_group_size=2_000)
        return frame

    return write_customers


@pytest.fixture
def assert_tables_equal():
    def compare_tables(job, other, *stems):
        for stem in stems:
            expected = job.read_table(stem).drop(columns="run_id")
            actual = other.read_table(stem).drop(columns="run_id")
            pd.testing.assert_frame_equal(expected, actual, rtol=1e-7, atol=1e-10)

    return compare_tables


@pytest.fixture
def other_job(job):
    """Return a job with the same input and a separate output directory."""
    other = type(job)(job.input.parent / "other")
    other.input = job.input
    return other
