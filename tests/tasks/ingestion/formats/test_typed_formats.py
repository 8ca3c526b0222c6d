import gzip
import json
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
import xlwt

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.ingestion import read_input

FRAME = pd.DataFrame(
    {
        "id": ["001", "002", "003"],
        "spend": [1.234, None, 2.345],
        "visits": [3, 12, 1],
        "member": [True, False, True],
        "joined": pd.to_datetime(["2024-01-31 00:00", "2023-11-02 09:30", "2024-02-01 00:00"]).as_unit("us"),
    }
)


def write_xls(path):
    book = xlwt.Workbook()
    book.add_sheet("notes").write(0, 0, "See the next sheet")
    sheet = book.add_sheet("customers")
    date_style = xlwt.easyxf(num_format_str="yyyy-mm-dd hh:mm")
    for row, cells in enumerate([FRAME.columns, *FRAME.astype(object).where(FRAME.notna(), None).to_numpy()]):
        for column, cell in enumerate(cells):
            sheet.write(row, column, cell, date_style if isinstance(cell, datetime) else xlwt.Style.default_style)
    book.save(str(path))


WRITERS = {
    "t.parquet": FRAME.to_parquet,
    "indexed.parquet": FRAME.set_axis([5, 3, 9]).to_parquet,
    "t.feather": FRAME.to_feather,
    "t.csv": lambda path: FRAME.to_csv(path, index=False),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, engine="xlsxwriter"),
    "t.xls": write_xls,
    "t.ods": lambda path: FRAME.to_excel(path, index=False, engine="odf"),
    "t.jsonl.gz": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "t.json": lambda path: FRAME.to_json(path, orient="records", indent=2, date_format="iso"),
    "no_extension": FRAME.to_parquet,
    "t.parquet.gz": lambda path: path.write_bytes(gzip.compress(FRAME.to_parquet())),
}


