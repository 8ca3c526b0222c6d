"""Synthetic customers and orders, and a job that runs the pipeline on them."""

import numpy as np
import pandas as pd

from flows import pipeline
from tasks.settings import Settings
from tasks.storage.run_store import RunStore

CENTERS = np.array([[20, 20, 20], [29, 20, 22], [20, 30, 21], [31, 31, 31]])
FAST_SETTINGS = {"k": "1-5", "covariance": "full", "n_init": 2, "min_stability": 0, "figures": False, "track": False}


def make_customers(sizes=(240, 180, 120), seed=0):
    """Return one group per size. An id starts with its group's number."""
    values = CENTERS[: len(sizes)].repeat(sizes, axis=0) + np.random.default_rng(seed).normal(size=(sum(sizes), 3))
    ids = [f"{group}-{i}" for group, size in enumerate(sizes) for i in range(size)]
    return pd.DataFrame(values, columns=["spend", "visits", "tenure"]).assign(id=ids)


def make_orders(days=120, seed=0):
    rng = np.random.default_rng(seed)
    customer_ids = rng.integers(0, 300, 3_000)
    return pd.DataFrame(
        {
            "id": customer_ids,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, days, len(customer_ids)), "D"),
            "paid": rng.lognormal(2 + 3 * (customer_ids % 2), 0.3).round(2),
        }
    ).sort_values("day")


class Job:
    """Runs the pipeline without Prefect, in one directory."""

    def __init__(self, directory):
        self.input = directory / "input.parquet"
        self.out = directory / "out"
        self.store = RunStore(self.out)

    def build_settings(self, frame=None, **settings):
        if frame is not None:
            frame.to_parquet(self.input, index=False)
        defaults = {"input": self.input, "out": self.out, "id": "id", "as_of": "2024-05-02"}
        return Settings(**FAST_SETTINGS | defaults | settings)

    def run(self, frame=None, **settings):
        return pipeline.segment(self.build_settings(frame, **settings))

    def read_table(self, stem):
        return pd.read_parquet(self.out / "latest" / f"{stem}.parquet")

    def read_segments(self):
        return self.read_table("assignments").set_index("id").segment

    def get_segments_by_group(self):
        """Return the segments that each synthetic group's customers are in."""
        segments = self.read_segments()
        return segments.groupby(segments.index.str[0].astype(int)).agg(set).to_dict()
