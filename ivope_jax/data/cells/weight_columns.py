"""The columns that version 2 adds to a cell table. None holds a square of a weight, which could overflow."""

import json
from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np

from ...errors import InputError
from ..logs.squared_weights import SquaredWeights
from ..logs.tally import Tally
from ..rows.weights import heaviest_of, ratio
from ..tables.coding import Coded, objects
from ..tables.columns import Floats, read_labels
from ..tables.tables import Table

WEIGHT = "weight_mean"
REQUIRED = (WEIGHT, "effective_rows", "reward_mean_w2", "reward_variance_w2")
# Those that go with 'first_rows'.
OF_FIRST_ROWS = ("first_weight_share", "first_effective_rows")
WEIGHTLESS, HEAVIEST = "zero_weight_rows", "heaviest_weights"
ALL = (*REQUIRED, *OF_FIRST_ROWS, WEIGHTLESS, HEAVIEST)


def weight_columns(tally: Tally) -> dict[str, Any]:
    """Return those columns, or none for a tally with no weights."""
    if (squared := tally.squared) is None:
        return {}
    values = [
        squared.unit * ratio(tally.count, squared.rows),
        ratio(tally.count**2, squared.squares),
        squared.mean,
        ratio(squared.ssd, squared.squares),
    ]
    columns = dict(zip(REQUIRED, values, strict=True))
    if tally.first is not None:
        values = [ratio(tally.first, tally.count), ratio(tally.first**2, squared.first_squares)]
        columns |= zip(OF_FIRST_ROWS, values, strict=True)
    later = np.minimum(np.arange(len(tally.count)), 1)
    heaviest = json.dumps([float(squared.unit * weight) for weight in tally.facts.heaviest])
    return columns | {
        WEIGHTLESS: (1 - later) * tally.facts.weightless,
        HEAVIEST: Coded(later, objects([heaviest, None])),
    }


def read_heaviest(cells: Table, tally: Tally) -> tuple[float, ...]:
    """Return the greatest weights that the table lists, or else those that its cells show."""
    if tally.squared is None or HEAVIEST not in cells.names:
        return tally.facts.heaviest
    column = read_labels(cells.column(HEAVIEST), HEAVIEST)
    texts = column.labels[column.codes[column.codes < column.ended]]
    try:
        listed = np.array(heaviest_of(map(json.loads, texts)), float)
    except (TypeError, ValueError):
        listed = np.zeros(1)
    if listed.ndim != 1 or not (np.isfinite(listed) & (listed > 0)).all():
        raise InputError(
            f"Column {HEAVIEST!r} holds JSON lists of positive weights, or nulls. Correct or drop it."
        )
    return tuple(listed / (tally.squared.unit or 1)) or tally.facts.heaviest


def read_squared_weights(
    read: Callable[[str], Floats], names: Collection[Hashable]
) -> tuple[SquaredWeights, Floats | None]:
    """Return each cell's sums in units of its own mean weight, and the weight of its first rows in those."""
    rows, effective, mean, variance = map(read, ("count", *REQUIRED[1:]))
    first_rows, share, first_effective = (
        read(name) if "first_rows" in names else 0 * rows for name in ("first_rows", *OF_FIRST_ROWS)
    )
    numbers = ((effective, rows), (first_effective, first_rows))
    sound = (variance >= 0) & (share >= 0) & (share <= 1 + 1e-6) & ((share > 0) <= (first_rows > 0))
    for number, most in numbers:
        sound &= (most == 0) | ((number >= 1 - 1e-6) & (number <= most * (1 + 1e-6)))
    if not (sound | (rows == 0)).all():
        raise InputError(
            "In a weighted cell table, 'effective_rows' lies between 1 and 'count', "
            "'first_effective_rows' between 1 and 'first_rows', and 'first_weight_share' between 0 and 1; "
            "'reward_variance_w2' is never negative. Concatenate tables, and do not add their cells up."
        )
    squares, first_squares = ratio(rows**2, effective), ratio((share * rows) ** 2, first_effective)
    squared = SquaredWeights(
        unit=1.0, rows=rows, squares=squares, mean=mean,
        ssd=variance * squares, first_rows=first_rows, first_squares=first_squares,
    )  # fmt: skip
    return squared, share * rows if "first_rows" in names else None
