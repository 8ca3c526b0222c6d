"""Step names are public: they are keys of run.json, MLflow metrics and Prefect task names."""

from typing import get_args

from flows.cli.progress import STEP_LABELS
from flows.pipeline import JOBS
from flows.step_runner import StepName
from tests.pipeline_helpers import make_customers

TIMED_STEPS = [
    "read",
    "look_back",
    "validate",
    "prepare",
    "sweep",
    "final_fit",
    "trace_customers",
    "choose_model",
    "assign",
    "audit",
    "measure_change",
    "write_handoff",
    "write_history",
    "report",
    "open_run",
]


def record_step_names(job_name, settings):
    """Run a job, and return the names of its steps in order."""
    names = []

    def run_step(name, function, *args, **kwargs):
        names.append(name)
        return function(*args, **kwargs)

    JOBS[job_name](settings, run_step)
    return names


def test_segment_job_uses_public_step_names(published, tmp_path):
    settings = published.build_settings(make_customers(seed=1), deliver_to=str(tmp_path / "delivery"))
    assert record_step_names("segment", settings) == [*TIMED_STEPS, "publish", "log_runs", "deliver"]
    assert list(published.store.get_latest().timings) == TIMED_STEPS
    assert record_step_names("segment", settings) == ["read", "look_back", "log_runs", "deliver"]


def test_score_job_uses_public_step_names(published, tmp_path):
    settings = published.build_settings(to=tmp_path / "scores.parquet")
    assert record_step_names("score", settings) == ["read_like", "check_input", "write_scores"]


def test_every_step_has_progress_label():
    assert set(STEP_LABELS) == set(get_args(StepName))
