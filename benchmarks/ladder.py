"""A panel of people on a ladder of states, whose hidden type moves their actions, states and rewards."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import binom

import ivope_jax as iv

TYPES = np.array([-1, 1])
# The share of next states that the type draws. The others are one rung up or down.
RELAPSE = 0.3


@dataclass(frozen=True)
class Ladder:
    """A nudge with chance 0.3 to 0.6 by state is followed half the time. It offers what the push world does.

    Attributes:
        lift: How much the action raises the chance of going up.
        low_start: How much lower than later states the first is drawn, as a share of the ladder.
        sorting: How far the type moves the states that it draws, as a share of the ladder.
        confounding: The type's weight in the reward, whose other noise has standard deviation one.
        redraw: The chance at each step that the type is drawn afresh.
        shock: The standard deviation of a lasting term in each person's rewards, which moves nothing else.
    """

    rungs: int = 5
    lift: float = 0.1
    low_start: float = 0.0
    sorting: float = 0.2
    confounding: float = 1.0
    redraw: float = 0.0
    shock: float = 0.0

    @property
    def columns(self) -> dict[str, Any]:
        roles = {name: name for name in ("action", "reward", "next_state", "episode", "time")}
        return roles | {
            "state": ["state"],
            "instrument": iv.randomized("push", probability="push_chance"),
        }

    def _reward(self, state: Any, action: Any) -> Any:
        return state / (self.rungs - 1) + 0.5 * action

    def _chance_up(self, action: Any) -> Any:
        return 0.5 + self.lift * (action - 0.5)

    def _climb(self, state: Any, up: Any) -> Any:
        return np.clip(state + 2 * up - 1, 0, self.rungs - 1)

    def episodes(self, count: int, steps: int, *, seed: int) -> dict[str, Any]:
        rng, rows = np.random.default_rng(seed), []
        hidden, shock = rng.choice(TYPES, count), self.shock * rng.normal(size=count)
        state = rng.binomial(self.rungs - 1, 0.5 + self.sorting * hidden - self.low_start)
        for time in range(steps):
            redrawn, pushed, follows, inclined, relapses, climbs = rng.random((6, count))
            hidden = np.where(redrawn < self.redraw, rng.choice(TYPES, count), hidden)
            chance = 0.3 + 0.3 * state / (self.rungs - 1)
            action = 1 * np.where(follows < 0.5, pushed < chance, inclined < 0.5 + 0.35 * hidden)
            drawn = rng.binomial(self.rungs - 1, 0.5 + self.sorting * hidden)
            later = np.where(relapses < RELAPSE, drawn, self._climb(state, climbs < self._chance_up(action)))
            reward = self._reward(state, action) + self.confounding * hidden + shock + rng.normal(size=count)
            row = {"state": state, "action": action, "reward": reward, "next_state": later}
            row |= {"push": 1 * (pushed < chance), "push_chance": chance}
            rows.append(row | {"episode": np.arange(count), "time": np.full(count, time)})
            state = later
        return {name: np.column_stack([row[name] for row in rows]).ravel() for name in rows[0]}

    @property
    def policies(self) -> dict[str, Any]:
        return {"always": 1, "never": 0, "by state": lambda state: int(state[0] < self.rungs / 2)}

    def value(self, policy: Any, *, discount: float, start: Any, horizon: int = 500) -> float:
        """Return a policy's value from the first states, by following the law of the type and the state."""
        assert start is iv.FIRST_STATES
        states, total = np.arange(self.rungs), 0.0
        action = np.array([policy((state,)) if callable(policy) else policy for state in states])
        down, up = (np.eye(self.rungs)[self._climb(states, way)] for way in (0, 1))
        climbs = down + self._chance_up(action)[:, None] * (up - down)
        visits, drawn = (
            binom.pmf(states, self.rungs - 1, 0.5 + self.sorting * TYPES[:, None] - lower)
            for lower in (self.low_start, 0)
        )
        for _ in range(horizon):
            visits = (1 - self.redraw) * visits + self.redraw * visits.mean(axis=0)
            total += visits.mean(axis=0) @ self._reward(states, action)
            visits = discount * (
                RELAPSE * visits.sum(axis=1, keepdims=True) * drawn + (1 - RELAPSE) * visits @ climbs
            )
        return total
