"""Beside absorbed effects the jackknife leaves out single rows, and takes the variables as logged."""

import numpy as np

from ..core.methods.jackknife.absorbed import noise_of_levels
from ..problems.problem import Problem
from .contract import Finding, check

# With no more spare levels than this, rows that share a cluster and a level do little harm.
HARMLESS_SPARE_LEVELS = 4
# The variance that a variable's level may add, as a share of what it would be without.
MOST_ADDED_VARIANCE = 1.0


@check(Problem, "evaluate", needs_instrument=True)
def absorbed_jackknife(problem: Problem) -> Finding:
    engine, warnings = problem.engine, []
    if problem.method.biased_by_thin_levels or engine.source.summary.absorbed is None:
        return Finding()
    if engine.num_clusters and problem.spare_levels > HARMLESS_SPARE_LEVELS:
        warnings.append(
            "With absorb=, the jackknife leaves out one row at a time, and not its cluster. If rows of one "
            "cluster share a level of the instrument and a confounder, part of the two-stage bias remains. "
            "Keep one row for each decision, or absorb the cluster too if the instrument varies within it."
        )
    added = engine.run(noise_of_levels, engine.estimator.summary, engine.estimator.features)
    names = np.array(["the reward", None, *map(repr, problem.feature_map.names)], object)[
        added > MOST_ADDED_VARIANCE
    ]
    if len(names):
        warnings.append(
            f"With absorb=, the jackknife takes {' and '.join(names[:3])} as logged, so a level far from "
            "zero or large effects add noise, here more than all the rest. Subtract a typical value from "
            "that column, or a prediction that does not use the action or the instrument."
        )
    return Finding(*warnings)
