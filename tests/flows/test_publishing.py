"""Publishing is atomic under a full disk, a kill and concurrent runs."""

import errno
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest

from flows import pipeline
from tasks.storage.file_names import STAGING_DIRECTORY
from tasks.storage.run_record import RunRecord
from tests.pipeline_helpers import Job, make_customers

WRITE_FUNCTIONS = [
    (Path, "write_text"),
    (pq.ParquetWriter, "write_table"),
    (pd.DataFrame, "to_feather"),
    (os, "fsync"),
    (Path, "replace"),
    (os, "symlink"),
]
WRITING_STEPS = {"assign", "write_handoff", "report", "publish"}
NEW_CUSTOMERS = make_customers((250, 180, 120), seed=1)
LOCK_HOLDER_SCRIPT = """
import pathlib, sys, time
from tasks.storage.run_store import RunStore
with RunStore(pathlib.Path(sys.argv[1])).acquire_lock():
    print(flush=True)
    time.sleep(600)
"""


@contextmanager
def call_before_each_write(callback):
    def wrap_write(write):
        def write_after_callback(*args, **kwargs):
            callback()
            return write(*args, **kwargs)

        return write_after_callback

    with pytest.MonkeyPatch.context() as patch:
        for owner, name in WRITE_FUNCTIONS:
            patch.setattr(owner, name, wrap_write(getattr(owner, name)))
        yield


def create_caching_runner():
    """Return a step runner that caches the results of the steps that write nothing."""
    results = {}

    def run_step(name, function, /, *args, **kwargs):
        if name in WRITING_STEPS:
            return function(*args, **kwargs)
        if name not in results:
            results[name] = function(*args, **kwargs)
        return results[name]

    return run_step


def verify_latest_run(output_directory):
    """Assert that latest/ holds the complete files of a single run, and return its row count."""
    directory = output_directory / "latest"
    run = RunRecord.read_file(directory / "run.json")
    for path in directory.glob("*.parquet"):
        assert set(pq.read_table(path, columns=["run_id"])[0].unique().to_pylist()) <= {run.run_id}
    assert len(pd.read_parquet(directory / "assignments.parquet")) == run.rows
    assert all((directory / name).stat().st_size for name in ("model.json", "report.html", "segments.parquet"))
    return run.rows


def test_full_disk_at_any_write_leaves_latest_complete(published, first_run):
    settings = published.build_settings(NEW_CUSTOMERS)
    run_step = create_caching_runner()
    row_counts = set()
    for failing_index in itertools.count():
        write_indices = itertools.count()

        def simulate_full_disk(write_indices=write_indices, failing_index=failing_index):
            if next(write_indices) >= failing_index:
                raise OSError(errno.ENOSPC, "No space left on device")

        shutil.rmtree(published.out)
        shutil.copytree(first_run.out, published.out, symlinks=True)
        try:
            with call_before_each_write(simulate_full_disk):
                pipeline.segment(settings, run_step)
            break
        except OSError:
            row_counts.add(verify_latest_run(published.out))
            assert not (published.out / STAGING_DIRECTORY).exists()
    assert failing_index > 25
    assert row_counts == {540, 550}


def test_kill_at_any_write_leaves_latest_complete_and_next_run_succeeds(published, tmp_path):
    snapshots = []

    def take_snapshot():
        job = Job(tmp_path / str(len(snapshots)))
        job.out.parent.mkdir()
        subprocess.run(["cp", "-a", published.out, job.out], check=True)
        snapshots.append(job)

    settings = published.build_settings(NEW_CUSTOMERS)
    with call_before_each_write(take_snapshot):
        pipeline.segment(settings)
    assert {verify_latest_run(job.out) for job in snapshots} == {540, 550}
    for job in [snapshots[1], *snapshots[-6:]]:
        assert job.run(NEW_CUSTOMERS).is_latest
        assert (verify_latest_run(job.out), len(job.store.list_runs())) == (550, 2)


def test_lock_is_released_when_its_holder_is_killed(published):
    with subprocess.Popen([sys.executable, "-c", LOCK_HOLDER_SCRIPT, published.out], stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        holder.kill()
    assert published.run(NEW_CUSTOMERS).is_latest


def test_concurrent_runs_are_serialized(published, tmp_path):
    for seed in (1, 2):
        make_customers(seed=seed).to_parquet(tmp_path / f"{seed}.parquet")
    with ThreadPoolExecutor() as executor:
        list(executor.map(lambda seed: published.run(input=tmp_path / f"{seed}.parquet"), (1, 2)))
    first, second, third = published.store.list_runs()
    assert (second.parent, third.parent, verify_latest_run(published.out)) == (first.run_id, second.run_id, 540)
