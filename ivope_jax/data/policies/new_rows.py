"""Read the states of the rows that a learned policy is to act on."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..rows.missing import in_rows
from ..tables.coding import Mask, crossed_labels
from ..tables.columns import read_labels
from ..tables.labels import plain
from ..tables.selecting import select_columns
from ..tables.tables import Table, as_lazy, collected, open_table, require_columns
from .labels import LabelColumns
from .probabilities import code_of

Names = Sequence[Hashable]


def open_rows(given: Any, wanted: Callable[[Names], Names], note: str = "") -> Table:
    """Wrap a table, of which no more is collected than the columns that are `wanted` among its own."""
    if nw.dependencies.is_pandas_series(given):  # One row of a table.
        given = given.to_dict()
    lazy = as_lazy(given)
    names = open_table(given).names if lazy is None else tuple(lazy.columns)
    try:
        require_columns(needed := wanted(names), names)
    except InputError as error:
        raise InputError(f"{error} The policy reads {listing(needed, 20)}.{note}") from None
    if isinstance(given, Mapping) and (
        single := [name for name in needed or names if _is_single(given[name])]
    ):
        # One state, written as a start is; or a value that all the rows share.
        rows = next((len(given[name]) for name in needed if name not in single), 1)
        given = {**given, **{name: [plain(given[name])] * rows for name in single}}
    return collected(given if lazy is None else select_columns(lazy, needed or names[:1]))


def _is_single(value: object) -> bool:
    return (
        isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0 or not isinstance(value, Iterable)
    )


def length_of(table: Table) -> int:
    """Count the rows for a policy that reads no column. A table with no columns stands for one."""
    return len(table.column(table.names[0])) if table.names else 1


def require_filled(table: Table, name: Hashable, lacking: Mask | None, what: str = "missing") -> None:
    if lacking is not None and lacking.any():
        raise InputError(
            f"Column {name!r} is {what} in {in_rows(int(lacking.sum()))}{table.first_of(lacking)}. The "
            "policy needs the whole state. Fill those rows in, or leave them out."
        )


def state_codes(given: Any, columns: LabelColumns, codes: Mapping[Hashable, int]) -> NDArray[np.intp]:
    """Return each row's place among a finite policy's states, reading labels as `fit` does."""
    note = " Those are the names in its cell table, which did not record yours. Rename your columns to them."
    table = open_rows(given, lambda _: columns.names, "" if columns.named else note)
    if not columns.names:
        return np.zeros(length_of(table), np.intp)
    parts = [read_labels(column, name) for name, column in table.columns(columns.names).items()]
    if not len(parts[0].codes):
        return np.zeros(0, np.intp)
    for name, part in zip(columns.names, parts, strict=True):
        require_filled(table, name, part.missing())
    state = crossed_labels(parts) if len(parts) > 1 else parts[0].compact()
    labels = list(map(columns.read, state.values()))
    found = np.array([-1 if (code := code_of(label, codes)) is None else code for label in labels], np.intp)
    if (found < 0).any():
        unseen = found[state.codes] < 0
        raise InputError(
            f"It has no action for {listing(labels[place] for place in np.flatnonzero(found < 0))} of "
            f"{listing(columns.names, 20)}, in {in_rows(int(unseen.sum()))}{table.first_of(unseen)}. Its "
            f"states are {listing(codes, 12)}. Check the labels' type and spelling. If those states are new, "
            "leave their rows out and choose for them yourself, or learn from logs that have them."
        )
    return found[state.codes]
