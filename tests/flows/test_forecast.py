"""The `forecast` setting, from the input to the run's files."""

import shutil

import numpy as np
import pandas as pd
import pytest

import emcore
from flows import pipeline
from tasks.dataset.order_history import RowCursor
from tasks.forecast import order_log
from tasks.forecast.purchase_model import PurchaseModel
from tasks.ingestion import read_input
from tasks.report import writer
from tasks.settings import load_settings
from tasks.tracking.upload import gather_artifacts
from tests.pipeline_helpers import Job, make_customers

AS_OF = pd.Timestamp("2024-06-28")
ORDER_SETTINGS = {"date": "day", "amount": "paid", "as_of": AS_OF.date(), "k": "3", "forecast": "30d"}


def make_churning_orders():
    """Customers join at any time, order at one of two rates, and stop after 100 days on average."""
    rng = np.random.default_rng(0)
    ids = np.arange(400).repeat(np.tile([6, 40], 200))
    start_days = rng.integers(175, size=400)[ids]
    elapsed_days = np.where(np.r_[True, np.diff(ids) > 0], 0, rng.integers(180, size=len(ids)))
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(start_days + elapsed_days, "D")
    orders = pd.DataFrame({"id": ids, "day": days, "paid": rng.lognormal(3, 0.3, len(ids)).round(2)})
    return orders[(elapsed_days <= rng.exponential(100, 400)[ids]) & (orders.day <= AS_OF)]


@pytest.fixture(scope="module")
def forecast_job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("forecast"))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(order_log, "CUSTOMERS_PER_BATCH", 150)
        job.run(make_churning_orders(), **ORDER_SETTINGS)
    return job


def read_report(job):
    return (job.out / "latest/report.html").read_text(encoding="utf-8")


def test_tables_agree_with_each_other_and_with_the_log(forecast_job):
    forecast = forecast_job.read_table("forecast").set_index("id")
    segments = forecast_job.read_segments()
    totals = forecast_job.read_table("segment_forecast").set_index("segment")
    assert forecast.index.equals(segments.index)
    probabilities = forecast[[f"p_{segment}" for segment in totals.index]]
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_allclose(probabilities.sum(), totals.projected_size)
    np.testing.assert_allclose(forecast.expected_value.groupby(segments).sum(), totals.expected_value)

    recent_orders = make_churning_orders().loc[lambda orders: (AS_OF - orders.day).dt.days < 30]
    recent_values = recent_orders.groupby("id").paid.sum().reindex(forecast.index, fill_value=0)
    values_at_risk = recent_values * (1 - forecast.purchase_probability)
    np.testing.assert_allclose(values_at_risk.groupby(segments).sum(), totals.value_at_risk, atol=1e-9)
    assert all(title in read_report(forecast_job) for title in ("Value at risk", "Transitions", "Naive baseline"))


def test_customer_without_an_order_reaches_the_segment_that_later_scoring_gives(forecast_job, tmp_path):
    path = tmp_path / "scores.parquet"
    horizon_date = (AS_OF + pd.Timedelta(days=30)).date()
    pipeline.score(forecast_job.build_settings(as_of=horizon_date, to=path, accept_change=True))
    later_segments = pd.read_parquet(path).set_index("id").segment
    forecast = forecast_job.read_table("forecast").set_index("id")
    probabilities = np.array([forecast[f"p_{segment}"][id] for id, segment in later_segments.items()])
    assert (later_segments != forecast_job.read_segments()).any()
    assert (probabilities >= 1 - forecast.purchase_probability - 1e-12).all()


def test_earlier_features_exclude_the_last_horizon(forecast_job):
    history = read_input(forecast_job.build_settings(**ORDER_SETTINGS)).order_log.history
    features = pd.concat(history.read_earlier_inactive_features()).set_index("row_index")
    earlier_orders = make_churning_orders().loc[lambda orders: (AS_OF - orders.day).dt.days >= 30]
    assert features.recency.to_dict() == (AS_OF - earlier_orders.groupby("id").day.max()).dt.days.to_dict()
    earlier_features = pd.concat(history.read_earlier_features()).set_index("row_index")
    assert (earlier_features.recency == features.recency - 30).all()


