"""The arguments of the E-step kernel. They are named tuples of arrays, which Numba accepts."""

from typing import NamedTuple

import numpy as np

from emcore.base.typing import FloatArray, IntArray


class ColumnArrays(NamedTuple):
    """Rows stored column by column, in writable C-contiguous arrays."""

    numbers: FloatArray  # (d, n) with NaN for missing values, followed by (d, n) rounding variances if there are any
    level_codes: IntArray  # (categories, n): an index into the levels of all categories, or -1 if missing
    weights: FloatArray  # (n,)
    noise_log_density: FloatArray  # (n,): the log density under the noise component


class NaturalParameters(NamedTuple):
    """Mixtures in exponential-family form: a component's weighted log density is `coefficients` · features.

    The terms of a row are 1 and its `numbers`. The dense features are products of two terms, and start with 1 and the
    d values. The indicators follow: under a diagonal covariance one for each column's missing values, and then one
    for each level.
    """

    dense_features: IntArray  # (dense features, 3): the two terms of each, and its index
    coefficients: FloatArray  # (m, features)
    shape_owners: IntArray  # see `FactoredPrecisions`; the products are scored once per shape
    shape_indices: IntArray
    shape_scales: FloatArray
    pools_products: bool  # whether a mixture's first component accumulates the products of all its components
    offsets: IntArray  # (mixtures + 1,): the index of each mixture's first component, followed by m
    has_noise: bool  # whether any mixture has a noise component
    log_noise_weights: FloatArray  # (mixtures,)
    origins: FloatArray  # (m, d): subtracted from a row before its features are formed
    recentered_components: IntArray  # the components whose origin is not zero
    inverse_temperature: float  # of the softmax: 1, or very large for hard assignment


class RowScores(NamedTuple):
    """Per-row results under a single mixture. An array that was not requested has no rows."""

    log_density: FloatArray  # (n,)
    responsibilities: FloatArray  # (n, m)
    imputed: FloatArray  # (n, d): the conditional mean of each missing value, and 0 elsewhere


class RowArrays(NamedTuple):
    """The per-row inputs and outputs of a pass. Those that it does not use have no rows."""

    log_density: FloatArray = np.empty(0)  # (n,)
    responsibilities: FloatArray = np.empty((0, 0))  # (n, m)
    imputed: FloatArray = np.empty((0, 0))  # (n, d): the conditional means of the missing values, with `groups` only
    component_log_densities: FloatArray = np.empty((0, 0))  # (n, m): an output that ends the pass before the softmax
    given_responsibilities: FloatArray = np.empty((0, 0))  # (n, m): an input that replaces the softmax


class Blocks(NamedTuple):
    """Consecutive ranges of rows, each with its own results. Any thread may process any block."""

    offsets: IntArray  # (blocks + 1,): the index of each block's first row, followed by n
    next_index: IntArray  # (1,): the first block that no thread has claimed
    feature_sums: FloatArray  # (blocks, m, features), or (blocks, 0, features) to skip the sums
    mixture_totals: FloatArray  # (blocks, 3, mixtures): see `apply_softmax`
