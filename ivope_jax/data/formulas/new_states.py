"""Read the states of the rows that a learned parametric policy is to act on."""

import re
from collections import Counter
from collections.abc import Hashable
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ...errors import InputError
from ..policies.new_rows import Names, length_of, open_rows, require_filled
from ..tables.tables import Table
from .array_columns import split_arrays
from .encoding import Encoding
from .variables import frame_of, read_variable


def read_states(given: Any, encoding: Encoding) -> pd.DataFrame:
    """Return the state's columns of a user's table. Those that came from an array may be one again."""

    def sources(names: Names) -> list[Hashable]:
        return [_source(name, names) for name in encoding.state]

    table = open_rows(given, lambda names: list(dict.fromkeys(sources(names))))
    if not encoding.state:
        return frame_of({}, length_of(table))
    used = Counter(sources(table.names))
    if not any(len(table.column(name) if name in table.levels else table.native[name]) for name in used):
        return frame_of({}, 0)
    arrays = [name for name in used if name not in encoding.state]
    raw = {name: _stacked(table, name) if name in arrays else table.column(name) for name in used}
    table, components = split_arrays(Table(raw, tuple(raw)), used, arrays)
    for name in arrays:
        if (found := len(components.get(name, ()))) != used[name]:
            raise InputError(
                f"Column {name!r} must hold an array of {used[name]} numbers in each row, as it did in the "
                f"logs, but it holds {found or 'a single value'}."
            )
    columns = {}
    for name, column in table.columns(encoding.state).items():
        columns[name] = values = read_variable(column, name, numeric := name not in encoding.categories)
        require_filled(table, name, pd.isna(values))
        require_filled(table, name, np.isinf(values) if numeric else None, "infinite")
    return frame_of(columns, len(values))


def _stacked(table: Table, name: Hashable) -> Any:
    """Return a Polars or Arrow column of equally long lists as a matrix, without visiting each row."""
    column = table.native[name]
    polars = nw.dependencies.is_polars_series(column)
    if not (polars or nw.dependencies.is_pyarrow_chunked_array(column)):
        return column
    series = nw.from_native(column, series_only=True)
    require_filled(table, name, series.is_null().to_numpy())
    dtype: Any = series.dtype
    if dtype not in (nw.List, nw.Array) or not dtype.inner.is_numeric():
        return column
    lists = series.cast(nw.List(nw.Float64))
    lengths, native = lists.list.len().to_numpy(), lists.to_native()
    if lengths.min() < max(lengths.max(), 1):
        return column
    flat = native.explode() if polars else import_module("pyarrow.compute").list_flatten(native)
    return flat.to_numpy().reshape(len(lengths), -1)


def _source(name: str, names: Names) -> Hashable:
    """Return the column in which to find a variable: its own or, for "x[2]", that of the array x."""
    if name in names or not (component := re.fullmatch(r"(.*)\[\d+\]", str(name), re.DOTALL)):
        return name
    return next((other for other in names if str(other) == component[1]), component[1])
