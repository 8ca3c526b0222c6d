"""Measure how each segment differs from the other rows, in the original columns and units."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from emcore.base.disclosure import MIN_GROUP_SIZE, round_statistics
from emcore.base.typing import BoolArray, FloatArray, IntArray
from emcore.inspection.binning import (
    MIN_TOTAL_WEIGHT,
    MISSING_CODE,
    BinnedColumn,
    compute_bin_shares,
    discretize_column,
)

PROFILE_DTYPES = {
    "segment": "int64",
    "rank": "int64",
    "feature": "string",
    "kind": "string",
    "direction": "string",
    "separation": "float64",
    "effect": "float64",
    "level": "string",
    "value": "float64",
    "low": "float64",
    "high": "float64",
    "overall": "float64",
    "at_overall": "float64",
    "all_at_overall": "float64",
    "missing_share": "float64",
    "repeats": "string",
}

MIN_NOTABLE_EFFECT = 0.1
"""A feature with a smaller separation has the direction "usual"."""
KUIPER_CRITICAL_VALUE = 2.3
"""Two samples of one distribution have a Kuiper statistic below this value / sqrt(n) with probability 0.999."""
MAX_SIGNIFICANCE_THRESHOLD = 0.9
"""Caps the critical separation, so that a very small segment can still have a notable feature."""
MIN_REDUNDANT_CORRELATION = 0.9
"""Two features with a higher absolute rank correlation are redundant."""
MAX_TOP_FEATURE_RANK = 16
CORRELATION_ROW_COUNT = 2_000
QUARTILE_PROBABILITIES = np.array([0.25, 0.5, 0.75])

Statistics = dict[str, NDArray[Any]]
"""Some columns of a profile, each of shape (n_segments,)."""


class ProfiledSegments:
    """A grouping of weighted rows, which counts the values that a profile may describe.

    Attributes
    ----------
    ids : ndarray of shape (k,)
        In ascending order.
    indices : ndarray of shape (n_rows,)
        Each row's index in `ids`.
    """

    def __init__(self, labels: NDArray[Any], weights: FloatArray) -> None:
        self.ids, self.indices = np.unique(labels, return_inverse=True)
        self._weights = weights
        sizes = np.maximum(np.bincount(self.indices), np.bincount(self.indices, weights).round())
        # A segment below MIN_GROUP_SIZE is described as it is, because each shared output omits it entirely.
        self._min_value_counts = np.where(sizes >= MIN_GROUP_SIZE, MIN_GROUP_SIZE, 0)

    def count_values(self, column: BinnedColumn) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return the weighted counts per bin (k, n_bins), the number of values (k,) and the missing share (k,).

        A segment with fewer than MIN_GROUP_SIZE values gets no counts, as their statistics are individuals' values.
        """
        k = len(self.ids)
        counts, missing_counts = column.count_by_group(self.indices, k, self._weights)
        missing_shares = missing_counts / (missing_counts + counts.sum(axis=1))
        value_counts = np.bincount(self.indices[column.codes != MISSING_CODE], minlength=k)
        reported_mask = value_counts >= self._min_value_counts
        return counts * reported_mask[:, None], value_counts * reported_mask, missing_shares


