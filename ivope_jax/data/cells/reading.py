"""From one eager table to a tally: code its labels, screen its rows, and group them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..rows.episodes import with_none
from ..rows.follow_up import follow_up_weights
from ..rows.history import History
from ..rows.loss import with_losses
from ..rows.missing import count_rows, in_rows
from ..rows.roles import Lag, names_in
from ..rows.screening import Columns, Pooled, Screened
from ..tables.coding import Coded, align, constant, crossed_labels
from ..tables.columns import read_labels
from ..tables.grouping import in_threads_if_long
from ..tables.labels import lookalikes
from ..tables.orders import declared_orders
from ..tables.tables import Table
from . import limits
from .options import Options
from .tally import Tally, tally_rows
from .weighing import Weighing


def tally_table(
    table: Table, options: Options, *, whole: bool = True, pooled: Pooled | None = None, mesh: Any = None
) -> Tally:
    """Check a table and group its rows.

    Args:
        table: The logs, or a chunk of them.
        options: The roles of its columns.
        whole: Whether the table is all of the logs, so that its labels can be weighed against its rows.
        pooled: The rewards, if the rows are groups.
        mesh: Devices to add the rows up on.
    """
    logs = Columns.read(table, options, pooled)
    coded = _read_labels(logs, options, whole)
    rows = logs.screen({name: column.missing() for name, column in coded.items()})
    keys, kept = _keys(coded, rows, options), rows.complete
    basis, nudges = options.basis.build(rows, keys["state"], coded) if options.basis else (None, None)
    names = options.basis.instruments if options.basis else options.instrument_columns
    instruments = [coded[name] for name in names if name not in names_in(options.state)]
    facts = replace(rows.facts, instrument_fixed=rows.fixed_within_episodes(instruments, kept))
    facts = with_losses(facts, rows, instruments, keys["state"], nudges).with_warnings(
        _episode_warnings(keys, rows, options, whole)
    )
    history = History.of(rows, coded, nudges) if whole and (nudges or not options.basis) else None
    by_row: dict[str, Any] = {
        "basis": basis,
        "followed": follow_up_weights(rows, coded)
        if options.basis and options.censored == "keep" and rows.censored is not None
        else None,
        "history": history,
        "row_keys": history and {role: key.take(history.transitions.rows) for role, key in keys.items()},
    }
    keys = {
        role: Coded(key.codes[kept], key.labels, key.marked and role == "next_state")
        for role, key in keys.items()
    }
    first = rows.links.first.astype(np.float64) if rows.links else pooled.first if pooled else None
    ssd = pooled.variance * logs.mass if pooled and logs.mass is not None else None
    count, weight, mass, ssd, first = (
        None if column is None else column[kept]
        for column in (logs.count, logs.weight, logs.mass, ssd, first)
    )
    reward, weighing = logs.reward[kept], None
    if weight is not None:
        if pooled:
            weighing = pooled.weighing.take(kept).times(weight, logs.weight_unit)
        else:
            weighing = Weighing.of_rows(weight, logs.weight_unit, count, reward, first)
        first = None if first is None else first * weight
    if not pooled and first is not None and count is not None:
        first = first * count
    tally = tally_rows(keys, reward, facts, mass, ssd, first, weighing, mesh=mesh)
    orders = {name: found for name in options.pair_columns if (found := declared_orders(logs.raw[name]))}
    return replace(tally if pooled else tally.with_tails(reward, count, weight), orders=orders, **by_row)


def _read_labels(logs: Columns, options: Options, whole: bool) -> dict[Any, Coded]:
    count, length, declared = logs.count, len(logs.reward), options.declared_columns
    rows = length if count is None else np.nansum(count)

    def read(name: Hashable) -> Coded:
        if name not in options.label_columns:
            return read_labels(logs.raw[name], name)
        if whole and count is None and name not in declared:
            limits.check_sample(logs.raw[name], name)
        column = read_labels(logs.raw[name], name)
        if whole or count is not None or name in declared:
            limits.check_labels(column, [name], rows if whole and name not in declared else np.inf)
        else:
            limits.check_part(column, name)
        lagged = logs.pooled and name in logs.pooled.lagged
        return with_none(column, column.codes == column.blank) if lagged else column

    names = options.variable_columns
    return dict(zip(names, in_threads_if_long(read, names, length), strict=True))


def _keys(coded: dict[Any, Coded], rows: Screened, options: Options) -> dict[str, Coded]:
    links, terminal, length = rows.links, rows.columns.terminal, len(rows.columns.reward)

    def joined(names: Sequence[Any], as_tuples: bool) -> Coded:
        parts = [
            links.lagged(coded[name._column], name._steps) if links and isinstance(name, Lag) else coded[name]
            for name in names
        ]
        if not parts:
            return constant(length)
        column = crossed_labels(parts) if as_tuples else parts[0]
        limits.check_labels(column, names)
        return column

    keys = {"cluster": cluster} if (cluster := rows.clusters()) else {}
    if options.second_cluster is not None:
        keys["second_cluster"] = rows.columns.units[options.second_cluster]
    listed = isinstance(options.state, tuple)
    keys["state"] = joined(names_in(options.state), listed)
    keys["level"] = joined(options.level_columns, len(options.level_columns) > 1)
    if options.basis:  # Each row is a level, labelled by its place in the basis.
        keys["level"] = Coded(np.arange(length), np.arange(length))
    keys["action"] = joined(names_in(options.action), isinstance(options.action, tuple))
    if options.next_state is not None:
        keys["next_state"] = joined(names_in(options.next_state), listed)
    elif links is not None:
        keys["next_state"] = links.next_of(keys["state"])
    if terminal is not None and "next_state" in keys:
        keys["next_state"] = keys["next_state"].mark(terminal, keys["next_state"].ended)
    return keys


def _episode_warnings(keys: dict[str, Coded], rows: Screened, options: Options, whole: bool) -> Iterator[str]:
    if (links := rows.links) is None or (episode := rows.columns.episode) is None:
        return
    if episode.labels.dtype == object and (options.cluster is not None or options.cluster_buckets):
        yield from lookalikes("episodes", episode.values())  # Otherwise they are checked as clusters.
    for lag in options.lags if whole else ():
        if (links.earlier(lag._steps) < 0).all():
            yield (
                f"No episode runs long enough without a gap for {lag!r}, so it adds nothing to the "
                "instrument. Use a shorter lag, or leave it out."
            )
    if options.next_state is not None and not links.dated:
        stated, found = align([keys["next_state"], links.next_of(keys["state"])])
        differ = (stated.codes != found.codes) & (stated.codes < stated.ended) & (found.codes < found.ended)
        if differ.any():
            yield (
                f"In {in_rows(count_rows(differ, None))}, first in episode "
                f"{episode.label_at(int(differ.argmax()))!r}, next_state= is not the state of the "
                "episode's next row. next_state= was used. Leave it out to take the next row's state."
            )
