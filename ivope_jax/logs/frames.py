"""Build tables in the user's own dataframe library."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from .coding import Coded, objects
from .tables import as_lazy, as_table, take_rows


def library_of(data: Any) -> Any:
    """Return the module of a frame's library, Arrow for a SQL engine's relation, or None for a dict."""
    if (lazy := as_lazy(data)) is not None:
        return import_module("polars" if lazy.implementation.is_polars() else "pyarrow")
    table = as_table(data)
    if table is None or isinstance(table.native, Mapping | np.ndarray):
        return None
    if nw.dependencies.is_pandas_dataframe(table.native):  # narwhals refuses repeated column names.
        return import_module("pandas")
    return nw.get_native_namespace(nw.from_native(table.native))


def make_frame(columns: Mapping[str, Coded | NDArray[Any]], library: Any) -> Any:
    """Make a table. Coded columns hold their labels, with nulls for None and for the marks."""
    made = {name: _decode(x, library) if isinstance(x, Coded) else x for name, x in columns.items()}
    if library is None:
        return made
    return library.table(made) if library.__name__ == "pyarrow" else library.DataFrame(made)


def _decode(column: Coded, library: Any) -> Any:
    values = column.values() + [None, None] * column.marked
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {int, float}:
        values = [None if value is None else float(value) for value in values]
    if library is None:
        typed = kinds in ({str}, {bool}, {int, float}, {float}) or column.labels.dtype.kind in "iu"
        labels = np.array(values) if typed and None not in values else objects(values)
        return labels[column.codes]
    if library.__name__ == "polars":
        return take_rows(library.Series(values), column.codes)
    if library.__name__ == "pyarrow":
        return take_rows(library.array(values), column.codes)
    # pandas' nullable types keep large integers exact beside blanks.
    return library.array(objects(values)).take(column.codes)
