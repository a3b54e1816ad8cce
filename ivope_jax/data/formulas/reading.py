"""From a table to the rows of a formula fit: read its variables, screen the rows, and pool equal ones."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError
from ..rows.facts import Facts
from ..rows.follow_up import follow_up_weights
from ..rows.history import History
from ..rows.loss import with_losses
from ..rows.screening import Columns, range_of
from ..rows.start_rows import StartRows, clusters_in_fit_first
from ..rows.tails import Tails
from ..rows.two_way import count_clusters
from ..rows.weights import RowCount, one_weight_each
from ..tables.coding import Coded
from ..tables.columns import Floats, read_labels
from ..tables.tables import Table
from . import consistency
from .column_types import ColumnType
from .logs import FormulaLogs, Weighted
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
    every_row, ways = screened.crossed_clusters
    cluster = every_row and every_row.take(kept).compact()
    in_fit, ways = clusters_in_fit_first(every_row, ways, kept) if every_row else (None, None)
    weight, scale = _scaled_weights(given, count, complete, kept)
    mass = count if weight is None else count * weight

    def counted(chosen: Any) -> RowCount:
        rows = complete[:0] if chosen is None else complete[chosen[complete]]
        return RowCount.of(mass[rows], one_weight_each(_at(weight, rows)), slice(None))

    lacking, endings = counted(screened.censored), counted(given.terminal)
    facts = screened.facts.times(scale).settled(
        specification.roles,
        kept=len(kept),
        dropped=RowCount(0, 0, 0) if keeps else lacking,
        any_ending=endings.rows > 0,
        clusters=count_clusters(cluster.codes, ways) if cluster and len(kept) else None,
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
        return Weighted.of(take(frame, chosen, names), count[chosen], _at(weight, chosen))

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
    in_use, unit = _at(weight, kept), given.weight_unit / scale
    pooled = _pooled(take(frame, kept), successor, cluster, reward[kept], count[kept], in_use, unit, apart)
    examples = pooled.pop("examples")
    cell, facts = pooled["cells"].kinds, with_losses(facts, screened, instruments, None, nudges)
    place = np.full(length, -1)
    place[kept] = cell
    history = History.of(screened, columns, nudges)
    history_cells = place[history.transitions.rows] if history else None
    place = place if in_fit is None else in_fit
    first = (mass * links.first)[complete] if links else None
    starts = StartRows(count=mass[complete], first=first, place=place[complete])
    tails = Tails.read(reward[kept], _at(given.count, kept), in_use)
    facts = replace(facts, tails=tails, lost_weight=scale * facts.lost_weight)
    if weight is not None:
        starts = replace(starts, typical=weight[complete], typical_first=weight[complete])
    return FormulaLogs(
        **pooled,
        followed=None if followed is None else followed[examples],
        ways=ways,
        endings=endings,
        kept_censored=keeps * lacking.rows,
        basis=None if basis is None else basis[kept],
        whole=None if basis is None else (frame, kept),
        history=history,
        history_cells=history_cells,
        start_rows=starts,
        arrivals=arrivals,
        next_action=None if next_action is None else take(next_action, examples),
        logged=among(complete, specification.features.variables),
        first=among(complete[links.first[complete]], specification.features.variables) if links else None,
        carried=specification.features.carried,
        steps=len(kept) if links else None,
        style=Style(backend_of(table), types),
        facts=replace(facts, reward_range=range_of(reward[kept]), instrument_fixed=fixed),
    )


def _at(values: Floats | None, rows: NDArray[np.intp]) -> Any:
    return None if values is None else values[rows]


def _scaled_weights(given: Columns, count: Floats, complete: Any, kept: Any) -> tuple[Floats | None, float]:
    """Return weights that add up to Kish's number over `kept`, or None if all are equal, and the factor."""
    if given.weight is None or not len(kept):
        return None, 1.0
    weight = given.weight[kept]
    scale = float(count[kept] @ weight / (count[kept] @ weight**2))
    return scale * given.weight if np.ptp(given.weight[complete]) else None, scale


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
    weight: Floats | None,
    unit: float,
    apart: list[Any],
) -> dict[str, Any]:
    """Pool the rows that agree in variables, next state, cluster and weight, and in the keys `apart`."""
    keys = [*apart, *columns_of(frame), successor, *([] if cluster is None else [cluster.codes])]
    rows, cell = distinct_rows(keys if weight is None else [weight, *keys], len(frame))
    cells, count = (
        Weighted.grouped(frame, rows, cell, count, weight),
        count if weight is None else count * weight,
    )
    total = sum_by(cell, count * reward)
    ssd = sum_by(cell, count * (reward - (total / cells.count)[cell]) ** 2)
    return {
        "cells": cells,
        "weights": None if weight is None else one_weight_each(weight[rows], ssd / cells.count, unit),
        "examples": rows,
        "reward": reward,
        "count": count,
        "total": total,
        "ssd": ssd,
        "successor": successor[rows],
        "cluster": None if cluster is None else cluster.codes[rows].astype(np.int32),
    }
