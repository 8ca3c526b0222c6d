import pytest

from tasks.ingestion.formats.dialect import detect_dialect


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("id;spend;visits;", ["1;36,5;3"], ["1", "36,5", "3"]),
        ("id;spend;visits;age", ["1;36,5;3;40", "2;7,5;1"], ["1", "36,5", "3", "40"]),
        ("id\tname\tspend\tage", ["1\tLee, A\t2.5\t40", "2\tLi, B\t3.5"], ["1", "Lee, A", "2.5", "40"]),
        ("id,tags,spend,age", ["1,a|b,2.5,40", "2,c|d,3.5"], ["1", "a|b", "2.5", "40"]),
        ("id,source|medium,spend", ["1,web|cpc,2.5"], ["1", "web|cpc", "2.5"]),
        ("id,products,spend", ["c1,101|102|103|104,2"], ["c1", "101|102|103|104", "2"]),
        ("", ["1,X11; Linux,2.5"], ["1", "X11; Linux", "2.5"]),
        ("id,spend,visits\t", ["1,2.5,3\t"], ["1", "2.5", "3"]),
        ("id tags spend", ["1 a,b 2.5"], ["1", "a,b", "2.5"]),
        ("", ['18.0   8   307.0\t"model a"'], ["18.0", "8", "307.0", "model a"]),
        ("id    name        spend", ["1     Smith, J    51.5"], ["1", "Smith, J", "51.5"]),
    ],
)
def test_character_inside_a_value_does_not_delimit(header, rows, expected):
    lines = [f"{line}\n" for line in [header, *rows * 10]]
    fields = next(detect_dialect(lines, None).split_lines(lines[1:]))
    assert [field.strip() for field in fields] == expected
