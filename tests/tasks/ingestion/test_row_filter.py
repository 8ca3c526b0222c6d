import numpy as np
import pandas as pd
import pytest

from emcore.base.exceptions import InputError

TABLE = """\
name,status,age,joined,active
a,Paid,17,2024-01-31,true
b,cancelled,30,2024-01-21,true
c,,40,2024-01-01,false
d,paid,,2023-01-01,true
"""


@pytest.mark.parametrize(
    ("conditions", "expected_names"),
    [
        ({"Status": {"none_of": ["Cancelled"]}}, "acd"),
        ({"status": {"one_of": ["paid"]}}, "ad"),
        ({"age": {"min": 18}}, "bc"),
        ({"joined": {"max": 10}}, "ab"),
        ({"active": {"one_of": ["yes"]}, "age": {"max": 20}}, "a"),
    ],
)
def test_conditions_select_rows(read_content, collect_rows, conditions, expected_names):
    table = read_content(TABLE, filter=conditions, as_of="2024-01-31")
    assert "".join(collect_rows(table).name) == expected_names
    assert table.warnings[-1].startswith(f"{4 - len(expected_names)} of 4 rows do not satisfy `filter`")


@pytest.mark.usefixtures("small_batches")
def test_row_numbers_refer_to_the_unfiltered_input(read_content, collect_rows):
    frame = pd.DataFrame({"number": range(400), "kept": (np.arange(400) % 150 > 100) * 1})
    table = read_content(frame.to_parquet(), "t.parquet", filter={"kept": {"min": 1}})
    rows = collect_rows(table)
    assert table.get_row_numbers(rows).tolist() == rows.number.tolist() == frame.number[frame.kept == 1].tolist()


def test_date_condition_on_an_order_log_is_relative_to_its_last_order(read_content, collect_rows):
    text = "id,day,price\n1,20240101,5\n1,20240121,7\n2,20240131,9\n"
    table = read_content(text, id="id", date="day", amount="price", filter={"day": {"max": 10}})
    assert collect_rows(table).monetary.tolist() == [7, 9]


@pytest.mark.parametrize("settings", [{}, {"id": "name", "date": "joined", "amount": "age"}])
@pytest.mark.parametrize(
    ("conditions", "message"),
    [({"statsu": {"one_of": ["paid"]}}, 'Did you mean "status"'), ({"age": {"min": 99}}, "No .* satisfies `filter`")],
)
def test_invalid_filter_error_names_the_cause(read_content, settings, conditions, message):
    with pytest.raises(InputError, match=message):
        read_content(TABLE, filter=conditions, **settings)
