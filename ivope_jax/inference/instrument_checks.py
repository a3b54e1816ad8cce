"""Runs the core's checks on the instrument, or says why one does not apply."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from ..core import first_stage
from ..core.first_stage import FStatistics
from ..core.hansen import hansen
from ..errors import InputError
from ..logs.to_core import to_summary
from .concerns import count_levels
from .engine import Engine
from .finite import FiniteProblem
from .problem import Names, Problem

# Limits on the moments of a J test whose variance is a dense matrix, and on the work of adding that up.
MOST_MOMENTS = 2048
MOST_WORK = 2e11
MOST_SET_ASIDE = 0.2


class NotApplicable(Exception):
    """A check cannot be made. The message says why."""


def run(engine: Engine, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a core function in float64, and return NumPy."""
    with jax.enable_x64(True):
        return engine.fetch(function(*arguments))


def _unknown(*shape: int) -> FStatistics:
    missing: Any = np.full(shape, np.nan)
    return FStatistics(classical=missing, robust=missing)


@dataclass(frozen=True)
class Strength:
    """The F of each named state or endogenous feature, and of all features jointly."""

    names: Names = ()
    each: FStatistics = field(default_factory=lambda: _unknown(0))
    joint: FStatistics = field(default_factory=_unknown)
    skipped: dict[str, str] = field(default_factory=dict)


def _by_state(problem: FiniteProblem) -> FStatistics:
    engine = problem.engine
    summary: Any = engine.estimator.summary
    if not summary.crossed:
        summary = to_summary(replace(problem.cells, crossed=True, next_state=None), None)
    return run(engine, first_stage.by_state, summary, engine.estimator.features)


def _finite_strength(problem: FiniteProblem) -> Strength:
    engine, states, skipped = problem.engine, problem.cells.states, {}
    try:
        each = _by_state(problem)
    except InputError:
        each = _unknown(len(states))
        skipped["first_stage_f"] = "the table of levels by states and actions would be too large"
    if engine.source.summary.num_blocks(problem.features) > 1 or (len(states) == 1 and not skipped):
        # Σ̂ is block diagonal, so the weakest combination of all lies within one state.
        joint = jax.tree.map(np.fmin.reduce, each)
    else:
        estimator = engine.estimator
        joint, _ = run(engine, first_stage.by_features, estimator.summary, estimator.features, False)
    return Strength(states, each, joint, skipped)


def strength(problem: Problem) -> Strength:
    if isinstance(problem, FiniteProblem):
        return _finite_strength(problem)
    estimator = problem.engine.estimator
    joint, each = run(problem.engine, first_stage.by_features, estimator.summary, estimator.features, True)
    endogenous = np.flatnonzero(~np.isinf(each.classical))
    names = tuple(problem.feature_names[column] for column in endogenous)
    return Strength(names, jax.tree.map(lambda values: values[endogenous], each), joint)


@dataclass(frozen=True)
class JTest:
    statistic: float = math.nan
    degrees_of_freedom: int = 0
    p_value: float = math.nan
    set_aside: int = 0


def _require_clusters(clusters: int | None, restrictions: int) -> None:
    if clusters is not None and clusters < 2 * (restrictions + 1):
        raise NotApplicable(f"{clusters:,} clusters are too few to test {restrictions:,} restrictions")


def j_test(problem: Problem, rank: int) -> JTest:
    """Return Hansen's test, given the rank of Σ̂."""
    from scipy.special import betaincc, chdtrc

    engine, levels = problem.engine, count_levels(problem)
    summary: Any = engine.source.summary
    clusters = engine.num_clusters
    if levels <= rank:
        raise NotApplicable("the instrument exactly identifies the features, which leaves nothing to test")
    _require_clusters(clusters, levels - rank)
    finite = isinstance(problem, FiniteProblem)
    moments = summary.num_levels if finite else summary.basis.shape[1]
    if (clusters or not finite) and (moments > MOST_MOMENTS or (clusters or 0) * moments**2 > MOST_WORK):
        raise NotApplicable(f"the covariance of the instrument's {moments:,} moments would be too large")

    test = run(engine, hansen, engine.estimator.summary, engine.estimator.features)
    statistic, freedom, set_aside = float(test.statistic), int(test.degrees_of_freedom), int(test.set_aside)
    if set_aside > MOST_SET_ASIDE * levels or freedom < 1:
        raise NotApplicable(f"{set_aside:,} of the {levels:,} levels {silent_levels(problem)}")
    if math.isnan(statistic):
        raise NotApplicable("the covariance of the instrument's moments is singular")
    if clusters is None:
        return JTest(statistic, freedom, float(chdtrc(freedom, statistic)), set_aside)
    # The statistic cannot exceed the number of clusters, so χ² would reject too seldom.
    p_value = betaincc(freedom / 2, (clusters - freedom) / 2, min(statistic / clusters, 1))
    return JTest(statistic, freedom, float(p_value), set_aside)


def silent_levels(problem: Problem) -> str:
    """Say what the levels that the J test sets aside have in common."""
    one = "lie within one cluster" if problem.engine.num_clusters else "have one row"
    return f"{one}, or have rewards that never vary, and so show nothing of their noise"
