"""Timing that every benchmark shares: ours beside a peer, answers checked, the first call apart."""

import os
import platform
import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Timing:
    """Seconds for the first call, which compiles, and the median of the later ones."""

    first: float
    warm: float
    answer: Any


def timed(job: Callable[[], Any], repeats: int = 7) -> Timing:
    """Time a job. With `repeats=0`, for slow peers that compile nothing, the one call counts as warm."""
    seconds = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        answer = jax.block_until_ready(job())
        seconds.append(time.perf_counter() - began)
    return Timing(seconds[0], statistics.median(seconds[1:] or seconds), answer)


def best_threaded(job: Callable[[], Any], repeats: int = 7) -> Timing:
    """Time a NumPy peer with one BLAS thread and with all, and keep the faster."""
    timings = []
    for threads in (1, os.cpu_count()):
        with threadpool_limits(threads, "blas"):
            timings.append(timed(job, repeats))
    return min(timings, key=lambda timing: timing.warm)


def compare(name: str, ours: Timing, peer: Timing, target: float | None = None, rtol: float = 1e-8) -> None:
    """Check that the answers agree, and print the ratio."""
    for mine, theirs in zip(jax.tree.leaves(ours.answer), jax.tree.leaves(peer.answer), strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=rtol, err_msg=name)
    ratio = peer.warm / ours.warm
    verdict = "" if target is None else f" (target {target:,g}x: {'met' if ratio >= target else 'MISSED'})"
    print(
        f"{name}\n  ours {ours.warm:.4f} s warm, {ours.first:.2f} s first; peer {peer.warm:.4f} s; "
        f"ratio {ratio:,.2f}x{verdict}",
        flush=True,
    )


def peak_gigabytes() -> float:
    """Return the most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if platform.system() == "Darwin" else 1e6
    )


def print_machine() -> None:
    device = jax.devices()[0].device_kind
    print(f"jax {jax.__version__} on {device}, {os.cpu_count()} cores, {platform.machine()}")
