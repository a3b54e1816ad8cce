"""method="auto": the paper's estimator where its first stage is sound, and else the shrunk jackknife."""

from dataclasses import replace

import numpy as np

from ..core.methods.contract import METHODS, Method
from ..core.methods.direct import Direct
from ..core.methods.estimator import choose_method
from ..core.methods.shrunk import SHRUNK, Directions, Shrunk, canonical_variates
from ..core.methods.two_stage import TWO_STAGE
from ..errors import InputError
from ..runtime.engine import Engine
from .problem import Problem

AUTO = replace(SHRUNK, name="auto")
# Two-stage needs this F in every direction, and at most this bias in standard errors, at which it covers 94%.
STRONG_F, MOST_BIAS = 30.0, 0.3
# Learned features always have weak directions, so they go by the instrument's columns for each feature.
MOST_SIEVE_COLUMNS = 2
# Of endogenous directions × cells. Per-row fits hold a table of that size.
MOST_WORK, MOST_HELD = 2**32, 2**28


def read_method(method: object, transitions: object) -> Method:
    """Return what `method=` and `transitions=` name, for `with_chosen_method` to settle."""
    return choose_method(method, transitions, {AUTO.name: AUTO, **METHODS})


def with_chosen_method(problem: Problem) -> Problem:
    """Settle the estimator from the first stage alone. Neither a reward nor a policy enters into it."""
    engine, wanted = problem.engine, problem.method.with_instrumented_transitions()
    if not isinstance(wanted, Shrunk):
        return problem

    def fitted_by(method: Method, engine: Engine) -> Engine:
        method = replace(method, resampled_by_refitting=False) if engine.source.summary.absorbed else method
        return (
            engine
            if method == engine.source.method
            else replace(engine, source=replace(engine.source, method=method))
        )

    plain, automatic = fitted_by(TWO_STAGE, engine), wanted.name == AUTO.name
    method, reason = _choose(problem, plain, automatic)
    method = method if problem.method.instruments_transitions else Direct.of(method)
    return replace(problem, engine=fitted_by(method, plain), chosen_since=reason if automatic else None)


def _choose(problem: Problem, plain: Engine, automatic: bool) -> tuple[Method, str]:
    if problem.nudges and automatic:
        return TWO_STAGE, "the jackknife does not suit randomised nudges"
    summary, features = plain.estimator.summary, plain.estimator.features
    if automatic and features.covering and summary.instrument.width <= MOST_SIEVE_COLUMNS * features.width:
        return TWO_STAGE, "learned features are damped where they are weak, and few levels are spare"
    canonical = plain.judge(canonical_variates, summary, features)
    if not (most := int(canonical.endogenous.sum(axis=1).max())):
        return TWO_STAGE, "the instrument determines the features"
    limit = MOST_WORK if summary.discrete else MOST_HELD
    if (size := most * plain.source.summary.num_groups) > limit:
        cause = f"endogenous features × cells come to {size:,}, and the shrunk jackknife takes {limit:,}"
        if not automatic:
            raise InputError(f"The {cause}. Use fewer features.")
        return TWO_STAGE, cause
    directions = plain.judge(Directions.of, summary, features, plain.leverage, canonical, most=most)
    shrunk = replace(SHRUNK, most=most, leaves_out_clusters=not directions.by_rows)
    if not automatic:
        return shrunk, ""
    if np.sqrt(directions.squared_bias()) > MOST_BIAS:
        return shrunk, "the instrument has many levels for its strength"
    if STRONG_F * directions.noise.max() > 1:
        return shrunk, "the instrument is weak in some direction"
    return TWO_STAGE, "the instrument is strong for its number of levels"
