"""Read logs of any kind: one table, a lazy frame, or a stream of tables."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from jax.sharding import Mesh

from ...errors import InputError, listing
from ..cells.options import Options
from ..cells.reading import tally_table
from ..cells.settling import finish
from ..logs.logs import Logs
from ..logs.tally import Tally, merge_tallies
from ..tables.selecting import select_columns
from ..tables.tables import as_lazy, as_table, collected, located, open_table, python_values
from .agreement import TypeWatch
from .lazy import tally_lazy
from .processes import gather
from .streaming import tally_stream, with_episode_facts, without_time


def read_cells(data: Any, options: Options, mesh: Mesh | None = None) -> Logs:
    """Check the logs and group them into cells.

    If the mesh spans several processes, `data` is this process's share of the logs.
    """
    if mesh is not None and mesh.is_multi_process:
        shares = gather(lambda: tally_logs(data, without_time(options), mesh, whole=False))
        types = TypeWatch(options)
        for process, share in enumerate(shares):
            with located(f"In process {process}"):
                types.check(share, f"process {process}")
        return finish(with_episode_facts(merge_tallies(shares), options), options)
    return finish(tally_logs(data, options, mesh), options)


def tally_logs(data: Any, options: Options, mesh: Mesh | None = None, whole: bool = True) -> Tally:
    """Check the logs, or a share of them, and group them."""
    if options.basis and (not whole or is_stream(data)):
        raise InputError(
            "This instrument is computed row by row, so it needs all the logs in one table in memory, and "
            f"has no cell table. Keep the columns {listing(options.all_columns, 30)}, join the parts, "
            "as pandas.concat or polars.concat does, and pass that to iv.fit in one process. If it is too "
            "large, keep a random sample of whole episodes."
        )
    if options.outcomes and (not whole or is_stream(data)):
        raise InputError(
            "A list in reward= needs all the logs in one table in memory, since a cell holds the moments of "
            "one reward. Join the parts and call iv.fit in one process, or take the outcomes one at a time."
        )
    if is_stream(data):
        return tally_stream(data, options, mesh)
    if (lazy := as_lazy(data := loaded(data, options))) is None:
        return tally_table(open_table(data), options, whole=whole, mesh=mesh)
    # A SQL engine's enums lose their order on the way out, but its schema has it.
    tally, schema = tally_lazy(lazy, options, whole), lazy.collect_schema()
    types = {name: schema[name] for name in options.pair_columns}
    orders = {name: [x.categories] for name, x in types.items() if isinstance(x, nw.Enum)}
    return replace(tally, orders=orders)


def loaded(data: Any, options: Options) -> Any:
    """Collect a lazy frame whose rows are needed. Return any other logs as they are."""
    # With an episode in every key, groups would be about as many as rows, unless buckets bound them.
    by_row = options.basis or options.outcomes or (options.time is not None and not options.cluster_buckets)
    if by_row and (lazy := as_lazy(data)) is not None:
        return collected(select_columns(lazy, options.all_columns)).native
    return data


def gather_cell_tables(table: Any, mesh: Mesh | None) -> Any:
    """Concatenate the processes' cell tables, if the mesh spans several."""
    if mesh is None or not mesh.is_multi_process:
        return table

    def own_columns() -> dict[Any, list[Any]]:
        own = collected(table)
        return {name: python_values(column) for name, column in own.columns(own.names).items()}

    shares = gather(own_columns)
    if any(share.keys() != shares[0].keys() for share in shares):
        raise InputError(
            "The processes' cell tables have different columns. Make them with the same options."
        )
    return {name: [value for share in shares for value in share[name]] for name in shares[0]}


def is_stream(data: Any) -> bool:
    """Tell whether the logs come as an iterable of tables."""
    if as_table(data) is not None or as_lazy(data) is not None:
        return False
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | np.ndarray)
