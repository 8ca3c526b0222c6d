"""Run Great Expectations on a DataFrame."""

import json
import logging
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from emcore.base.exceptions import InputError, Sensitive, format_suggestion
from tasks.infrastructure.telemetry import disable_telemetry

disable_telemetry()

import great_expectations as gx  # noqa: E402
from great_expectations.data_context.types.base import ProgressBarsConfig  # noqa: E402
from great_expectations.exceptions.exceptions import GreatExpectationsError  # noqa: E402
from great_expectations.execution_engine import pandas_execution_engine  # noqa: E402
from great_expectations.expectations.expectation import Expectation  # noqa: E402
from great_expectations.expectations.expectation_configuration import ExpectationConfiguration  # noqa: E402
from great_expectations.expectations.registry import list_registered_expectation_implementations  # noqa: E402

logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
# It would hash each frame for a batch marker that nothing reads. On text, that costs more than the checks do.
pandas_execution_engine.HASH_THRESHOLD = 0

MAX_MESSAGE_LENGTH = 300


@dataclass(frozen=True)
class ExpectationResult:
    """The result of one expectation on one frame. `unexpected_indices` label the first rows that fail it."""

    passed: bool
    checked_count: int
    unexpected_count: int
    unexpected_indices: tuple[Any, ...]
    observed_value: object
    error: str | None


def run_expectations(
    frame: pd.DataFrame, expectations: Sequence[Expectation], max_example_count: int
) -> list[ExpectationResult]:
    """Return the result of each of `expectations` on `frame`, in the same order."""
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("emseg").add_dataframe_asset("input")
    batch = asset.add_batch_definition_whole_dataframe("rows").get_batch({"dataframe": frame})
    # Great Expectations reorders the results, so each expectation carries its index.
    indexed_expectations = [
        expectation.copy(update={"meta": {"index": index}, "id": None})
        for index, expectation in enumerate(expectations)
    ]
    with warnings.catch_warnings(action="ignore"):
        results: list[Any] = batch.validate(
            gx.ExpectationSuite("emseg", indexed_expectations),
            result_format={"result_format": "SUMMARY", "partial_unexpected_count": max_example_count},
        ).results
    results.sort(key=lambda result: result.expectation_config.meta["index"])
    return [_convert_result(result) for result in results]


def load_suite(path: Path) -> list[Expectation]:
    """Load the expectations of a suite one by one, since `ExpectationSuite` silently drops unknown ones."""
    try:
        suite = json.loads(path.read_bytes())
        configurations = [ExpectationConfiguration(**entry) for entry in suite["expectations"]]
    except (ValueError, KeyError, TypeError, GreatExpectationsError) as error:
        reason = Sensitive(shorten_message(repr(error)))
        raise InputError(f"{path} is not a Great Expectations 1.x suite in JSON: ", reason) from error
    if not configurations:
        raise InputError(f"The suite {path} has no expectations, so it would pass any input.")
    known_types = list_registered_expectation_implementations()
    expectations = []
    for configuration in configurations:
        if configuration.type not in known_types:
            suggestion = format_suggestion(configuration.type, known_types)
            raise InputError(f'The suite {path} has an unknown expectation, "{configuration.type}". {suggestion}')
        try:
            configuration.process_suite_parameters(suite.get("suite_parameters") or {}, interactive_evaluation=True)
            expectations.append(configuration.to_domain_obj())
        except (ValueError, TypeError, GreatExpectationsError) as error:
            reason = Sensitive(shorten_message(str(error)))  # It may quote a `value_set` of customers' values.
            raise InputError(f"The suite {path} has an invalid {configuration.type}: ", reason) from error
    return expectations


def shorten_message(text: str) -> str:
    """Return `text` as one line of at most `MAX_MESSAGE_LENGTH` characters."""
    return " ".join(text.split())[:MAX_MESSAGE_LENGTH]


def _convert_result(result: Any) -> ExpectationResult:
    details = result.result
    exception_info = result.exception_info or {}
    # `exception_info` is either one record, or one record per metric.
    errors = [
        record["exception_message"]
        for record in [exception_info, *exception_info.values()]
        if isinstance(record, dict) and record.get("raised_exception")
    ]
    return ExpectationResult(
        passed=bool(result.success),
        checked_count=(details.get("element_count") or 0) - (details.get("missing_count") or 0),
        unexpected_count=details.get("unexpected_count") or 0,
        unexpected_indices=tuple(details.get("partial_unexpected_index_list") or ()),
        observed_value=details.get("observed_value"),
        error=shorten_message(errors[0]) if errors else None,
    )
