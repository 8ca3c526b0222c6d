import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from flows import pipeline
from tasks.outcome import HeldBack
from tasks.tracking.model_export import save_pyfunc
from tests.pipeline_helpers import Job, make_customers


def make_categorical_customers():
    frame = make_customers()
    rng = np.random.default_rng(0)
    groups = frame.id.str[0].astype(int)

    def draw_levels(*levels):
        return np.array(levels)[np.where(rng.random(len(frame)) < 0.8, groups, rng.integers(3, size=len(frame)))]

    return frame.assign(
        member=draw_levels(0, 1, 1),
        store=draw_levels("007", "012", "031"),
        region=draw_levels("NA", "EMEA", "APAC"),
        city=np.where(frame.index < 30, "town " + (frame.index // 2).astype(str), draw_levels("Oslo", "Lima", "Pune")),
        plan=draw_levels("None", "Gold", "Silver"),
        joined=rng.normal(22_000 + 500 * groups, 200).astype(int),
    )


def reformat_columns(frame):
    return frame.astype({"member": bool, "store": int, "joined": float})


@pytest.fixture(scope="module")
def fitted_job(tmp_path_factory):
    job = Job(tmp_path_factory.mktemp("value_formats"))
    job.outcome = job.run(make_categorical_customers(), k=3, columns={"joined": "date"})
    return job


def score_rows(job, frame, **settings):
    path = job.input.with_name("scores.parquet")
    pipeline.score(job.build_settings(frame, to=path, **settings))
    return pd.read_parquet(path).log_density


def test_reformatted_columns_score_the_same(fitted_job):
    expected = fitted_job.read_table("assignments").log_density
    assert_allclose(score_rows(fitted_job, reformat_columns(make_categorical_customers())), expected)


@pytest.mark.parametrize("column", ["region", "city"])
def test_renamed_levels_stop_score(fitted_job, column):
    renamed = make_categorical_customers()
    renamed[column] += "_market"
    with pytest.raises(HeldBack) as held_back:
        score_rows(fitted_job, renamed)
    assert [(gate.name, gate.column) for gate in held_back.value.gates] == [("unknown_values", column)]
    assert len(score_rows(fitted_job, renamed, accept_change=True)) == len(renamed)
    assert len(score_rows(fitted_job, renamed[:1])) == 1


def test_pooled_levels_do_not_stop_score(fitted_job):
    assert_allclose(
        score_rows(fitted_job, make_categorical_customers()[:30]), fitted_job.read_table("assignments").log_density[:30]
    )


def test_level_that_resembles_a_missing_marker_scores_alone(fitted_job):
    frame = make_categorical_customers()
    mask = frame.plan == "None"
    assert_allclose(score_rows(fitted_job, frame[mask]), fitted_job.read_table("assignments").log_density[mask])


def test_reformatted_columns_pass_gates_of_next_run(job):
    settings = {"k": 3, "columns": {"joined": "date"}}
    job.run(make_categorical_customers().astype({"member": bool}), **settings)
    expected = job.read_segments()
    outcome = job.run(reformat_columns(make_categorical_customers()).astype({"member": int}), **settings)
    assert (outcome.record.status, outcome.record.origin) == ("published", "incumbent")
    assert job.read_segments().equals(expected)


def test_mlflow_model_reproduces_assignments_from_csv(fitted_job, tmp_path):
    save_pyfunc(fitted_job.outcome.record, fitted_job.outcome.folder, tmp_path / "model")
    model = mlflow.pyfunc.load_model(tmp_path / "model")
    path = tmp_path / "customers.csv"
    make_categorical_customers().to_csv(path, index=False)
    expected = fitted_job.read_table("assignments").log_density
    assert_allclose(model.predict(pd.read_csv(path)).log_density, expected)
    assert_allclose(model.predict(pd.read_csv(path, dtype=str, keep_default_na=False)).log_density, expected)

    renamed = make_categorical_customers().assign(store="closed")
    with pytest.raises(ValueError, match='"store": 100% of the values are unknown'):
        model.predict(renamed)
    assert len(model.predict(renamed, {"accept_change": True})) == len(renamed)
