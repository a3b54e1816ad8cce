"""From a table to checked rows: read the columns, find what followed each row, and pool equal rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError
from ..checked import check_rewards
from ..coding import Coded, Mask
from ..columns import Floats, read_counts, read_flags, read_labels, read_numbers
from ..episodes import Links, link, never_changes
from ..finishing import CENSORED_REASON, cluster_concerns
from ..hashing import into_buckets
from ..missing import MISSING_REASON, count_rows, empty_rows, in_rows, incomplete_rows
from ..tables import Table
from . import suspicions
from .sources import backend_of
from .specification import Specification
from .variables import (
    Style,
    columns_of,
    distinct_rows,
    frame_of,
    is_numeric,
    kind_of,
    read_variable,
    sum_by,
    take,
)

NO_EARLIER_ROW = "(no earlier row)"


@dataclass(frozen=True, eq=False)
class Weighted:
    """Distinct rows, and how many logged rows each stands for."""

    frame: pd.DataFrame
    count: Floats

    @staticmethod
    def of(frame: pd.DataFrame, count: Floats) -> "Weighted":
        rows, kinds = distinct_rows(columns_of(frame), len(frame))
        return Weighted(take(frame, rows), sum_by(kinds, count))


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """Checked logs, in cells of rows that differ only in their reward.

    Attributes:
        cells: The formulas' variables in each cell.
        arrivals: The distinct next states. None if the logs say nothing of what followed a row.
        successor: For each cell its row of `arrivals`, or -1 after an ending.
        logged: The states and actions of all complete rows, censored ones included.
        first: The states in which episodes begin, or None without episodes.

    The others are as in `Cells`.
    """

    cells: Weighted
    total: Floats
    ssd: Floats
    cluster: NDArray[np.int32] | None
    arrivals: pd.DataFrame | None
    successor: NDArray[np.intp]
    logged: Weighted
    first: Weighted | None
    style: Style
    reward_range: tuple[float, float]
    left_out: Mapping[str, int]
    instrument_fixed: bool | None
    concerns: tuple[str, ...]


def read_rows(table: Table, specification: Specification) -> Rows:
    """Check the logs and pool them."""
    options, state = specification.options, specification.state
    raw = table.columns(specification.columns)
    reward = read_numbers(raw[options.reward], options.reward)
    if not len(reward):
        raise InputError("The table is empty. It has no rows to fit.")
    check_rewards(reward, table, options)
    count = np.ones(len(reward)) if options.count is None else read_counts(raw[options.count], options.count)
    units = {name: read_labels(raw[name], name) for name in options.unit_columns}
    columns = {name: _read(raw, name, specification.uses(name)) for name in specification.variables}

    masks: dict[Any, Mask | None] = {name: unit.missing() for name, unit in units.items()}
    masks |= {name: pd.isna(column) for name, column in (columns | {options.reward: reward}).items()}
    terminal = np.zeros(len(reward), bool)
    if options.terminal is not None:
        terminal, masks[options.terminal] = read_flags(raw[options.terminal], options.terminal)
    if options.count is not None:
        masks[options.count] = np.isnan(count)
    empty = empty_rows(table, masks)
    skipped = (count == 0) | (False if empty is None else empty)
    links = (
        None
        if options.time is None
        else link(units[options.episode], units[options.time], options.time, terminal, skipped)
    )
    for name, (source, steps) in specification.instrument.lags.items():
        assert links is not None
        columns |= _lagged(_read(raw, source, specification.uses(name)), name, steps, links)
        masks[name] = pd.isna(columns[name])
    incomplete = incomplete_rows(table, masks, options.missing, skipped=skipped, count=count)
    complete = ~skipped if incomplete is None else ~skipped & ~incomplete
    left_out = {} if incomplete is None else {MISSING_REASON: count_rows(incomplete, count)}
    if not complete.any():
        lacking = f": all {left_out[MISSING_REASON]:,} lack a value" if left_out else ""
        raise InputError(f"The table is empty. It has no rows to fit{lacking}.")

    frame = frame_of(columns, len(reward))
    arrivals, following = _next_states(frame, raw, specification, links)
    censored = complete & ~terminal & (following < 0) & (arrivals is not None)
    concerns = [*(links.concerns if links else ()), *suspicions.typos(frame, units)]
    if censored.any():
        left_out[CENSORED_REASON] = count_rows(censored, count)
        if options.censored == "raise":
            raise _censoring_error(left_out[CENSORED_REASON], table.first_of(censored), specification, links)
        concerns += suspicions.dropping(censored, complete, terminal, count, links)
    kept = np.flatnonzero(complete & ~censored)
    following = np.where(terminal, -1, following)
    concerns += suspicions.next_states(frame, kept, arrivals, following, links, specification, table.names)

    successor = np.full(len(kept), -1)
    if arrivals is not None:
        continues = following[kept] >= 0
        arrivals = take(arrivals, following[kept][continues])
        examples, successor[continues] = distinct_rows(columns_of(arrivals), len(arrivals))
        arrivals = take(arrivals, examples)
    cluster = None
    if options.cluster_column is not None:
        cluster = units[options.cluster_column].take(kept).compact()
        if options.cluster_buckets is not None:
            cluster = into_buckets(cluster, options.cluster_buckets).compact()
        concerns += cluster_concerns(len(cluster.labels), options)

    def among(rows: Mask, names: tuple[str, ...]) -> Weighted:
        return Weighted.of(take(frame, np.flatnonzero(rows), names), count[rows])

    used = take(frame, kept)
    return Rows(
        **_pooled(used, successor, cluster, reward[kept], count[kept]),
        arrivals=arrivals,
        logged=among(complete, specification.features.variables),
        first=None if links is None else among(complete & links.first, state),
        style=Style(backend_of(table), {name: kind_of(raw[name]) for name in state}),
        reward_range=(float(reward[kept].min()), float(reward[kept].max())),
        left_out=left_out,
        instrument_fixed=_instrument_fixed(used, units.get(options.episode), kept, specification),
        concerns=tuple(concerns),
    )


def _read(raw: dict[Any, Any], name: str, uses: set[str]) -> Any:
    return read_variable(raw[name], name, is_numeric(raw[name], name, uses))


def _lagged(column: Any, name: str, steps: int, links: Links) -> dict[str, Any]:
    """Return a column's earlier values. Rows with none get a stand-in, and a dummy that marks them."""
    earlier = np.arange(len(column))
    for _ in range(min(steps, len(column))):
        earlier = np.where(earlier < 0, -1, links.preceding[earlier])
        if (earlier < 0).all():
            raise InputError(f"No episode is long enough for {name}. Use a shorter lag.")
    labelled = isinstance(column, pd.Categorical)
    values = (column.add_categories([NO_EARLIER_ROW]) if labelled else column)[earlier]
    values[earlier < 0] = NO_EARLIER_ROW if labelled else np.nanmin(column)
    return {name: values, f"no {name}": (earlier < 0).astype(np.float64)}


