"""How well `iv.fit_continuous` estimates, and whether it warns when it does not.

    python -m benchmarks.continuous_study pendulum|irrelevant|fixed|linear|demand|network|hard [logs]

Each log prints a line, so that failures can be seen, and the totals come last.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.stats import spearmanr

import ivope_jax as iv
from ivope_jax.data.formulas.variables import frame_of
from ivope_jax.problems.model_estimates import ModelEstimates

from .network_features import train_features

DISCOUNT, POLICIES, EPISODES, STEPS = 0.9, 50, 1000, 50
# In these first logs all the checks run, and the no-instrument fit too. Both double the time.
THOROUGH_LOGS = 2
# The defaults were tuned on logs with lower seeds.
FIRST_SEED = 1000
TOO_FEW = ("The features are too few", "The values have not settled")


def heard(job: Callable[[], Any]) -> tuple[Any, list[str]]:
    """Return a result, and the first words of each warning that it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", iv.IVOPEWarning)
        result = job()
    said = (str(one.message) for one in caught if one.category is iv.IVOPEWarning)
    return result, [" ".join(text.replace(":", " ").split()[:5]) for text in said]


class Tally:
    """Estimates from many logs, against the truth."""

    def __init__(self, name: str, truth: Any) -> None:
        self.name, self.truth, self.rows, self.said = name, truth, list[Any](), Counter[str]()
        self.warned = 0

    def add(self, value: Any, std_error: Any, said: list[str], note: str = "") -> None:
        error = value - self.truth
        rank = spearmanr(value, self.truth).statistic if len(value) > 2 else np.nan
        self.rows.append([np.mean(error**2), np.mean(np.abs(error) <= 1.96 * std_error), rank])
        self.said.update(said)
        self.warned += any(text in TOO_FEW for text in said)
        print(
            f"  {self.name} {len(self.rows):>3}: {self._figures(self.rows[-1])} {note} {said or ''}",
            flush=True,
        )

    def report(self) -> None:
        rows = np.array(self.rows)
        print(f"{self.name}, {len(rows)} logs: {self._figures(rows.mean(axis=0))}")
        print(f"  worst log: RMSE {rows[:, 0].max() ** 0.5:.3f}, coverage {rows[:, 1].min():.0%}")
        print(f"  warned of the features in {self.warned}; all warnings: {dict(self.said)}", flush=True)

    @staticmethod
    def _figures(row: Any) -> str:
        return f"RMSE {row[0] ** 0.5:.3f}, coverage {row[1]:.1%}, rank correlation {row[2]:.3f}"


def pendulum(logs: int = 40, irrelevant: int = 0) -> None:
    world = iv.simulate.pendulum(irrelevant=irrelevant)
    policies, setting = world.networks(POLICIES), {"discount": DISCOUNT, "start": world.start}
    truth = world.value(policies, discount=DISCOUNT)
    ours, naive = Tally("learned features", truth), Tally("no instrument", truth)
    for seed in range(logs):
        fit = iv.fit_continuous(world.episodes(EPISODES, STEPS, seed=FIRST_SEED + seed), **world.columns)
        if seed < THOROUGH_LOGS and not irrelevant or not seed:
            found, said = heard(lambda fit=fit: fit.evaluate(policies, **setting))  # type: ignore[misc]
            problem, quantities = found._estimates.problem, found._estimates.quantities
            if not irrelevant:
                plain = ModelEstimates(problem.naive, (), quantities)
                naive.add(plain.value, plain.std_error, [])
        else:
            problem, said = fit._problem.adapted(policies, DISCOUNT, world.start, None), []
            found = ModelEstimates(problem, *problem.values(policies, DISCOUNT, world.start, None))
            said += [TOO_FEW[1]] * (not problem.feature_map.growth.settled)
        ours.add(
            found.value,
            found.std_error,
            said,
            f"{problem.feature_map.growth.widths} {problem.feature_map.relevant_columns}",
        )
    for tally in (ours, naive)[: 1 + (not irrelevant)]:
        tally.report()


def fourier(state: Any, torque: Any) -> Any:
    """Ten fixed functions of the angle and the speed, for each of the three torques."""
    rng = np.random.default_rng(0)
    waves = jnp.cos(state[:2] @ (rng.normal(size=(2, 9)) * [[1.0], [0.3]]) + rng.uniform(0, 2 * np.pi, 9))
    return jnp.outer(torque == jnp.array([-2.0, 0.0, 2.0]), jnp.append(1.0, waves)).ravel()


def with_features(name: str, logs: int, policies: int, choose: Callable[[Any, Any], tuple[Any, Any]]) -> None:
    """`choose(world, table)` returns the features, and the rows to fit them on."""
    world = iv.simulate.pendulum()
    networks = world.networks(policies)
    tally = Tally(name, world.value(networks, discount=DISCOUNT))
    for seed in range(logs):
        features, rows = choose(world, world.episodes(EPISODES, STEPS, seed=seed))
        fit = iv.fit_continuous(rows, **world.columns, features=features)
        found, said = heard(lambda fit=fit: fit.evaluate(networks, discount=DISCOUNT, start=world.start))  # type: ignore[misc]
        tally.add(found.value, found.std_error, said)
    tally.report()


def fixed(logs: int = 20) -> None:
    with_features("30 fixed features", logs, 10, lambda _, table: (fourier, table))


