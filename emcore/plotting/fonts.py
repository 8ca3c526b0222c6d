"""Font metrics, and fallback fonts for the characters that matplotlib's bundled font lacks."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

FONT_FAMILY = "DejaVu Sans"
FONT_SIZE_POINTS = 9
REGULAR_FONT_WEIGHT = 400
FALLBACK_GLYPH_WIDTH_EM = 1.15
MEASUREMENT_SIZE_PIXELS = 100
POINTS_PER_INCH = 72


@cache
def get_supported_characters(family: str) -> frozenset[str]:
    """Return the characters for which the font `family` has a glyph."""
    return frozenset(map(chr, _load_font(family).get_charmap()))


@cache
def measure_character_width(character: str) -> float:
    """Return the advance width of `character` in em units."""
    if character not in get_supported_characters(FONT_FAMILY):
        return FALLBACK_GLYPH_WIDTH_EM
    font = _load_font(FONT_FAMILY)
    font.set_size(MEASUREMENT_SIZE_PIXELS, POINTS_PER_INCH)
    width_pixels = font.load_char(ord(character)).linearHoriAdvance / 2**16  # 16.16 fixed point
    return width_pixels / MEASUREMENT_SIZE_PIXELS


@cache
def find_fallback_families(characters: frozenset[str]) -> list[str]:
    """Return installed font families that cover as many of `characters` as possible, sans-serif families first."""
    # The Last Resort font maps every character to a placeholder box.
    installed_families = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.weight == REGULAR_FONT_WEIGHT and font.style == "normal" and "Last Resort" not in font.name
    }
    fallback_families = []
    for family in sorted(installed_families, key=lambda name: ("Sans" not in name, name)):
        if not characters:
            break
        # Loading fails for a bitmap font, and for one that was uninstalled after matplotlib cached its font list.
        with suppress(OSError, RuntimeError):
            if covered_characters := characters & get_supported_characters(family):
                fallback_families.append(family)
                characters -= covered_characters
    return fallback_families


def _load_font(family: str) -> FT2Font:
    return font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
