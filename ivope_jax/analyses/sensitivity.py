"""Intervals that allow the instrument a direct effect on the reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks.contract import standing_warnings
from ..data.arguments import checked_level, checked_number
from ..problems.estimates import Estimates
from ..report import plots
from ..report.tables import Section
from .descriptions import axis_label
from .results import Analysis, written


class Sensitivity(Analysis):
    """What follows if each instrument level may shift the mean reward by up to `delta`, in either direction.

    It comes from `Evaluation.sensitivity`. The instrument's effect on next states is still taken to pass
    through the action alone.
    """

    __slots__ = ("_bias_per_delta", "_delta", "_level")

    def __init__(self, estimates: Estimates, bias: NDArray[np.float64], delta: float, level: float) -> None:
        super().__init__(estimates)
        self._bias_per_delta, self._delta, self._level = bias, delta, level

    @property
    def value(self) -> NDArray[np.float64]:
        """The estimates."""
        return self._estimates.value.copy()

    @property
    def delta(self) -> float:
        """The largest direct effect allowed for, in the reward's units."""
        return self._delta

    @property
    def bias_per_delta(self) -> NDArray[np.float64]:
        """Each estimate's largest bias for a delta of one. The bias is proportional to delta."""
        return self._bias_per_delta.copy()

    @property
    def interval(self) -> NDArray[np.float64]:
        """The (low, high) of each row: its confidence interval, widened by the largest bias."""
        return self._usual + self._delta * self._bias_per_delta[:, None] * np.array([-1.0, 1.0])

    @property
    def breakdown(self) -> NDArray[np.float64]:
        """The delta at which each row's sign is lost, as its interval reaches zero; 0 if it does already."""
        low, high = self._usual.T
        clearance = np.maximum(np.maximum(low, -high), 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(clearance == 0, 0, clearance / self._bias_per_delta)

    def plot(self, ax: Any = None) -> Any:
        """Draw each row's interval as delta grows, and return the matplotlib axes."""
        names, label = self._estimates.names, axis_label(self._estimates)
        return plots.sensitivity(
            names, self.value, self._usual, self._bias_per_delta, self._delta, label=label, ax=ax
        )

    @property
    def _usual(self) -> NDArray[np.float64]:
        return self._estimates.interval(self._level)

    def _sections(self) -> Sequence[Section]:
        estimates = self._estimates
        facts = {"Direct effect on the mean reward": f"up to delta = {self._delta:g}"}
        header = [estimates.quantities.kind, "value", f"{100 * self._level:g}% low", "high"]
        header += ["bias per delta", "sign lost at delta"]
        columns = [written(column, estimates.std_error) for column in (self.value, *self.interval.T)]
        rows = self._table(*columns, written(self._bias_per_delta), written(self.breakdown))
        return [Section("Sensitivity", facts, header, rows, standing_warnings(estimates))]


def sensitivity(estimates: Estimates, delta: Any, level: Any) -> Sensitivity:
    delta, level = checked_number("delta", delta), checked_level(level)
    return Sensitivity(estimates, estimates.bias_per_delta(), delta, level)
