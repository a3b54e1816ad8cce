"""The columns that formulas read, in one form whichever library held them.

Here a table is a pandas frame of float64 and categorical columns. They lose nothing, so `ColumnType` can give
them their own types back before the user's code sees them.
"""

import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...errors import InputError
from ..tables.coding import objects
from ..tables.columns import read_labels, read_numbers
from .column_types import ColumnType

MOST_COLUMNS = 4096
LONG = 2**14
_NUMBER_AS_TEXT = re.compile(r"[\s$€£]*[-+]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?[\s%€]*")


def is_numeric(column: Any, name: Hashable, stored: ColumnType, uses: Collection[str]) -> bool:
    """Decide whether a column that formulas use in these ways is held as numbers or as labels."""
    if stored.categorical or set(uses) == {"category"}:
        return False
    if stored.number is not None:
        return not stored.beyond_floats
    labels = read_labels(column, name).compact().values()
    if all(isinstance(label, int | float) for label in labels):  # Blank text hid the numbers.
        return True
    numbers = [label for label in labels if _NUMBER_AS_TEXT.fullmatch(str(label))]
    if "bare" in uses and (2 * len(numbers) > len(labels) or isinstance(labels[0], date)):
        others = [label for label in labels if not _NUMBER_AS_TEXT.fullmatch(str(label))]
        raise InputError(
            f"Column {name!r} holds text or dates, such as {(others or numbers)[0]!r}, so each value would "
            f"get a dummy. Convert it to numbers, or for dummies make it categorical or, in a formula, "
            f"write C({name})."
        )
    return False


def read_variable(column: Any, name: Hashable, numeric: bool, order: Iterable[Hashable] = ()) -> Any:
    """Return a column as float64 or as a categorical, with NaN for missing values."""
    if numeric:
        return read_numbers(column, name)
    coded = read_labels(column, name).compact()
    codes, labels = np.where(coded.codes < coded.ended, coded.codes.astype(np.int64), -1), coded.values()
    values = pd.Categorical.from_codes(codes, pd.Index(objects(labels), dtype=object))
    rank = {label: place for place, label in enumerate(order)}
    return (
        values.reorder_categories(values.categories[np.argsort([rank[x] for x in labels])])
        if rank
        else values
    )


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
    """Return the first row of each distinct kind, in order, and the kind of every row."""
    arrays = [getattr(column, "codes", column) for column in columns]
    if length > LONG and any(map(_never_repeats, arrays)):
        return np.arange(length), np.arange(length)
    kinds, size = np.zeros(length, np.intp), min(length, 1)
    for array in arrays:
        if size == length:
            break
        codes, values = pd.factorize(array, use_na_sentinel=False)
        kinds, used = (codes, values) if size == 1 else pd.factorize(kinds * len(values) + codes)
        size = len(used)
    examples = np.empty(size, np.intp)
    examples[kinds[::-1]] = np.arange(length)[::-1]
    return examples, kinds


def _never_repeats(values: Any) -> bool:
    """Sorting many distinct numbers takes a fraction of the time that hashing them would."""
    if not isinstance(values, np.ndarray) or values.dtype != float:
        return False
    return all(((x := np.sort(part))[1:] > x[:-1]).all() for part in (values[:LONG], values))


def determines(known: NDArray[np.integer], other: NDArray[np.integer]) -> bool:
    """Say whether rows that share one code always share another."""
    table = np.empty(known.max() + 1, other.dtype)
    table[known] = other
    return bool((table[known] == other).all())


def sum_by(kinds: NDArray[np.intp], values: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray(np.bincount(kinds, values), np.float64)


def columns_of(frame: pd.DataFrame) -> list[Any]:
    return [frame[name].values for name in frame]


def describe_row(frame: pd.DataFrame, row: int, names: Iterable[str] | None = None) -> str:
    """Write some of a row's values for a message."""
    values = {name: frame[name].iloc[row] for name in (frame if names is None else names)}
    parts = (f"{name}={x:.6g}" if isinstance(x, float) else f"{name}={x!r}" for name, x in values.items())
    return ", ".join(parts) or "the only state"
