"""Read files, URLs, SQL queries and DataFrames into a `Table`."""

from tasks.ingestion.reader import read_input

__all__ = ["read_input"]
