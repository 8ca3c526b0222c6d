"""A real `dask scheduler` with two worker processes, on loopback."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

from emcore.base.exceptions import InputError
from emcore.training.data import TrainingData
from tasks.commands.explain_customer import explain_customer
from tasks.config.input import InputSettings
from tasks.dataset.id_queries import load_previous_segments
from tasks.infrastructure.dask_cluster import connect_cluster
from tasks.infrastructure.sockets import LOOPBACK_HOST, bind_loopback_socket
from tasks.ingestion import read_input
from tasks.outcome import HeldBack
from tests.pipeline_helpers import make_orders

distributed = pytest.importorskip("distributed", reason='needs pip install "emseg[dask]"')
psutil = pytest.importorskip("psutil")


def find_free_address():
    with bind_loopback_socket(0) as listener:
        return f"tcp://{LOOPBACK_HOST}:{listener.getsockname()[1]}"


@contextmanager
def start_dask_process(directory, *arguments):
    network_options = ["--host", LOOPBACK_HOST, "--no-dashboard", "--dashboard-address", f"{LOOPBACK_HOST}:0"]
    command = [Path(sys.executable).with_name("dask"), *arguments, *network_options]
    environment = os.environ | {"NUMBA_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(directory)}
    with subprocess.Popen(command, cwd=directory, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """The last two tests each kill a worker."""
    directory = tmp_path_factory.mktemp("dask")
    address = find_free_address()
    worker = ("worker", address, "--nthreads", "1", "--no-nanny")
    with (
        start_dask_process(directory, "scheduler", "--port", address.rpartition(":")[2]),
        start_dask_process(directory, *worker),
        start_dask_process(directory, *worker),
    ):
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address


def kill_busiest_worker(address):
    """Kill the worker that stores the most keys, and return those keys."""
    with connect_cluster(address) as cluster:
        keys_by_worker = cluster.client.has_what()
        busiest = max(keys_by_worker, key=lambda worker: len(keys_by_worker[worker]))
        psutil.Process(cluster.client.run(os.getpid)[busiest]).kill()
        return keys_by_worker[busiest]


def test_cluster_runs_with_rules_equal_streamed_local_runs(
    address, job, other_job, write_sorted_customers, assert_tables_equal, monkeypatch, capfd
):
    monkeypatch.chdir(job.input.parent)
    knowledge = {
        "rules": {"Big": {"members": {"spend": {"min": 24}}}},
        "known": "tier",
        "weight": "homes",
        "text": "note",
        "labels": "origin",
        "profile": ["bought", "channel"],
        "forecast": "1d",
    }
    for seed, fit_settings in enumerate([{}, {"exact_rows": 0}]):
        write_sorted_customers(
            job.input,
            seed,
            tier=lambda frame: frame.id.str.fullmatch("2-.*0").map({True: "Gold"}),
            origin=lambda frame: frame.id.str[0],
            bought=lambda frame: frame.index % 7,
            channel=lambda frame: (frame.index % 2).map({0: "web", 1: "store"}),
            homes=lambda frame: 1 + frame.index % 3,
            note=lambda frame: frame.id.str[0].map({"0": "late refund", "1": "cheap coupon", "2": "wedding gift"}),
        )
        settings = {"k": 3, "as_of": f"2024-05-0{1 + seed}", "tol": 1e-4, **knowledge, **fit_settings}
        job.run(**settings, memory="1MB")
        with monkeypatch.context() as driver:
            driver.setattr(
                "tasks.ingestion.schema_inference.iterate_normalized_batches",
                lambda _: pytest.fail("The driver read rows."),
            )
            driver.setattr("tasks.dataset.id_queries.read_batches", lambda *_: pytest.fail("The driver read ids."))
            directory = other_job.run(**settings, cluster=address, out="other/out").folder
        assert_tables_equal(
            job, other_job, "assignments", "memberships", "ambiguous", "segments", "business_rules", "keywords"
        )
        assert_tables_equal(job, other_job, "profiles", "outliers", "typical_rows", "labels", "comparisons")
    assert_tables_equal(job, other_job, "migrations", "drift")
    assert len(list((directory / "assignments.parquet").iterdir())) > 1
    assert "2-7" in explain_customer(directory, "2-7")
    assert "poorly aligned" not in capfd.readouterr().err  # Arrow's join prints this for buffers from the network


def test_validation_by_partition_fails_the_same_gates(address, job, other_job, write_sorted_customers, tmp_path):
    duplicate_ids = {f"2-{index}": f"0-{index}" for index in range(1, 8)}
    write_sorted_customers(job.input, id=lambda frame: frame.id.replace(duplicate_ids).mask(frame.index % 5_000 == 0))
    arguments_by_type = {
        "expect_column_values_to_be_between": {"column": "spend", "max_value": 24, "mostly": 0.99},
        "expect_column_values_to_not_be_null": {"column": "visits", "mostly": 0.9},
        "expect_column_mean_to_be_between": {"column": "spend", "max_value": 0},
    }
    expectations = [{"type": name, "kwargs": arguments} for name, arguments in arguments_by_type.items()]
    (suite := tmp_path / "suite.json").write_text(json.dumps({"name": "suite", "expectations": expectations}))
    with pytest.raises(HeldBack) as expected:
        job.run(suite=suite, log1p=["tenure"])
    with pytest.raises(HeldBack, match="7 duplicate ids") as actual:
        other_job.run(suite=suite, log1p=["tenure"], cluster=address)
    assert actual.value.gates == expected.value.gates
    assert [gate.name for gate in actual.value.gates].count("suite") == 2


def test_previous_segments_of_reordered_rows_stay_on_the_workers(address, job, write_sorted_customers, tmp_path):
    previous = write_sorted_customers(job.input).assign(segment=lambda frame: 1 + frame.index % 5)
    previous[500:].sample(frac=1, random_state=0).to_parquet(tmp_path / "assignments.parquet")
    with connect_cluster(address) as cluster:
        table = read_input(InputSettings(input=job.input, id="id"), cluster=cluster)
        segments = load_previous_segments(table, tmp_path / "assignments.parquet", "id", 5)
        actual = segments.take_rows(table, previous.index.to_numpy())
        assert actual.tolist() == previous.segment.mask(previous.index < 500, 0).tolist()
        assert segments.count_nonzero(table) == len(previous) - 500
        assert len(table.partitions) > 1
        assert all(isinstance(segments.get_handle(partition), distributed.Future) for partition in table.partitions)


def test_cluster_reads_files_with_different_columns_like_local_reader(address, tmp_path):
    texts = ["id,Spend,age,town\n1,2,30,A\n2,3,31,B\n", "id,Spend,age,town\n", "ID,spend,age\n3,4.5,32\n4,5,33\n"]
    for index, text in enumerate(texts):
        (tmp_path / f"{index}.csv").write_text(text)
    settings = InputSettings(input=tmp_path, id="id")
    with connect_cluster(address) as cluster:
        cluster_table, local_table = read_input(settings, cluster=cluster), read_input(settings)
        pd.testing.assert_frame_equal(cluster_table.sample_rows(9), local_table.sample_rows(9))
        assert (len(cluster_table.partitions), cluster_table.warnings, cluster_table.fingerprint) == (
            2,
            local_table.warnings,
            local_table.fingerprint,
        )

        (tmp_path / "0.csv").write_text("id\n")
        with pytest.raises(InputError, match="changed while"):
            cluster_table.sample_rows(9)


def test_order_log_warns_that_cluster_is_unused(address, tmp_path):
    make_orders().to_parquet(tmp_path / "log.parquet")
    with connect_cluster(address) as cluster:
        table = read_input(
            InputSettings(input=tmp_path / "log.parquet", id="id", date="day", amount="paid"), cluster=cluster
        )
    assert any("cluster was not used" in warning for warning in table.warnings)


def test_local_cluster_uses_tls_on_loopback(monkeypatch):
    monkeypatch.setattr("tasks.infrastructure.dask_cluster.get_thread_count", lambda: 1)
    with connect_cluster("local") as cluster:
        (worker,) = cluster.map(lambda _: os.getpid(), [[0]])
        sockets = [*psutil.Process().net_connections(), *psutil.Process(worker).net_connections()]
        assert worker != os.getpid()
        assert {connection.laddr.ip for connection in sockets if connection.status == psutil.CONN_LISTEN} == {
            LOOPBACK_HOST
        }
        assert cluster.client.scheduler.address.startswith("tls://")


def test_unimportable_main_module_is_reported(tmp_path, monkeypatch):
    (script := tmp_path / "nightly.py").write_text("import os; os._exit(1)")
    monkeypatch.setattr(sys.modules["__main__"], "__spec__", None)
    monkeypatch.setattr(sys.modules["__main__"], "__file__", str(script), raising=False)
    monkeypatch.setattr("tasks.infrastructure.dask_cluster.get_thread_count", lambda: 1)
    with pytest.raises(InputError, match="__main__"), connect_cluster("local"):
        pass


def test_missing_scheduler_and_missing_dask_are_reported(job, monkeypatch):
    config = pytest.importorskip("dask.config")
    with config.set({"distributed.comm.timeouts.connect": "0.2s"}), pytest.raises(InputError, match="no Dask sched"):
        job.run(cluster=find_free_address())
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match=r'pip install "emseg\[dask\]"'):
        job.run(cluster="local")


def test_worker_killed_during_fit_does_not_change_result(
    address, job, other_job, write_sorted_customers, assert_tables_equal, monkeypatch
):
    write_sorted_customers(job.input)
    job.run(k=3, outcome="tenure")
    compute_statistics = TrainingData.compute_statistics
    calls = []
    lost_keys = []

    def kill_worker_on_second_call(training_data, e_step):
        calls.append(e_step)
        if len(calls) == 2:
            lost_keys.extend(kill_busiest_worker(address))
        return compute_statistics(training_data, e_step)

    monkeypatch.setattr(TrainingData, "compute_statistics", kill_worker_on_second_call)
    other_job.run(k=3, outcome="tenure", cluster=address)
    assert any("encode_partition" in key for key in lost_keys)
    assert_tables_equal(job, other_job, "assignments")


def test_run_fails_when_all_workers_exit(address, monkeypatch):
    with connect_cluster(address) as cluster:
        for worker in cluster.client.run(os.getpid).values():
            psutil.Process(worker).kill()
        monkeypatch.setattr("tasks.infrastructure.dask_cluster.WORKER_TIMEOUT_SECONDS", 0.2)
        with pytest.raises(ConnectionError, match="no workers"):
            cluster.map(abs, [[1]])
