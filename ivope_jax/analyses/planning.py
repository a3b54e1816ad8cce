"""How many rows a study needs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arguments import checked_level, checked_number
from ..errors import InputError, warn
from ..problems.estimates import Estimates


def rows_needed(estimates: Estimates, half_width: Any, level: Any) -> NDArray[np.float64]:
    """Scale the number of rows by the asymptotic variance, keeping the design and the clusters' size."""
    from scipy.special import ndtri

    width, quantile = checked_number("half_width", half_width), ndtri((1 + checked_level(level)) / 2)
    if width == 0:
        raise InputError("half_width must be above 0: no number of rows gives an interval of no width.")
    if estimates.two_way:
        warn(
            "With two-way clusters, rows_needed takes the number of clusters in both ways to grow in "
            "proportion to the rows. More rows in the same clusters of either way may gain far less."
        )
    factor = (quantile * estimates.std_error / width) ** 2
    if clusters := estimates.num_clusters:
        # To first order, t's wider quantile costs this many more clusters, however many there are.
        factor += (quantile**2 + 1) / 2 / clusters
    return np.ceil(estimates.problem.num_rows * factor * (1 - 1e-12))
