"""How often each kind of 95% interval covers the exact value, through the same calls that users make.

python -m benchmarks.coverage [data sets per case]
"""

import sys
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import ivope_jax as iv
from ivope_jax.analyses.robust import accepts
from ivope_jax.problems.model_estimates import ModelEstimates
from ivope_jax.simulate import World, bandit, low_rank, persistent_confounder, tabular

REPLICATES = 320
COLUMNS = ("usual", "clustered", "bootstrap", "robust", "simultaneous", "best", "warned")


@dataclass(frozen=True)
class Case:
    """Independent rows, or with `steps` that many rows in each of `size` episodes."""

    world: World
    size: int
    steps: int | None = None
    discount: float = 0.9
    options: dict[str, Any] = field(default_factory=dict)

    def evaluate(self, seed: int, cluster: str | bool) -> iv.Evaluation:
        world = self.world
        logs = (
            world.episodes(self.size, self.steps, seed=seed)
            if self.steps
            else world.sample(self.size, seed=seed)
        )
        fit = iv.fit(logs, features=world.features, cluster=cluster, **(world.columns | self.options))
        return fit.evaluate(world.policies, discount=self.discount, start=world.start, unidentified="nan")


def mdp(strength: float, **options: Any) -> World:
    return tabular(strength=strength, transition_confounding=0.3, **options)


THIN = bandit(num_levels=150, strength=0.3)
CASES = {
    "tabular, strength 0.5, 500 rows": Case(mdp(0.5), 500),
    "tabular, strength 0.5, 5,000 rows": Case(mdp(0.5), 5000),
    "tabular, strength 0.15, 500 rows": Case(mdp(0.15), 500),
    "tabular, strength 0.15, 5,000 rows": Case(mdp(0.15), 5000),
    "tabular, strength 0, 5,000 rows": Case(mdp(0.0), 5000),
    "tabular, 1% binary rewards, 500 rows": Case(mdp(0.5, reward_rate=0.01), 500),
    "tabular, 100 episodes of 10, shared shock": Case(mdp(0.5, shock=1.5), 100, 10),
    "tabular, 10 episodes of 100, shared shock": Case(mdp(0.5, shock=1.5), 10, 100),
    "low rank, strength 0.5, 1,000 rows": Case(low_rank(num_states=10), 1000),
    "low rank, strength 0.5, 20,000 rows": Case(low_rank(num_states=10), 20_000),
    "bandit, 150 levels, 3,000 rows": Case(THIN, 3000, discount=0),
    "the same, two-stage": Case(THIN, 3000, discount=0, options={"method": "two_stage"}),
    "the same, jackknife": Case(THIN, 3000, discount=0, options={"method": "jackknife"}),
    "lasting confounder, invalid state × nudge, 5,000 rows": Case(
        persistent_confounder(), 5000, options={"instrument": ["state", "nudge"]}
    ),
}


def trial(case: Case, truth: np.ndarray, seed: int) -> dict[str, bool]:
    """Say which statements are true of one data set. Single intervals are those of the first policy."""

    def covers(intervals: np.ndarray) -> np.ndarray:
        return (intervals[:, 0] <= truth) & (truth <= intervals[:, 1])

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", iv.IVOPEWarning)
        result = case.evaluate(seed, "episode" if case.steps else False)
        found = {"warned": any(issubclass(each.category, iv.IVOPEWarning) for each in caught)}
        found["usual"] = covers((case.evaluate(seed, False) if case.steps else result).conf_int())[0]
        if case.steps:
            found["clustered"] = covers(result.conf_int())[0]
        found["bootstrap"] = covers(result.bootstrap(REPLICATES, seed).conf_int())[0]
    found["simultaneous"] = covers(result.conf_int(simultaneous=True)).all()
    found["best"] = result.names[truth.argmax()] in result.best()
    # Testing the truth alone says whether `robust_set` holds it, without the scan for the set's ends.
    rows = result._estimates
    found["robust"] = accepts(
        ModelEstimates(rows.problem, rows.names[:1], rows.quantities.select([0])), truth[:1], 0.95
    )[0]
    return found


def study(case: Case, data_sets: int) -> dict[str, float]:
    """Return the share of the data sets, seeded 0, 1, ..., of which each statement is true."""
    truth = np.array(
        [case.world.value(policy, discount=case.discount) for policy in case.world.policies.values()]
    )
    trials = [trial(case, truth, seed) for seed in range(data_sets)]
    return {column: float(np.mean([each[column] for each in trials])) for column in trials[0]}


def main(data_sets: int = 300) -> None:
    errors = (f"{100 * np.sqrt(p * (1 - p) / data_sets):.1f} points at {p:.0%}" for p in (0.95, 0.5))
    print(f"{data_sets} data sets per case. Monte Carlo standard error: {', '.join(errors)}.\n")
    print("| Case | " + " | ".join(COLUMNS) + " |\n|---|" + "--:|" * len(COLUMNS))
    for name, case in CASES.items():
        shares = study(case, data_sets)
        entries = (f"{100 * shares[column]:.1f}" if column in shares else "–" for column in COLUMNS)
        print(f"| {name} | " + " | ".join(entries) + " |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
