"""Read and validate the input of `emseg score`."""

from dataclasses import replace

import pandas as pd

from emcore.base.exceptions import MissingColumnError, suggest_close_match
from emcore.parsing import find_column
from emcore.parsing.levels import is_missing_marker
from emcore.preprocessing.unknown_values import find_unknown_values
from tasks.context import PublishedRun
from tasks.dataset.column_statistics import compute_baseline, estimate_scale_factor, get_monitored_columns
from tasks.dataset.table import Table
from tasks.ingestion import read_input
from tasks.ingestion.schema_inference import TextColumnSettings
from tasks.outcome import HeldBack
from tasks.settings import Settings
from tasks.storage.run_record import Gate
from tasks.topics.scoring import apply_published_topics

MAX_VALIDATED_ROWS = 20_000
MIN_ROWS_FOR_DISTRIBUTION_CHECK = 20
MAX_OUTLIER_SHARE = 0.5

SPARSE_MISSING_RATE = 0.5
"""A column with at least this missing rate in the published run may be empty in the rows to score."""


class _ScoringSettings(Settings, TextColumnSettings):
    """The settings of `score`, with the columns that the model requires to be read as text."""


def read_scoring_input(settings: Settings, run: PublishedRun) -> Table:
    """Read the input with the input settings of `run`. The id column is required only if `settings` names it."""
    encoder = run.model.encoder
    # A few rows cannot show that "NA" or "unknown" is a level of a column, but the model can.
    text_columns = tuple(
        feature.column for feature in encoder.categorical_features if any(map(is_missing_marker, feature.labels))
    )
    inherited = settings.inherit_input_settings(run.record.settings)
    inherited = inherited.with_default_day_first(encoder.parse_options.day_first)
    # An order log supplies an additional column only if the settings name it.
    model_settings = {"features": tuple(encoder.kinds), "columns": run.record.settings.get("columns", {})}
    inherited = inherited.model_copy(update=model_settings)
    scoring_settings = _ScoringSettings.model_construct(**dict(inherited), text_columns=text_columns)
    try:
        table = read_input(scoring_settings, require_join_match=False)  # every row may be a new customer
        return apply_published_topics(scoring_settings, table, run.record)
    except MissingColumnError as error:
        if settings.id or scoring_settings.amount or scoring_settings.join:
            raise
        table = read_input(scoring_settings.model_copy(update={"id": None}))
        warning = f'The output has the row number, in column "row", instead of an id. {error.safe_message}'
        return replace(table, warnings=(*table.warnings, warning))


def validate_scoring_input(settings: Settings, table: Table, run: PublishedRun) -> None:
    """Raise HeldBack if the model of `run` is not applicable to `table`."""
    gates = _check_required_columns(table, run)
    if not gates and not settings.accept_change:
        sample = table.sample_rows(MAX_VALIDATED_ROWS)
        gates = _check_unknown_values(sample, run)
        if not gates and table.row_count >= MIN_ROWS_FOR_DISTRIBUTION_CHECK:
            gates = _check_distributions(settings, table, sample, run)
    if gates:
        raise HeldBack(tuple(gates))


def _check_required_columns(table: Table, run: PublishedRun) -> list[Gate]:
    encoder = run.model.encoder
    gates = []
    for name in encoder.kinds:
        if name != encoder.outcome and not find_column(name, table.columns):
            hint = suggest_close_match(name, table.columns)
            message = f'The model requires column "{name}", which is not in the input. {hint}'
            gates.append(Gate(name="lost_column", column=name, message=message))
    return gates


def _check_unknown_values(sample: pd.DataFrame, run: PublishedRun) -> list[Gate]:
    return [
        Gate(
            name="unknown_values",
            column=unknown.column,
            message=f"{unknown.message} Were its levels renamed? If the values are correct, add --accept-change.",
            examples=unknown.examples,
            waivable=True,
        )
        for unknown in find_unknown_values(run.model.encoder, sample)
    ]


def _check_distributions(settings: Settings, table: Table, sample: pd.DataFrame, run: PublishedRun) -> list[Gate]:
    """Check for empty columns and outliers.

    The rows may be any subset of the customers, so a column's scale is reported only if most rows are outliers.
    """
    encoder = run.model.encoder
    outlier_share = run.model.assign(sample, table.as_of)["outlier"].mean()
    is_mostly_outliers = outlier_share > MAX_OUTLIER_SHARE
    outlier_message = (
        f"{outlier_share:.0%} of the rows are outliers under the model. If the data is correct, add --accept-change."
        + _format_as_of_hint(table, run)
    )

    gates = []
    for name, kind in get_monitored_columns(encoder.kinds, table).items():
        fitted = run.profile.baselines.get(name)
        column = find_column(name, table.columns)
        if not fitted or not column:
            continue
        current = compute_baseline(sample[column], kind, settings)
        factor = estimate_scale_factor(fitted, current)
        if current.missing_rate == 1 and fitted.missing_rate < SPARSE_MISSING_RATE and name != encoder.outcome:
            gates.append(Gate(name="missing_values", column=name, message=f'Column "{name}" is empty.'))
        elif is_mostly_outliers and max(factor, 1 / factor) > settings.max_rescale:
            message = f'The values of column "{name}" are {factor:.3g} times the fitted ones, and {outlier_message}'
            gates.append(Gate(name="changed_unit", column=name, message=message))
    if is_mostly_outliers and not gates:
        gates.append(Gate(name="mostly_outliers", message=outlier_message))
    return gates


def _format_as_of_hint(table: Table, run: PublishedRun) -> str:
    """Return a hint if the elapsed time alone could have made the rows outliers, and otherwise an empty string."""
    has_dates = table.is_order_log or "date" in run.record.features.values()
    if table.as_of == run.record.as_of or not has_dates:
        return ""
    return (
        f" Dates are converted to ages on {table.as_of}, but the model is as of {run.record.as_of}."
        " Set --as-of to the date that these rows describe, or refit with `emseg run`."
    )
