"""How default intervals cover with few clusters. In each world the action adds one on average.

Run with `python -m benchmarks.clusters_study`.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

import ivope_jax as iv

CLUSTERS, ROWS = (3, 5, 8, 12, 20), 2000
BOTH = {"on": 1, "off": 0}


def sites(rng: Generator, site: NDArray, nudge: NDArray | None = None) -> dict[str, NDArray]:
    """Each site has a level and an effect of its own, of mean zero and one."""
    level, effect = rng.normal(size=(2, site.max() + 1))[:, site]
    hidden, noise = rng.normal(size=(2, len(site)))
    nudge = rng.integers(2, size=len(site)) if nudge is None else nudge
    action = 1 * (2 * nudge - 1 + hidden > 0)
    return {
        "site": site,
        "nudge": nudge,
        "action": action,
        "reward": level + (1 + effect) * action + hidden + noise,
    }


def fitted(logs: dict[str, NDArray], **options: object) -> iv.Fit:
    return iv.fit(
        logs, **{"action": "action", "reward": "reward", "instrument": "nudge", "cluster": "site"} | options
    )


def even(rng: Generator, count: int) -> iv.Evaluation:
    """Even sites"""
    return fitted(sites(rng, np.arange(ROWS) % count)).evaluate(BOTH, discount=0)


def uneven(rng: Generator, count: int) -> iv.Evaluation:
    """Sites of Zipf sizes"""
    share = 1 / np.arange(1, count + 1)
    return fitted(sites(rng, rng.choice(count, ROWS, p=share / share.sum()))).evaluate(BOTH, discount=0)


def assigned(rng: Generator, count: int) -> iv.Evaluation:
    """Every other site is nudged"""
    site = np.arange(ROWS) % count
    return fitted(sites(rng, site, site % 2)).evaluate(BOTH, discount=0)


def randomised(rng: Generator, count: int) -> iv.Evaluation:
    """Even sites, by `iv.randomized`"""
    logs = sites(rng, np.arange(ROWS) % count)
    return fitted(logs, instrument=iv.randomized("nudge", probability=0.5)).evaluate(BOTH, discount=0)


def two_way(rng: Generator, count: int) -> iv.Evaluation:
    """Even sites, crossed with 50 weeks"""
    logs, week = sites(rng, np.arange(ROWS) % count), rng.integers(50, size=ROWS)
    logs |= {"week": week, "reward": logs["reward"] + rng.normal(size=50)[week] * (1 + logs["action"])}
    return fitted(logs, cluster=["site", "week"]).evaluate(BOTH, discount=0)


def subgroup(rng: Generator, count: int) -> iv.Evaluation:
    """The start is a subgroup of so many people, among 2,000"""
    logs = sites(rng, np.zeros(ROWS, int)) | {"age": rng.normal(size=ROWS), "new": np.arange(ROWS) < count}
    logs["reward"] = logs["action"] + 2 * logs["age"] + rng.normal(size=ROWS)
    terms = {"features": "action + age + new", "instrument": "nudge + age + new"}
    fit = iv.fit_formula(logs, **terms, action="action", reward="reward")
    return fit.evaluate(BOTH, discount=0, start={"new": True})


def coverage(world: Callable[[Generator, int], iv.Evaluation], count: int, runs: int) -> str:
    """Return that of the value of acting and of its contrast, and how often either was warned of."""
    outcomes = []
    for seed in range(runs):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", iv.IVOPEWarning)
            result = world(np.random.default_rng([seed, count]), count)
            low, high = np.array([result.conf_int()[0], result.contrast("on", "off").conf_int()[0]]).T
        outcomes.append([*((low <= 1) & (high >= 1)), bool(caught)])
    return "{:.0f} / {:.0f} ({:.0f})".format(*100 * np.mean(outcomes, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("worlds", nargs="*")
    given = parser.parse_args()
    print("| World |", " | ".join(map(str, CLUSTERS)), "|")
    for world in (even, uneven, assigned, randomised, two_way, subgroup):
        if world.__name__ in (given.worlds or [world.__name__]):
            cells = " | ".join(coverage(world, count, given.runs) for count in CLUSTERS)
            print(f"| {world.__doc__} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
