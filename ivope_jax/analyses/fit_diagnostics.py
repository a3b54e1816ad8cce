"""What the checks on a fit found, whatever the policy."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..checks.contract import findings
from ..problems.problem import Problem
from ..report.tables import MOST_ROWS, Reported, Section, number
from .first_stage_plot import plot_first_stage
from .results import diagnostic_fields, other_skipped_checks


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitDiagnostics(Reported):
    """The strength and validity of the instrument. It comes from `Fit.diagnostics`.

    Each F is that of the weakest contrast of actions, or combination of features, in its scope. It is
    infinite where the instrument determines them, and NaN where there is nothing to judge.

    Attributes:
        names: The states; for a formula fit, the endogenous features.
        first_stage_f: The F of each, allowing for unequal noise and for clusters. Below 10 is weak.
        classical_f: The same for independent rows with equal noise.
        joint_f: The F of the weakest combination of all the features.
        classical_joint_f: The same for independent rows with equal noise: Cragg and Donald's statistic.
        j_statistic: Hansen's J, for the hypothesis that all levels agree on the mean rewards.
        j_degrees_of_freedom: The number of restrictions that it tests.
        j_p_value: A small one is evidence against the instrument or the features.
        num_levels: The instrument's levels in use; for a formula fit, its rank.
        rank: That of Σ̂, the number of combinations of features that are identified.
        thin_share: The share of rows in levels of fewer than 30 rows.
        instrument_fixed: Whether the instrument never varies within an episode; None if that is unknown.
        warnings: What the checks found, in words.
        skipped: For each field whose check does not apply, the reason.
    """

    names: NDArray[np.object_]
    first_stage_f: NDArray[np.float64]
    classical_f: NDArray[np.float64]
    joint_f: float = math.nan
    classical_joint_f: float = math.nan
    j_statistic: float = math.nan
    j_degrees_of_freedom: int = 0
    j_p_value: float = math.nan
    num_levels: int
    rank: int
    thin_share: float = math.nan
    instrument_fixed: bool | None = None
    warnings: tuple[str, ...]
    skipped: Mapping[str, str]
    _problem: Problem
    _remarks: tuple[str, ...]

    def plot(self, ax: Any = None) -> Any:
        """Plot each action's share of the rows in each instrument level, and return the axes."""
        return plot_first_stage(self._problem, ax)

    def _sections(self) -> Sequence[Section]:
        def fact(field: str, text: str) -> str:
            return f"does not apply, as {self.skipped[field]}" if field in self.skipped else text

        kind, by_levels = (
            self._problem.feature_map.first_stage_unit,
            self._problem.engine.source.summary.discrete,
        )
        j = f"{number(self.j_statistic)} on {self.j_degrees_of_freedom:,} degrees of freedom"
        facts = {
            "Instrument levels" if by_levels else "Instrument rank": f"{self.num_levels:,}",
            "Features identified": f"{self.rank:,} of {self._problem.features.width:,}",
            "Rows in thin levels": fact("thin_share", f"{self.thin_share:.0%}"),
            "Joint F": fact(
                "joint_f", f"{number(self.joint_f)} (classical {number(self.classical_joint_f)})"
            ),
            "Hansen's J": fact("j_statistic", f"{j}, p = {self.j_p_value:.3g}"),
            "Fixed within episodes": fact("instrument_fixed", "yes" if self.instrument_fixed else "no"),
            **other_skipped_checks(self),
        }
        if "first_stage_f" in self.skipped:
            facts[f"F by {kind}"] = fact("first_stage_f", "")
        listed: Any = range(len(self.names) * ("first_stage_f" not in self.skipped))
        if len(listed) > MOST_ROWS:
            listed, kind = np.argsort(self.first_stage_f, kind="stable"), f"{kind}, weakest first"
        rows = [
            ["all" if name is None else name, number(self.first_stage_f[row]), number(self.classical_f[row])]
            for row, name in zip(listed, self.names[listed], strict=True)
        ]
        header = [kind, "first-stage F", "classical F"]
        return [Section("Instrument diagnostics", facts, header, rows, [*self.warnings, *self._remarks])]


def diagnose_fit(problem: Problem) -> FitDiagnostics:
    found = findings(problem, None, "fit", "evaluate", "diagnostics")
    nothing = {"names": np.empty(0, object), "first_stage_f": np.empty(0), "classical_f": np.empty(0)}
    shown = diagnostic_fields(FitDiagnostics, found, nothing)
    return FitDiagnostics(num_levels=problem.num_levels, rank=problem.rank, _problem=problem, **shown)
