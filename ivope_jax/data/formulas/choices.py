"""Policies and starts as users write them for formula fits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..policies.logged import AsLogged
from ..policies.probabilities import normalize
from ..policies.start import FIRST_STATES, LOGGED_STATES
from ..rows.missing import in_rows
from ..tables.columns import Floats
from ..tables.tables import Table, as_table, located
from .reading import FormulaLogs, Weighted
from .variables import describe_row, frame_of, read_variable, take


@dataclass(frozen=True, eq=False)
class Choice:
    """One action in each of some states, and its probability there. Either may be one value for them all."""

    action: Any
    chance: Floats

    def at(self, rows: NDArray[np.intp]) -> "Choice":
        return Choice(*(part if len(part) == 1 else part[rows] for part in (self.action, self.chance)))

    def spread(self, length: int) -> tuple[Any, Floats]:
        """Return the action and its probability in each state."""
        action = self.action[np.zeros(length, np.intp)] if len(self.action) == 1 else self.action
        return action, np.broadcast_to(self.chance, length)


@dataclass(frozen=True, eq=False)
class Answers:
    """A policy's choices in some states. If those are next states, `place` gives each cell's, or -1."""

    states: pd.DataFrame
    choices: tuple[Choice, ...]
    place: NDArray[np.intp] | None = None


@dataclass(frozen=True, eq=False)
class Chooser:
    """Asks policies what they do. Their answers are copied, so nothing that happens later can change them."""

    rows: FormulaLogs
    action: str

    def ask(self, policy: Any, states: pd.DataFrame, who: str) -> tuple[Choice, ...]:
        """Return the policy's choices in each of the states."""
        if isinstance(policy, Mapping) and len(policy) > 1 and len(states.columns):
            _refuse_by_state(policy, who)
        choices = self._answer(policy, states, who)
        if callable(policy) and len(states) > 1:
            self._require_state_by_state(policy, states, choices, who)
        return choices

    def as_logged(self, policy: AsLogged, logged: pd.DataFrame, who: str) -> tuple[Choice, ...]:
        """Return its choices, given a table of states and their logged actions."""
        if policy._change is None:
            return (Choice(logged[self.action].values, np.ones(1)),)
        return self.ask(policy._change, logged, who)

    def after_cells(self, policy: AsLogged, who: str) -> "Answers":
        """Return what it does after each cell, where the next row's action stands for a draw from it."""
        rows, going = self.rows, np.flatnonzero(self.rows.successor >= 0)
        if rows.next_action is None or rows.arrivals is None:
            raise InputError(
                f"{who} reads the logged action of each next row, which ties an episode's rows together. "
                "Pass episode= and time= to iv.fit_formula, and leave out cluster=False."
            )
        if (lacking := pd.isna(actions := rows.next_action[going])).any():
            raise InputError(
                f"{who} reads the logged action of each next row, but the logs hold none after "
                f"{in_rows(round(rows.cells.count[going[lacking]].sum()))}. If episodes are cut off, leave "
                "out next_state= and pass censored='keep'. If the action is missing, remove that row."
            )
        logged = take(rows.arrivals, rows.successor[going]).assign(**{self.action: actions})
        place = np.where(rows.successor >= 0, np.cumsum(rows.successor >= 0) - 1, -1)
        return Answers(logged, self.as_logged(policy, logged, who), place)

    def _answer(self, policy: Any, states: pd.DataFrame, who: str) -> tuple[Choice, ...]:
        answer, length = (
            (self._call(policy, states, who), len(states)) if callable(policy) else (policy, None)
        )
        numeric = self.rows.logged.frame[self.action].dtype == np.float64
        with located(who):
            if not isinstance(answer, Mapping):
                return (Choice(_values(answer, self.action, numeric, length), np.ones(1)),)
            if not answer:
                raise InputError("its {action: probability} is empty.")
            actions = [_values(action, self.action, numeric, None) for action in answer]
            chances = [_values(chance, "probability", True, length) for chance in answer.values()]
        table = np.column_stack(np.broadcast_arrays(*chances))
        table = normalize(
            table, lambda row: f"{who} at {describe_row(states, row)}" if len(table) > 1 else who
        )
        return tuple(Choice(action, chance) for action, chance in zip(actions, table.T, strict=True))

    def _call(self, policy: Any, states: pd.DataFrame, who: str) -> Any:
        try:
            return policy(self.rows.style.show(states))
        except Exception as error:
            raise InputError(
                f"{who} raised {error!r}. It is called with a table of many states, whose only columns are "
                f"those of features= other than the action ({listing(states.columns, 20) or 'none'}), and "
                "must return an action for each. Only those columns are carried to the next step, so add to "
                "features= any other that the policy needs."
            ) from error

    def _require_state_by_state(
        self, policy: Any, states: pd.DataFrame, choices: tuple[Choice, ...], who: str
    ) -> None:
        """Ask again about the states with the extreme answers, on their own."""
        answers = [choice.chance for choice in choices] if len(choices) > 1 else [choices[0].action]
        numbers = max((getattr(answer, "codes", answer) for answer in answers), key=np.ptp)
        for row in {int(numbers.argmin()), int(numbers.argmax()), len(states) - 1}:
            again = self._answer(policy, take(states, np.full(8, row)), who)
            here = tuple(choice.at(np.array([row])) for choice in choices)
            if not _same(again, here, np.abs(numbers).max(), 8):
                raise InputError(
                    f"{who} answers differently when asked again about {describe_row(states, row)}, so it is "
                    "random or looks at other rows, as a mean or a rank does. A policy may depend on its own "
                    "state only. Write statistics as numbers, and randomness as {action: probabilities}."
                )


