"""The plot of each segment's size and value over time."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import EngFormatter

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.plotting.figure import LEGEND_WIDTH_INCHES, Chart, apply_style
from emcore.plotting.palette import get_segment_color

PANEL_HEIGHT_INCHES = 2.6
MAX_MARKED_DATES = 30
TITLE_BY_COLUMN = {"size": "Customers", "total_value": "Total value"}


@apply_style
def plot_history(history: pd.DataFrame, segment_names: Mapping[int, str]) -> Chart:
    """Plot one line per segment: its size, and below that its total value if `history` has values.

    The value of a segment below MIN_GROUP_SIZE is omitted, because it would disclose that of its members.

    Parameters
    ----------
    history : DataFrame
        With the columns of segment_history.parquet. Of several runs with one as-of date, the last is shown.
    segment_names : mapping of int to str
        Names of the current segments, by id.
    """
    history = history[history.sequence == history.groupby("as_of").sequence.transform("max")]
    history = history.assign(total_value=history.total_value.where(history["size"] >= MIN_GROUP_SIZE))
    columns = [column for column in TITLE_BY_COLUMN if history[column].notna().any()]
    names = {segment: segment_names.get(segment, "(retired)") for segment in sorted(set(history.segment))}
    dates = pd.to_datetime(history.as_of)
    chart = Chart(PANEL_HEIGHT_INCHES * len(columns))
    for index, column in enumerate(columns):
        axes = chart.add_panel(
            left=0.7,
            right=LEGEND_WIDTH_INCHES,
            top=0.35 + PANEL_HEIGHT_INCHES * index,
            bottom=0.5 + PANEL_HEIGHT_INCHES * (len(columns) - 1 - index),
        )
        table = history.assign(as_of=dates).pivot(index="as_of", columns="segment", values=column)
        marker = "o" if len(table) <= MAX_MARKED_DATES else ""
        for segment, values in table.items():
            axes.plot(table.index, values, color=get_segment_color(segment), marker=marker, markersize=3, clip_on=False)
        locator = AutoDateLocator(minticks=1, maxticks=7)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        axes.yaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set(title=TITLE_BY_COLUMN[column], xlim=(dates.min(), dates.max()))
        axes.set_ylim(bottom=min(0, history[column].min()))
        axes.grid(axis="y")
    chart.add_segment_legend(names, [])
    return chart
