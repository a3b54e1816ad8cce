"""Gymnasium tasks, each with a controller, six policies that depart from it, and logs. NumPy only."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

DISCOUNT = 0.99
# Each policy acts at random with one of these chances, and otherwise as the controller does.
RANDOMNESS = np.array([0.1, 0.3, 0.5, 0.7, 0.85, 1.0])
LOGGED_RANDOMNESS, FOLLOWED, LOGGED_STEPS = 0.6, 0.6, 200
# What is left after so many steps is 0.1% of the value.
TRUE_STEPS = 700


@dataclass(frozen=True)
class Task:
    """The controller maps (n, k) states, in any array library, to places among the `actions`."""

    name: str
    controller: Callable[[Any], Any]
    actions: tuple[Any, ...]
    # Brings the values near one, for the peer's network.
    reward_scale: float = 0.03
    roll_outs: int = 20_000

    def chances(self, randomness: Any, states: Any) -> Any:
        chosen = self.controller(states)[:, None] == np.arange(len(self.actions))[None, :]
        return randomness / len(self.actions) + (1 - randomness) * chosen

    def act(self, randomness: float, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        at_random = rng.integers(len(self.actions), size=len(states))
        return np.where(rng.random(len(states)) < randomness, at_random, self.controller(states))

    def logs(self, seed: int, confounded: bool) -> dict[str, np.ndarray]:
        """In confounded logs the logger's action is only a nudge, and u adds to the reward.

        Whoever ignores the nudge opposes the controller if u is positive, and otherwise follows it.
        """
        rng, count = np.random.default_rng([seed, confounded]), 200 if confounded else 100
        env = gym.make_vec(self.name, count, max_episode_steps=LOGGED_STEPS + 1)
        state, alive, blocks = env.reset(seed=int(rng.integers(2**30)))[0], np.ones(count, bool), []
        for time in range(LOGGED_STEPS):
            nudge, wanted = self.act(LOGGED_RANDOMNESS, state, rng), self.controller(state)
            hidden = confounded * rng.normal(size=count)
            own = np.where(hidden > 0, len(self.actions) - 1 - wanted, wanted)
            action = np.where(rng.random(count) < (FOLLOWED if confounded else 1), nudge, own)
            following, reward, done, _, _ = env.step(np.array(self.actions)[action])
            rows = {"episode": np.arange(count), "time": np.full(count, time), "state": state, "nudge": nudge}
            rows |= {"action": action, "reward": reward + hidden, "next_state": following, "done": done}
            blocks.append({name: column[alive] for name, column in rows.items()})
            state, alive = following.copy(), alive & ~done
        order = np.argsort(np.concatenate([block["episode"] for block in blocks]), kind="stable")
        return {name: np.concatenate([block[name] for block in blocks])[order] for name in blocks[0]}

    def values(self) -> np.ndarray:
        """Return each policy's mean return from the task's own starts, by roll-outs."""
        env = gym.make_vec(self.name, self.roll_outs, max_episode_steps=TRUE_STEPS + 1)
        rng, found = np.random.default_rng(0), []
        for randomness in RANDOMNESS:
            state, alive, total = env.reset(seed=0)[0], np.ones(self.roll_outs, bool), 0.0
            for time in range(TRUE_STEPS):
                state, reward, done, _, _ = env.step(np.array(self.actions)[self.act(randomness, state, rng)])
                total += DISCOUNT**time * (alive * reward).mean()
                if not (alive := alive & ~done).any():
                    break
            found.append(total)
        return np.array(found)


def _balance(states: Any) -> Any:
    return 1 * (0.05 * states[:, 0] + 0.15 * states[:, 1] + 3 * states[:, 2] + 0.6 * states[:, 3] > 0)


def _swing(states: Any) -> Any:
    """Turn the elbow the way that it is already turning."""
    return 2 * (states[:, 5] > 0)


def _raise(states: Any) -> Any:
    """Pump the pendulum up to the energy of the top, and balance it there."""
    cos, sin, speed = states.T
    pumping = speed * (15 * (1 - cos) - speed**2 / 2) > 0
    return 2 * ((cos > 0.85) * (10 * sin + 2 * speed < 0) + (cos <= 0.85) * pumping)


# The last two played no part in choosing the defaults.
TASKS = {
    "CartPole": Task("CartPole-v1", _balance, (0, 1)),
    "Acrobot": Task("Acrobot-v1", _swing, (0, 1, 2), roll_outs=200),
    "Pendulum": Task("Pendulum-v1", _raise, ([-2.0], [0.0], [2.0]), reward_scale=0.005, roll_outs=200),
}
