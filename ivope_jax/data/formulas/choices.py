"""Policies as users write them for formula fits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError, listing
from ...runtime import programs
from ..policies.logged import AsLogged
from ..policies.parametric import in_64_bits, parametric_of
from ..policies.probabilities import normalize
from ..rows.missing import in_rows
from ..tables.columns import Floats
from ..tables.tables import Table, as_table, located, require_columns
from .frames import Frames
from .parametric_answers import Deferred, Nodes, ParametricAnswers
from .variables import describe_row, frame_of, read_variable, take


@dataclass(frozen=True, eq=False)
class Choice:
    """One action, by column, in each of some states, and its probability. Each may be one value for all."""

    action: dict[str, Any]
    chance: Floats

    @staticmethod
    def logged(frame: pd.DataFrame, columns: tuple[str, ...]) -> tuple["Choice"]:
        """Return the choice of each row's own action."""
        return (Choice({name: frame[name].values for name in columns}, np.ones(1)),)

    def at(self, rows: NDArray[np.intp]) -> "Choice":
        def some(part: Any) -> Any:
            return part if len(part) == 1 else part[rows]

        return Choice({name: some(part) for name, part in self.action.items()}, some(self.chance))

    def taken(self, states: pd.DataFrame) -> tuple[NDArray[np.intp], pd.DataFrame, Floats]:
        """Return the rows in which it has any chance, their states with this action, and those chances."""
        chance = np.broadcast_to(self.chance, len(states))
        rows = np.flatnonzero(chance)
        action = {name: part[rows if len(part) > 1 else 0 * rows] for name, part in self.action.items()}
        return (
            rows,
            frame_of({name: states[name].values[rows] for name in states} | action, len(rows)),
            chance[rows],
        )


@dataclass(frozen=True, eq=False)
class Answers:
    """A policy's choices in some states. If those are next states, `place` gives each cell's, or -1."""

    states: pd.DataFrame
    choices: Sequence[Choice]
    place: NDArray[np.intp] | None = None


