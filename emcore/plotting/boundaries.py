"""Scatter plots of the segments in a projection.

Each dot aggregates the rows in one bin of a grid, and represents at least `min_group_size` rows.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Patch

from emcore.base.disclosure import MIN_GROUP_SIZE
from emcore.base.exceptions import InputError
from emcore.base.typing import FloatArray, IntArray
from emcore.inspection.projection import Axis, SampleProjection
from emcore.plotting.binned_scatter import aggregate_points
from emcore.plotting.figure import (
    FIGURE_WIDTH_INCHES,
    LEGEND_WIDTH_INCHES,
    MAX_LEGEND_ENTRIES,
    SMALL_FONT_SIZE_POINTS,
    Chart,
    apply_style,
)
from emcore.plotting.palette import (
    MUTED_COLOR,
    SEGMENT_COLORS,
    TEXT_COLOR,
    convert_to_rgb,
    get_contrast_color,
    get_segment_color,
    get_segment_rgb,
)
from emcore.plotting.text_layout import truncate_text
from emcore.plotting.ticks import compute_ticks

SHADING_GRID_SIZE = 140
SHADING_OPACITY = 0.16
CURVE_POINT_COUNT = 560
HISTOGRAM_BIN_COUNT = 40
MAX_LOG_ODDS_CONTOUR_SEGMENTS = 12
MIN_PROBABILITY = 1e-15
REFERENCE_COUNT_QUANTILE = 0.99
"""A dot has relative size 1 at this quantile of the bin counts."""
MAX_RELATIVE_DOT_SIZE = 1.5
MIN_ELLIPSE_ROWS = 2
ELLIPSE_COVERAGE = 0.8
ELLIPSE_RADIUS_STD = np.sqrt(-2 * np.log(1 - ELLIPSE_COVERAGE))
ID_LABEL_SHIFTS = np.array([(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)])
MIN_ID_LABEL_DISTANCE_SHIFTS = 0.9

AMBIGUOUS_REGION_COLOR = "#c3c8cf"
HISTOGRAM_COLOR = "#e8ebef"
OTHER_LABEL_COLOR = "#c5cbd3"


class _SegmentGaussian(NamedTuple):
    segment_id: int
    mean: FloatArray
    covariance: FloatArray


@apply_style
def plot_boundaries(projection: SampleProjection, min_group_size: int = 1) -> Chart:
    """Plot the rows with the soft segment boundaries, one ellipse per segment and the ambiguous region.

    Parameters
    ----------
    projection : SampleProjection
        With one or two axes. One axis gives membership curves over a histogram.
    min_group_size : int
        The minimum number of rows per dot.
    """
    if len(projection.axes) == 1:
        return _plot_membership_curves(projection, min_group_size)
    model = projection.sample.model
    chart = Chart(height=5.6)
    axes = chart.add_panel(left=0.85 if projection.uses_feature_axes else 0.4, right=LEGEND_WIDTH_INCHES, top=0.2)

    x, y = (np.linspace(*axis.limits, SHADING_GRID_SIZE) for axis in projection.axes)
    grid_points = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    memberships = projection.compute_memberships(grid_points).reshape(len(y), len(x), -1)
    colors = get_segment_rgb(model.segments.ids)
    shading = 1 - SHADING_OPACITY * (memberships @ (1 - colors)).clip(0, 1)
    axes.imshow(shading, extent=(x[0], x[-1], y[0], y[-1]), origin="lower", aspect="auto", interpolation="nearest")
    region_handles = _draw_ambiguous_region(axes, x, y, memberships, model.options.ambiguity)
    _draw_dots(axes, projection, projection.sample.segment_indices, colors, min_group_size, grid_size=70)
    _draw_ellipses(axes, projection, min_group_size)
    _draw_segment_ids(axes, projection, min_group_size, shift_fraction=0.045)
    _configure_axes(chart, axes, projection)
    chart.add_segment_legend(model.segments.names, region_handles + _build_group_size_handles(min_group_size))
    return chart


@apply_style
def plot_label_comparison(projection: SampleProjection, labels: pd.Series, min_group_size: int = 1) -> Chart:
    """Plot the rows twice: colored by segment, and colored by known label.

    Parameters
    ----------
    projection : SampleProjection
        With one or two axes.
    labels : Series of length row_count
        The known label of each row. A label gets the color of the segment that it overlaps most, if that is unused.
    min_group_size : int
        The minimum number of rows per dot.
    """
    sample = projection.sample
    if len(labels) != len(sample.weights):
        raise InputError(f"There are {len(labels):,} labels for {len(sample.weights):,} rows. Pass one label per row.")
    label_counts = labels.value_counts()
    levels = label_counts.index[label_counts >= MIN_GROUP_SIZE][:MAX_LEGEND_ENTRIES]
    label_codes = pd.Index(list(levels)).get_indexer(labels)
    segment_ids = sample.model.segments.ids
    label_colors = _match_label_colors(label_codes, len(levels), sample.segment_indices, segment_ids)

    chart = Chart(height=3.9)
    segment_axes = chart.add_panel(left=0.8, right=5.2)
    segment_rgb = get_segment_rgb(segment_ids)
    _draw_dots(segment_axes, projection, sample.segment_indices, segment_rgb, min_group_size, grid_size=45)
    _draw_segment_ids(segment_axes, projection, min_group_size, shift_fraction=0.075)
    _configure_axes(chart, segment_axes, projection)
    segment_axes.set_title("Segments")

    label_axes = chart.add_panel(left=3.95, right=2.05)
    label_rgb = convert_to_rgb([*label_colors, OTHER_LABEL_COLOR])  # code -1 selects the last color
    _draw_dots(label_axes, projection, label_codes, label_rgb, min_group_size, grid_size=45)
    _configure_axes(chart, label_axes, projection, show_y_axis=False)
    title = f"Known labels: {labels.name}" if labels.name else "Known labels"
    label_axes.set_title(truncate_text(title, max_width=4))

    # The leading space keeps matplotlib from hiding a label that starts with an underscore.
    handles = [
        Patch(color=color, label=f" {truncate_text(str(level), max_width=1.7)}")
        for level, color in zip(levels, label_colors, strict=True)
    ]
    if (label_codes < 0).any():
        handles.append(Patch(color=OTHER_LABEL_COLOR, label=" other or missing"))
    chart.add_legend(handles + _build_group_size_handles(min_group_size), left=1 - 2 / FIGURE_WIDTH_INCHES, top=0.93)
    return chart


@apply_style
def plot_3d(projection: SampleProjection, min_group_size: int = 1) -> Chart:
    """Plot the rows in three dimensions, colored by segment.

    Parameters
    ----------
    projection : SampleProjection
        With three axes.
    min_group_size : int
        The minimum number of rows per dot.
    """
    if len(projection.axes) < 3:
        raise InputError("A 3D view needs at least three features. Use plot_boundaries instead.")
    sample = projection.sample
    segments = sample.model.segments
    chart = Chart(height=5.6)
    axes: Any = chart.add_panel(left=0.1, right=LEGEND_WIDTH_INCHES + 0.3, bottom=0.25, top=0, projection="3d")
    _draw_dots(axes, projection, sample.segment_indices, get_segment_rgb(segments.ids), min_group_size, grid_size=36)
    for plot_axis, axis in zip((axes.xaxis, axes.yaxis, axes.zaxis), projection.axes, strict=True):
        plot_axis.set_ticks(*compute_ticks(axis))
        plot_axis.set_pane_color("#f7f8fa")
        plot_axis.set_label_text(truncate_text(axis.label, max_width=3))
    x_axis, y_axis, z_axis = projection.axes
    axes.set(xlim=x_axis.limits, ylim=y_axis.limits, zlim=z_axis.limits)
    axes.view_init(elev=22, azim=-55)
    chart.add_segment_legend(segments.names, _build_group_size_handles(min_group_size))
    return chart


def _plot_membership_curves(projection: SampleProjection, min_group_size: int) -> Chart:
    """Plot each segment's probability along the only axis, over a histogram of the rows."""
    model = projection.sample.model
    (axis,) = projection.axes
    chart = Chart(height=3.6)
    axes = chart.add_panel(left=0.85, right=LEGEND_WIDTH_INCHES, top=0.2)

    bins = aggregate_points(projection, projection.sample.segment_indices, min_group_size, HISTOGRAM_BIN_COUNT)
    bin_width = np.ptp(axis.limits) / HISTOGRAM_BIN_COUNT
    axes.bar(bins.centers[:, 0], bins.counts / bins.counts.max(initial=1), bin_width, color=HISTOGRAM_COLOR)

    x = np.linspace(*axis.limits, CURVE_POINT_COUNT)
    memberships = projection.compute_memberships(x[:, None])
    ambiguous_mask = memberships.max(axis=1) < model.options.ambiguity
    axes.fill_between(x, 0, 1, where=ambiguous_mask, color=AMBIGUOUS_REGION_COLOR, linewidth=0)
    for segment_id, probabilities in zip(model.segments.ids, memberships.T, strict=True):
        axes.plot(x, probabilities, color=get_segment_color(segment_id))
    axes.set_xticks(*compute_ticks(axis))
    axes.set_xlim(axis.limits)
    chart.set_axis_labels(axes, axis.label, "Membership probability")
    handles = [Patch(color=HISTOGRAM_COLOR, label="Customers"), Patch(color=AMBIGUOUS_REGION_COLOR, label="Ambiguous")]
    chart.add_segment_legend(model.segments.names, handles)
    return chart


