import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from emcore.base.exceptions import InputError
from emcore.base.limits import MAX_COLUMNS

HEADER = "id,city,spend,visits,joined\n"
BODY = """\
001,Zürich,1200.5,3,2024-01-31
002,Oslo,80.25,12,2023-11-02
003,Zürich,-5.5,1,2024-02-01
004,Oslo,310.0,7,2022-06-15
"""
CLEAN = HEADER + BODY
EXPECTED = pd.DataFrame(
    {
        "id": ["001", "002", "003", "004"],
        "city": ["Zürich", "Oslo"] * 2,
        "spend": [1200.5, 80.25, -5.5, 310.0],
        "visits": [3, 12, 1, 7],
        "joined": pd.to_datetime(["2024-01-31", "2023-11-02", "2024-02-01", "2022-06-15"]).as_unit("us"),
    }
)


def create_zip_archive(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr("t.csv", content)
        writer.writestr("__MACOSX/._t.csv", "")
    return archive.getvalue()


VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "spaces and decimal commas": CLEAN.replace(",", "  ").replace(".", ","),
    "currency": CLEAN.replace("1200.5", '"$1,200.50"').replace("-5.5", "($5.50)"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.splitlines()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "lz4": pa.compress(CLEAN.encode(), "lz4", asbytes=True),
    "zip": create_zip_archive(CLEAN),
    "title": "Customers, by city\n\n" + CLEAN,
    "padded title": "Customers,,,,\nExported,2024-03-01,,,\n,,,,\n" + CLEAN,
    "comments": "# made by a job, at night, daily\n# rows: 4\n" + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "groups above": "Who,,Use,,Dates\n" + CLEAN,
    "units below": HEADER + ",,EUR,count,\n" + BODY,
    "separator line": HEADER + "--,----,-----,------,------\n" + BODY,
    "empty rows": "\n" + CLEAN.replace("002", "\n,,,,\n  \n002") + ",,,,\n\n",
    "unnamed trailing columns": CLEAN.replace("\n", ",,\n"),
    "trailing delimiter in rows only": HEADER + BODY.replace("\n", ",\n"),
    "trailing delimiter in header only": HEADER.replace("\n", ",\n") + BODY,
    "total": CLEAN + "Total,,1585.25,23,\n",
    "trailing comment": CLEAN + "\n(4 rows affected)\n",
    "concatenated files": CLEAN.replace("003", HEADER + "003"),
    "day first": CLEAN.replace("2024-01-31", "31/01/2024").replace("2024-02-01", "01/02/2024"),
}


@pytest.mark.parametrize("id_column", ["id", None])
@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_equals_the_clean_file(read_content, collect_rows, variant, id_column):
    pd.testing.assert_frame_equal(collect_rows(read_content(VARIANTS[variant], id=id_column)), EXPECTED)


def test_only_heuristic_decisions_produce_warnings(read_content):
    assert read_content(CLEAN).warnings == ()
    for variant in ("title", "units below", "total", "cp1252"):
        assert len(read_content(VARIANTS[variant]).warnings) == 1


def test_file_without_header_gets_default_column_names(read_content, collect_rows):
    table = read_content(BODY)
    assert collect_rows(table).to_numpy().tolist() == EXPECTED.to_numpy().tolist()
    assert table.columns[0] == "column_1"
    assert "no header" in table.warnings[0]


@pytest.mark.parametrize(
    ("text", "columns", "row_count"),
    [
        ("name,2023,2024\nAnn,5,6\nBo,7,9\n", ("name", "2023", "2024"), 2),
        ("0,1,2\n5.5,6,7\n8,9,1\n", ("0", "1", "2"), 2),
        ("plan,city\nfree,Oslo\npaid,Rome\n", ("plan", "city"), 2),
        ("spend\n1.5\n2.5\n", ("spend",), 2),
        ("total spend\n1.5\n2.5\n", ("total spend",), 2),
        ("客户,доход,نوع\n1,2,a\n3,4,b\n", ("客户", "доход", "نوع"), 2),
        (",a,b\n0,1.5,2\n1,2.5,3\n", ("column_1", "a", "b"), 2),
        ("a,A,b\n1,2,3\n4,5,6\n", ("a", "A_2", "b"), 2),
        (",2023,,2024,\nid,n,sum,n,sum\n1,2,3,4,5\n2,3,4,5,6\n", ("id", "2023 n", "2023 sum", "2024 n", "2024 sum"), 2),
        (",a,a,b\n,x,y,z\nid,,,\n1,2,3,4\n2,3,4,5\n3,4,5,6\n", ("id", "x", "y", "z"), 3),
        ("id,a,b\nAnn,,\nBo,1,2\nCy,3,4\n", ("id", "a", "b"), 3),
        ("id,a,b\nAnn,NA,NA\nBo,1,2\nCy,3,4\n", ("id", "a", "b"), 3),
        ("id,a,b\nBo,1,2\nCy,3,4\nAnn,,\n", ("id", "a", "b"), 3),
        ("a,b,c\n,,x\n1,2,y\n3,4,z\n", ("a", "b", "c"), 3),
        ("a,b,c\n,,\n,,1\n1,2,3\n3,4,5\n", ("a", "b", "c"), 3),
        ("firm,land,n\nShell,UK,1\nTotal,FR,2\n", ("firm", "land", "n"), 2),
        ("id,a,b\nAnn,n.d.,n.d.\nBo,1,2\nCy,3,4\nDi,5,6\n", ("id", "a", "b"), 4),
        ("Ann,?,x\nBo,2.5,y\nCy,3.5,z\n", ("column_1", "column_2", "column_3"), 3),
        ("id,a,,\n1,2,3,4\n5,6,7,8\n", ("id", "a", "column_3", "column_4"), 2),
        ("id,a\n7,1.5\n", ("id", "a"), 1),
        ("PAR1,FEA1\n1,2\n", ("PAR1", "FEA1"), 1),
        ("id,tags\n1,a|b\n2,c|d\n", ("id", "tags"), 2),
    ],
)
def test_header_is_distinguished_from_data_rows(read_content, text, columns, row_count):
    table = read_content(text)
    assert (table.columns, table.row_count) == (columns, row_count)


def test_settings_override_detection(read_content, collect_rows):
    assert read_content("1,2\n3,4\n5,7\n", header=1).columns == ("1", "2")
    assert read_content("a,b\nc,d\n", header=0).row_count == 2
    assert read_content("x,y\n1,2\na,b\n3,4\n", skip_rows=2).columns == ("a", "b")
    assert read_content("a:b\n1:2\n", delimiter=":").columns == ("a", "b")
    assert read_content("доход,b\n1,2\n".encode("cp1251"), encoding="cp1251").columns == ("доход", "b")
    assert collect_rows(read_content("a,b\n-200,1\n5,2\n", missing=[-200])).a.isna().tolist() == [True, False]


def test_fixed_width_columns_are_split_by_offset(read_content, collect_rows):
    text = (
        "id   city        spend  n\n1    New York     12.5  3\n2    Oslo               4\n3    Rome        100.0  5\n"
    )
    frame = collect_rows(read_content(text))
    assert frame.city.tolist() == ["New York", "Oslo", "Rome"]
    assert frame.spend.fillna(0).tolist() == [12.5, 0, 100]
    assert frame.n.tolist() == [3, 4, 5]


def test_other_columns_resolve_an_ambiguous_convention(read_content, collect_rows):
    assert collect_rows(read_content("a;b\n1.234;2,5\n987;3\n")).a.tolist() == [1234, 987]
    assert collect_rows(read_content("a;b\n1.234;2.5\n987;3\n")).a.tolist() == [1.234, 987]
    assert collect_rows(read_content("a,b\n1.234,2\n987,3\n")).a.tolist() == [1.234, 987]
    assert collect_rows(read_content('a,b\n"1,234",2\n987,3\n')).a.tolist() == [1234, 987]
    assert collect_rows(read_content("a,b\n01/02/2024,13/02/2024\n")).a[0].month == 2


def test_unused_ambiguous_date_remains_text(read_content, collect_rows):
    assert collect_rows(read_content("a,b\n01/02/2024,1\n")).a[0] == "01/02/2024"


@pytest.mark.parametrize("ids", [["0001", "17850.0", "1e5"], ["1", "2", "3"], ["-200", "true", "2024-01-31"]])
def test_id_column_is_read_verbatim(read_content, collect_rows, ids):
    table = read_content("Customer ID,a\n" + "".join(f"{value},1\n" for value in ids), id="customer_id", missing=[-200])
    assert collect_rows(table)[table.id_column].tolist() == ids


@pytest.mark.usefixtures("small_batches")
def test_last_batch_affects_the_types_of_the_first(read_content, collect_rows):
    text = "id,n,x,day\n" + "7,1,1.234,01/02/2024\n" * 500 + '007,,"2,5",13/02/2024\n'
    table = read_content(text)
    assert len(list(table.iterate_batches())) > 3
    assert collect_rows(table).iloc[0].tolist() == ["7", 1, 1234, pd.Timestamp("2024-02-01")]


@pytest.mark.usefixtures("small_batches")
def test_quoted_line_breaks_may_span_blocks(read_content, collect_rows):
    frame = collect_rows(read_content("n,note\n" + "".join(f'{n},"one, \n{n},two ""2"""\n' for n in range(400))))
    assert frame.n.tolist() == list(range(400))
    assert frame.note[399] == 'one, \n399,two "2"'


@pytest.mark.parametrize(("last", "row_count"), [(";210;215,0", 20), ("Razem;210;215,0", 20), ("Zed;900;800,0", 21)])
def test_row_of_column_sums_is_dropped_regardless_of_label(read_content, last, row_count):
    assert (
        read_content("id;a;b\n" + "".join(f"c{n};{n};{n},25\n" for n in range(1, 21)) + last + "\n").row_count
        == row_count
    )


def test_short_rows_are_padded_with_a_warning(read_content, collect_rows):
    table = read_content("a,b,c\n1,2,3\n4,5\n6,7,8\n")
    assert collect_rows(table).c.isna().tolist() == [False, True, False]
    assert "Line 3" in table.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t.csv is empty"),
        ("\n \n", "t.csv is empty"),
        ("sep=\0\n1,2\n3,4,5\n", "Line [23] of t.csv has"),
        (HEADER, "has a header but no rows"),
        (CLEAN.replace("1200.5", "1,200.5"), r"Line 2 of t.csv has 6 field\(s\), but the table has 5"),
        ("a,b\n" + "1,x\n" * 300 + '2,"y\n3,z\n', "Line 302 of t.csv opens a quote"),
        ("a,b\n" + "1,x\n" * 300 + '2,"y\n3,z\n4,"w\n', "Line 302 of t.csv opens a quote"),
        ("a b c\n" + "1 2 3\n" * 300 + "4 5\n6 7 8\n", "Line 302 of t.csv has 2"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 2 of t.csv has 4"),
        (CLEAN[:-16], "truncated"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "truncated"),
        ("a;b\n1.234;2\n987;3\n", '"1.234" in column "a".*`decimal`'),
        (",".join(f"c{n}" for n in range(MAX_COLUMNS + 1)) + "\n", "the maximum is 2,000"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        ("<!DOCTYPE html>\n<p>Sign in</p>\n", "web page"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_invalid_file_raises_a_one_line_error(read_content, content, message):
    with pytest.raises(InputError, match=message) as raised:
        read_content(content)
    assert "\n" not in str(raised.value)


def test_wrong_encoding_or_column_error_includes_a_hint(read_content):
    with pytest.raises(InputError, match="`encoding`"):
        read_content(CLEAN.encode("cp1252"), encoding="utf-8")
    with pytest.raises(InputError, match='Did you mean "city"'):
        read_content(CLEAN, id="cty")


@pytest.mark.parametrize(
    ("other_values", "missing", "is_level"),
    [
        (["EU", "APAC"], (), True),
        (["DE", "ZA"], (), True),
        (["Other", "Europe"], (), True),
        ([], (), True),
        (["EU", "APAC"], ("NA",), False),
        (["male", "female"], (), False),
        (["M", "F"], (), False),
        (["YES", "NO"], (), False),
        (["1", "2"], (), False),
    ],
)
def test_na_is_a_level_among_region_codes(read_content, collect_rows, small_batches, other_values, missing, is_level):
    cells = ["NA"] * 200 + other_values
    frame = collect_rows(
        read_content("n,region\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)), missing=missing)
    )
    assert frame.region.count() == len(other_values) + 200 * is_level


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(("title", "footer"), [("", ""), ("My customers\n", ""), ("Customers, all\n", "(9 rows)\n")])
@pytest.mark.parametrize("value", ["2024-01-31 10:00:00", "+44 7700 900123", "1 2 3 4 5"])
def test_spaces_in_values_do_not_delimit(read_content, delimiter, title, footer, value):
    text = "first value,id,plan,visits\n" + "".join(f"{value},c{n},free,{n}\n" for n in range(9))
    table = read_content(title + text.replace(",", delimiter) + footer)
    assert (table.columns, table.row_count) == (("first value", "id", "plan", "visits"), 9)


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("1,5;2,5\n3,5;4,5\n", [1.5, 2.5]),
        ("a, EUR;b, EUR\n1,5;2,5\n3,5;4,5\n", [1.5, 2.5]),
        ("a\tb\n1,5\t2,5\n3,5\t4,5\n", [1.5, 2.5]),
        ("spend\n1,5\n2,5\n", [1.5]),
        ("id,tags\n1,a|b|c|d\n2,e|f|g|h\n", [1, "a|b|c|d"]),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", [1, "a;b;c"]),
        ("id  name       n\n1   Lee, Ann   3\n2   Li, Bo     4\n", [1, "Lee, Ann", 3]),
    ],
)
def test_other_delimiters_in_values_do_not_delimit(read_content, collect_rows, text, first_row):
    assert collect_rows(read_content(text)).iloc[0].tolist() == first_row


def test_double_byte_encoding_must_be_named(read_content):
    content = "id,구매금액\n1,2\n3,4\n".encode("cp949")
    with pytest.raises(InputError, match="`encoding`: cp949"):
        read_content(content)
    assert read_content(content, encoding="cp949").columns == ("id", "구매금액")


def test_ascii_sample_selects_utf8(read_content, collect_rows, monkeypatch):
    monkeypatch.setattr("tasks.ingestion.files.ENCODING_SAMPLE_BYTES", 100)
    table = read_content("id,city\n" + "a,Oslo\n" * 50 + "b,Zürich\n", id="id")
    assert (collect_rows(table).city.iloc[-1], table.warnings) == ("Zürich", ())


def test_undefined_byte_does_not_suggest_the_encoding_that_failed(read_content):
    with pytest.raises(InputError, match="Set `encoding`, such as cp932"):
        read_content("id,金額、\n1,2\n3,4\n".encode("cp932"), encoding="cp1252")
