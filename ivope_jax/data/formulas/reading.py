"""From a table to the rows of a formula fit: read its variables, screen the rows, and pool equal ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError
from ..rows.facts import Facts
from ..rows.follow_up import follow_up_weights
from ..rows.history import History
from ..rows.loss import with_losses
from ..rows.missing import count_rows
from ..rows.screening import Columns, range_of
from ..rows.start_rows import StartRows, clusters_in_fit_first
from ..rows.tails import Tails
from ..tables.coding import Coded
from ..tables.columns import Floats, read_labels
from ..tables.tables import Table
from . import consistency
from .column_types import ColumnType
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
    sum_by,
    take,
)

NO_EARLIER_ROW = "(no earlier row)"


@dataclass(frozen=True, eq=False)
class Weighted:
    """Distinct rows, and how many logged rows each stands for.

    Attributes:
        kinds: For each row that they were made from, its place among them.
    """

    frame: pd.DataFrame
    count: Floats
    kinds: NDArray[np.intp]

    @staticmethod
    def of(frame: pd.DataFrame, count: Floats) -> "Weighted":
        rows, kinds = distinct_rows(columns_of(frame), len(frame))
        return Weighted(take(frame, rows), sum_by(kinds, count), kinds)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaLogs:
    """Checked logs, in cells of rows that differ only in their reward.

    Attributes:
        cells: The formulas' variables in each cell.
        reward: That of each row in use, and `count` the logged rows that it stands for.
        total: The sum of each cell's rewards.
        ssd: The sum of their squared deviations from the cell's mean.
        cluster: Codes without gaps, or None for independent rows.
        arrivals: The distinct next states. None if the logs say nothing of what followed a row.
        successor: For each cell its row of `arrivals`, or -1 if it has none.
        next_action: For each cell the action of the next row, which may be missing. None unless the rows
            are linked into episodes and clustered.
        logged: The states and actions of all complete rows, censored ones included.
        first: Those with which episodes begin, or None without episodes.
        start_rows: The rows behind `logged`.
        followed: With kept censored rows, each cell's weight in the fit of the transitions.
        basis: That of `iv.randomized`, for which each row is a cell.
        whole: With that, the variables in every row of the table, and the rows that are cells.
        history_cells: The cell of each of the history's transitions.
        steps: The table's rows in use, whatever their counts, or None without episodes.
    """

    cells: Weighted
    reward: Floats
    count: Floats
    total: Floats
    ssd: Floats
    cluster: NDArray[np.int32] | None
    arrivals: pd.DataFrame | None
    successor: NDArray[np.intp]
    next_action: pd.DataFrame | None
    logged: Weighted
    first: Weighted | None
    start_rows: StartRows
    followed: Floats | None
    kept_censored: int
    basis: Any
    whole: tuple[pd.DataFrame, NDArray[np.intp]] | None
    history: History | None
    history_cells: NDArray[np.intp] | None
    steps: int | None
    style: Style
    facts: Facts


def read_formula_logs(table: Table, specification: Specification) -> FormulaLogs:
    """Check the logs and pool them."""
    state, given = specification.state, Columns.read(table, specification.roles)
    raw, reward, length = given.raw, given.reward, len(given.reward)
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
    basis, nudges = (
        randomized_basis(specification, types, screened, frame, count)
        if specification.randomized
        else (None, None)
    )
    censored = np.zeros(length, bool) if screened.censored is None else screened.censored
    keeps = specification.roles.censored == "keep" and bool(censored.any())
    kept = complete if keeps else complete[~censored[complete]]
    cluster = (every_row := screened.clusters()) and every_row.take(kept).compact()
    facts = screened.facts.settled(
        specification.roles,
        kept=len(kept),
        dropped=0 if keeps else count_rows(censored, count),
        any_ending=given.terminal is not None and given.terminal[complete].any(),
        clusters=len(cluster.labels) if cluster else None,
    )

    # The table of next states, and each row's place in it.
    arrivals, following = None, np.full(length, -1)
    if specification.next_columns is not None or links:
        arrivals = frame_of({name: columns[name] for name in state} | moved, length)
        following = links.following if links and specification.next_columns is None else np.arange(length)
        following = np.where(censored if given.terminal is None else censored | given.terminal, -1, following)
    facts = facts.with_warnings(
        consistency.typos(frame, given.units)
        + consistency.next_states(frame, kept, arrivals, following, links, specification, table.names)
    )
    successor = np.full(len(kept), -1)
    if arrivals is not None:
        continues = following[kept] >= 0
        arrivals = take(arrivals, following[kept][continues])
        examples, successor[continues] = distinct_rows(columns_of(arrivals), len(arrivals))
        arrivals = take(arrivals, examples)

    def among(chosen: NDArray[np.intp], names: tuple[str, ...]) -> Weighted:
        return Weighted.of(take(frame, chosen, names), count[chosen])

    excluded = [name for name in specification.variables if name not in specification.features.variables]
    instruments = [columns[name] for name in excluded] + list(drawn.values())[:1]
    kinds = (distinct_rows([column], length) for column in instruments)
    fixed = screened.fixed_within_episodes((Coded(codes, examples) for examples, codes in kinds), kept)
    followed = follow_up_weights(screened, columns)[kept] if keeps else None
    apart = [kept] if nudges else [] if followed is None else [followed]
    next_action = None
    if links and cluster:
        next_action = take(frame, np.arange(length), specification.actions).reindex(links.following[kept])
        apart += columns_of(next_action)
    pooled = _pooled(take(frame, kept), successor, cluster, reward[kept], count[kept], apart)
    examples = pooled.pop("examples")
    cell, facts = pooled["cells"].kinds, with_losses(facts, screened, instruments, None, nudges)
    place = np.full(length, -1)
    place[kept] = cell
    history = History.of(screened, columns, nudges)
    history_cells = place[history.transitions.rows] if history else None
    place = clusters_in_fit_first(every_row, kept) if every_row else place
    first = (count * links.first)[complete] if links else None
    facts = replace(facts, tails=Tails.read(reward[kept], None if given.count is None else count[kept]))
    return FormulaLogs(
        **pooled,
        followed=None if followed is None else followed[examples],
        kept_censored=keeps * count_rows(censored, count),
        basis=None if basis is None else basis[kept],
        whole=None if basis is None else (frame, kept),
        history=history,
        history_cells=history_cells,
        start_rows=StartRows(count=count[complete], first=first, place=place[complete]),
        arrivals=arrivals,
        next_action=None if next_action is None else take(next_action, examples),
        logged=among(complete, specification.features.variables),
        first=among(complete[links.first[complete]], specification.features.variables) if links else None,
        steps=len(kept) if links else None,
        style=Style(backend_of(table), types),
        facts=replace(facts, reward_range=range_of(reward[kept]), instrument_fixed=fixed),
    )


def _lagged(column: Any, name: str, earlier: NDArray[np.int64], own_level: bool) -> dict[str, Any]:
    """Return a column's earlier values. Rows with none get a stand-in, and a dummy that marks them."""
    labelled = isinstance(column, pd.Categorical)
    values = (column.add_categories([NO_EARLIER_ROW]) if labelled and own_level else column)[earlier]
    values[earlier < 0] = values.categories[-1 if own_level else 0] if labelled else np.nanmin(column)
    return {name: values, f"no {name}": (earlier < 0).astype(np.float64)}


def _pooled(
    frame: pd.DataFrame,
    successor: NDArray[np.intp],
    cluster: Coded | None,
    reward: Floats,
    count: Floats,
    apart: list[Any],
) -> dict[str, Any]:
    """Pool the rows that agree in their variables, next state and cluster, and in the keys `apart`."""
    keys = [*apart, *columns_of(frame), successor, *([] if cluster is None else [cluster.codes])]
    rows, cell = distinct_rows(keys, len(frame))
    size, total = sum_by(cell, count), sum_by(cell, count * reward)
    return {
        "cells": Weighted(take(frame, rows), size, cell),
        "examples": rows,
        "reward": reward,
        "count": count,
        "total": total,
        "ssd": sum_by(cell, count * (reward - (total / size)[cell]) ** 2),
        "successor": successor[rows],
        "cluster": None if cluster is None else cluster.codes[rows].astype(np.int32),
    }
