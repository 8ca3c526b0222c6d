"""Generate customers.csv: an invented online shop whose customers come from five synthetic personas."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

SEED = 7
CHANNELS = ("web", "app", "store")
REGIONS = ("North", "South", "East", "West")


@dataclass(frozen=True)
class Persona:
    """The numbers are medians, apart from the size and the shares."""

    name: str
    size: int
    age: float
    orders: float
    basket: float
    days_since_order: float
    discount_share: float
    refund_probability: float
    channel_shares: tuple[float, float, float]


PERSONAS = (
    Persona("occasional", 1_050, 42, 4, 48, 60, 0.12, 0.08, (0.60, 0.15, 0.25)),
    Persona("bargain hunter", 750, 30, 13, 26, 22, 0.52, 0.22, (0.25, 0.70, 0.05)),
    Persona("regular", 600, 46, 24, 62, 9, 0.14, 0.15, (0.45, 0.30, 0.25)),
    Persona("lapsed", 390, 52, 2, 34, 250, 0.36, 0.05, (0.55, 0.10, 0.35)),
    Persona("premium", 210, 54, 9, 220, 26, 0.05, 0.25, (0.25, 0.10, 0.65)),
)


def make_persona_customers(persona: Persona, rng: np.random.Generator) -> pd.DataFrame:
    def draw_lognormal(median: float, spread: float, shift: float | np.ndarray = 0.0) -> np.ndarray:
        return median * np.exp(rng.normal(shift, spread, persona.size))

    # More engaged customers order more often, more recently and a little less at a time, which correlates the columns.
    engagement = rng.normal(size=persona.size)
    basket = draw_lognormal(persona.basket, 0.30, -0.12 * engagement)
    discount_odds = draw_lognormal(persona.discount_share / (1 - persona.discount_share), 0.55)
    refunded = rng.random(persona.size) < persona.refund_probability
    return pd.DataFrame(
        {
            "age": draw_lognormal(persona.age, 0.19).round().clip(18).astype(int),
            "region": rng.choice(REGIONS, persona.size, p=(0.32, 0.28, 0.22, 0.18)),
            "channel": rng.choice(CHANNELS, persona.size, p=persona.channel_shares),
            "orders": np.ceil(draw_lognormal(persona.orders, 0.25, 0.30 * engagement)).astype(int),
            "average_basket": basket.round(2),
            "days_since_order": np.ceil(draw_lognormal(persona.days_since_order, 0.42, -0.25 * engagement)).astype(int),
            "discount_share": (discount_odds / (1 + discount_odds)).round(3),
            "refunds": (refunded * basket * draw_lognormal(0.7, 0.5)).round(2),
            "persona": persona.name,
        }
    )


def generate_table(seed: int = SEED) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    table = pd.concat([make_persona_customers(persona, rng) for persona in PERSONAS], ignore_index=True)
    table = table.iloc[rng.permutation(len(table))].astype({"age": "Int64"})
    for column, share in {"age": 0.03, "channel": 0.01, "discount_share": 0.005}.items():
        table[column] = table[column].mask(rng.random(len(table)) < share)
    ids = np.sort(rng.choice(60_000, len(table), replace=False)) + 1
    table.insert(0, "customer_id", [f"{number:06d}" for number in ids])
    return table


if __name__ == "__main__":
    generate_table().to_csv(Path(__file__).with_name("customers.csv"), index=False, lineterminator="\n")
