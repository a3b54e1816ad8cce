"""Checks on a fit that no policy enters into."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import listing
from ..report.tables import MOST_ROWS, Reported, Section, number
from .concerns import FIXED_INSTRUMENT, THIN_LEVEL, block_ranks, count_levels
from .doubts import WEAK_F
from .finite import FiniteProblem
from .first_stage_plot import plot_first_stage
from .instrument_checks import JTest, NotApplicable, Strength, j_test, silent_levels, strength
from .problem import Problem

SIGNIFICANCE = 0.05
NO_INSTRUMENT = "this fit has no instrument"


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
    joint_f: float
    classical_joint_f: float
    j_statistic: float
    j_degrees_of_freedom: int
    j_p_value: float
    num_levels: int
    rank: int
    thin_share: float
    instrument_fixed: bool | None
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

        finite = isinstance(self._problem, FiniteProblem)
        kind = "state" if finite else "feature"
        j = f"{number(self.j_statistic)} on {self.j_degrees_of_freedom:,} degrees of freedom"
        facts = {
            "Instrument levels" if finite else "Instrument rank": f"{self.num_levels:,}",
            "Features identified": f"{self.rank:,} of {self._problem.engine.num_features:,}",
            "Rows in thin levels": fact("thin_share", f"{self.thin_share:.0%}"),
            "Joint F": fact(
                "joint_f", f"{number(self.joint_f)} (classical {number(self.classical_joint_f)})"
            ),
            "Hansen's J": fact("j_statistic", f"{j}, p = {self.j_p_value:.3g}"),
            "Fixed within episodes": fact("instrument_fixed", "yes" if self.instrument_fixed else "no"),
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


def _thin_share(problem: Problem) -> float:
    count, leverage = problem.engine.source.summary.group_count, np.asarray(problem.engine.leverage.first)
    return float((count * (leverage > 1 / (THIN_LEVEL - 0.5))).sum() / count.sum())


def _weakness(problem: Problem, found: Strength) -> list[str]:
    each, joint = np.asarray(found.each.robust), float(found.joint.robust)
    weak = [found.names[row] for row in np.argsort(each, kind="stable") if each[row] < WEAK_F]
    finite = isinstance(problem, FiniteProblem)
    if finite and problem.engine.source.features is not None and joint >= WEAK_F:
        return []
    follow_up = "evaluate warns of each value that depends on this, and result.robust_set() stays valid."
    if weak:
        where = "" if weak == [None] else f" {'in state' if finite else 'for feature'} {listing(weak)}"
        return [f"The instrument is weak{where}: F is below {WEAK_F:g}. {follow_up}"]
    if joint < WEAK_F:
        return [
            f"The joint F is only {number(joint)}: the instrument moves some features together, and can "
            f"hardly tell their effects apart. {follow_up}"
        ]
    return []


def _remarks(problem: Problem, found: Strength, test: JTest) -> list[str]:
    each, remarks = np.asarray(found.each.robust), []
    if isinstance(problem, FiniteProblem) and "first_stage_f" not in found.skipped:
        if np.isnan(each).any():
            remarks.append("–: the state has too few rows, or they show no choice between actions.")
        if np.isinf(each).any():
            remarks.append("inf: the instrument determines the action there, so it corrects nothing.")
        if problem.features is not None and (each < WEAK_F).any() and found.joint.robust >= WEAK_F:
            remarks.append("Some states are weak alone, but they share features, and the joint F is strong.")
    if test.set_aside:
        remarks.append(f"Hansen's J leaves out {test.set_aside:,} levels that {silent_levels(problem)}.")
    return remarks


def diagnose_fit(problem: Problem) -> FitDiagnostics:
    levels, rank = count_levels(problem), int(block_ranks(problem).sum())
    found, test, thin_share = Strength(), JTest(), math.nan
    skipped: dict[str, str] = {}
    if not problem.instrumented:
        checks = ("first_stage_f", "joint_f", "j_statistic", "thin_share", "instrument_fixed")
        skipped = dict.fromkeys(checks, NO_INSTRUMENT)
    else:
        found, thin_share = strength(problem), _thin_share(problem)
        skipped |= found.skipped
        if np.isinf(found.joint.robust):
            skipped["joint_f"] = "the instrument determines the features, and so corrects no confounding"
        elif np.isnan(found.joint.robust):
            one_row = levels >= problem.num_rows
            skipped["joint_f"] = "every level has one row" if one_row else "no state shows a choice of action"
        if problem.instrument_fixed is None:
            skipped["instrument_fixed"] = "it takes episode=, in one table, and episodes of several steps"
        try:
            test = j_test(problem, rank)
        except NotApplicable as reason:
            skipped["j_statistic"] = str(reason)

    warnings = _weakness(problem, found)
    jackknife = problem.engine.source.method == "jackknife"
    if thin_share > 0.5 and levels > 1.5 * rank and not jackknife and not np.isinf(found.joint.robust):
        warnings.append(
            f"The instrument has many thin levels: {thin_share:.0%} of the rows are in levels of fewer than "
            f"{THIN_LEVEL} rows. That pulls estimates towards the confounded answer, while their standard "
            'errors stay small. Fit with method="jackknife", or merge levels.'
        )
    if test.p_value < SIGNIFICANCE:
        warnings.append(
            f"Hansen's J test rejects (p = {test.p_value:.2g}): the instrument's levels disagree about the "
            "mean rewards. It acts on the reward directly, the features miss something, or effects differ "
            "between the units that different levels move. Try parts of the instrument, or richer features."
        )
    if problem.instrumented and problem.instrument_fixed:
        warnings.append(FIXED_INSTRUMENT)
    return FitDiagnostics(
        names=read_only(np.fromiter(found.names, object)),
        first_stage_f=read_only(found.each.robust),
        classical_f=read_only(found.each.classical),
        joint_f=float(found.joint.robust),
        classical_joint_f=float(found.joint.classical),
        j_statistic=test.statistic,
        j_degrees_of_freedom=test.degrees_of_freedom,
        j_p_value=test.p_value,
        num_levels=levels,
        rank=rank,
        thin_share=thin_share,
        instrument_fixed=problem.instrument_fixed if problem.instrumented else None,
        warnings=tuple(warnings),
        skipped=skipped,
        _problem=problem,
        _remarks=tuple(_remarks(problem, found, test)),
    )


def read_only(values: Any) -> NDArray[Any]:
    array = np.array(values)
    array.flags.writeable = False
    return array
