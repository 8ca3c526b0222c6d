"""Print plain text, with control characters escaped and secrets in URLs redacted."""

import re
from collections.abc import Collection, Iterable, Sequence

import click
from rich.cells import cell_len

from tasks.infrastructure.redaction import redact_urls

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_line(line: str = "") -> None:
    """Print `line` to standard output."""
    click.echo(_sanitize_text(line))


def print_error(line: str) -> None:
    """Print `line` to standard error."""
    click.echo(_sanitize_text(line), err=True)


def print_warnings(warnings: Iterable[str]) -> None:
    """Print each warning to standard error."""
    for warning in warnings:
        print_error(f"Warning: {warning}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right_aligned: Collection[int] = ()) -> None:
    """Print a table, with the columns at the indices `right_aligned` aligned right.

    No cell is wrapped or truncated, so that the output can be searched.
    """
    text_rows = [[_sanitize_text(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*text_rows, strict=True)]
    print_line()
    for row_index, row in enumerate(text_rows):
        padded_cells = []
        for column_index, cell in enumerate(row):
            padding = " " * (widths[column_index] - cell_len(cell))
            padded_cells.append(padding + cell if column_index in right_aligned else cell + padding)
        click.secho("  ".join(padded_cells).rstrip(), bold=row_index == 0)


def _sanitize_text(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), redact_urls(text))
