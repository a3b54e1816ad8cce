"""Sampling weights on the host: reading them, and putting them in the core's form."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from ...core.summaries.weights import Weights
from ...errors import InputError
from ..tables.columns import Floats, read_numbers
from ..tables.tables import Table

# A weight below this share of the greatest counts as zero, so that no fourth power underflows.
NEGLIGIBLE = 1e-70
# So many of the greatest weights are kept, to show their tail.
HEAVIEST = 400


def read_weights(table: Table, column: Any, name: Hashable, count: Floats | None) -> tuple[Floats, float]:
    """Return the weights over their greatest, with NaN for missing ones, and that greatest."""
    weight = read_numbers(column, name)
    if (wrong := (weight < 0) | np.isinf(weight)).any():
        raise InputError(
            f"Column {name!r} holds the weight {weight[wrong][0]:g}{table.first_of(wrong)}. A weight is a "
            "finite number, 0 or more. Correct it, or give the row the weight 0 to leave it out."
        )
    weight = weight if count is None else np.where(count == 0, 0, weight)
    unit = float(np.fmax.reduce(weight, initial=0))
    relative = weight / (unit or 1)
    return np.where(relative < NEGLIGIBLE, 0, relative), unit


def heaviest_of(parts: Iterable[Iterable[float]]) -> tuple[float, ...]:
    """Join the greatest weights of several parts of the logs."""
    return tuple(sorted(chain(*parts), reverse=True)[:HEAVIEST])


def ratio(above: Any, below: Any) -> Floats:
    """Divide, where nothing over nothing is zero."""
    return above / np.where(below > 0, below, 1)


@dataclass(frozen=True)
class RowCount:
    """Some rows: how many they are, their total weight, and how many of equal weight they are worth."""

    rows: int
    weight: float
    effective: float

    @staticmethod
    def of(count: Floats, weights: Weights | None, chosen: Any) -> "RowCount":
        """Count the rows in some cells."""
        total = float((count := count[chosen]).sum())
        if weights is None:
            return RowCount(round(total), total, total)
        rows, squares = (count @ np.asarray(each)[chosen] for each in (weights.rows, weights.typical))
        return RowCount(round(rows), total, total * float(ratio(total, squares)))


def cell_weights(typical: Any, shift: Any, spread: Any, rows: Any, unit: Any) -> Weights | None:
    """Return the record with these fields, or None if every row has the weight one."""
    if all(np.allclose(each, 1, rtol=0, atol=1e-13) for each in (typical, rows)):
        return None
    return Weights(typical=typical, shift=shift, spread=spread, rows=rows, unit=unit)


def one_weight_each(weight: Floats | None, variance: Any = 0.0, unit: float = 1.0) -> Weights | None:
    """Describe cells whose rows share a weight, given the variance of each one's rewards."""
    if weight is None:
        return None
    return cell_weights(weight, np.zeros_like(weight), weight * variance, 1 / weight, np.float64(unit))


def for_each_cell(weights: Weights | None, change: Callable[[Any], Any]) -> Weights | None:
    """Select or pad the cells of a record."""
    if weights is None:
        return None
    return replace(weights, **{name: change(x) for name, x in vars(weights).items() if np.ndim(x)})
