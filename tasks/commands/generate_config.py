"""Generate a config file, for `emseg init`."""

import json
from typing import Any

import pandas as pd
import yaml

from emcore.base.exceptions import REDACTED, InputError
from emcore.base.records import ColumnDecision
from emcore.parsing import normalize_header, parse_column
from emcore.preprocessing.encoder_fitting import fit_encoder
from emcore.training.fit import MAX_SAMPLE_ROWS
from tasks.commands.order_log_detection import detect_order_log
from tasks.dataset.column_resolution import resolve_columns
from tasks.dataset.id_detection import ID_NAME_PATTERN, detect_id_column
from tasks.dataset.table import Table
from tasks.infrastructure.redaction import redact_nested
from tasks.ingestion import read_input
from tasks.settings import Settings

MAX_ENTRY_WIDTH = 40
SUGGESTED_SETTINGS = {
    "k": "k: 2-8        # the numbers of segments to try",
    "exclude": "exclude: []   # columns to exclude from the fit",
    "missing": "missing: []   # additional markers of a missing value, such as -200",
}


def generate_config(settings: Settings) -> str:
    """Return YAML with the non-default `settings`, and a comment on the model of each input column."""
    settings.check_as_of()
    notes = []
    if not settings.amount and (roles := _detect_roles(settings)):
        settings = settings.model_copy(update=roles)
        notes.append(f"The rows appear to be orders. Check the proposed {', '.join(f'`{role}`' for role in roles)}.")
    config = settings.model_dump(mode="json", exclude_defaults=True)
    try:
        table = read_input(settings.expand_date_placeholders())
    except InputError as error:
        if not notes:
            raise
        # The remedy, such as a `filter` for one currency, belongs in this file.
        return _format_settings(config, [*notes, f"FIX THIS FIRST. {error}"])
    settings = resolve_columns(settings, table)
    sample = table.sample_rows(MAX_SAMPLE_ROWS, settings.seed)
    detected_id = detect_id_column(sample)
    if detected_id and not settings.id:
        config["id"] = detected_id

    suggestions = [line for name, line in SUGGESTED_SETTINGS.items() if name not in config]
    if not (table.is_order_log or detected_id) and (repeated_id := _find_repeated_id_column(sample)):
        suggestions.append(f'"{repeated_id}" repeats. If these rows are orders, set `id`, `date` and `amount`.')
    column_lines = [
        "The model of each column. To override one, uncomment `columns` and its line, and change the value.",
        "columns:",
        *_format_decisions(_decide_columns(sample, table, settings, config.get("id")), sample),
    ]
    row_noun = "customers in an order log" if table.is_order_log else "rows"
    comments = [f"Settings for {table.name}: {table.row_count:,} {row_noun}.", *notes, *table.warnings]
    return "\n".join([_format_settings(config, comments), *map(_format_comments, (suggestions, column_lines))])


def _detect_roles(settings: Settings) -> dict[str, str]:
    """Return the settings that name the columns of an order log, or none if the input is not one."""
    table = read_input(settings.expand_date_placeholders().model_copy(update={"join": None, "filter": {}}))
    return detect_order_log(table.sample_rows(MAX_SAMPLE_ROWS, settings.seed), table.id_column, settings)


def _format_comments(lines: list[str]) -> str:
    """Return `lines` as YAML comments. Control characters become spaces, so that none can end a comment."""
    printable_lines = ("".join(char if char.isprintable() else " " for char in line) for line in lines)
    return "".join(f"# {line}\n" for line in printable_lines)


def _format_settings(config: dict[str, Any], comments: list[str]) -> str:
    redacted_config = redact_nested(config)
    if redacted_config != config:
        comments = [*comments, f"Replace each {REDACTED} with its secret, or supply secrets through the environment."]
    return _format_comments(comments) + yaml.safe_dump(redacted_config, allow_unicode=True, sort_keys=False)


def _find_repeated_id_column(sample: pd.DataFrame) -> str | None:
    """Return the first column that has an id-like name and duplicate values."""
    for name, column in sample.items():
        if ID_NAME_PATTERN.search(name) and column.dropna().duplicated().any():
            return str(name)
    return None


def _decide_columns(
    sample: pd.DataFrame, table: Table, settings: Settings, id_column: str | None
) -> list[ColumnDecision]:
    """Return the decision for each column, in input order. A column that cannot be parsed is ignored."""
    roles = {id_column: "the id", settings.labels: "the labels"}
    role_by_header = {normalize_header(name): role for name, role in roles.items() if name}
    ignore_reasons = {}
    for name, column in sample.items():
        if role := role_by_header.get(normalize_header(name)):
            ignore_reasons[name] = role
        elif name not in settings.exclude and name not in settings.columns:
            try:
                parse_column(column, settings)
            except InputError as error:
                ignore_reasons[name] = f"FIX THIS FIRST. {error}"
    encoder = fit_encoder(sample.drop(columns=list(ignore_reasons)), settings, table.as_of)
    decisions = {decision.column: decision for decision in encoder.decisions}
    for name, reason in ignore_reasons.items():
        decisions[name] = ColumnDecision(column=name, model="ignore", reason=reason)
    return [decisions[name] for name in sample]


def _format_decisions(decisions: list[ColumnDecision], sample: pd.DataFrame) -> list[str]:
    """Return the entries of the `columns` setting, with the reasons as aligned comments."""
    entries = [f"{_quote_yaml_key(decision.column)}: {decision.model}" for decision in decisions]
    width = min(max(map(len, entries)), MAX_ENTRY_WIDTH)
    lines = []
    for entry, decision in zip(entries, decisions, strict=True):
        missing_rate = sample[decision.column].isna().mean()
        suffix = f" [{missing_rate:.1%} missing]" if missing_rate else ""
        lines.append(f"  {entry:<{width}}  # {decision.reason}{suffix}")
    return lines


def _quote_yaml_key(name: str) -> str:
    return name if name.isidentifier() and name.lower() != "null" else json.dumps(name, ensure_ascii=False)
