"""The data dictionary of a run's Parquet files."""

import tomllib
from importlib.resources import files
from pathlib import Path

INTRODUCTION = """# Data dictionary

Every file also has the columns `run_id` and `as_of`. `<id>` is the input's id column, or `row` (the row number, from 0)
if it has none. A membership probability is the probability that a customer belongs to a segment. A share is a fraction
from 0 to 1.
"""


def render_data_dictionary(run_directory: Path) -> str:
    """Return Markdown that describes the Parquet files in `run_directory`. It quotes nothing from the input."""
    entries = tomllib.loads(files("tasks.report").joinpath("dictionary.toml").read_text(encoding="utf-8"))
    lines = [INTRODUCTION]
    for table_name, descriptions in entries.items():
        if not (run_directory / f"{table_name}.parquet").exists():
            continue
        lines += [f"## {table_name}.parquet", "", descriptions.pop("about"), "", "| Column | Meaning |", "|---|---|"]
        for column_names, description in descriptions.items():
            lines.append(f"| `{column_names.replace(', ', '`, `')}` | {description} |")
        lines.append("")
    return "\n".join(lines)
