"""`emseg export`: selection, input columns, the control group, and the files that it must not replace."""

import hashlib
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from emcore.base.exceptions import InputError
from flows import export_list
from flows.cli import main
from tasks.campaigns import export, input_columns
from tasks.config.input import InputSettings
from tasks.dataset import id_queries
from tasks.infrastructure.scratch_database import open_scratch_database
from tasks.storage import table_writer
from tests.fixtures.make_format_1 import FIXTURE_DIRECTORY
from tests.pipeline_helpers import Job, make_customers, make_orders

NAMES = {1: "Small, steady", 2: "=VIP"}


def make_contacts(ids):
    return pd.DataFrame({"id": ids, "email": [f"{customer_id}@example.org" for customer_id in ids]})


def export_frame(job, **options):
    result = export_list(job.out.parent / "list.parquet", out=job.out, **options)
    return pd.read_parquet(result.path).set_index(result.run.id_column or "row"), result.warnings


@pytest.fixture(autouse=True)
def _read_small_batches(monkeypatch):
    monkeypatch.setattr(id_queries, "READ_BATCH_SIZE", 200)


@pytest.fixture(scope="module")
def three_nights(tmp_path_factory, first_run):
    """On the second night 0-0 moves. On the third, 0-1 moves, 0-2 is deleted, and the rows are reversed."""
    job = Job(tmp_path_factory.mktemp("three_nights"))
    shutil.copytree(first_run.out, job.out, symlinks=True)
    customers = make_customers()
    customers.loc[0, "spend"] = 29
    customers.loc[0, "tenure"] = 22
    job.run(customers, k=3)
    customers.loc[1, "visits"] = 30
    customers = customers.drop(index=2)[::-1]
    job.run(
        customers.assign(id=customers.id.replace("1-0", "1-new")), k=3, as_of="2024-05-03", names=NAMES, group_count=2
    )
    return job


@pytest.mark.parametrize("selectors", [[1, 2], "1,2", ["small, STEADY", "=VIP"]], ids=str)
def test_segments_are_selected_by_id_or_name(three_nights, selectors):
    expected = three_nights.read_table("assignments").query("segment <= 2").set_index("id")
    actual, _ = export_frame(three_nights, segments=selectors)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_segments_are_selected_by_group(three_nights):
    expected = three_nights.read_table("assignments").query("segment_group == 2")
    assert export_frame(three_nights, groups=expected.segment_group_name.iloc[0])[0].index.tolist() == list(expected.id)


def test_min_confidence_is_inclusive(three_nights):
    confidence = three_nights.read_table("assignments").set_index("id").confidence
    threshold = confidence.nsmallest(2).max()
    assert set(export_frame(three_nights, min_confidence=threshold)[0].index) == set(confidence.index) - {
        confidence.idxmin()
    }


