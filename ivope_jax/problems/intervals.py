"""Intervals and p-values that allow for the shape of an estimate's scores g, over G clusters or rows.

    skewness = Σg³ / (Σg²)^1.5        degrees of freedom = min(G − 1, 2 / (Σg⁴ / (Σg²)² − 1/G))

An interval takes t on those degrees of freedom. The side that the skewness points to gains a further
|skewness| (2z² + 1) / 6 standard errors, the first term of the Edgeworth series. The other side keeps its length,
since in a contrast the skewness that shows is often that of one side alone.
"""

from typing import NamedTuple

import numpy as np

from ..data.tables.columns import Floats


class SamplingLaw(NamedTuple):
    """Each row's entries. `scale` is the standard error, raised for any noise that its residuals hide."""

    value: Floats
    scale: Floats
    skewness: Floats
    degrees_of_freedom: Floats

    @staticmethod
    def of(
        value: Floats, scale: Floats, skewness: Floats, fourth_powers: Floats, units: float
    ) -> "SamplingLaw":
        """`fourth_powers` is Σg⁴ / (Σg²)²."""
        most = max(units - 1, 1)
        return SamplingLaw(value, scale, skewness, 2 / np.fmax(fourth_powers - 1 / units, 2 / most))

    def interval(self, tail: float) -> Floats:
        """Return the (low, high) that each leave this chance beyond them."""
        from scipy.special import ndtri, stdtrit

        multiple = -stdtrit(self.degrees_of_freedom, tail)[:, None]
        further = np.maximum(np.outer(self.skewness, [-1, 1]), 0) * _edgeworth(ndtri(tail))
        return np.asarray(self.value[:, None] + self.scale[:, None] * (multiple + further) * [-1, 1])

    def p_value(self) -> Floats:
        """Return one minus the level of the interval that just reaches zero."""
        from scipy.special import ndtri, stdtr

        with np.errstate(all="ignore"):
            # An exact zero, such as a row less itself, lies in its interval at every level.
            distance = np.where((self.value == 0) & (self.scale == 0), 0.0, np.abs(self.value / self.scale))
        towards_zero = -np.sign(self.value) * self.skewness
        rows = np.flatnonzero((towards_zero > 0) & np.isfinite(distance))
        low, high, freedom = 0 * distance[rows], distance[rows], self.degrees_of_freedom[rows]
        for _ in range(55):
            middle = (low + high) / 2
            normal = np.minimum(-ndtri(stdtr(freedom, -middle)), middle)
            short = middle + towards_zero[rows] * _edgeworth(normal) < distance[rows]
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        distance[rows] = low
        return np.asarray(2 * stdtr(self.degrees_of_freedom, -distance))


def _edgeworth(normal_quantile: Floats) -> Floats:
    return (2 * normal_quantile**2 + 1) / 6
