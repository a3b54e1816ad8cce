"""Bring logs of any kind into one table. A per-row fit needs all its rows at once."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ...errors import InputError
from ..tables.labels import in_order, plain
from ..tables.orders import Order, declared_orders, joint_order
from ..tables.selecting import select_columns
from ..tables.tables import Table, as_lazy, as_table, collected, open_table


def open_logs(data: Any) -> tuple[tuple[Hashable, ...], Callable[[Sequence[Any]], Table]]:
    """Return the logs' column names, and a function that loads some of the columns."""
    if (lazy := as_lazy(data)) is not None:
        return tuple(lazy.columns), lambda names: collected(select_columns(lazy, names))
    if (
        as_table(data) is not None
        or not isinstance(data, Iterable)
        or isinstance(data, str | bytes | np.ndarray)
    ):
        table = open_table(data)
        return table.names, lambda _: table
    parts = map(collected, data)
    if (first := next(parts, None)) is None:
        raise InputError("The table is empty. It has no rows to fit.")

    def load(names: Sequence[Any]) -> Table:
        chunks = [first.columns(names), *(part.columns(names) for part in parts)]
        return _joined(chunks, backend_of(first))

    return first.names, load


def backend_of(table: Table) -> str | None:
    """Name a table's library; None for a dict of arrays."""
    if isinstance(table.native, Mapping | np.ndarray):
        return None
    return "pandas" if hasattr(table.native, "iloc") else str(nw.from_native(table.native).implementation)


def _joined(chunks: list[dict[Any, Any]], backend: Any) -> Table:
    orders = {name: _joint_order(name, [chunk[name] for chunk in chunks]) for name in chunks[0]}
    try:
        if backend in (None, "pandas"):
            columns = {name: _concatenate([chunk[name] for chunk in chunks], orders[name]) for name in orders}
            return open_table(pd.DataFrame(columns) if backend else columns)
        frames = [nw.from_dict(chunk, backend=backend) for chunk in chunks]
        if backend == "polars":  # Arrow's chunks keep their own dictionaries.
            enums = {name: nw.Enum(map(str, order)) for name, order in orders.items() if order}
            frames = [
                x.with_columns(x[name].cast(nw.String).cast(to) for name, to in enums.items()) for x in frames
            ]
        return open_table(nw.concat(frames, how="vertical").to_native())
    except Exception as error:  # Each library has its own errors for columns that do not match.
        raise InputError(
            f"The tables must be of one library and have the same column types: {error}"
        ) from error


def _joint_order(name: Hashable, parts: list[Any]) -> Order | None:
    orders = [declared_orders(part) for part in parts if len(part)]
    if not any(orders):
        return None
    if not all(orders) or (order := joint_order(chain(*orders))) is None:
        raise InputError(
            f"The tables do not put the categories of column {name!r} in one order. Declare the same ordered "
            "categories in every table."
        )
    return order


def _concatenate(parts: list[Any], order: Order | None) -> Any:
    if any(isinstance(getattr(part, "dtype", None), pd.CategoricalDtype) for part in parts):
        return _joined_categories([pd.Series(part).astype("category") for part in parts], order)
    if all(isinstance(part, pd.Series) for part in parts):
        return pd.concat(parts, ignore_index=True)
    arrays = [np.asanyarray(part) for part in parts]
    # NumPy would turn numbers into text beside text.
    alike = len({array.dtype.kind for array in arrays}) == 1 or all(x.dtype.kind in "biuf" for x in arrays)
    return np.ma.concatenate(arrays if alike else [array.astype(object) for array in arrays])


def _joined_categories(parts: "list[pd.Series[Any]]", order: Order | None) -> "pd.Series[Any]":
    """`pd.concat` would give plain values where categories differ, and a formula take numbers for a slope."""
    lists = [list(map(plain, part.cat.categories)) for part in parts]
    own = dict(zip(chain(*lists), chain(*(part.cat.categories for part in parts)), strict=True))
    # The first is a formula's baseline, so keep any order that the user chose.
    inferred = all(labels == in_order(labels) for labels in lists)
    labels = order or (in_order(own) if inferred else joint_order(map(tuple, lists)) or own)
    dtype = pd.CategoricalDtype([own[label] for label in labels], ordered=bool(order))
    return pd.concat(
        [x.cat.set_categories(dtype.categories, dtype.ordered) for x in parts], ignore_index=True
    )
