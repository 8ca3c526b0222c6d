"""Layout of the charts that have labeled rows, and optionally one column per segment."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes

from emcore.plotting.figure import Chart
from emcore.plotting.palette import get_contrast_color, get_segment_color
from emcore.plotting.text_layout import measure_text_width, truncate_text, wrap_text

MAX_FEATURE_ROWS = 22
MAX_AXIS_LABELS = 30
ONE_LINE_ROW_HEIGHT_INCHES = 0.26
TWO_LINE_ROW_HEIGHT_INCHES = 0.38
MIN_PANEL_HEIGHT_INCHES = 0.5


def create_row_chart(
    labels: Sequence[str], *, wrap_labels: bool, bottom: float = 0.5, top: float = 0.3
) -> tuple[Chart, Axes]:
    """Create a chart with one row per label, at y = 0, 1, ... from the top.

    Parameters
    ----------
    labels : sequence of str
        Beyond MAX_AXIS_LABELS, only every n-th label is shown.
    wrap_labels : bool
        Whether a long label is wrapped to two lines instead of being truncated.
    bottom, top : float
        Margins in inches.
    """
    step = _compute_label_step(len(labels))
    if wrap_labels:
        row_height = TWO_LINE_ROW_HEIGHT_INCHES
        tick_labels = [wrap_text(label, max_width=2.5, max_lines=2) for label in labels[::step]]
    else:
        row_height = ONE_LINE_ROW_HEIGHT_INCHES
        tick_labels = [truncate_text(label, max_width=3.2) for label in labels[::step]]
    label_width = max(map(measure_text_width, "\n".join(tick_labels).split("\n")))

    chart = Chart(height=bottom + top + max(MIN_PANEL_HEIGHT_INCHES, row_height * len(tick_labels)))
    axes = chart.add_panel(left=label_width + 0.3, right=0.3, bottom=bottom, top=top)
    axes.set_yticks(range(0, len(labels), step), tick_labels)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    return chart, axes


def add_segment_headers(axes: Axes, segment_ids: Sequence[int]) -> None:
    """Draw the segment ids in their colors above the columns x = 0, 1, ..."""
    axes.set_xticks([])
    for index in range(0, len(segment_ids), _compute_label_step(len(segment_ids))):
        color = get_segment_color(segment_ids[index])
        axes.annotate(
            str(segment_ids[index]),
            xy=(index, 1),
            xycoords=("data", "axes fraction"),
            xytext=(0, 7),
            textcoords="offset points",
            ha="center",
            va="bottom",
            color=get_contrast_color(color),
            bbox={"boxstyle": "round,pad=0.3", "facecolor": color, "linewidth": 0},
        )


def _compute_label_step(label_count: int) -> int:
    return max(1, math.ceil(label_count / MAX_AXIS_LABELS))
