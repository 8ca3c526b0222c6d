"""How well the default segments of an order log predict spend, compared with k-means and with RFM quintiles.

Usage: python -m benchmarks.order_logs --tables DIRECTORY
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler

from emcore.training.fit import fit_and_predict
from tasks.dataset.column_resolution import resolve_columns
from tasks.ingestion import read_input
from tasks.settings import Settings

COLUMNS = ["customer", "day", "amount", "order"]
HORIZON_DAYS = 90
SHORT_LOG_HORIZON_DAYS = 7
ORIGIN_COUNT = 3
"""The number of as-of dates per log. They are one, one and a half, and two horizons before its end."""


def load_order_logs(directory: Path) -> Iterator[tuple[str, pd.DataFrame, int]]:
    """Yield the name of each log, its lines with `COLUMNS`, and the horizon in days."""

    def select_columns(lines: pd.DataFrame, *names: str) -> pd.DataFrame:
        lines = lines[list(names)].set_axis(COLUMNS, axis=1).dropna()
        return lines.assign(customer=lines.customer.astype(int), day=pd.to_datetime(lines.day).dt.normalize())

    lines = pd.read_csv(directory / "CDNOW_master.txt", sep=r"\s+", dtype={"date": str}).reset_index()
    yield "CDNOW", select_columns(lines, "customer_id", "date", "dollar_value", "index"), HORIZON_DAYS
    lines = pd.read_csv(directory / "grocery_order_lines.csv.gz")
    lines = select_columns(lines, "household_id", "transaction_timestamp", "sales_value", "basket_id")
    yield "grocery", lines, HORIZON_DAYS
    lines = pd.read_csv(directory / "web_shop_orders.csv.gz")
    yield "web shop", select_columns(lines, "user_id", "create_time", "amount", "order_id"), HORIZON_DAYS
    lines = pd.concat(map(pd.read_csv, sorted((directory / "retail_by_day").glob("*.csv"))), ignore_index=True)
    lines["amount"] = lines.Quantity * lines.UnitPrice
    lines["order"] = lines.InvoiceNo.astype(str)
    yield "retail", select_columns(lines, "CustomerID", "InvoiceDate", "amount", "order"), SHORT_LOG_HORIZON_DAYS


def segment_customers(lines: pd.DataFrame, as_of: pd.Timestamp) -> pd.DataFrame:
    """Return the aggregated features by customer, with the segment of a first run with the default settings."""
    settings = Settings(id="customer", date="day", amount="amount", order="order", as_of=as_of.date())
    table = read_input(settings, lines)
    customers = pd.concat(table.iterate_batches()).set_index("customer")
    model, _, _ = fit_and_predict(customers, resolve_columns(settings, table), table.as_of)
    return customers.assign(segment=model.predict(customers)).set_axis(customers.index.astype(int))


def predict_kmeans_labels(rfm: pd.DataFrame, k: int) -> np.ndarray:
    """Cluster the standardized logarithms of recency, frequency and monetary value."""
    return KMeans(k, n_init=10, random_state=0).fit_predict(StandardScaler().fit_transform(np.log1p(rfm.clip(lower=0))))


def predict_quintile_labels(rfm: pd.DataFrame, k: int) -> np.ndarray:
    """Add the three quintile scores, and cut the sum into `k` groups whose sizes are as equal as ties allow."""
    scores = np.ceil(5 * rfm.assign(recency=-rfm.recency).rank(pct=True)).sum(axis=1)
    return np.ceil(k * scores.rank(pct=True)).to_numpy()


def compute_r_squared(target: pd.Series, labels: np.ndarray) -> float:
    """Return the share of the variance of `target` that the group means explain."""
    return float(target.groupby(labels).transform("mean").var() / target.var())


def compare_methods(lines: pd.DataFrame, as_of: pd.Timestamp, horizon_days: int) -> tuple[int, list[float]]:
    """Return emseg's K, and the R² of the log spend in the horizon for emseg, k-means and quintiles with that K."""
    customers = segment_customers(lines, as_of)
    future = lines[(lines.day - as_of).dt.days.between(1, horizon_days)]
    spend = future.groupby("customer").amount.sum().reindex(customers.index, fill_value=0)
    target = np.log1p(spend.clip(lower=0))
    k = customers.segment.nunique()
    rfm = customers[["recency", "frequency", "monetary"]]
    labelings = [customers.segment.to_numpy(), predict_kmeans_labels(rfm, k), predict_quintile_labels(rfm, k)]
    return k, [compute_r_squared(target, labels) for labels in labelings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, required=True, help="The directory with the public order logs.")
    directory = parser.parse_args().tables
    print("| Log | As of | K | emseg | K-means | RFM quintiles |\n|---|---|--:|--:|--:|--:|")
    for name, lines, horizon_days in load_order_logs(directory):
        for origin in range(ORIGIN_COUNT):
            as_of = lines.day.max() - pd.Timedelta(days=horizon_days * (2 + origin) // 2)
            k, scores = compare_methods(lines, as_of, horizon_days)
            cells = [name, as_of.date(), k, *(f"{score:.3f}" for score in scores)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
