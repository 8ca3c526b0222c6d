import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.ingestion import read_input

TABLE = b"id,spend\na,1.5\nb,2.5\n"
MANIFEST = b'{"entries": [\n{"url": "s3://bucket/export/region=north/0000_part_00"}\n]}'


def put_objects(s3, objects):
    for key, content in objects.items():
        s3.files.call_s3("put_object", Bucket=s3.url.removeprefix("s3://"), Key=key, Body=content)


@pytest.mark.parametrize(
    "extra_objects",
    [
        {"export": b""},
        {"export/": b""},
        {"export/region=north": b"", "export/region=north_$folder$": b""},
        {"export/manifest": MANIFEST, "export/customers_manifest": MANIFEST, "export/manifest.json": MANIFEST},
    ],
    ids=lambda objects: next(iter(objects)),
)
def test_markers_and_manifests_are_skipped(s3, extra_objects):
    put_objects(s3, {"export/region=north/0000_part_00": TABLE, **extra_objects})
    table = read_input(InputSettings(input=f"{s3.url}/export"))
    assert (table.columns, table.row_count, table.warnings) == (("id", "spend", "region"), 2, ())


def test_empty_object_is_rejected(s3, read_rows):
    put_objects(s3, {"export.csv": b""})
    with pytest.raises(InputError, match=r"export\.csv is empty"):
        read_rows(f"{s3.url}/export.csv")


@pytest.mark.parametrize("suffix", ["", "/*.csv"])
@pytest.mark.parametrize(
    ("marker", "message"),
    [("_temporary/0/part.csv", "_temporary/"), (".hoodie/a", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_unsupported_prefix_is_rejected_by_name(s3, read_rows, marker, message, suffix):
    put_objects(s3, {"export/part.csv": TABLE, f"export/{marker}": b"{}"})
    with pytest.raises(InputError, match=message):
        read_rows(f"{s3.url}/export{suffix}")


def test_delta_table_is_read_at_its_current_version(s3, read_rows, tmp_path):
    rows = pa.table({"id": ["a", "b", "c"], "region": ["north", "New York", "north"]})
    write_deltalake(tmp_path / "table", rows, partition_by=["region"])
    DeltaTable(tmp_path / "table").delete("id = 'a'")
    paths = [path for path in (tmp_path / "table").rglob("*") if path.is_file()]
    put_objects(s3, {str(path.relative_to(tmp_path)): path.read_bytes() for path in paths})
    assert read_rows(f"{s3.url}/table/").sort_values("id").to_dict("list") == rows[1:].to_pydict()
