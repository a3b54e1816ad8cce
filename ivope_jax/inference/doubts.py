"""The rules by which an estimate is doubted. `benchmarks/warnings_study.py` calibrates them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.assessment import Assessment
from .allowed_values import Range

Rows = NDArray[np.bool_]

WEAK_F = 10.0
MOST_BIAS = 0.5
MOST_OWN_FIT = 1 / 7
# Mikusheva and Sun's (2022) cutoff for (F − 1) √(K / 2), above which a jackknife with K instruments is sound.
JACKKNIFE_CUTOFF = 4.14
FEW_EVENTS = 10
FEW_EVENTS_PER_FEATURE = 5


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the rules need to know beyond each estimate's own numbers.

    Attributes:
        surplus_levels: The instrument's levels beyond the number of features, per block of Σ̂.
        allowed: The range that the estimates must lie in; None if they are not values.
        reward_spread: The greatest reward less the least.
        events: The result of `rare_events`.
    """

    instrumented: bool = True
    jackknife: bool = False
    surplus_levels: float
    allowed: Range | None
    reward_spread: float
    events: float


@dataclass(frozen=True)
class Doubts:
    """For each reason, the estimates that it applies to. None applies to an estimate that is NaN."""

    weak: Rows
    biased: Rows
    few_rows: Rows
    few_events: Rows
    impossible: Rows

    @property
    def any(self) -> Rows:
        return self.weak | self.biased | self.few_rows | self.few_events | self.impossible


def rare_events(count: Any, total: Any, ssd: Any, reward_range: Range, num_features: int) -> float:
    """Count the rarer of two reward values in these cells; infinite if it is not rare or there are more."""
    (low, high), rows = reward_range, float(count.sum())
    if low == high:
        # A constant cost per step is a design, but no reward at all is an event that has yet to happen.
        return 0 if low == 0 else math.inf
    highs = (float(total.sum()) - low * rows) / (high - low)
    events = round(min(highs, rows - highs))
    if events >= FEW_EVENTS_PER_FEATURE * num_features:
        return math.inf
    # Σ (r − low)(high − r) vanishes only if every reward is one or the other.
    mean = total / np.where(count > 0, count, 1)
    between = (count * (mean - low) * (high - mean) - ssd).sum()
    return events if between <= 1e-6 * events * (high - low) ** 2 else math.inf


def suits_jackknife(strength: NDArray[np.float64], surplus_levels: float) -> Rows:
    """Say where the levels together are strong enough for the jackknife, however weak each one is."""
    return (strength - 1) * math.sqrt((surplus_levels + 1) / 2) >= JACKKNIFE_CUTOFF


def relative_bias(assessment: Assessment) -> NDArray[np.float64]:
    """Return the many-instrument bias in standard errors."""
    value, error, bias = (np.asarray(x) for x in (assessment.value, assessment.std_error, assessment.bias))
    # Without noise, bias and standard error are both round-off.
    real = np.isfinite(assessment.strength) & (error > 1e-10 * np.abs(value))
    return np.divide(bias, error, out=0 * value, where=real)


def doubts(assessment: Assessment, setting: Setting) -> Doubts:
    value, error, strength = (
        np.asarray(x) for x in (assessment.value, assessment.std_error, assessment.strength)
    )
    weak = setting.instrumented & (strength < WEAK_F)
    biased = setting.instrumented & (np.abs(relative_bias(assessment)) > MOST_BIAS)
    if setting.jackknife:
        weak &= ~suits_jackknife(strength, setting.surplus_levels)
        biased &= False

    low, high = setting.allowed or (-math.inf, math.inf)
    excess = np.maximum(low - value, value - high)
    # Noise may carry a sound estimate a little past a bound that the truth is close to.
    width = high - low if math.isfinite(high - low) else setting.reward_spread
    tolerated = np.minimum(3 * error, 0.05 * width) + 1e-8 * (np.abs(value) + width)
    # A rate that rests on k events lies √k standard errors from zero.
    near_bound = -excess <= math.sqrt(FEW_EVENTS) * error + 1e-8 * width
    return Doubts(
        weak=weak,
        biased=biased,
        few_rows=np.asarray(assessment.own_fit) > MOST_OWN_FIT,
        few_events=(np.isfinite(value) & (setting.events < FEW_EVENTS))
        | (near_bound & (setting.events < math.inf)),
        impossible=excess > tolerated,
    )
