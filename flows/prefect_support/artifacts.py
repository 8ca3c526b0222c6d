"""Attach a Markdown summary of a job's result to its flow run."""

import re
from collections.abc import Iterable, Mapping

from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from flows.errors import format_safe_message
from flows.step_runner import JobName
from tasks.infrastructure.redaction import redact_urls
from tasks.outcome import HeldBack, Outcome, ScoringResult
from tasks.storage.run_record import RunRecord

_MARKDOWN_METACHARACTER = re.compile(r"[\\`*_\[\]<>|&~$#!]")


def attach_summary(job_name: JobName, result: Outcome | ScoringResult | Exception) -> None:
    """Store the summary as an artifact. A failure to store it does not change the state of the flow run."""
    try:
        create_markdown_artifact(_format_summary(result), key=f"emseg-{job_name}")
    except Exception as error:
        get_run_logger().warning("The summary artifact could not be created (%s).", type(error).__name__)


def _format_summary(result: Outcome | ScoringResult | Exception) -> str:
    match result:
        case Outcome(record=record):
            status = "Already published" if result.is_retry else record.status.capitalize()
            events = map(str, record.events)
            return _format_page(
                f"{status}: {record.k} segments of {record.rows:,} rows, as of {record.as_of}",
                [f"Files: {result.folder}", record.k_reason, *events, *record.warnings, *result.warnings],
                _format_segment_table(record, {summary.segment: summary.size for summary in record.segments}),
            )
        case ScoringResult(model_run=record):
            return _format_page(
                f"Scored {result.row_count:,} rows",
                [f"File: {result.path}", f"Model: run {record.run_id}", *result.warnings],
                _format_segment_table(record, result.segment_sizes),
            )
        case HeldBack(outcome=outcome):
            messages = [gate.message for gate in result.gates]
            if outcome:
                messages.append(f"Files: {outcome.folder}")
            return _format_page("Held back", messages)
    return _format_page("Failed", [format_safe_message(result)])


def _format_page(title: str, messages: Iterable[str], table_lines: Iterable[str] = ()) -> str:
    list_items = [f"- {_escape_markdown(message)}" for message in messages if message]
    return "\n".join([f"# {title}", "", *table_lines, *list_items])


def _format_segment_table(record: RunRecord, sizes: Mapping[int, int]) -> list[str]:
    row_count = max(sum(sizes.values()), 1)
    lines = ["| Segment | Name | Size | Share |", "|--:|---|--:|--:|"]
    for summary in record.segments:
        size = sizes.get(summary.segment, 0)
        lines.append(f"| {summary.segment} | {_escape_markdown(summary.name)} | {size:,} | {size / row_count:.1%} |")
    return [*lines, ""]


def _escape_markdown(text: str) -> str:
    single_line = " ".join(redact_urls(text).split())
    return _MARKDOWN_METACHARACTER.sub(r"\\\g<0>", single_line)