def _refuse_by_state(policy: Mapping[Any, Any], who: str) -> None:
    """`iv.fit` would read {0: 1, 1: 0} as {state: action}, and it is also a valid {action: probability}."""
    if all(isinstance(value, int | np.integer) for value in policy.values()):
        raise InputError(
            f"{who} looks like {{state: action}}, but in a formula fit a mapping is {{action: probability}}. "
            "Write a rule as a function of the table of states, or a fixed action by itself."
        )


def _same(again: tuple[Choice, ...], here: tuple[Choice, ...], scale: float, length: int) -> bool:
    """Compare the choices in copies of one state, allowing for single-precision round-off."""
    spread = [choice.spread(length) for choice in again]
    for choice in here:
        if isinstance(choice.action, np.ndarray) and len(here) == 1:
            matches = [np.abs(action - choice.action) <= 1e-5 * scale for action, _ in spread]
        else:
            matches = [np.asarray(action) == np.asarray(choice.action) for action, _ in spread]
        chance = sum(match * chance for match, (_, chance) in zip(matches, spread, strict=True))
        if not (np.abs(chance - choice.chance) <= 1e-4).all():
            return False
    return True


def _values(given: Any, name: str, numeric: bool, length: int | None) -> Any:
    """Copy one value, or one for each of `length` states. Equal values are kept as one."""
    if nw.dependencies.is_narwhals_series(given):
        given = given.to_native()
    if isinstance(given, pd.Series) and given.index.sort_values().equals(pd.RangeIndex(len(given))):
        given = given.sort_index()
    if getattr(given, "ndim", None) == 0 or hasattr(given, "as_py"):
        given = given.as_py() if hasattr(given, "as_py") else np.asarray(given)[None]
        given, length = (given if isinstance(given, np.ndarray) else [given]), 1
    elif isinstance(given, str | bytes | tuple) or not hasattr(given, "__len__"):
        given, length = [given], 1
    elif length is None:
        raise InputError(
            "in a formula fit, a policy is one action, {action: probability} or a function of a table of "
            f"states, not a {type(given).__name__}. For one that changes with the step, use iv.by_step."
        )
    column = Table({name: given}, (name,)).column(name)
    if len(column) != length:
        raise InputError(f"it gives {len(column):,} values for {length:,} states. Give one for each.")
    try:
        values = read_variable(column, name, numeric)
    except TypeError:  # As for a Polars expression, which stands for a column and is none.
        raise InputError(
            f"its {name} is of type {type(column[0]).__name__}. Give the values themselves."
        ) from None
    if not (np.isfinite(values) if numeric else values.codes >= 0).all():
        raise InputError(f"it gives a missing or infinite {name}. Give every state one.")
    codes = values if numeric else values.codes
    return values[: 1 if (codes == codes[0]).all() else None].copy()


def read_start(
    start: Any, rows: FormulaLogs, state: tuple[str, ...], discount: float, with_actions: bool
) -> Weighted:
    """Return the distinct states in which the process may begin, with weights and perhaps logged actions."""
    columns = list(rows.logged.frame if with_actions else state)
    if start is None and state and discount != 0:
        raise InputError(
            "The value depends on where the process begins, so pass start=: iv.FIRST_STATES, "
            f"iv.LOGGED_STATES, or a table of states with the columns {listing(state, 20)}."
        )
    if start is None or start is LOGGED_STATES:
        return Weighted.of(rows.logged.frame[columns], rows.logged.count)
    if start is FIRST_STATES:
        if rows.first is None or not len(rows.first.count):
            raise InputError(
                "start=iv.FIRST_STATES needs the first rows of episodes. Pass episode= and time= to "
                "iv.fit_formula, or give start as a table of states."
            )
        return Weighted.of(rows.first.frame[columns], rows.first.count)
    if with_actions:
        raise InputError(
            "In a formula fit, iv.as_logged() knows the action of logged rows only. Pass "
            "start=iv.FIRST_STATES or iv.LOGGED_STATES."
        )
    with located("start"):
        frame = _states(start, rows, state)
    return Weighted.of(frame, np.ones(len(frame)))


def _states(start: Any, rows: FormulaLogs, state: tuple[str, ...]) -> pd.DataFrame:
    start = start.to_dict() if isinstance(start, pd.Series) else start
    if isinstance(start, Mapping):
        single = [name for name in state if name in start and np.ndim(start[name]) == 0]
        length = max((len(start[name]) for name in state if name in start and name not in single), default=1)
        start = {**start, **{name: [np.asarray(start[name]).item()] * length for name in single}}
    if (table := as_table(start)) is None:
        raise InputError(
            f"give iv.FIRST_STATES, iv.LOGGED_STATES, or a table of states with the columns "
            f"{listing(state, 20)}, not a {type(start).__name__}."
        )
    raw, logged = table.columns(state), rows.logged.frame
    length = len(raw[state[0]]) if state else 1
    if not length:
        raise InputError("the table has no rows.")
    frame = frame_of(
        {name: read_variable(raw[name], name, logged[name].dtype == float) for name in state}, length
    )
    if lacking := [name for name in state if frame[name].isna().any()]:
        raise InputError(f"values are missing in {listing(lacking)}. Fill them in, or remove those rows.")
    return frame
