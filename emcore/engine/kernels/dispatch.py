"""Runs the E-step kernel over all rows, in parallel blocks.

The blocks depend only on the row count and are summed in order, so the thread count cannot change a result.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from emcore.base.parallel import run_on_threads
from emcore.base.typing import FloatArray, IntArray
from emcore.engine.kernels.arguments import Blocks, ColumnArrays, NaturalParameters, RowArrays
from emcore.engine.kernels.e_step import TILE_ROWS, run_e_step
from emcore.engine.kernels.indicators import Indicators
from emcore.engine.kernels.row_groups import RowGroups
from emcore.engine.kernels.simd import SIMD_WIDTH

MAX_BLOCK_COUNT = 32
ROWS_PER_BLOCK_PAIR = 8192
MIN_TILE_ALIGNED_ROWS = 4 * TILE_ROWS
"""A block longer than this is rounded up to whole tiles."""
MIN_THREADED_MULTIPLICATIONS = 500_000
"""Below this, waking a thread takes longer than the work that it would take over."""
SOFTMAX_MULTIPLICATIONS = 20
"""The approximate cost of the softmax per row and component."""


class KernelInputs(NamedTuple):
    """The data and the parameters of one pass. See `run_e_step`."""

    data: ColumnArrays
    natural: NaturalParameters
    indicators: Indicators
    groups: RowGroups | None


def run_pass(inputs: KernelInputs, rows: RowArrays, sum_features: bool) -> tuple[FloatArray, FloatArray]:
    """Run the kernel, and return the `feature_sums` and `mixture_totals` of all rows. See `Blocks`."""
    data, natural, indicators, groups = inputs
    component_count, feature_count = natural.coefficients.shape
    offsets = _split_rows(len(data.weights))
    block_count = len(offsets) - 1
    blocks = Blocks(
        offsets,
        next_index=np.zeros(1, np.int64),
        feature_sums=np.empty((block_count, component_count if sum_features else 0, feature_count)),
        mixture_totals=np.zeros((block_count, 3, len(natural.log_noise_weights))),
    )
    max_thread_count = block_count if _should_use_threads(inputs) else 1
    run_on_threads(partial(run_e_step, data, natural, indicators, groups, rows, blocks), max_thread_count)
    return blocks.feature_sums.sum(axis=0), blocks.mixture_totals.sum(axis=0)


def _split_rows(row_count: int) -> IntArray:
    """Return the index of each block's first row, followed by `row_count`. There is at least one block."""
    if row_count == 0:
        return np.zeros(2, np.int64)
    target_block_count = min(MAX_BLOCK_COUNT, 2 * (1 + row_count // ROWS_PER_BLOCK_PAIR))
    block_length = SIMD_WIDTH * math.ceil(row_count / (target_block_count * SIMD_WIDTH))
    if block_length > MIN_TILE_ALIGNED_ROWS:
        block_length = TILE_ROWS * math.ceil(block_length / TILE_ROWS)
    return np.array([*range(0, row_count, block_length), row_count])


def _should_use_threads(inputs: KernelInputs) -> bool:
    component_count, feature_count = inputs.natural.coefficients.shape
    multiplications = len(inputs.data.weights) * component_count * (feature_count + SOFTMAX_MULTIPLICATIONS)
    return bool(multiplications > MIN_THREADED_MULTIPLICATIONS)
