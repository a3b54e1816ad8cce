"""The covariance matrix of an evaluation's rows, by the cheapest route that holds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import theorem
from ..core.grid import SMALL_GRID, Grid
from ..core.grid_covariance import covariance_factors, factor_length
from .engine import BLOCK_ENTRIES, Engine
from .quantities import Quantities


def covariance(engine: Engine, quantities: Quantities) -> NDArray[np.float64]:
    source, grid = engine.source, engine.source.summary
    if not (
        isinstance(grid, Grid)
        and grid.has_next
        and grid.count.size > SMALL_GRID
        and theorem.applies(grid, quantities.horizon, source.method, source.transitions)
    ):
        return engine.covariance(quantities)
    discount: Any = quantities.discount

    def factors(rows: slice) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        return engine.map(
            lambda batch: covariance_factors(engine.estimator, engine.model, batch, discount),
            quantities.select(rows),
            by_cell=False,
        )

    length = max(BLOCK_ENTRIES // (4 * factor_length(grid, engine.num_features)), 1)
    blocks = [slice(first, first + length) for first in range(0, len(quantities), length)]
    product = np.empty((len(quantities), len(quantities)))
    for index, rows in enumerate(blocks):
        left, right = factors(rows)
        product[rows, rows] = left @ right.T
        for columns in blocks[:index]:
            other_left, other_right = factors(columns)
            product[rows, columns], product[columns, rows] = left @ other_right.T, other_left @ right.T
    return (product + product.T) / 2
