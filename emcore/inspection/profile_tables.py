"""Tables that compare the segments, with one record per numeric feature and per frequent level of a category."""

import numpy as np
import pandas as pd

from emcore.inspection.binning import compute_bin_shares
from emcore.inspection.formatting import ColumnLabels, format_subject
from emcore.inspection.profiles import ProfiledSegments, Profiler

MAX_REPORTED_LEVELS = 10

LEVEL_SHARE_DTYPES = {
    "segment": "int64",
    "feature": "string",
    "level": "string",
    "value": "float64",
    "overall": "float64",
    "effect": "float64",
}


def compute_level_shares(profiler: Profiler, labels: np.ndarray) -> pd.DataFrame:
    """Return each segment's share at each frequent level (`value`), and its excess over the other rows (`effect`)."""
    segments = ProfiledSegments(labels, profiler.weights)
    records = []
    for name, column in profiler.binned_columns.items():
        if column.is_ordered:
            continue
        counts, _, _ = segments.count_values(column)
        if not counts.any():
            continue
        inside_shares, outside_shares = compute_bin_shares(counts)
        totals = counts.sum(axis=0)
        frequent_codes = np.argsort(-totals, kind="stable")[:MAX_REPORTED_LEVELS]
        for code in frequent_codes[column.reportable_mask[frequent_codes]]:
            overall_share = totals[code] / totals.sum()
            for index in np.flatnonzero(counts.any(axis=1)):
                share = inside_shares[index, code]
                effect = share - outside_shares[index, code] if outside_shares[index].any() else 0
                records.append((segments.ids[index], name, column.bounds[code], share, overall_share, effect))
    return pd.DataFrame(records, columns=list(LEVEL_SHARE_DTYPES)).astype(LEVEL_SHARE_DTYPES)


def build_profile_overview(
    profile: pd.DataFrame, levels: pd.DataFrame, max_title_count: int, column_labels: ColumnLabels | None = None
) -> dict[str, pd.DataFrame]:
    """Return the records of the numeric features and levels that differ most, by display title.

    The levels of one feature are adjacent.
    """
    numeric = profile[profile.kind != "category"]
    numeric = numeric.assign(title=numeric.feature)
    records = pd.concat([numeric, _select_distinct_levels(levels)], ignore_index=True)
    top_titles = records.groupby("title", sort=False).separation.max().nlargest(max_title_count).index
    records = records[records.title.isin(top_titles)]
    feature_separations = records.groupby("feature").separation.transform("max").to_numpy()
    records = records.iloc[np.argsort(-feature_separations, kind="stable")]
    overview = {}
    first_records = records.drop_duplicates("title").itertuples()
    for record, (raw_title, rows) in zip(first_records, records.groupby("title", sort=False), strict=True):
        title = format_subject(record, column_labels) + (" (age)" if record.kind == "date" else "")
        overview[raw_title if title in overview else title] = rows  # two columns may have the same label
    return overview


def _select_distinct_levels(levels: pd.DataFrame) -> pd.DataFrame:
    """Drop a flag's more frequent level, which mirrors the other, and repeats of a level that columns share."""
    levels = levels.reset_index(drop=True)
    levels_by_feature = levels.groupby("feature")["level"]
    flag_mask = levels_by_feature.transform("nunique") == 2
    levels = levels[~flag_mask | (levels.level == levels_by_feature.transform("last"))]
    levels = levels.assign(kind="category", separation=levels.effect.abs(), title=levels.feature + ": " + levels.level)
    signatures = levels[~flag_mask[levels.index]].groupby("title", sort=False).agg({"level": "first", "value": tuple})
    return levels[~levels.title.isin(signatures.index[signatures.duplicated()])]
