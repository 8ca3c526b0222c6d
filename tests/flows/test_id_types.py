"""An id keeps its Arrow type from the input to every output, and keeps its history."""

from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tasks.commands.explain_customer import explain_customer
from tasks.dataset.id_normalization import format_ids
from tasks.dataset.id_queries import count_segment_pairs
from tasks.ingestion import read_input
from tasks.storage.parquet import RunMetadata, write_table
from tasks.storage.table_writer import open_table_writer
from tests.pipeline_helpers import make_customers, make_orders

ID_BUILDERS = {
    # The digit count grows, so a type that is inferred from the values differs between batches.
    "decimal": lambda numbers: pa.array([Decimal(number + 1) ** 5 for number in numbers], pa.decimal128(38, 0)),
    "uuid": lambda numbers: pa.array([UUID(int=2**127 + number).bytes for number in numbers], pa.uuid()),
    "binary": lambda numbers: pa.array([b"\xff" + number.to_bytes(2) for number in numbers], pa.binary(3)),
    "int32": lambda numbers: pa.array([number + 1 for number in numbers], pa.int32()),
}


@pytest.fixture(autouse=True)
def use_small_batches(monkeypatch):
    monkeypatch.setattr("tasks.ingestion.source.BATCH_CELLS", 3_200)


def write_input(job, frame, ids):
    pq.write_table(pa.table(frame.drop(columns="id").reset_index(drop=True)).append_column("id", ids), job.input)


@pytest.mark.parametrize("type_name", ["decimal", "uuid"])
def test_every_output_has_the_id_type(job, type_name):
    frame = make_customers()
    ids = ID_BUILDERS[type_name](range(len(frame)))
    write_input(job, frame, ids)
    job.run(k=3, as_of="2024-05-01")
    directory = job.run(k=3).folder
    assert pq.read_table(directory / "assignments.parquet")["id"].combine_chunks().equals(ids)
    schemas = {path.stem: pq.read_schema(path) for path in directory.glob("*.parquet")}
    id_types = {name: schema.field("id").type for name, schema in schemas.items() if "id" in schema.names}
    assert id_types == dict.fromkeys(id_types, ids.type)
    assignments = job.read_table("assignments")
    assert assignments.previous_segment.tolist() == assignments.segment.tolist()
    assert f"is in segment {assignments.segment[5]}" in explain_customer(directory, format_ids(ids)[5].as_py())


@pytest.mark.parametrize("type_name", ID_BUILDERS)
def test_order_log_keeps_the_id_type(job, tmp_path, type_name):
    orders = make_orders()
    ids = ID_BUILDERS[type_name](orders.id.tolist())
    write_input(job, orders, pa.concat_arrays([ids[:-1], pa.nulls(1, ids.type)]))
    settings = job.build_settings(date="day", amount="paid")
    customers = pd.concat(read_input(settings).iterate_batches())
    write_table(tmp_path / "customers.parquet", customers, RunMetadata("run", settings.as_of))
    output_ids = pq.read_table(tmp_path / "customers.parquet")["id"]
    assert (output_ids.type, set(output_ids.to_pylist())) == (ids.type, set(ids.to_pylist()))


def test_long_ids_keep_their_history_as_floats(tmp_path):
    paths = [tmp_path / "integers.parquet", tmp_path / "floats.parquet"]
    for path, first_id in zip(paths, [123_456_789_000, 123_456_789_000.0], strict=True):
        pd.DataFrame({"id": [first_id + offset for offset in range(20)], "segment": 1}).to_parquet(path)
    assert count_segment_pairs(paths[0], "id", paths[1], "id") == [(1, 1, 20)]


def test_binary_ids_are_hexadecimal_in_a_csv(tmp_path):
    with open_table_writer(tmp_path / "scores.csv") as write_batch:
        write_batch(pa.table({"id": ID_BUILDERS["binary"]([1])}))
    assert pd.read_csv(tmp_path / "scores.csv").id.tolist() == ["0xff0001"]
