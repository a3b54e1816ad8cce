"""How much to allow for the bias that spare instrument levels give a two-stage estimate.

In standard errors that bias is about ρ × spare / μ, where μ² is the concentration parameter, and ρ is the
correlation of the first stage's noise with the residual.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def biased_quantile(bias: ArrayLike, level: float) -> Any:
    """Return the quantile of |N(bias, 1)|."""
    from scipy.special import chndtrix, ndtri

    # Far from zero only one tail counts, and the non-central χ² is slow to invert.
    far = np.greater(bias, 8)
    return np.where(far, bias + ndtri(level), np.sqrt(chndtrix(level, 1, np.where(far, 0, bias) ** 2)))


def bias_allowance(
    spare: int, strength: ArrayLike, shown: ArrayLike, weakest: ArrayLike, level: float
) -> Any:
    """Return the bias at the least μ and the greatest ρ that the logs allow; infinite if μ may be zero.

    Args:
        spare: The instrument's levels beyond the features.
        strength: The estimate's own F.
        shown: The bias that the residuals show, in standard errors.
        weakest: The least F that those residuals rest on. They give ρ to within about 1 / √F.
        level: The coverage.
    """
    critical = biased_quantile(0, level)
    signal = np.sqrt((spare + 1) * np.maximum(np.subtract(strength, 1), 0)) - critical
    with np.errstate(divide="ignore"):
        worst = spare / np.maximum(signal, 0)
    doubt = critical / np.maximum(np.sqrt(weakest), critical)
    return np.maximum(np.minimum(np.abs(shown) + doubt * worst, worst), np.abs(shown))
