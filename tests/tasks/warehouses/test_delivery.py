import json
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import psycopg
import pytest
import s3fs
import yaml

from emcore.base.exceptions import InputError
from tasks.infrastructure.errors import is_transient_error
from tasks.outcome import HeldBack
from tasks.publishing.delivery import deliver_runs
from tasks.settings import load_settings
from tests.docs_helpers import ROOT, run_python_examples
from tests.pipeline_helpers import make_customers
from tests.server_helpers import find_files_containing
from tests.warehouse_helpers import PASSWORD

ACCESS_DENIED = 403, "AccessDenied"


def read_pointer(s3):
    return json.loads(s3.files.cat_file(f"{s3.url}/latest.json"))


def list_complete_runs(s3):
    return {path.split("/")[-2] for path in s3.files.glob(f"{s3.url}/runs/*/run.json")}


def fail_uploads(suffix, response=ACCESS_DENIED):
    return lambda method, path: response if method == "PUT" and path.endswith(suffix) else None


@pytest.fixture
def delivered(published, s3, emseg):
    """Return a job whose first run is published and delivered."""
    assert emseg("deliver", "--deliver-to", s3.url)[0] == 0
    s3.reset()
    return published


def test_run_is_copied_and_pointer_is_written_last(published, s3):
    outcome = published.run(deliver_to=s3.url)
    assert [path.rpartition("/")[2] for path in s3.get_put_paths()[-2:]] == ["run.json", "latest.json"]
    latest = read_pointer(s3)
    assert (latest["run_id"], latest["as_of"]) == (outcome.record.run_id, "2024-05-02")
    assert {"assignments.parquet", "model.json", "report.html"} < set(latest["files"])
    for name in latest["files"]:
        assert s3.files.cat_file(f"{s3.url}/{latest['path']}/{name}") == (outcome.folder / name).read_bytes()
    assert list_complete_runs(s3) == {outcome.record.run_id} and outcome.delivery_url == f"{s3.url}/latest.json"


def test_manual_example_reads_latest_run(published, s3):
    s3.files.mkdir("s3://reports")
    with published.store.acquire_lock():
        deliver_runs(published.store, "s3://reports/segments")
    assert run_python_examples(ROOT / "docs/warehouses.md")["assignments"].equals(published.read_table("assignments"))


def test_trials_and_held_back_runs_are_not_delivered(delivered, s3):
    delivered.run(trial=True, deliver_to=s3.url)
    with pytest.raises(HeldBack):
        delivered.run(make_customers().head(100), deliver_to=s3.url)
    assert not s3.requests


def test_backfill_is_copied_without_moving_pointer(delivered, s3):
    previous_pointer = read_pointer(s3)
    backfill = delivered.run(as_of="2024-04-01", deliver_to=s3.url).record.run_id
    assert read_pointer(s3) == previous_pointer and list_complete_runs(s3) == {previous_pointer["run_id"], backfill}


@pytest.mark.parametrize("suffix", ["segments.parquet", "run.json", "latest.json"])
def test_failed_copy_keeps_pointer_and_retry_completes(delivered, s3, monkeypatch, suffix):
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    previous_pointer = read_pointer(s3)
    s3.inject_error = fail_uploads(suffix, (503, "SlowDown"))
    with pytest.raises(OSError, match="emseg deliver") as raised:
        delivered.run(deliver_to=s3.url)
    current_run_id = delivered.store.get_latest().run_id
    assert (
        is_transient_error(raised.value)
        and read_pointer(s3) == previous_pointer
        and previous_pointer["run_id"] != current_run_id
    )
    assert (current_run_id in list_complete_runs(s3)) == (suffix == "latest.json")

    s3.reset()
    assert delivered.run(deliver_to=s3.url).is_retry
    assert read_pointer(s3)["run_id"] == current_run_id
    assert not any(path.endswith("assignments.parquet") for path in s3.get_put_paths())


def test_undelivered_runs_survive_retention_and_are_delivered_later(delivered, s3):
    s3.inject_error = fail_uploads(".parquet")
    for day in ("2024-05-02", "2024-05-03"):
        with pytest.raises(OSError, match="AccessDenied"):
            delivered.run(as_of=day, keep=1, deliver_to=s3.url)
    s3.reset()
    last = delivered.run(as_of="2024-05-04", keep=1, deliver_to=s3.url)
    assert len(list_complete_runs(s3)) == 4 and read_pointer(s3)["run_id"] == last.record.run_id


def test_rollback_moves_pointer_and_can_be_completed_later(delivered, s3, emseg):
    first = read_pointer(s3)
    second = delivered.run(deliver_to=s3.url).record.run_id
    s3.files.rm(f"{s3.url}/{first['path']}", recursive=True)  # as a lifecycle rule would
    s3.inject_error = fail_uploads("latest.json")
    status, output = emseg("rollback")
    assert (status, read_pointer(s3)["run_id"]) == (1, second) and "emseg deliver" in output
    s3.reset()
    assert emseg("deliver")[0] == 0
    assert read_pointer(s3) == first and first["run_id"] in list_complete_runs(s3)
    assert emseg("rollback", second)[0] == 0 and read_pointer(s3)["run_id"] == second


