"""The instrument hardly moves the combination of features that an estimate rests on."""

import math

import numpy as np

from ..core.methods.contract import Method
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..problems.cures import either, fewer_coefficients, leave_rows_out, merge_states
from ..problems.estimates import Estimates
from ..problems.problem import Problem
from .contract import Finding, check
from .few_clusters import FEW_CLUSTERS

WEAK_F = 10.0
# Mikusheva and Sun's (2022) cutoff for (F − 1) √(K / 2), above which a jackknife with K instruments is sound.
JACKKNIFE_CUTOFF = 4.14
# Levels that average fewer rows than this are called thin.
THIN_LEVEL = 30
# With iv.randomized, an estimate's F is low whenever actions move the state only a little. The standard error
# then grows to match, and the harm that remains is the bias of spare columns. A few do none. For some more,
# `many_levels` can measure it, unless F is very low. `benchmarks/panel_study.py` has the evidence.
HARMLESS_SPARE_NUDGES = 16
MOST_SPARE_NUDGES = 30
MEASURABLE_F = 3.0


def strong_together(strength: Floats, surplus_levels: float) -> Mask:
    """Say where the levels together suffice for a method that thin levels do not bias."""
    return (strength - 1) * math.sqrt((surplus_levels + 1) / 2) >= JACKKNIFE_CUTOFF


def is_weak(strength: Floats, method: Method, surplus_levels: float) -> Mask:
    return (strength < WEAK_F) & (method.biased_by_thin_levels | ~strong_together(strength, surplus_levels))


def weak_rows(estimates: Estimates) -> Mask:
    strength, problem = np.asarray(estimates.assessment.strength), estimates.problem
    rows = (strength < WEAK_F) & estimates.identified & problem.instrumented
    if not rows.any():
        return rows
    if problem.spare_levels <= MOST_SPARE_NUDGES and _nudge_moves_actions(problem):
        return rows & (strength < MEASURABLE_F) & (problem.spare_levels > HARMLESS_SPARE_NUDGES)
    return rows & is_weak(strength, problem.method, _surplus_levels(problem))


def _nudge_moves_actions(problem: Problem) -> bool:
    return problem.follows_nudges and bool(problem.gross.first_stages.joint.robust >= WEAK_F)


def _surplus_levels(problem: Problem) -> float:
    """Return the instrument's levels beyond the rank of the features, for each block of Σ̂."""
    return problem.spare_levels / max(int(np.count_nonzero(problem.block_ranks)), 1)


def levels_in_words(problem: Problem) -> str:
    levels, each = problem.num_levels, problem.num_rows / problem.num_levels
    return f"{levels:,} levels" if each >= THIN_LEVEL else f"{levels:,} thin levels ({each:.2g} rows each)"


@check(Estimates, "evaluate", "first_stage_f", needs_instrument=True)
def weak_instrument(estimates: Estimates) -> Finding:
    problem, strength, rows = (
        estimates.problem,
        np.asarray(estimates.assessment.strength),
        weak_rows(estimates),
    )
    if not rows.any():
        excused = problem.follows_nudges and (strength < WEAK_F).any()
        return Finding(first_stage_f=strength, remarks=[_STATE_MOVES_LITTLE] if excused else [])
    text = (
        f"The instrument is weak for {estimates.named(rows)}: the first-stage F is "
        f"{'as low as ' * int(rows.sum() > 1)}{np.floor(10 * strength[rows].min()) / 10:.1f}, where "
        f"{WEAK_F:g} or more is wanted. The estimate and its interval may be far off."
        f"{robust_set_advice(problem)} fit.diagnostics() shows where the instrument is weak."
    )
    if _nudge_moves_actions(problem):
        text += " The nudge does move the action, but moves the state too little. "
        text += fewer_nudge_columns(problem)
    elif problem.follows_nudges:
        text += " In some state the nudge hardly moves the action. "
        text += either(merge_states(problem) or fewer_coefficients(problem), "log more rows")
    elif problem.method.biased_by_thin_levels and (surplus := _surplus_levels(problem)) >= 4:
        cure = strong_together(strength[rows], surplus).any() and leave_rows_out(problem)
        text += f" It has {levels_in_words(problem)}: merge some"
        text += f", or {cure}, which needs less of each." if cure else "."
    return Finding(text, first_stage_f=strength)


def robust_set_advice(problem: Problem) -> str:
    """It needs more clusters than moments, of which there may be one for each level and each of two terms."""
    if problem.two_way or not problem.engine.source.summary.instrument.has_gram:
        return ""
    clusters = problem.engine.num_clusters or math.inf
    few = clusters < FEW_CLUSTERS or clusters <= 2 * problem.num_levels
    return f" result.robust_set() allows for a weak instrument{', but may need more clusters' * few}."


def fewer_nudge_columns(problem: Problem) -> str:
    return either(
        "use fewer states" * problem.features.finite, fewer_coefficients(problem), "log more episodes"
    )


_STATE_MOVES_LITTLE = (
    f"The nudge moves the action well, but earlier nudges move the state only a little, so F is below "
    f"{WEAK_F:g}. The standard errors allow for that."
)
