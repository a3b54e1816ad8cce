"""Estimates that the logs do not determine. The other checks pass over them."""

import numpy as np

from ..problems.cures import explain_unusable, uses_no_row
from ..problems.estimates import Solved
from .contract import Finding, check


@check(Solved, "evaluate")
def not_identified(estimates: Solved) -> Finding:
    missing, found = np.isnan(estimates.value), []
    if missing.any():
        cause = f" {explain_unusable(estimates.problem)}" if uses_no_row(estimates.problem) else ""
        found.append(f"The logs do not determine {estimates.named(missing)}; the result is NaN there.{cause}")
    if (rows := ~missing & ~estimates.identified).any():
        found.append(
            f"{estimates.named(rows)}: not identified. The number comes from the ridge and not from the "
            "logs, and its interval need not cover the truth."
        )
    return Finding(*found)
