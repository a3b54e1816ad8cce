"""How far an estimate can be moved by reweighting the logs.

Give row or cluster i the weight 1 + δᵢ. The least Σδᵢ² that brings some moments to zero is their
Anderson-Rubin statistic gᵀΩ⁻¹g. So a just-identified estimate ranges over its Anderson-Rubin set as δ ranges
over a ball. That needs no Ω and no coefficients for each step, only the influence function of each refit.

The rows of a cell matter only through their count and total. So for independent rows δ has two entries for
each cell: for a part that is constant within it, and for one that is proportional to the rewards' deviations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from ...core.numerics.arithmetic import divide, safe_sqrt
from ...core.summaries.summary import Summary
from ...data.tables.columns import Floats
from ...runtime import programs
from ...runtime.engine import Engine
from ...runtime.quantities import Quantities
from ...runtime.scores import influences_by_term

MOST_STEPS = 60
# A search has converged when the tangent plane promises no more than this share of the gain so far.
PRECISION = 1e-3
# A gain of so many times that of the first tangent plane is taken for a pole.
RUNAWAY = 300


@dataclass(frozen=True)
class Refit:
    """The estimate under one δ, which is NaN if there is none, and its gradient in δ."""

    delta: Floats
    value: float
    gradient: Floats
    round_off: float

    @staticmethod
    def at(delta: Floats, engine: Engine, row: Quantities) -> "Refit":
        logged = engine.source.summary
        logs = programs.on_host(_reweighted, logged, delta)
        moved = replace(engine, source=replace(engine.source, summary=logs)) if delta.any() else engine
        solutions, *parts = influences_by_term(moved, row)
        value = row.added(np.where(solutions.usable, solutions.estimate, np.nan)).item()
        gradient = programs.on_host(_gradient, logged, logs, delta, *(row.added(part)[0] for part in parts))
        return Refit(delta, value, gradient, 1e-11 * np.abs(solutions.estimate).sum())

    def promise(self, side: int, radius: float) -> float:
        """Return the most that its tangent plane gains within the ball."""
        return float(radius * np.linalg.norm(self.gradient) - side * np.vdot(self.gradient, self.delta))


def weight_at(delta: Floats | Array) -> tuple[Floats, Floats]:
    """Return 1 + δ and its slope, bent smoothly below ¼ so that no cell empties and loses identification."""
    bent = -1 / (16 * np.minimum(delta, -0.75) + 8)
    return np.where(delta > -0.75, 1 + delta, bent), 16 * bent**2


def _reweighted(summary: Any, delta: Any) -> Summary:
    if summary.cluster is not None:
        return summary.rescaled(weight_at(delta)[0][summary.cluster])
    return summary.perturbed(weight_at(divide(delta[0], safe_sqrt(summary.effective_rows)))[0], delta[1])


def _gradient(logged: Any, logs: Summary, delta: Any, offset: Floats, slope: Floats) -> Floats:
    """Carry the influence function on the `_reweighted` logs back to δ."""
    if logged.cluster is not None:
        return weight_at(delta)[1] * logged.by_cluster(logged.count * offset) / logs.num_rows
    per_row = divide(1, safe_sqrt(logged.effective_rows))
    by_weight = logged.count * logged.shifted(offset + slope * (logged.mean - logs.mean), slope)
    parts = weight_at(delta[0] * per_row)[1] * per_row * by_weight, slope * safe_sqrt(logged.squared.ssd)
    return np.stack(parts) / logs.num_rows


def model_range(engine: Engine, row: Quantities, radius: float) -> tuple[float, float] | None:
    """Return the `estimate_range` of a row that comes from the fitted model."""
    summary = engine.source.summary
    zero = np.zeros((2, *summary.count.shape) if summary.cluster is None else summary.num_clusters)
    return estimate_range(partial(Refit.at, engine=engine, row=row), zero, radius)


def estimate_range(
    refit: Callable[[Floats], Refit], zero: Floats, radius: float
) -> tuple[float, float] | None:
    """Return the least and the greatest estimate over ‖δ‖ ≤ radius, found by Frank-Wolfe steps.

    There are none if either search ran away, met logs that give no answer, or did not converge.
    """
    logged = refit(zero)

    def end(side: int) -> float:
        best, stride = logged, 1.0
        for _ in range(MOST_STEPS):
            gain, promise = side * (best.value - logged.value), best.promise(side, radius)
            if not gain <= RUNAWAY * logged.promise(side, radius) + best.round_off:
                break
            if promise <= PRECISION * gain + best.round_off:
                return best.value + side * promise
            towards = side * radius * best.gradient / np.linalg.norm(best.gradient)
            trial = refit(best.delta + stride * (towards - best.delta))
            if side * trial.value <= side * best.value:
                stride /= 3
            else:  # So is a NaN, which stops the search.
                best, stride = trial, min(1.5 * stride, 1)
        return math.inf

    return (low, high) if math.isfinite(low := end(-1)) and math.isfinite(high := end(1)) else None
