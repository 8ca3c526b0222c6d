"""The comparison key of an id."""

from decimal import Decimal
from uuid import UUID

import pandas as pd
import pyarrow as pa
import pytest

from tasks.dataset.id_normalization import normalize_ids

LONG_ID = 123_456_789_010
UUID_TEXT = "0a1b2c3d-0000-4000-8000-00000000ffff"


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        (pa.array([LONG_ID, None]), str(LONG_ID)),
        (pd.Series([LONG_ID, None], dtype=float), str(LONG_ID)),
        (pa.array([Decimal(LONG_ID), None], pa.decimal128(18, 3)), str(LONG_ID)),
        *(([text, None], str(LONG_ID)) for text in ("123456789010.0", "123456789010.000000", "1.2345678901E11")),
        (["1e+05", None], "100000"),
        (pa.array(["17850.0", None], pa.string_view()), "17850"),
        (pa.array([UUID(UUID_TEXT).bytes, None], pa.uuid()), UUID_TEXT),
        ([UUID_TEXT.upper(), None], UUID_TEXT),
        (pa.array([b"C1", None]), "C1"),
        (pa.array([b"\xff\x00", None], pa.binary(2)), "0xff00"),
        (["Bob@Example.com", None], "bob@example.com"),
    ],
)
def test_representations_of_an_id_share_a_key(ids, expected):
    assert normalize_ids(ids).to_pylist() == [expected, None]


def test_distinct_text_ids_remain_distinct():
    ids = ["1", "01", "1.000", "1000", "1.1", "1.10", "1e3", "aB", "ab"]
    assert normalize_ids(ids).to_pylist() == ids


def test_three_zeros_that_cannot_be_a_thousands_group_are_a_fraction():
    assert normalize_ids(["17850.000", "178.000"]).to_pylist() == ["17850", "178.000"]
