"""`iv.fit_continuous` beside d3rlpy's fitted Q evaluation, on Gymnasium tasks.

    python -m benchmarks.control PEER_PYTHON [--tasks CartPole] [--logs 10] [--keep FOLDER]

PEER_PYTHON has d3rlpy, which pins its own Gymnasium. Each log prints a line, and the medians come last.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import jax
import numpy as np

import ivope_jax as iv

from .control_tasks import DISCOUNT, RANDOMNESS, TASKS, Task
from .harness import print_machine

# The defaults were tuned on logs with lower seeds.
FIRST_SEED = 1000
ROLES = {name: name for name in ("state", "action", "reward", "next_state", "episode", "time")}


def ours(task: Task, logs: dict[str, np.ndarray], confounded: bool) -> tuple[iv.Evaluation, float, list[str]]:
    """Return the result, the seconds of a first call, and the first words of each warning."""
    jax.clear_caches()
    began, policies = time.perf_counter(), iv.parametric(task.chances, RANDOMNESS, stacked=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", iv.IVOPEWarning)
        instrument = ["state", "nudge"] if confounded else None
        fit = iv.fit_continuous(logs, **ROLES, instrument=instrument, terminal="done")
        result = fit.evaluate(policies, discount=DISCOUNT, start=iv.FIRST_STATES, unidentified="nan")
    return result, time.perf_counter() - began, [" ".join(str(x.message).split()[:5]) for x in caught]


def peers(python: str, name: str, logs: dict[str, np.ndarray], stem: Path) -> tuple[np.ndarray, float]:
    source, answer = stem.with_suffix(".npz"), stem.with_suffix(".json")
    if not answer.exists():
        np.savez(source, **logs)
        command = [python, "-m", "benchmarks.control_peer", name, source, answer]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    found = json.loads(answer.read_text())
    return np.array(found["value"]), found["seconds"]


def study(python: str, name: str, confounded: bool, count: int, folder: Path) -> str:
    task, kind, rows = TASKS[name], "confounded" if confounded else "plain", []
    if not (known := folder / f"{name}.npy").exists():
        np.save(known, task.values())
    truth = np.load(known)
    print(f"{name}, {kind}: the values are {truth.round(1)}")
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        logs = task.logs(seed, confounded)
        result, seconds, said = ours(task, logs, confounded)
        theirs, their_seconds = peers(python, name, logs, folder / f"{name}-{kind}-{seed}")
        # A policy with no value counts as an infinite error.
        errors = [
            np.nan_to_num(np.sqrt(np.mean((x - truth) ** 2)), nan=np.inf) for x in (result.value, theirs)
        ]
        low, high = result.conf_int().T
        rows.append([*errors, seconds, their_seconds, np.mean((low <= truth) & (truth <= high)), bool(said)])
        print(f"  {len(logs['time']):,} rows: {result.value.round(1)} against {theirs.round(1)}", end=" ")
        print(f"RMSE {errors[0]:.1f} against {errors[1]:.1f}, {seconds:.0f} s {said or ''}", flush=True)
    middle, worst, mean = (summary(rows, axis=0) for summary in (np.median, np.max, np.mean))
    figures = [f"{middle[0]:.1f} ({worst[0]:.1f})", f"{middle[1]:.1f} ({worst[1]:.1f})"]
    figures += [f"{mean[4]:.0%}", f"{mean[5]:.0%}", f"{middle[2]:.0f} s", f"{middle[3]:.0f} s"]
    return f"| {name}, {kind} | {count} | {' | '.join(figures)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer")
    parser.add_argument("--tasks", nargs="+", default=list(TASKS), choices=list(TASKS))
    parser.add_argument(
        "--kinds", nargs="+", default=["plain", "confounded"], choices=["plain", "confounded"]
    )
    parser.add_argument("--logs", type=int, default=10)
    parser.add_argument("--keep", type=Path, help="a folder that holds the peer's answers between runs")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := given.keep or Path(scratch)).mkdir(exist_ok=True)
        cases = ((name, kind == "confounded") for name in given.tasks for kind in given.kinds)
        table = [study(given.peer, *case, given.logs, folder) for case in cases]
    print("| Task | Logs | RMSE: median (worst) | FQE | Covers | Warns | Time | FQE |", *table, sep="\n")


if __name__ == "__main__":
    print_machine()
    main()
