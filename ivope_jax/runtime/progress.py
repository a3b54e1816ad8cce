"""Progress bars for long jobs, shown to a person and never written to a log."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY, TICK = 3.0, 0.5

_shown = threading.Lock()


@contextmanager
def progress(description: str, total: int | None = None, unit: str = "") -> Iterator[Any]:
    """Give a bar that appears after a delay, and whose clock runs on through a long step.

    Without a unit it shows the share that is done, or with no total the time alone. Inner bars are silent.
    """
    share = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}" if total else "{elapsed}"
    options: dict[str, Any] = {
        "bar_format": None if unit else "{desc}: " + share,
        "leave": False,
        "miniters": 0,
    }
    outermost, done = _shown.acquire(blocking=False), threading.Event()
    # With disable=None, tqdm stays silent unless it writes to a terminal.
    silent = True if not outermost else False if "ipykernel" in sys.modules else None
    try:
        with _bar()(desc=description, total=total, unit=unit, delay=DELAY, disable=silent, **options) as bar:
            if not bar.disable:
                threading.Thread(target=_tick, args=(bar, done), daemon=True).start()
            yield bar
    finally:
        done.set()
        if outermost:
            _shown.release()


@cache
def _bar() -> "type[tqdm]":
    from tqdm import tqdm

    # Its own lock is a multiprocessing one, and making that would fix the process's start method.
    return type("Bar", (tqdm,), {"_lock": threading.RLock()})


def in_progress(description: str, items: Sequence[Any]) -> Iterator[Any]:
    with progress(description, len(items)) as bar:
        for item in items:
            yield item
            bar.update()


def _tick(bar: Any, done: threading.Event) -> None:
    while not done.wait(TICK):
        bar.update(0)
