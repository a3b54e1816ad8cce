"""A day's work in one process: logs of many shapes, each of which compiles. Memory should level off.

python -m benchmarks.steadiness [shapes]; on Linux only, since it reads /proc.
"""

import resource
import sys
import time
import warnings
from itertools import islice, product
from pathlib import Path

import numpy as np

import ivope_jax as iv

from .harness import print_machine


def evaluate_and_check(actions: int, levels: int) -> None:
    logs = iv.simulate.bandit(num_actions=actions, num_levels=levels).sample(100 * levels, seed=0)
    fit = iv.fit(logs, action="action", instrument="nudge", reward="reward")
    dummies, nudges = np.eye(actions)[logs["action"]], np.eye(levels)[logs["nudge"]]
    explained = (nudges.T @ dummies / nudges.sum(axis=0)[:, None])[logs["nudge"]]
    two_stage = np.linalg.lstsq(explained, logs["reward"])[0]
    np.testing.assert_allclose(fit.evaluate({"first": 0}, discount=0).value, two_stage[0], atol=1e-8)


def gigabytes_and_maps() -> tuple[float, int]:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * resource.getpagesize() / 1e9, len(Path("/proc/self/maps").read_text().splitlines())


if __name__ == "__main__":
    print_machine()
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    count, began = int(sys.argv[1]) if sys.argv[1:] else 1000, time.perf_counter()
    for done, (levels, actions) in enumerate(islice(product(range(11, 1000), range(2, 12)), count), start=1):
        evaluate_and_check(actions, levels)
        if done % 50 == 0:
            gigabytes, maps = gigabytes_and_maps()
            seconds = time.perf_counter() - began
            print(f"{done:,} shapes: {gigabytes:.2f} GB, {maps:,} memory maps, {seconds:.0f} s", flush=True)
