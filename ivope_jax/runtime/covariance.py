"""The covariance of all the rows of an evaluation, in bounded memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.summaries.two_way import TwoWay, psd_projection, with_eigenvalue_floor
from ..core.uncertainty.grid_covariance import covariance_factors, grid_factor_length
from ..core.uncertainty.starts import StartError
from ..errors import InputError
from . import programs
from .batched import influences_in_batches, start_scores_in_batches
from .engine import Engine
from .quantities import Quantities

# Entries in one block of the covariance's factors.
BLOCK_ENTRIES = 2**27
# The covariance of this many rows takes 2 GB.
MOST_JOINT_ROWS = 2**14
GRID_BATCH = 32


def require_few_rows(rows: int) -> None:
    if rows > MOST_JOINT_ROWS:
        raise InputError(
            f"cov(), best() and simultaneous bands compare every pair of rows, and take up to "
            f"{MOST_JOINT_ROWS:,}; this has {rows:,}. Choose a shortlist on part of the "
            "logs (see iv.split), and evaluate it on the rest."
        )


def covariance(engine: Engine, quantities: Quantities) -> NDArray[np.float64]:
    """Return the covariance. That of two-way clusters is its `psd_projection`."""
    ways, variances = engine.source.summary.ways, np.empty(len(quantities))
    if ways is None:
        return _products(engine, quantities)

    def by_ways(rows: slice, scores: Any) -> tuple[Any, Any]:
        left, right, variances[rows] = engine.run(TwoWay.factors, ways, scores)
        return left, right

    matrix = engine.run(psd_projection, _products(engine, quantities, by_ways), variances)
    return (matrix + matrix.T) / 2


def floored_covariance(engine: Engine, quantities: Quantities) -> NDArray[np.float64]:
    """Return that of two-way clusters `with_eigenvalue_floor`. It is zero for rows with no value."""

    def both_ways(rows: slice, scores: Any) -> tuple[Any, Any]:
        left, right, _ = engine.run(TwoWay.factors, engine.source.summary.ways, scores)
        return left, (left + right) / 2

    return engine.run(
        with_eigenvalue_floor, _products(engine, quantities, both_ways), _products(engine, quantities)
    )


def _products(
    engine: Engine, quantities: Quantities, from_scores: Callable[[slice, Any], Any] | None = None
) -> NDArray[np.float64]:
    """Return the symmetric part of L Rᵀ, for factors that are built a block of rows at a time."""
    require_few_rows(len(quantities))
    known, starts = quantities.from_logged is None, quantities.logged_starts
    on_grid = known and grid_factor_length(engine.source, quantities.horizon)

    def of_fit(chosen: Quantities) -> tuple[NDArray[np.float64], ...]:
        if on_grid:
            return engine.map(
                covariance_factors,
                chosen,
                engine.estimator.summary,
                engine.model,
                size=GRID_BATCH * engine.num_devices,
            )
        return (influences_in_batches(engine, chosen),) * 2

    def with_starts(rows: slice) -> tuple[NDArray[np.float64], ...]:
        left, right = of_fit(chosen := quantities.select(rows))
        if starts is None:
            return left, right
        added = start_scores_in_batches(engine, chosen)
        joined = programs.on_host(StartError.joined, starts, added, left)
        return joined, joined if left is right else programs.on_host(StartError.joined, starts, added, right)

    def factors(rows: slice) -> tuple[NDArray[np.float64], ...]:
        return with_starts(rows) if from_scores is None else from_scores(rows, with_starts(rows)[0])

    entries = (4 * on_grid if on_grid else engine.score_entries) + (starts.num_units if starts else 0)
    length = max(BLOCK_ENTRIES // entries, 1)
    blocks = [slice(first, first + length) for first in range(0, len(quantities), length)]
    matrix = np.empty((len(quantities), len(quantities)))
    for index, rows in enumerate(blocks):
        left, right = factors(rows)
        matrix[rows, rows] = left @ right.T
        for columns in blocks[:index]:
            other_left, other_right = factors(columns)
            matrix[rows, columns] = left @ other_right.T
            matrix[columns, rows] = matrix[rows, columns].T if left is right else other_left @ right.T
    return (matrix + matrix.T) / 2
