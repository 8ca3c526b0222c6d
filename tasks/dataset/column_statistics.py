"""Compare the statistics of an input column with those of a published run."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from emcore.base.options import ParseOptions
from emcore.parsing import match_levels, parse_dates, parse_numbers
from tasks.dataset.table import Table
from tasks.storage.data_profile import ColumnBaseline

ORDER_VALUE_COLUMN = "mean_order_value"

ORDER_LOG_AGE_COLUMNS = ("recency", "tenure")
"""The features of an order log that grow by one per day without an order."""

MIN_NON_MODE_COUNT = 20
MIN_NON_MODE_SHARE = 0.05

STANDARD_ERROR_COUNT = 3
"""A difference within this many standard errors is attributed to sampling, so that small tables pass."""


def compute_baseline(
    column: pd.Series, kind: str, parse_options: ParseOptions, levels: Iterable[str] = ()
) -> ColumnBaseline:
    """Return the statistics of `column`. Equivalent spellings of `levels` count as those levels.

    Raises InputError if the values are not of type `kind`.
    """
    if kind == "category":
        return ColumnBaseline.from_values(
            pd.Series(match_levels(column, levels, parse_options, has_unlisted_levels=True))
        )
    parse = {"number": parse_numbers, "date": parse_dates}[kind]
    return ColumnBaseline.from_values(pd.Series(parse(column, parse_options)))


def get_monitored_columns(features: Mapping[str, str], table: Table) -> dict[str, str]:
    """Return the kind of each column to compare. An order log's sums and ages grow, but its order values do not."""
    if not table.order_log:
        return dict(features)
    additional_columns = (*table.order_log.attribute_columns, *table.order_log.joined_columns)
    return {ORDER_VALUE_COLUMN: "number"} | {name: features[name] for name in additional_columns if name in features}


def estimate_scale_factor(previous: ColumnBaseline, current: ColumnBaseline) -> float:
    """Return the factor closest to 1 by which all magnitude quantiles have moved in one direction, or 1.

    A new unit moves every quantile. Growth of the largest values, or a new group of customers, does not.
    """
    if not previous.magnitude_quantiles or not current.magnitude_quantiles:
        return 1.0
    ratios = np.divide(current.magnitude_quantiles, previous.magnitude_quantiles)
    return float(np.clip(1.0, ratios.min(), ratios.max()))


def compute_relabeled_share(previous: ColumnBaseline, current: ColumnBaseline) -> float:
    """Return the share of rows on which a new level has replaced a level that no longer occurs."""
    removed_share = sum(share for level, share in previous.level_shares.items() if not current.level_shares.get(level))
    added_share = sum(share for level, share in current.level_shares.items() if not previous.level_shares.get(level))
    return min(removed_share, added_share)


def has_become_constant(previous: ColumnBaseline, current: ColumnBaseline, previous_row_count: int) -> bool:
    """Return whether a column that varied now has one value, as after a failed join. A rare flag is exempt."""
    min_non_mode_count = max(MIN_NON_MODE_COUNT, MIN_NON_MODE_SHARE * previous_row_count)
    return current.non_mode_count == 0 and (previous.non_mode_count or 0) >= min_non_mode_count


def compute_mode_share(baseline: ColumnBaseline, row_count: int) -> float | None:
    """Return the share of the non-missing values that equal the mode, or None if it is unknown."""
    if baseline.non_mode_count is None:
        return None
    return 1 - baseline.non_mode_count / (row_count * (1 - baseline.missing_rate))


def compute_relative_share_increase(
    previous_share: float, share: float, row_counts: tuple[int, int], min_increase: float, growth_factor: float = 1
) -> float:
    """Return the increase of a share as a fraction of `1 - previous_share`.

    Returns 0 for an increase within `min_increase` or the sampling margin. `row_counts` are the sample sizes of the
    two shares. The rows that `growth_factor` adds to the table have replaced nothing, and do not count.
    """
    pooled_share = (previous_share + share) / 2
    if share - previous_share <= max(min_increase, compute_sampling_margin(pooled_share, row_counts)):
        return 0.0
    return 1 - max(growth_factor, 1) * (1 - share) / (1 - previous_share)


def compute_sampling_margin(share: float, row_counts: tuple[int, int]) -> float:
    """Return `STANDARD_ERROR_COUNT` standard errors of the difference between two estimates of `share`."""
    variance = max(share * (1 - share), 0) * sum(1 / row_count for row_count in row_counts)
    return float(STANDARD_ERROR_COUNT * np.sqrt(variance))
