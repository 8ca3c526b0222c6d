"""Resolve the `input` setting to local files, downloading or querying where necessary."""

import re
from pathlib import Path

from emcore.base.exceptions import InputError
from tasks.config.input import InputSettings
from tasks.infrastructure.redaction import redact_urls
from tasks.infrastructure.urls import get_scheme, is_database_url
from tasks.ingestion.delta_lake import export_snapshot
from tasks.ingestion.download import download_files
from tasks.ingestion.errors import translate_read_errors
from tasks.ingestion.files import InputFile, find_files, is_delta_table

_URL_QUERY = re.compile(r"\?[^/]*=.*")


def resolve_input(settings: InputSettings) -> tuple[str, list[InputFile]]:
    """Return a display name for the input that contains no secret, and the input's local files."""
    location = settings.input
    if not location:
        raise InputError("No input is specified. Specify a file, directory, glob or URL.")
    name = Path(_URL_QUERY.sub("", redact_urls(location))).name
    if is_database_url(location):
        if not settings.query:
            raise InputError(f"{get_scheme(location)}:// is not a known file system. If it is a database, add --query.")
        from tasks.ingestion.sql import run_query  # deferred, because SQLAlchemy is slow to import

        return f"the query on {name}", run_query(location, settings.query)
    if settings.query:
        raise InputError("--query requires a database URL as the input, such as postgresql://user@host/database.")
    if get_scheme(location) is not None:
        return name, download_files(location)
    with translate_read_errors(location):
        if is_delta_table(Path(location)):
            return name or location, export_snapshot(Path(location), name or location)
    return name or location, find_files(location)