def test_another_output_directory_cannot_move_pointer(delivered, s3, tmp_path):
    with pytest.raises(InputError, match="another output directory"):
        delivered.run(out=tmp_path / "scratch", deliver_to=s3.url)
    assert not s3.get_put_paths()


def test_missing_bucket_is_not_created(published, s3, emseg):
    status, output = emseg("deliver", "--deliver-to", f"{s3.url}-typo/segments")
    assert status == 1 and "bucket does not exist" in output
    assert not s3.files.exists(f"{s3.url}-typo")


def test_partitioned_table_is_delivered_to_local_directory(published, tmp_path):
    table = published.out / "latest" / "assignments.parquet"
    single_file = table.rename(tmp_path / "single.parquet")
    table.mkdir()
    shutil.copy(single_file, table / "part-0.parquet")
    with published.store.acquire_lock():
        deliver_runs(published.store, str(tmp_path / "share"))
    latest = json.loads((tmp_path / "share" / "latest.json").read_text())
    assert len(pd.read_parquet(tmp_path / "share" / latest["path"] / "assignments.parquet")) == len(make_customers())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--deliver-to", "s4://bucket"], "cannot be delivered"),
        (["--deliver-to", "http://127.0.0.1/a"], "cannot be delivered"),
        (["--out", "s3://bucket/out"], "local path"),
        (["postgresql://ann:hunter 2@127.0.0.1/shop"], "Percent-encode"),
        (["postgresql://ann:a@hunter@127.0.0.1/shop"], "Percent-encode"),
        (["postgresql://ann:12/hunter@127.0.0.1/shop"], "Percent-encode"),
        (["mssql+pyodbc:///?odbc_connect=DRIVER={A B};PWD=hunter"], "Percent-encode"),
    ],
)
def test_invalid_url_is_rejected_before_any_work(emseg, tmp_path, flags, cause):
    status, output = emseg("run", *flags)
    assert status == 2 and cause in output and "hunter" not in output
    assert not (tmp_path / "out").exists()


def test_database_to_bucket_run_leaks_no_password(postgres, s3, emseg, tmp_path):
    with psycopg.connect(postgres) as database:
        database.execute("CREATE TABLE customers (spend numeric(9, 2), visits real, tenure float8, id text, day date)")
        with database.cursor().copy("COPY customers FROM STDIN") as copy:
            for row in make_customers().itertuples(index=False):
                copy.write_row((*row, "2024-05-01"))
    input_arguments = (
        postgres,
        "--query",
        "SELECT id, spend, visits, tenure FROM customers WHERE day <= '{as_of}' ORDER BY id",
    )
    run_arguments = *input_arguments, "--id", "id", "--as-of", "2024-05-01"
    results = [
        emseg("init", *input_arguments),
        emseg("run", *run_arguments, "--deliver-to", s3.url, "--set", "track=true"),
        emseg("run", *run_arguments, "--deliver-to", s3.url),
        emseg("score", *input_arguments, "--to", "scores.parquet"),
        emseg("explain", "0-1", "--input", postgres),
        emseg("explain", "0-1"),
    ]
    assert [status for status, _ in results] == [0, 0, 0, 0, 0, 2], results
    assert "{as_of}" in yaml.safe_load(results[0][1])["query"] and "Nothing to do" in results[2][1]

    copied = pd.read_parquet(f"{s3.url}/{read_pointer(s3)['path']}/assignments.parquet")
    assert copied.groupby(copied.id.str[0]).segment.agg(set).tolist() == [{1}, {2}, {3}]
    assert copied.segment.equals(pd.read_parquet("scores.parquet").segment)
    assert find_files_containing("analyst:***@", tmp_path / "out" / "mlflow")
    assert PASSWORD not in str(results) and not find_files_containing(PASSWORD, tmp_path)


def test_init_and_score_read_a_url(published, s3, emseg):
    s3.files.put_file(published.input, f"{s3.url}/2024-05-02/part.parquet")
    assert yaml.safe_load(emseg("init", f"{s3.url}/2024-05-02")[1])["id"] == "id"
    assert emseg("score", f"{s3.url}/{{as_of}}/*", "--as-of", "2024-05-02", "--to", "scores.parquet")[0] == 0
    assert pd.read_parquet("scores.parquet").segment.tolist() == published.read_segments().tolist()


def test_input_file_overrides_configured_database(emseg, tmp_path):
    with closing(sqlite3.connect("shop.db")) as database:
        make_customers().to_sql("customers", database, index=False)
    make_customers().to_csv("new.csv", index=False)
    (tmp_path / "c.yaml").write_text("input: sqlite:///shop.db\nquery: SELECT * FROM customers\nid: id\n")
    assert emseg("run", "--config", "c.yaml")[0] == 0
    assert load_settings(tmp_path / "c.yaml", {"input": "new.csv"}).query is None
    assert emseg("score", "new.csv", "--config", "c.yaml", "--to", "scores.parquet")[0] == 0
    assert emseg("explain", "0-1")[0] == emseg("explain", "0-1", "--input", "new.csv")[0] == 0
