"""Whether rows are lost more often at some values of the instrument, which undoes its randomisation."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ..tables.coding import Coded
from .facts import Facts
from .history import wald_p_value
from .missing import count_rows, either
from .nudges import Nudges
from .screening import Screened
from .variables import Variable
from .weights import ratio

LEVELS_COMPARED = 8


def loss_p_value(
    rows: Screened, instruments: Iterable[Any], state: Coded | None, nudges: Nudges | None
) -> float:
    """Return the p-value for losing a value, or a next state, being unrelated to the instrument.

    Rows that are censored only because the logs stop at a fixed step are not lost.
    """
    given = rows.columns
    if (lost := either(rows.incomplete, rows.lost_next_states())) is None:
        return 1.0
    weight = np.ones(len(lost)) if given.mass is None else np.nan_to_num(given.mass)
    squared = weight * np.nan_to_num(given.typical_weight)
    if not weight.any():
        return 1.0
    if nudges is not None:
        scores = nudges.centred * (lost - np.average(lost, weights=weight))[:, None]
        return wald_p_value(weight @ scores, scores.T * squared @ scores, math.inf)

    p_values = []
    stratum = np.zeros(len(lost), np.intp) if state is None else state.codes.astype(np.intp)
    for column in instruments:
        level = Variable.of(column).groups(LEVELS_COMPARED)
        known, size = level >= 0, (int(stratum.max()) + 1) * LEVELS_COMPARED
        cell = (stratum * LEVELS_COMPARED + level)[known]
        tables = (
            np.bincount(cell, w[known], size).reshape(-1, LEVELS_COMPARED)
            for w in (weight, weight * lost, squared, squared * lost)
        )
        p_values.append(_mantel_haenszel(*tables))
    return min(p_values, default=1.0) * max(len(p_values), 1)


def _mantel_haenszel(count: Any, losses: Any, squares: Any, lost_squares: Any) -> float:
    """Compare levels within each state, given Σw and Σw² by state and level, of all rows and of the lost."""
    total, lost, total2, lost2 = (
        x.sum(axis=1, keepdims=True) for x in (count, losses, squares, lost_squares)
    )
    rate, share, rows = ratio(lost, total), ratio(count, total), ratio(total**2, total2)
    noise = ratio(lost2 * (1 - rate) ** 2 + (total2 - lost2) * rate**2, total2)
    spread = noise * squares * rows / np.maximum(rows - 1, 1)
    mixed, whole = spread.T @ share, spread.sum(axis=1, keepdims=True)
    variance = np.diag(spread.sum(axis=0)) - mixed - mixed.T + (whole * share).T @ share
    return wald_p_value((losses - rate * count).sum(axis=0), variance, math.inf, spread.sum(axis=0))


def with_losses(
    facts: Facts, rows: Screened, instruments: Iterable[Any], state: Coded | None, nudges: Nudges | None
) -> Facts:
    """Add to the facts what was lost, and how evenly."""
    lost = rows.lost_next_states()
    count = 0 if lost is None else count_rows(lost, rows.columns.count)
    p_value = loss_p_value(rows, instruments, state, nudges)
    return replace(
        facts, lost_next_states=count, lost_weight=rows.columns.weight_of(lost), uneven_loss=p_value
    )
