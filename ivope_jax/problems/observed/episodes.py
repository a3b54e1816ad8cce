"""Which rows of an experiment a value rests on, step by step; or why only the Markov model can give it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...data.policies.start import FIRST_STATES, Subgroup, counted_rows, counts_first_states, is_counted
from ...data.rows.history import History
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...runtime.quantities import Quantities
from ..problem import Problem

# A step needs so many episodes to stand in for those that were lost, unless half of them were followed.
LEAST_FOLLOWED = 20
# Each step's correction adds noise to the one before, which builds up if episodes are few for their length.
EPISODES_PER_STEP = 2
# The panel has a place for every episode at every step. The few that outlast this limit go to the tail.
LEAST_PLACES, PLACES_PER_ROW = 2**22, 8


class MarkovNeeded(Exception):
    """The observed returns cannot give a value. The message follows "since"."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Episodes:
    """Arrays have the shape (steps, episodes).

    Attributes:
        rows: Those of the table, or -1.
        going: Whether the episode did not end there.
        followed: Whether it went on, and what followed is known or does not count.
        pooled: Whether every row counts as an episode of one step.
        has_tail: Whether the value looks beyond the last step.
    """

    rows: NDArray[np.intp]
    going: Mask
    followed: Mask
    pooled: bool = False
    has_tail: bool = False

    @staticmethod
    def of(problem: Problem, start: object, quantities: Quantities) -> "Episodes":
        """Raises `MarkovNeeded`."""
        history, start_rows = problem.history, problem.logs.start_rows
        assert history is not None
        inside, first = _starting(problem, start, quantities)
        rows = problem.logs.start_cell_rows[inside]
        if not quantities.looks_ahead:
            nothing = np.zeros((1, len(rows)), bool)
            return Episodes(rows=rows[None], going=nothing, followed=nothing, pooled=not first)
        assert history.links is not None and start_rows.first is not None
        count, within = np.count_nonzero(start_rows.first), history.links.step[history.rows]
        if count < EPISODES_PER_STEP * np.count_nonzero(within < (quantities.horizon or math.inf)) / count:
            raise MarkovNeeded(f"{count:,} episodes are too few for their length")
        return _followed_from(rows, history, _has_next_state(problem), quantities.horizon)

    def shares(self, mass: Floats, discount: float, horizon: int | None) -> tuple[Floats, float]:
        """Return each step's share of the discounted steps of an episode, and that of the tail."""
        weight = np.where(self.rows >= 0, mass[self.rows], 0)
        onward = discount * (weight * self.going).sum(axis=1) / weight.sum(axis=1)
        *steps, beyond = np.cumprod([1, *onward])
        rate, left = np.average(onward, weights=weight.sum(axis=1)), (horizon or math.inf) - len(steps)
        # The tail's endings are taken to come as often as the logged ones.
        tail = beyond * (left if rate >= 1 else (1 - rate**left) / (1 - rate)) if self.has_tail else 0.0
        return np.array(steps) / sum(steps), float(1 - sum(steps) / (sum(steps) + tail))


def _starting(problem: Problem, start: object, quantities: Quantities) -> tuple[Mask, bool]:
    """Select the `start_rows` that the start stands for, and say whether they begin episodes."""
    logs, history = problem.logs, problem.history
    assert history is not None
    if quantities.looks_ahead and logs.start_rows.first is None:
        raise MarkovNeeded("no episode= and time= say whose rows follow each other")
    if is_counted(start):
        # Without a state, there is only one start.
        start = FIRST_STATES if quantities.looks_ahead and not history.state else start
        rows, first = counted_rows(start, logs.start_rows), counts_first_states(start)
        if first or not quantities.looks_ahead:
            return np.asarray(rows.first if first else rows.count) > 0, first
    elif problem.features.finite and not isinstance(start, Subgroup) and quantities.start.max() == 1:
        there = logs.start_keys["state"].codes == quantities.start.argmax()
        if not quantities.looks_ahead and there.any():
            return there, False
        if quantities.looks_ahead and there[begin := np.asarray(logs.start_rows.first) > 0].all():
            return begin, True
    raise MarkovNeeded("the start is not the logged first states or a subgroup of them")


def _has_next_state(problem: Problem) -> Mask:
    """Say for each row of the table, and last for none, whether the Markov model knows where it led."""
    following, cell = problem.logs.keys["next_state"], problem.logs.cell_of_row
    assert cell is not None
    return np.append(following.codes < following.ended, False)[np.append(cell, -1)]


def _followed_from(rows: NDArray[np.intp], history: History, leads: Mask, horizon: int | None) -> Episodes:
    """Follow episodes until the horizon, their endings or the end of the logs."""
    assert history.links is not None
    complete = np.zeros(len(leads), bool)
    complete[history.rows] = True
    most = max(LEAST_PLACES, PLACES_PER_ROW * len(history.rows)) // len(rows)
    steps, going = list[NDArray[np.intp]](), list[Mask]()

    def enough(known: Mask) -> bool:
        return bool(np.count_nonzero(known & going[-1]) >= min(LEAST_FOLLOWED, going[-1].sum() / 2))

    def ending(last: Mask, has_tail: bool) -> Episodes:
        followed = np.array([*(later >= 0 for later in steps[1:]), last])
        return Episodes(rows=np.array(steps), going=np.array(going), followed=followed, has_tail=has_tail)

    while True:
        steps.append(rows)
        going.append((rows >= 0) & ~history.terminal[rows])
        if len(steps) == horizon or not going[-1].any():
            return ending(going[-1], False)
        rows = np.where(going[-1], history.links.following[rows], -1)
        rows = np.where(complete[rows], rows, -1)
        if len(steps) == most or not enough(rows >= 0):
            break
    # Where the logs stop, the last rows usually lack a next state. The tail then begins with them.
    while steps and not enough(leads[steps[-1]]):
        del steps[-1], going[-1]
    if not steps:
        raise MarkovNeeded("too few episodes are followed beyond their first row")
    return ending(going[-1] & leads[steps[-1]], True)
