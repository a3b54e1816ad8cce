"""Where the instrument is weak, whatever the policy: by state or by feature, and jointly."""

import numpy as np

from ..errors import listing
from ..problems.problem import Problem
from ..report.tables import number
from .contract import Finding, check
from .weak_instrument import WEAK_F, robust_set_advice


@check(Problem, "diagnostics", "first_stage_f", "joint_f", needs_instrument=True)
def first_stage(problem: Problem) -> Finding:
    found = problem.first_stages
    each, joint, finite = np.asarray(found.each.robust), float(found.joint.robust), problem.features.finite
    weak = [found.names[row] for row in np.argsort(each, kind="stable") if each[row] < WEAK_F]
    skipped = {"first_stage_f": found.skipped} if found.skipped else {}
    if np.isinf(joint):
        skipped["joint_f"] = "the instrument determines the features, and so corrects no confounding"
    elif np.isnan(joint):
        one_row = problem.num_levels >= problem.num_rows
        skipped["joint_f"] = "every level has one row" if one_row else "no state shows a choice of action"

    warnings, remarks = [], []
    if finite and not found.skipped and np.isnan(each).any():
        remarks.append("–: the state has too few rows, or they show no choice between actions.")
    if finite and np.isinf(each).any():
        remarks.append("inf: the instrument determines the action there, so it corrects nothing.")
    if problem.follows_nudges:
        remarks.append("These F are for today's nudge, given the state. evaluate judges the earlier nudges.")
    follow_up = f"evaluate warns of each value that depends on this.{robust_set_advice(problem)}"
    if weak and finite and not problem.features.tabular and joint >= WEAK_F:
        remarks.append("Some states are weak alone, but they share features, and the joint F is strong.")
    elif weak:
        where = (
            ""
            if weak == [None]
            else f" {'in' if finite else 'for'} {problem.feature_map.first_stage_unit} {listing(weak)}"
        )
        warnings.append(f"The instrument is weak{where}: F is below {WEAK_F:g}. {follow_up}")
    elif joint < WEAK_F:
        warnings.append(
            f"The joint F is only {number(joint)}: the instrument moves some features together, and can "
            f"hardly tell their effects apart. {follow_up}"
        )
    return Finding(
        *warnings,
        skipped=skipped,
        remarks=remarks,
        names=np.fromiter(found.names, object),
        first_stage_f=each,
        classical_f=found.each.classical,
        joint_f=joint,
        classical_joint_f=float(found.joint.classical),
    )
