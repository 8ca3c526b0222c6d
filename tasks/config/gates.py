"""The settings of the gates: the checks that prevent a run from being published."""

import re
from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from emcore.base.exceptions import InputError
from emcore.base.options import Options
from tasks.config.paths import LocalPath

_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DURATION = re.compile(r"(?P<amount>\d{1,6}(?:\.\d+)?) ?(?P<unit>[smhdw])")


def parse_duration(text: str) -> timedelta:
    """Parse a duration such as "26h". The unit is required, because hours and days are equally plausible."""
    match = _DURATION.fullmatch(text.strip())
    if not match:
        raise InputError(f'"{text}" is not an age. Specify a number with a unit, such as 90m, 26h or 2d.')
    return timedelta(**{_DURATION_UNITS[match["unit"]]: float(match["amount"])})


def _validate_duration(value: Any) -> str:
    parse_duration(str(value))
    return str(value)


class GateSettings(Options):
    """The thresholds beyond which a run is held back."""

    suite: LocalPath | None = Field(None, description="The path of your own Great Expectations suite, in JSON.")
    max_age: Annotated[str, BeforeValidator(_validate_duration)] | None = Field(
        None, description="The maximum age of the data, such as 2d."
    )
    max_shrink: float = Field(
        0.2, ge=0, le=1, description="The maximum relative decrease in the row count since the previous run."
    )
    max_missing_rise: float = Field(
        0.1, ge=0, le=1, description="The maximum increase in a column's fraction of missing values."
    )
    max_rescale: float = Field(2.0, gt=1, description="The maximum factor by which a column's scale may change.")
    max_moved: float = Field(0.25, ge=0, le=1, description="The maximum fraction of customers who change segment.")
    accept_change: bool = Field(False, description="Publish even if a gate detects a change since the previous run.")
