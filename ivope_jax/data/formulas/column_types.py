"""The type that a user's column has, in which formulas, policies and costs must see it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from ...errors import InputError, listing
from ..tables.columns import read_numbers
from ..tables.labels import plain
from ..tables.orders import declared_order

_INFERRED = {
    "integer": int,
    "boolean": bool,
    "floating": float,
    "mixed-integer-float": float,
    "decimal": float,
}


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnType:
    """How a column was stored.

    Attributes:
        number: Its NumPy type, if it holds numbers or booleans. Integers get 64 bits, lest they wrap.
        beyond_floats: Whether it has integers that float64 would round.
        categorical: Whether it is declared to hold categories.
        in_pandas: The type of its labels in pandas; None to infer one.
        native: Its type in its own library.
    """

    number: Any = None
    beyond_floats: bool = False
    categorical: bool = False
    in_pandas: Any = None
    native: Any = None

    @staticmethod
    def of(column: Any) -> "ColumnType":
        stored = _in_numpy(column) if isinstance(column, np.ndarray | pd.Series) else _in_narwhals(column)
        if (order := declared_order(column)) is not None and not stored.ordered:
            return replace(stored, categorical=True, in_pandas=pd.CategoricalDtype(list(order), ordered=True))
        if stored.kind not in "iu":
            return stored
        if (
            stored.number.itemsize == 8
            and np.fmax.reduce(np.abs(read_numbers(column, "")), initial=0) >= 2**53
        ):
            return replace(stored, beyond_floats=True)
        return replace(stored, number=np.dtype(np.int64))

    @property
    def kind(self) -> str:
        return "O" if self.number is None else self.number.kind

    @property
    def single(self) -> bool:
        return self.kind == "f" and self.number.itemsize < 8

    @property
    def order(self) -> list[Hashable]:
        """The declared categories, if any. As in formulaic, the first that is used is the baseline."""
        categories = getattr(self.in_pandas, "categories", None)
        return [] if categories is None else list(map(plain, categories.to_numpy()))

    @property
    def ordered(self) -> bool:
        return bool(getattr(self.in_pandas, "ordered", False))

    def restore(self, values: Any) -> Any:
        """Return a variable as an array of this type, unless a policy or a start has gone outside it."""
        if self.number is not None or isinstance(values, np.ndarray):
            return _narrowed(unpacked(values), self.number)
        labels = values.categories
        if isinstance(self.in_pandas, pd.CategoricalDtype):
            place = {label: code for code, label in enumerate(self.order)}
            if not place.keys() >= set(labels[np.unique(values.codes)]):
                return unpacked(values)
            codes = np.array([place.get(label, -1) for label in labels])
            return pd.Categorical.from_codes(codes[values.codes], dtype=self.in_pandas)
        typed = labels.infer_objects() if self.in_pandas is None else labels.astype(self.in_pandas)
        return typed.array.take(values.codes)

    def require_fitting(self, values: Any, name: str) -> None:
        """Refuse a label that has no place in the column's order, and a number in place of a time."""
        timed = getattr(self.in_pandas, "kind", "O") in "mM"
        if not (self.ordered or timed):
            return
        labels = values.remove_unused_categories().categories
        if timed and (numbers := [label for label in labels if isinstance(label, Real)]):
            raise InputError(f"{name} holds times, so it cannot be {listing(numbers)}. Give a time.")
        if self.ordered and (strays := set(labels) - set(self.order)):
            raise InputError(
                f"{name} meets {listing(strays)}, which is not among its ordered categories: "
                f"{listing(self.order)}."
            )


Types = Mapping[str, ColumnType]


def unpacked(values: Any) -> Any:
    """Return a variable as a NumPy array, of numbers or booleans if all its labels are."""
    if isinstance(values, np.ndarray):
        return values
    labels = values.categories.infer_objects()
    return (labels if labels.dtype.kind in "biuf" else values.categories).to_numpy()[values.codes]


def _narrowed(values: Any, number: Any) -> Any:
    if number is None or values.dtype.kind not in "biuf":
        return values.copy()
    with np.errstate(all="ignore"):
        narrow = values.astype(number)
    return narrow if narrow.dtype.kind == "f" or (narrow == values).all() else values.copy()


def _in_numpy(column: Any) -> ColumnType:
    native, kind = column.dtype, column.dtype.kind
    if isinstance(native, pd.CategoricalDtype):
        return ColumnType(categorical=True, in_pandas=native, native=native)
    number: Any = f"{kind}{native.itemsize}" if kind in "biuf" else None
    if number := number or (kind == "O" and _INFERRED.get(pd.api.types.infer_dtype(column))):
        return ColumnType(number=np.dtype(number), native=native)
    timed = kind in "mM" and native != "datetime64[D]"
    typed = isinstance(column, pd.Series) or timed
    return ColumnType(in_pandas=pd.Series(column[:0]).dtype if typed else None, native=native)


def _in_narwhals(column: Any) -> ColumnType:
    dtype: Any = nw.from_native(column, series_only=True).dtype
    native, name = column.type if hasattr(column, "type") else column.dtype, type(dtype).__name__.lower()
    if dtype.is_numeric() or dtype == nw.Boolean:
        nearest = int if dtype.is_integer() else float if dtype.is_numeric() else bool
        return ColumnType(number=np.dtype(name if name in np.sctypeDict else nearest), native=native)
    if dtype in (nw.Datetime, nw.Duration):
        unit = ", ".join(filter(None, (dtype.time_unit, getattr(dtype, "time_zone", None))))
        time = f"{'datetime64' if dtype == nw.Datetime else 'timedelta64'}[{unit}]"
        return ColumnType(in_pandas=pd.api.types.pandas_dtype(time), native=native)
    return ColumnType(categorical=dtype in (nw.Categorical, nw.Enum), native=native)
