"""Many levels for the instrument's strength pull an estimate towards the confounded answer."""

import numpy as np

from ..core.methods.contract import Method
from ..core.statistics.assessment import Assessment
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..problems.cures import either, leave_rows_out
from ..problems.estimates import Estimates
from .contract import Finding, Skipped, check
from .weak_instrument import HARMLESS_SPARE_NUDGES, WEAK_F, fewer_nudge_columns, levels_in_words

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


@check(Estimates, "evaluate", "relative_bias", needs_instrument=True)
def many_levels(estimates: Estimates) -> Finding | Skipped:
    problem, bias = estimates.problem, relative_bias(estimates.assessment)
    if not problem.method.biased_by_thin_levels:
        return Skipped(f"the {problem.method.name} removes it")
    rows = is_biased(estimates.assessment, problem.method) & estimates.identified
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