@pytest.fixture
def read_workbook(tmp_path):
    def write_and_read(sheets, **settings):
        with xlsxwriter.Workbook(tmp_path / "t.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
        return read_input(InputSettings(input=tmp_path / "t.xlsx", **settings))

    return write_and_read


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_yields_the_same_table(tmp_path, collect_rows, name):
    WRITERS[name](tmp_path / name)
    pd.testing.assert_frame_equal(collect_rows(read_input(InputSettings(input=tmp_path / name))), FRAME)


def test_arrow_stream_is_read(tmp_path, collect_rows):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(tmp_path / "t.arrows", table.schema) as writer:
        writer.write(table)
    pd.testing.assert_frame_equal(collect_rows(read_input(InputSettings(input=tmp_path / "t.arrows"))), FRAME)


def test_dataframe_index_may_be_the_id(collect_rows):
    table = read_input(InputSettings(id="id"), FRAME.set_index("id"))
    pd.testing.assert_frame_equal(collect_rows(table), FRAME)
    assert table.fingerprint != read_input(InputSettings(id="id"), FRAME.assign(visits=1)).fingerprint
    assert table.as_of == date.today()


def test_warehouse_types_are_converted(tmp_path, collect_rows):
    columns = {
        "id": pa.array([2**64 - 1, 1], pa.uint64()),
        "price": [Decimal("1.25"), None],
        "count": pa.array([None, 2**60 + 1]),
        "seen": pa.array([datetime(2024, 1, 31, 20), None], pa.timestamp("ns", "Asia/Tokyo")),
        "idle": [timedelta(hours=36), None],
        "plan": pa.array(["a", None]).dictionary_encode(),
        "address": [{"city": "Oslo"}, None],
        "tags": [["x"], None],
        "nothing": pa.nulls(2),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    frame = collect_rows(read_input(InputSettings(input=tmp_path / "t.parquet", id="id")))
    assert frame.iloc[0].dropna().to_dict() == {
        "id": 2**64 - 1,
        "price": 1.25,
        "seen": pd.Timestamp("2024-02-01 05:00"),
        "idle": 1.5,
        "plan": "a",
        "address.city": "Oslo",
        "tags": "['x']",
    }
    assert frame["count"][1] == 2**60 + 1


@pytest.mark.parametrize("ids", [[1.0, 2.5], [b"\xff\0", b"\1"], [Decimal(10**20), Decimal(1)]])
def test_typed_id_keeps_its_type(collect_rows, ids):
    assert collect_rows(read_input(InputSettings(id="id"), pd.DataFrame({"id": ids, "x": 1}))).id.tolist() == ids


@pytest.mark.parametrize("name", ["t.parquet", "t.feather", "t.xlsx"])
def test_truncated_file_is_rejected(tmp_path, read_content, name):
    WRITERS[name](tmp_path / name)
    with pytest.raises(InputError, match=f"{name} is corrupt or truncated"):
        read_content((tmp_path / name).read_bytes()[:-100], name)


def test_parquet_without_rows_is_rejected(read_content):
    with pytest.raises(InputError, match="header but no rows"):
        read_content(FRAME[:0].to_parquet(), "t.parquet")


def test_file_modified_between_passes_is_rejected(tmp_path, read_content):
    table = read_content(FRAME.to_parquet(), "t.parquet")
    FRAME[:2].to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="changed while it was being read"):
        list(table.iterate_batches())


@pytest.mark.usefixtures("small_batches")
def test_json_keys_and_types_may_vary_between_records(read_content, collect_rows):
    records = [{"id": n, "x": 1.234, "a": {"b": n}} for n in range(120)] + [{"x": "2,5", "id": "A", "late": 1}]
    frame = collect_rows(read_content("\n".join(map(json.dumps, records)), "t.jsonl", id="id"))
    assert frame.iloc[0].dropna().to_dict() == {"id": "0", "x": 1.234, "a.b": 0}
    assert frame.iloc[-1].dropna().to_dict() == {"id": "A", "x": 2.5, "late": 1}


@pytest.mark.parametrize("line", ['{"a": 2', "5"])
def test_invalid_json_error_names_the_line(read_content, line):
    with pytest.raises(InputError, match=r"Line 3 of t\.jsonl"):
        read_content('{"a": 1}\n\n' + line, "t.jsonl")


def test_sheet_title_margins_and_total_are_dropped(read_workbook, collect_rows):
    rows = [
        ["Customers"],
        [],
        [None, "id", "spend", "at"],
        [None, 1, 1.234, time(9)],
        [None, 2, "2,5", time(10)],
        [],
        [None, 3, "#DIV/0!", time(11)],
        [None, "Total", 3.734],
    ]
    frame = collect_rows(read_workbook({"data": rows}, id="id"))
    assert tuple(frame) == ("id", "spend", "at")
    assert frame.id.tolist() == [1, 2, 3]
    assert frame.spend.fillna(0).tolist() == [1.234, 2.5, 0]


def test_sheet_is_selected_by_size_name_or_number(read_workbook):
    data = [["a", "b"], *([n, n] for n in range(20))]
    assert read_workbook({"notes": [["Read me"]], "data": data}).row_count == 20
    both = {"North": data, "South": data[:11]}
    assert read_workbook(both, sheet="south").row_count == read_workbook(both, sheet=2).row_count == 10
    with pytest.raises(InputError, match=r'"North", "South".*`sheet`'):
        read_workbook(both)
    with pytest.raises(InputError, match='Did you mean "South"'):
        read_workbook(both, sheet="Suoth")


def test_swapped_day_and_month_are_restored(read_workbook, collect_rows):
    days = pd.date_range("2024-03-01", "2024-03-31")
    cells = [date(2024, day.day, 3) if day.day <= 12 else f"{day:%d-%m-%Y}" for day in days]
    table = read_workbook({"data": [["joined"], *([cell] for cell in cells)]})
    assert collect_rows(table).joined.tolist() == days.tolist()
    assert "swapped" in table.warnings[0]


@pytest.mark.parametrize("name", ["t.xls", "t.ods"])
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.9])
def test_truncated_workbook_is_rejected(tmp_path, read_content, name, fraction):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    with pytest.raises(InputError, match=name):
        read_content(content[: int(fraction * len(content))], name)


def test_int96_timestamps_do_not_overflow(tmp_path, collect_rows):
    timestamps = [datetime(9999, 12, 31), datetime(2024, 1, 31, 9, 30), datetime(1600, 1, 1)]
    table = pa.table({"contract_end": timestamps})
    pq.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert collect_rows(read_input(InputSettings(input=tmp_path / "t.parquet"))).contract_end.tolist() == timestamps


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_file_is_rejected_with_a_remedy(tmp_path, version):
    FRAME.to_stata(tmp_path / "t.dta", version=version)
    with pytest.raises(InputError, match=r"a Stata file.*read_stata"):
        read_input(InputSettings(input=tmp_path / "t.dta"))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        (b"$FL2@(#) IBM SPSS STATISTICS", "an SPSS file.*read_spss"),
        (bytes(12) + bytes.fromhex("c2ea8160b31411cf"), "a SAS file.*read_sas"),
        (b"HEADER RECORD*******LIBRARY HEADER RECORD", "a SAS file.*read_sas"),
        (b"SQLite format 3\0", "sqlite:///.*--query"),
    ],
)
def test_other_binary_format_is_rejected_with_a_remedy(read_content, signature, message):
    with pytest.raises(InputError, match=message):
        read_content(signature + bytes(range(256)))


def test_duration_cell_out_of_range_is_rejected(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        book.add_worksheet().write(0, 0, 1e15, book.add_format({"num_format": "[h]:mm"}))
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_input(InputSettings(input=tmp_path / "t.xlsx"))