def _next_states(
    frame: pd.DataFrame, raw: dict[Any, Any], specification: Specification, links: Links | None
) -> tuple[pd.DataFrame | None, NDArray[np.intp]]:
    """Return a table of states, and for each logged row the one that followed it, or -1."""
    columns = {name: frame[name].values for name in specification.state}
    if specification.moves is not None:
        following = np.arange(len(frame))
        for name, source in specification.moves.items():
            columns[name] = read_variable(raw[source], source, isinstance(columns[name], np.ndarray))
    elif links is not None:
        following = links.following
    else:
        return None, np.full(len(frame), -1)
    arrivals = frame_of(columns, len(frame))
    return arrivals, np.where(arrivals.isna().to_numpy(bool).any(axis=1)[following], -1, following)


def _pooled(
    frame: pd.DataFrame, successor: NDArray[np.intp], cluster: Coded | None, reward: Floats, count: Floats
) -> dict[str, Any]:
    keys = [*columns_of(frame), successor, *([] if cluster is None else [cluster.codes])]
    rows, cell = distinct_rows(keys, len(frame))
    size, total = sum_by(cell, count), sum_by(cell, count * reward)
    return {
        "cells": Weighted(take(frame, rows), size),
        "total": total,
        "ssd": sum_by(cell, count * (reward - (total / size)[cell]) ** 2),
        "successor": successor[rows],
        "cluster": None if cluster is None else cluster.codes[rows].astype(np.int32),
    }


def _instrument_fixed(
    frame: pd.DataFrame, episode: Coded | None, kept: NDArray[np.intp], specification: Specification
) -> bool | None:
    names = [name for name in specification.variables if name not in specification.features.variables]
    if episode is None or not names:
        return None
    examples, kinds = distinct_rows(columns_of(frame[names]), len(frame))
    return never_changes(episode.take(kept), [Coded(kinds, examples)])


def _censoring_error(rows: int, where: str, specification: Specification, links: Links | None) -> InputError:
    options, gaps = specification.options, ""
    if links and links.gaps and specification.moves is None:
        gaps = f" A gap in column {options.time!r} follows {in_rows(links.gaps)}."
    return InputError(
        f"The logs are censored in {in_rows(rows)}{where}: the next state is unknown or incomplete, and "
        f"there is no terminal mark.{gaps} If nothing more could be earned after those rows, mark them in a "
        "terminal= column. If the logs merely stop, pass censored='drop', which leaves them out; that is "
        "biased if other episodes truly end at the step where these stop."
    )
