"""On panels of people who differ in lasting ways, do intervals cover, and do warnings come when they do not?

Run with `python -m benchmarks.panel_study`. Every log goes through `iv.fit` and `evaluate`, once with the
crossed instrument [state, nudge] and once with `iv.randomized`. The estimates are the value of always acting,
and its contrast with never acting. Any warning counts.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from tabulate import tabulate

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


def analyse(case: Case, logs: Any, crossed: bool) -> list[iv.Evaluation]:
    """Return the value and the contrast."""
    columns, setting = case.world.columns, case.setting | {"start": iv.FIRST_STATES}
    if crossed:
        columns |= {"instrument": [*columns["state"], "push"]}
    with warnings.catch_warnings(action="ignore", category=iv.IVOPEWarning):
        result = iv.fit(logs, **columns).evaluate({"always": 1, "never": 0}, **setting)
        return [result, result.contrast("always", "never")]


def study(case: Case, runs: int, causes: Counter[str]) -> np.ndarray:
    """Return (run, instrument, estimate, [covers, warns, width, F, error]), and count warnings by cause."""
    always, never = (case.world.value(action, **case.setting, start=iv.FIRST_STATES) for action in (1, 0))
    outcomes = []
    for seed in range(runs):
        logs = case.world.episodes(case.people, STEPS, seed=seed)
        for crossed in (True, False):
            for result, truth in zip(analyse(case, logs, crossed), (always, always - never), strict=True):
                (low, high), estimates = result.conf_int()[0], result._estimates
                warned, strength = bool(standing_warnings(estimates)), estimates.assessment.strength[0]
                outcomes.append([low <= truth <= high, warned, high - low, strength, result.value[0] - truth])
            found = estimates.findings | estimates.problem.findings
            label = "crossed" if crossed else "randomised"
            causes.update(f"{label} {name}" for name, finding in found.items() if finding.warnings)
    jax.clear_caches()
    return np.reshape(outcomes, (runs, 2, 2, 5))


def line(case: Case, outcomes: np.ndarray) -> list[str]:
    shares, medians = outcomes.mean(axis=0), np.median(outcomes, axis=0)
    pairs = [shares[instrument, :, column] for instrument in (0, 1) for column in (0, 1)]
    return [
        case.name,
        f"{len(outcomes)} × {case.people:,}",
        *(f"{100 * value:.1f} / {100 * contrast:.1f}" for value, contrast in pairs),
        "{:.2f} / {:.2f}".format(*medians[1, :, 2] / medians[0, :, 2]),
        "{:.0f} / {:.0f}".format(*medians[1, :, 3]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="logs for each case, in place of its own number")
    parser.add_argument("only", nargs="*", help="run the cases whose names start with one of these")
    options, lines = parser.parse_args(), []
    for case in (case for case in CASES if case.name.startswith(tuple(options.only) or "")):
        causes: Counter[str] = Counter()
        outcomes = study(case, options.runs or case.runs, causes)
        lines.append(line(case, outcomes))
        errors = outcomes[..., 4].mean(axis=0).round(3).tolist()
        print(*lines[-1], f"mean errors {errors}", f"contrasts warn of {dict(causes)}", sep=" | ", flush=True)
    header = [
        "World",
        "Logs × people",
        "Crossed: covers",
        "warns",
        "Randomised: covers",
        "warns",
        "Width",
        "F",
    ]
    print(tabulate(lines, header, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
