"""Whether the instrument is strong enough, for its number of levels, for a fit and for each estimate."""

import math

import numpy as np

from ..core.methods.contract import Method
from ..core.methods.jackknife.absorbed import AbsorbedJackknife, noise_of_levels
from ..core.methods.shrunk import Shrunk
from ..core.statistics.assessment import Assessment
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..errors import listing
from ..problems.cures import either, fewer_coefficients, leave_rows_out, merge_states
from ..problems.estimates import Estimates
from ..problems.model_estimates import ModelEstimates
from ..problems.problem import Problem
from ..report.tables import number
from .contract import Finding, Skipped, check
from .rows import FEW_CLUSTERS

WEAK_F = 10.0
# Mikusheva and Sun's (2022) cutoff for (F − 1) √(K / 2), above which a jackknife with K instruments is sound.
JACKKNIFE_CUTOFF = 4.14
# Levels that average fewer rows than this are called thin.
THIN_LEVEL = 30
# With iv.randomized, an estimate's F is low whenever actions move the state only a little. The standard error
# then grows to match, and the harm that remains is the bias of spare columns. A few do none. For some more,
# `many_levels` can measure it, unless F is very low.
HARMLESS_SPARE_NUDGES = 16
MOST_SPARE_NUDGES = 30
MEASURABLE_F = 3.0


def strong_together(strength: Floats, surplus_levels: float) -> Mask:
    """Say where the levels together suffice for a method that thin levels do not bias."""
    return (strength - 1) * math.sqrt((surplus_levels + 1) / 2) >= JACKKNIFE_CUTOFF


def is_weak(strength: Floats, method: Method, surplus_levels: float) -> Mask:
    return (strength < WEAK_F) & (method.biased_by_thin_levels | ~strong_together(strength, surplus_levels))


def weak_rows(estimates: ModelEstimates) -> Mask:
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


def weakness_in_words(estimates: Estimates, strength: Floats, rows: Mask) -> str:
    return (
        f"The instrument is weak for {estimates.named(rows)}: the first-stage F is "
        f"{'as low as ' * int(rows.sum() > 1)}{np.floor(10 * strength[rows].min()) / 10:.1f}, where "
        f"{WEAK_F:g} or more is wanted."
    )


def levels_in_words(problem: Problem) -> str:
    levels, each = problem.num_levels, problem.num_rows / problem.num_levels
    return f"{levels:,} levels" if each >= THIN_LEVEL else f"{levels:,} thin levels ({each:.2g} rows each)"


