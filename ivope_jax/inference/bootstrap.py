"""The bootstrap of an evaluation."""

from typing import Any

from .estimates import Estimates


class Bootstrap:
    """Replicates of an evaluation."""


def bootstrap(estimates: Estimates, replicates: Any, seed: Any) -> Bootstrap:
    raise NotImplementedError
