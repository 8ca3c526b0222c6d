"""Output directories written by the released format open, score and continue."""

import json
import shutil

import pandas as pd
import pytest

import emcore
from emcore.base.exceptions import InputError
from flows import pipeline
from tasks.settings import Settings
from tests.fixtures.make_format_1 import COMMON_SETTINGS, FIXTURE_DIRECTORY, SETTINGS_BY_FIXTURE

PUBLISHED_FIXTURES = ["table", "order_log", "rules", "pca", "outcome"]


def install_fixture(job, name):
    """Copy a fixture into the job's output directory, and return its run directory."""
    shutil.copytree(FIXTURE_DIRECTORY / name / "runs", job.out / "runs")
    shutil.copy(FIXTURE_DIRECTORY / name / "input.parquet", job.input)
    (run_directory,) = job.out.glob("runs/*")
    return run_directory


def build_settings(job, name, **overrides):
    return Settings(**COMMON_SETTINGS | SETTINGS_BY_FIXTURE[name] | overrides, input=job.input, out=job.out)


@pytest.mark.parametrize("name", PUBLISHED_FIXTURES)
def test_format_1_model_reproduces_its_assignments(job, name, tmp_path):
    expected = pd.read_parquet(install_fixture(job, name) / "assignments.parquet").drop(columns="previous_segment")
    settings = build_settings(job, name, as_of="2024-05-01", to=tmp_path / "scores.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(pipeline.score(settings).path), expected)


@pytest.mark.parametrize("name", PUBLISHED_FIXTURES)
def test_format_1_run_is_continued(job, name):
    run_directory = install_fixture(job, name)
    stored_segments = json.loads((run_directory / "run.json").read_bytes())["segments"]
    record = pipeline.segment(build_settings(job, name, as_of="2024-05-02")).record
    assert (record.parent, record.origin) == (run_directory.name, "incumbent")
    assert record.metrics["moved_share"] <= 0.01
    assert not any("rules and known members" in warning for warning in record.warnings)
    assert [segment.name for segment in record.segments] == [segment["name"] for segment in stored_segments]


@pytest.mark.parametrize(("name", "text"), [("not_converged", "did not converge"), ("rules", "make 4 segments")])
def test_format_1_model_keeps_its_warnings(name, text):
    (path,) = FIXTURE_DIRECTORY.glob(f"{name}/runs/*/model.json")
    model = emcore.load(path)
    assert any(text in warning for warning in model.warnings_)


@pytest.mark.parametrize("file_name", ["run.json", "model.json", "profile.json"])
def test_newer_format_is_rejected(job, file_name):
    path = install_fixture(job, "table") / file_name
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"format_version": 99}))
    with pytest.raises(InputError, match="99"):
        job.run(k=3)
