"""The reasons to doubt an evaluation that are cheap enough to check every time."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ..errors import listing
from ..report.tables import number
from .allowed_values import allowed_range
from .doubts import WEAK_F, Rows, Setting, doubts, rare_events, relative_bias, suits_jackknife
from .estimates import Estimates
from .problem import Problem

if TYPE_CHECKING:
    from .panels import Panel

# Levels that average fewer rows than this are called thin.
THIN_LEVEL = 30

FIXED_INSTRUMENT = (
    "The instrument never varies within an episode. Later states are then among its effects, so having been "
    "randomised once does not make it valid at later steps, and no statistic can show that it is. Use an "
    "instrument that is drawn afresh at each step, or argue that what moves the state does not also move "
    "rewards; result.sensitivity(delta) shows how much a violation would matter."
)


def count_levels(problem: Problem) -> int:
    """Return the levels in use, or the rank of a formula's instrument: the trace of its projection."""
    count, leverage = problem.engine.source.summary.group_count, np.asarray(problem.engine.leverage.first)
    return round(float(np.nansum(count * leverage)))


def block_ranks(problem: Problem) -> NDArray[np.float64]:
    """Return the rank of each diagonal block of Σ̂."""
    null = np.asarray(problem.engine.model.span.null)
    return np.round(null.shape[1] - np.trace(null, axis1=1, axis2=2))


def _surplus_levels(problem: Problem) -> float:
    ranks = block_ranks(problem)
    return max(count_levels(problem) - float(ranks.sum()), 0) / max(int(np.count_nonzero(ranks)), 1)


def setting_of(estimates: Estimates) -> Setting:
    problem, summary = estimates.problem, estimates.problem.engine.source.summary
    moments = (summary.count, summary.total, summary.ssd)
    any_weak = (np.asarray(estimates.assessment.strength) < WEAK_F).any()
    return Setting(
        instrumented=problem.instrumented,
        jackknife=problem.engine.source.method == "jackknife",
        surplus_levels=_surplus_levels(problem) if any_weak else 0,
        allowed=allowed_range(estimates),
        reward_spread=problem.reward_range[1] - problem.reward_range[0],
        events=rare_events(*moments, problem.reward_range, problem.engine.num_features),
    )


def named(estimates: Estimates, rows: Rows) -> str:
    return listing(estimates.names[row] for row in np.flatnonzero(rows))


def _levels_in_words(problem: Problem) -> str:
    levels = count_levels(problem)
    each = problem.num_rows / levels
    return f"{levels:,} levels" if each >= THIN_LEVEL else f"{levels:,} thin levels ({each:.2g} rows each)"


def _has_robust_set(estimates: Estimates) -> bool:
    quantities = estimates.quantities
    one_step = quantities.discount == 0 or quantities.horizon == 1
    return one_step or (quantities.horizon is None and not estimates.problem.kept_censored)


def _weak(estimates: Estimates, rows: Rows, setting: Setting) -> str:
    strength = np.asarray(estimates.assessment.strength)[rows]
    least = np.floor(10 * strength.min()) / 10
    robust = "result.robust_set() for an interval that stays valid, and " * _has_robust_set(estimates)
    text = (
        f"The instrument is weak for {named(estimates, rows)}: the first-stage F is "
        f"{'as low as ' * (len(strength) > 1)}{least:.1f}, where {WEAK_F:g} or more is wanted. The "
        f"estimate and its interval may be far off. Use {robust}fit.diagnostics() to see where the "
        "instrument is weak."
    )
    if not setting.jackknife and setting.surplus_levels >= 4:
        text += f" It has {_levels_in_words(estimates.problem)}: merge some"
        suited = suits_jackknife(strength, setting.surplus_levels).any()
        text += ', or fit with method="jackknife", which needs less of each.' if suited else "."
    return text


def _biased(estimates: Estimates, rows: Rows) -> str:
    worst = np.abs(relative_bias(estimates.assessment)[rows]).max()
    return (
        f"The instrument has too many levels for its strength: its {_levels_in_words(estimates.problem)} "
        f"bias {named(estimates, rows)} towards the confounded answer, by "
        f"{'up to' if rows.sum() > 1 else 'about'} {worst:,.1f} standard errors. "
        'Fit with method="jackknife", which removes this bias, or merge levels.'
    )


def _few_rows(estimates: Estimates, rows: Rows) -> str:
    problem = estimates.problem
    remedy = "Merge rare states or actions, or share strength through features."
    if (panel := _panel(problem)) is not None:
        remedy = "The bootstrap is no better. Merge rare categories, or use fewer terms."
        if panel.cluster_effects:
            return (
                f"The standard error of {named(estimates, rows)} is probably too small, perhaps many times "
                f"over. With {panel.cluster_effects} the clusters have fixed effects of their own, whose "
                "noise neither clustered errors nor the bootstrap can show. They usually cancel in a "
                "contrast between policies. Otherwise fit with cluster=False, if the effects are all that "
                "rows have in common."
            )
    units = "clusters" if problem.engine.num_clusters else "rows"
    return (
        f"The standard error of {named(estimates, rows)} rests on only a handful of {units}, and is "
        f"probably too small. {remedy}"
    )


def _panel(problem: Problem) -> "Panel | None":
    """Return what is known of a formula's fixed effects. Other fits have none, and must not import pandas."""
    return getattr(problem, "panel", None)


def _impossible(estimates: Estimates, rows: Rows, setting: Setting) -> str:
    assert setting.allowed is not None
    low, high = (number(bound) for bound in setting.allowed)
    return (
        f"The estimate for {named(estimates, rows)} lies outside what the observed rewards allow, which is "
        f"{low} to {high}. The instrument is too weak or not valid, or the features do not fit. Do not use "
        "the number; see result.diagnostics() and fit.diagnostics()."
    )


def concerns(estimates: Estimates) -> list[str]:
    """Return a warning in plain words for each reason that applies."""
    problem, setting = estimates.problem, setting_of(estimates)
    doubted = doubts(estimates.assessment, setting)
    missing = np.isnan(estimates.value)
    # The other statistics describe a ridge's number as if the logs had determined it.
    sound = np.asarray(estimates.assessment.identified)

    found = []
    if missing.any():
        found.append(f"The logs do not determine {named(estimates, missing)}; the result is NaN there.")
    if (rows := ~missing & ~sound).any():
        found.append(
            f"{named(estimates, rows)}: not identified. The number comes from the ridge and not from the "
            "logs, and its interval need not cover the truth."
        )
    if (rows := doubted.weak & sound).any():
        found.append(_weak(estimates, rows, setting))
    if (rows := doubted.biased & sound).any():
        found.append(_biased(estimates, rows))
    if (rows := doubted.few_rows & ~doubted.weak & sound).any():
        found.append(_few_rows(estimates, rows))
    if (rows := doubted.few_events & sound).any():
        found.append(
            f"The reward is the same in all but {setting.events:,.0f} of the rows, which is too few for "
            f"{named(estimates, rows)} to have a reliable interval. Gather more rows, or merge "
            "states or actions."
        )
    if (rows := doubted.impossible & sound).any():
        found.append(_impossible(estimates, rows, setting))
    if problem.instrumented and problem.instrument_fixed:
        found.append(FIXED_INSTRUMENT)
    if problem.instrumented and (panel := _panel(problem)) is not None and panel.nickell_bias:
        found.append(panel.nickell_bias)
    return found
