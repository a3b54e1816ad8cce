"""Most rows lie in instrument levels that have few rows, and there are many more levels than features."""

import numpy as np

from ..problems.cures import either, leave_rows_out
from ..problems.problem import Problem
from .contract import Finding, check
from .first_stage import first_stage
from .weak_instrument import THIN_LEVEL

MOST_THIN_SHARE = 0.5
MOST_LEVELS_PER_FEATURE = 1.5


@check(Problem, "diagnostics", "thin_share", needs_instrument=True)
def thin_levels(problem: Problem) -> Finding:
    count, leverage = problem.engine.source.summary.group_count, np.asarray(problem.engine.leverage.first)
    share = float((count * (leverage > 1 / (THIN_LEVEL - 0.5))).sum() / count.sum())
    many = share > MOST_THIN_SHARE and problem.num_levels > MOST_LEVELS_PER_FEATURE * problem.rank
    if (
        not many
        or not problem.method.biased_by_thin_levels
        or np.isinf(first_stage(problem).statistics["joint_f"])
    ):
        return Finding(thin_share=share)
    where = "weight is in levels worth" if problem.weighted else "rows are in levels of"
    return Finding(
        f"The instrument has many thin levels: {share:.0%} of the {where} fewer than "
        f"{THIN_LEVEL} rows. That pulls estimates towards the confounded answer, while their standard "
        f"errors stay small. {either(leave_rows_out(problem), 'merge levels')}",
        thin_share=share,
    )
