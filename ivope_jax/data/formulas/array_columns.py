"""Columns that hold an array in each row, which are read as one column for each component."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..tables.tables import Table, as_table, python_values, require_columns
from .style import Style

# The names of the components of each such column.
Components = Mapping[Hashable, tuple[str, ...]]


def split_arrays(
    table: Table, names: Iterable[Hashable], among: Iterable[Hashable]
) -> tuple[Table, Components]:
    """Return the named columns, with those `among` some split. A table without arrays stays as it is."""
    require_columns(names := tuple(names), table.names)
    arrays = {name: array for name in among if (array := _matrix(table, name)) is not None}
    if not arrays:
        return table, {}
    components = {name: tuple(f"{name}[{j}]" for j in range(x.shape[1])) for name, x in arrays.items()}
    columns = table.columns(name for name in names if name not in arrays)
    for name, array in arrays.items():
        columns |= dict(zip(components[name], array.T, strict=True))
    return Table(columns, tuple(columns), table.numbered), components


def split_states(given: Any, components: Components) -> Any:
    """Split the arrays in a table of states, where one array by itself is one state."""
    given = given.to_dict() if isinstance(given, pd.Series) else given
    if components and hasattr(given, "ndim") and as_table(given) is None:
        raise InputError(f"start: put the array under its column's name, as in {{{[*components][0]!r}: x}}.")
    if (table := as_table(given)) is None or components.keys().isdisjoint(table.names):
        return given
    columns = {name: table.native[name] for name in table.names if name not in table.levels}
    for name in components.keys() & columns.keys():
        array = np.asarray(columns.pop(name)) if (matrix := _matrix(table, name)) is None else matrix
        if array.shape[-1:] != (len(components[name]),):
            raise InputError(
                f"start: {name!r} has the shape {array.shape}, but a logged state has "
                f"{len(components[name])} components."
            )
        columns |= dict(zip(components[name], array.T, strict=True))
    return columns


def _matrix(table: Table, name: Hashable) -> Any:
    """Return a column as an (n, k) array, or None if it holds one value in each row."""
    if name in table.levels:
        return None
    column = table.native[name]
    first: Any = next((x for x in column if not _is_blank(x)), None) if np.iterable(column) else None
    if isinstance(first, str | bytes) or not np.iterable(first):
        return None
    try:
        if getattr(column, "ndim", 1) == 1:
            blank = np.full(len([*first]), np.nan)
            column = [blank if _is_blank(x) else x for x in python_values(column)]
        array = np.asanyarray(column)
        array = array.astype(float) if array.dtype == object else array
    except (ValueError, TypeError):
        array = np.empty(0)
    if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.shape[1]:
        raise InputError(f"Column {name!r} must hold a flat array of numbers in every row, all equally long.")
    return array


def _is_blank(entry: Any) -> bool:
    return not getattr(entry, "is_valid", True) or pd.isna(entry) is True


@dataclass(frozen=True, eq=False)
class ArrayStyle(Style):
    """Gives the user's functions a dict in which the components are together again."""

    components: Components

    def table(self, frame: pd.DataFrame) -> Any:
        columns = super().table(frame)
        whole = {name: parts for name, parts in self.components.items() if parts[0] in columns}
        return columns | {name: np.column_stack([columns[x] for x in parts]) for name, parts in whole.items()}
