"""The type that a user's column has, in which formulas, policies and costs must see it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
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
_WHOLE, _SINGLE, _FLOAT = map(np.dtype, (np.int64, np.float32, np.float64))


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnType:
    """How a column was stored.

    Attributes:
        number: Its NumPy type, if it holds numbers or booleans.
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
        if isinstance(column, np.ndarray | pd.Series):
            native = column.dtype
            kind, in_pandas = native.kind, native if isinstance(column, pd.Series) else None
            categorical = isinstance(native, pd.CategoricalDtype)
            number: Any = np.dtype(f"{kind}{native.itemsize}") if kind in "biuf" else None
            if kind == "O" and not categorical:
                number = _INFERRED.get(pd.api.types.infer_dtype(column))
            if kind in "mM" and in_pandas is None:
                in_pandas = pd.Series(np.asarray(column[:0])).dtype
        else:
            dtype = nw.from_native(column, series_only=True).dtype
            native = column.type if hasattr(column, "type") else column.dtype
            categorical, order = dtype in (nw.Categorical, nw.Enum), declared_order(column)
            number = _number_of(dtype)
            in_pandas = _times_of(dtype) if order is None else pd.CategoricalDtype(list(order), ordered=True)
        number = None if number is None else np.dtype(number)
        if number is None or number.kind not in "iu" or number.itemsize < 8:
            return ColumnType(number=number, categorical=categorical, in_pandas=in_pandas, native=native)
        furthest = np.fmax.reduce(np.abs(read_numbers(column, "")), initial=0)
        return ColumnType(number=number, beyond_floats=furthest >= 2**53, native=native)

    @property
    def kind(self) -> str:
        return "O" if self.number is None else self.number.kind

    @property
    def single(self) -> bool:
        return self.kind == "f" and self.number.itemsize < 8

    @property
    def plain(self) -> "ColumnType":
        """The type with 64-bit numbers, and labels that are no more than their values."""
        return ColumnType(number={"b": self.number, "f": _FLOAT, "i": _WHOLE, "u": _WHOLE}.get(self.kind))

    @property
    def order(self) -> list[Hashable]:
        """The declared categories, if any. As in formulaic, the first that is used is the baseline."""
        return list(map(plain, getattr(self.in_pandas, "categories", ())))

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

    def require_ranked(self, values: Any, name: str) -> None:
        """Refuse a label that has no place in the column's order."""
        if self.ordered and (strays := set(values.remove_unused_categories().categories) - set(self.order)):
            raise InputError(
                f"{name} meets {listing(strays)}, which is not among its ordered categories: "
                f"{listing(self.order)}."
            )


def widened(types: Mapping[str, ColumnType]) -> dict[str, ColumnType]:
    """Return the types with small integers in one that does not wrap round, but rounds as they would.

    NumPy multiplies a small integer by a single-precision number in single precision.
    """
    single = any(stored.single for stored in types.values())

    def wider(stored: ColumnType) -> ColumnType:
        if stored.kind not in "iu" or stored.number == _WHOLE or stored.beyond_floats:
            return stored
        return replace(stored, number=_SINGLE if single and stored.number.itemsize < 4 else _WHOLE)

    return {name: wider(stored) for name, stored in types.items()}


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


def _number_of(dtype: Any) -> Any:
    if dtype.is_numeric():
        name = type(dtype).__name__.lower()
        return name if name in np.sctypeDict else int if dtype.is_integer() else float
    return bool if dtype == nw.Boolean else None


def _times_of(dtype: Any) -> str | None:
    if dtype == nw.Datetime:
        return f"datetime64[{', '.join(filter(None, (dtype.time_unit, dtype.time_zone)))}]"
    if dtype == nw.Duration:
        return f"timedelta64[{dtype.time_unit}]"
    return "datetime64[ms]" if dtype == nw.Date else None


def lost_order(who: str, types: Mapping[str, ColumnType], error: BaseException) -> list[str]:
    """Warn if code that failed on the columns' own types was given ordered text as plain text."""
    names = [name for name, x in types.items() if x.ordered and any(isinstance(c, str) for c in x.order)]
    return [
        f"{who} fails on the table's own types ({error!r}), so it was given {listing(names)} as plain text, "
        "which compares by the alphabet and not in the declared order. Mend it, or convert to text within it."
    ] * bool(names)
