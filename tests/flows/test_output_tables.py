from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

import emcore
from emcore.base.exceptions import InputError
from flows import pipeline
from tests.pipeline_helpers import make_customers, make_orders


def test_output_files_agree_with_model_and_each_other(first_run):
    run = first_run.store.get_latest()
    assignments = first_run.read_table("assignments")
    frame = make_customers()
    expected = emcore.load(first_run.out / "latest" / "model.json").assign(frame)
    pd.testing.assert_frame_equal(assignments[list(expected)], expected, check_dtype=False)
    assert assignments.id.tolist() == frame.id.tolist()
    assert first_run.get_segments_by_group() == {0: {1}, 1: {2}, 2: {3}}
    assert (
        [summary.size for summary in run.segments]
        == first_run.read_table("segments")["size"].tolist()
        == [240, 180, 120]
    )
    assert run.features == dict.fromkeys(["spend", "visits", "tenure"], "number")
    assert [decision.column for decision in run.columns if decision.reason] == list(frame)


def test_every_table_has_run_metadata(first_run):
    tables = [pd.read_parquet(path) for path in (first_run.out / "latest").glob("*.parquet")]
    metadata = {pair for table in tables for pair in zip(table.run_id, table.as_of, strict=True)}
    assert metadata == {(first_run.store.get_latest().run_id, date(2024, 5, 1))}


def run_step_with_small_batches(name, function, *args, **kwargs):
    result = function(*args, **kwargs)
    if name != "read":
        return result
    frame = result.sample_rows(result.row_count)
    return replace(result, read_frames=lambda: (frame[start : start + 200] for start in range(0, len(frame), 200)))


def test_batched_assignment_writes_consistent_memberships_and_ambiguous_rows(job):
    frame = make_customers().drop(columns="id")
    frame.loc[400:410, ["spend", "visits", "tenure"]] = [np.nan, np.nan, 21.0]
    pipeline.segment(job.build_settings(frame, id=None, ambiguity=0.9), run_step_with_small_batches)
    assignments = job.read_table("assignments")
    ambiguous = job.read_table("ambiguous")
    probabilities = assignments.filter(regex=r"^p_").to_numpy()
    assert assignments.row.tolist() == list(range(len(frame)))
    memberships = job.read_table("memberships").pivot_table("probability", "row", "segment", fill_value=0)
    np.testing.assert_array_equal(memberships, np.where(probabilities > 0.001, probabilities, 0))
    assert ambiguous.row.tolist() == assignments.row[assignments.confidence < 0.9].tolist() != []
    np.testing.assert_array_equal(ambiguous.runner_up_confidence, probabilities[ambiguous.row, ambiguous.runner_up - 1])


def test_order_log_run_writes_features(job):
    orders = make_orders()
    job.run(orders, date="day", amount="paid", k=2)
    totals = job.read_table("features").set_index("id").monetary.sort_index()
    np.testing.assert_allclose(totals, orders.groupby("id").paid.sum())


@pytest.mark.parametrize("name", ["segment", "Confidence", "p_2", "run_id"])
def test_id_named_like_output_column_is_rejected(job, name):
    with pytest.raises(InputError, match="name of an output column"):
        job.run(make_customers().rename(columns={"id": name}), id=name)


def test_features_may_be_named_like_output_columns(job):
    frame = make_customers().drop(columns="id").set_axis(["segment", "row", "run_id"], axis=1)
    run = job.run(frame, id=None).record
    assert (list(run.features), run.k) == (["segment", "row", "run_id"], 3)
    assert any("--id row" in warning for warning in run.warnings)


def test_labels_are_compared_and_never_fitted(job):
    frame = make_customers()
    run = job.run(frame.assign(Group=frame.id.str[0]), labels="group").record
    assert (run.metrics["ari"], "Group" in run.features) == (1, False)


@pytest.mark.parametrize("setting", ["features", "exclude", "labels", "log1p", "profile"])
def test_unknown_column_error_suggests_closest_name(job, setting):
    with pytest.raises(InputError, match='Did you mean "spend"'):
        job.run(make_customers(), **{setting: "spned"})


def test_trial_does_not_change_published_run(published):
    latest_before = published.store.get_latest()
    frame = make_customers()
    trial = published.run(frame.assign(spend=frame.spend * 100), trial=True, k=2)
    assert (trial.record.status, trial.record.parent, trial.is_latest) == ("trial", None, False)
    assert 0.3 < trial.record.metrics["ari_with_champion"] < 1
    assert published.store.get_latest() == latest_before
    selected_candidate = pd.read_parquet(trial.folder / "sweep.parquet").query("chosen")
    assert selected_candidate.ari_with_champion.item() == pytest.approx(trial.record.metrics["ari_with_champion"])


def test_undeclared_id_column_produces_warning(job):
    assert any(
        '"id" looks like the id' in warning for warning in job.run(make_customers(), id=None, k=3).record.warnings
    )
