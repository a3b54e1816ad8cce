"""Check an accelerator's answers against the CPU's, then time the two.

It needs JAX for the device, and the package's dependencies with the `formula` extra.
"""

import argparse
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.extend.backend
import numpy as np

import ivope_jax as iv

from .accelerator_jobs import TIMED, TOLERANCES, Answer, Job
from .harness import Timing, print_machine, timed

SMALL = 0.02
TIMED_TOLERANCE = 1e-7


def workers(platforms: str | None, count: int) -> ProcessPoolExecutor:
    """Return processes whose JAX sees only these platforms, so that each side runs as its users would."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, initializer=_choose, initargs=(platforms,))


def _choose(platforms: str | None) -> None:
    jax.config.update("jax_platforms", platforms)
    warnings.simplefilter("ignore", iv.IVOPEWarning)


def introduce(accelerator: bool) -> None:
    if accelerator and jax.default_backend() == "cpu":
        sys.exit(
            "JAX finds no accelerator. Install it for your device, or pass --cpu to try this on the CPU."
        )
    print_machine()
    sys.stdout.flush()


def platforms_in_use() -> str:
    return ",".join(sorted(jax.extend.backend.backends(), key=lambda name: name == "cpu"))


def answer(job: Job) -> Answer:
    """Run a job, and count its warnings, since the devices must agree on those too."""
    with warnings.catch_warnings(record=True, action="always", category=iv.IVOPEWarning) as caught:
        found = job()
    return found | {"warnings": np.array(sum(x.category is iv.IVOPEWarning for x in caught), float)}


def timing(prepare: Callable[[float], Job], scale: float) -> Timing:
    return timed(prepare(scale), repeats=3)


def difference(found: Answer, expected: Answer) -> float:
    """Return the largest gap as a share of its array's largest entry. A NaN on either side gives NaN."""
    gaps = [np.max(abs(found[name] - x)) / (np.max(abs(x)) or 1) for name, x in expected.items()]
    return float(np.max(gaps))


def verdict(gap: float, tolerance: float) -> str:
    return f"{gap:.0e}" if gap <= tolerance else f"{gap:.0e}: OVER {tolerance:.0e}"


def answers_agree(platforms: str) -> bool:
    count, agree = min(max((os.cpu_count() or 1) // 4, 1), 4), True
    print("\n| Job | Difference from the CPU |\n|---|--:|")
    with workers(platforms, count) as device, workers("cpu", count) as other:
        cpu = device if platforms == "cpu" else other  # Which spares compiling each program twice.
        pairs = zip(device.map(answer, TOLERANCES), cpu.map(answer, TOLERANCES), strict=True)
        for (job, tolerance), pair in zip(TOLERANCES.items(), pairs, strict=True):
            gap = difference(*pair)
            agree &= gap <= tolerance
            print(f"| {job.__name__.replace('_', ' ')} | {verdict(gap, tolerance)} |", flush=True)
    return agree


def timed_answers_agree(platforms: str, scale: float) -> bool:
    agree = True
    print("\n| Job | Warm | First | CPU warm | CPU first | Ratio | Difference |\n|---|" + "--:|" * 6)
    with workers(platforms, 1) as device, workers("cpu", 1) as cpu:
        for name, prepare in TIMED.items():
            ours, peer = (side.submit(timing, prepare, scale).result() for side in (device, cpu))
            gap = difference(ours.answer, peer.answer)
            agree &= gap <= TIMED_TOLERANCE
            seconds = " | ".join(f"{x.warm:.3g} s | {x.first:.1f} s" for x in (ours, peer))
            ratio = peer.warm / ours.warm
            print(f"| {name} | {seconds} | {ratio:.1f} | {verdict(gap, TIMED_TOLERANCE)} |", flush=True)
    return agree


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="put the CPU in the accelerator's place")
    parser.add_argument("--small", action="store_true", help=f"time jobs of {SMALL:g} times the stated size")
    options, began = parser.parse_args(), time.perf_counter()
    # Several processes share the card, and each would otherwise claim three quarters of it.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    with workers("cpu" if options.cpu else jax.config.jax_platforms, 1) as device:
        device.submit(introduce, not options.cpu).result()
        # Named outright, a platform that fails to start is an error, and does not give way to the CPU.
        platforms = device.submit(platforms_in_use).result()
    passed = [answers_agree(platforms), timed_answers_agree(platforms, SMALL if options.small else 1)]
    print(f"\n{time.perf_counter() - began:.0f} s in all" + f", at {SMALL:g} times the sizes" * options.small)
    if not all(passed):
        sys.exit("The answers differ.")


if __name__ == "__main__":
    main()
