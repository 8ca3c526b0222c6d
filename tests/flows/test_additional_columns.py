"""The `filter` and `join` settings, and the other columns of an order log, through every command."""

import numpy as np
import pandas as pd
import pytest

from flows import pipeline
from tasks.commands.explain_customer import explain_customer
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tests.pipeline_helpers import make_customers, make_orders


def test_order_log_fits_and_profiles_additional_columns(job, tmp_path):
    log = make_orders().assign(
        country=lambda f: np.where(f.id % 2, "DE", "FR"), channel=lambda f: np.where(f.id % 3, "web", "app")
    )
    log["status"] = np.where(log.index % 10, "paid", "cancelled")
    households = pd.DataFrame(
        {"id": range(250), "age": np.random.default_rng(0).normal(45, 9, 250), "kids": [0, 1] * 125}
    )
    households.to_csv(tmp_path / "households.csv", index=False)
    settings = {
        "date": "day",
        "amount": "paid",
        "k": 2,
        "join": tmp_path / "households.csv",
        "filter": {"status": {"none_of": ["cancelled"]}},
        "columns": {"country": "category", "age": "continuous"},
        "profile": ["channel", "kids", "return_rate"],
    }
    outcome = job.run(log, **settings)
    assert set(outcome.record.features) & {"country", "age", "channel", "kids", "return_rate"} == {"country", "age"}
    assert {"channel", "kids"} <= set(job.read_table("profiles").feature)
    assert job.read_table("features").monetary.sum() == pytest.approx(log.paid[log.status == "paid"].sum())

    pipeline.score(
        Settings(input=job.input, out=job.out, to=tmp_path / "scores.parquet", as_of="2024-05-02", track=False)
    )
    assert pd.read_parquet(tmp_path / "scores.parquet").set_index("id").segment.equals(job.read_segments())
    assert explain_customer(outcome.folder, "7", str(job.input)) == explain_customer(outcome.folder, "7")

    households[:100].to_csv(tmp_path / "households.csv", index=False)
    with pytest.raises(HeldBack) as raised:
        job.run(log.drop(columns="country"), **settings)
    assert {(gate.name, gate.column) for gate in raised.value.gates} == {
        ("missing_values", "age"),
        ("lost_column", "country"),
    }


def test_filtered_table_without_an_id_keeps_its_row_numbers(job):
    frame = make_customers().drop(columns="id").assign(is_staff=lambda f: f.index % 3 == 0)
    outcome = job.run(frame, id=None, k=3, filter={"is_staff": {"none_of": ["true"]}})
    assert job.read_table("assignments").row.tolist() == frame.index[~frame.is_staff].tolist()
    assert "has changed" not in explain_customer(outcome.folder, str(frame.index[~frame.is_staff][-1]))
