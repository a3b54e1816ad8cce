"""Fixed effects for short episodes, beside a moving state in the instrument."""

import math

from ..errors import listing
from ..problems.problem import Problem
from .contract import Finding, check

# With G effects and n rows, the bias of an autoregression is G / √n × √((1 + ρ) / (1 − ρ)) standard errors.
# This bound on G / √n keeps it under a half for a persistence ρ of up to 0.6.
MOST_EFFECTS_PER_ROOT_ROW = 0.25


@check(Problem, "evaluate")
def nickell_bias(problem: Problem) -> Finding:
    if not (problem.instrumented and (effects := problem.feature_map.fixed_effects)):
        return Finding()
    steps = effects.steps
    if not (found := effects.of_episodes(more_than=MOST_EFFECTS_PER_ROOT_ROW * math.sqrt(steps))):
        return Finding()
    term, groups, moving = found
    return Finding(
        f"instrument= has {listing(moving)}, which moves from step to step, beside the fixed effects "
        f"{term}, with only {steps / groups:,.0f} rows each. An effect fitted to so "
        "few steps takes in the shocks that moved the state, so estimates may be off by several "
        "standard errors, or have the wrong sign (Nickell bias). More groups do not help. Drop the "
        "fixed effects if the groups are alike, or replace the moving state in instrument= by lag() "
        "of the instrument proper."
    )
