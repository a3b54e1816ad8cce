"""Confidence sets that hold however weak the instrument."""

from typing import Any

from .estimates import Estimates


class ConfidenceSet:
    """A union of intervals."""


def robust_sets(estimates: Estimates, level: Any, homoskedastic: bool) -> dict[Any, ConfidenceSet]:
    raise NotImplementedError
