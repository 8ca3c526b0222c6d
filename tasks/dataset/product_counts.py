"""The number of order lines of each customer and product, as sparse matrices of bounded size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class ProductCounts:
    """A matrix with one row per row of the table, and one column per product.

    Attributes
    ----------
    products : DataFrame
        Indexed by product, with the most customers first. It has the columns `customer_count` and `line_count`.
    row_count : int
    read_entries : callable
        Starts a pass over non-empty frames of `row_index`, `product_index` and `line_count`, sorted by `row_index`.
    """

    products: pd.DataFrame = field(repr=False)
    row_count: int
    read_entries: Callable[[], Iterable[pd.DataFrame]] = field(repr=False)

    def iterate_matrices(self, vocabulary: pd.Index) -> Iterator[csr_array]:
        """Yield all rows in consecutive batches, with one column per product in `vocabulary`."""
        column_indices = vocabulary.get_indexer(self.products.index)

        def build_matrix(entries: pd.DataFrame, start: int, stop: int) -> csr_array:
            columns = column_indices[entries.product_index]
            known_mask = columns >= 0
            coordinates = (entries.row_index.to_numpy()[known_mask] - start, columns[known_mask])
            values = entries.line_count.to_numpy(float)[known_mask]
            return csr_array((values, coordinates), (stop - start, len(vocabulary)))

        start = 0
        pending = pd.DataFrame(np.empty((0, 3), int), columns=["row_index", "product_index", "line_count"])
        for frame in self.read_entries():
            entries = pd.concat([pending, frame])
            stop = int(entries.row_index.iloc[-1])  # the next frame may continue this row
            pending = entries[entries.row_index == stop]
            yield build_matrix(entries[entries.row_index < stop], start, stop)
            start = stop
        yield build_matrix(pending, start, self.row_count)

    def compute_known_share(self, vocabulary: pd.Index) -> float:
        """Return the share of the order lines whose product is in `vocabulary`, or 0 if there are none."""
        line_counts = self.products.line_count
        return float(line_counts[line_counts.index.isin(vocabulary)].sum() / max(line_counts.sum(), 1))
