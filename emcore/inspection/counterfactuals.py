"""Find the smallest change that moves a row to another segment: the fewest columns, then the fewest percentiles."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from emcore.base.options import AllowedChange
from emcore.base.typing import FloatArray
from emcore.inspection.level_conflicts import encode_levels, match_conflict
from emcore.inspection.reference_quantiles import is_category
from emcore.model.fitted_model import FittedModel

MAX_CHANGED_COLUMNS = 12
BEAM_WIDTH = 3
MAX_RETAINED_COLUMNS = 16
"""The number of columns that stay in the search after each has been evaluated alone."""
MAX_INITIAL_CANDIDATES = 2_000
"""With many columns, this limit reduces the number of percentiles that are evaluated per column."""
LEVEL_CHANGE_COST = 0.5
"""Changing a level costs as much as moving a numeric value across half of the rows."""
PATH_POINT_COUNT = 200
MIN_PROBABILITY = 1e-320

Change = dict[str, Any]
"""New values by column name."""

DerivedColumns = Mapping[str, Callable[[pd.DataFrame], Any]]
"""Functions that compute a column from a frame of the other columns, by column name."""


@dataclass(frozen=True)
class ChangeConstraints:
    """The allowed change of every fitted column, and the columns that change only as a result of others."""

    allowed_changes: Mapping[str, AllowedChange]
    derived_columns: DerivedColumns

    def is_allowed(self, name: str, current_value: Any, new_value: Any) -> bool:
        """Return whether the search may change column `name` from `current_value` to `new_value`."""
        allowed_change = self.allowed_changes[name]
        if allowed_change == "none" or name in self.derived_columns or new_value == current_value:
            return False
        return allowed_change == "any" or (new_value > current_value) == (allowed_change == "increase")


def find_counterfactual(
    model: FittedModel, row: pd.DataFrame, target_segment: int, constraints: ChangeConstraints
) -> Change:
    """Return new values that move `row`, a one-row frame of parsed values, to `target_segment`.

    The result is empty if no small set of plausible values within `constraints` does. Every column is evaluated alone.
    Combinations are found by beam search, so a smaller change may exist.
    """
    search = _CounterfactualSearch(model, row, model.segments.ids.index(target_segment), constraints)
    edits = search.list_edits()
    beam: list[Change] = [{}]
    for _ in range(MAX_CHANGED_COLUMNS):
        candidates = [change | {name: value} for change in beam for name, value in edits if name not in change]
        if not candidates:
            break
        margins = search.compute_margins(candidates)
        if (margins > 0).any():
            change = search.select_smallest_change([candidates[index] for index in np.flatnonzero(margins > 0)])
            return search.add_derived_values(change)
        ranked = [candidates[index] for index in np.argsort(-margins, kind="stable")]
        retained_columns = list(dict.fromkeys(name for change in ranked for name in change))[:MAX_RETAINED_COLUMNS]
        edits = [(name, value) for name, value in edits if name in retained_columns]
        beam = _select_beam(ranked)
    return {}


class _CounterfactualSearch:
    """Generates and scores changes to one row."""

    def __init__(
        self, model: FittedModel, row: pd.DataFrame, target_index: int, constraints: ChangeConstraints
    ) -> None:
        self.model = model
        self.constraints = constraints
        self.row = row
        self.target_index = target_index
        self.current_values = {name: column.iloc[0] for name, column in row.items()}
        self.category_names = {name for name, column in row.items() if is_category(column)}
        self.quantiles = {name: np.array(values) for name, values in model.reference_quantiles.items()}
        # A conflict that the row already has is not the result of a change.
        codes = encode_levels(model.encoder, row)
        self.conflicts = [
            conflict for conflict in model.stored.level_conflicts if not match_conflict(conflict, codes)[0]
        ]

    def list_edits(self) -> list[tuple[str, Any]]:
        """Return the allowed (column, new value) pairs of the non-missing columns, up to the extreme quantiles."""
        max_value_count = max(2, MAX_INITIAL_CANDIDATES // len(self.current_values))
        edits = []
        for name, quantiles in self.model.reference_quantiles.items():
            current_value = self.current_values[name]
            if pd.isna(current_value):
                continue
            values = list(dict.fromkeys(quantiles))
            if name not in self.category_names and len(values) > max_value_count:
                indices = np.linspace(0, len(values) - 1, max_value_count).round().astype(int)
                values = [values[index] for index in indices]
            edits += [(name, value) for value in values if self.constraints.is_allowed(name, current_value, value)]
        return edits

    def compute_margins(self, changes: list[Change]) -> FloatArray:
        """Return the log odds of the target segment against the best other segment, after each change.

        The margin is -inf for a change that gives the row two conflicting levels.
        """
        rows = self._apply_changes(changes)
        log_memberships = np.log(self.model.predict_proba(rows).clip(MIN_PROBABILITY))
        best_other = np.delete(log_memberships, self.target_index, axis=1).max(axis=1)
        margins: FloatArray = log_memberships[:, self.target_index] - best_other
        codes = encode_levels(self.model.encoder, rows)
        for conflict in self.conflicts:
            margins[match_conflict(conflict, codes)] = -np.inf
        return margins

    def select_smallest_change(self, successful_changes: list[Change]) -> Change:
        """Shrink the cheapest of `successful_changes`, and return the smallest result."""
        cheapest = _select_beam(sorted(successful_changes, key=self._compute_cost))
        return min(map(self._shrink_change, cheapest), key=lambda change: (len(change), self._compute_cost(change)))

    def add_derived_values(self, change: Change) -> Change:
        """Return `change` with the new value of each derived column that it affects."""
        derived_values = self._apply_changes([change])[list(self.constraints.derived_columns)].iloc[0]
        return change | {name: value for name, value in derived_values.items() if value != self.current_values[name]}

    def _apply_changes(self, changes: list[Change]) -> pd.DataFrame:
        """Return one changed copy of the row per change."""
        changed_columns = {}
        for name in set().union(*changes):
            current_value = self.current_values[name]
            values = [change.get(name, current_value) for change in changes]
            changed_columns[name] = pd.Categorical(values) if name in self.category_names else np.array(values)
        return self.row.iloc[[0] * len(changes)].assign(**changed_columns).assign(**self.constraints.derived_columns)

    def _shrink_change(self, change: Change) -> Change:
        """Move each column back toward its current value while the row stays in the target segment."""
        for name in list(change):
            candidates = [change | {name: value} for value in self._interpolate_path(name, change[name])]
            change = candidates[int((self.compute_margins(candidates) > 0).argmax())]
        return {name: value for name, value in change.items() if value != self.current_values[name]}

    def _interpolate_path(self, name: str, end: Any) -> list[Any]:
        """Return values from the current one to `end`: integers for an integer column, else 3 significant digits."""
        start = self.current_values[name]
        if name in self.category_names:
            return [start, end]
        quantiles = self.quantiles[name]
        is_integer = (quantiles == quantiles.round()).all()
        decimals = 0 if is_integer else 2 - int(np.floor(np.log10(abs(end - start))))
        points = np.append(np.linspace(start, end, PATH_POINT_COUNT).round(decimals), quantiles)
        points = np.unique(points[(points > min(start, end)) & (points < max(start, end))])
        return [start, *sorted(points.tolist(), reverse=bool(end < start)), end]

    def _compute_cost(self, change: Change) -> float:
        return sum(self._compute_rank_distance(name, value) for name, value in change.items())

    def _compute_rank_distance(self, name: str, value: Any) -> float:
        """Return the share of rows between the current value of column `name` and `value`."""
        if name in self.category_names:
            return LEVEL_CHANGE_COST
        quantiles = self.quantiles[name]
        endpoints = [self.current_values[name], value]
        start_rank, end_rank = quantiles.searchsorted(endpoints) + quantiles.searchsorted(endpoints, "right")
        return float(abs(end_rank - start_rank) / (2 * len(quantiles)))


def _select_beam(ranked_changes: list[Change]) -> list[Change]:
    """Return the first `BEAM_WIDTH` changes that have distinct sets of columns."""
    best_by_columns: dict[frozenset[str], Change] = {}
    for change in ranked_changes:
        best_by_columns.setdefault(frozenset(change), change)
        if len(best_by_columns) == BEAM_WIDTH:
            break
    return list(best_by_columns.values())
