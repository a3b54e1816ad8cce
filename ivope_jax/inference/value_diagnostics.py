"""Checks on each row of an evaluation."""

from typing import Any

from .estimates import Estimates


class EvaluationDiagnostics:
    """How far each estimate can be trusted."""


def diagnose_estimates(estimates: Estimates) -> EvaluationDiagnostics:
    raise NotImplementedError


def rows_needed(estimates: Estimates, half_width: Any, level: Any) -> Any:
    raise NotImplementedError
