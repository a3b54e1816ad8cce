"""Weights so uneven that a few rows, or clusters, carry any variance.

The logs that mislead are those that have yet to see the heaviest weights, and so look evenly weighted. The
main rule therefore goes by how fast the weights' tail falls off. `benchmarks/weights_study.py` tests it.
"""

import math
from typing import Any

import numpy as np

from ..data.rows.two_way import each_way
from ..data.rows.weights import HEAVIEST
from ..problems.problem import Problem
from .contract import Finding, check

# Hill's index of k distinct weights may exceed this by NOISE_ALLOWED / √k. At 1/2 the variance is infinite.
MOST_INDEX, NOISE_ALLOWED = 0.41, 0.75
# Weights that are capped, or set by stratum, have no tail: the index of the very heaviest is below this.
VERY_HEAVIEST, FLAT_INDEX = 20, 0.2
# A variance rests on (Σw²)² / Σw⁴ units. Short logs and few or unequal clusters have checks of their own, so
# the weights must also have cut that number by a factor.
LEAST_UNITS, LEAST_LOSS = 10, 3


def has_heavy_tail(heaviest: Any, units: int) -> bool:
    """Judge the greatest of some units' weights, which lie in falling order."""
    depth = min(int(3 * math.sqrt(units)), units // 5, len(heaviest) - 1, HEAVIEST - 1)
    if depth < VERY_HEAVIEST:
        return False
    index, at_top = (np.log(heaviest[:k] / heaviest[k]).mean() for k in (depth, VERY_HEAVIEST))
    distinct = 1 + np.count_nonzero(heaviest[1:depth] < (1 - 1e-9) * heaviest[: depth - 1])
    return bool(index > MOST_INDEX + NOISE_ALLOWED / math.sqrt(distinct) and at_top > FLAT_INDEX)


def _behind_variance(heaviest: Any, squares: float = 0.0) -> float:
    """Return (Σw²)² / Σw⁴. What some weights leave of Σw² is put down to others like the least of them."""
    others = max(squares - heaviest @ heaviest, 0)
    return float((heaviest @ heaviest + others) ** 2 / ((heaviest**4).sum() + others * heaviest.min() ** 2))


@check(Problem, "fit")
def uneven_weights(problem: Problem) -> Finding:
    if not problem.weighted:
        return Finding()
    summary, heaviest, rows = (
        problem.engine.source.summary,
        np.array(problem.facts.heaviest),
        problem.num_rows,
    )
    heavy = has_heavy_tail(heaviest, rows)
    counts = [(_behind_variance(heaviest, problem.effective_rows), float(rows), "row")]
    for cluster in each_way(summary.cluster, summary.ways):
        weight, size = (np.bincount(cluster, x) for x in (summary.count, summary.logged_rows))
        weight, size = weight[size > 0], size[size > 0]
        heavy |= has_heavy_tail(np.sort(weight / size)[::-1], len(size))
        counts.append((_behind_variance(weight), _behind_variance(size), "cluster"))
    if few := [
        (units, name) for units, plain, name in counts if units < min(LEAST_UNITS, plain / LEAST_LOSS)
    ]:
        units, name = min(few)
        cause = f"standard errors rest on about {units:.0f} {name}{'s' * (round(units) != 1)}"
    elif heavy:
        cause = "their tail looks too heavy to have a variance"
    else:
        return Finding()
    return Finding(
        f"The weights are so uneven that {cause}. The {rows:,} rows are worth {problem.effective_rows:,.0f} "
        "of equal weight, and there may be heavier weights that the logs have yet to see, so intervals may "
        "be far too narrow. Cap the weights and accept some bias, aim at a population nearer the logs, or "
        "gather more rows where the weights are large."
    )
