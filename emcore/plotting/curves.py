"""Line plots of a fit: the information criterion by component count, and the log-likelihood by iteration."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from emcore.base.options import COVARIANCE_ALIASES
from emcore.plotting.figure import SMALL_FONT_SIZE_POINTS, Chart, apply_style
from emcore.plotting.palette import MUTED_COLOR, TEXT_COLOR

COVARIANCE_LABELS = {code: f"{code} ({alias})" for alias, code in COVARIANCE_ALIASES.items()}
MARKERS = ("o", "s", "^", "D", "v", "P", "X")
LINE_STYLES = ("-", "--", ":", "-.")
UNSELECTED_COLOR = "#8d97a5"
Y_LABEL_OFFSET_INCHES = 0.95
MAX_WIDELY_SPACED_LEGEND_ENTRIES = 8
MAX_MARKED_ITERATIONS = 60
MIN_LOG_LIKELIHOOD_RANGE = 1e-4


@apply_style
def plot_criterion(sweep_table: pd.DataFrame, criterion: str = "bic") -> Chart:
    """Plot the criterion by component count, with one line per covariance structure.

    The lines are gray, because colors identify segments.

    Parameters
    ----------
    sweep_table : DataFrame
        With the columns of sweep.parquet. Without `n_components`, `k` is the component count.
    criterion : str
        "aic" or "icl". Any other value plots the BIC.
    """
    if criterion not in ("aic", "icl"):
        criterion = "bic"
    # A fit whose components were merged appears at several K, so it is plotted at its component count.
    x_column = "n_components" if "n_components" in sweep_table else "k"
    selected_rows = sweep_table[sweep_table.chosen]
    chart = Chart(height=3.5)
    axes = chart.add_panel(left=1.15, right=1.75)

    groups = sweep_table.groupby("covariance_type", sort=False)
    for (covariance_type, rows), marker, line_style in zip(groups, cycle(MARKERS), cycle(LINE_STYLES)):
        scores = rows.groupby(x_column)[criterion].min()
        is_selected = covariance_type in set(selected_rows.covariance_type)
        axes.plot(
            scores.index,
            scores,
            linestyle=line_style,
            color=TEXT_COLOR if is_selected else UNSELECTED_COLOR,
            marker=marker,
            markersize=4,
            linewidth=1.3,
            label=COVARIANCE_LABELS.get(covariance_type, covariance_type),
            zorder=3 if is_selected else 2,
        )
    for row in selected_rows.to_dict("records"):
        component_count = row[x_column]
        label = f"Chosen: K = {row['k']}"
        if component_count != row["k"]:
            label += f",\nfrom {component_count} components"
        axes.plot(
            component_count,
            row[criterion],
            "o",
            markersize=14,
            color=TEXT_COLOR,
            markerfacecolor="none",
            markeredgewidth=1.5,
            zorder=4,
            label=label,
        )
    label_spacing = 0.9 if len(axes.lines) <= MAX_WIDELY_SPACED_LEGEND_ENTRIES else 0.3
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=SMALL_FONT_SIZE_POINTS, labelspacing=label_spacing)
    axes.margins(0.05, 0.1)
    _configure_ticks(axes)
    y_label = f"{criterion.upper()} (lower is better)"
    chart.set_axis_labels(axes, "Number of components", y_label, y_offset=Y_LABEL_OFFSET_INCHES)
    return chart


@apply_style
def plot_convergence(objective_history: Sequence[float]) -> Chart:
    """Plot `objective_history`, the log-likelihood per row after each EM iteration."""
    chart = Chart(height=2.4)
    axes = chart.add_panel(left=1.15, top=0.2)
    iteration_count = len(objective_history)
    marker = "o" if iteration_count <= MAX_MARKED_ITERATIONS else ""
    axes.plot(np.arange(1, iteration_count + 1), objective_history, color=MUTED_COLOR, marker=marker, markersize=3)
    # Autoscaling would make a change in the last decimals look like a large improvement.
    if iteration_count and np.ptp(objective_history) < MIN_LOG_LIKELIHOOD_RANGE:
        final_value = objective_history[-1]
        axes.set_ylim(final_value - MIN_LOG_LIKELIHOOD_RANGE, final_value + MIN_LOG_LIKELIHOOD_RANGE)
    _configure_ticks(axes)
    chart.set_axis_labels(axes, "EM iteration", "Log-likelihood per row", y_offset=Y_LABEL_OFFSET_INCHES)
    return chart


def _configure_ticks(axes: Axes) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value, 9):z,.10g}"))
    axes.grid(axis="y")
