"""Detection of input columns in which most values are unknown to the model, as after a recoding."""

from dataclasses import dataclass

import pandas as pd

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.exceptions import InputError
from emcore.preprocessing.encoder import TableEncoder
from emcore.preprocessing.features import CategoricalFeature

MAX_REPLACED_SHARE = 0.5
"""The share of the rows expected at stored levels that unknown values may replace."""
MIN_UNKNOWN_ROWS = 10
"""Fewer rows with unknown values are assumed to be new customers with a new level."""
MAX_EXAMPLES = 3


@dataclass(frozen=True)
class UnknownValues:
    """A column whose values are mostly unknown to the model."""

    column: str
    share: float  # of the non-missing values
    examples: tuple[str, ...]

    @property
    def message(self) -> str:
        return f'Column "{self.column}": {self.share:.0%} of the values are unknown to the model.'


def find_unknown_values(encoder: TableEncoder, frame: pd.DataFrame) -> list[UnknownValues]:
    """Return the discrete columns of `frame` in which unknown values have replaced the stored levels."""
    frame = encoder.add_missing_outcome(frame)
    headers = encoder.resolve_headers(frame)
    continuous_columns = {feature.column for feature in encoder.numeric_features}
    results = []
    for feature in encoder.categorical_features:
        name = feature.column
        if name in continuous_columns and not feature.labels:
            continue
        values = pd.Series(encoder.parse_discrete_column(name, frame[headers[name]]))
        unknown_values = values[feature.find_value_indices(values.values) == feature.other_index]
        if _has_replaced_levels(feature, unknown_values, values.count()):
            examples = tuple(map(str, unknown_values.unique()[:MAX_EXAMPLES]))
            results.append(UnknownValues(name, len(unknown_values) / values.count(), examples))
    return results


def require_known_values(encoder: TableEncoder, frame: pd.DataFrame) -> None:
    """Raise InputError if `find_unknown_values` reports a column of `frame`."""
    if results := find_unknown_values(encoder, frame):
        raise InputError(
            f"{results[0].message} Restore the fitted spelling or refit. "
            "To score these rows as they are, set accept_change to true."
        )


def _has_replaced_levels(feature: CategoricalFeature, unknown_values: pd.Series, value_count: int) -> bool:
    """Return whether `unknown_values` are too many, among `value_count` values, to be rare levels.

    The model stores the total share of the pooled rare levels, but not their names. Renamed levels differ from them
    in two ways: they exceed that share, and each of them is frequent.
    """
    expected_pooled_count = feature.pooled_share * value_count
    replaced_count = len(unknown_values) - expected_pooled_count
    if feature.pooled_share > 0:
        row_counts = unknown_values.value_counts()
        replaced_count = min(replaced_count, row_counts[row_counts >= MIN_GROUP_SIZE].sum())
    max_replaced_count = MAX_REPLACED_SHARE * (value_count - expected_pooled_count)
    return bool(replaced_count >= MIN_UNKNOWN_ROWS and replaced_count > max_replaced_count)
