"""The policy that does as the logs did, and its table in a finite fit."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..logs.logs import Logs
from ..tables.coding import objects
from ..tables.columns import Floats
from .labels import LabelColumns, Ranked, Unranked, action_columns, columns_of, shown_labels, state_columns
from .policies import ByStep
from .probabilities import action_codes, as_numbers, code_of, normalize


@dataclass(frozen=True, eq=False, repr=False)
class AsLogged:
    """A policy that follows the logs. Make one with `as_logged`."""

    _change: Callable[[Any], Any] | None

    def __repr__(self) -> str:
        return "iv.as_logged()"


def as_logged(change: Callable[[Any], Any] | None = None) -> AsLogged:
    """Make today's policy: it does as the logs did.

    Corrected observed returns keep each row's own action. A fitted model takes the logged actions given the
    state, pooled over all times, and its standard errors include the error of that. In a formula fit it
    reads the logged action of each next row, so above discount 0 it needs `episode=` and `time=`, and it
    starts from logged states only.

    Args:
        change: Maps a table of states and logged actions to new actions, or to `{action: probabilities}`.
            In `fit` the table is a dict of arrays; in `fit_formula` it is of the logs' own kind.
            An action of several columns is returned as a tuple of arrays.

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


def logged_shares(cells: Logs, forced_apart: bool = False) -> Floats:
    """Return π̂(a|s), with any forced actions after the others. A state without rows takes those of all."""
    action, shape = cells.action, (len(cells.states), len(cells.actions) * (1 + forced_apart))
    if forced_apart and cells.forced is not None:
        action = action + len(cells.actions) * cells.forced.astype(np.int32)
    count = np.bincount(cells.state * shape[1] + action, cells.count, shape[0] * shape[1]).reshape(shape)
    count[~count.any(axis=1)] = count.sum(axis=0)
    return count / count.sum(axis=1, keepdims=True)


def given_logged(table: Floats, changes: Floats | None) -> Floats:
    """Return the chance of each action, given the state and the logged action, in a free row."""
    regardless = np.broadcast_to(table[..., None, :], table.shape + table.shape[-1:])
    if changes is None:
        return regardless
    changes = changes[..., : table.shape[-1], :]
    return np.where(changes.any(axis=-1, keepdims=True), changes, regardless)


def keeping_forced(tables: Floats, changes: Sequence[Floats], cells: Logs) -> tuple[Floats, list[Floats]]:
    """Do the same as `tabulate_logged` for policies that, in forced rows, follow the logs."""
    chosen = [given_logged(table, change) for table, change in zip_longest(tables, changes)]
    kept = np.broadcast_to(np.eye(tables.shape[-1]), chosen[0].shape)
    both, shares = [np.concatenate([free, kept], axis=-2) for free in chosen], logged_shares(cells, True)
    return np.array([np.einsum("...sab,sa->...sb", change, shares) for change in both]), both


def tabulate_logged(policies: Mapping[Any, Any], cells: Logs) -> tuple[dict[Any, Any], list[Floats]]:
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


def _changes(change: Callable[[Any], Any] | None, cells: Logs, shares: Floats, who: str) -> Floats:
    changes = np.tile(np.eye(shares.shape[1]), (len(shares), 1, 1))
    if change is None:
        return changes
    state, action = np.nonzero(shares)
    (states, actions), of_action = shown_labels(cells), action_columns(cells)
    labels, codes = [states[code] for code in state], action_codes(actions)
    table = _arrays(state_columns(cells), labels) | _arrays(of_action, [actions[code] for code in action])
    try:
        answer = change(table)
    except Exception as error:
        raise InputError(
            f"{who} raised {error!r}. The change of as_logged is called with a dict of arrays, whose keys "
            f"are {listing(table)}, and must return a new action for each row."
        ) from error
    chances = np.zeros((len(state), shares.shape[1]))
    for new, chance in answer.items() if isinstance(answer, Mapping) else [(answer, 1)]:
        chance = _for_each_row(as_numbers(chance, f"The probabilities of {who}"), len(state), who)
        taken = _new_actions(new, of_action, len(state), who)
        chances[np.arange(len(state)), [_action_code(label, codes, cells, who) for label in taken]] += chance
    changes[state, action] = normalize(chances, lambda row: f"{who} in state {labels[row]!r}")
    return changes


def _arrays(columns: LabelColumns, labels: list[Any]) -> dict[Hashable, NDArray[Any]]:
    """Return an array for each column. NumPy's own text would forget the order of categories."""
    return {
        name: objects(parts)
        if any(isinstance(part, Ranked | Unranked | tuple) for part in parts)
        else np.array(parts)
        for name, parts in zip(columns.names, zip(*map(columns.parts, labels), strict=True), strict=True)
    }


def _for_each_row(values: NDArray[Any], rows: int, who: str) -> NDArray[Any]:
    if values.shape not in ((), (rows,)):
        raise InputError(
            f"{who} gives shape {values.shape} for {rows:,} rows. Give one value for each or, if the action "
            "has several columns, a tuple with one such array for each column."
        )
    return np.broadcast_to(values, rows)


def _new_actions(new: Any, columns: LabelColumns, rows: int, who: str) -> Iterable[Any]:
    """Read one action, one for each row, or a tuple that holds either for each of the action's columns."""
    if columns_of(new):
        return [new] * rows
    if isinstance(new, tuple) and len(new) == columns.width:
        return zip(*(_for_each_row(np.array(part, object), rows, who) for part in new), strict=True)
    of_tuples = isinstance(new, list) and all(isinstance(label, tuple) for label in new)
    return _for_each_row(objects(new) if of_tuples else np.array(new, object), rows, who)


def _rounded(label: Any) -> Any:
    """Arithmetic on actions leaves round-off: 1.1 × 100 is not 110."""
    if type(label) is tuple:
        return tuple(map(_rounded, label))
    return float(f"{label:.12g}") if isinstance(label, float) else label


def _action_code(label: Any, codes: Mapping[Hashable, int], cells: Logs, who: str) -> int:
    for form in (label, _rounded(label)):
        if (code := code_of(form, codes)) is not None:
            return code
    raise InputError(
        f"{who} changes a logged action to {label!r}, but the actions are {listing(cells.actions)}. Keep to "
        "those, or use iv.fit_formula for actions that were never logged."
    )
