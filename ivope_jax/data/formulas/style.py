"""Call the user's functions on states in the form in which the user keeps tables."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from ...errors import warn
from .column_types import ColumnType, Types, lost_order, unpacked, widened, without_wrapping


@dataclass(frozen=True, eq=False)
class Style:
    """A dataframe library, by name, or None for a dict of arrays; and the types of the columns."""

    backend: str | None
    types: Types

    def call(self, function: Callable[..., Any], who: str, states: pd.DataFrame, *arrays: Any) -> Any:
        """Call a function on a copy of the states in their own types or, if that fails, in basic ones."""
        own = {name: self.types[name] for name in states}

        def run(types: Types, convert: Callable[..., Any] = self._typed) -> Any:
            return function(self._table(states, types, convert), *arrays)

        try:
            return without_wrapping(run, own, _alike)
        except Exception as error:
            try:
                answer = run({name: stored.basic for name, stored in own.items()}, self._basic)
            except Exception:
                raise error from error.__cause__
            warnings = lost_order(who, own, error)
        for warning in warnings:
            warn(warning)
        return answer

    def array(self, values: Any, name: str) -> Any:
        """Return a copy of one variable as a NumPy array or, if it is ordered, as a pandas categorical."""
        return _array(values, widened({name: self.types[name]})[name])

    def _typed(self, values: Any, stored: ColumnType) -> Any:
        if self.backend is None or stored.number is not None or isinstance(values, np.ndarray):
            return _array(values, stored)
        if self.backend == "pandas":
            return pd.Series(typed := stored.restore(values), dtype=typed.dtype)
        library, labels = import_module(self.backend), values.categories.tolist()
        if self.backend == "polars":
            return library.Series(labels, dtype=stored.native).gather(values.codes)
        if stored.ordered:
            return library.array(stored.restore(values)).cast(stored.native)
        return library.array(labels, stored.native).take(values.codes)

    def _basic(self, values: Any, stored: ColumnType) -> Any:
        array = stored.restore(unpacked(values))
        return array.tolist() if array.dtype == object and self.backend in ("polars", "pyarrow") else array

    def _table(self, frame: pd.DataFrame, types: Types, convert: Callable[..., Any]) -> Any:
        columns = {name: convert(frame[name].values, stored) for name, stored in types.items()}
        if self.backend is None:
            return columns
        if self.backend == "pandas":
            return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))
        library = import_module(self.backend)
        return (library.DataFrame if self.backend == "polars" else library.table)(columns)


def _array(values: Any, stored: ColumnType) -> Any:
    if stored.ordered or stored.number is not None or isinstance(values, np.ndarray):
        return stored.restore(values)
    kind = stored.native.kind if isinstance(stored.native, np.dtype) else "O"
    return (
        unpacked(values).astype(str if kind == "U" else stored.native) if kind in "mMU" else unpacked(values)
    )


def _alike(first: Any, second: Any) -> bool:
    """Compare two answers, of any form, up to single-precision round-off."""
    if first is second:
        return True
    with suppress(TypeError, ValueError, AttributeError):
        if isinstance(first, Mapping):
            return all(map(_alike, first.values(), second.values()))
        if isinstance(first, tuple):
            return all(map(_alike, first, second))
        left, right = np.asarray(first), np.asarray(second)
        return np.allclose(left, right, 1e-6, 0) if left.dtype.kind == "f" else np.array_equal(left, right)
    return False
