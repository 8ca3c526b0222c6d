import pytest

from emcore.parsing import find_column


@pytest.mark.parametrize(
    ("name", "expected"), [("user_id", "user_id"), ("USER ID", "User Id"), ("2024", 2024), ("user", None)]
)
def test_find_column_prefers_exact_then_first_normalized_match(name, expected):
    assert find_column(name, iter(["User Id", "user_id", 2024])) == expected