class Profiler:
    """Profiles any grouping of a fixed set of rows, with rank statistics that are robust to units, logs and typos.

    Parameters
    ----------
    values : DataFrame of shape (n_rows, n_features)
        Parsed values.
    kinds : mapping of str to str
        The kind of each column: "number", "date" or "category".
    weight : ndarray of shape (n_rows,), optional
        Row weights, by default 1.
    """

    def __init__(self, values: pd.DataFrame, kinds: Mapping[str, str], weight: FloatArray | None = None) -> None:
        self.values = values
        self.kinds = kinds
        self.weights = np.ones(len(values)) if weight is None else weight
        self.binned_columns = {name: discretize_column(column) for name, column in values.items()}

    def compute_profile(self, labels: NDArray[Any]) -> pd.DataFrame:
        """Compare each segment with the other rows.

        Parameters
        ----------
        labels : ndarray of shape (n_rows,)
            The segment id of each row.

        Returns
        -------
        DataFrame
            One record per segment and feature, with the columns of `PROFILE_DTYPES`, by decreasing separation.
        """
        segments = ProfiledSegments(labels, self.weights)
        contrasts = [self._contrast_feature(name, segments) for name in self.binned_columns]
        if not contrasts:
            return pd.DataFrame(columns=list(PROFILE_DTYPES)).astype(PROFILE_DTYPES)
        # Each column has shape (n_segments, n_features).
        columns = {key: np.array([contrast[key] for contrast in contrasts]).T for key in contrasts[0]}
        order = np.lexsort((-columns["separation"], columns["direction"] == "usual"))
        columns = {key: np.take_along_axis(column, order, axis=1) for key, column in columns.items()}
        columns["rank"] = np.broadcast_to(np.arange(1, len(contrasts) + 1), order.shape)
        columns["repeats"] = np.full(order.shape, None)
        for index, notable_mask in enumerate(_get_notable_mask(columns)):
            names, levels = columns["feature"][index, notable_mask], columns["level"][index, notable_mask]
            columns["repeats"][index, notable_mask] = self._find_redundant_features(names, levels)
        return pd.DataFrame(
            {key: pd.Series(columns[key].ravel(), dtype=dtype) for key, dtype in PROFILE_DTYPES.items()}
        )

    def _find_redundant_features(self, names: NDArray[Any], levels: NDArray[Any]) -> list[str | None]:
        """Return, for each of one segment's features by rank, the higher-ranked feature that it repeats, or None."""
        ranks = np.array(list(map(self._compute_normalized_ranks, names, levels)))
        correlated_mask = np.abs(ranks @ ranks.T) > MIN_REDUNDANT_CORRELATION
        repeats: list[str | None] = []
        for index in range(len(names)):
            matches = (other for other in range(index) if repeats[other] is None and correlated_mask[index, other])
            repeats.append(next((names[other] for other in matches), None))
        return repeats

    def _compute_normalized_ranks(self, name: str, level: str) -> FloatArray:
        """Return the centered, unit-norm ranks of a subsample. A category is reduced to an indicator of `level`."""
        column = self.binned_columns[name]
        stride = 1 + len(column.codes) // CORRELATION_ROW_COUNT
        slots = column.codes[::stride] + 1  # slot 0 holds the missing values
        counts = np.bincount(slots, minlength=len(column.bounds) + 1)
        slot_ranks = counts.cumsum() - counts / 2 if column.is_ordered else np.append(0.0, column.bounds == level)
        mean_rank = counts[1:] @ slot_ranks[1:] / max(counts[1:].sum(), 1)
        ranks = np.where(slots > 0, slot_ranks[slots] - mean_rank, 0)
        return ranks / (np.linalg.norm(ranks) or 1)

    @cached_property
    def _sorted_columns(self) -> dict[str, tuple[IntArray, FloatArray]]:
        """The indices and the values of the non-missing rows of each numeric column, by ascending value."""
        sorted_columns = {}
        for name, column in self.values.items():
            if self.binned_columns[name].is_ordered:
                numbers = column.to_numpy(float)
                order = np.argsort(numbers)[: np.count_nonzero(~np.isnan(numbers))]
                sorted_columns[name] = order, numbers[order]
        return sorted_columns

    def _contrast_feature(self, name: str, segments: ProfiledSegments) -> Statistics:
        column = self.binned_columns[name]
        k = len(segments.ids)
        counts, inside_sizes, missing_shares = segments.count_values(column)
        if column.is_ordered:
            statistics = _contrast_distributions(counts) | self._summarize_values(name, segments, inside_sizes > 0)
        else:
            statistics = _contrast_levels(column, counts)

        outside_sizes = inside_sizes.sum() - inside_sizes
        comparable_mask = (inside_sizes > 0) & (outside_sizes > 0)
        critical_separations = KUIPER_CRITICAL_VALUE * np.sqrt(1 / inside_sizes.clip(1) + 1 / outside_sizes.clip(1))
        significant_mask = statistics["separation"] >= critical_separations.clip(max=MAX_SIGNIFICANCE_THRESHOLD)
        # A feature does not separate the members that have no value in it.
        separations = np.where(comparable_mask, statistics["separation"] * (1 - missing_shares), 0)
        notable_mask = significant_mask & (separations >= MIN_NOTABLE_EFFECT)
        return statistics | {
            "segment": segments.ids,
            "feature": np.full(k, name, object),
            "kind": np.full(k, self.kinds[name], object),
            "direction": np.where(notable_mask, statistics["direction"], "usual"),
            "separation": separations,
            "effect": np.where(comparable_mask, statistics["effect"], 0),
            "missing_share": missing_shares,
        }

    def _summarize_values(self, name: str, segments: ProfiledSegments, reported_mask: BoolArray) -> Statistics:
        """Return each reported segment's quartiles of a numeric column, and its share of rows at the overall median."""
        k = len(segments.ids)
        order, sorted_values = self._sorted_columns[name]
        segment_indices = segments.indices[order]
        if not reported_mask.all():
            row_mask = reported_mask[segment_indices]
            order, sorted_values, segment_indices = order[row_mask], sorted_values[row_mask], segment_indices[row_mask]
        weights = self.weights[order]
        member_indices = (np.flatnonzero(segment_indices == index) for index in range(k))
        quartiles = [_compute_quartiles(sorted_values[indices], weights[indices]) for indices in member_indices]
        rounded = round_statistics([*quartiles, _compute_quartiles(sorted_values, weights)], sorted_values)
        low, median, high = rounded[:k].T
        overall_median = rounded[k, 1]
        tied_weights = np.bincount(segment_indices, np.where(sorted_values == overall_median, weights, 0), k)
        total_weights = np.bincount(segment_indices, weights, k)
        return {
            "level": np.full(k, None),
            "value": median,
            "low": low,
            "high": high,
            "overall": np.full(k, overall_median),
            "at_overall": tied_weights / total_weights.clip(MIN_TOTAL_WEIGHT),
            "all_at_overall": np.full(k, tied_weights.sum() / total_weights.sum().clip(MIN_TOTAL_WEIGHT)),
        }