def _draw_ambiguous_region(
    axes: Axes, x: FloatArray, y: FloatArray, memberships: FloatArray, threshold: float
) -> list[Patch]:
    """Shade the region where no probability reaches `threshold`, and return its legend handles.

    `memberships` has shape (len(y), len(x), segment_count).
    """
    segment_count = memberships.shape[2]
    if segment_count == 1 or threshold <= 1 / segment_count:
        return []
    axes.contourf(x, y, threshold - memberships.max(axis=2), [0, 1], colors=AMBIGUOUS_REGION_COLOR)
    # A region narrower than the grid spacing would be drawn as dashes. Log odds interpolate well across it.
    if 0.5 < threshold < 1 and segment_count <= MAX_LOG_ODDS_CONTOUR_SEGMENTS:
        max_log_odds = np.log(threshold / (1 - threshold))
        probabilities = memberships.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        for log_odds in np.log(probabilities / (1 - probabilities)).transpose(2, 0, 1):
            axes.contourf(x, y, log_odds, [-max_log_odds, max_log_odds], colors=AMBIGUOUS_REGION_COLOR)
    return [Patch(color=AMBIGUOUS_REGION_COLOR, label=f"Ambiguous: confidence < {100 * threshold:g}%")]


def _draw_dots(
    axes: Any,
    projection: SampleProjection,
    groups: IntArray,
    group_colors: FloatArray,
    min_group_size: int,
    grid_size: int,
) -> None:
    bins = aggregate_points(projection, groups, min_group_size, grid_size)
    reference_count = np.quantile(bins.counts, REFERENCE_COUNT_QUANTILE) if len(bins.counts) else 1
    sizes = np.sqrt(bins.counts / reference_count).clip(0, MAX_RELATIVE_DOT_SIZE)
    coordinates = bins.centers.T if len(projection.axes) > 1 else (bins.centers[:, 0], sizes)
    options = {"depthshade": False} if len(projection.axes) == 3 else {"rasterized": True}
    axes.scatter(*coordinates, s=1 + 19 * sizes, c=group_colors[bins.groups], linewidths=0, alpha=0.85, **options)


