"""Work that is spread over the host's cores."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

_LIMITING = Lock()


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
    with one_blas_thread(workers > 1 and len(batches) > 2):  # Several batches fill the cores already.
        yield work(batches[0])
        yield from in_threads(work, batches[1:], workers)


@contextmanager
def one_blas_thread(wanted: bool) -> Iterator[None]:
    # The limit is the process's, so of two jobs at once only one may set it and put it back.
    with ExitStack() as held:
        if wanted and _LIMITING.acquire(blocking=False):
            held.callback(_LIMITING.release)
            held.enter_context(_libraries("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
        yield


@cache
def _libraries(with_scipy: bool) -> ThreadpoolController:
    """JAX factorises with SciPy's BLAS, which is loaded late."""
    return ThreadpoolController()
