"""Weights so uneven that a few rows, or clusters, carry any variance.

A variance is a sum under w², so it rests on (Σw²)² / Σw⁴ rows. That stays small however long the logs are if
the weights' own variance is infinite. `benchmarks/weights_study.py` has the evidence for the threshold.
"""

from typing import Any

import numpy as np

from ..data.rows.two_way import each_way
from ..problems.problem import Problem
from .contract import Finding, check

LEAST_UNITS = 20
# Few or unequal clusters, and short logs, have checks of their own. The weights must cost this much more.
LEAST_LOSS = 3


def _behind_variance(weight: Any) -> float:
    return float((weight**2).sum() ** 2 / (weight**4).sum())


@check(Problem, "fit")
def uneven_weights(problem: Problem) -> Finding:
    if not problem.weighted:
        return Finding()
    summary = problem.engine.source.summary
    found = [(problem.facts.variance_rows, float(problem.num_rows), "row")]
    for cluster in each_way(summary.cluster, summary.ways):
        weighted, plain = (np.bincount(cluster, x) for x in (summary.count, summary.logged_rows))
        found.append((_behind_variance(weighted), _behind_variance(plain), "cluster"))
    few = [
        (units, name) for units, otherwise, name in found if units < min(LEAST_UNITS, otherwise / LEAST_LOSS)
    ]
    if not few:
        return Finding()
    units, name = min(few)
    return Finding(
        f"The weights are so uneven that standard errors rest on about {units:.0f} {name}"
        f"{'s' * (round(units) != 1)}, where {LEAST_UNITS} or more are wanted. The {problem.num_rows:,} rows "
        f"are worth {problem.effective_rows:,.0f} of equal weight. Intervals may be far too narrow, most "
        "of all if there are heavier weights that the logs have yet to see. Cap the weights and accept some "
        "bias, aim at a population nearer the logged one, or gather more rows where the weights are large."
    )