def select_top_features(profile: pd.DataFrame, max_feature_count: int) -> pd.DataFrame:
    """Return each segment's highest-ranked features that are notable and not redundant."""
    return profile[_get_notable_mask(profile) & profile.repeats.isna()].groupby("segment").head(max_feature_count)


def _get_notable_mask(profile: pd.DataFrame | Statistics) -> Any:
    return (profile["rank"] <= MAX_TOP_FEATURE_RANK) & (profile["direction"] != "usual")


def _contrast_distributions(counts: FloatArray) -> Statistics:
    """Compare each segment's distribution over ordered bins with that of the other rows."""
    inside_shares, outside_shares = compute_bin_shares(counts)
    cdf_differences = np.cumsum(outside_shares - inside_shares, axis=1)
    upward_shifts = cdf_differences.max(axis=1).clip(0)
    downward_shifts = (-cdf_differences).max(axis=1).clip(0)
    two_sided_mask = np.minimum(upward_shifts, downward_shifts) > np.maximum(upward_shifts, downward_shifts) / 2
    central_mask = two_sided_mask & (cdf_differences.argmax(axis=1) < cdf_differences.argmin(axis=1))
    one_sided_directions = np.where(upward_shifts > downward_shifts, "high", "low")
    directions = np.where(two_sided_mask, np.where(central_mask, "middle", "varied"), one_sided_directions)
    kuiper_statistics = (upward_shifts + downward_shifts).clip(max=1)
    cliffs_deltas = (inside_shares * (2 * np.cumsum(outside_shares, axis=1) - outside_shares - 1)).sum(axis=1)
    return {"direction": directions, "separation": kuiper_statistics, "effect": cliffs_deltas}


def _contrast_levels(column: BinnedColumn, counts: FloatArray) -> Statistics:
    """Compare each segment with the other rows at its most over-represented level."""
    k = len(counts)
    undefined_columns = ("value", "low", "high", "overall", "at_overall", "all_at_overall")
    defaults: Statistics = {
        "direction": np.full(k, "high"),
        "separation": np.zeros(k),
        "effect": np.zeros(k),
        "level": np.full(k, None),
        **dict.fromkeys(undefined_columns, np.full(k, np.nan)),
    }
    if not (column.reportable_mask.any() and counts.any()):
        return defaults
    inside_shares, outside_shares = compute_bin_shares(counts)
    excess_shares = inside_shares - outside_shares
    best_codes = np.where(column.reportable_mask, excess_shares, -np.inf).argmax(axis=1)
    effects = excess_shares[np.arange(k), best_codes]
    return defaults | {
        "separation": effects.clip(0),
        "effect": effects,
        "level": column.bounds[best_codes],
        "value": np.where(counts.any(axis=1), inside_shares[np.arange(k), best_codes], np.nan),
        "overall": counts.sum(axis=0)[best_codes] / counts.sum(),
    }


def _compute_quartiles(sorted_values: FloatArray, weights: FloatArray) -> FloatArray:
    if not len(sorted_values):
        return np.full(3, np.nan)
    cumulative_weights = weights.cumsum()
    targets = cumulative_weights[-1] * QUARTILE_PROBABILITIES
    lower = sorted_values[cumulative_weights.searchsorted(targets)]
    upper = sorted_values[cumulative_weights.searchsorted(targets, "right")]
    return np.asarray((lower + upper) / 2)
