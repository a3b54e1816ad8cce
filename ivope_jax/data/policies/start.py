"""From the start of an evaluation, as users write it, to a distribution over states."""

from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..cells.cells import Labels
from .probabilities import as_numbers, code_of, is_array, normalize, unwrap


class LoggedStart(Enum):
    """A start distribution that is counted from the logs, before any row is censored."""

    FIRST_STATES = "the states in which the logged episodes begin"
    LOGGED_STATES = "the states of all logged rows"

    def __repr__(self) -> str:
        return f"iv.{self.name}"


FIRST_STATES = LoggedStart.FIRST_STATES
"""Start as the logged episodes did. Needs `episode=` in `iv.fit`."""

LOGGED_STATES = LoggedStart.LOGGED_STATES
"""Start in the state of a logged row drawn at random."""


def is_counted(start: Any) -> bool:
    """Say whether a start is counted from the logs, and so has a sampling error."""
    return start is None or isinstance(start, LoggedStart)


def start_distribution(
    start: Any,
    states: Labels,
    *,
    discount: float,
    logged_states: NDArray[np.float64],
    first_states: NDArray[np.float64] | None,
) -> NDArray[np.float64]:
    """Return the chance of starting in each state, given the logs' counts of rows and of episodes."""
    if start is None and len(states) > 1 and discount != 0:
        raise InputError(
            f"The value depends on where the process begins, so pass start=: a state ({listing(states)}), "
            "{state: probability}, iv.FIRST_STATES or iv.LOGGED_STATES."
        )
    if start is None or start is LOGGED_STATES:
        return logged_states / logged_states.sum()
    if start is FIRST_STATES:
        if first_states is None:
            raise InputError(
                "start=iv.FIRST_STATES needs to know where episodes begin. Pass episode= and time= to "
                "iv.fit, or give start as a state or as {state: probability}."
            )
        return first_states / first_states.sum()
    start = unwrap(start)
    chances = _from_array(start, states) if is_array(start) else _from_labels(start, states)
    return normalize(chances, lambda: "start")


def _from_array(start: Any, states: Labels) -> NDArray[np.float64]:
    chances = as_numbers(start, "start is a list or an array, so its probabilities")
    if chances.shape != (len(states),):
        raise InputError(
            f"start has shape {chances.shape}, but needs ({len(states)},): a probability for each of "
            "fit.states. Or give one state (a tuple, if it has several columns) or {state: probability}."
        )
    return chances


def _from_labels(start: Any, states: Labels) -> NDArray[np.float64]:
    pairs = list(start.items()) if isinstance(start, Mapping) else [(start, 1)]
    given = as_numbers([chance for _, chance in pairs], "The probabilities in start")
    if given.ndim != 1:
        raise InputError("start must give each state one probability, as {state: probability}.")
    codes = {state: code for code, state in enumerate(states)}
    chances = np.zeros(len(states))
    for (label, _), chance in zip(pairs, given, strict=True):
        state = code_of(label, codes)
        if state is not None:
            chances[state] = chance
        elif chance != 0:
            raise InputError(
                f"start names the unknown state {label!r}. The states are {listing(states)}. "
                "Correct the label, or declare it with states= in iv.fit."
            )
    return chances


def is_counted_origin(origin: str | None) -> bool:
    """Say the same of a start as reports describe it."""
    return origin is None or origin in {start.value for start in LoggedStart}
