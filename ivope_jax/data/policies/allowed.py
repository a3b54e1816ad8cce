"""From the actions allowed in each state, as users write them, to a boolean table."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..logs.logs import Labels
from .probabilities import as_numbers, code_of, is_array, unwrap


def allowed_table(allowed: Any, states: Labels, actions: Labels) -> NDArray[np.bool_]:
    """Return the (S, A) table, with at least one action in every state."""
    allowed, codes = unwrap(allowed), {action: code for code, action in enumerate(actions)}
    table = np.ones((len(states), len(actions)), bool)
    if isinstance(allowed, Mapping):
        rows = {state: code for code, state in enumerate(states)}
        if unknown := [state for state in allowed if code_of(state, rows) is None]:
            raise InputError(
                f"allowed names unknown states: {listing(unknown)}. The states are {listing(states)}."
            )
        for state, choices in allowed.items():
            table[code_of(state, rows)] = _row(choices, codes)
    elif callable(allowed):
        table[:] = [_row(_call(allowed, state), codes) for state in states]
    elif _is_table(allowed):
        table = _flags(allowed, table.shape)
    elif allowed is not None:
        table[:] = _row(allowed, codes)
    if empty := [states[state] for state in np.flatnonzero(~table.any(axis=1))]:
        place = "" if states == (None,) else f" in {listing(empty)}"
        raise InputError(f"allowed leaves no action{place}. Allow at least one in every state.")
    return table


def _is_table(allowed: Any) -> bool:
    if isinstance(allowed, list):
        return any(isinstance(row, list) or getattr(row, "ndim", 0) for row in allowed)
    return is_array(allowed) and np.ndim(allowed) > 1


def _flags(values: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    flags = as_numbers(values, "The entries of allowed")
    if flags.shape != shape or not np.isin(flags, (0, 1)).all():
        raise InputError(
            f"allowed must hold only True and False, in the shape {shape} that follows fit.states and "
            f"fit.actions; it has shape {flags.shape}. Or map each state to a list of actions."
        )
    return flags == 1


def _call(allowed: Any, state: Any) -> Any:
    try:
        return allowed(state)
    except Exception as error:
        raise InputError(
            f"allowed raised {error!r} for state {state!r}. It is called with one state label at a time, "
            "and must return a list of actions."
        ) from error


def _row(choices: Any, codes: Mapping[Any, int]) -> NDArray[np.bool_]:
    """Read one action, several, {action: flag} or a flag for each action."""
    if isinstance(choices, Mapping):
        flags = _flags(list(choices.values()), (len(choices),))
        choices = [action for action, flag in zip(choices, flags, strict=True) if flag]
    elif isinstance(choices, str) or code_of(choices, codes) is not None or not isinstance(choices, Iterable):
        choices = [choices]
    choices = [unwrap(choice) for choice in choices]
    # True equals 1, so flags would otherwise pass for the actions 0 and 1.
    if choices and {type(choice) for choice in choices} == {bool} and bool not in map(type, codes):
        return _flags(choices, (len(codes),))
    if unknown := [choice for choice in choices if code_of(choice, codes) is None]:
        raise InputError(
            f"allowed names unknown actions: {listing(unknown)}. The actions are {listing(codes)}."
        )
    return np.isin(np.arange(len(codes)), np.array([code_of(choice, codes) for choice in choices]))