@dataclass(frozen=True, eq=False)
class Chooser:
    """Asks policies what they do. Their answers are copied, so nothing that happens later can change them."""

    rows: Frames
    actions: tuple[str, ...]

    @cached_property
    def parametrics(self) -> ParametricAnswers:
        return ParametricAnswers(self.rows, self.actions)

    def ask(self, policy: Any, states: pd.DataFrame, who: str) -> Sequence[Choice]:
        """Return the policy's choices in each of the states."""
        if (parametric := parametric_of(policy)) is not None:
            with located(who):
                answer, large = self.parametrics.ask(parametric, states)
                first = answer()
            choices = self._read(first, len(states), states, who)
            # A new chooser, which does not hold on to other policies' outputs.
            again = partial(Chooser(self.rows, self.actions)._read_again, answer, states, who)
            return Deferred(again, len(choices)) if large else choices
        if self._is_mixture(policy) and len(policy) > 1 and len(states.columns):
            _refuse_by_state(policy, who)
        choices = self._answer(policy, states, who)
        if callable(policy) and len(states) > 1:
            self._require_state_by_state(policy, states, choices, who)
        return choices

    def as_logged(self, policy: AsLogged, logged: pd.DataFrame, who: str) -> Sequence[Choice]:
        """Return its choices, given a table of states and their logged actions."""
        if policy._change is None:
            return Choice.logged(logged, self.actions)
        return self.ask(policy._change, logged, who)

    def after_cells(self, policy: AsLogged, who: str) -> "Answers":
        """Return what it does after each cell, where the next row's action stands for a draw from it."""
        rows, going = self.rows, np.flatnonzero(self.rows.successor >= 0)
        if rows.next_action is None or rows.arrivals is None:
            raise InputError(
                f"{who} reads the logged action of each next row, which ties an episode's rows together. "
                "Pass episode= and time= to iv.fit_formula, and leave out cluster=False."
            )
        if (lacking := (actions := take(rows.next_action, going)).isna().to_numpy().any(axis=1)).any():
            raise InputError(
                f"{who} reads the logged action of each next row, but the logs hold none after "
                f"{in_rows(round(rows.cells.rows[going[lacking]].sum()))}. If episodes are cut off, leave "
                "out next_state= and pass censored='keep'. If the action is missing, remove that row."
            )
        logged = take(rows.arrivals, rows.successor[going]).join(actions)
        place = np.where(rows.successor >= 0, np.cumsum(rows.successor >= 0) - 1, -1)
        return Answers(logged, self.as_logged(policy, logged, who), place)

    def _answer(self, policy: Any, states: pd.DataFrame, who: str) -> tuple[Choice, ...]:
        if callable(policy):
            return self._read(self._call(policy, states, who), len(states), states, who)
        return self._read(policy, None, states, who)

    def _read_again(self, answer: Any, states: pd.DataFrame, who: str) -> tuple[Choice, ...]:
        return self._read(answer(), len(states), states, who)

    def _read(self, answer: Any, length: int | None, states: pd.DataFrame, who: str) -> tuple[Choice, ...]:
        if isinstance(answer, Nodes):
            return tuple(Choice({self.actions[0]: x}, chance) for x, chance in zip(*answer, strict=True))
        with located(who):
            if not self._is_mixture(answer):
                return (Choice(self._action(answer, length), np.ones(1)),)
            if not answer:
                raise InputError("its {action: probability} is empty.")
            actions = [self._action(action, None) for action in answer]
            chances = [_values(chance, "probability", True, length) for chance in answer.values()]
        table = np.column_stack(np.broadcast_arrays(*chances))
        table = normalize(
            table, lambda row: f"{who} at {describe_row(states, row)}" if len(table) > 1 else who
        )
        return tuple(Choice(action, chance) for action, chance in zip(actions, table.T, strict=True))

    def _is_mixture(self, answer: Any) -> bool:
        return isinstance(answer, Mapping) and (len(self.actions) == 1 or set(answer) != set(self.actions))

    def _action(self, given: Any, length: int | None) -> dict[str, Any]:
        """Read one action, or one for each state. Several columns come as a tuple, a table or a matrix."""
        names, logged = self.actions, self.rows.logged.frame
        if len(names) == 1:
            parts = [given[0] if isinstance(given, tuple) and len(given) == 1 else given]
        elif set(getattr(given, "_fields", ())) == set(names):
            parts = [getattr(given, name) for name in names]
        elif (table := as_table(given)) is not None:
            require_columns(names, table.names)
            parts = [table.native[name] for name in names]
        else:
            given = tuple(np.asarray(given).T) if getattr(given, "ndim", 0) == 2 else given
            if len(parts := list(given) if isinstance(given, tuple) else []) != len(names):
                raise InputError(
                    f"an action has the columns {listing(names)}, so give a tuple with one entry for each."
                )
        return {
            name: _values(part, name, logged[name].dtype == np.float64, length)
            for name, part in zip(names, parts, strict=True)
        }

    def _call(self, policy: Any, states: pd.DataFrame, who: str) -> Any:
        try:
            with programs.in_float_mode(in_64_bits()):
                return policy(self.rows.style.table(states))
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
        answers = [choice.chance for choice in choices] if len(choices) > 1 else [*choices[0].action.values()]
        numbers = [getattr(answer, "codes", answer) for answer in answers]
        numbers = numbers if len(choices) == 1 else [max(numbers, key=np.ptp)]
        for row in {int(find(x)) for x in numbers for find in (np.argmin, np.argmax)} | {len(states) - 1}:
            again = self._answer(policy, take(states, np.full(8, row)), who)
            here = tuple(choice.at(np.array([row])) for choice in choices)
            if not _same(again, here, choices[0].action):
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


def _same(again: tuple[Choice, ...], here: tuple[Choice, ...], everywhere: Mapping[str, Any]) -> bool:
    """Compare the choices in copies of one state, allowing for single-precision round-off."""

    def matches(name: str, found: Any, expected: Any) -> Any:
        if isinstance(expected, np.ndarray) and len(here) == 1:
            return np.abs(found - expected) <= 1e-5 * np.abs(everywhere[name]).max()
        return np.asarray(found) == np.asarray(expected)

    for choice in here:
        chance = sum(
            other.chance
            * math.prod(matches(name, other.action[name], x) for name, x in choice.action.items())
            for other in again
        )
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