def _build_group_size_handles(min_group_size: int) -> list[Patch]:
    if min_group_size <= 1:
        return []
    return [Patch(color="none", label=f"{min_group_size}+ customers per dot")]


def _iterate_gaussians(projection: SampleProjection, min_group_size: int) -> Iterator[_SegmentGaussian]:
    """Yield the two-dimensional Gaussian of each segment that has enough rows to be shown."""
    if len(projection.axes) < 2:
        return
    segment_ids = projection.sample.model.segments.ids
    for segment_id, weight, mean, covariance in zip(segment_ids, *projection.gaussians, strict=True):
        if weight >= max(min_group_size, MIN_ELLIPSE_ROWS):
            yield _SegmentGaussian(segment_id, mean, covariance)


def _draw_ellipses(axes: Axes, projection: SampleProjection, min_group_size: int) -> None:
    for gaussian in _iterate_gaussians(projection, min_group_size):
        variances, eigenvectors = np.linalg.eigh(gaussian.covariance)
        width, height = 2 * ELLIPSE_RADIUS_STD * np.sqrt(variances)
        angle = np.degrees(np.arctan2(eigenvectors[1, 0], eigenvectors[0, 0]))
        color = get_segment_color(gaussian.segment_id)
        x, y = gaussian.mean
        axes.add_artist(Ellipse((x, y), width, height, angle=angle, fill=False, edgecolor=color, linewidth=1.6))


