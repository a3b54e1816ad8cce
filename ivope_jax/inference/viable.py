"""The actions that a learned policy may take: those after which the logs can still tell what happens."""

from dataclasses import dataclass

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.assessment import identified_pairs
from ..errors import NotIdentifiedError, listing
from .finite import FiniteProblem

Flags = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Choices:
    """(S, A) tables, each within the one before."""

    allowed: Flags
    identified: Flags
    viable: Flags

    @property
    def open_states(self) -> Flags:
        """The states in which there is something to learn."""
        return self.viable.sum(axis=1) > 0

    @property
    def taken(self) -> Flags:
        """The viable actions and, in states that have none, the next best."""
        next_best = np.where(self.identified.any(axis=1, keepdims=True), self.identified, self.allowed)
        return np.where(self.open_states[:, None], self.viable, next_best)


def choices(
    problem: FiniteProblem, allowed: Flags, start: NDArray[np.float64], discount: float, horizon: int | None
) -> Choices:
    """Mask the actions that are not identified, and then those that can lead where no action is left."""
    cells, model = problem.cells, problem.engine.model
    assert model.support is not None
    with jax.enable_x64(True):
        known, unfollowed = jax.device_get((identified_pairs(model), model.support.unfollowed))
    identified = allowed & known
    found = Choices(allowed, identified, identified)
    must_end = discount == 1 and horizon is None and problem.features is None
    if cells.next_state is not None and discount > 0:
        moves = _Moves.of(cells.state, cells.action, cells.next_state, allowed.shape)
        # After the horizon's last step, it does not matter where an action leads.
        goes_on = (
            np.ones_like(start, bool) if horizon is None else moves.within(identified, start > 0, horizon - 2)
        )
        viable = moves.pruned(identified & ~(unfollowed & goes_on[:, None]), goes_on, must_end=False)
        _require_start(problem, Choices(allowed, identified, viable), start)
        found = Choices(allowed, identified, moves.pruned(viable, goes_on, must_end))
        if (start[~found.open_states] > 0).any():
            raise never_ends("Under every policy that the logs identify")
    _require_start(problem, found, start)
    return found


def never_ends(under: str) -> NotIdentifiedError:
    return NotIdentifiedError(
        f"{under}, the fitted process may never end, so its rewards have no finite sum at discount=1. "
        "Lower the discount, give horizon=, or mark true endings with terminal=."
    )


def _require_start(problem: FiniteProblem, found: Choices, start: NDArray[np.float64]) -> None:
    states, stuck = problem.cells.states, ~found.open_states & (start > 0)
    if not stuck.any():
        return

    def named(flags: Flags) -> str:
        return listing(states[state] for state in np.flatnonzero(flags))

    blank = found.identified.sum(axis=1) == 0
    cause = "no allowed action is identified" + ("" if states == (None,) else f" in {named(stuck & blank)}")
    if not (stuck & blank).any():
        ends = [f"a state with no identified action ({named(blank)})"] if blank.any() else []
        if (np.asarray(problem.cells.next_state) > len(states)).any():
            ends.append("an action whose rows are all censored")
        cause = f"from {named(stuck)}, every allowed action can lead to {' or to '.join(ends)}"
    raise NotIdentifiedError(
        f"There is no policy to learn: {cause}. An action is identified in a state if the instrument changes "
        "how often it is taken there. Check the instrument, allow more actions, change the start, merge rare "
        "states, or share strength through features=."
    )


@dataclass(frozen=True, eq=False)
class _Moves:
    """The distinct logged (s, a, s'), and the pairs that have been seen to end an episode."""

    state: NDArray[np.intp]
    action: NDArray[np.intp]
    next_state: NDArray[np.intp]
    ends: Flags

    @staticmethod
    def of(
        state: NDArray[np.int32],
        action: NDArray[np.int32],
        next_state: NDArray[np.int32],
        shape: tuple[int, ...],
    ) -> "_Moves":
        ends, sizes = np.zeros(shape, bool), (*shape, shape[0])
        ends[state[next_state == shape[0]], action[next_state == shape[0]]] = True
        keys = np.ravel_multi_index(
            [code[next_state < shape[0]] for code in (state, action, next_state)], sizes
        )
        distinct = np.unravel_index(np.unique(keys), sizes)
        return _Moves(distinct[0], distinct[1], distinct[2], ends)

    def within(self, taken: Flags, sources: Flags, steps: int, backwards: bool = False) -> Flags:
        """Say which states the actions taken reach from the sources in at most so many steps."""
        used = taken[self.state, self.action]
        tails, heads = (self.state[used], self.next_state[used])[:: -1 if backwards else 1]
        reached = sources & (steps >= 0)
        for _ in range(steps):
            arrivals = heads[reached[tails]]
            if reached[arrivals].all():
                break
            reached[arrivals] = True
        return reached

    def pruned(self, viable: Flags, goes_on: Flags, must_end: bool) -> Flags:
        while True:
            alive = viable.sum(axis=1) > 0
            if must_end:
                alive = self.within(viable, (viable & self.ends).sum(axis=1) > 0, len(alive), backwards=True)
            kept = viable & alive[:, None]
            doomed = goes_on[self.state] & ~alive[self.next_state]
            kept[self.state[doomed], self.action[doomed]] = False
            if (kept == viable).all():
                return kept
            viable = kept
