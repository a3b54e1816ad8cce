"""Bounds on values that a few states keep from being identified."""

from typing import Any

from .estimates import Estimates


class Bounds:
    """The range of each value."""


def bounds(estimates: Estimates, value_range: Any) -> Bounds:
    raise NotImplementedError
