"""Statements about all the rows of an evaluation at once."""

from typing import Any

from .estimates import Estimates


def simultaneous_quantile(estimates: Estimates, level: Any) -> float:
    raise NotImplementedError


def best(estimates: Estimates, level: Any) -> list[Any]:
    raise NotImplementedError
