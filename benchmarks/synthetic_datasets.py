"""Synthetic tables with known groups, each with one defect of real customer tables."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from emcore.base.typing import FloatArray, IntArray

LabeledTable = tuple[pd.DataFrame, IntArray]
TableGenerator = Callable[[np.random.Generator, int], LabeledTable]

CENTERS = np.array([[0.0, 0.0, 0.0], [7.0, 2.0, 1.0], [1.0, 7.0, -3.0], [-3.0, 2.0, 7.0]])
GENERATORS: dict[str, TableGenerator] = {}


def register_generator(generator: TableGenerator) -> TableGenerator:
    GENERATORS[generator.__name__.removeprefix("make_").replace("_", " ")] = generator
    return generator


def to_frame(numbers: FloatArray) -> pd.DataFrame:
    return pd.DataFrame(numbers).add_prefix("x")


def draw_labels(rng: np.random.Generator, row_count: int) -> IntArray:
    return rng.choice(4, row_count, p=[0.4, 0.25, 0.2, 0.15])


@register_generator
def make_separated_groups(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = draw_labels(rng, row_count)
    return to_frame(CENTERS[labels] + rng.normal(size=(row_count, 3))), labels


@register_generator
def make_heavy_tails(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = draw_labels(rng, row_count)
    return to_frame(
        1.6 * CENTERS[labels] + rng.normal(size=(row_count, 3)) / np.sqrt(rng.chisquare(3, (row_count, 1)) / 3)
    ), labels


@register_generator
def make_skewed_groups(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = draw_labels(rng, row_count)
    return to_frame(1.4 * CENTERS[labels] + rng.exponential(size=(row_count, 3))), labels


@register_generator
def make_uniform_groups(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = draw_labels(rng, row_count)
    return to_frame(CENTERS[labels] + rng.uniform(-2, 2, (row_count, 3))), labels


@register_generator
def make_skewed_spend(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    return np.exp(4 + 0.45 * frame).round(2), labels


@register_generator
def make_capped_column(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    return frame.assign(x0=frame.x0.clip(upper=7.0), credit=rng.normal(50, 10, row_count).clip(max=55)), labels


@register_generator
def make_zero_inflated_columns(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    returns = rng.poisson(3, row_count) * (rng.random(row_count) < 0.25)
    return frame.assign(returns=returns, refunded=(returns * rng.lognormal(3, 0.4, row_count)).round(2)), labels


@register_generator
def make_poisson_counts(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = draw_labels(rng, row_count)
    return to_frame(rng.poisson(np.array([[1, 1, 1], [20, 2, 1], [2, 25, 3], [1, 3, 18]])[labels])), labels


@register_generator
def make_irrelevant_columns(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    irrelevant = {
        "serial": rng.permutation(row_count) + 1000,
        "rating": rng.integers(1, 6, row_count),
        "day": rng.integers(0, 365, row_count),
        "children": rng.poisson(0.6, row_count),
        "opted_in": rng.random(row_count) < 0.5,
        "region": rng.choice(list("NESW"), row_count),
    }
    return frame.assign(**irrelevant), labels


@register_generator
def make_redundant_levels(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    offline = rng.random(row_count) < 0.3
    return frame.assign(
        **{f"extra{i}": np.where(offline, "offline", rng.choice(["y", "n"], row_count)) for i in range(6)}
    ), labels


@register_generator
def make_one_hot_columns(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    return frame.join(
        pd.get_dummies(rng.choice(list("abcde"), row_count, p=[0.55, 0.2, 0.15, 0.07, 0.03]), dtype=int)
    ), labels


@register_generator
def make_product_column(rng: np.random.Generator, row_count: int) -> LabeledTable:
    orders, basket = 1 + rng.poisson(rng.lognormal(1.5, 0.6, row_count)), rng.lognormal(3.5, 0.5, row_count).round(2)
    return pd.DataFrame({"orders": orders, "basket": basket, "spend": (orders * basket).round(2)}), np.zeros(
        row_count, int
    )


@register_generator
def make_one_left_skewed_population(rng: np.random.Generator, row_count: int) -> LabeledTable:
    return to_frame(100 - rng.lognormal(size=(row_count, 2))), np.zeros(row_count, int)


@register_generator
def make_duplicate_rows(rng: np.random.Generator, row_count: int) -> LabeledTable:
    return to_frame(rng.normal(size=(row_count // 10, 2)).repeat(10, axis=0)), np.zeros(row_count // 10 * 10, int)


@register_generator
def make_categories_only(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = rng.choice(3, row_count)
    answers = np.where(rng.random((row_count, 10)) < 0.75, labels[:, None], rng.integers(0, 3, (row_count, 10)))
    return to_frame(np.array(["red", "green", "blue"])[answers]), labels


@register_generator
def make_gross_outliers(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    frame.iloc[:3, 0], frame.iloc[3, 1], frame.iloc[4, 2] = 999_999, -4_000, 250
    return frame, labels


@register_generator
def make_missing_values(rng: np.random.Generator, row_count: int) -> LabeledTable:
    frame, labels = make_separated_groups(rng, row_count)
    wide = np.c_[frame, frame + rng.normal(size=frame.shape), frame + rng.normal(size=frame.shape)]
    return to_frame(np.where(rng.random(wide.shape) < 0.25, np.nan, wide)), labels


@register_generator
def make_two_percent_segment(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = rng.permutation(np.searchsorted([0.5, 0.8, 0.98], np.arange(row_count) / row_count))
    return to_frame(CENTERS[labels] + rng.normal(size=(row_count, 3))), labels


@register_generator
def make_five_informative_of_sixty(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels, numbers = draw_labels(rng, row_count), rng.normal(size=(row_count, 60))
    numbers[:, :5] += np.c_[CENTERS, [0, 4, 4, 0], [3, 0, 3, 0]][labels] * 0.7
    return to_frame(numbers), labels


@register_generator
def make_elongated_groups(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = draw_labels(rng, row_count)
    return to_frame(
        np.c_[rng.normal(0, 12, row_count), rng.normal(2.5 * labels, 0.3)] @ [[0.6, 0.8], [-0.8, 0.6]]
    ), labels


@register_generator
def make_eight_groups(rng: np.random.Generator, row_count: int) -> LabeledTable:
    labels = rng.choice(8, row_count)
    return to_frame(6.5 * (labels[:, None] >> np.arange(3) & 1) + rng.normal(size=(row_count, 3))), labels


@register_generator
def make_one_skewed_population(rng: np.random.Generator, row_count: int) -> LabeledTable:
    size = rng.normal(size=(row_count, 1))
    spend = np.exp(3 + 0.7 * size + 0.5 * rng.normal(size=(row_count, 3))).round(2)
    return to_frame(spend).assign(age=rng.integers(18, 80, row_count), visits=rng.poisson(4, row_count)), np.zeros(
        row_count, int
    )


@register_generator
def make_one_heavy_tailed_population(rng: np.random.Generator, row_count: int) -> LabeledTable:
    return to_frame(rng.normal(size=(row_count, 4)) / np.sqrt(rng.chisquare(4, (row_count, 1)) / 4)), np.zeros(
        row_count, int
    )
