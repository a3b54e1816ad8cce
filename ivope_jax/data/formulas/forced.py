"""Steps at which every policy keeps the logged action, as the Markov model of a per-row fit meets them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..policies.start import counted_rows, counts_first_states, is_counted
from ..rows.weights import ratio
from ..tables.columns import Floats
from .choices import Answers, Choice
from .frames import DistinctRows, Frames
from .starts import state_of_rows
from .variables import take


@dataclass(frozen=True, eq=False)
class Forced:
    """In each of some states, the chance that the action is forced, and that action."""

    chance: Floats
    action: Choice

    @staticmethod
    def at_start(
        frames: Frames, actions: tuple[str, ...], states: DistinctRows, start: object
    ) -> "Forced | None":
        """A counted start's `states` must have their logged actions."""
        if frames.logs.forced is None:
            return None
        if not is_counted(start):
            return _of_rows(frames, actions, np.full(len(states.count), -1))
        rows = counted_rows(start, frames.logs.start_rows)
        weight = np.asarray(rows.first if counts_first_states(start) else rows.count)
        forced = weight * _of_rows(frames, actions, frames.logs.start_cell_rows).chance
        sums = np.bincount(state_of_rows(states, frames, start), forced, len(states.count))
        return Forced(np.minimum(ratio(sums, states.count), 1), *Choice.logged(states.frame, actions))

    @staticmethod
    def after_cells(frames: Frames, actions: tuple[str, ...]) -> "Forced | None":
        """For the cells that have a next state."""
        history, rows = frames.logs.history, frames.logs.keys["level"].labels[frames.successor >= 0]
        if frames.logs.forced is None or history is None:
            return None
        return _of_rows(frames, actions, history.links.following[rows] if history.links else 0 * rows - 1)

    def among(self, choices: Sequence[Choice]) -> tuple[Choice, ...]:
        """Return what a policy comes to, given what it chooses where it may."""
        free = (Choice(choice.action, choice.chance * (1 - self.chance)) for choice in choices)
        return *free, Choice(self.action.action, self.chance)

    def after(self, answers: Answers) -> Answers:
        """Do the same for its answers in the next states."""
        assert answers.place is not None
        going = answers.place >= 0
        place = answers.place[going]
        choices = self.among([choice.at(place) for choice in answers.choices])
        return Answers(take(answers.states, place), choices, np.where(going, np.cumsum(going) - 1, -1))


def _of_rows(frames: Frames, actions: tuple[str, ...], rows: NDArray[np.intp]) -> Forced:
    """A step that was not logged is forced as often as those that were, to the commonest forced action."""
    logs, history = frames.logs, frames.logs.history
    assert frames.whole is not None and logs.forced is not None and history and history.nudges
    logged: pd.DataFrame = frames.whole[list(actions)]
    kinds = DistinctRows.of(take(logged, logs.keys["level"].labels), logs.count * logs.forced)
    usual = logs.keys["level"].labels[np.argmax(kinds.kinds == kinds.count.argmax())]
    known = np.isin(rows, history.rows)
    chance = np.where(known, ~history.nudges.free[rows], np.average(logs.forced, weights=logs.count))
    return Forced(chance, *Choice.logged(take(logged, np.where(known, rows, usual)), actions))