@check(ModelEstimates, "evaluate", "first_stage_f", needs_instrument=True)
def weak_instrument(estimates: ModelEstimates) -> Finding:
    """The instrument hardly moves the combination of features that an estimate rests on."""
    problem, strength, rows = (
        estimates.problem,
        np.asarray(estimates.assessment.strength),
        weak_rows(estimates),
    )
    if not rows.any():
        excused = problem.follows_nudges and (strength < WEAK_F).any()
        return Finding(first_stage_f=strength, remarks=[_STATE_MOVES_LITTLE] if excused else [])
    harm = "The estimate and its interval may be far off."
    if isinstance(problem.method.with_instrumented_transitions(), Shrunk):
        harm = (
            "The estimate leans towards the confounded answer, and its widened interval is only approximate."
        )
    text = (
        f"{weakness_in_words(estimates, strength, rows)} {harm}"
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
    return either(fewer_coefficients(problem), "log more episodes")


_STATE_MOVES_LITTLE = (
    f"The nudge moves the action well, but earlier nudges move the state only a little, so F is below "
    f"{WEAK_F:g}. The standard errors allow for that."
)


# In standard errors.
MOST_BIAS = 0.5


def relative_bias(assessment: Assessment) -> Floats:
    """Return the many-instrument bias in standard errors."""
    value, error, bias = (np.asarray(x) for x in (assessment.value, assessment.std_error, assessment.bias))
    # Without noise, bias and standard error are both round-off.
    real = np.isfinite(assessment.strength) & (error > 1e-10 * np.abs(value))
    return np.divide(bias, error, out=0 * value, where=real)


def is_biased(assessment: Assessment, method: Method) -> Mask:
    return method.biased_by_thin_levels & (np.abs(relative_bias(assessment)) > MOST_BIAS)


@check(ModelEstimates, "evaluate", "relative_bias", needs_instrument=True)
def many_levels(estimates: ModelEstimates) -> Finding | Skipped:
    """Many levels for the instrument's strength pull an estimate towards the confounded answer."""
    problem, bias = estimates.problem, relative_bias(estimates.assessment)
    if not problem.method.biased_by_thin_levels:
        return Skipped(f"the {problem.method.with_instrumented_transitions().label} removes it")
    rows = is_biased(estimates.assessment, problem.method) & estimates.identified
    rows &= problem.spare_levels > 0 or not problem.features.covering
    if problem.follows_nudges and problem.spare_levels <= HARMLESS_SPARE_NUDGES:
        # A low F makes the measure noisy, and these intervals are sound.
        rows &= np.asarray(estimates.assessment.strength) >= WEAK_F
    if not rows.any():
        return Finding(relative_bias=bias)
    cause = f"The instrument has too many levels for its strength: its {levels_in_words(problem)}"
    if problem.follows_nudges:
        cause = f"The nudges move the state too little for so many states: {problem.num_levels:,} columns"
    cure = (
        fewer_nudge_columns(problem)
        if problem.follows_nudges
        else either(leave_rows_out(problem), "merge levels")
    )
    return Finding(
        f"{cause} bias {estimates.named(rows)} towards the confounded answer, by "
        f"{'up to' if rows.sum() > 1 else 'about'} {np.abs(bias[rows]).max():,.1f} standard errors. {cure}",
        relative_bias=bias,
    )


# With no more spare levels than this, rows that share a cluster and a level do little harm.
HARMLESS_SPARE_LEVELS = 4
# The variance that a variable's level may add, as a share of what it would be without.
MOST_ADDED_VARIANCE = 1.0


@check(Problem, "evaluate", needs_instrument=True)
def single_rows_left_out(problem: Problem) -> Finding:
    """A jackknife that cannot leave out whole clusters knows of no smaller unit than the row."""
    method = problem.method
    if method.biased_by_thin_levels or method.leaves_out_clusters or not problem.engine.num_clusters:
        return Finding()
    if problem.spare_levels <= HARMLESS_SPARE_LEVELS:
        return Finding()
    cause, cure = "The clusters hold whole levels of the instrument, so", "Cluster by that unit alone"
    if isinstance(method.with_instrumented_transitions(), AbsorbedJackknife):
        cause, cure = "With absorb=,", 'Fit with method="auto", clustered by that unit'
    return Finding(
        f"{cause} the jackknife leaves out one row at a time. If several rows share both a level and a "
        "confounder, as one person's cases before one judge do, much of the two-stage bias remains. "
        f"{cure}, or keep one row for each."
    )


@check(Problem, "evaluate", needs_instrument=True)
def absorbed_jackknife(problem: Problem) -> Finding:
    """Beside absorbed effects the jackknife takes the variables as logged."""
    engine, warnings = problem.engine, []
    if not isinstance(problem.method.with_instrumented_transitions(), AbsorbedJackknife):
        return Finding()
    added = engine.run(noise_of_levels, engine.estimator.summary, engine.estimator.features)
    names = np.array(["the reward", None, *map(repr, problem.feature_map.names)], object)[
        added > MOST_ADDED_VARIANCE
    ]
    if len(names):
        warnings.append(
            f"With absorb=, the jackknife takes {' and '.join(names[:3])} as logged, so a level far from "
            "zero or large effects add noise, here more than all the rest. Subtract a typical value from "
            "that column, or a prediction that does not use the action or the instrument."
        )
    return Finding(*warnings)


@check(Problem, "diagnostics", "first_stage_f", "joint_f", needs_instrument=True)
def first_stage(problem: Problem) -> Finding:
    """Where the instrument is weak, whatever the policy: by state or by feature, and jointly."""
    found = problem.first_stages
    each, joint, finite = np.asarray(found.each.robust), float(found.joint.robust), problem.features.finite
    weak = [found.names[row] for row in np.argsort(each, kind="stable") if each[row] < WEAK_F]
    skipped = {"first_stage_f": found.skipped} if found.skipped else {}
    if np.isinf(joint):
        skipped["joint_f"] = "the instrument determines the features, and so corrects no confounding"
    elif np.isnan(joint):
        one_row = problem.num_levels >= problem.num_rows
        skipped["joint_f"] = "every level has one row" if one_row else "no state shows a choice of action"

    warnings, remarks = [], []
    if finite and not found.skipped and np.isnan(each).any():
        remarks.append("–: the state has too few rows, or they show no choice between actions.")
    if finite and np.isinf(each).any():
        remarks.append("inf: the instrument determines the action there, so it corrects nothing.")
    if problem.follows_nudges:
        remarks.append("These F are for today's nudge, given the state. evaluate judges the earlier nudges.")
    follow_up = f"evaluate warns of each value that depends on this.{robust_set_advice(problem)}"
    if weak and finite and not problem.features.tabular and joint >= WEAK_F:
        remarks.append("Some states are weak alone, but they share features, and the joint F is strong.")
    elif weak:
        where = (
            ""
            if weak == [None]
            else f" {'in' if finite else 'for'} {problem.feature_map.first_stage_unit} {listing(weak)}"
        )
        warnings.append(f"The instrument is weak{where}: F is below {WEAK_F:g}. {follow_up}")
    elif joint < WEAK_F:
        warnings.append(
            f"The joint F is only {number(joint)}: the instrument moves some features together, and can "
            f"hardly tell their effects apart. {follow_up}"
        )
    return Finding(
        *warnings,
        skipped=skipped,
        remarks=remarks,
        names=np.fromiter(found.names, object),
        first_stage_f=each,
        classical_f=found.each.classical,
        joint_f=joint,
        classical_joint_f=float(found.joint.classical),
    )


MOST_THIN_SHARE = 0.5
MOST_LEVELS_PER_FEATURE = 1.5


@check(Problem, "diagnostics", "thin_share", needs_instrument=True)
def thin_levels(problem: Problem) -> Finding:
    """Most rows lie in instrument levels that have few rows, and there are many more levels than features."""
    count, leverage = problem.engine.source.summary.group_count, np.asarray(problem.engine.leverage.first)
    share = float((count * (leverage > 1 / (THIN_LEVEL - 0.5))).sum() / count.sum())
    many = share > MOST_THIN_SHARE and problem.num_levels > MOST_LEVELS_PER_FEATURE * problem.rank
    if (
        not many
        or not problem.method.biased_by_thin_levels
        or (problem.chosen_since and not problem.nudges)
        or np.isinf(first_stage(problem).statistics["joint_f"])
    ):
        return Finding(thin_share=share)
    where = "weight is in levels worth" if problem.weighted else "rows are in levels of"
    return Finding(
        f"The instrument has many thin levels: {share:.0%} of the {where} fewer than "
        f"{THIN_LEVEL} rows. That pulls estimates towards the confounded answer, while their standard "
        f"errors stay small. {either(leave_rows_out(problem), 'merge levels')}",
        thin_share=share,
    )
