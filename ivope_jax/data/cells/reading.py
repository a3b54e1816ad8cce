"""From one eager table to a tally: code its labels, screen its rows, and group them."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from ..logs.reading import Reader
from ..logs.tally import Tally
from ..rows.episodes import with_none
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


def tally_table(
    table: Table,
    options: Options,
    *,
    whole: bool = True,
    pooled: Pooled | None = None,
    mesh: Mesh | None = None,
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
    blanks = {name: column.missing() for name, column in coded.items()}
    rows = logs.screen(options.basis.excusing(blanks, logs) if options.basis else blanks)
    keys = _keys(coded, rows, options)
    reader = Reader(rows, *options.basis.build(rows, keys["state"], coded)) if options.basis else Reader(rows)
    names = options.basis.instruments if options.basis else options.instrument_columns
    instruments = [coded[name] for name in names if name not in names_in(options.state)]
    variables = coded if whole and (reader.nudges or not options.basis) else None
    tally = reader.tally(reader.unit_keys | keys | reader.cut_off_key, instruments, variables, mesh=mesh)
    orders = {name: found for name in options.pair_columns if (found := declared_orders(logs.raw[name]))}
    return replace(
        tally, orders=orders, facts=tally.facts.with_warnings(_episode_warnings(keys, rows, options, whole))
    )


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

    listed = isinstance(options.state, tuple)
    keys = {"state": joined(names_in(options.state), listed)}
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
