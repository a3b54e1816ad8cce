"""Work that is spread over the host's cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], workers: int) -> Iterator[Result]:
    """Map in order, on up to so many threads. JAX, NumPy and Arrow release the GIL."""
    workers = min(workers, len(items), os.cpu_count() or 1)
    if workers < 2:
        yield from map(work, items)
    else:
        with ThreadPoolExecutor(workers) as pool:
            yield from pool.map(work, items)


def overlapped(work: Callable[[Item], Result], batches: Sequence[Item], workers: int) -> Iterator[Result]:
    """Map in order, so that one batch is prepared or fetched while others run. The first, alone, compiles."""
    yield work(batches[0])
    # Several batches fill the cores, and the threads of a BLAS would only spin beside them.
    several = workers > 1 and len(batches) > 2
    with _libraries().limit(limits=1, user_api="blas") if several else nullcontext():
        yield from in_threads(work, batches[1:], workers)


@cache
def _libraries() -> Any:
    return ThreadpoolController()
