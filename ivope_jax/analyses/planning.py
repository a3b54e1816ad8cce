"""How large a study must be. The variance falls as 1 / n if the design and the clusters' sizes stay."""

import numpy as np

from ..data.arguments import checked_level, checked_number
from ..data.tables.columns import Floats
from ..errors import InputError, warn
from ..problems.estimates import Estimates, upper_quantile


def rows_needed(estimates: Estimates, half_width: object, level: object) -> Floats:
    width, quantile = checked_number("half_width", half_width), _two_sided(level)
    if width == 0:
        raise InputError("half_width must be above 0: no number of rows gives an interval of no width.")
    factor = _growth(estimates, quantile * estimates.std_error / width, (quantile**2 + 1) / 2)
    return np.ceil(estimates.logged[0] * factor)


def plan(estimates: Estimates, effect: object, power: object, level: object) -> Floats:
    """n = n₀ ((z + z_power) × standard error / effect)², and Guenther's z² / 2 more for t."""
    size, quantile = abs(checked_number("effect", effect, low=-np.inf)), _two_sided(level)
    if size == 0:
        raise InputError("effect must not be 0: no experiment detects that.")
    if not 1 - checked_level(level) < (chance := checked_number("power", power, high=1)) < 1:
        raise InputError(f"power must lie strictly between 1 − level and 1, such as 0.8; got {power!r}.")
    if estimates.problem.facts.cluster_buckets:
        raise InputError(
            "With cluster_buckets=, the fit does not know how many clusters were logged. Fit without it, or "
            "ask for rows_needed."
        )
    (rows, clusters), reach = (
        estimates.logged,
        (quantile + upper_quantile(1 - chance, None)) * estimates.std_error,
    )
    return np.ceil((clusters or rows) * _growth(estimates, reach / size, quantile**2 / 2))


def _two_sided(level: object) -> float:
    return upper_quantile((1 - checked_level(level)) / 2, None)


def _growth(estimates: Estimates, excess: Floats, for_t: float) -> Floats:
    """Return the multiple of the logs at which the standard errors fall by the `excess`.

    To first order, t's wider quantile costs `for_t` more clusters, however many there are.
    """
    if estimates.two_way:
        warn(
            "With two-way clusters, the number of clusters in both ways is taken to grow in proportion to "
            "the rows. More rows in the same clusters of either way may gain far less."
        )
    return np.asarray((excess**2 + (for_t / estimates.units if estimates.num_clusters else 0)) * (1 - 1e-12))
