import json
import shutil
from datetime import UTC, date, datetime

import pytest

from emcore.base.exceptions import InputError
from tasks.storage.json_record import FORMAT_VERSION
from tasks.storage.run_record import InputRecord, RunRecord
from tasks.storage.run_store import RunStore, generate_run_id


@pytest.fixture
def store(tmp_path):
    return RunStore(tmp_path / "out")


def commit_run(store, name, day, status="published", highest_segment_id=0):
    as_of = date(2024, 5, day)
    with store.acquire_lock():
        run = RunRecord(
            run_id=name,
            sequence=max((run.sequence for run in store.list_runs()), default=0) + 1,
            status=status,
            as_of=as_of,
            started_at=datetime.now(UTC),
            input=InputRecord(name="t", fingerprint=name, since=as_of),
            rows=1,
            highest_segment=max(highest_segment_id, store.get_highest_segment_id()),
        )
        store.commit_run(run, store.create_staging_directory(name))


def read_latest_run_id(store):
    return RunRecord.read_file(store.root / "latest" / "run.json").run_id


def roll_back(store, name=None):
    with store.acquire_lock():
        store.roll_back(name)


def test_backfills_trials_and_held_back_runs_do_not_become_latest(store):
    commit_run(store, "a", 5)
    commit_run(store, "b", 5)
    for name, day, status in [("backfill", 2, "published"), ("trial", 9, "trial"), ("bad", 9, "held_back")]:
        commit_run(store, name, day, status)
    assert read_latest_run_id(store) == "b"
    parents = [store.find_parent(date(2024, 5, day)) for day in (1, 3, 9)]
    assert [run and run.run_id for run in parents] == [None, "backfill", "b"]


def test_rollback_withdraws_and_restores_runs(store):
    for day, name in enumerate("abc", 1):
        commit_run(store, name, day)
    roll_back(store)
    assert read_latest_run_id(store) == store.find_parent(date(2024, 5, 9)).run_id == "b"
    roll_back(store)
    with pytest.raises(InputError, match="comes before"):
        roll_back(store)
    roll_back(store, "c")
    assert (read_latest_run_id(store), store.list_withdrawn()) == ("c", ("b",))


def test_rollback_rejects_unpublished_run(store):
    commit_run(store, "a", 1)
    commit_run(store, "b", 2, "held_back")
    with pytest.raises(InputError, match="never published"):
        roll_back(store, "b")


def test_retention_keeps_latest_run_and_highest_segment_id(store):
    commit_run(store, "a", 8, highest_segment_id=3)
    commit_run(store, "b", 9, highest_segment_id=6)
    roll_back(store)
    for name, status in [("backfill", "published"), ("t1", "trial"), ("t2", "trial"), ("t3", "trial")]:
        commit_run(store, name, 1, status)
    with store.acquire_lock():
        store.prune_runs(1, {"t1"})
    assert [run.run_id for run in store.list_runs()] == ["a", "backfill", "t1", "t3"]
    assert (read_latest_run_id(store), store.get_highest_segment_id()) == ("a", 6)


def test_store_recreates_latest_symlink_in_copied_directory(store, tmp_path):
    commit_run(store, "a", 1)
    copy = RunStore(shutil.copytree(store.root, tmp_path / "copy"))
    commit_run(copy, "b", 2)
    assert read_latest_run_id(copy) == "b"


@pytest.mark.parametrize("target", ["release", "runs/experiment", "absent"])
def test_user_symlink_named_latest_is_not_replaced(store, target):
    for name in ("release", "runs/experiment"):
        (store.root / name).mkdir(parents=True)
    (store.root / "latest").symlink_to(target)
    with pytest.raises(InputError, match="not written by emseg"):
        commit_run(store, "a", 1)
    assert str((store.root / "latest").readlink()) == target


@pytest.mark.parametrize("name", [".lock", "latest", "withdrawn.json"])
def test_user_file_with_reserved_name_is_not_replaced(store, name):
    store.root.mkdir()
    (store.root / name).write_text("{}")
    with pytest.raises(InputError, match="not written by emseg"):
        commit_run(store, "a", 1)
    assert (store.root / name).read_text() == "{}"


def test_cleanup_and_retention_remove_only_generated_files(store):
    commit_run(store, "a", 1)
    shutil.copytree(store.get_run_directory("a"), store.get_run_directory("backup"))
    stale_directory = store.root / ".staging" / generate_run_id()
    for directory in (stale_directory, store.get_run_directory("experiment")):
        directory.mkdir(parents=True)
    user_files = [store.root / ".staging/notes.txt", store.get_run_directory("experiment") / "run.json"]
    for path in user_files:
        path.write_text("{}")
    commit_run(store, "b", 2)
    with store.acquire_lock():
        store.prune_runs(1)
    assert sorted(path.name for path in store.root.glob("runs/*")) == ["b", "backup", "experiment"]
    assert all(path.exists() for path in user_files)
    assert not stale_directory.exists()


def test_user_directory_named_latest_is_not_replaced(store):
    (store.root / "latest").mkdir(parents=True)
    (store.root / "latest" / "mine.txt").touch()
    with pytest.raises(InputError, match="not written by emseg"):
        commit_run(store, "a", 1)
    assert (store.root / "latest" / "mine.txt").exists()


@pytest.mark.parametrize(
    ("text", "message"), [(json.dumps({"format_version": FORMAT_VERSION + 1}), "Upgrade emseg"), ("{", "damaged")]
)
def test_unreadable_latest_record_is_rejected(store, text, message):
    run_id = generate_run_id()
    commit_run(store, run_id, 1)
    (store.get_run_directory(run_id) / "run.json").write_text(text)
    with pytest.raises(InputError, match=message):
        commit_run(store, "b", 2)
