"""`emseg compare`."""

from pathlib import Path

import pandas as pd

from emcore.continuity.segment_matching import NO_SEGMENT
from flows.cli.terminal import print_line, print_table
from tasks.commands.compare_runs import compare_runs
from tasks.storage.run_store import RunStore


def print_comparison(output_directory: Path, selector_a: str, selector_b: str) -> None:
    """Print the settings that differ between two runs, their metrics, and the contingency table of their segments."""
    store = RunStore(output_directory)
    record_a = store.find_run(selector_a)
    record_b = store.find_run(selector_b)
    comparison = compare_runs(store, record_a, record_b)
    print_line(f"A is {record_a.run_id}, and B is {record_b.run_id}.")
    for title, values_by_name in (("Changed setting", comparison.settings), ("Metric", comparison.metrics)):
        if values_by_name:
            rows = [(name, *map(_format_value, values)) for name, values in values_by_name.items()]
            print_table((title, "A", "B"), rows)

    if comparison.migrations is None:
        print_line()
        print_line("Assignments are not compared: both runs need a fitted model, and either ids or the same input.")
        return
    _print_contingency_table(comparison.migrations)
    if comparison.ari is not None:
        print_line()
        print_line(f"Adjusted Rand index on shared customers: {comparison.ari:.3f}")


def _print_contingency_table(migrations: pd.DataFrame) -> None:
    contingency = migrations.fillna(NO_SEGMENT).pivot_table("count", "from", "to", "sum", fill_value=0)
    header = ["A \\ B", *("not in B" if segment == NO_SEGMENT else str(segment) for segment in contingency.columns)]
    rows = [
        ("not in A" if segment == NO_SEGMENT else segment, *(f"{count:,}" for count in counts))
        for segment, counts in contingency.iterrows()
    ]
    print_table(header, rows, right_aligned=range(len(header)))


def _format_value(value: object) -> str:
    if value is None:
        return ""
    return f"{value:,.6g}" if isinstance(value, float) else str(value)
