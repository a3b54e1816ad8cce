"""Intervals and p-values that allow for the shape of an estimate's scores g, over G clusters or rows.

    skewness = Σg³ / (Σg²)^1.5        degrees of freedom = min(G − 1, 2 / (Σg⁴ / (Σg²)² − 1/G))

An interval takes t on those degrees of freedom. The side that the skewness points to gains a further
|skewness| (2z² + 1) / 6 standard errors, the first term of the Edgeworth series. The other side keeps its
length, since in a contrast the skewness that shows is often that of one side alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..data.rows.weights import ratio
from ..data.tables.columns import Floats


@dataclass(frozen=True, eq=False)
class SamplingLaw:
    """Each row's entries.

    Attributes:
        scale: The standard error, raised for any noise that the residuals hide.
        one_event: How far down and how far up one more of some `rare_events` could move the estimate.
    """

    value: Floats
    scale: Floats
    skewness: Floats
    degrees_of_freedom: Floats
    one_event: Floats

    @staticmethod
    def of(
        value: Floats, scale: Floats, powers: Floats, units: Floats | float, one_event: Floats
    ) -> "SamplingLaw":
        """`powers` are the `score_powers` of so many units."""
        freedom = 2 / np.fmax(powers[1] - 1 / units, 2 / np.maximum(units - 1, 1))
        return SamplingLaw(value, scale, powers[0], freedom, one_event)

    def interval(self, tail: float) -> Floats:
        """Return the (low, high) that each leave this chance beyond them."""
        from scipy.special import ndtri, stdtrit

        multiple = -stdtrit(self.degrees_of_freedom, tail)[:, None]
        further = np.maximum(np.outer(self.skewness, [-1, 1]), 0) * _edgeworth(ndtri(tail))
        reach = np.maximum(self.scale[:, None] * (multiple + further), -np.log(tail) * self.one_event)
        return np.asarray(self.value[:, None] + reach * [-1, 1])

    def p_value(self) -> Floats:
        """Return one minus the level of the interval that just reaches zero."""
        from scipy.special import ndtri, stdtr

        with np.errstate(all="ignore"):
            # An exact zero, such as a row less itself, lies in its interval at every level.
            distance = np.where((self.value == 0) & (self.scale == 0), 0.0, np.abs(self.value / self.scale))
            events = np.abs(self.value) / np.where(self.value > 0, *self.one_event.T)
        towards_zero = -np.sign(self.value) * self.skewness
        rows = np.flatnonzero((towards_zero > 0) & np.isfinite(distance))
        low, high, freedom = 0 * distance[rows], distance[rows], self.degrees_of_freedom[rows]
        for _ in range(55):
            middle = (low + high) / 2
            normal = np.minimum(-ndtri(stdtr(freedom, -middle)), middle)
            short = middle + towards_zero[rows] * _edgeworth(normal) < distance[rows]
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        distance[rows] = low
        tail = np.maximum(stdtr(self.degrees_of_freedom, -distance), np.exp(-np.nan_to_num(events)))
        return np.asarray(np.minimum(2 * tail, 1))


@dataclass(frozen=True, eq=False)
class FiellerLaw(SamplingLaw):
    """That of a ratio, whose scale at a distance d from the estimate is √(s² − 2dρsv + d²v²).

    Attributes:
        spread: v, the standard error of the denominator over itself.
        correlation: ρ, that of its relative error with the ratio's.
    """

    spread: Floats
    correlation: Floats

    def interval(self, tail: float) -> Floats:
        # Each end solves d² = m² × the squared scale at d, where ms is the reach of the usual interval.
        reach = super().interval(tail) - self.value[:, None]
        moved = ratio(reach, self.scale[:, None]) * self.spread[:, None]
        along = self.correlation[:, None] * moved
        with np.errstate(all="ignore"):
            ends = self.value[:, None] + reach / (along + np.sqrt(along**2 + 1 - moved**2))
        return np.where((np.abs(moved) >= 1).any(axis=1, keepdims=True), [-np.inf, np.inf], ends)

    def p_value(self) -> Floats:
        moved = self.value * self.spread
        scale = np.sqrt(np.maximum(self.scale**2 + 2 * self.correlation * self.scale * moved + moved**2, 0))
        one_event = self.one_event * np.where(self.scale > 0, ratio(scale, self.scale), 1)[:, None]
        at_zero = SamplingLaw.p_value(replace(self, scale=scale, one_event=one_event))
        # The interval is the whole line until it is bounded on both sides.
        events = ratio(self.one_event * self.spread[:, None], self.scale[:, None])
        signs = (np.full(len(scale), x) for x in (-1.0, 1.0))
        bounded = [
            SamplingLaw(x, self.spread, self.skewness, self.degrees_of_freedom, events).p_value()
            for x in signs
        ]
        return np.asarray(np.max([at_zero, *bounded], axis=0))


def _edgeworth(normal_quantile: Floats) -> Floats:
    return (2 * normal_quantile**2 + 1) / 6
