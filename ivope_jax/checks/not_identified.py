"""Estimates that the logs do not determine. The other checks pass over them."""

import numpy as np

from ..problems.estimates import Estimates
from .contract import Finding, check


@check(Estimates, "evaluate")
def not_identified(estimates: Estimates) -> Finding:
    missing, found = np.isnan(estimates.value), []
    if missing.any():
        found.append(f"The logs do not determine {estimates.named(missing)}; the result is NaN there.")
    if (rows := ~missing & ~estimates.identified).any():
        found.append(
            f"{estimates.named(rows)}: not identified. The number comes from the ridge and not from the "
            "logs, and its interval need not cover the truth."
        )
    return Finding(*found)
