"""Read the variables of a per-row fit, and say which of its rows are alike."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError
from ..logs.logs import Logs
from ..logs.reading import Reader
from ..logs.tally import Tally
from ..rows.facts import Facts
from ..rows.missing import either
from ..rows.screening import Columns
from ..rows.variables import Variable
from ..tables.coding import Coded, Mask
from ..tables.columns import read_labels
from ..tables.tables import Table
from . import consistency
from .column_types import ColumnType
from .frames import DistinctRows, Frames
from .randomized_terms import randomized_basis
from .sources import backend_of
from .specification import Specification
from .style import Style
from .variables import (
    columns_of,
    distinct_rows,
    frame_of,
    is_numeric,
    read_variable,
    take,
)

NO_EARLIER_ROW = "(no earlier row)"


def read_formula_logs(table: Table, specification: Specification) -> Frames:
    """Check the logs and pool them."""
    state, given = specification.state, Columns.read(table, specification.roles)
    raw, length = given.raw, len(given.reward)
    Facts().require_rows(length > 0)
    lags = specification.instrument.lags
    sources = {name: name for name in specification.variables} | {name: lag[0] for name, lag in lags.items()}
    types = {name: ColumnType.of(raw[source]) for name, source in sources.items()}

    def read(name: str) -> Any:
        column, source, stored = raw[sources[name]], sources[name], types[name]
        numeric = is_numeric(column, source, stored, specification.uses(name))
        return read_variable(column, source, numeric, stored.order)

    columns, to_lag = ({name: read(name) for name in names} for names in (specification.variables, lags))
    moves = specification.next_columns or {}
    moved = {
        name: read_variable(raw[to], to, isinstance(columns[name], np.ndarray)) for name, to in moves.items()
    }
    by_column = {moves[name]: x for name, x in moved.items()} | {
        lags[name][0]: x for name, x in to_lag.items()
    }
    drawn = {
        name: read_labels(raw[name], name)
        for name in (specification.randomized.columns if specification.randomized else ())
    }
    blanks = {name: column.missing() for name, column in drawn.items()}
    blanks = dict(specification.randomized.excusing(blanks, given)) if specification.randomized else blanks
    screened = given.screen(
        blanks | {name: pd.isna(column) for name, column in (by_column | columns).items()}
    )

    links, complete = screened.links, np.arange(length)[screened.complete]
    screened.facts.require_rows(len(complete) > 0)
    for name, (_, steps) in lags.items():
        assert links is not None
        if ((earlier := links.earlier(steps)) < 0).all():
            raise InputError(
                " ".join([f"No episode is long enough for {name}. Use a shorter lag.", *links.warnings])
            )
        own_level = "computed" not in specification.uses(name) and not types[name].beyond_floats
        columns |= _lagged(to_lag[name], name, earlier, own_level)
        types[f"no {name}"] = ColumnType()
    frame = frame_of(columns, length)
    count = np.ones(length) if given.count is None else given.count
    reader = Reader(screened)
    if specification.randomized:
        reader = Reader(screened, *randomized_basis(specification, types, screened, frame, count))

    keys, arrivals, next_action = dict[str, Coded](), None, None
    following = np.full(length, -1)  # Each row's place in the table of next states.
    if specification.next_columns is not None or links:
        arrivals = frame_of({name: columns[name] for name in state} | moved, length)
        following[complete] = (
            links.following[complete] if links and specification.next_columns is None else complete
        )
        if (stops := either(screened.censored, given.terminal)) is not None:
            following[stops] = -1
        keys["next_state"] = _next_states(arrivals, following, screened.censored)
    if links and reader.unit_keys:
        next_action = take(frame, np.arange(length), specification.actions).reindex(links.following)
    keys |= reader.unit_keys | reader.cut_off_key
    apart = [np.arange(length)] if reader.nudges else [] if given.weight is None else [given.weight]
    others = [] if next_action is None else columns_of(next_action)
    examples, kinds = distinct_rows([*apart, *others, *columns_of(frame), *keys.values()], length)

    excluded = [name for name in specification.variables if name not in specification.features.variables]
    instruments = [columns[name] for name in excluded] + list(drawn.values())[:1]
    tally = reader.tally({"level": Coded(kinds, examples)} | keys, instruments, columns, keep_rows=True)
    doubts = consistency.typos(frame, given.units)
    doubts += consistency.next_states(frame, complete, arrivals, following, links, specification, table.names)

    def groups(tally: Tally) -> Iterator[NDArray[np.intp]]:
        variables = [Variable.crossed([columns[name] for name in specification.actions])]
        for variable in variables + [Variable.of(columns[name]) for name in state]:
            yield variable.levels()[tally.keys["level"].labels]

    logs = Logs.of(replace(tally, facts=tally.facts.with_warnings(doubts)), specification.roles, groups)
    assert logs.cell_of_row is not None
    rows, starts, in_use = logs.keys["level"].labels, logs.start_rows, logs.cell_of_row >= 0
    logged = take(frame, logs.start_keys["level"].labels, specification.features.variables)
    unweighted = None if logs.weights is None else logs.count * np.asarray(logs.weights.rows)
    successor = logs.keys.get("next_state")
    return Frames(
        logs=logs,
        cells=DistinctRows(take(frame, rows), logs.count, logs.cell_of_row[in_use], unweighted),
        reward=given.reward[in_use],
        count=count[in_use],
        arrivals=None if arrivals is None or successor is None else take(arrivals, successor.labels),
        successor=np.where(successor.codes < successor.ended, successor.codes, -1)
        if successor
        else np.full(len(rows), -1),
        next_action=None if next_action is None else take(next_action, rows),
        logged=DistinctRows.of(logged, starts.count, None if logs.weights is None else starts.rows),
        first=None
        if starts.first is None
        else DistinctRows.of(take(logged, np.flatnonzero(starts.first)), starts.first[starts.first > 0]),
        whole=frame if reader.nudges else None,
        carried=specification.features.carried,
        style=Style(backend_of(table), types),
    )


def _next_states(arrivals: pd.DataFrame, following: NDArray[np.intp], censored: Mask | None) -> Coded:
    """Code the distinct next states, each labelled by a place among the `arrivals`."""
    places = following[following >= 0]
    examples, kinds = distinct_rows(columns_of(take(arrivals, places)), len(places))
    codes = np.full(len(following), len(examples))
    codes[following >= 0] = kinds
    key = Coded(codes, places[examples], marked=True)
    return key if censored is None else key.mark(censored, key.blank)


def _lagged(column: Any, name: str, earlier: NDArray[np.int64], own_level: bool) -> dict[str, Any]:
    """Return a column's earlier values. Rows with none get a stand-in, and a dummy that marks them."""
    labelled = isinstance(column, pd.Categorical)
    values = (column.add_categories([NO_EARLIER_ROW]) if labelled and own_level else column)[earlier]
    values[earlier < 0] = values.categories[-1 if own_level else 0] if labelled else np.nanmin(column)
    return {name: values, f"no {name}": (earlier < 0).astype(np.float64)}
