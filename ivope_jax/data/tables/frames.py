"""Build tables in the user's own dataframe library."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Context, Decimal
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2.dtypes import DType
from numpy.typing import NDArray

from ...errors import InputError
from .coding import Coded, objects
from .columns import simple_arrow
from .labels import plain
from .tables import as_lazy, as_table, take_rows

_HOLDS: dict[Any, tuple[type, ...]] = {
    nw.Float64: (int, float),
    nw.Decimal: (int, float),
    nw.Int64: (int,),
    nw.UInt64: (int,),
    nw.Boolean: (bool,),
    nw.String: (str,),
    nw.Date: (date,),
    nw.Datetime: (datetime,),
    nw.Duration: (timedelta,),
    nw.List: (tuple,),
}
# pandas' nullable types keep large integers exact beside blanks.
_NULLABLE: dict[Any, str] = {
    nw.Float64: "Float64",
    nw.Int64: "Int64",
    nw.UInt64: "UInt64",
    nw.Boolean: "boolean",
    nw.String: "string",
}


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


def stored_types(data: Any, sources: Mapping[str, Any]) -> dict[str, DType | None]:
    """Choose a type for each new column from that of its source column, so that no value has a say."""
    if (lazy := as_lazy(data)) is not None:
        schema = lazy.collect_schema()
        return {name: _widened(schema[source]) for name, source in sources.items() if source in schema}
    if (table := as_table(data)) is not None:
        with suppress(InputError):  # Reading reports a bad column, and says in which chunk.
            return {name: _type_of(table.column(source)) for name, source in sources.items()}
    return {}


def make_frame(
    columns: Mapping[str, Coded | NDArray[Any]], library: Any, types: Mapping[str, DType | None]
) -> Any:
    """Make a table. Coded columns hold their labels, with nulls for None and for the marks."""
    made = {
        name: _decode(x, library, types.get(name)) if isinstance(x, Coded) else x
        for name, x in columns.items()
    }
    if library is None:
        return made
    return nw.from_dict(made, backend=library).to_native()


def _type_of(column: Any) -> DType | None:
    if nw.dependencies.is_pandas_like_series(column):
        column = column.dtype.categories.to_series() if column.dtype == "category" else column
    elif nw.dependencies.is_pyarrow_chunked_array(column):
        column = simple_arrow(column[:0])
    elif isinstance(column, np.ndarray):
        return nw.Float64() if column.dtype.kind == "f" else None
    return _widened(nw.from_native(column, series_only=True).dtype)


def _widened(dtype: Any) -> DType | None:
    """Return the type that holds a column's plain labels, or None to let the library infer one."""
    if dtype.is_float():
        return nw.Float64()
    if dtype.is_integer():
        return dtype if dtype == nw.UInt64 else None if dtype in (nw.Int128, nw.UInt128) else nw.Int64()
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        return nw.String()
    if dtype in (nw.List, nw.Array):
        return None if (inner := _widened(dtype.inner)) is None else nw.List(inner)
    return dtype if dtype.base_type() in _HOLDS else None


def _converted(values: Sequence[Any], dtype: Any) -> list[Any]:
    """Return labels as the type stores them. Raise ValueError if it cannot, as with some declared labels."""
    if not set(map(type, values)) <= {*_HOLDS[dtype.base_type()], type(None)}:
        raise ValueError(dtype)
    if dtype == nw.List:
        return [None if x is None else _converted(x, dtype.inner) for x in values]
    if dtype == nw.Decimal:
        step, digits = Decimal(10) ** -dtype.scale, Context(dtype.precision)
        stored: list[Any] = [None if x is None else digits.quantize(Decimal(str(x)), step) for x in values]
    elif dtype == nw.Float64:
        stored = [None if x is None else float(x) for x in values]
    elif dtype == nw.Datetime:
        if any((x.tzinfo is None) != (dtype.time_zone is None) for x in values if x is not None):
            raise ValueError(dtype)
        return [x.astimezone(UTC) if x is not None and x.tzinfo else x for x in values]
    elif dtype.is_integer():
        bounds = np.iinfo(np.uint64 if dtype == nw.UInt64 else np.int64)
        low, high = bounds.min, bounds.max
        if not all(x is None or low <= x <= high for x in values):
            raise ValueError(dtype)
        return list(values)
    else:
        return list(values)
    if list(map(plain, stored)) != list(values):
        raise ValueError(dtype)
    return stored


def _typed(values: list[Any], library: Any, dtype: DType) -> Any:
    stored = _converted(values, dtype)
    if library is None:
        return np.array(stored) if dtype == nw.Float64 and None not in stored else None
    if library.__name__ in ("polars", "pyarrow"):
        return nw.new_series("", stored, dtype, backend=library).to_native()
    if dtype in (nw.Datetime, nw.Duration):
        return nw.new_series("", stored, dtype, backend=library).to_native().array
    nullable = _NULLABLE.get(dtype.base_type())
    return None if nullable is None else library.array(objects(stored), dtype=nullable)


def _inferred(values: list[Any], library: Any, integers: bool) -> Any:
    kinds = {type(value) for value in values} - {type(None)}
    if kinds == {int, float}:
        values = [None if value is None else float(value) for value in values]
    if library is None:
        typed = kinds in ({str}, {bool}, {int, float}, {float}) or integers
        return np.array(values) if typed and None not in values else objects(values)
    if library.__name__ == "polars":
        return library.Series(values)
    arrow = library.__name__ == "pyarrow"
    wide = _wide_type([x for x in values if x is not None], library) if kinds == {int} else None
    return library.array(values if arrow else objects(values), wide)


def _wide_type(integers: list[int], library: Any) -> Any:
    """Return the Arrow or pandas type for integers beyond int64, which neither is sure to infer."""
    low, high = min(integers), max(integers)
    if low >= -(2**63) and high < 2**63:
        return None
    if library.__name__ != "pyarrow":
        return "UInt64" if low >= 0 and high < 2**64 else object
    # Few readers take decimals of more than 38 digits.
    return library.decimal128(38) if max(-low, high) < 10**38 else library.decimal256(76)


def _decode(column: Coded, library: Any, dtype: DType | None) -> Any:
    values, labels = column.values() + [None, None] * column.marked, None
    if dtype is not None:
        with suppress(ValueError, ArithmeticError):
            labels = _typed(values, library, dtype)
    if labels is None:
        labels = _inferred(values, library, column.labels.dtype.kind in "iu")
    return take_rows(labels, column.codes)
