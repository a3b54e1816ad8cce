"""How often 95% intervals cover under importance weights and under two-way clusters, and when fits warn.

python -m benchmarks.weights_study [data sets per case]
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ivope_jax as iv

# A case makes, from a seed, an evaluation and the exact value of its first row.
Case = Callable[[int], tuple[iv.Evaluation, float]]

MDP = iv.simulate.tabular(transition_confounding=0.3)
TRIAL = {"action": "took", "reward": "gain"}
DISCOUNT = 0.8


def normal_shift(mean: float, rng: np.random.Generator, size: int) -> tuple[Any, Any, float]:
    """Return a logged trait, the lognormal weights that move its mean, and its mean under those."""
    trait = rng.normal(size=size)
    return trait, np.exp(mean * trait), mean


def pareto_shift(index: float, rng: np.random.Generator, size: int) -> tuple[Any, Any, float]:
    """Do the same with weights whose variance is infinite from an index of 1/2 on."""
    trait = rng.exponential(size=size)
    return trait, np.exp(index * trait), 1 / (1 - index)


def trial(shift: Any, rows: int, seed: int, formula: bool = False) -> tuple[iv.Evaluation, float]:
    """One confounded decision, whose effect depends on a trait that the fit does not see."""
    rng = np.random.default_rng(seed)
    (trait, weight, mean), hidden = shift(rng, rows), rng.normal(size=rows)
    offered = rng.integers(2, size=rows)
    took = 1 * (2 * offered + hidden > 1)
    logs = {"offered": offered, "took": took, "gain": took * (1 + trait) + hidden, "weight": weight}
    fit = partial(iv.fit_formula, features="took") if formula else iv.fit
    result = fit(logs, **TRIAL, instrument="offered", weight="weight").evaluate(
        {"on": 1, "off": 0}, discount=0
    )
    return result.contrast("on", "off"), 1 + mean


def process(shift: Any, size: int, seed: int, steps: int = 0) -> tuple[iv.Evaluation, float]:
    """The trait adds to every reward. With `steps`, it and its weight belong to a whole episode."""
    logs = MDP.episodes(size, steps, seed=seed) if steps else MDP.sample(size, seed=seed)
    trait, weight, mean = shift(np.random.default_rng([seed, 1]), size)
    own = logs["episode"] if steps else slice(None)
    logs |= {"reward": logs["reward"] + trait[own], "weight": weight[own]}
    fit = iv.fit(
        logs, **MDP.columns, weight="weight", **({"episode": "episode", "time": "time"} if steps else {})
    )
    result = fit.evaluate({"first": 0}, discount=DISCOUNT, start=iv.FIRST_STATES if steps else MDP.start)
    return result, MDP.value(0, discount=DISCOUNT) + mean / (1 - DISCOUNT)


def panel(firms: int, years: int, shock: float, seed: int, cluster: Any = ("firm", "year")) -> Any:
    """Firms and years each have their own rate of offers and their own shock. Three levels let J run."""
    rng, (firm, year) = np.random.default_rng(seed), np.divmod(np.arange(firms * years), years)

    def noise() -> Any:
        return shock * (rng.normal(size=firms)[firm] + rng.normal(size=years)[year]) + rng.normal(
            size=len(firm)
        )

    offered, hidden = np.digitize(noise(), [-0.5, 0.5]), noise()
    took = 1 * (2 * offered + hidden > 2)
    logs = {"firm": firm, "year": year, "offered": offered, "took": took, "gain": took + hidden}
    result = iv.fit(logs, **TRIAL, instrument="offered", cluster=cluster).evaluate(
        {"on": 1, "off": 0}, discount=0
    )
    return result.contrast("on", "off"), 1.0


CASES: dict[str, Case] = {
    "Lognormal weights, σ = 0.5, 2,000 rows": partial(trial, partial(normal_shift, 0.5), 2000),
    "The same, by formula": partial(trial, partial(normal_shift, 0.5), 2000, formula=True),
    "σ = 1, 10,000 rows": partial(trial, partial(normal_shift, 1), 10_000),
    "σ = 0.7, four states, 5,000 rows": partial(process, partial(normal_shift, 0.7), 5000),
    "σ = 0.7, 1,000 episodes of 5, logged start": partial(process, partial(normal_shift, 0.7), 1000, steps=5),
    "σ = 2, 5,000 rows": partial(trial, partial(normal_shift, 2), 5000),
    "Pareto weights, index 0.25, 5,000 rows": partial(trial, partial(pareto_shift, 0.25), 5000),
    "Index 0.4": partial(trial, partial(pareto_shift, 0.4), 5000),
    "Index 0.5": partial(trial, partial(pareto_shift, 0.5), 5000),
    "Index 0.7": partial(trial, partial(pareto_shift, 0.7), 5000),
    "Index 0.7, 1,000 episodes of 5": partial(process, partial(pareto_shift, 0.7), 1000, steps=5),
    "Two-way clusters, 100 firms × 40 years": partial(panel, 100, 40, 0.7),
    "The same, clustered by firm alone": partial(panel, 100, 40, 0.7, cluster="firm"),
    "Two-way clusters, independent rows": partial(panel, 100, 40, 0.0),
    "Two-way clusters, 100 firms × 10 years": partial(panel, 100, 10, 0.7),
}


def study(case: Case, data_sets: int) -> dict[str, float]:
    """Return the share of the data sets, seeded 0, 1, ..., of which each statement is true."""

    def outcome(seed: int) -> dict[str, bool]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", iv.IVOPEWarning)
            result, truth = case(seed)
        ((low, high),) = result.conf_int()
        covers, warns = low <= truth <= high, any(each.category is iv.IVOPEWarning for each in caught)
        return {"covers": covers, "warns": warns, "covers or warns": covers or warns}

    outcomes = [outcome(seed) for seed in range(data_sets)]
    return {name: float(np.mean([each[name] for each in outcomes])) for name in outcomes[0]}


def main(data_sets: int = 400) -> None:
    error = 100 * np.sqrt(0.95 * 0.05 / data_sets)
    print(f"{data_sets} data sets per case. Monte Carlo standard error: {error:.1f} points at 95%.\n")
    print("| Case | Covers | Warns | Covers or warns |\n|---|--:|--:|--:|")
    for name, case in CASES.items():
        shares = (f"{100 * share:.1f}" for share in study(case, data_sets).values())
        print(f"| {name} | " + " | ".join(shares) + " |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