@pytest.mark.parametrize(
    ("options", "expected_ids"),
    [
        ({"entered": 3}, {"0-1"}),
        ({"entered": 2}, {"1-new"}),
        ({"left": 1}, {"0-1"}),
        ({"left": 2}, set()),
        ({"left": 1, "since": "2024-05-01"}, {"0-0", "0-1"}),
        ({"left": 1, "entered": 2, "since": "2024-05-01"}, {"0-0"}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),  # the order of a set varies by process
)
def test_entered_and_left(three_nights, options, expected_ids):
    actual, _ = export_frame(three_nights, **options)
    assert set(actual.index) == expected_ids
    assert (actual.previous_segment != actual.segment).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segments": 9}, 'no segment "9". There are: 1 "'),
        ({"groups": 1}, "no `group_count`"),
        ({"entered": 1}, "has none"),
        ({"left": 1, "since": "2024-04-01"}, "No published run"),
        ({"control": 10}, 'Option "control"'),
        ({"omit_control": True}, "requires --control"),
        ({"columns": "spent"}, 'Did you mean "spend"'),
    ],
    ids=str,
)
def test_invalid_option_writes_nothing(first_run, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export_list(tmp_path / "list.csv", out=first_run.out, **options)
    assert not list(tmp_path.iterdir())


def test_control_group_depends_only_on_id_share_and_seed(three_nights):
    def get_control(**options):
        return export_frame(three_nights, control=0.2, **options)[0].control

    control = get_control()
    assert control.tolist() == [
        hashlib.sha256(f"0:{key}".encode()).hexdigest()[:8] <= "33333333" for key in control.index
    ]
    other_night = get_control(run=three_nights.store.list_runs()[0].run_id, segments=3)
    assert other_night.equals(control[other_night.index])
    assert not get_control(control_seed="spring").equals(control)
    treated, _ = export_frame(three_nights, control=0.2, omit_control=True)
    assert treated.index.equals(control.index[~control])


def test_columns_follow_ids_in_a_changed_input(published):
    contacts = make_contacts(make_customers().id).assign(segment="own")
    conflicting = pd.DataFrame({"id": ["0-1", None], "email": ["other@example.org"] * 2, "segment": "own"})
    pd.concat([contacts[1:], conflicting, contacts[2:3]]).sample(frac=1, random_state=0).to_parquet(published.input)
    actual, warnings = export_frame(published, columns="EMAIL,segment,id", input=published.input)
    assert actual.columns[:3].tolist() == ["email", "segment (input)", "segment"]
    assert actual.email[:2].isna().all()
    assert actual.email[2:].tolist() == contacts.email[2:].tolist()
    assert [warning.split(" input.parquet")[0] for warning in warnings] == [
        "1 of 540 customers are not in",
        "1 of 540 customers have rows with different values in",
    ]


def test_join_option_precedes_the_tables_of_the_run(job, tmp_path):
    pd.DataFrame({"id": range(300), "consent": "yes", "city": "Oslo"}).to_parquet(tmp_path / "accounts.parquet")
    job.run(make_orders(), date="day", amount="paid", k=2, join=tmp_path / "accounts.parquet", profile="consent")
    pd.DataFrame({"key": range(300), "consent": "no"}).to_parquet(tmp_path / "consents.parquet")
    actual, _ = export_frame(job, join=tmp_path / "consents.parquet", join_id="key", columns="consent,city")
    assert (set(actual.consent), set(actual.city)) == ({"no"}, {"Oslo"})


def test_config_supplies_memory_and_does_not_reorder_the_tables(first_run, tmp_path, monkeypatch):
    make_customers().assign(spend=-1).to_parquet(tmp_path / "accounts.parquet")
    (tmp_path / "job.yaml").write_text(f"{{out: {first_run.out}, join: accounts.parquet, memory: 40GB}}")
    memory_limits = []

    def open_database(memory_bytes):
        memory_limits.append(memory_bytes)
        return open_scratch_database(memory_bytes)

    monkeypatch.setattr(input_columns, "open_scratch_database", open_database)
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--config", "job.yaml", "--columns", "spend", "--to", "list.parquet"]) == 0
    assert pd.read_parquet("list.parquet").spend.tolist() == make_customers().spend.tolist()
    assert memory_limits == [InputSettings(memory="40GB").memory_budget_bytes]


def test_table_with_other_ids_is_rejected(first_run, tmp_path):
    make_contacts(range(600)).to_csv(tmp_path / "contacts.csv", index=False)
    with pytest.raises(InputError, match="No customer of the list"):
        export_list(tmp_path / "list.csv", out=first_run.out, join=tmp_path / "contacts.csv", columns="email")


def test_columns_come_from_a_database(three_nights, tmp_path):
    with closing(sqlite3.connect(tmp_path / "crm.db")) as connection:
        make_contacts(sorted(three_nights.read_segments().index)).to_sql("contacts", connection)
    url = f"sqlite:///{tmp_path}/crm.db"
    actual, _ = export_frame(three_nights, input=url, query="SELECT * FROM contacts", columns="email", segments=2)
    assert actual.email.tolist() == [f"{customer_id}@example.org" for customer_id in actual.index]


def test_redacted_database_url_is_needed_only_for_columns(published):
    run = published.store.find_run()
    settings = run.settings | {"input": "postgresql://user:***@localhost/crm", "query": "SELECT 1"}
    run.replace(settings=settings).write_file(published.out / "latest/run.json")
    assert len(export_frame(published)[0]) == run.rows
    with pytest.raises(InputError, match=r"redacted.*--input"):
        export_frame(published, columns="email")


def test_relative_input_of_a_moved_project_must_be_unchanged(published, monkeypatch):
    run = published.store.find_run()
    input_record = run.input.replace(working_directory=str(published.out / "moved"))
    run = run.replace(input=input_record, settings=run.settings | {"input": published.input.name})
    run.write_file(published.out / "latest/run.json")
    monkeypatch.chdir(published.input.parent)
    assert export_frame(published, columns="spend")[0].spend.tolist() == make_customers().spend.tolist()
    make_customers(seed=1).to_parquet(published.input)
    with pytest.raises(InputError, match="no longer exists"):
        export_frame(published, columns="spend")


def test_typed_columns_keep_their_types_in_partitioned_and_empty_lists(published):
    path = (published.out / "latest/assignments.parquet").resolve()
    ids = pa.array([UUID(int=2**127 + index).bytes for index in range(540)], pa.uuid())
    assignments = pq.read_table(path).set_column(0, "id", ids)
    path.unlink()
    path.mkdir()
    for start in (0, 300):
        pq.write_table(assignments[start : start + 300], path / f"part-{start:012}.parquet")
    values = pa.table(
        {
            "points": pa.array(range(540), pa.int16()),
            "seen": pa.array(range(540), pa.timestamp("s", "Asia/Tokyo")).cast(pa.timestamp("ms", "Asia/Tokyo")),
            "balance": [Decimal(index) / 4 for index in range(540)],
            "opted_in": [True, None, False] * 180,
        }
    )
    text_ids = pa.array([str(value).upper() for value in ids.to_pylist()])
    pq.write_table(values.append_column("id", text_ids)[::-1], published.input)
    options = {"out": published.out, "input": published.input, "columns": values.column_names}
    actual = pq.read_table(export_list(published.out / "list.parquet", **options).path)
    assert actual.select(values.column_names).equals(values)

    pq.write_table(assignments[:300].set_column(4, "confidence", pa.repeat(0.5, 300)), path / f"part-{0:012}.parquet")
    for name in ("list.csv", "list.xlsx", "list.parquet"):
        assert export_list(published.out / name, **options, segments=1, min_confidence=0.9, control=0.1).row_count == 0
    assert pd.read_csv(published.out / "list.csv").columns[1:6].tolist() == [*values.column_names, "control"]


def test_values_are_kept_as_written(three_nights, tmp_path, capsys):
    ids = three_nights.read_segments().index
    contacts = pd.DataFrame({"key": ids, "zip": "01234", "phone": "+447700900123", "country": "NA", "paid": "12.50"})
    contacts.to_csv(tmp_path / "contacts.csv", index=False)
    flags = f"--out {three_nights.out} --join {tmp_path}/contacts.csv --join-id key --columns zip,phone,country,paid"
    for name in ("list.csv", "list-{as_of}.xlsx"):
        assert main(["export", *flags.split(), "--segment", "2", "--to", str(tmp_path / name)]) == 0
    assert "Wrote 181 customers" in capsys.readouterr().out
    text = pd.read_csv(tmp_path / "list.csv", dtype=str, na_filter=False)
    sheet = pd.read_excel(tmp_path / "list-2024-05-03.xlsx", dtype=object, na_filter=False, engine="calamine")
    assert text.iloc[0, 1:7].tolist() == ["01234", "+447700900123", "NA", "12.50", "2", "'=VIP"]
    assert sheet.iloc[0, 1:7].tolist() == ["01234", "+447700900123", "NA", 12.5, 2, "=VIP"]


def test_order_log_supplies_features_joined_columns_and_latest_values(job, tmp_path, monkeypatch):
    orders = make_orders().assign(shop="north")
    orders["phone"] = "tel " + orders.id.astype(str) + " " + orders.day.astype(str)
    expected_phones = orders.groupby("id").phone.last()
    # Another shop has the same ids for other customers, and a later order may have no phone number.
    last_orders = orders.drop_duplicates("id").assign(day=orders.day.max() + pd.Timedelta(days=1))
    orders = pd.concat([last_orders.assign(shop="south", phone="other"), last_orders.assign(phone=""), orders[::-1]])
    make_contacts(range(300)).astype(str).to_csv(tmp_path / "contacts.csv", index=False)
    monkeypatch.chdir(tmp_path)
    job.run(orders, date="day", amount="paid", k=2, join="contacts.csv", filter={"shop": {"one_of": ["north"]}})
    monkeypatch.chdir(job.out)

    actual, warnings = export_frame(job, columns="phone,email,monetary")
    assert not warnings
    assert actual.phone.to_dict() == expected_phones.to_dict()
    assert actual.email.tolist() == [f"{customer_id}@example.org" for customer_id in actual.index]
    assert actual.monetary.to_dict() == job.read_table("features").set_index("id").monetary.to_dict()

    orders[::-1].to_parquet(job.input)
    assert "has changed since the run" in export_frame(job, columns="phone")[1][0]
    orders.drop(columns="shop").to_parquet(job.input)
    with pytest.raises(InputError, match='"shop" is not in'):
        export_frame(job, columns="phone")
    orders.to_parquet(job.input, index=False)
    job.input.rename(tmp_path / "moved.parquet")
    assert export_frame(job, columns="email")[0].email.equals(actual.email)
    with pytest.raises(InputError, match="current location with --input"):
        export_frame(job, columns="phone")
    assert export_frame(job, columns="phone", input=tmp_path / "moved.parquet")[0].phone.equals(actual.phone)
    for name in ("moved.parquet", "contacts.csv"):
        with pytest.raises(InputError, match="is the input"):
            export_list(tmp_path / name, out=job.out)


def test_run_without_ids_is_joined_only_to_its_own_input(job):
    customers = make_customers()
    job.run(customers, id=None, exclude=["id"], k=2, filter={"spend": {"max": 25}})
    assert export_frame(job, columns="id")[0].id.to_dict() == customers.query("spend <= 25").id.to_dict()
    with pytest.raises(InputError, match="requires customer ids"):
        export_frame(job, control=0.1)
    customers[::-1].to_parquet(job.input)
    with pytest.raises(InputError, match="cannot be matched"):
        export_frame(job, columns="id")


def test_runs_of_any_output_directory_are_not_replaced(published, first_run):
    for path in (published.out / "latest/list.csv", first_run.out / "latest/assignments.parquet", first_run.input):
        with pytest.raises(InputError, match="another --to"):
            export_list(path, out=published.out, input=published.input)


def test_sheet_limit_applies_to_selected_rows_before_the_input_is_read(first_run, tmp_path, monkeypatch):
    monkeypatch.setattr(table_writer, "XLSX_MAX_ROWS", 300)
    assert export_list(tmp_path / "list.xlsx", out=first_run.out, segments=1).row_count == 240
    with pytest.raises(InputError, match="cannot hold 540 rows"):
        export_list(tmp_path / "list.xlsx", out=first_run.out, columns="email", input="absent.csv")


def test_concurrent_rollback_or_deletion_gives_no_mixed_list(three_nights, job, monkeypatch):
    shutil.copytree(three_nights.out, job.out, symlinks=True)
    latest_id = job.store.find_run().run_id
    # This function is called between the pass that selects the rows and the pass that writes them.
    monkeypatch.setattr(export, "check_row_count", lambda *_: main(["rollback", "--out", str(job.out)]))
    actual, warnings = export_frame(job)
    assert (set(actual.run_id), warnings) == ({latest_id}, (f"A rollback has withdrawn run {latest_id}.",))

    monkeypatch.setattr(export, "check_row_count", lambda *_: shutil.rmtree((job.out / "latest").resolve()))
    with pytest.raises(InputError, match="was deleted"):
        export_frame(job)
    assert set(pd.read_parquet(job.out.parent / "list.parquet").run_id) == {latest_id}


@pytest.mark.parametrize(("name", "column"), [("table", "plan"), ("order_log", "monetary"), ("order_log", "day")])
def test_format_1_run_is_exported(job, name, column):
    shutil.copytree(FIXTURE_DIRECTORY / name / "runs", job.out / "runs")
    actual, _ = export_frame(job, columns=column, input=FIXTURE_DIRECTORY / name / "input.parquet", control=0.5)
    assert len(actual) == actual[column].count() == job.store.find_run().rows


def test_export_imports_no_model_or_pipeline_library(first_run, tmp_path):
    arguments = ["export", "--out", str(first_run.out), "--to", str(tmp_path / "list.xlsx"), "--columns", "spend"]
    script = f"import sys, flows.cli; assert not flows.cli.main({arguments}); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"scipy.stats", "sklearn", "prefect", "mlflow", "matplotlib"} & set(modules)
