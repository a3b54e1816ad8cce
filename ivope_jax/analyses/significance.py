"""Tests of estimates against zero."""

import numpy as np

from ..data.tables.columns import Floats
from ..problems.estimates import Estimates


def p_values(estimates: Estimates) -> Floats:
    """Return for each row one minus the level of the interval that just reaches zero."""
    from scipy.special import ndtr, stdtr

    value, error, freedom = estimates.value, estimates.std_error, estimates.degrees_of_freedom
    with np.errstate(all="ignore"):
        # An exact zero, such as a row less itself, lies in its interval at every level.
        distance = np.where((value == 0) & (error == 0), 0.0, np.abs(value / error))
    return 2 * (ndtr(-distance) if freedom is None else stdtr(freedom, -distance))
