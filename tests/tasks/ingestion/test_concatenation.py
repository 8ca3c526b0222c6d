import pandas as pd
import pytest

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.ingestion import read_input, schema_inference


@pytest.fixture
def read_directory(tmp_path):
    def write_and_read(files, pattern="", **settings):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_input(InputSettings(input=tmp_path / pattern, **settings))

    return write_and_read


def test_files_may_differ_in_format_column_order_and_case(read_directory, collect_rows):
    files = {
        "a.csv": "id,spend\n1,2.5\n",
        "b.csv": "SPEND ;Id\n3,5;2\n",
        "c.parquet": pd.DataFrame({"spend": [4], "id": [3]}).to_parquet(),
        "d.csv": "id,spend\n",
        "_SUCCESS": "",
        ".a.csv.crc": "x",
        "README.md": "x",
        "_logs/e.csv": "x",
    }
    assert collect_rows(read_directory(files, id="id")).to_dict("list") == {
        "id": ["1", "2", "3"],
        "spend": [2.5, 3.5, 4],
    }


@pytest.mark.parametrize("pattern", ["", "*", "*/*/*.csv", "**/*.csv", "**", "**/*"])
def test_hive_partitions_become_columns(read_directory, collect_rows, pattern):
    files = {"year=2023/city=New%20York/a.csv": "x\n1\n", "year=2024/city=__HIVE_DEFAULT_PARTITION__/a.csv": "x\n2\n"}
    frame = collect_rows(read_directory(files, pattern)).fillna({"city": "-"})
    assert frame.to_dict("list") == {"x": [1, 2], "year": [2023, 2024], "city": ["New York", "-"]}


def test_existing_name_with_brackets_is_not_a_glob(read_directory):
    files = {"a[1].csv": "x\n1\n", "a1.csv": "x\n1\n2\n", "b.csv": "y\n1\n"}
    assert read_directory(files, "a*.csv").row_count == 3
    assert read_directory(files, "a[1].csv").row_count == 1


def test_date_order_is_inferred_across_files(read_directory, collect_rows):
    frame = collect_rows(read_directory({"a.csv": "day,x\n01/02/2024,1\n", "b.csv": "day,x\n13/02/2024,1\n"}))
    assert frame.day.dt.month.tolist() == [2, 2]


def test_files_with_the_same_header_share_a_layout_but_not_an_encoding(read_directory, collect_rows):
    """Read separately, the second file would appear to have a row of units."""
    files = {"a.csv": "town;x;y\nKöln;1;2\n", "b.csv": "town;x;y\nÉvry;few;many\nNîmes;5;6\n".encode("cp1252")}
    assert collect_rows(read_directory(files)).town.tolist() == ["Köln", "Évry", "Nîmes"]


def test_small_files_are_scanned_as_one_batch(read_directory, monkeypatch):
    lengths = []
    infer_type_statistics = schema_inference.infer_type_statistics

    def record_length(values, options):
        lengths.append(len(values))
        return infer_type_statistics(values, options)

    monkeypatch.setattr(schema_inference, "infer_type_statistics", record_length)
    read_directory({f"{day}.csv": f"x,y\n{day},1\n" for day in range(5)})
    assert lengths == [5, 5]


def test_files_may_have_different_dictionaries(read_directory, collect_rows):
    levels = {"a.parquet": ["web", None], "b.parquet": ["shop", "web"]}
    files = {name: pd.DataFrame({"channel": pd.Categorical(channel)}).to_parquet() for name, channel in levels.items()}
    assert collect_rows(read_directory(files)).channel.fillna("-").tolist() == ["web", "-", "shop", "web"]


def test_first_file_may_have_no_rows(read_directory):
    header = "id,spend 2024 net,spend 2025 net\n"
    assert read_directory({"a.csv": header, "b.csv": f"{header}1,2,3\n"}, id="id").row_count == 1


def test_new_column_and_empty_file_produce_warnings(read_directory, collect_rows):
    table = read_directory({"a.csv": "x,y\n1,2\n", "b.csv": "x,y,z\n1,2,3\n", "c.csv": ""})
    assert collect_rows(table).z.isna().tolist() == [True, False]
    assert [warning[:22] for warning in table.warnings] == ["a.csv lacks the column", "c.csv is empty."]


@pytest.mark.parametrize("other", ["p,q,r\n1,2,3\n", "y,z\n1,2\n", "1,2,3\n4,5,6\n"])
def test_file_of_another_table_is_rejected(read_directory, other):
    with pytest.raises(InputError, match="lacks the column"):
        read_directory({"a.csv": "x,y,z\n1,2,3\n", "b.csv": other}, id="x")


def test_fingerprint_depends_only_on_content(read_directory):
    first = read_directory({"a.csv": "x\n1\n"}, "a.csv").fingerprint
    assert read_directory({"b.csv": "x\n1\n"}, "b.csv").fingerprint == first
    assert read_directory({"a.csv": "x\n2\n"}, "a.csv").fingerprint != first


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("custmers.csv", 'does not exist. Did you mean "customers.csv"'),
        ("no/t.csv", "not exist"),
        ("*.xlsx", "no data"),
    ],
)
def test_path_without_data_files_is_rejected(read_directory, pattern, message):
    with pytest.raises(InputError, match=message):
        read_directory({"customers.csv": "x\n1\n"}, pattern)


def test_later_file_may_have_a_second_header_row(read_directory, collect_rows):
    rows = "".join(f"{i},{i}.5,{i % 3}\n" for i in range(30))
    frame = collect_rows(read_directory({"0.csv": f"id,a,b\n{rows}", "1.csv": f"id,a,b\nno,eur,count\n{rows}"}))
    assert (len(frame), frame.a.dtype.kind) == (60, "f")
