"""From the start of an evaluation, as users write it, to a distribution over states."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..logs.logs import Labels, Logs
from ..rows.facts import Facts
from ..rows.history import History
from ..rows.start_rows import StartRows
from ..tables.coding import Mask
from .labels import NO_NAMES, state_columns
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


@dataclass(frozen=True, eq=False, kw_only=True)
class Subgroup:
    """The logged first states, or else all logged rows, that have given values in some state columns.

    Attributes:
        values: One for each of those columns.
        rows: The logged rows, with no count outside the subgroup. They keep their places, and so their units.
        varied: Whether the state has other columns.
        placed: Whether the value is that of an average person placed in those states, and not of the people
            found there. So it is if only a randomisation is trusted, and one of the columns changes.
    """

    values: Mapping[Hashable, Any]
    rows: StartRows
    varied: bool
    placed: bool

    @staticmethod
    def of(
        given: Mapping[Any, Any],
        state: Labels,
        rows: StartRows,
        history: History | None,
        facts: Facts,
        having: Callable[[Any, Any], Mask],
    ) -> "Subgroup":
        """Read a mapping from some `state` columns. `having` selects the rows with a value in a column."""
        values = {name: unwrap(value) for name, value in given.items()}
        for name, value in values.items():
            if is_array(value) or not isinstance(value, Hashable):
                raise InputError(
                    f"start gives the column {name!r} the values {value!r}. A subgroup has one value in each "
                    "column: evaluate each subgroup in turn, or add a state column that marks this one."
                )
        if facts.in_episodes and rows.first is None and len(values) < len(state):
            raise InputError(
                "A subgroup in start= means the first states of its episodes, but this fit does not know "
                "where they begin. Fit a table in memory with episode= and time=, or give the start's states."
            )
        inside = np.logical_and.reduce([having(name, value) for name, value in values.items()])
        return Subgroup.within(values, inside, state, rows, history)._required()

    @staticmethod
    def within(
        values: Mapping[Hashable, object],
        inside: Mask,
        state: Labels,
        rows: StartRows,
        history: History | None,
    ) -> "Subgroup":
        """`inside` selects the rows that have the values."""
        placed = False
        if history is not None and history.nudges is not None:
            columns = dict(zip(dict.fromkeys(state), history.state, strict=True))
            placed = any(columns[name] in history.moving for name in values)
        rows = replace(
            rows, count=rows.count * inside, first=None if rows.first is None else rows.first * inside
        )
        return Subgroup(values=values, rows=rows, varied=len(values) < len(state), placed=placed)

    @property
    def source(self) -> LoggedStart:
        return LOGGED_STATES if self.rows.first is None else FIRST_STATES

    @property
    def condition(self) -> str:
        return " and ".join(f"{name} = {value!r}" for name, value in self.values.items())

    @property
    def words(self) -> str:
        return f"{'an average person, placed in ' * self.placed}{self.source.value}, where {self.condition}"

    @property
    def weight(self) -> NDArray[np.float64]:
        """How many of the start's episodes, or rows, each of `rows` stands for."""
        return self.rows.count if self.rows.first is None else self.rows.first

    def _required(self) -> "Subgroup":
        if not self.rows.count.any():
            raise InputError(
                f"start asks for {self.condition}, which no logged row has. Check the values and their "
                "types, or give the start's states themselves."
            )
        if not self.weight.any():
            raise InputError(
                f"start asks for {self.condition}, but no logged episode begins so. Choose another subgroup, "
                "or give the start's states themselves."
            )
        return self


def counted_rows(start: Any, rows: StartRows) -> StartRows:
    """Return the rows that a start may be counted from: those of its subgroup, or all."""
    return start.rows if isinstance(start, Subgroup) else rows


def is_counted(start: Any) -> bool:
    """Say whether a start is counted from the logs, and so has a sampling error."""
    return start is None or isinstance(start, LoggedStart | Subgroup)


def counts_first_states(start: Any) -> bool:
    """Say whether a start is counted from the first rows of episodes."""
    return (start.source if isinstance(start, Subgroup) else start) is FIRST_STATES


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


def is_placed(start: Any) -> bool:
    """Say whether a start puts people in states, as opposed to standing for logged people themselves."""
    return start.placed if isinstance(start, Subgroup) else not is_counted(start)


def read_subgroup(start: Any, cells: Logs, states: Labels) -> Any:
    """Return the `Subgroup` that a mapping means if none of its keys is a state, and otherwise the start."""
    if not isinstance(given := unwrap(start), Mapping) or not given:
        return start
    codes = {state: code for code, state in enumerate(states)}
    if any(code_of(key, codes) is not None for key in given):
        return start
    columns = state_columns(cells)
    if unknown := [key for key in given if key not in columns.names or not columns.named]:
        hint = (
            f" For a subgroup, every key must be a state column: {listing(columns.names, 20)}."
            if columns.named
            else f" It cannot name a subgroup, since {NO_NAMES}."
        )
        raise InputError(
            f"start names the unknown state {unknown[0]!r}. The states are {listing(states)}. Correct the "
            f"label, or declare it with states= in iv.fit.{hint if columns.names else ''}"
        )

    def having(name: Any, value: Any) -> Mask:
        place, labels = columns.names.index(name), dict[Any, int]()
        parts = [labels.setdefault(columns.parts(state)[place], len(labels)) for state in cells.states]
        return np.asarray(np.array(parts) == code_of(value, labels))[cells.start_keys["state"].codes]

    return Subgroup.of(given, columns.names, cells.start_rows, cells.history, cells.facts, having)
