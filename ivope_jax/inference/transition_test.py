"""The test of direct against instrumented transitions."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.estimators import borrows_next_states
from ..core.transition_gap import transition_gap
from .estimates import Estimates

Floats = NDArray[np.float64]


def transition_test(estimates: Estimates) -> tuple[Floats, Floats, Floats]:
    """Test, for each row, that the transitions are not confounded.

    Both sides estimate the reward alike, by two stages if the method is "efficient", so that only the
    transitions differ. The standard error comes from the influence function of the difference.

    Returns:
        The direct estimate minus the instrumented one, its standard error, and the two-sided p-value. They
        are NaN where either estimate does not exist, and 0, 0 and 1 where transitions play no part.
    """
    from scipy.special import ndtr, stdtr

    engine, quantities = estimates.problem.engine, estimates.quantities
    method = "jackknife" if engine.source.method == "jackknife" else "two_stage"
    if method == "jackknife" and borrows_next_states(engine.source.summary):
        difference, std_error, p_value = np.full((3, len(quantities)), np.nan)
        return difference, std_error, p_value
    estimator = replace(engine.estimator, method=method)
    discount: Any = quantities.discount
    difference, std_error = engine.map(
        lambda batch: transition_gap(estimator, batch, discount, quantities.horizon), quantities
    )
    # When the two sides are one estimator, the ratio of their round-off errors is no statistic.
    same = np.abs(difference) + std_error <= 1e-7 * estimates.std_error + 1e-10 * np.abs(estimates.value)
    difference, std_error = np.where(same, 0.0, difference), np.where(same, 0.0, std_error)
    with np.errstate(divide="ignore"):
        lower = -np.abs(difference) / np.where(same, 1.0, std_error)
    degrees = estimates.degrees_of_freedom
    return difference, std_error, 2 * (ndtr(lower) if degrees is None else stdtr(degrees, lower))
