"""Refuse columns that are continuous, or have more labels than the tables of a fit can hold."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..tables.coding import Coded
from ..tables.columns import read_labels
from ..tables.tables import take_rows

MOST_LABELS = 1_000_000
_ALWAYS_ALLOWED = 50
_SAMPLE_ROWS = 50_000


def check_labels(column: Coded, names: Sequence[Hashable], rows: float = np.inf) -> None:
    """Raise if a column is past the limit, or has fewer than two of the logs' `rows` for each label."""
    most = min(MOST_LABELS, max(_ALWAYS_ALLOWED, rows / 2))
    if len(column.labels) > most and (used := len(column.compact().labels)) > most:
        found = f"in {rows:,.0f} rows" if used <= MOST_LABELS else f"where the limit is {MOST_LABELS:,}"
        raise _continuous(names, f"{used:,} distinct values {found}")


def check_part(column: Coded, name: Hashable) -> None:
    """Raise if a part of the logs is enough to show that a column is continuous."""
    if column.labels.dtype.kind == "f" and len(column.labels) > max(1000, 0.9 * len(column.codes)):
        raise _continuous([name], f"{len(column.labels):,} distinct values in {len(column.codes):,} rows")
    check_labels(column, [name])


def check_sample(column: Any, name: Hashable) -> None:
    """Raise if a sample shows that a long column is continuous, before all of it is sorted or hashed."""
    if len(column) < 4 * _SAMPLE_ROWS or getattr(getattr(column, "dtype", None), "kind", "O") in "biu":
        return
    rows = np.sort(np.random.default_rng(0).choice(len(column), _SAMPLE_ROWS, replace=False))
    # Any column that `check_labels` accepts repeats itself more often than this in such a sample.
    used = len(read_labels(take_rows(column, rows), name).compact().labels)
    if used > 0.995 * _SAMPLE_ROWS:
        raise _continuous([name], f"{used:,} distinct values in a sample of {_SAMPLE_ROWS:,} rows")


def _continuous(names: Sequence[Hashable], found: str) -> InputError:
    subject = f"Column {listing(names)} has" if len(names) == 1 else f"Columns {listing(names)} together have"
    return InputError(
        f"{subject} {found}, which looks continuous. iv.fit treats each value as a label of its own. Use "
        "iv.fit_formula for continuous columns, or put the values in a few bins. If they really are "
        "discrete states or actions, declare them with states= or actions=."
    )
