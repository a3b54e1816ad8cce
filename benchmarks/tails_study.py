"""Do the warnings come when a few rows or clusters carry the variance, and only then?

Run with `python -m benchmarks.tails_study`. Every data set goes through `iv.fit` and `evaluate`, and any
warning counts. A random nudge decides the action 60% of the time, and a hidden factor does otherwise.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tabulate import tabulate

import ivope_jax as iv
from ivope_jax.checks.contract import standing_warnings

Draw = Callable[[np.random.Generator], dict[str, Any]]


@dataclass(frozen=True)
class World:
    """Logs in which always acting is worth `value`, and `gain` more than never acting."""

    name: str
    draw: Draw
    value: float
    gain: float = 0.0
    options: dict[str, Any] = field(default_factory=dict)
    discount: float = 0.0


def nudged(rng: np.random.Generator, rows: int, levels: int = 2) -> dict[str, Any]:
    nudge, hidden = rng.integers(levels, size=rows), rng.normal(size=rows)
    action = np.where(rng.random(rows) < 0.6, nudge % 2, hidden > 0)
    return {"nudge": nudge, "action": action, "hidden": hidden, "state": np.zeros(rows, int)}


def spend(sigma: float, rows: int, rate: float = 1.0, levels: int = 2, method: str = "auto") -> World:
    def draw(rng: np.random.Generator) -> dict[str, Any]:
        amounts = rng.lognormal(0, sigma, rows) * (rng.random(rows) < rate)
        return nudged(rng, rows, levels) | {"reward": amounts}

    name = f"σ = {sigma:g} in {rate:.1%} of {rows:,} rows".replace("100.0% of ", "").replace(".0%", "%")
    name += f", {method} on {levels} levels" * (method != "auto")
    return World(name, draw, rate * np.exp(sigma**2 / 2), options={"method": method})


def spenders(sigma: float, users: int) -> World:
    """Each user has ten rows and a lognormal scale, and spends in 30% of them."""

    def draw(rng: np.random.Generator) -> dict[str, Any]:
        user = np.arange(10 * users) // 10
        amounts = rng.lognormal(0, sigma, users)[user] * rng.lognormal(0, 0.5, len(user))
        return nudged(rng, len(user)) | {"user": user, "reward": amounts * (rng.random(len(user)) < 0.3)}

    value = 0.3 * np.exp((sigma**2 + 0.25) / 2)
    return World(f"σ = {sigma:g} between {users:,} users", draw, value, options={"cluster": "user"})


def one_large_site(share: float) -> World:
    def draw(rng: np.random.Generator) -> dict[str, Any]:
        site = np.repeat(np.arange(100), [round(2970 * share / (1 - share))] + [30] * 99)
        logs = nudged(rng, len(site))
        return logs | {"site": site, "reward": logs["action"] + logs["hidden"] + rng.normal(size=100)[site]}

    return World(f"One of 100 sites has {share:.0%} of the rows", draw, 1, 1, {"cluster": "site"})


def churn(endings: float, rows: int = 4000, discount: float = 0.999) -> World:
    def draw(rng: np.random.Generator) -> dict[str, Any]:
        logs = nudged(rng, rows)
        reward = 1 + 0.1 * (logs["action"] + logs["hidden"])
        return logs | {"reward": reward, "later": logs["state"], "done": rng.random(rows) < endings / rows}

    steps = 1 / (1 - discount * (1 - endings / rows))
    options = {"next_state": "later", "terminal": "done"}
    return World(f"{endings:g} endings expected", draw, 1.1 * steps, 0.1 * steps, options, discount)


def worlds() -> Iterator[World]:
    yield from (spend(sigma, 2000) for sigma in (1, 1.5, 2, 2.5, 3))
    yield from (spend(1, 4000, rate) for rate in (0.3, 0.1, 0.03, 0.005, 0.002))
    yield from (spend(sigma, 8000, levels=20, method="efficient") for sigma in (0.5, 1, 2))
    yield from (spenders(sigma, 1000) for sigma in (0.5, 1, 2, 3))
    yield from (one_large_site(share) for share in (0.05, 0.15, 0.35))
    yield from (churn(endings) for endings in (2, 6, 40))


def study(world: World, runs: int) -> np.ndarray:
    """Return the shares of runs that cover, warn and miss in silence, for a value and a contrast."""
    roles = {"state": "state", "action": "action", "instrument": ["state", "nudge"], "reward": "reward"}
    outcomes = []
    for seed in range(runs):
        with warnings.catch_warnings(action="ignore", category=iv.IVOPEWarning):
            fit = iv.fit(world.draw(np.random.default_rng(seed)), **roles, **world.options)
            both = fit.evaluate({"act": 1, "rest": 0}, discount=world.discount, start=0)
            results = (
                fit.evaluate({"act": 1}, discount=world.discount, start=0),
                both.contrast("act", "rest"),
            )
        for result, truth in zip(results, (world.value, world.gain), strict=True):
            (low, high), warned = result.conf_int()[0], bool(standing_warnings(result._estimates))
            outcomes.append([low <= truth <= high, warned, not (low <= truth <= high or warned)])
    return np.reshape(outcomes, (runs, 2, 3)).mean(axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the worlds whose names start with one of these")
    parser.add_argument("--runs", type=int, default=500, help="data sets per world")
    options = parser.parse_args()
    chosen = (world for world in worlds() if world.name.startswith(tuple(options.only) or ""))
    lines = [[world.name, *(f"{x:.1%}" for x in study(world, options.runs).ravel())] for world in chosen]
    header = ["World", "Value covers", "Warns", "Silent miss", "Contrast covers", "Warns", "Silent miss"]
    print(tabulate(lines, header, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
