"""Fit labels into a given width without a matplotlib layout pass. All widths are in inches."""

import textwrap
import unicodedata

from emcore.plotting.fonts import FONT_SIZE_POINTS, POINTS_PER_INCH, measure_character_width

MIN_CHARACTERS_PER_LINE = 4


def measure_text_width(text: str) -> float:
    """Return the width of one line of text, ignoring kerning."""
    return sum(map(measure_character_width, text)) * FONT_SIZE_POINTS / POINTS_PER_INCH


def truncate_text(text: str, max_width: float) -> str:
    """Fit `text` on one line by removing its middle, because long names tend to differ at their ends."""
    text = _replace_control_characters(text)
    width = measure_text_width(text)
    if width <= max_width:
        return text
    half_length = max(1, int(len(text) * max_width / width / 2) - 1)
    return f"{text[:half_length]}…{text[-half_length:]}"


def wrap_text(text: str, max_width: float, max_lines: int) -> str:
    """Wrap `text` to `max_width`, and replace what exceeds `max_lines` with an ellipsis."""
    text = _replace_control_characters(text)
    characters_per_line = int(len(text) * max_width / (measure_text_width(text) or 1))
    lines = textwrap.wrap(text, max(MIN_CHARACTERS_PER_LINE, characters_per_line))
    suffix = "…" if len(lines) > max_lines else ""
    return "\n".join(lines[:max_lines]) + suffix


def _replace_control_characters(text: str) -> str:
    return "".join(" " if unicodedata.category(character) == "Cc" else character for character in text)
