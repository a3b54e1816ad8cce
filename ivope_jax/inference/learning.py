"""Learning a policy from a fit."""

from typing import Any

from .finite import FiniteProblem


class LearnedPolicy:
    """A policy and how it was learned."""


def optimize(problem: FiniteProblem, **options: Any) -> LearnedPolicy:
    raise NotImplementedError
