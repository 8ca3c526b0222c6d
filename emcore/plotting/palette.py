"""Colors. A segment's color depends only on its id, so it is the same in every figure and every run."""

from collections.abc import Sequence

import numpy as np

from emcore.base.typing import FloatArray

# The first six are from the Okabe-Ito palette. Each further color maximizes the minimum Oklab distance to the earlier
# ones, over normal vision, protanopia, deuteranopia and tritanopia.
SEGMENT_COLORS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#56b4e9", "#cc79a7", "#731900", "#213a73"),
    *("#b5dead", "#947bef", "#efce4a", "#845273", "#00e6ff", "#a53a29", "#9cbd8c", "#104aad"),
    *("#6b3a4a", "#84cece", "#e67b3a", "#b5524a", "#73ad6b", "#8c2910", "#6b4284", "#9c638c"),
)

TEXT_COLOR = "#1c2430"
MUTED_COLOR = "#5b6675"
NEUTRAL_COLOR = "#aab2bd"
BORDER_COLOR = "#dfe3e8"

MAX_DARK_BACKGROUND_LUMA = 135
"""Out of 255."""


def get_segment_color(segment_id: int) -> str:
    """Return the color of a segment as "#rrggbb"."""
    return SEGMENT_COLORS[(segment_id - 1) % len(SEGMENT_COLORS)]


def get_segment_rgb(segment_ids: Sequence[int]) -> FloatArray:
    """Return the colors of the segments as an array of shape (segment_count, 3), with values from 0 to 1."""
    return convert_to_rgb([get_segment_color(segment_id) for segment_id in segment_ids])


def convert_to_rgb(colors: Sequence[str]) -> FloatArray:
    """Convert "#rrggbb" colors to an array of shape (color_count, 3), with values from 0 to 1."""
    # Not matplotlib's converter: the report imports this module also when `figures` is false.
    return np.array([[channel / 255 for channel in bytes.fromhex(color[1:])] for color in colors])


def get_contrast_color(background_color: str) -> str:
    """Return the text color, dark or white, that is more legible on `background_color` ("#rrggbb")."""
    red, green, blue = bytes.fromhex(background_color[1:])
    luma = 0.299 * red + 0.587 * green + 0.114 * blue
    return TEXT_COLOR if luma > MAX_DARK_BACKGROUND_LUMA else "#ffffff"
