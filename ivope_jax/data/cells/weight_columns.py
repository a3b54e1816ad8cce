"""The columns that version 2 adds to a cell table. Only 'weight_mean' changes with the weights' scale."""

from collections.abc import Callable, Collection, Hashable

import numpy as np

from ...errors import InputError
from ..rows.weights import ratio
from ..tables.columns import Floats
from .tally import Tally
from .weighing import Weighing

WEIGHT = "weight_mean"
REQUIRED = (WEIGHT, "effective_rows", "variance_rows", "reward_mean_w2", "reward_variance_w2")
# Those that go with 'first_rows'.
OF_FIRST_ROWS = ("first_weight_share", "first_effective_rows")
WEIGHTLESS = "zero_weight_rows"


def weight_columns(tally: Tally) -> dict[str, Floats]:
    """Return those columns, or none for a tally with no weights."""
    if (weighing := tally.weighing) is None:
        return {}
    values = [
        weighing.unit * ratio(tally.count, weighing.rows),
        ratio(tally.count**2, weighing.squares),
        ratio(weighing.squares**2, weighing.fourths),
        weighing.mean,
        ratio(weighing.ssd, weighing.squares),
    ]
    columns = dict(zip(REQUIRED, values, strict=True))
    if tally.first is not None:
        values = [ratio(tally.first, tally.count), ratio(tally.first**2, weighing.first_squares)]
        columns |= zip(OF_FIRST_ROWS, values, strict=True)
    return columns | {WEIGHTLESS: np.where(np.arange(len(tally.count)) == 0, tally.facts.weightless, 0)}


def read_weighing(
    read: Callable[[str], Floats], names: Collection[Hashable]
) -> tuple[Weighing, Floats | None]:
    """Return each cell's sums in units of its own mean weight, and the weight of its first rows in those."""
    rows, effective, variance_rows, mean, variance = map(read, ("count", *REQUIRED[1:]))
    first_rows, share, first_effective = (
        read(name) if "first_rows" in names else 0 * rows for name in ("first_rows", *OF_FIRST_ROWS)
    )
    numbers = ((effective, rows), (variance_rows, rows), (first_effective, first_rows))
    sound = (variance >= 0) & (share >= 0) & (share <= 1 + 1e-6) & ((share > 0) <= (first_rows > 0))
    for number, most in numbers:
        sound &= (most == 0) | ((number >= 1 - 1e-6) & (number <= most * (1 + 1e-6)))
    if not (sound | (rows == 0)).all():
        raise InputError(
            "In a weighted cell table, 'effective_rows' and 'variance_rows' lie between 1 and 'count', "
            "'first_effective_rows' between 1 and 'first_rows', and 'first_weight_share' between 0 and 1; "
            "'reward_variance_w2' is never negative. Concatenate tables, and do not add their cells up."
        )
    squares, first_squares = ratio(rows**2, effective), ratio((share * rows) ** 2, first_effective)
    weighing = Weighing(
        unit=1.0, rows=rows, squares=squares, fourths=ratio(squares**2, variance_rows), mean=mean,
        ssd=variance * squares, first_rows=first_rows, first_squares=first_squares,
    )  # fmt: skip
    return weighing, share * rows if "first_rows" in names else None
