"""method="auto": the paper's estimator where its first stage is sound, and else the shrunk jackknife."""

from dataclasses import replace

import numpy as np

from ..core.methods.contract import METHODS, Method
from ..core.methods.direct import Direct
from ..core.methods.estimator import choose_method
from ..core.methods.shrunk import SHRUNK, Directions, PlainFit, Shrunk
from ..core.methods.two_stage import TWO_STAGE
from ..errors import InputError
from ..runtime.engine import Engine
from .problem import Problem

AUTO = replace(SHRUNK, name="auto")
# Two-stage needs this F in every direction, and at most this bias in standard errors, at which it covers 94%.
STRONG_F, SOUND_BIAS = 30.0, 0.3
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

    plain, automatic = engine.fitted_by(TWO_STAGE), wanted.name == AUTO.name
    engine, reason = _choose(problem, plain, automatic)
    if not problem.method.instruments_transitions:
        engine = engine.fitted_by(Direct.of(engine.source.method))
    return replace(problem, engine=engine, chosen_since=reason if automatic else None)


def _choose(problem: Problem, plain: Engine, automatic: bool) -> tuple[Engine, str]:
    if problem.nudges and automatic:
        return plain, "the jackknife does not suit randomised nudges"
    instrument, features = plain.source.summary.instrument, plain.source.features
    if automatic and features.covering and instrument.width <= MOST_SIEVE_COLUMNS * features.width:
        return plain, "learned features are damped where they are weak, and few levels are spare"
    estimator = plain.estimator
    summary, features = estimator.for_rewards(estimator.summary), estimator.features
    first = plain.judge(PlainFit.of, summary, features, estimator.ridge)
    if not (most := int(first.canonical.endogenous.sum(axis=1).max())):
        return plain.fitted_by(TWO_STAGE, first.factors), "the instrument determines the features"
    limit = MOST_WORK if summary.discrete else MOST_HELD
    if (size := most * plain.source.summary.num_groups) > limit:
        cause = f"endogenous features × cells come to {size:,}, and the shrunk jackknife takes {limit:,}"
        if not automatic:
            raise InputError(f"The {cause}. Use fewer features.")
        return plain.fitted_by(TWO_STAGE, first.factors), cause
    directions = plain.judge(Directions.of, summary, features, first, most=most)
    if np.sqrt(directions.squared_bias()) > SOUND_BIAS:
        reason = "the instrument has many levels for its strength"
    elif STRONG_F * directions.noise.max() > 1 or not automatic:
        reason = "the instrument is weak in some direction"
    else:
        reason = "the instrument is strong for its number of levels"
        return plain.fitted_by(TWO_STAGE, first.factors, directions.leverage), reason
    shrunk = replace(SHRUNK, most=most, leaves_out_clusters=not directions.by_rows)
    return plain.fitted_by(shrunk, directions, directions.leverage), reason
