"""States in the form in which the user keeps tables, for the user's functions."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from .column_types import ColumnType, Types, unpacked


@dataclass(frozen=True, eq=False)
class Style:
    """A dataframe library, by name, or None for a dict of arrays; and the types of the columns."""

    backend: str | None
    types: Types

    def table(self, frame: pd.DataFrame) -> Any:
        """Return a copy of some variables, each in its own type."""
        columns = {name: self._typed(frame[name].values, self.types[name]) for name in frame}
        if self.backend is None:
            return columns
        if self.backend == "pandas":
            return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)))
        return nw.from_dict(columns, backend=import_module(self.backend)).to_native()

    def array(self, values: Any, name: str) -> Any:
        """Return a copy of one variable as a NumPy array or, if it is ordered, as a pandas categorical."""
        return _array(values, self.types[name])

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


def _array(values: Any, stored: ColumnType) -> Any:
    if stored.ordered or stored.number is not None or isinstance(values, np.ndarray):
        return stored.restore(values)
    kind = stored.native.kind if isinstance(stored.native, np.dtype) else "O"
    return (
        unpacked(values).astype(str if kind == "U" else stored.native) if kind in "mMU" else unpacked(values)
    )
