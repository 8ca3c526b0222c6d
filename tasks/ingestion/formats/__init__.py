"""Select a file's format by its leading bytes, because extensions are often wrong.

To add a format, write a function of type `Opener`, and register it in `OPENER_BY_SIGNATURE`.
"""

import re
from collections.abc import Callable

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.ingestion.errors import EmptyInputError
from tasks.ingestion.files import InputFile
from tasks.ingestion.formats.columnar import open_arrow, open_parquet
from tasks.ingestion.formats.delimited import open_delimited
from tasks.ingestion.formats.json_lines import open_json
from tasks.ingestion.formats.workbook import open_workbook
from tasks.ingestion.source import Source

Opener = Callable[[InputFile, InputSettings], Source]

SIGNATURE_BYTES = 512

OPENER_BY_SIGNATURE: dict[bytes, Opener] = {
    rb"PAR1\x15": open_parquet,
    rb"ARROW1\0|\xff\xff\xff\xff": open_arrow,
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": open_workbook,
    rb'\W*\{[\s\0]*"': open_json,
}
OPENER_BY_EXTENSION: dict[str, Opener] = {
    ".jsonl": open_json,
    ".ndjson": open_json,
    ".json": open_json,
    ".parquet": open_parquet,
}
UNSUPPORTED_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the table itself. Fetch it with `git lfs pull`",
    rb"(?i)\W*<(?:!doctype|html|\?xml|table)": "a web page or XML, not a table",
    rb"SQLite format 3\0": "a SQLite database. Specify the input as sqlite:///PATH, and select its rows with --query",
    rb"\$FL[23]@\(#\)": "an SPSS file. Save it as CSV, or convert it with pandas.read_spss(PATH).to_parquet(...)",
    # Before format 117, the header is the format number, the byte order, 1 and 0.
    rb"<stata_dta>|[\x66-\x73][\0-\2]\x01\0": (
        "a Stata file. Save it as CSV, or convert it with pandas.read_stata(PATH).to_parquet(...)"
    ),
    rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB": (
        "a SAS file. Save it as CSV, or convert it with pandas.read_sas(PATH).to_parquet(...)"
    ),
    rb"%PDF|\x89PNG|\xff\xd8\xff|Obj\x01|\x80[\2-\5]|(?s:.{257})ustar *\0": (
        "not in a supported format: Parquet, Arrow, delimited text, a workbook or JSON Lines"
    ),
}


def open_file(file: InputFile, settings: InputSettings) -> Source:
    """Open `file` by its signature, or else by its extension, or else as delimited text."""
    head = file.read_bytes(SIGNATURE_BYTES)
    if not head:
        raise EmptyInputError(file.name)
    for signature, description in UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise InputError(f"{file.name} is {description}.")
    for signature, opener in OPENER_BY_SIGNATURE.items():
        if re.match(signature, head):
            return opener(file, settings)
    return OPENER_BY_EXTENSION.get(file.path.suffix.lower(), open_delimited)(file, settings)
