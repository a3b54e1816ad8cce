"""The columns of a cell table that hold the higher moments of independent rows."""

import numpy as np

from ...errors import InputError
from ..logs.squared_weights import SquaredWeights
from ..logs.tally import Tally
from ..rows.weights import ratio
from ..tables.columns import Floats, read_numbers
from ..tables.shapes import WEIGHTED, normal_shape
from ..tables.tables import Table


def shape_names(weighted: bool) -> tuple[str, ...]:
    if weighted:
        return tuple(f"moment_u{p - j}_v{j}" for p, j in WEIGHTED)
    return "reward_skewness", "reward_kurtosis"


def shape_columns(tally: Tally) -> dict[str, Floats]:
    """Return those columns, or none for clustered rows."""
    if tally.shape is None:
        return {}
    return dict(zip(shape_names(tally.squared is not None), tally.shape, strict=True))


def read_shape(cells: Table, count: Floats, variance: Floats, squared: SquaredWeights | None) -> Floats:
    """Return the rows' shape, with normal noise in those that lack any of it."""
    names = shape_names(squared is not None)
    normal = normal_shape(ratio(squared.squares, count) if squared else np.ones(len(count)), bool(squared))
    if not set(names) <= set(cells.names):
        return normal
    shape = np.array([read_numbers(cells.column(name), name) for name in names])
    # An excess kurtosis is the likely mistake.
    varies = (squared.ssd if squared else variance) > 0
    if (wrong := varies & (count > 0) & ((shape[-1] < 1 - 1e-3) | np.isinf(shape).any(axis=0))).any():
        raise InputError(
            f"Column {names[-1]!r} of the cell table is below 1, or a moment beside it is infinite"
            f"{cells.first_of(wrong)}. It is a mean fourth power over the squared variance, which is 3 for "
            "normal noise, and not the excess that SQL's KURTOSIS gives. Correct or drop that column."
        )
    return np.where(np.isfinite(shape).all(axis=0), shape, normal)
