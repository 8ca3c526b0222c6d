"""Select among candidate delimiters with DuckDB's CSV sniffer."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from tasks.infrastructure.scratch_directory import ScratchDirectory

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SNIFF_QUERY = """
    SELECT len(Columns), SkipRows
    FROM sniff_csv($path, delim = $delimiter, quote = '', escape = '', comment = '', all_varchar = true)
"""


def sniff_delimiter(lines: list[str], candidates: list[str]) -> str | None:
    """Return the candidate that splits `lines` into a table with the fewest title rows, or None if none does.

    `lines` have no quoted fields. A tie selects the earlier candidate. Each candidate is sniffed separately, because
    the sniffer itself prefers more columns, and so splits decimal commas and lists such as "a|b|c".
    """
    if len(candidates) == 1:
        return candidates[0]
    import duckdb  # deferred, because it is slow to import

    scratch = ScratchDirectory()
    with duckdb.connect(config={"threads": 1}) as connection:
        while lines:
            path = scratch.path / f"{len(lines)}.csv"
            path.write_text("\n".join(lines) + "\n", encoding="utf-8")
            if title_row_counts := _count_title_rows(connection, path, candidates, max_count=len(lines) // 2):
                return min(title_row_counts, key=title_row_counts.__getitem__)
            lines = lines[: len(lines) // 2]  # the sniffer accepts neither a footer nor a short row
    return None


def _count_title_rows(
    connection: "DuckDBPyConnection", path: Path, candidates: list[str], max_count: int
) -> dict[str, int]:
    """Return the number of rows above the table, for each candidate with which the sniffer finds one."""
    import duckdb

    counts = {}
    for delimiter in candidates:
        with suppress(duckdb.InvalidInputException):
            result = connection.execute(_SNIFF_QUERY, {"path": str(path), "delimiter": delimiter})
            column_count, title_row_count = result.fetchall()[0]
            if column_count > 1 and title_row_count <= max_count:
                counts[delimiter] = title_row_count
    return counts
