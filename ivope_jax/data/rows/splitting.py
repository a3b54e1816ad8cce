"""Split logs in two without dividing any episode or cluster."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from ...errors import InputError, warn
from ..arguments import Seed, checked_seed
from ..tables.columns import read_labels
from ..tables.labels import lookalikes
from ..tables.tables import Table, as_lazy, open_table, take_rows
from .keys import key_of
from .missing import count_rows, empty_rows, in_rows
from .roles import names_in


def split(
    data: Any, *, by: str | Sequence[str] | None, fraction: float = 0.5, seed: Seed = 0
) -> tuple[Any, Any]:
    """Split logs at random into a part to learn from and a part to evaluate on.

    The parts depend on the seed and on the labels in `by`, not on the order of the rows or the frame type.

    Args:
        data: A pandas, Polars or Arrow table, or a dict of arrays.
        by: The column of episodes or clusters, each of which stays whole, or a list of columns that
            identify one together. Name the coarsest unit that rows depend on. None splits single rows, by
            position, which is right only if they are independent.
        fraction: The share of the episodes or clusters that goes into the first part.
        seed: Seeds the draw.

    Returns:
        The two parts, in the input's frame type and row order.

    Example:
        `train, held_out = iv.split(logs, by="patient", fraction=0.7, seed=1)`
    """
    if not isinstance(fraction, Real) or not 0 < fraction < 1:
        raise InputError(f"fraction= is a number strictly between 0 and 1, not {fraction!r}.")
    seed = checked_seed(seed)
    if as_lazy(data) is not None:
        raise InputError("iv.split needs the table in memory. Collect it, or split its cell table.")
    table = open_table(data)
    unit, units = _units(table, by)
    size = round(float(fraction) * units)
    if not 0 < size < units:
        what = "rows" if by is None else f"distinct values of {by!r}"
        raise InputError(f"With {units:,} {what}, fraction={fraction} leaves one part empty.")
    chosen = np.append(np.random.default_rng(seed).permutation(units) < size, [False, False])[unit]
    return select_rows(table, np.flatnonzero(chosen)), select_rows(table, np.flatnonzero(~chosen))


def _units(table: Table, by: str | Sequence[str] | None) -> tuple[np.ndarray, int]:
    if by is None:
        rows = len(table.column(table.names[0])) if table.names else 0
        return np.arange(rows), rows
    if not names_in(by) or not all(isinstance(name, str | Integral) for name in names_in(by)):
        raise InputError(
            "by= names no column. Give a column's name, a list of names, or None for single rows."
        )
    parts = {name: read_labels(column, name) for name, column in table.columns(names_in(by)).items()}
    blanks = {name: part.missing() for name, part in parts.items()}
    empty = empty_rows(table, blanks)
    for name, missing in blanks.items():
        if missing is not None and (missing := missing if empty is None else missing & ~empty).any():
            raise InputError(
                f"Column {name!r} lacks a value in {in_rows(count_rows(missing, None))}"
                f"{table.first_of(missing)}, so their part is unknown. Fill them in or remove those rows."
            )
    unit = key_of(parts, tuple(parts) if len(parts) > 1 else next(iter(parts))).compact()
    for warning in lookalikes(f"values of {by!r}", unit.values()) if unit.labels.dtype == object else ():
        warn(warning)
    return unit.codes, len(unit.labels)


def select_rows(table: Table, rows: np.ndarray) -> Any:
    if nw.dependencies.is_polars_dataframe(table.native) or isinstance(table.native, np.ndarray):
        return table.native[rows]
    if hasattr(table.native, "take"):
        return table.native.take(rows)
    columns = {name: table.native[name] for name in table.names}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise InputError(f"The columns must have the same number of rows, but they have {lengths}.")
    return {
        name: [column[row] for row in rows]
        if isinstance(column, list | tuple | range)
        else take_rows(column, rows)
        for name, column in columns.items()
    }
