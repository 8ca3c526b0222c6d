"""Each segment's total value, and the history of sizes and values."""

import pandas as pd
import pytest

from emcore.base.exceptions import InputError
from emcore.plotting.history import plot_history
from flows.cli.summaries import print_outcome
from tasks.storage.file_names import REPORT_NO_ROWS_FILE
from tasks.tracking.small_group_suppression import suppress_small_groups
from tests.pipeline_helpers import make_customers, make_orders


def test_value_is_summed_per_segment_and_shown(published, capsys):
    frame = make_customers(seed=1)
    frame["Net Revenue"] = pd.Series(10.0, frame.index).mask(frame.index < 40)
    outcome = published.run(frame, value="net_revenue")
    segments = published.read_table("segments")
    assert segments.total_value.tolist() == [2000, 1800, 1200]
    assert segments.value_share.tolist() == [0.4, 0.36, 0.24]
    assert outcome.record.origin == "incumbent"

    print_outcome(outcome, published.out)
    assert "36.0%" in capsys.readouterr().out
    assert "<b>36%</b> of value" in (outcome.folder / "report.html").read_text(encoding="utf-8")

    record = outcome.record
    small_segment = record.segments[2].replace(size=1)
    suppress_small_groups(outcome.folder / "segments.parquet", record.replace(segments=(small_segment,)))
    suppressed = published.read_table("segments")
    assert suppressed.total_value.isna().tolist() == [False, False, True]
    assert suppressed.value_share.isna().all()


def test_value_of_an_order_log_is_its_total_amount(job):
    orders = make_orders()
    job.run(orders, date="day", amount="paid", k=2)
    assert job.read_table("segments").total_value.sum() == pytest.approx(orders.paid.sum())


def test_non_numeric_value_column_is_rejected(job):
    with pytest.raises(InputError, match='"tier"'):
        job.run(make_customers().assign(tier="gold"), value="tier", k=2)


def test_history_covers_the_lineage_after_retention(published):
    (published.out / "latest/segment_history.parquet").unlink()  # as in format 1
    published.run(make_customers((250, 180, 120)), value="spend", keep=1)
    published.run(make_customers((260, 180, 120)), value="spend", keep=1, as_of="2024-05-03")
    history = published.read_table("segment_history")
    first_segment = history[history.segment == 1]
    assert first_segment.as_of.map(str).tolist() == ["2024-05-01", "2024-05-02", "2024-05-03"]
    assert first_segment["size"].tolist() == [240, 250, 260]
    assert first_segment.total_value.notna().tolist() == [False, True, True]

    size_axes, value_axes = plot_history(history, {1: "A", 2: "B"}).axes
    assert size_axes.lines[0].get_ydata().tolist() == [240, 250, 260]
    assert len(value_axes.lines) == 3


def test_uploaded_report_and_plot_do_not_reveal_the_value_of_a_small_segment(published, monkeypatch):
    for module in ("tasks.report.writer", "emcore.plotting.history"):
        monkeypatch.setattr(f"{module}.MIN_GROUP_SIZE", 150)  # the third segment has 120 customers
    outcome = published.run(make_customers(seed=1), value="spend")
    assert "</b> of value" in (outcome.folder / "report.html").read_text(encoding="utf-8")
    assert "</b> of value" not in (outcome.folder / REPORT_NO_ROWS_FILE).read_text(encoding="utf-8")

    _, value_axes = plot_history(published.read_table("segment_history"), {}).axes
    assert [pd.isna(line.get_ydata()).all() for line in value_axes.lines] == [False, False, True]
