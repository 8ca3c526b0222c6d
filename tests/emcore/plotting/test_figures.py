from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager

from emcore.plotting.drift import plot_drift, plot_migrations
from emcore.plotting.fonts import find_fallback_families
from emcore.plotting.palette import get_segment_rgb

SPECIAL_TEXTS = ["<script>", "$x^2$", r"$\frac$", "=1+1", "[red]", "_hidden", "年收入"]
DISPLAY_GAMMA = 2.2

# Linear RGB as perceived without red or green cones (Machado, Oliveira and Fernandes, 2009).
COLOR_VISION_MATRICES = {
    "normal": np.eye(3),
    "protanopia": [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
    "deuteranopia": [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
}


def make_drift_chart(features):
    return plot_drift(pd.DataFrame({"segment": pd.NA, "feature": features, "psi": 0.05}))


def extract_texts(chart):
    return {element.text for element in ElementTree.fromstring(chart.to_svg()).findall(".//{*}text")}


@pytest.mark.filterwarnings("error")
def test_text_is_rendered_literally_regardless_of_rc_params_and_fonts(monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [font for font in manager.ttflist if font.name == "DejaVu Sans"])
    find_fallback_families.cache_clear()
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        chart = make_drift_chart([*SPECIAL_TEXTS, "bell\a"])
        assert set(SPECIAL_TEXTS) <= extract_texts(chart)
        assert chart.to_png().startswith(b"\x89PNG")
    assert chart.missing_glyphs == set("年收入")


@pytest.mark.parametrize("name", ["W" * 200, "very_long_name_" * 9, "CASH_ADVANCE_FREQUENCY", "年收入" * 30])
def test_long_labels_stay_inside_figure(name):
    chart = make_drift_chart([name])
    chart.to_png()
    assert chart.axes[0].get_yticklabels()[0].get_window_extent().x0 >= 0


def test_migration_plot_shows_new_customers_departures_and_retired_segments():
    migrations = pd.DataFrame({"from": [1, 1, 2, None], "to": [1, None, 3, 3], "count": [1200, 7, 45, 9]})
    chart = plot_migrations(migrations.astype("Int64"), {1: "Loyal", 3: "New"})
    assert {"1,200", "7", "45", "9", "New customers", "From 2  (retired)", "Left"} <= extract_texts(chart)


@pytest.mark.parametrize("vision_type", COLOR_VISION_MATRICES)
def test_first_twelve_colors_are_distinguishable_with_color_blindness(vision_type):
    linear_rgb = get_segment_rgb(range(1, 13)) ** DISPLAY_GAMMA
    perceived_rgb = (linear_rgb @ np.transpose(COLOR_VISION_MATRICES[vision_type])).clip(0, 1) ** (1 / DISPLAY_GAMMA)
    assert min(np.linalg.norm(first - second) for first, second in combinations(perceived_rgb, 2)) > 0.1
