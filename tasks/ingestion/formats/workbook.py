"""Read one sheet of a workbook."""

import io
import re
from datetime import date
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from emcore.base.exceptions import InputError, Sensitive, format_suggestion
from emcore.parsing import find_column
from tasks.config.input import InputSettings
from tasks.ingestion.errors import EmptyInputError
from tasks.ingestion.files import InputFile
from tasks.ingestion.formats.header import HEAD_ROW_COUNT, detect_header
from tasks.ingestion.formats.python_values import to_arrow_array
from tasks.ingestion.formats.row_filters import count_rows_above_footer
from tasks.ingestion.source import Source

MAX_EXACT_FLOAT_INTEGER = 2**53
MAX_MONTH = 12

MIN_SWAPPED_DATE_COUNT = 8
"""The number of distinct dates, both as date cells and as text, that is required to detect a day-month swap."""

DOMINANT_SHEET_SIZE_RATIO = 10
"""A sheet is selected automatically if it has at least this many times the cells of every other."""

_TEXT_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}\b")


def open_workbook(file: InputFile, settings: InputSettings) -> Source:
    """Load the selected sheet into memory, and return it as a source with one batch."""
    warnings: set[str] = set()
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(file.read_bytes()))
        if settings.sheet is None:
            sheet_name = _select_default_sheet(file.name, workbook, warnings)
        else:
            sheet_name = _resolve_sheet(file.name, workbook.sheet_names, settings.sheet)
        raw_rows = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False).to_python()
    except (CalamineError, OverflowError) as error:  # a duration cell may exceed the range of timedelta
        raise InputError(f"{file.name} cannot be read as a workbook: ", Sensitive(error)) from error
    rows = [[_convert_cell(cell) for cell in row] for row in raw_rows if any(str(cell).strip() for cell in row)]
    if not rows:
        raise EmptyInputError(file.name)
    head = [["" if cell is None else str(cell).strip() for cell in row] for row in rows[:HEAD_ROW_COUNT]]
    header = detect_header(file.name, head, settings, warnings)
    header_rows = rows[: header.row_count]
    data_rows = [row for row in rows[header.row_count :] if row not in header_rows]
    table = _build_table(data_rows, header.names, warnings)
    row_count = count_rows_above_footer(file.name, table, warnings)
    if row_count < len(data_rows):
        # Rebuild instead of slicing, because a label such as "Total" has converted its column to text.
        table = _build_table(data_rows[:row_count], header.names, warnings)
    return Source(file.name, lambda: [table], warnings=warnings)


def _build_table(rows: list[list[Any]], names: tuple[str, ...], warnings: set[str]) -> pa.Table:
    columns = (_restore_swapped_dates(name, [row[index] for row in rows], warnings) for index, name in enumerate(names))
    return pa.table(list(map(to_arrow_array, columns)), names=list(names))


def _resolve_sheet(file_name: str, sheet_names: list[str], requested: str) -> str:
    """Return the sheet whose name, or else whose 1-based number, is `requested`."""
    name_by_number = {str(number): name for number, name in enumerate(sheet_names, 1)}
    sheet_name = find_column(requested, sheet_names) or name_by_number.get(requested.strip())
    if sheet_name is None:
        raise InputError(f'{file_name} has no sheet "{requested}". {format_suggestion(requested, sheet_names)}')
    return sheet_name


def _select_default_sheet(file_name: str, workbook: CalamineWorkbook, warnings: set[str]) -> str:
    visible_names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    candidates = visible_names or workbook.sheet_names
    if len(candidates) == 1:
        return candidates[0]
    sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in candidates)
    cell_counts = {sheet.name: sheet.height * sheet.width for sheet in sheets}
    # Notes and lookup tables are much smaller than the data. Among sheets of similar size, the user must select one.
    size_threshold = max(cell_counts.values()) / DOMINANT_SHEET_SIZE_RATIO
    large_names = [name for name, count in cell_counts.items() if count > size_threshold] or candidates[:1]
    if len(large_names) > 1:
        quoted_names = ", ".join(f'"{name}"' for name in large_names)
        raise InputError(f"{file_name} has tables on several sheets: {quoted_names}. Select one with `sheet`.")
    if sum(count > 0 for count in cell_counts.values()) > 1:
        warnings.add(f'The largest sheet of {file_name}, "{large_names[0]}", was read. Set `sheet` to read another.')
    return large_names[0]


def _convert_cell(cell: Any) -> Any:
    """Convert an empty cell to None, and an integral number to int, because a sheet stores every number as a float."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < MAX_EXACT_FLOAT_INTEGER:
        return int(cell)
    return None if cell == "" else cell


def _restore_swapped_dates(name: str, column: list[Any], warnings: set[str]) -> list[Any]:
    """Repair a column whose dates a spreadsheet application imported with the wrong day-month order.

    The application converts each date with a day of 12 or less to a date cell with day and month swapped,
    and leaves the others as text.
    """
    dates = {cell for cell in column if isinstance(cell, date)}
    text_dates = {match[0]: match for cell in column if isinstance(cell, str) and (match := _TEXT_DATE.match(cell))}
    if min(len(dates), len(text_dates)) < MIN_SWAPPED_DATE_COUNT or any(cell.day > MAX_MONTH for cell in dates):
        return column
    if any(max(map(int, match.groups())) <= MAX_MONTH for match in text_dates.values()):
        return column
    warnings.add(
        f'Column "{name}" mixes text dates with date cells whose day and month were swapped. They were restored.'
    )
    return [cell.replace(month=cell.day, day=cell.month) if isinstance(cell, date) else cell for cell in column]
