from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tasks.config.input import InputSettings
from tasks.ingestion.reader import read_input


def read_ids(path, **settings):
    table = read_input(InputSettings(input=str(path), id="id", **settings))
    return pa.array(next(iter(table.iterate_batches()))["id"])


def test_order_log_keeps_decimal256_ids(tmp_path):
    ids = pa.array([Decimal(number) for number in (0, 7, 7, 10**20)], pa.decimal256(76, 38))
    lines = pa.table({"id": ids, "order": ids, "amount": [1.5] * 4, "day": [date(2024, 1, 31)] * 4})
    pq.write_table(lines, tmp_path / "orders.parquet")
    actual = read_ids(tmp_path, order="order", amount="amount", date="day")
    assert (actual.type, sorted(actual.to_pylist())) == (ids.type, [0, 7, 10**20])


def test_signed_and_unsigned_ids_remain_exact(tmp_path):
    pq.write_table(pa.table({"id": [1, 2], "spend": [1.5, 2.5]}), tmp_path / "a.parquet")
    unsigned_ids = pa.array([2**63 + 1, 2**63 + 2], pa.uint64())
    pq.write_table(pa.table({"id": unsigned_ids, "spend": [1.5, 2.5]}), tmp_path / "b.parquet")
    assert read_ids(tmp_path).to_pylist() == ["1", "2", str(2**63 + 1), str(2**63 + 2)]
