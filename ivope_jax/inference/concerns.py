"""The reasons to doubt an evaluation that are cheap enough to check every time."""

import numpy as np
from numpy.typing import NDArray

from ..errors import listing
from .estimates import Estimates


def _named(estimates: Estimates, rows: NDArray[np.bool_]) -> str:
    return listing(estimates.names[row] for row in np.flatnonzero(rows))


def concerns(estimates: Estimates) -> list[str]:
    """Return a warning in plain words for each reason that applies."""
    found = []
    missing = np.isnan(estimates.value)
    if missing.any():
        found.append(f"The logs do not determine {_named(estimates, missing)}; the result is NaN there.")
    shrunk = ~missing & ~np.asarray(estimates.assessment.identified)
    if shrunk.any():
        found.append(
            f"{_named(estimates, shrunk)}: not identified. The number comes from the ridge and not from the "
            "logs, and its interval need not cover the truth."
        )
    return found
