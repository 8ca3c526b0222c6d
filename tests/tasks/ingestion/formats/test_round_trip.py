"""A seeded random table is written in each format, dialect and Arrow type, and read back with the same values."""

import bz2
import csv
import gzip
import io
import lzma
from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xlwt
from deltalake import write_deltalake

from tasks.config.input import InputSettings
from tasks.ingestion import read_input

ROW_COUNT = 30
TEXT_VALUES = ["web", "New York", "Zürich", "1 Main St, Oslo", "a;b", "a|b|c", 'a 5" disk', "O'Neil", "two\nlines"]
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress, partial(pa.compress, codec="zstd", asbytes=True)]


def generate_frame(rng):
    """Return a table with its columns in random order, and with missing values in some."""
    seconds = pd.to_timedelta(rng.integers(10**8, size=ROW_COUNT), unit="s")
    timestamps = (pd.Timestamp("2020-01-01") + seconds).as_unit("us")
    frame = pd.DataFrame(
        {
            "id": [f"C{index:03}" for index in range(ROW_COUNT)],
            "total spend": rng.normal(500, 2000, ROW_COUNT).round(2),
            "rating": rng.uniform(1, 5, ROW_COUNT).round(1),
            "visits": rng.integers(-5, 500, ROW_COUNT),
            "member": rng.random(ROW_COUNT) < 0.5,
            "created": timestamps,
            "joined": timestamps.normalize(),
            "phone": [f"+44 7700 {number}" for number in rng.integers(900000, 901000, ROW_COUNT)],
            "note": rng.choice(TEXT_VALUES, ROW_COUNT),
        }
    )
    for name in ("rating", "joined", "note"):
        frame[name] = frame[name].mask(rng.random(ROW_COUNT) < 0.2)
    return frame[rng.permutation(frame.columns)]


@pytest.fixture
def read_frame(collect_rows):
    return lambda path: collect_rows(read_input(InputSettings(input=path, id="id")))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("delimiter", ",;\t| ")
def test_delimited_text_round_trips(tmp_path, read_frame, delimiter, seed):
    rng = np.random.default_rng([seed, ord(delimiter)])
    frame = generate_frame(rng)
    text = frame.to_csv(
        index=False,
        sep=delimiter,
        decimal=rng.choice([".", ","]),
        na_rep=rng.choice(["NULL", "N/A"] if delimiter == " " else ["", "NULL"]),
        quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    title = rng.choice(["", "Customers, by city\n\n"])
    content = (title + text).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    (tmp_path / "t.csv").write_bytes(rng.choice(COMPRESSORS)(content))
    pd.testing.assert_frame_equal(read_frame(tmp_path / "t.csv"), frame)


def write_arrow_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write(table)


def write_xls(frame, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("customers")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm:ss")
    for row, cells in enumerate([frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell, date_style if isinstance(cell, pd.Timestamp) else xlwt.Style.default_style)
    book.save(str(path))


WRITERS = {
    "t.parquet": pd.DataFrame.to_parquet,
    "int96.parquet": partial(pd.DataFrame.to_parquet, use_deprecated_int96_timestamps=True, store_schema=False),
    "t.feather": pd.DataFrame.to_feather,
    "t.arrows": write_arrow_stream,
    "t.xlsx": partial(pd.DataFrame.to_excel, index=False, engine="xlsxwriter"),
    "t.ods": partial(pd.DataFrame.to_excel, index=False, engine="odf"),
    "t.xls": write_xls,
    "t.json": partial(pd.DataFrame.to_json, orient="records", date_format="iso"),
    "t.jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True, date_format="iso"),
    "delta": lambda frame, path: write_deltalake(path, pa.table(frame)),
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", WRITERS)
def test_typed_format_round_trips(tmp_path, read_frame, name, seed):
    frame = generate_frame(np.random.default_rng(seed))
    WRITERS[name](frame, tmp_path / name)
    pd.testing.assert_frame_equal(read_frame(tmp_path / name), frame)


@pytest.mark.parametrize("seed", range(3))
def test_space_aligned_text_round_trips(read_content, collect_rows, seed):
    frame = generate_frame(np.random.default_rng(seed)).drop(columns=["created", "phone", "note", "total spend"])
    buffer = io.StringIO()
    frame.to_string(buffer, index=False, decimal=".,"[seed % 2])
    pd.testing.assert_frame_equal(collect_rows(read_content(buffer.getvalue(), id="id")), frame)


def generate_typed_columns(rng):
    """Yield an array of each Arrow type, and the values that it is read as."""
    integers = rng.integers(128, size=ROW_COUNT).tolist()
    for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"):
        yield pa.array(integers, name), integers
    quarters = [value / 4 for value in integers]
    for dtype in (np.float16, np.float32, np.float64):
        yield pa.array(np.array(quarters, dtype)), quarters
    for decimal_type in (pa.decimal128(9, 2), pa.decimal256(50, 2)):
        yield pa.array(map(Decimal, quarters), decimal_type), quarters
    flags = [value % 2 == 0 for value in integers]
    yield pa.array(flags), flags
    texts = rng.choice(TEXT_VALUES, ROW_COUNT).tolist()
    for text_type in (pa.string(), pa.large_string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())):
        yield pa.array(texts, text_type), texts
    days = [pd.Timestamp("2024-01-01") + pd.Timedelta(days=value) for value in integers]
    for date_type in (pa.date32(), pa.date64()):
        yield pa.array([day.date() for day in days], date_type), days
    for unit in ("s", "ms", "us", "ns"):
        yield pa.array(days, pa.timestamp(unit)), days
        yield pa.array([day.tz_localize("Asia/Tokyo") for day in days], pa.timestamp(unit, "Asia/Tokyo")), days
        yield pa.array([pd.Timedelta(days=value) for value in quarters], pa.duration(unit)), quarters
    for list_type in (pa.list_(pa.int64()), pa.large_list(pa.int64()), pa.list_(pa.int64(), 2)):
        yield pa.array([[value, 1] for value in integers], list_type), [f"[{value}, 1]" for value in integers]


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.feather.write_feather], ids=["parquet", "feather"])
def test_arrow_types_round_trip(tmp_path, read_frame, write):
    rng = np.random.default_rng(0)
    arrays = {"id": pa.array(range(ROW_COUNT + 1))}
    expected = {}
    for array, values in generate_typed_columns(rng):
        arrays[str(array.type)] = pa.chunked_array([array, pa.nulls(1, array.type)])
        expected[str(array.type)] = values
    write(pa.table(arrays), tmp_path / "t")
    frame = read_frame(tmp_path / "t").drop(columns="id")
    assert frame[:-1].to_dict("list") == expected
    assert frame.iloc[-1].isna().all()
