"""Starts as users write them for formula fits."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..policies.start import FIRST_STATES, LOGGED_STATES, Subgroup, counts_first_states
from ..tables.coding import Coded, Mask, objects
from ..tables.labels import plain
from ..tables.tables import as_table, located
from .frames import DistinctRows, Frames
from .variables import frame_of, read_variable


def read_subgroup(start: Any, rows: Frames, state: tuple[str, ...]) -> Any:
    """Return the `Subgroup` that a value for only some state columns means, and otherwise the start."""
    given = start.to_dict() if isinstance(start, pd.Series) else start
    if not (isinstance(given, Mapping) and set() < set(given) < set(state)) or any(
        map(np.ndim, given.values())
    ):
        return start

    def having(name: str, value: Any) -> Mask:
        logged, stored = rows.logged.frame[name].values, rows.style.types[name]
        with located("start"):
            wanted = read_variable(objects([value]), name, isinstance(logged, np.ndarray))
            if pd.isna(wanted).any():
                raise InputError(f"the value of {name!r} is missing.")
            stored.require_fitting(wanted, name)
        # In the column's own type, a single-precision 0.1 is 0.1 and "2020-01-31" is a time.
        return pd.Series(stored.restore(logged)).isin(stored.restore(wanted)).to_numpy()[rows.logged.kinds]

    return Subgroup.of(given, state, rows.logs.start_rows, rows.logs.history, rows.logs.facts, having)


def start_column(name: str, rows: Frames) -> Coded:
    """Return a state column in the rows that starts are counted from, labelled in its own type."""
    codes, labels = pd.factorize(
        pd.Series(rows.style.types[name].restore(rows.logged.frame[name].values)), sort=True
    )
    return Coded(codes[rows.logged.kinds], objects(list(map(plain, labels))))


def state_of_rows(states: DistinctRows, rows: Frames, start: Any) -> NDArray[np.intp]:
    """Return the place among a counted start's states of each row that it is counted from."""
    if not counts_first_states(start):
        return states.kinds[rows.logged.kinds]
    assert rows.logs.start_rows.first is not None and rows.first is not None
    state = np.zeros_like(rows.logged.kinds)
    state[rows.logs.start_rows.first > 0] = states.kinds[rows.first.kinds]
    return state


def start_states(
    start: Any, rows: Frames, state: tuple[str, ...], discount: float, with_actions: bool
) -> DistinctRows:
    """Return the distinct states in which the process may begin, with weights and perhaps logged actions."""
    if isinstance(start, Subgroup):
        every = start_states(start.source, rows, state, discount, with_actions)
        count: Any = np.bincount(state_of_rows(every, rows, start), start.weight, len(every.count))
        return replace(every, count=count)
    columns = list(rows.logged.frame if with_actions else state)
    if start is None and state and discount != 0:
        raise InputError(
            "The value depends on where the process begins, so pass start=: iv.FIRST_STATES, "
            f"iv.LOGGED_STATES, or a table of states with the columns {listing(state, 20)}."
        )
    if start is None or start is LOGGED_STATES:
        return DistinctRows.of(rows.logged.frame[columns], rows.logged.count)
    if start is FIRST_STATES:
        if rows.first is None or not len(rows.first.count):
            raise InputError(
                "start=iv.FIRST_STATES needs the first rows of episodes. Pass episode= and time= to "
                "iv.fit_formula, or give start as a table of states."
            )
        return DistinctRows.of(rows.first.frame[columns], rows.first.count)
    if with_actions:
        raise InputError(
            "In a formula fit, iv.as_logged() knows the action of logged rows only. Pass "
            "start=iv.FIRST_STATES, iv.LOGGED_STATES or a subgroup."
        )
    with located("start"):
        frame = _states(start, rows, state)
    return DistinctRows.of(frame, np.ones(len(frame)))


def _states(start: Any, rows: Frames, state: tuple[str, ...]) -> pd.DataFrame:
    start = start.to_dict() if isinstance(start, pd.Series) else start
    if isinstance(start, Mapping):
        single = [name for name in state if name in start and np.ndim(start[name]) == 0]
        length = max((len(start[name]) for name in state if name in start and name not in single), default=1)
        start = {**start, **{name: [plain(start[name])] * length for name in single}}
    if (table := as_table(start)) is None:
        raise InputError(
            f"give iv.FIRST_STATES, iv.LOGGED_STATES, or a table of states with the columns "
            f"{listing(state, 20)}, not a {type(start).__name__}."
        )
    if lacking := [name for name in state if name not in table.names]:
        raise InputError(
            f"The table has no column {listing(lacking)}. Give every state column, {listing(state, 20)}"
            "; or, for a subgroup, one value for each of some of them, and nothing else."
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
    for name in state:
        rows.style.types[name].require_fitting(frame[name].values, name)
    return frame
