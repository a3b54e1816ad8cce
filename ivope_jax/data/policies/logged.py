"""The policy that does as the logs did, and its table in a finite fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..cells.cells import Cells
from ..tables.columns import Floats
from .policies import ByStep
from .probabilities import as_numbers, code_of, normalize


@dataclass(frozen=True, eq=False, repr=False)
class AsLogged:
    """A policy that follows the logs. Make one with `as_logged`."""

    _change: Callable[[Any], Any] | None

    def __repr__(self) -> str:
        return "iv.as_logged()"


def as_logged(change: Callable[[Any], Any] | None = None) -> AsLogged:
    """Make today's policy: the logged actions given the state, pooled over all times.

    Standard errors include the error of estimating it. In a formula fit it reads the logged action of each
    next row, so above discount 0 it needs `episode=` and `time=`, and it starts from logged states only.

    Args:
        change: Maps a table of states and logged actions to new actions, or to `{action: probabilities}`.
            In `fit` the table is a dict of arrays; in `fit_formula` it is of the logs' own kind.

    Example:
        `{"today": iv.as_logged(), "dearer": iv.as_logged(lambda rows: 1.1 * rows["price"])}`
    """
    if change is not None and not callable(change):
        raise InputError(
            f"as_logged takes a function from a table of states and logged actions to new actions, not "
            f"{change!r}."
        )
    return AsLogged(change)


def steps_of(policy: Any) -> tuple[Any, ...]:
    return policy._steps if isinstance(policy, ByStep) else (policy,)


def follows_logs(policies: Any, first_step: bool = False) -> bool:
    """Say whether any of the user's policies does so, at any step or at the first."""
    named = policies.values() if isinstance(policies, Mapping) else ()
    steps = (step for policy in named for step in steps_of(policy)[: 1 if first_step else None])
    return any(isinstance(step, AsLogged) for step in steps)


def logged_shares(cells: Cells) -> Floats:
    """Return π̂(a|s). A state that has no rows takes the shares of all the rows."""
    shape = len(cells.states), len(cells.actions)
    count = np.bincount(cells.state * shape[1] + cells.action, cells.count, shape[0] * shape[1]).reshape(
        shape
    )
    count[~count.any(axis=1)] = count.sum(axis=0)
    return count / count.sum(axis=1, keepdims=True)


def tabulate_logged(policies: Mapping[Any, Any], cells: Cells) -> tuple[dict[Any, Any], list[Floats]]:
    """Put a table in place of each `AsLogged`, and return each policy's derivative in π̂.

    That has the shape (S, A, A), or (H, S, A, A) by step. It is the chance of each new action, given the
    state and the logged action.
    """
    shares = logged_shares(cells)
    fixed = np.broadcast_to(0.0, (*shares.shape, shares.shape[1]))
    tables, derivatives = {}, []
    for name, policy in policies.items():
        steps, changes = list(steps_of(policy)), []
        for step, current in enumerate(steps):
            changes.append(fixed)
            if isinstance(current, AsLogged):
                changes[step] = _changes(current._change, cells, shares, f"Policy {name!r}")
                steps[step] = np.einsum("sab,sa->sb", changes[step], shares)
        by_step = isinstance(policy, ByStep)
        tables[name] = ByStep(tuple(steps)) if by_step else steps[0]
        derivatives.append(np.stack(changes) if by_step else changes[0])
    return tables, derivatives


def _changes(change: Callable[[Any], Any] | None, cells: Cells, shares: Floats, who: str) -> Floats:
    changes = np.tile(np.eye(shares.shape[1]), (len(shares), 1, 1))
    if change is None:
        return changes
    state, action = np.nonzero(shares)
    names, labels = cells.state_columns, [cells.states[code] for code in state]
    columns = zip(*labels, strict=True) if isinstance(labels[0], tuple) else [labels] * len(names)
    table = {name: np.array(column) for name, column in zip(names, columns, strict=True)}
    table[cells.action_columns[0]] = np.array([cells.actions[code] for code in action])
    try:
        answer = change(table)
    except Exception as error:
        raise InputError(
            f"{who} raised {error!r}. The change of as_logged is called with a dict of arrays, whose keys "
            f"are {listing(table)}, and must return a new action for each row."
        ) from error
    chances = np.zeros((len(state), shares.shape[1]))
    for new, chance in answer.items() if isinstance(answer, Mapping) else [(answer, 1)]:
        given = np.array(new, object), as_numbers(chance, f"The probabilities of {who}")
        if wrong := [part.shape for part in given if part.shape not in ((), state.shape)]:
            raise InputError(
                f"{who} gives shape {wrong[0]} for {len(state):,} rows. Give one value for each."
            )
        codes = [_action_code(label, cells, who) for label in np.broadcast_to(given[0], state.shape)]
        chances[np.arange(len(state)), codes] += given[1]
    changes[state, action] = normalize(chances, lambda row: f"{who} in state {labels[row]!r}")
    return changes


def _action_code(label: Any, cells: Cells, who: str) -> int:
    codes = {action: code for code, action in enumerate(cells.actions)}
    # Arithmetic on actions leaves round-off: 1.1 × 100 is not 110.
    for form in (label, float(f"{label:.12g}")) if isinstance(label, float) else (label,):
        if (code := code_of(form, codes)) is not None:
            return code
    raise InputError(
        f"{who} changes a logged action to {label!r}, but the actions are {listing(cells.actions)}. Keep to "
        "those, or use iv.fit_formula for actions that were never logged."
    )
