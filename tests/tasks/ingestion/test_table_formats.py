import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.ingestion import read_input

ROWS = pa.table({"id": ["a", "b", "c"], "region": ["north", "New York", "north"], "spend": [1.5, 2.5, 3.5]})


@pytest.fixture
def delta_table(tmp_path):
    """A partitioned table from which customer "a" was deleted. The file that contains the customer remains."""
    write_deltalake(tmp_path / "table", ROWS, partition_by=["region"])
    DeltaTable(tmp_path / "table").delete("id = 'a'")
    return tmp_path / "table"


def test_delta_table_is_read_at_its_current_version(delta_table, collect_rows):
    frame = collect_rows(read_input(InputSettings(input=delta_table, id="id")))
    assert frame.sort_values("id").to_dict("list") == ROWS[1:].to_pydict()


def test_delta_table_has_a_stable_fingerprint(delta_table):
    for index in range(6):
        write_deltalake(delta_table, ROWS.set_column(0, "id", [[f"{index}{key}" for key in "abc"]]), mode="append")
    assert len({read_input(InputSettings(input=delta_table)).fingerprint for _ in range(4)}) == 1


@pytest.mark.parametrize("suffix", ["/..", "/**/*.parquet", "/region=north"])
def test_files_of_a_delta_table_are_rejected(delta_table, suffix):
    with pytest.raises(InputError, match="table is a Delta Lake table"):
        read_input(InputSettings(input=f"{delta_table}{suffix}"))


def test_corrupt_delta_log_is_rejected(delta_table):
    (delta_table / "_delta_log" / f"{2:020}.json").write_text(json.dumps({"add": 1}))
    with pytest.raises(InputError, match="cannot be read as a Delta Lake table"):
        read_input(InputSettings(input=delta_table))


def test_missing_delta_reader_names_the_extra(delta_table, monkeypatch):
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"emseg\[delta\]"):
        read_input(InputSettings(input=delta_table))


def test_other_inputs_do_not_import_the_delta_reader(tmp_path):
    pq.write_table(ROWS, tmp_path / "part.parquet")
    script = (
        "import sys; from tasks.config.input import InputSettings; from tasks.ingestion import read_input; "
        "print(read_input(InputSettings(input=sys.argv[1])).row_count, 'deltalake' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).split() == ["3", "False"]


@pytest.mark.parametrize("suffix", ["", "/data", "/data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ("metadata/v1.metadata.json", "Apache Iceberg"),
        (".hoodie/hoodie.properties", "Apache Hudi"),
        ("_temporary/0/part-1.parquet", "contains _temporary/"),
    ],
)
def test_unsupported_directory_is_rejected_by_name(tmp_path, marker, message, suffix):
    for name in (marker, "data/part-0.parquet"):
        (tmp_path / name).parent.mkdir(parents=True)
        pq.write_table(ROWS, tmp_path / name)
    with pytest.raises(InputError, match=message):
        read_input(InputSettings(input=f"{tmp_path}{suffix}"))
