"""A factor's first meeting with the logs, which settles its names, its knots and its centres."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..tables.columns import Floats
from .column_types import Types
from .factors import Factor, agree
from .terms import Piece
from .variables import take

_MOST_REPEATED_ROWS = 2**24


@dataclass(frozen=True, eq=False)
class Trained:
    """A factor and its values in the logs."""

    factor: Factor
    values: Any


def train(piece: Piece, types: Types, frame: pd.DataFrame, count: Floats) -> Trained:
    """Train a factor on counted rows."""
    factor = Factor(piece=piece, types={name: types[name] for name in piece.variables})
    if factor.overflows(frame, values := factor.run(frame).values):
        factor = replace(factor, number=float, state={})
        values = factor.run(frame).values
    if factor.state and (count > 1).any():
        factor = replace(factor, state={})
        repeats = np.ceil(count * min(1, max(_MOST_REPEATED_ROWS, len(count)) / count.sum())).astype(np.intp)
        factor.run(take(frame, np.repeat(np.arange(len(frame)), repeats)))
        values = factor.evaluate(frame).values
    factor.check(frame, values)
    if piece.use == "computed":
        _require_row_by_row(factor, frame, values)
    return Trained(factor, values)


def _require_row_by_row(factor: Factor, frame: pd.DataFrame, values: Any) -> None:
    """Evaluate telling rows on their own, where any mean, rank or shift over other rows must change."""
    labelled = isinstance(values, pd.Categorical)
    columns = [frame[name].values for name in frame] + [values if labelled else values[:, 0]]
    ordered = [getattr(column, "codes", column) for column in columns]
    extremes = (find(column) for column in ordered for find in (np.argmin, np.argmax))
    scale = None if labelled else np.ptp(values, axis=0)
    share = 1e-6 if any(stored.single for stored in factor.types.values()) else 1e-12
    for row in {*np.linspace(0, len(frame) - 1, 4).astype(int), *extremes}:
        with suppress(InputError):
            if agree(factor.evaluate(take(frame, np.array([row]))).values, values[[row]], scale, share):
                continue
        raise InputError(
            f"{factor.name} gives a row a value that depends on the other rows, so it would change from one "
            "table of states to the next. Use center(), scale() or bs(), which remember the logs; write the "
            "statistic as a number; or compute a column beforehand."
        )
