"""Bounds on values that a few states keep from being identified."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..checks.validity import direct_transitions
from ..core.values.bounds import bound_errors, value_bounds
from ..errors import InputError
from ..problems.cures import either, end_the_process, explain_unusable, uses_no_row
from ..problems.model_estimates import ModelEstimates
from ..report.tables import Section
from .results import Analysis, written


class Bounds(Analysis):
    """The range of each value, if all that follows a state that is not identified is worth low to high.

    It comes from `Evaluation.bounds`. A row that is identified has chance 0, and its value at both ends.
    """

    _estimates: ModelEstimates

    def __init__(self, estimates: ModelEstimates, amounts: NDArray[np.float64]) -> None:
        super().__init__(estimates)
        engine, quantities = estimates.problem.engine, estimates.quantities
        self._amounts = amounts
        self._ends, self._chances = engine.map(value_bounds, quantities, engine.model, amounts)

    @property
    def chance(self) -> NDArray[np.float64]:
        """The chance of reaching a state that is not identified, an arrival at step t counting discountᵗ.

        For a contrast it is the sum of its rows' chances, at most 1.
        """
        return np.minimum(np.maximum(self._chances, 0).sum(axis=1), 1)

    @property
    def low(self) -> NDArray[np.float64]:
        """The estimate of each row's least value."""
        return self._ends[:, 0].copy()

    @property
    def high(self) -> NDArray[np.float64]:
        """The estimate of each row's greatest value."""
        return self._ends[:, 1].copy()

    def conf_int(self, level: float = 0.95) -> NDArray[np.float64]:
        """Return (low, high) for each row, each moved outwards to allow for its sampling error."""
        estimates = self._estimates
        moved = self._ends + estimates.quantile(level) * self._std_errors * np.array([-1.0, 1.0])
        is_a_point = estimates.identified & (self._ends[:, 0] == self._ends[:, 1])
        return np.where(is_a_point[:, None], estimates.interval(level), moved)

    @cached_property
    def _std_errors(self) -> NDArray[np.float64]:
        estimates = self._estimates
        errors = np.column_stack([estimates.std_error] * 2)
        engine, quantities = estimates.problem.engine, estimates.quantities
        for row in np.flatnonzero(~estimates.identified):
            quantity = jax.tree.map(lambda rows: rows[0], quantities.batch([row]))
            setting = (engine.starting(quantities), quantity, self._amounts, quantities.discount)
            errors[row] = engine.run(bound_errors, *setting, horizon=quantities.horizon)
        return errors

    def _warnings(self) -> list[str]:
        found = []
        endless = np.isnan(self.low)
        if uses_no_row(problem := self._estimates.problem):
            return [f"There are no bounds. {explain_unusable(problem)}"]
        if endless.any():
            found.append(
                f"{self._estimates.named(endless)}: "
                "no bounds, because the fitted process may never end. " + end_the_process(problem)
            )
        impossible = (np.abs(self._chances - 0.5) > 0.5 + 1e-9).any(axis=1)
        if impossible.any():
            found.append(
                f"{self._estimates.named(impossible)}: "
                "the estimated chance of reaching a state that is not identified "
                "lies outside 0 to 1, so sampling noise dominates it. "
                + either("rely on conf_int and not on low and high", direct_transitions(self._estimates))
            )
        return found

    def _sections(self) -> Sequence[Section]:
        low, high = self._amounts
        facts = {"Worth of a state that is not identified": f"{low:g} to {high:g}"}
        header = [self._estimates.quantities.kind, "chance of one", "low", "high", "95% low", "95% high"]
        error = self._std_errors.min(axis=1)
        columns = [written(column, error) for column in (*self._ends.T, *self.conf_int().T)]
        return [
            Section("Bounds", facts, header, self._table(written(self.chance), *columns), self._warnings())
        ]


def _checked_range(value_range: Any) -> NDArray[np.float64]:
    try:
        amounts = np.array(value_range, float)
    except (TypeError, ValueError):
        amounts = np.empty(0)
    if amounts.shape != (2,) or not np.isfinite(amounts).all() or amounts[0] > amounts[1]:
        raise InputError(
            f"value_range must be two finite numbers (low, high), with low at most high; got {value_range!r}."
        )
    return amounts


def bounds(estimates: ModelEstimates, value_range: Any) -> Bounds:
    amounts, problem = _checked_range(value_range), estimates.problem
    if not problem.features.tabular:
        raise InputError(
            "bounds is for tabular fits. With shared features or a formula, a lack of identification belongs "
            "to no particular state. Use iv.fit without features=, or find fewer features that give a value."
        )
    return Bounds(estimates, amounts)._warned()