def test_stored_model_reproduces_the_forecast(forecast_job):
    history = read_input(forecast_job.build_settings(**ORDER_SETTINGS)).order_log.history
    activity = history.build_activity(pd.concat(history.read_periods()), pd.RangeIndex(400))
    forecast = PurchaseModel.read_file(forecast_job.out / "latest/forecast_model.json").predict_purchases(activity)
    np.testing.assert_allclose(forecast.expected_values, forecast_job.read_table("forecast").expected_value)


def test_only_summaries_are_uploaded(forecast_job, tmp_path):
    record = forecast_job.store.get_latest()
    gather_artifacts(record, forecast_job.store.get_run_directory(record.run_id), tmp_path)
    assert {"backtest", "transitions", "segment_forecast"} <= {path.stem for path in tmp_path.glob("*.parquet")}
    assert not (tmp_path / "forecast.parquet").exists()
    assert record.metrics["backtest_auc"] > 0.7


def test_small_segment_is_suppressed_in_uploaded_files(forecast_job, tmp_path, monkeypatch):
    record = forecast_job.store.get_latest()
    small_segment = record.segments[0].replace(size=1)
    directory = forecast_job.store.get_run_directory(record.run_id)
    gather_artifacts(record.replace(segments=(small_segment,)), directory, tmp_path)
    uploaded_ids = set(pd.read_parquet(tmp_path / "transitions.parquet")["from"])
    assert uploaded_ids == {segment.segment for segment in record.segments[1:]}

    totals = forecast_job.read_table("segment_forecast")
    monkeypatch.setattr(writer, "MIN_GROUP_SIZE", totals["size"].min() + 1)
    job = Job(tmp_path)
    job.run(make_churning_orders(), **ORDER_SETTINGS)
    report = (job.out / "latest/report_no_rows.html").read_text(encoding="utf-8")
    shown_totals = totals[totals["size"] > totals["size"].min()]
    assert f"Of {shown_totals['size'].sum()} current customers" in report
    assert f"They spent {shown_totals.recent_value.sum():,.0f} in" in report
    assert report.split("Transitions between")[1].split("</table>")[0].count(">\N{EN DASH}<") == len(totals)


def test_second_run_with_too_long_a_horizon_publishes_only_segments(forecast_job, job):
    shutil.copytree(forecast_job.out, job.out, symlinks=True)
    record = job.run(make_churning_orders(), **ORDER_SETTINGS | {"forecast": "52w"}).record
    assert record.parent == forecast_job.store.get_latest().run_id
    assert not (job.out / "latest/forecast.parquet").exists()
    assert "a 364-day forecast needs 728" in read_report(job)


def test_customer_table_needs_an_old_enough_run(published):
    published.run(make_customers(seed=1), forecast="30d")
    assert "too few published runs" in read_report(published)
    assert not (published.out / "latest/transitions.parquet").exists()


def test_customer_table_compounds_the_observed_moves(published):
    customers = make_customers()
    customers.loc[:23, ["spend", "visits", "tenure"]] = make_customers(seed=1).iloc[240:264, :3].to_numpy()
    published.run(customers.iloc[:-12], as_of="2024-05-16", forecast="30d", value="spend", accept_change=True)
    source, destination, shrinking = published.read_segments()[["0-100", "1-0", "2-0"]]
    transitions = published.read_table("transitions").fillna({"to": 0}).set_index(["from", "to"])
    assert transitions.probability[source, destination] == pytest.approx(1 - 0.9**2)
    totals = published.read_table("segment_forecast").set_index("segment")
    assert totals.projected_size[shrinking] == pytest.approx(108 * 0.9**2)
    assert totals.value_at_risk[shrinking] == pytest.approx(customers.spend[420:-12].sum() * (1 - 0.9**2))
    assert "Left the table" in read_report(published)


@pytest.mark.parametrize("horizon", [90, "0d", "36h", "3m", "1.5d"])
def test_invalid_horizon_is_rejected(horizon):
    with pytest.raises(emcore.InputError, match="whole days or weeks"):
        load_settings(None, {"forecast": horizon})


def test_row_cursor_reads_across_frames():
    cursor = RowCursor(pd.DataFrame({"row_index": indices}) for indices in ([0, 1], [1, 1], [1, 4], [5]))
    assert [cursor.read_through(last).row_index.tolist() for last in (1, 3, 7, 9)] == [[0, 1, 1, 1, 1], [], [4, 5], []]
