"""The coverage of robust sets from useless to strong instruments, and their width when it is strong."""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import ivope_jax as iv
from ivope_jax import simulate
from ivope_jax.analyses.robust import accepts

USELESS, WEAK, STRONG = 0.0, 0.15, 0.6
WIDTH_REPEATS = 2
POLICIES = {"first": 0, "last": 1}


@dataclass(frozen=True)
class Case:
    """A family of worlds, and how to log it.

    Attributes:
        episodes: The number of episodes that the rows come in, if they are clustered.
        skewed: Add centred exponential noise to the rewards.
    """

    world: Callable[..., simulate.World]
    rows: int
    discount: float
    episodes: int | None = None
    skewed: bool = False
    strengths: tuple[float, ...] = (WEAK, STRONG)

    def results(self, world: simulate.World, seed: int) -> list[iv.Evaluation]:
        """Return one policy's value, and its contrast with the other."""
        if self.episodes is None:
            logs, cluster = world.sample(self.rows, seed=seed), None
        else:
            logs, cluster = world.episodes(self.episodes, self.rows // self.episodes, seed=seed), "episode"
        if self.skewed:
            logs["reward"] = logs["reward"] + 5 * (
                np.random.default_rng([seed, 1]).exponential(size=self.rows) - 1
            )
        fit = iv.fit(logs, cluster=cluster, **world.columns)
        values = fit.evaluate(POLICIES, discount=self.discount, start=world.start, unidentified="nan")
        return [values, values.contrast("last", "first")]

    def truths(self, world: simulate.World) -> list[list[float]]:
        first, last = (world.value(p, discount=self.discount, start=world.start) for p in POLICIES.values())
        return [[first, last], [last - first]]


TWO_STATES = partial(simulate.tabular, num_states=2, confounding=3.0, transition_confounding=0.3)
THIN_LEVELS = partial(simulate.bandit, num_actions=2, num_levels=64)
CASES = {
    "equal noise": Case(TWO_STATES, 1000, 0.9, strengths=(USELESS, WEAK, STRONG)),
    "unequal noise, discount 1": Case(
        partial(TWO_STATES, confounding=1.0, noise=[0.3, 4.0], ending=0.3), 1000, 1
    ),
    "8 levels a state": Case(partial(TWO_STATES, num_levels=8), 1000, 0.9),
    "50 clusters": Case(partial(TWO_STATES, shock=2.0), 1000, 0.9, episodes=50),
    "2% binary, 64 levels": Case(partial(THIN_LEVELS, reward_rate=0.02), 2000, 0),
    "skewed, 64 levels": Case(THIN_LEVELS, 2000, 0, skewed=True),
}


def coverage(case: Case, strength: float, repeats: int) -> str:
    """Return the percentages covered by usual intervals and robust sets, for values and the contrast."""
    world = case.world(strength=strength)
    truths, hits = case.truths(world), np.zeros((2, 2))
    for seed in range(repeats):
        for kind, (result, truth) in enumerate(zip(case.results(world, seed), truths, strict=True)):
            low, high = result.conf_int().T
            hits[kind] += ((low <= truth) & (truth <= high)).mean(), accepts(result._estimates, truth).mean()
    return " | ".join(f"{usual:.1f} | {robust:.1f}" for usual, robust in 100 * hits / repeats)


def widest(case: Case) -> float:
    """Return the greatest ratio of a robust set's width to the usual one, under a strong instrument."""
    world, ratios = case.world(strength=STRONG), []
    for seed in range(WIDTH_REPEATS):
        for result in case.results(world, seed):
            widths = [sum(high - low for low, high in s.intervals) for s in result.robust_set().values()]
            ratios.extend(widths / np.diff(result.conf_int())[:, 0])
    return max(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats = parser.parse_args().repeats
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    print("| World | Strength | Values: usual | robust | Contrast: usual | robust | Widest |")
    print("|---|---|---|---|---|---|---|")
    for name, case in CASES.items():
        for strength in case.strengths:
            width = f"{widest(case):.2f}" if strength == STRONG else ""
            print(f"| {name} | {strength:g} | {coverage(case, strength, repeats)} | {width} |", flush=True)


if __name__ == "__main__":
    main()
