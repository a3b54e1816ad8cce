"""Negative fitted transition probabilities magnify errors more than any true process could."""

from ..core.statistics import stability
from ..problems.estimates import Estimates
from .contract import Finding, check
from .unstable_transitions import is_unstable, steadier_transitions, unstable_transitions

MOST_AMPLIFICATION = 2.0


@check(Estimates, "diagnostics", "amplification")
def amplified_errors(estimates: Estimates) -> Finding:
    if not estimates.quantities.looks_ahead:
        return Finding(amplification=1 + 0 * estimates.value)
    factor = estimates.worst_over_policies(stability.amplification, horizon=estimates.quantities.horizon)
    unstable = is_unstable(unstable_transitions(estimates).statistics.get("spectral_radius", 0 * factor))
    # Shared features add up noisy transitions to single states, to no harm.
    if not (rows := estimates.problem.features.tabular & ~unstable & (factor >= MOST_AMPLIFICATION)).any():
        return Finding(amplification=factor)
    return Finding(
        f"Under {estimates.named(rows)}, negative transition probabilities can magnify errors in the "
        f"rewards up to {factor[rows].max():,.1f} times. "
        + steadier_transitions(estimates, "gather more rows"),
        amplification=factor,
    )