def network(logs: int = 4) -> None:
    """The rival of the kernel: the last layer of a network that was trained on as many other rows."""

    def trained(world: Any, table: Any) -> tuple[Any, Any]:
        return train_features(
            world.episodes(EPISODES, STEPS, seed=int(table["angle"][0] * 1e6) % 2**30)
        ), table

    with_features("network features", logs, 10, trained)


def linear(logs: int = 100) -> None:
    """A world in which six features are exactly right."""
    world = iv.simulate.continuous()
    policies = {"still": 0.0, "rule": lambda rows: 0.5 - 0.3 * rows["state"]}
    tally = Tally("right features", np.array([world.value(x, discount=0.8) for x in policies.values()]))
    roles = {"state": "state", "next_state": "next_state", "action": "action", "reward": "reward"}

    def quadratic(state: Any, action: Any) -> Any:
        return jnp.array([1, state[0], state[0] ** 2, action, state[0] * action, action**2])

    for seed in range(logs):
        table = world.sample(5000, seed=seed)
        fit = iv.fit_continuous(table, **roles, instrument=["nudge", "state"], features=quadratic)
        found, said = heard(lambda fit=fit: fit.evaluate(policies, discount=0.8, start=world.start))  # type: ignore[misc]
        tally.add(found.value, found.std_error, said)
    tally.report()


def hard(logs: int = 20) -> None:
    """Six columns that all matter, and together: more than any sieve of this size can follow."""

    def gain(state: Any) -> Any:
        return np.sin(2 * state[:, :3].sum(axis=1)) * np.cos(2 * state[:, 3:].sum(axis=1)) + np.cos(
            3 * state
        ).sum(axis=1)

    start = np.random.default_rng(0).uniform(0, 0.6, (200, 6))
    tally = Tally("six columns", np.array([0.5, 1.5]) * gain(start).mean())
    for seed in range(logs):
        rng = np.random.default_rng(seed + 1)
        state, hidden, nudge = (
            rng.uniform(-1, 1, (5000, 6)),
            rng.normal(size=5000),
            rng.integers(2, size=5000),
        )
        action = 1 * (hidden + 2 * nudge > 1)
        table = {
            "state": state,
            "nudge": nudge,
            "action": action,
            "reward": (0.5 + action) * gain(state) + hidden,
        }
        fit = iv.fit_continuous(
            table, state="state", action="action", instrument=["nudge", "state"], reward="reward"
        )
        found, said = heard(lambda fit=fit: fit.evaluate({0: 0, 1: 1}, discount=0, start={"state": start}))  # type: ignore[misc]
        tally.add(found.value, found.std_error, said, str(found._estimates.problem.feature_map.growth.widths))
    tally.report()


def season(time: Any) -> Any:
    return 2 * ((time - 5) ** 4 / 600 + np.exp(-4 * (time - 5) ** 2) + time / 10 - 2)


def sales(price: Any, time: Any, kind: Any) -> Any:
    return 100 + (10 + price) * kind * season(time) - 2 * price


def demand_logs(rows: int, seed: int) -> dict[str, Any]:
    """Hartford and others' (2017) ticket sales, with noise as large as the signal."""
    rng = np.random.default_rng([rows, FIRST_SEED + seed])
    kind, time, (cost, shock, noise) = (
        rng.integers(1, 8, rows),
        rng.uniform(0, 10, rows),
        rng.normal(size=(3, rows)),
    )
    price = 25 + (cost + 3) * season(time) + shock
    sold = sales(price, time, kind) + 158 * (0.9 * shock + 0.19**0.5 * noise)
    return {"time": time, "kind": kind, "cost": cost, "price": price, "sold": sold}


def demand(logs: int = 20) -> None:
    """The error over a grid, with the features that `evaluate` chooses for its prices from its states."""
    prices = np.linspace(10, 25, 20)
    grid = pd.MultiIndex.from_product([np.linspace(0, 10, 20), np.arange(1.0, 8)], names=["time", "kind"])
    states, policies = grid.to_frame(index=False), {price: price for price in prices}
    pairs = states.merge(frame_of({"price": prices}, len(prices)), how="cross")
    roles = {
        "state": ["time", "kind"],
        "action": "price",
        "instrument": ["cost", "time", "kind"],
        "reward": "sold",
    }
    for rows in (1000, 5000, 10_000):
        errors = []
        for seed in range(logs):
            problem = iv.fit_continuous(demand_logs(rows, seed), **roles)._problem.adapted(
                policies, 0, states, None
            )
            fitted = problem.feature_map.rows.design.matrix(pairs) @ jax.device_get(
                problem.engine.model.reward_coefficients
            )
            errors.append(
                np.mean((fitted - sales(pairs["price"], pairs["time"], pairs["kind"])) ** 2) / 158**2
            )
            print(
                f"  {rows} rows, log {seed}: {errors[-1]:.3f} {problem.feature_map.growth.widths}", flush=True
            )
        low, middle, high = np.quantile(errors, [0, 0.5, 1])
        print(f"demand, {rows:,} rows, {logs} logs: median error {middle:.3f}, from {low:.3f} to {high:.3f}")


STUDIES: dict[str, Callable[..., None]] = {
    "pendulum": pendulum,
    "irrelevant": lambda logs=40: pendulum(logs, irrelevant=18),
    "fixed": fixed,
    "linear": linear,
    "demand": demand,
    "network": network,
    "hard": hard,
}

if __name__ == "__main__":
    STUDIES[sys.argv[1]](*map(int, sys.argv[2:]))
