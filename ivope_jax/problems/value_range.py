"""The least and the greatest value that the logged rewards leave possible, whatever the policy."""

import math
from dataclasses import dataclass

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..data.logs.logs import Logs
from ..data.tables.columns import Floats

Range = tuple[float, float]

# Longer episodes than this are taken to have no bound on their length.
LONGEST_PATH = 64


@dataclass(frozen=True)
class StepRewards:
    """The rewards of steps that go on and of steps that end (None if none does), and the most steps."""

    going_on: Range
    ending: Range | None
    most: float = math.inf

    @staticmethod
    def of(cells: Logs, tabular: bool) -> "StepRewards":
        rewards = cells.facts.reward_range
        ends = np.zeros(1, bool) if cells.next_state is None else cells.next_state == len(cells.states)
        if not ends.any():
            return StepRewards(rewards, None)
        if ends.all():
            return StepRewards(rewards, rewards, most=1)
        # Shared features can carry a policy along paths that were never logged.
        most = _longest_episode(cells) if tabular else math.inf
        return StepRewards(_reward_range(cells, ~ends), _reward_range(cells, ends), most)

    def less(self, cost: Range) -> "StepRewards":
        def net(rewards: Range) -> Range:
            return rewards[0] - cost[1], rewards[1] - cost[0]

        return StepRewards(net(self.going_on), self.ending and net(self.ending), self.most)

    def total(self, discount: float, horizon: int | None) -> Range:
        def run(steps: float, last: Range) -> NDArray[np.float64]:
            """Bound the worth of `steps` steps that go on and then a last one."""
            weight = steps if discount == 1 else (1 - discount**steps) / (1 - discount)
            before = [reward * weight if reward else 0.0 for reward in self.going_on]
            return np.add(before, discount**steps * np.array(last))

        limit = horizon or math.inf
        # The worth is monotone in the length of an episode, so the shortest and the longest bound it.
        runs = [run(limit - 1, self.going_on)] if limit < self.most or self.ending is None else []
        if self.ending is not None:
            runs += [run(0, self.ending), run(min(limit, self.most) - 1, self.ending)]
        return float(np.min(runs)), float(np.max(runs))


def _reward_range(cells: Logs, chosen: NDArray[np.bool_]) -> Range:
    # No reward lies further from its cell's mean than the root of the sum of squared deviations.
    mean, reach = cells.mean[chosen], np.sqrt(cells.ssd[chosen])
    if cells.weights is not None:  # But a light row can lie anywhere.
        reach = np.where(reach > 0, np.inf, 0)
    return max((mean - reach).min(), cells.facts.reward_range[0]), min(
        (mean + reach).max(), cells.facts.reward_range[1]
    )


def _longest_episode(cells: Logs) -> float:
    """Return the number of steps in the longest path of logged transitions; infinite if they have a cycle."""
    assert cells.next_state is not None
    num_states = len(cells.states)
    going_on = cells.next_state < num_states
    source, arrival = cells.state[going_on], cells.next_state[going_on]
    for steps in range(1, LONGEST_PATH):
        if not len(source):
            return steps
        reached = (np.bincount(arrival, minlength=num_states) > 0)[source]
        if reached.all():
            break
        source, arrival = source[reached], arrival[reached]
    return math.inf


def beyond(value: Floats | Array, allowed: Range | None, reward_range: Range) -> tuple[Floats, float]:
    """Return how far each estimate lies outside the allowed range, and a width to judge that by."""
    low, high = allowed or (-math.inf, math.inf)
    width = high - low if math.isfinite(high - low) else reward_range[1] - reward_range[0]
    return np.maximum(low - value, value - high), width
