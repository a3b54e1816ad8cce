"""Repeated experiments that break a Markov model as real ones do. True values come from simulation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ivope_jax as iv

Table = dict[str, NDArray[Any]]
Rule = Callable[[NDArray[np.intp], int], NDArray[np.intp]]
# The people who are simulated for a true value.
POPULATION = 1_000_000


@dataclass(frozen=True, kw_only=True)
class Trial:
    """People of a hidden type, light or heavy, move on a ladder of states. Heavy ones earn more.

    Attributes:
        compliance: The chance that the nudge decides the action. Otherwise the type mostly does.
        retention: How much acting lowers a light person's chance of leaving, which is 0.15 at each step.
        fading: The share of the action's effect that is lost at each step.
        ramp: How much the nudge's chance rises from the first step to the last.
        fatigue: How much each earlier action lowers the reward, and the next action's effect.
        wear: How much lower the effect is once a person has had four actions.
        targeting: How much likelier a light person is to be nudged. Only the chance is logged.
        by_type: How much more the action does for a light person, and less for a heavy one.
        by_state: The same for odd and even states.
        away: The chance that a row is not available. It is twice that after an action.
        entries: People enter in so many successive weeks, and the logs stop at one date.
        vanishing: The chance at each step that a person in the lower half is lost without a mark.
        skew: The standard deviation of the logarithm of a factor on the reward.
        estimated: Whether the chances are left to be estimated.
    """

    states: int = 4
    arms: int = 2
    compliance: float = 1.0
    retention: float = 0.0
    fading: float = 0.0
    ramp: float = 0.0
    fatigue: float = 0.0
    wear: float = 0.0
    targeting: float = 0.0
    by_type: float = 0.0
    by_state: float = 0.0
    away: float = 0.0
    entries: int = 1
    vanishing: float = 0.0
    skew: float = 0.0
    estimated: bool = False

    @property
    def columns(self) -> dict[str, Any]:
        chance = "chance" if self.arms == 2 else dict.fromkeys(range(1, self.arms), 1 / self.arms)
        nudge = iv.randomized(
            "nudge",
            probability=None if self.estimated else chance,
            available="available" if self.away else None,
        )
        roles = {name: name for name in ("state", "action", "reward", "terminal", "episode", "time")}
        return roles | {"states": range(self.states), "instrument": nudge, "censored": "keep"}

    @property
    def policies(self) -> Mapping[str, Any]:
        rule = {state: state % 2 * (1 + state // 2 % (self.arms - 1)) for state in range(self.states)}
        return {"always": self.arms - 1, "never": 0, "by state": rule}

    def episodes(self, count: int, steps: int, *, seed: int) -> Table:
        rng = np.random.default_rng(seed)
        rows, entry = self._run(count, steps, rng), rng.integers(self.entries, size=count)
        lost = rng.random((steps, count)) < self.vanishing * (rows["state"] < self.states / 2)
        rows["time"], rows["episode"] = (
            np.arange(steps)[:, None] + entry,
            np.tile(np.arange(count), (steps, 1)),
        )
        seen = rows.pop("present") & (rows["time"] < steps) & (np.cumsum(lost, axis=0) == lost)
        return {name: column.T[seen.T] for name, column in rows.items()}

    def value(
        self, policy: int | Mapping[int, int], *, discount: float, horizon: int, start: object
    ) -> float:
        assert start is iv.FIRST_STATES
        table = np.array(
            [policy[state] if isinstance(policy, Mapping) else policy for state in range(self.states)]
        )
        rows = self._run(POPULATION, horizon, np.random.default_rng(2**40), table)
        return float(discount ** np.arange(horizon) @ (rows["reward"] * rows["present"]).mean(axis=1))

    def _run(
        self, count: int, steps: int, rng: np.random.Generator, policy: NDArray[np.intp] | None = None
    ) -> Table:
        heavy, top = rng.random(count) < 0.5, self.states - 1
        state, present = rng.binomial(top, 0.4 + 0.2 * heavy), np.ones(count, bool)
        tiredness, acted, rows = np.zeros(count), np.zeros(count, bool), list[Table]()
        for step in range(steps):
            reach, drawn, follows, inclined, climbs, leaves = rng.random((6, count))
            available = reach >= self.away * (1 + acted)
            chance = 0.5 + self.ramp * (step / (steps - 1) - 0.5) + self.targeting * (0.5 - heavy)
            nudge = available * (drawn < chance if self.arms == 2 else (self.arms * drawn).astype(int)) * 1
            own = (inclined < 0.15 + 0.7 * heavy) * (self.arms - 1)
            action = available * (
                np.where(follows < self.compliance, nudge, own) if policy is None else policy[state]
            )
            acted, dose = action > 0, np.sqrt(action / (self.arms - 1))
            effect = 0.5 + self.by_type * (1 - 2 * heavy) + self.by_state * (2 * (state % 2) - 1)
            effect = effect * (1 - self.fading) ** step - self.fatigue * tiredness
            effect -= self.wear * (sum(row["action"] > 0 for row in rows) >= 4)
            reward = 1 + 2 * heavy + state / top + dose * effect - self.fatigue * tiredness
            reward = reward * rng.lognormal(-(self.skew**2) / 2, self.skew, count) + rng.normal(size=count)
            terminal = leaves < np.where(heavy, 0.03, 0.15 - self.retention * dose) * (self.retention > 0)
            row = {"state": state, "action": action, "reward": reward, "terminal": terminal, "nudge": nudge}
            rows.append(row | {"chance": chance, "available": available, "present": present})
            state = np.clip(state + np.where(climbs < 0.3 + 0.3 * dose + 0.1 * heavy, 1, -1), 0, top)
            tiredness, present = 0.8 * tiredness + dose, present & ~terminal
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}
