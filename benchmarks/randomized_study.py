"""Do `iv.randomized`'s intervals cover, and what do they cost beside the Markov model's?

Run with `python -m benchmarks.randomized_study`. Each log has eight steps, at discount 0.9. The estimates are
the values of always acting, of never acting and of a rule that reads the state, and the contrasts of the
first and the last with the second. The Markov model is fitted to the first logs only.
"""

import argparse
import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

import ivope_jax as iv

from .ladder import Ladder
from .trials import Trial

STEPS, MARKOV_RUNS = 8, 100


@dataclass(frozen=True)
class Case:
    name: str
    world: Any
    people: int = 1000
    horizon: int | None = STEPS

    @property
    def runs(self) -> int:
        """The small worlds in which the nudge is the action are quick."""
        return 1500 if self in CASES[:8] else 400


CASES = [
    Case("Selective retention", Trial(retention=0.1)),
    Case("Fading effects under a ramp", Trial(ramp=0.8, fading=0.3)),
    Case("Hidden fatigue", Trial(fatigue=0.2)),
    Case("Uneven chances", Trial(targeting=0.8, by_type=1)),
    Case("Unavailable rows", Trial(away=0.3, by_type=0.5)),
    Case("Staggered entry", Trial(entries=6, fatigue=0.1)),
    Case("Four arms", Trial(arms=4, by_state=1)),
    Case("25 states whose effects differ", Trial(states=25, by_state=1), 500),
    Case("Push", iv.simulate.push(), 4000),
    Case("Push: rising spend", iv.simulate.push(trend=0.3), 4000),
    Case("Ladder: 300 people", Ladder(), 300),
    Case(
        "Ladder: 12 states, strong confounding", Ladder(rungs=12, lift=0.5, sorting=0.3, confounding=4), 2000
    ),
    Case("Ladder: 25 states", Ladder(rungs=25, lift=0.9), 2000),
    Case("Push: use cuts churn by 0.15", iv.simulate.push(selective_churn=0.15), 4000),
    Case("Push: effects differ by ±80%", iv.simulate.push(heterogeneity=0.8), 4000),
    Case("Push: a tenth as persuasive", iv.simulate.push(strength=0.06), 4000),
    Case("Push: no horizon", iv.simulate.push(), 4000, None),
    Case("Half follow, and types differ", Trial(compliance=0.5, by_type=0.5, fatigue=0.1), 2000),
    Case("Only 30% follow a ramp, and enter late", Trial(compliance=0.3, ramp=0.6, entries=4), 2000),
    # No part of the method was chosen with these in view.
    Case("Later: people vanish from low states", Trial(vanishing=0.1, retention=0.05)),
    Case("Later: three arms, fatigue and absences", Trial(arms=3, fatigue=0.1, away=0.2, estimated=True)),
    Case("Later: skewed rewards, 200 people", Trial(skew=1.2, retention=0.1), 200),
    Case(
        "Later: 60% follow uneven chances, with absences",
        Trial(compliance=0.6, targeting=0.5, away=0.2),
        2000,
    ),
    Case("Later: the effect wears out after four actions", Trial(wear=1)),
]


def study(case: Case, runs: int) -> tuple[NDArray[np.float64], NDArray[np.float64], int]:
    """Return (run, [covers, width], estimate) by default and for the Markov model, and the logs that warn."""
    world, setting = case.world, {"discount": 0.9, "horizon": case.horizon, "start": iv.FIRST_STATES}
    truth = np.array([world.value(policy, **setting) for policy in world.policies.values()])
    truth, (always, never, rule) = np.r_[truth, truth[[0, 2]] - truth[1]], world.policies

    def judged(*estimates: Any) -> NDArray[np.float64]:
        low, high = np.vstack([rows.interval(0.95) for rows in estimates]).T
        return np.array([(low <= truth) & (truth <= high), high - low])

    default, markov, warned = [], [], 0
    for seed in range(runs):
        with warnings.catch_warnings(record=True, action="always", category=iv.IVOPEWarning) as caught:
            fit = iv.fit(world.episodes(case.people, STEPS, seed=seed), **world.columns)
            result = fit.evaluate(world.policies, **setting, unidentified="nan")
            both = result._estimates, result.contrast([always, rule], never)._estimates
        default.append(judged(*both))
        markov += [judged(*(rows.markov for rows in both))] if seed < MARKOV_RUNS else []
        warned += bool(caught)
    jax.clear_caches()
    return np.array(default), np.array(markov), warned


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, help="logs for each case, in place of its own number")
    parser.add_argument("only", nargs="*", help="run the cases whose names start with one of these")
    options = parser.parse_args()
    print("| World | Logs × people | Values | Contrasts | Warns | Markov: value, contrast | Ratio | Width |")
    for case in (case for case in CASES if case.name.startswith(tuple(options.only) or "")):
        default, markov, warned = study(case, runs := options.runs or case.runs)
        covers, widths = 100 * default[:, 0].mean(axis=0), np.nanmedian(default[:, 1], axis=0)
        cells = (
            ", ".join(f"{share:.1f}" for share in covers[:3]),
            ", ".join(f"{share:.1f}" for share in covers[3:]),
            f"{100 * warned / runs:.0f}",
            "{:.0f}, {:.0f}".format(*100 * markov[:, 0, ::3].mean(axis=0)),
            "{:.2f}, {:.2f}".format(*(widths / np.nanmedian(markov[:, 1], axis=0))[::3]),
        )
        print(
            f"| {case.name} | {runs:,} × {case.people:,} |",
            " | ".join(cells),
            f"| {widths[3]:.3g} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
