import pytest

from emcore.base.exceptions import InputError

TABLE = "id,spend\n3,30\n1,10\n2,20\n"


@pytest.fixture
def read_joined(read_content, tmp_path):
    def write_and_read(joined_text, **settings):
        (tmp_path / "joined.csv").write_text(joined_text)
        return read_content(TABLE, join=tmp_path / "joined.csv", **{"id": "id"} | settings)

    return write_and_read


def test_join_keeps_every_row_in_order(read_joined, collect_rows):
    table = read_joined("ID,age,region,spend\n1.0,41,north,0\n3.0,43,south,0\n9.0,49,west,0\n,50,east,0\n")
    assert collect_rows(table).astype(object).fillna("none").to_numpy().tolist() == [
        ["3", 30, 43, "south"],
        ["1", 10, 41, "north"],
        ["2", 20, "none", "none"],
    ]
    assert [warning[:20] for warning in table.warnings] == ['Column "spend" of jo', "1 of 3 customers are"]


def test_joined_table_changes_the_fingerprint_and_can_be_filtered(read_joined, collect_rows):
    assert read_joined("id,age\n1,41\n").fingerprint != read_joined("id,age\n1,42\n").fingerprint
    assert collect_rows(read_joined("id,age\n1,41\n2,17\n", filter={"age": {"min": 18}})).spend.tolist() == [10]


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("id,age\n1,41\n1,42\n", {}, 'repeats the id "1"'),
        ("id,age\n7,41\n", {}, "No id .* is in joined.csv"),
        ("customer,age\n1,41\n", {}, "joined.csv"),
        ("id,age\n1,41\n", {"id": None}, "requires --id"),
    ],
)
def test_invalid_join_error_names_the_cause(read_joined, text, settings, message):
    with pytest.raises(InputError, match=message):
        read_joined(text, **settings)