def _draw_segment_ids(axes: Axes, projection: SampleProjection, min_group_size: int, shift_fraction: float) -> None:
    """Draw each segment's id at its mean, shifted by `shift_fraction` of an axis if it would cover another id."""
    axis_ranges = np.array([np.ptp(axis.limits) for axis in projection.axes])
    used_positions: list[FloatArray] = []
    for gaussian in _iterate_gaussians(projection, min_group_size):
        position = _find_free_position(gaussian.mean / axis_ranges, used_positions, shift_fraction)
        used_positions.append(position)
        x, y = position * axis_ranges
        color = get_segment_color(gaussian.segment_id)
        axes.text(
            x,
            y,
            str(gaussian.segment_id),
            color=get_contrast_color(color),
            ha="center",
            va="center",
            fontsize=SMALL_FONT_SIZE_POINTS,
            bbox={"boxstyle": "circle,pad=0.25", "facecolor": color, "edgecolor": "white"},
        )


def _find_free_position(position: FloatArray, used_positions: Sequence[FloatArray], shift: float) -> FloatArray:
    """Return `position` or its first shift that is clear of `used_positions`. Return `position` if none is."""
    for candidate in position + shift * ID_LABEL_SHIFTS:
        if all(np.hypot(*(candidate - other)) > MIN_ID_LABEL_DISTANCE_SHIFTS * shift for other in used_positions):
            return np.asarray(candidate)
    return position


def _configure_axes(chart: Chart, axes: Axes, projection: SampleProjection, show_y_axis: bool = True) -> None:
    x_axis = projection.axes[0]
    y_axis = projection.axes[1] if len(projection.axes) > 1 else Axis("Customers", (0, MAX_RELATIVE_DOT_SIZE + 0.1))
    if not show_y_axis:
        y_axis = Axis("", y_axis.limits)
    axes.set_xticks(*compute_ticks(x_axis))
    axes.set_yticks(*compute_ticks(y_axis))
    axes.set(xlim=x_axis.limits, ylim=y_axis.limits)
    axes.spines[:].set_visible(True)
    if projection.uses_feature_axes:
        chart.set_axis_labels(axes, x_axis.label, y_axis.label, y_offset=0.62)
    else:
        chart.set_axis_labels(axes, x_axis.label, y_axis.label, x_offset=0.1, y_offset=0.1)


def _match_label_colors(
    label_codes: IntArray, level_count: int, segment_indices: IntArray, segment_ids: Sequence[int]
) -> list[str]:
    """Return one color per label level, by matching levels to segments greedily in order of overlap."""
    labeled_mask = label_codes >= 0
    overlap_counts = np.zeros((level_count, len(segment_ids)))
    np.add.at(overlap_counts, (label_codes[labeled_mask], segment_indices[labeled_mask]), 1)
    segment_colors = [get_segment_color(segment_id) for segment_id in segment_ids]
    matched_colors: dict[int, str] = {}
    while overlap_counts.any():
        level_index, segment_index = divmod(int(overlap_counts.argmax()), len(segment_ids))
        matched_colors[level_index] = segment_colors[segment_index]
        overlap_counts[level_index] = 0
        overlap_counts[:, segment_index] = 0
    unused_colors = (color for color in (*SEGMENT_COLORS, TEXT_COLOR) if color not in segment_colors)
    return [matched_colors.get(index) or next(unused_colors, MUTED_COLOR) for index in range(level_count)]
