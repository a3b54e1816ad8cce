"""The columns that formulas read, in one form whichever library held them.

Here a table is a pandas frame of float64 and categorical columns, since formulaic needs pandas.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError
from ..tables.coding import objects
from ..tables.columns import read_labels, read_numbers

MOST_COLUMNS = 4096
_NUMBER_AS_TEXT = re.compile(r"[\s$€£]*[-+]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[\s%€]*")
_INFERRED = {"integer": "i", "boolean": "b", "floating": "f", "mixed-integer-float": "f", "decimal": "f"}


def kind_of(column: Any) -> str:
    """Say what a column holds: "b", "i" or "f" as in NumPy, "c" if it is declared categorical, else "O"."""
    if isinstance(column, np.ndarray | pd.Series):
        if isinstance(column.dtype, pd.CategoricalDtype):
            return "c"
        kind = column.dtype.kind.replace("u", "i")
        return kind if kind in "bif" else _INFERRED.get(pd.api.types.infer_dtype(column), "O")
    dtype = nw.from_native(column, series_only=True).dtype
    if dtype.is_numeric():
        return "i" if dtype.is_integer() else "f"
    return "b" if dtype == nw.Boolean else "c" if dtype in (nw.Categorical, nw.Enum) else "O"


def is_numeric(column: Any, name: Hashable, uses: Collection[str]) -> bool:
    """Decide whether formulas that use a column in these ways should see numbers or labels."""
    kind = kind_of(column)
    if kind == "c" or set(uses) == {"category"}:
        return False
    if kind != "O":
        return True
    labels = read_labels(column, name).compact().values()
    if all(isinstance(label, int | float) for label in labels):  # Blank text hid the numbers.
        return True
    numbers = [label for label in labels if _NUMBER_AS_TEXT.fullmatch(str(label))]
    if "bare" in uses and (2 * len(numbers) > len(labels) or isinstance(labels[0], date)):
        others = [label for label in labels if not _NUMBER_AS_TEXT.fullmatch(str(label))]
        raise InputError(
            f"Column {name!r} holds text or dates, such as {(others or numbers)[0]!r}, so each value would "
            f"get a dummy. Convert it to numbers, or write C({name}) if dummies are what you want."
        )
    return False


def read_variable(column: Any, name: Hashable, numeric: bool) -> Any:
    """Return a column as float64 or as a categorical, with NaN for missing values."""
    if numeric:
        return read_numbers(column, name)
    coded = read_labels(column, name).compact()
    codes = np.where(coded.codes < coded.ended, coded.codes.astype(np.int64), -1)
    return pd.Categorical.from_codes(codes, pd.Index(objects(coded.values()), dtype=object))


def frame_of(columns: Mapping[str, Any], length: int) -> pd.DataFrame:
    """Make a table, which has rows even if it has no columns."""
    return pd.DataFrame(dict(columns), index=pd.RangeIndex(length), copy=False)


def take(frame: pd.DataFrame, rows: NDArray[Any], names: Iterable[str] | None = None) -> pd.DataFrame:
    """Copy some rows, by position."""
    return frame_of(
        {name: frame[name].values[rows] for name in (frame if names is None else names)}, len(rows)
    )


def stack(upper: pd.DataFrame, lower: pd.DataFrame) -> pd.DataFrame:
    """Join two tables of the same variables."""

    def joined(first: Any, second: Any) -> Any:
        labelled = isinstance(first, pd.Categorical)
        return (pd.api.types.union_categoricals if labelled else np.concatenate)([first, second])

    columns = {name: joined(upper[name].values, lower[name].values) for name in upper}
    return frame_of(columns, len(upper) + len(lower))


def distinct_rows(columns: Iterable[Any], length: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return one row of each distinct kind, and the kind of every row."""
    kinds, size = np.zeros(length, np.intp), min(length, 1)
    for column in columns:
        if size == length:
            break
        codes, values = pd.factorize(getattr(column, "codes", column), use_na_sentinel=False)
        kinds, used = pd.factorize(kinds * len(values) + codes)
        size = len(used)
    examples = np.empty(size, np.intp)
    examples[kinds[::-1]] = np.arange(length)[::-1]
    return examples, kinds


def sum_by(kinds: NDArray[np.intp], values: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.bincount(kinds, values), np.float64)


def columns_of(frame: pd.DataFrame) -> list[Any]:
    return [frame[name].values for name in frame]


def describe_row(frame: pd.DataFrame, row: int, names: Iterable[str] | None = None) -> str:
    """Write some of a row's values for a message."""
    values = {name: frame[name].iloc[row] for name in (frame if names is None else names)}
    parts = (f"{name}={x:.6g}" if isinstance(x, float) else f"{name}={x!r}" for name, x in values.items())
    return ", ".join(parts) or "the only state"


@dataclass(frozen=True, eq=False)
class Style:
    """How the user keeps tables, so that policies get states in the same form.

    Attributes:
        backend: The dataframe library's name, or None for a dict of arrays.
        kinds: What each column held, as `kind_of` says.
    """

    backend: str | None
    kinds: Mapping[str, str]

    def show(self, frame: pd.DataFrame) -> Any:
        """Return a copy of a table in the user's form."""
        columns = {name: self.column(frame[name].values, name) for name in frame}
        if self.backend is None:
            return columns
        if self.backend == "pandas":
            return frame_of(columns, len(frame))
        plain = {name: x.tolist() if x.dtype == object else x for name, x in columns.items()}
        library: Any = self.backend
        return nw.from_dict(plain, backend=library).to_native()

    def column(self, values: Any, name: str) -> NDArray[Any]:
        """Return a copy of one variable, with the type that its column had."""
        kind = self.kinds[name]
        if isinstance(values, pd.Categorical):
            labels = values.categories.infer_objects()
            return (labels if labels.dtype.kind in "biuf" else values.categories).to_numpy()[values.codes]
        if kind == "b" and np.isin(values, (0, 1)).all():
            return values.astype(bool)
        whole = kind == "i" and (values == np.rint(values)).all() and (np.abs(values) < 2**63).all()
        return values.astype(np.int64 if whole else np.float64)
