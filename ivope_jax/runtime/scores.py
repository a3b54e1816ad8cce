"""An estimate is a value and its scores: its derivative in the weight of each cluster, or else each cell.

One compiled program gives both for a few terms. Both are linear in the terms, so contrasts, errors and
covariances are sums of what it gave, and compile nothing.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..core.methods.estimator import Estimator
from ..core.model import Model
from ..core.numerics.backend import vmap
from ..core.statistics.assessment import Assessment, influences, judge
from ..core.statistics.leverage import Leverage
from ..core.summaries.summary import Summary
from ..core.uncertainty.influence import Influence, scores
from ..core.uncertainty.starts import StartError
from ..core.values.bellman import Solution
from ..core.values.horizon import Horizon
from ..core.values.quantity import Quantity
from . import programs
from .batched import influences_in_batches, start_scores_in_batches
from .engine import Engine
from .quantities import Quantities

Floats = NDArray[np.float64]
# Each term's solution, and the offset and the slope of its influence function.
Linearised = tuple[Solution, Floats, Floats]

# Scores are held for up to so many terms × cells. Judging a term costs as much again as so many cells.
MOST_SCORED, CELLS_PER_TERM = 2**22, 2**16


def are_few(engine: Engine, quantities: Quantities) -> bool:
    """Say whether the terms are few enough to hold the scores of each, and to judge each on the host."""
    cells = max(engine.source.summary.count.size, engine.score_entries) + CELLS_PER_TERM
    return (
        engine.on_host and int(np.count_nonzero(np.bincount(quantities.terms.ravel()))) * cells <= MOST_SCORED
    )


class Answers(NamedTuple):
    """As in `Assessment`."""

    value: Floats
    std_error: Floats
    identified: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Scored:
    """Some terms cᵀθ, along the first axis of every array. The methods take signed sums of those.

    Attributes:
        terms: Their numbers, in order.
        of_fit: The scores that come of the fit, and of policies that were counted from the logs.
        of_start: Those that come of a start that was counted from the logs, if it was.
    """

    engine: Engine
    terms: NDArray[np.intp]
    solutions: Solution
    of_fit: Floats
    of_start: Floats | None

    @staticmethod
    def of(engine: Engine, quantities: Quantities) -> "Scored":
        """Solve and differentiate each distinct term."""
        starts, each = quantities.logged_starts, quantities.by_term()
        summary, model, horizon = engine.estimator.summary, engine.model, Horizon.exact(each.horizon)

        def reduce(batch: Quantity, found: Linearised) -> tuple[Solution, Array, Array | None]:
            solutions, offsets, slopes = found
            setting = batch, solutions.coefficients, each.discount, horizon
            return (
                jax.tree.map(lambda leaf: leaf[:, 0], solutions),
                programs.on_host(_read_each, summary, offsets, slopes, read=scores),
                programs.on_host(_start_scores, starts, summary, model, *setting) if starts else None,
            )

        estimator = engine.factored(each.discount, each.horizon)
        solutions, of_fit, of_start = engine.map(
            influences, _in_one_shape(engine, each), estimator, then=reduce
        )
        return Scored(engine, each.terms[:, 0], solutions, of_fit, of_start)

    def scores(self, quantities: Quantities) -> Floats:
        of_fit = quantities.added(self.of_fit, self.terms)
        if self.of_start is None:
            return of_fit
        of_start = quantities.added(self.of_start, self.terms)
        return programs.on_host(StartError.joined, quantities.logged_starts, of_start, of_fit)

    def _solutions(self, quantities: Quantities) -> Solution:
        return jax.tree.map(itemgetter(np.searchsorted(self.terms, quantities.terms)), self.solutions)

    def answers(self, quantities: Quantities) -> Answers:
        solutions = self._solutions(quantities)
        missing = np.where(solutions.usable.all(axis=1), 0, np.nan)
        variance = programs.on_host(_variances, self.engine.source.summary, self.scores(quantities))
        return Answers(
            value=(quantities.signs * solutions.estimate).sum(axis=1) + missing,
            std_error=np.sqrt(variance) + missing,
            identified=np.all(solutions.identified, axis=1),
        )

    def assess(self, quantities: Quantities) -> Assessment:
        engine, rows = self.engine, (quantities.signs, self._solutions(quantities), self.scores(quantities))
        return programs.on_host(_judge_each, engine.estimator, engine.model, engine.leverage, *rows)


def _in_one_shape(engine: Engine, quantities: Quantities) -> Quantities:
    """Let policies that follow the logs and those that do not share a program, where that costs little."""
    features = engine.source.features
    if quantities.from_logged or not features.finite or engine.source.follows_theorem(quantities.horizon):
        return quantities
    shape = (*quantities.policies[0].shape, features.policy_shape[1])
    fixed = [np.broadcast_to(0.0, shape)] * len(quantities.policies)
    return replace(quantities, from_logged=fixed) if math.prod(shape) <= CELLS_PER_TERM else quantities


def has_value(engine: Engine, row: Quantities) -> bool:
    return bool(np.isfinite(Scored.of(engine, row).answers(row).value).all())


def influences_by_term(engine: Engine, quantities: Quantities) -> Linearised:
    estimator = engine.factored(quantities.discount, quantities.horizon)
    return engine.map(
        influences, _in_one_shape(engine, quantities.by_term()), estimator, then=lambda _, found: found
    )


def read_influences(
    engine: Engine, quantities: Quantities, read: Callable[[Influence], Array] = scores
) -> Floats:
    """Apply `read`, a module-level core function, to each row's influence function."""
    if not are_few(engine, quantities):
        return influences_in_batches(engine, quantities, read)
    parts = map(quantities.added, influences_by_term(engine, quantities)[1:])
    return np.asarray(programs.on_host(_read_each, engine.estimator.summary, *parts, read=read))


def start_scores(engine: Engine, quantities: Quantities) -> Floats:
    """Return the scores that come of a start that was counted from the logs."""
    if not are_few(engine, quantities):
        return start_scores_in_batches(engine, quantities)
    of_start = Scored.of(engine, quantities).of_start
    assert of_start is not None
    return quantities.added(of_start)


def _read_each(summary: Summary, offsets: Array, slopes: Array, read: Callable[[Influence], Array]) -> Array:
    def of(offset: Array, slope: Array) -> Array:
        return read(Influence(summary=summary, offset=offset, slope=slope))

    return vmap(of)(offsets, slopes)


def _start_scores(
    starts: StartError,
    summary: Summary,
    model: Model,
    batch: Quantity,
    theta: Array,
    discount: Array,
    horizon: Horizon | None,
) -> Array:
    return vmap(partial(starts.scores_in, summary, model, discount=discount, horizon=horizon))(batch, theta)


def _variances(summary: Summary, scores: Array) -> Array:
    return vmap(summary.variance)(scores)


def _judge_each(
    estimator: Estimator, model: Model, leverage: Leverage, signs: Array, solutions: Solution, scores: Array
) -> Assessment:
    variances = _variances(estimator.summary, scores)
    return vmap(lambda *row: judge(estimator, model, leverage, *row))(signs, solutions, variances)
