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
    weight = np.ones(len(lost)) if given.count is None else np.nan_to_num(given.count)
    if nudges is not None:
        scores = nudges.centred * (lost - np.average(lost, weights=weight))[:, None]
        return wald_p_value(weight @ scores, scores.T * weight @ scores, math.inf)

    p_values = []
    stratum = np.zeros(len(lost), np.intp) if state is None else state.codes.astype(np.intp)
    for column in instruments:
        level = Variable.of(column).groups(LEVELS_COMPARED)
        known, size = level >= 0, (int(stratum.max()) + 1) * LEVELS_COMPARED
        cell = (stratum * LEVELS_COMPARED + level)[known]
        count, losses = (
            np.bincount(cell, w[known], size).reshape(-1, LEVELS_COMPARED) for w in (weight, weight * lost)
        )
        # Mantel and Haenszel's test, which compares levels within each state.
        total = np.maximum(count.sum(axis=1, keepdims=True), 1)
        rate = losses.sum(axis=1, keepdims=True) / total
        spread = rate * (1 - rate) * count * total / np.maximum(total - 1, 1)
        variance = np.diag(spread.sum(axis=0)) - (spread / total).T @ count
        p_values.append(wald_p_value((losses - rate * count).sum(axis=0), variance, math.inf))
    return min(p_values, default=1.0) * max(len(p_values), 1)


def with_losses(
    facts: Facts, rows: Screened, instruments: Iterable[Any], state: Coded | None, nudges: Nudges | None
) -> Facts:
    """Add to the facts what was lost, and how evenly."""
    lost = rows.lost_next_states()
    count = 0 if lost is None else count_rows(lost, rows.columns.count)
    return replace(facts, lost_next_states=count, uneven_loss=loss_p_value(rows, instruments, state, nudges))
