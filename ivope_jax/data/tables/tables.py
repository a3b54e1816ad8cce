"""One view of the kinds of table that users have: pandas, Polars, Arrow and dicts of arrays."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2 import dependencies

from ...errors import InputError, listing
from .coding import objects
from .orders import collect_in_order


@dataclass(frozen=True, eq=False)
class Table:
    """An eager table, whose columns are fetched by name and read by position.

    Attributes:
        native: The user's object, which is never changed.
        names: Its columns, and then its `levels`.
        numbered: Whether positions in it mean anything to the user.
        levels: The named levels of a pandas index, other than those that a column hides.
    """

    native: Any
    names: tuple[Hashable, ...]
    numbered: bool = True
    levels: tuple[Hashable, ...] = ()

    def column(self, name: Hashable) -> Any:
        """Return a NumPy array, or a series of the table's own library."""
        require_columns([name], self.names)
        if name in self.levels:
            return self.native.index.get_level_values(name).to_series(index=self.native.index)
        column = self.native[name]
        if isinstance(column, list | tuple | range):
            return objects(column)  # NumPy's own conversion would turn [1, "a", nan] into text.
        if dependencies.is_pandas_like_series(column):
            return _in_common_type(column)
        if dependencies.is_polars_series(column):
            return column
        if (arrow := dependencies.get_pyarrow()) and isinstance(column, arrow.Array | arrow.ChunkedArray):
            return arrow.chunked_array([column]) if isinstance(column, arrow.Array) else column
        if (pandas := dependencies.get_pandas()) and isinstance(
            column, pandas.Index | pandas.api.extensions.ExtensionArray
        ):
            return _in_common_type(pandas.Series(column))
        array = np.asanyarray(column)
        if array.ndim == 2 and array.shape[1] == 1:
            return array[:, 0]
        if array.ndim == 0:
            raise InputError(
                f"Column {name!r} is one {type(column).__name__}, but a column is an array with a value for "
                "each row. Turn records or nested dicts into a table first."
            )
        if array.ndim > 1:
            raise InputError(
                f"Column {name!r} has shape {array.shape}, but a column holds one value for each row. "
                "Give each component a column of its own, and list them all."
            )
        return array

    def columns(self, names: Iterable[Hashable]) -> dict[Any, Any]:
        """Fetch several columns, which must be equally long."""
        columns = {name: self.column(name) for name in names}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{name!r} has {len(column):,}" for name, column in columns.items())
            raise InputError(f"The columns must have the same number of rows, but {lengths}.")
        return columns

    def first_of(self, rows: np.ndarray) -> str:
        """Say where the first of the masked rows is, as the end of a sentence."""
        return f", first in row {rows.argmax():,} (counting from 0)" if self.numbered else ""


def _in_common_type(series: Any) -> Any:
    """Undo the ways of storing a pandas column that much of pandas itself does not support."""
    if hasattr(series, "sparse"):
        return series.sparse.to_dense()
    if str(getattr(series.dtype, "pyarrow_dtype", "")) == "string_view":
        text = series.array.__arrow_array__().cast("large_string")
        return type(series)(type(series.array)(text), index=series.index, name=series.name)
    return series


def as_table(data: Any) -> Table | None:
    """Wrap an eager table. Return None for anything else."""
    if dependencies.is_narwhals_dataframe(data) or dependencies.is_narwhals_lazyframe(data):
        data = data.to_native()
    if isinstance(data, Mapping):
        return Table(data, tuple(data))
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Table(data, data.dtype.names)
    if dependencies.is_pandas_like_dataframe(data):
        columns = tuple(data.columns)
        levels = tuple(name for name in data.index.names if name is not None and name not in columns)
        return Table(data, columns + levels, levels=levels)
    if (arrow := dependencies.get_pyarrow()) and isinstance(data, arrow.RecordBatch | arrow.Table):
        return Table(arrow.table(data), tuple(data.column_names))
    frame = nw.from_native(data, pass_through=True)
    return Table(frame.to_native(), tuple(frame.columns)) if isinstance(frame, nw.DataFrame) else None


def as_lazy(data: Any) -> "nw.LazyFrame[Any] | None":
    """Wrap a lazy Polars frame or a DuckDB relation. Return None for what is not lazy.

    Other engines are refused, since their sums are not tested: Dask's variances cancel on large rewards.
    """
    native = data.to_native() if dependencies.is_narwhals_lazyframe(data) else data
    frame = None if as_table(native) is not None else nw.from_native(native, pass_through=True)
    if not isinstance(frame, nw.LazyFrame):
        return None
    if not (frame.implementation.is_polars() or frame.implementation.is_duckdb()):
        raise InputError(
            f"This is a lazy {type(native).__module__.partition('.')[0]} frame, but only Polars and DuckDB "
            "are known to group logs accurately. Load it into memory first, as with Dask's .compute(). Logs "
            "too large for that can go to iv.fit or iv.summarize as a stream of loaded tables, such as "
            "(part.compute() for part in frame.partitions)."
        )
    return frame


def collected(data: Any) -> Table:
    """Wrap a table, collecting it first if it is lazy."""
    lazy = as_lazy(data)
    return open_table(data if lazy is None else collect_in_order(lazy))


def open_table(data: Any) -> Table:
    """Wrap an eager table, or explain what is expected in its place."""
    if (table := as_table(data)) is not None:
        return table
    hint = " The library reads no files: load it first." if isinstance(data, str | os.PathLike) else ""
    raise InputError(
        f"Expected a pandas, Polars or Arrow table or a dict of arrays, not a {type(data).__name__}.{hint}"
    )


def require_columns(wanted: Iterable[Hashable], names: tuple[Hashable, ...]) -> None:
    """Raise unless each wanted name belongs to exactly one column."""
    for name in wanted:
        if names.count(name) > 1:
            raise InputError(f"The table has {names.count(name)} columns named {name!r}. Keep one of them.")
        if name not in names:
            spellings = {str(other).strip().casefold(): other for other in names}
            close = get_close_matches(str(name).casefold(), spellings, n=1)
            hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
            raise InputError(f"The table has no column {name!r}.{hint} Its columns: {listing(names, 20)}.")


def take_rows(column: Any, rows: np.ndarray) -> Any:
    """Select from a column by position."""
    if dependencies.is_polars_series(column):
        return column.gather(rows)
    return column[rows] if hasattr(column, "__array_namespace__") else column.take(rows)


def python_values(column: Any) -> list[Any]:
    """Return a column's entries as a list."""
    return column.to_pylist() if hasattr(column, "to_pylist") else list(column)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Say where an `InputError` raised inside the block came from."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
