"""The result of the forecast step."""

from dataclasses import dataclass, field

import pandas as pd


@dataclass(frozen=True)
class ForecastResult:
    """The summary tables by file stem, the metrics, and the warnings to add to the run's record."""

    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
