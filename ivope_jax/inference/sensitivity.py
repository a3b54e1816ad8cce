"""Intervals that allow the instrument a direct effect on the reward."""

from typing import Any

from .estimates import Estimates


class Sensitivity:
    """What an invalid instrument could do."""


def sensitivity(estimates: Estimates, delta: Any, level: Any) -> Sensitivity:
    raise NotImplementedError
