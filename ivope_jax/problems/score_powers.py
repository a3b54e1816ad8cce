"""Σg³ / (Σg²)^1.5 and Σg⁴ / (Σg²)² for each row of some scores g, over clusters or else single rows."""

import math

import numpy as np

from ..core.summaries.grid import Grid
from ..core.summaries.two_way import TwoWay
from ..data.cells.to_core import places_on_grid
from ..data.rows.weights import ratio
from ..data.tables.columns import Floats
from ..runtime import programs
from .problem import Problem


def of_clusters(scores: Floats, ways: TwoWay | None, rows: Floats | float = 1.0) -> Floats:
    """Of two ways, that with the greater variance counts. A unit may stand for so many equal `rows`."""
    if ways is not None:
        each = (max(programs.on_host(TwoWay.totals, ways, row), key=np.linalg.norm) for row in scores)
        return np.hstack([of_clusters(totals[None], None) for totals in each])
    standard = _standardised(scores)
    squares = standard**2
    return np.array([(squares * standard / np.sqrt(rows)).sum(axis=1), (squares**2 / rows).sum(axis=1)])


def of_fit(problem: Problem, scores: Floats) -> Floats:
    """Independent rows have two scores for each cell, of its mean and its spread. Any of the start follow."""
    summary, logs = problem.engine.source.summary, problem.logs
    if summary.cluster is not None:
        return of_clusters(scores, summary.ways)
    size, standard = summary.count.size, _standardised(scores)
    mean, spread = standard[:, :size], standard[:, size : 2 * size]
    if isinstance(summary, Grid):  # Without the instrument, several of the logs' cells share a place.
        place = places_on_grid(summary, logs, problem.features.tabular)
        count, slope = (
            np.bincount(place, logs.count)[place],
            ratio(spread[:, place], np.sqrt(np.ravel(summary.ssd)[place])),
        )
        apart = logs.mean - np.bincount(place, logs.count * logs.mean)[place] / count
        mean, spread = (
            np.sqrt(logs.count) * (mean[:, place] / np.sqrt(count) + slope * apart),
            slope * np.sqrt(logs.ssd),
        )
    mean, spread = mean[:, : len(logs.count)], spread[:, : len(logs.count)]

    def total(moments: Floats) -> Floats:
        """Expand (mean u + spread v)ᵖ by Horner's rule, given the cells' sums of uᵖ⁻ʲvʲ."""
        power, sums, of_spread = len(moments) - 1, 0 * mean, np.ones_like(spread)
        for j, moment in enumerate(moments):
            sums, of_spread = sums * mean + math.comb(power, j) * moment * of_spread, of_spread * spread
        return np.asarray(sums.sum(axis=1))

    return np.array([total(moments) for moments in logs.standard_moments])


def _standardised(scores: Floats) -> Floats:
    """The powers of large scores would overflow."""
    scores = ratio(scores, np.abs(scores).max(axis=1, keepdims=True))
    return ratio(scores, np.linalg.norm(scores, axis=1, keepdims=True))
