"""The actions that a learned policy may take: those after which the logs can still tell what happens."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...data.cells.graph import Moves
from ...data.tables.coding import Mask
from ...errors import NotIdentifiedError, listing
from ...problems.cures import (
    either,
    end_the_process,
    explain_unusable,
    fewer_coefficients,
    merge_states,
    uses_no_row,
)
from ...problems.problem import Problem
from ...problems.unidentified_pairs import identified_pairs


@dataclass(frozen=True, eq=False)
class ActionMasks:
    """(S, A) tables, each within the one before."""

    allowed: Mask
    identified: Mask
    viable: Mask

    @property
    def open_states(self) -> Mask:
        """The states in which there is something to learn."""
        return self.viable.sum(axis=1) > 0

    @property
    def taken(self) -> Mask:
        """The viable actions and, in states that have none, the next best."""
        next_best = np.where(self.identified.any(axis=1, keepdims=True), self.identified, self.allowed)
        return np.where(self.open_states[:, None], self.viable, next_best)


def action_masks(
    problem: Problem, allowed: Mask, start: NDArray[np.float64], discount: float, horizon: int | None
) -> ActionMasks:
    """Mask the actions that are not identified, and then those that can lead where no action is left."""
    cells, (known, unfollowed) = problem.logs, identified_pairs(problem)
    identified = allowed & known
    found = ActionMasks(allowed, identified, identified)
    must_end = discount == 1 and horizon is None and problem.features.tabular
    if cells.next_state is not None and discount > 0:
        moves = Moves.of(cells)
        # After the horizon's last step, it does not matter where an action leads.
        goes_on = (
            np.ones_like(start, bool)
            if horizon is None
            else moves.reached(identified, start > 0, horizon - 2)
        )
        viable = _pruned(moves, identified & ~(unfollowed & goes_on[:, None]), goes_on, must_end=False)
        _require_start(problem, ActionMasks(allowed, identified, viable), start)
        found = ActionMasks(allowed, identified, _pruned(moves, viable, goes_on, must_end))
        if (start[~found.open_states] > 0).any():
            raise never_ends(problem, "Under every policy that the logs identify")
    _require_start(problem, found, start)
    return found


def never_ends(problem: Problem, under: str) -> NotIdentifiedError:
    return NotIdentifiedError(
        f"{under}, the fitted process may never end, so its rewards have no finite sum at discount=1. "
        + end_the_process(problem)
    )


def _require_start(problem: Problem, found: ActionMasks, start: NDArray[np.float64]) -> None:
    states, stuck = problem.logs.states, ~found.open_states & (start > 0)
    if not stuck.any():
        return

    if uses_no_row(problem):
        raise NotIdentifiedError(f"There is no policy to learn. {explain_unusable(problem)}")

    def named(flags: Mask) -> str:
        return listing(states[state] for state in np.flatnonzero(flags))

    blank = found.identified.sum(axis=1) == 0
    cause = "no allowed action is identified" + ("" if states == (None,) else f" in {named(stuck & blank)}")
    if not (stuck & blank).any():
        ends = [f"a state with no identified action ({named(blank)})"] if blank.any() else []
        if (np.asarray(problem.logs.next_state) > len(states)).any():
            ends.append("an action whose rows are all censored")
        cause = f"from {named(stuck)}, every allowed action can lead to {' or to '.join(ends)}"
    raise NotIdentifiedError(
        f"There is no policy to learn: {cause}. An action is identified in a state if the instrument changes "
        "how often it is taken there. "
        + either(
            "check the instrument" * problem.instrumented,
            "allow more actions" * (not found.allowed.all()),
            "change the start" * (len(states) > 1),
            merge_states(problem),
            fewer_coefficients(problem),
        )
    )


def _pruned(moves: Moves, viable: Mask, goes_on: Mask, must_end: bool) -> Mask:
    """Remove the actions that can lead to a state with none left, until there are no more."""
    while True:
        alive = moves.can_end(viable) if must_end else viable.sum(axis=1) > 0
        kept = viable & alive[:, None]
        doomed = goes_on[moves.state] & ~alive[moves.next_state]
        kept[moves.state[doomed], moves.action[doomed]] = False
        if (kept == viable).all():
            return kept
        viable = kept
