"""Checks on a fit that no policy enters into."""

from .problem import Problem


class FitDiagnostics:
    """The strength and validity of the instrument."""


def diagnose_fit(problem: Problem) -> FitDiagnostics:
    raise NotImplementedError
