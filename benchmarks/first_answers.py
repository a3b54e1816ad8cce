"""The wait for first answers, compilation included and imports apart, beside a release taken from git.

Name jobs to run only those.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypedDict

import numpy as np

from .first_jobs import JOBS
from .harness import print_machine

RELEASE = "f7596d0"
# The release answers these by a Markov model.
RANDOMISED = ("push", "randomized")
ROOT = Path(__file__).parents[1]


class Step(TypedDict):
    seconds: float
    gigabytes: float
    answers: list[float]
    errors: list[float]


def run(source: Path | str, job: str) -> dict[str, Step]:
    inherited = {name: value for name, value in os.environ.items() if "COMPILATION_CACHE" not in name}
    command = [sys.executable, str(ROOT / "benchmarks/first_jobs.py"), job]
    return json.loads(subprocess.check_output(command, env=inherited | {"PYTHONPATH": str(source)}))


def check(name: str, ours: Step, theirs: Step, same_estimator: bool) -> None:
    """Another estimator must agree within two of its own standard errors."""
    within = {"rtol": 1e-6} if same_estimator else {"rtol": 0.0, "atol": 2 * max(ours["errors"], default=0)}
    np.testing.assert_allclose(ours["answers"], theirs["answers"], **within, err_msg=name)
    if same_estimator:
        # The release left out the noise that absorbed effects hide.
        np.testing.assert_allclose(ours["errors"], theirs["errors"], rtol=0.05, err_msg=name)


def show(name: str, ours: list[Step], theirs: list[Step]) -> None:
    now, then = (sum(step["seconds"] for step in steps) for steps in (ours, theirs))
    peaks = " | ".join(f"{steps[-1]['gigabytes']:.2f} GB" for steps in (ours, theirs))
    print(f"| {name} | {now:.2f} s | {then:.2f} s | {then / now:.1f} | {peaks} |", flush=True)


def main() -> None:
    print(f"| Job | Now | {RELEASE} | Ratio | Peak now | Peak then |\n|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", RELEASE, "ivope_jax"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, check=True, cwd=folder)
        for job in sys.argv[1:] or JOBS:
            ours, theirs = run(ROOT, job), run(folder, job)
            for name, step in ours.items():
                check(name, step, theirs[name], same_estimator=job not in RANDOMISED)
                show(name, [step], [theirs[name]])
            if len(ours) > 1:
                show("all that follows the first answer", [*ours.values()][1:], [*theirs.values()][1:])


if __name__ == "__main__":
    print_machine()
    main()
