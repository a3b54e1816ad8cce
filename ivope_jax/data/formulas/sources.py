"""Bring logs of any kind into one table. A per-row fit needs all its rows at once."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ...errors import InputError
from ..tables.orders import declared_order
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
    for name in chunks[0]:
        if len({declared_order(chunk[name]) for chunk in chunks}) > 1:
            raise InputError(f"Column {name!r} must have the same ordered categories in every table.")
    try:
        if backend in (None, "pandas"):
            columns = {name: _concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
            return open_table(pd.DataFrame(columns) if backend else columns)
        frames = [nw.from_dict(chunk, backend=backend) for chunk in chunks]
        return open_table(nw.concat(frames, how="vertical").to_native())
    except Exception as error:  # Each library has its own errors for columns that do not match.
        raise InputError(
            f"The tables must be of one library and have the same column types: {error}"
        ) from error


def _concatenate(parts: list[Any]) -> Any:
    if all(isinstance(part, pd.Series) for part in parts):
        return pd.concat(parts, ignore_index=True)
    arrays = [np.asanyarray(part) for part in parts]
    # NumPy would turn numbers into text beside text.
    alike = len({array.dtype.kind for array in arrays}) == 1 or all(x.dtype.kind in "biuf" for x in arrays)
    return np.ma.concatenate(arrays if alike else [array.astype(object) for array in arrays])
