"""One mask of incomplete rows for all columns."""

from collections.abc import Hashable, Mapping

import numpy as np

from ...errors import InputError
from ..tables.coding import Mask
from ..tables.columns import Floats, read_labels
from ..tables.tables import Table, take_rows


def count_rows(rows: Mask, count: Floats | None) -> int:
    """Count the logged rows that the masked rows stand for. A missing count stands for one."""
    return int(np.count_nonzero(rows) if count is None else np.nan_to_num(count[rows], nan=1).sum())


def empty_rows(table: Table, masks: Mapping[Hashable, Mask | None]) -> Mask | None:
    """Find the rows with no value in any column of the table, given the missing values of some columns."""
    known = [mask for mask in masks.values() if mask is not None]
    if len(known) < len(masks):
        return None
    empty = np.logical_and.reduce(known)
    for name in table.names:
        # An index names even the empty rows.
        if name not in (*masks, *table.levels) and table.names.count(name) == 1 and empty.any():
            rows = np.flatnonzero(empty)
            try:
                other = read_labels(take_rows(table.column(name), rows), name)
            except (
                InputError,
                IndexError,
            ):  # Whatever this unused entry holds, it is not a column of labels.
                continue
            empty[rows] = other.codes == other.blank
    return empty if empty.any() else None


def incomplete_rows(
    table: Table,
    masks: Mapping[Hashable, Mask | None],
    missing: str,
    *,
    skipped: Mask | None = None,
    count: Floats | None = None,
    remedy: str | None = None,
) -> Mask | None:
    """Return the rows that lack a value, or None if there are none.

    Args:
        table: Where the columns came from.
        masks: The missing values of each column that must be complete.
        missing: "drop", or "raise" to make any such row an error.
        skipped: Rows that do not count as rows at all.
        count: The logged rows that each row stands for.
        remedy: What to advise where the caller has no `missing=`.
    """
    found = {
        name: mask if skipped is None else mask & ~skipped for name, mask in masks.items() if mask is not None
    }
    found = {name: mask for name, mask in found.items() if mask.any()}
    if not found:
        return None
    if missing == "raise":
        places = "; ".join(
            f"column {name!r} lacks a value in {in_rows(count_rows(mask, count))}{table.first_of(mask)}"
            for name, mask in found.items()
        )
        remedy = remedy or "pass missing='drop' to leave those rows out"
        raise InputError(
            f"Values are missing: {places}. Fill them in, or {remedy}. "
            "Dropping is safe only if whether a value is missing has nothing to do with the reward."
        )
    return np.logical_or.reduce(list(found.values()))


def in_rows(number: int) -> str:
    """Write a number of rows for a message."""
    return "1 row" if number == 1 else f"{number:,} rows"


def either(*masks: Mask | None) -> Mask | None:
    """Join masks. None stands for a mask of no rows."""
    found = [mask for mask in masks if mask is not None and mask.any()]
    return np.logical_or.reduce(found) if found else None
