"""No command destroys a user's file, and an output directory recovers from damage."""

import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest
import yaml

from flows.cli import main
from tasks.settings import Settings
from tasks.storage import table_writer
from tests.pipeline_helpers import FAST_SETTINGS, make_customers

RUN_COMMAND = "run input.parquet --config fast.yaml --direct"


@pytest.fixture
def run_cli(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("fast.yaml").write_text(yaml.safe_dump(FAST_SETTINGS | {"id": "id", "k": 3}))

    def run_command(line):
        exit_status = main(line.split())
        return exit_status, "".join(capsys.readouterr())

    return run_command


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("arguments", "output_name"),
    [
        ("exports", "exports/customers.parquet"),
        ("exports/*.parquet", "exports/customers.parquet"),
        ("file://{cwd}/exports/customers.parquet", "exports/customers.parquet"),
        ("~/exports/customers.parquet", "exports/customers.parquet"),
        ("exports/customers.parquet", "~/exports/customers.parquet"),
        ("exports/customers.parquet", "new/../exports/customers.parquet"),
        ("exports", "symlink.parquet"),
        ("exports", "hardlink.parquet"),
        ("symlink.parquet", "exports/customers.parquet"),
        ("exports", "exports/new.csv"),
        ("exports/**/*.parquet", "exports/new/new.parquet"),
        ("sqlite:///database.csv --query select*from(customers)", "database.csv"),
        ("exports --config config.csv", "config.csv"),
        ("exports --set suite=config.csv", "config.csv"),
        ("exports", "scores.json"),
    ],
)
def test_score_rejects_an_unsafe_output_path(run_cli, published, tmp_path, arguments, output_name):
    Path("exports").mkdir()
    shutil.copy(published.input, "exports/customers.parquet")
    Path("symlink.parquet").symlink_to("exports/customers.parquet")
    Path("hardlink.parquet").hardlink_to("exports/customers.parquet")
    Path("config.csv").write_text("{}")
    with closing(sqlite3.connect("database.csv")) as connection:
        make_customers().to_sql("customers", connection, index=False)

    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    expected = read_files()
    exit_status, output = run_cli(f"score {arguments.format(cwd=tmp_path)} --to {output_name} --direct")
    assert (exit_status, Path(output_name).name in output) == (2, True), output
    assert read_files() == expected


def test_tracking_never_writes_to_the_input_database(run_cli):
    with closing(sqlite3.connect("shop.db")) as connection:
        make_customers().to_sql("customers", connection, index=False)
    url = "sqlite:///shop.db"
    exit_status, output = run_cli(f"run {url} --query select*from(customers) --set tracking_uri={url} --direct")
    assert (exit_status, "is the input" in output) == (2, True), output


def test_the_extension_selects_the_format(run_cli, published, monkeypatch):
    for name in ("scores.csv", "scores.xlsx"):
        assert run_cli(f"score *.parquet --to {name} --direct")[0] == 0
    for actual in (pd.read_csv("scores.csv"), pd.read_excel("scores.xlsx", engine="calamine")):
        assert actual.set_index("id").segment.to_dict() == published.read_segments().to_dict()
    monkeypatch.setattr(table_writer, "XLSX_MAX_ROWS", 10)
    assert "cannot hold 540 rows" in run_cli("score input.parquet --to scores.xlsx --direct")[1]


@pytest.mark.parametrize(("location", "out"), [("exports", "exports"), ("exports/**/*.parquet", "exports/out")])
def test_output_inside_the_input_is_never_read(run_cli, location, out):
    Path("exports").mkdir()
    make_customers().to_parquet("exports/customers.parquet")
    for day in ("2024-05-01", "2024-05-02"):
        options = f"{location} --out {out} --as-of {day} --config fast.yaml --direct"
        exit_status, output = run_cli(f"run {options} --deliver-to exports/copy")
        assert (exit_status, "540 rows" in output) == (0, True), output
        assert "Scored 540 rows" in run_cli(f"score {options} --to {out}/scores/today.parquet")[1]


def test_a_future_as_of_is_rejected(run_cli, published):
    for command in (RUN_COMMAND, "score input.parquet --to scores.csv --direct", "init input.parquet"):
        exit_status, output = run_cli(f"{command} --as-of {date.today() + timedelta(days=3)}")
        assert (exit_status, "in the future" in output) == (2, True)
    Settings(as_of=(datetime.now(UTC) + timedelta(hours=14)).date()).check_as_of()


def test_a_stored_future_as_of_is_superseded(run_cli, published):
    path = published.out / "latest/run.json"
    expected = published.get_segments_by_group()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"as_of": "2162-03-03"}))
    assert run_cli("status")[0] == 4
    outcome = published.run(make_customers((120, 180, 240)))
    assert (outcome.is_latest, published.get_segments_by_group()) == (True, expected)
    assert run_cli("status")[0] == 0


@pytest.mark.parametrize("damage", [truncate_file, Path.unlink])
def test_a_damaged_file_is_named_and_rollback_recovers(run_cli, published, damage):
    directory = published.run(make_customers((240, 180, 120, 77))).folder
    for name in ("assignments.parquet", "chosen_on.arrow", "model.json", "profile.json", "run.json"):
        content = (directory / name).read_bytes()
        damage(directory / name)
        exit_status, output = run_cli(RUN_COMMAND)
        assert (exit_status, name in output, "emseg rollback" in output) == (2, True, True), output
        if name != "run.json":
            (directory / name).write_bytes(content)
    assert (run_cli("status")[0], run_cli("history")[0], run_cli("rollback")[0]) == (2, 0, 0)
    published.run(make_customers((240, 180, 120, 77)))
    assert published.get_segments_by_group()[3] == {5}


def test_moving_the_only_run_recovers_from_damage(run_cli, published):
    directory = (published.out / "latest").resolve()
    truncate_file(directory / "assignments.parquet")
    assert f"move out/runs/{directory.name} elsewhere" in run_cli("status")[1]
    directory.rename("damaged")
    assert run_cli(RUN_COMMAND)[0] == 0


def test_a_damaged_old_record_blocks_no_command(run_cli, published):
    path = (published.out / "latest/run.json").resolve()
    published.run(make_customers(seed=1))
    truncate_file(path)
    for command in ("status", "history", "score input.parquet --to scores.csv --direct", RUN_COMMAND):
        assert run_cli(command)[0] == 0
    assert path.parent.name in run_cli("history")[1]


def test_status_fails_without_the_latest_link(run_cli, published):
    (published.out / "latest").unlink()
    assert run_cli("status")[0] == 4
    assert published.run(as_of="2024-05-01").is_retry
    assert run_cli("status")[0] == 0
