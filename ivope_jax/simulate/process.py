"""The structural model that every finite world logs from."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..core.numerics.backend import xp
from .keys import Arrays, KeyGenerator

Floats = NDArray[np.float64]
Table = dict[str, NDArray[Any]]
# Tables are drawn within `in_numpy`, and arrays of one shape by the same lines in JAX.
Generator = np.random.Generator | KeyGenerator
Numbers = Floats | Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Process:
    """A linear MDP, and a logger who sees a confounder u = ±1 that the logs omit.

    At each step a uniform nudge z recommends action z mod A. The logger follows it, or else a habit
    that depends on u. The pair (s, a) draws one of K factors, and the factor draws the next state.
    The nudge is valid because it is independent of u, and u only ever adds a term that is the same
    for all states and actions, to the reward and to the next state's distribution.

    Axes of length 2 are for u = −1 and u = +1.

    Attributes:
        start: (S,) The first state of an episode.
        logged: (S,) The state of an independent row.
        rewards: (S, A) The part of the mean reward that the state and action fix.
        factors: (S, A, K) The chance of each factor.
        landing: (2, K, S + 1) The chance of each next state, where S is an ending.
        habit: (2, S, A) The chance of each action when the nudge is ignored.
        strength: (S,) The chance that the nudge is followed.
        noise: (S, levels) The standard deviation of the reward's normal noise.
        confounding: The reward gains this times u.
        shock: The standard deviation of a uniform term in the reward, drawn once per episode.
        payoff: (K,) A further reward for drawing each factor.
        binary: Whether the reward is a coin toss with that mean, in place of normal noise.
        persistent: Whether u is drawn once per episode, and not at every step.
    """

    start: Floats
    logged: Floats
    rewards: Floats
    factors: Floats
    landing: Floats
    habit: Floats
    strength: Floats
    noise: Floats
    confounding: float
    shock: float = 0.0
    payoff: Floats | None = None
    binary: bool = False
    persistent: bool = False


class Categorical:
    """Draws from many distributions at once, each row from its own."""

    def __init__(self, chances: Numbers) -> None:
        self.size = chances.shape[-1]
        cumulative = xp.cumsum(chances, axis=-1)
        self.cumulative = (cumulative / cumulative[..., -1:]).ravel()

    def draw(self, rng: Generator, which: Any) -> Any:
        """Draw from the distributions at the flat indices `which`, by a bisection without branches."""
        uniform = rng.random(len(which))
        first = which.astype(int) * self.size
        at, size = first.copy(), self.size
        while size > 1:
            half = size // 2
            at += half * (self.cumulative[half - 1 :].take(at) <= uniform)
            size -= half
        return (at - first).astype(np.int32)


class Logger:
    """Runs a process. It holds tables as large as the features, so it lives for one call."""

    # Rows are drawn in blocks whose temporaries stay in the cache.
    BLOCK = 2**15

    def __init__(self, process: Process, rng: Generator, nudges: Numbers | None = None) -> None:
        tables: dict[str, Any] = {
            name: xp.asarray(x) for name, x in vars(process).items() if isinstance(x, np.ndarray)
        }
        self.process = replace(process, **tables)
        self.rng = rng
        self.nudges = None if nudges is None else Categorical(nudges)
        self.habit = Categorical(process.habit)
        self.factors = Categorical(process.factors)
        self.landing = Categorical(process.landing)

    def rows(self, count: int) -> Table:
        """Return independent rows."""
        if self.process.persistent:
            # The second step is the first at which the state has felt the confounder and a nudge.
            episodes = self.episodes(count, 2)
            return {name: episodes[name][1::2].copy() for name in episodes if name not in ("episode", "time")}
        states = Categorical(self.process.logged)
        table: Table = {}
        for first in range(0, count, self.BLOCK):
            size = min(self.BLOCK, count - first)
            block = self.step(states.draw(self.rng, np.zeros(size)), *self.hidden(size))
            table = table or {name: np.empty(count, column.dtype) for name, column in block.items()}
            for name, column in block.items():
                table[name][first : first + size] = column
        return table

    def episodes(self, count: int, steps: int) -> Table:
        """Return the rows of independent episodes, in order of episode and time."""
        episode = np.arange(count, dtype=np.int32)
        state = Categorical(self.process.start).draw(self.rng, np.zeros(count))
        confounder, shock = self.hidden(count)
        nudge = np.full(count, self.process.noise.shape[1], np.int32)
        blocks = []
        for time in range(steps):
            block = {"episode": episode, "time": np.full_like(episode, time)}
            block |= self.step(state, confounder[episode], shock[episode])
            if self.process.persistent:
                block["previous_nudge"] = nudge
            else:
                confounder[episode] = self.rng.integers(2, size=len(episode))
            blocks.append(block)
            episode, state, nudge = (
                block[name][~block["done"]] for name in ("episode", "next_state", "nudge")
            )
            if not len(episode):
                break
        order = np.argsort(np.concatenate([block["episode"] for block in blocks]), kind="stable")
        return {name: np.concatenate([block[name] for block in blocks])[order] for name in blocks[0]}

    def draw(self, count: int, steps: int | None) -> Arrays:
        """Return independent rows, or episodes, with the shape (count,) or (count, steps)."""
        process, rng = self.process, self.rng
        assert isinstance(rng, KeyGenerator)
        if steps is None and process.persistent:
            return {name: column[:, 1] for name, column in self.draw(count, 2).items() if name != "present"}
        state = Categorical(process.start if steps else process.logged).draw(rng, xp.zeros(count))
        lasting, shock = self.hidden(count)
        if steps is None:
            return self.step(state, lasting, shock)

        def advance(rng: KeyGenerator, _: Array, now: Arrays) -> tuple[Arrays, Arrays]:
            (logger := copy(self)).rng = rng
            rows = logger.step(now["state"], lasting if process.persistent else rng.integers(2, count), shock)
            rows |= {name: now[name] for name in ("present", *["previous_nudge"] * process.persistent)}
            state = xp.where(rows["done"], rows["state"], rows["next_state"])
            return {
                "state": state,
                "present": now["present"] & ~rows["done"],
                "previous_nudge": rows["nudge"],
            }, rows

        none = xp.full(count, process.noise.shape[1], np.int32)
        return rng.roll_out(advance, {"state": state, "present": none > 0, "previous_nudge": none}, steps)

    def hidden(self, count: int) -> tuple[Any, Any]:
        """Draw the confounder, as an index, and the shock."""
        reach = np.sqrt(3) * self.process.shock
        return self.rng.integers(2, size=count), self.rng.uniform(-reach, reach, count)

    def step(self, state: Any, confounder: Any, shock: Any) -> dict[str, Any]:
        process, rng, count = self.process, self.rng, len(state)
        num_states, num_actions, num_factors = process.factors.shape
        levels = process.noise.shape[1]
        nudge = (
            self.nudges.draw(rng, state) if self.nudges else rng.integers(levels, size=count, dtype=np.int32)
        )
        follows = rng.random(count) < process.strength[state]
        action = xp.where(follows, nudge % num_actions, self.habit.draw(rng, confounder * num_states + state))
        pair = state.astype(int) * num_actions + action
        factor = self.factors.draw(rng, pair)
        next_state = self.landing.draw(rng, confounder * num_factors + factor)
        reward = process.rewards.take(pair) + process.confounding * (2 * confounder - 1) + shock
        if process.payoff is not None:
            reward += process.payoff[factor]
        if process.binary:
            reward = (rng.random(count) < reward).astype(float)
        else:
            reward += process.noise[state, nudge] * rng.standard_normal(count)
        return {
            "state": state,
            "nudge": nudge,
            "action": action,
            "reward": reward,
            "next_state": next_state,
            "done": next_state == num_states,
        }


def tilted(base: Floats, towards: Floats) -> Floats:
    """Return a habit that leans from the (S, A) weights `base` to high `towards` when u = −1, else away."""
    weights = np.stack([base * np.exp(towards), base * np.exp(-towards)])
    return weights / weights.sum(axis=-1, keepdims=True)


def confounded_landing(landing: Floats, drift: Floats, share: float) -> Floats:
    """Let the confounder pick a share of the next states, from its own (2, S + 1) distributions."""
    return (1 - share) * landing + share * drift[:, None, :]
