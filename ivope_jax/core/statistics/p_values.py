"""The law of a sum's squared length, in units of its own variance."""

import jax.scipy.special
from jax import Array

from ..numerics.backend import on_host, xp
from ..numerics.records import record


@record
class Test:
    """The result of `hansen_test` or `anderson_rubin_test`. A pytree, which is NaN if there is no test.

    Attributes:
        statistic: In large logs it is χ², if the hypothesis holds.
        degrees_of_freedom: Those of that law.
        p_value: It allows for the number of any clusters.
    """

    statistic: Array
    degrees_of_freedom: Array
    p_value: Array


def p_value(statistic: Array, freedom: Array, units: Array | None) -> Array:
    """Return the upper tail of χ² or, if the variance is a sum over so many units, of Hotelling's law.

    The variance is not centred, so the statistic cannot exceed the units, and χ² would reject too seldom.
    """
    special = jax.scipy.special
    if on_host():
        from scipy import special  # type: ignore[no-redef]
    if units is None:
        return special.gammaincc(freedom / 2, xp.maximum(statistic, 0) / 2)
    return special.betainc((units - freedom) / 2, freedom / 2, xp.clip(1 - statistic / units, 0, 1))
