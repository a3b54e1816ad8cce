"""Many levels for the instrument's strength pull an estimate towards the confounded answer."""

import numpy as np

from ..core.methods.contract import Method, thin_level_cure
from ..core.statistics.assessment import Assessment
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..problems.estimates import Estimates
from .contract import Finding, Skipped, check
from .weak_instrument import levels_in_words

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
    if not (rows := is_biased(estimates.assessment, problem.method) & estimates.identified).any():
        return Finding(relative_bias=bias)
    return Finding(
        f"The instrument has too many levels for its strength: its {levels_in_words(problem)} bias "
        f"{estimates.named(rows)} towards the confounded answer, by {'up to' if rows.sum() > 1 else 'about'} "
        f"{np.abs(bias[rows]).max():,.1f} standard errors. Fit with {thin_level_cure()}, which removes this "
        "bias, or merge levels.",
        relative_bias=bias,
    )
