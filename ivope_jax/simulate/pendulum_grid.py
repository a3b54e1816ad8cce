"""The pendulum's laws, and dynamic programming for them on a grid.

The future is held as a function of the angle and of the next speed's mean. The noise makes that smooth
whatever the policy, so it interpolates well.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from .process import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TICK, TOP_SPEED, SPEED_NOISE = 0.05, 8.0, 0.3
# From a mean beyond this, the next speed is all but surely clipped.
TOP_MEAN = 10.0
TOLERANCE = 1e-4

# The mean reward in each of some states, and the matrix that looks their futures up.
Step = tuple[Floats, "csr_array"]


def mean_reward(angle: Floats, speed: Floats, torque: Floats) -> Floats:
    return -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2) / 4


def mean_speed(angle: Floats, speed: Floats, torque: Floats) -> Floats:
    """Return that of the next speed, before it is clipped."""
    return speed + TICK * (15 * np.sin(angle) + 3 * torque)


def wrapped(angle: Floats) -> Floats:
    return (angle + np.pi) % (2 * np.pi) - np.pi


def _cubic(position: Floats) -> tuple[Any, Floats]:
    """Return the four whole numbers around each position, and their weights."""
    below = np.floor(position)
    t = position - below
    weights = [-t * (t - 1) * (t - 2) / 6, (t * t - 1) * (t - 2) / 2, -t * (t + 1) * (t - 2) / 2]
    return below.astype(np.intp)[:, None] + np.arange(-1, 3), np.stack([*weights, 1 - sum(weights)], axis=1)


def _by_rows(columns: Any, weights: Floats, width: int) -> "csr_array":
    from scipy.sparse import csr_array  # Importing the package is spared this.

    starts = np.arange(0, columns.size + 1, columns.shape[1])
    return csr_array((weights.ravel(), columns.ravel(), starts), (len(columns), width))


@dataclass(frozen=True)
class PendulumGrid:
    """States at the middles of cells, so that rules which switch at round numbers switch between them."""

    num_angles: int = 256
    spacing: float = 0.1

    @cached_property
    def speeds(self) -> Floats:
        inner = np.arange(self.spacing / 2 - TOP_SPEED, TOP_SPEED, self.spacing)
        return np.concatenate([[-TOP_SPEED], inner, [TOP_SPEED]])

    @cached_property
    def states(self) -> tuple[Floats, Floats]:
        angles = 2 * np.pi * (np.arange(self.num_angles) + 0.5) / self.num_angles - np.pi
        return np.repeat(angles, len(self.speeds)), np.tile(self.speeds, self.num_angles)

    @cached_property
    def _means(self) -> Floats:
        return self.spacing * np.arange(-1, round(2 * TOP_MEAN / self.spacing) + 3) - TOP_MEAN

    def _position(self, angle: Floats) -> Floats:
        return (angle + np.pi) * self.num_angles / (2 * np.pi) - 0.5

    @cached_property
    def _turn(self) -> "csr_array":
        """Look up the state reached from each angle at each new speed."""
        angle, speed = self.states
        places, weights = _cubic(self._position(angle + TICK * speed))
        columns = (
            places % self.num_angles * len(self.speeds) + (np.arange(len(speed)) % len(self.speeds))[:, None]
        )
        return _by_rows(columns, weights, len(speed))

    @cached_property
    def _noise(self) -> Floats:
        """The chance of each new speed, given each mean."""
        unclipped = np.arange(self.spacing / 2 - 2 * TOP_SPEED, 2 * TOP_SPEED, self.spacing)
        density = np.exp(-0.5 * ((unclipped[:, None] - self._means) / SPEED_NOISE) ** 2)
        density[density < 1e-12] = 0  # Products of the tiniest numbers are slow.
        chances = np.zeros((len(self.speeds), len(self._means)))
        np.add.at(chances, np.abs(unclipped[:, None] - self.speeds).argmin(axis=1), density)
        return chances / chances.sum(axis=0)

    def step(self, angle: Floats, speed: Floats, choices: Iterable[tuple[Floats, Floats]]) -> Step:
        """Return the step from any states, given torques with their chances."""
        position = np.round(self._position(angle), 9)
        below, beyond = np.floor(position).astype(np.intp), position % 1
        sides = [(below, 1 - beyond), (below + 1, beyond)][: 2 if beyond.any() else 1]
        reward, columns, entries = np.zeros(len(angle)), [], []
        for torque, chance in choices:
            reward += chance * mean_reward(angle, speed, torque)
            mean = np.clip(mean_speed(angle, speed, torque), -TOP_MEAN, TOP_MEAN)
            places, weights = _cubic((mean + TOP_MEAN) / self.spacing + 1)
            for side, share in sides:
                columns.append((side % self.num_angles)[:, None] * len(self._means) + places)
                entries.append((chance * share)[:, None] * weights)
        return reward, _by_rows(np.hstack(columns), np.hstack(entries), self.num_angles * len(self._means))

    def back_up(self, step: Step, values: Floats, discount: float) -> Floats:
        """Return the values before a step, given those of the grid's states after it."""
        future = (self._turn @ values).reshape(self.num_angles, -1) @ self._noise
        return step[0] + discount * (step[1] @ future.ravel())

    def over(self, steps: Sequence[Step], discount: float) -> Floats:
        values = np.zeros(len(self.states[0]))
        for step in reversed(steps):
            values = self.back_up(step, values, discount)
        return values

    def for_ever(self, step: Step, discount: float) -> Floats:
        """Iterate until MacQueen's bounds meet."""
        values, tail = np.zeros(len(step[0])), discount / (1 - discount)
        while True:
            change = self.back_up(step, values, discount) - values
            values += change
            if not tail * np.ptp(change) > 2 * TOLERANCE:
                return values + tail * (change.max() + change.min()) / 2
