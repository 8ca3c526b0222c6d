"""Thread pools for blocks of rows and for batches."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

BatchT = TypeVar("BatchT")
ResultT = TypeVar("ResultT")

MAX_CONCURRENT_BATCHES = 3
"""Bounds the memory of `map_in_order`, because every batch in progress is held in memory."""


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="emcore")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_thread_pool.cache_clear)


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS, which defaults to the number of cores available to this process."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or vars(numba.config)["NUMBA_NUM_THREADS"])


def run_on_threads(process_pending_work: Callable[[], None], max_thread_count: int) -> None:
    """Call `process_pending_work` on this thread, and on each other thread that starts before that call returns.

    This uses Python threads because, unlike Numba's, they are safe to start from other threads and after a fork.
    """
    extra_thread_count = min(get_thread_count(), max_thread_count) - 1
    futures = [_get_thread_pool().submit(process_pending_work) for _ in range(extra_thread_count)]
    process_pending_work()
    for future in futures:
        if not future.cancel():
            future.result()


def run_blocks(process_block: Callable[[int], None], block_count: int) -> None:
    """Call `process_block` once with each index in `range(block_count)`, in parallel and in no particular order."""
    pending_indices = iter(range(block_count))

    def process_pending_blocks() -> None:
        for index in pending_indices:
            process_block(index)

    run_on_threads(process_pending_blocks, block_count)


def map_in_order(function: Callable[[BatchT], ResultT], batches: Iterable[BatchT]) -> Iterator[ResultT]:
    """Apply `function` to several batches concurrently, and yield the results in input order.

    `batches` is iterated on the caller's thread.
    """
    thread_count = min(get_thread_count(), MAX_CONCURRENT_BATCHES)
    if thread_count == 1:
        yield from map(function, batches)
        return
    futures = deque[Future[ResultT]]()
    with ThreadPoolExecutor(thread_count, thread_name_prefix="emcore-batch") as pool:
        for batch in batches:
            futures.append(pool.submit(function, batch))
            if len(futures) >= thread_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
