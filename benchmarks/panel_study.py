"""On panels of people who differ in lasting ways, do intervals cover, and do warnings come when they do not?

Run with `python -m benchmarks.panel_study`. Every log is fitted with the crossed instrument [state, nudge],
which trusts the state. The estimates are the value of always acting, and its contrast with never acting. Any
warning counts.
"""

import argparse
import warnings
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

import ivope_jax as iv
from ivope_jax.checks.contract import standing_warnings

from .ladder import Ladder

STEPS = 8
WEEKS = {"discount": 0.9, "horizon": STEPS}


@dataclass(frozen=True)
class Case:
    name: str
    world: Any
    people: int
    setting: dict[str, Any] = field(default_factory=lambda: {"discount": 0.8})
    runs: int = 500


CASES = [
    Case("Ladder: the type lasts", Ladder(), 10_000),
    Case("Ladder: redrawn at half the steps", Ladder(redraw=0.5), 4000),
    Case("Ladder: redrawn at each step", Ladder(redraw=1), 4000),
    Case("Ladder: the same, with a lasting reward shock", Ladder(redraw=1, shock=1), 4000),
    Case("Ladder: 12 states", Ladder(rungs=12), 10_000),
    Case("Ladder: 1,000 people", Ladder(), 1000),
    Case("Ladder: actions move the state a lot", Ladder(lift=0.9), 2000, runs=200),
    Case("Ladder: strong confounding", Ladder(sorting=0.3, confounding=4), 2000, runs=200),
    Case(
        "Ladder: the same, 12 states", Ladder(rungs=12, lift=0.5, sorting=0.3, confounding=4), 2000, runs=200
    ),
    Case("Ladder: 25 states", Ladder(rungs=25, lift=0.9), 2000, runs=200),
    Case("Push", iv.simulate.push(), 4000, WEEKS),
    Case("Push: fresh type", iv.simulate.push(redraw=1), 4000, WEEKS),
    Case("Push: fresh type, rising spend", iv.simulate.push(redraw=1, trend=0.3), 4000, WEEKS),
    Case("Push: fresh type, weekly shock", iv.simulate.push(redraw=1, weekly_shock=0.5), 4000, WEEKS),
    Case("Push: use cuts churn by 0.05", iv.simulate.push(selective_churn=0.05), 4000, WEEKS),
    Case("Push: use cuts churn by 0.15", iv.simulate.push(selective_churn=0.15), 4000, WEEKS),
    Case("Push: effects differ by ±80%", iv.simulate.push(heterogeneity=0.8), 4000, WEEKS),
    Case("Push: a tenth as persuasive", iv.simulate.push(strength=0.06), 4000, WEEKS),
]


def study(case: Case, runs: int) -> np.ndarray:
    """Return (run, estimate, [covers, warns])."""
    setting, columns = case.setting | {"start": iv.FIRST_STATES}, case.world.columns
    always, never = (case.world.value(action, **setting) for action in (1, 0))
    columns, outcomes = columns | {"instrument": [*columns["state"], "push"]}, []
    for seed in range(runs):
        with warnings.catch_warnings(action="ignore", category=iv.IVOPEWarning):
            fit = iv.fit(case.world.episodes(case.people, STEPS, seed=seed), **columns)
            values = fit.evaluate({"always": 1, "never": 0}, **setting)
            for result, truth in ((values, always), (values.contrast("always", "never"), always - never)):
                low, high = result.conf_int()[0]
                outcomes.append([low <= truth <= high, bool(standing_warnings(result._estimates))])
    jax.clear_caches()
    return np.reshape(outcomes, (runs, 2, 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="logs for each case, in place of its own number")
    parser.add_argument("only", nargs="*", help="run the cases whose names start with one of these")
    options = parser.parse_args()
    print("| World | Logs × people | Covers | Warns |")
    for case in (case for case in CASES if case.name.startswith(tuple(options.only) or "")):
        runs = options.runs or case.runs
        shares = (
            f"{value:.1f} / {contrast:.1f}" for value, contrast in 100 * study(case, runs).mean(axis=0).T
        )
        print(f"| {case.name} | {runs} × {case.people:,} |", " | ".join(shares), "|", flush=True)


if __name__ == "__main__":
    main()
