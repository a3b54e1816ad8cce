"""The spectral radius of γÂ is one or more, so the fitted process diverges."""

from typing import Any

import numpy as np

from ..core.statistics import stability
from ..problems.cures import either, fewer_coefficients, merge_states
from ..problems.estimates import Estimates
from .contract import Finding, Skipped, check
from .lasting_confounder import direct_transitions


def steadier_transitions(estimates: Estimates, first: str) -> str:
    problem = estimates.problem
    return either(first, merge_states(problem) or fewer_coefficients(problem), direct_transitions(estimates))


def is_unstable(radius: Any) -> Any:
    return radius >= 1 + 1e-9


@check(Estimates, "diagnostics", "spectral_radius")
def unstable_transitions(estimates: Estimates) -> Finding | Skipped:
    if not estimates.quantities.looks_ahead:
        return Finding(spectral_radius=0 * np.abs(estimates.value))
    if len(estimates.quantities.policies[0].shape) == 3:
        return Skipped("policies that change by step have no single transition matrix")
    radius = estimates.worst_over_policies(stability.spectral_radius)
    if not (rows := is_unstable(radius)).any():
        return Finding(spectral_radius=radius)
    return Finding(
        f"The fitted transitions are unstable under {estimates.named(rows)}: errors grow from step to "
        f"step instead of fading. {steadier_transitions(estimates, 'lower the discount')}",
        spectral_radius=radius,
    )
