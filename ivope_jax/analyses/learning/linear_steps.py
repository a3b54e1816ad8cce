"""Maximise f(x) subject to c(x) ≤ 0, by sequential linear programming.

Each step solves the problem to first order, within a box around x. As in Rprop, a side of the box grows while
its coordinate keeps going one way, and halves when it turns. The programme's dual values are the prices of
the constraints. Values are nearly linear in a table's probabilities, so a few dozen steps are enough.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import OptimizeResult, linprog

from ...core.learning.ascent import MOST_HALVINGS, TOLERANCE
from ...data.tables.columns import Floats

GROWTH, MOST_GROWTH = 1.3, 4.0
# A step that removes less than this share of the excess shows that the constraints cannot be met.
LEAST_PROGRESS = 1e-4
ROUND_OFF = 1e-8


class Point(NamedTuple):
    """f and then each c, in units of their outcomes' spread, with their gradients as rows."""

    x: Floats
    heights: Floats
    slopes: Floats


@dataclass(frozen=True, eq=False)
class Region:
    """x lies from `low` to `high`, and keeps each of its `sums`. The box begins with sides of `reach`."""

    reach: float
    low: Floats | float = -np.inf
    high: Floats | float = np.inf
    sums: sparse.csr_array | None = None


class Found(NamedTuple):
    """The best point that meets the constraints or, if none did, the last. `curve` has f after each step."""

    point: Point
    prices: Floats
    curve: list[float]
    converged: bool
    blocked: bool


def ascend_within(
    at: Callable[[Floats], Point | None], first: Point, region: Region, steps: int, slack: float
) -> Found:
    """`at` gives None where a policy is unsound. A constraint is met if it is at most `slack`."""
    point, reach, last = first, np.full(len(first.x), region.reach), np.zeros(len(first.x))
    best, curve, halvings = None, [float(first.heights[0])], 0
    while True:
        step, _ = _best_step(point, reach, region)
        (gain, *changes), excess = point.slopes @ step, point.heights[1:]
        enough, feasible = TOLERANCE * np.ptp(curve) + ROUND_OFF, bool((excess <= slack).all())
        if feasible and (best is None or point.heights[0] >= best[0].heights[0] - enough):
            best = point, reach
        left, over = np.maximum(excess + changes, 0).sum(), np.maximum(excess, 0).sum()
        converged = bool(gain <= enough if feasible else left > (1 - LEAST_PROGRESS) * over)
        if converged or len(curve) > steps or halvings > MOST_HALVINGS:
            point, reach = best or (point, reach)
            # At a corner, as under a limit of zero, only a little more room shows the price of more.
            prices = _best_step(point, reach, region, spare=1e-4)[1]
            return Found(point, prices, curve, converged, halvings > MOST_HALVINGS)
        if (trial := at(np.clip(point.x + step, region.low, region.high))) is None:
            reach, halvings = reach / 2, halvings + 1
        else:
            turn = np.sign(step * last)
            reach = np.minimum(
                reach * np.select([turn > 0, turn < 0], [GROWTH, 0.5], 1), MOST_GROWTH * region.reach
            )
            point, last, halvings = trial, np.where(step != 0, step, last), 0
        curve.append(float(point.heights[0]))


def _best_step(point: Point, reach: Floats, region: Region, spare: float = 0.0) -> tuple[Floats, Floats]:
    """Return the best of the steps that come nearest to meeting the constraints, and their prices."""
    # The solver's tolerances are absolute, so each coordinate and each row is scaled to about one.
    sizes = np.maximum(np.abs(point.slopes) @ reach, 1e-3 * ROUND_OFF)
    rows, count = point.slopes * reach / sizes[:, None], len(sizes) - 1
    room = np.clip(-point.heights[1:] / sizes[1:], -2, 2) + spare
    # What nothing depends on stays where it is, as in a state that is never reached.
    moves = np.abs(rows).max(axis=0) > 1e-12
    sums = sparse.csr_array((0, len(reach)))
    if region.sums is not None:
        moves, sums = region.sums.T @ (region.sums @ moves) > 0, region.sums * reach
        sums = sums / np.maximum(sums.max(axis=1).toarray().reshape(-1, 1), 1e-300)
    ends = (np.clip((end - point.x) / reach, -1, 1) * moves for end in (region.low, region.high))
    box = np.column_stack(list(ends))
    sums = sparse.hstack([sums, sparse.csr_array((sums.shape[0], count))])

    def solved(cost: Floats, most_excess: Floats) -> OptimizeResult:
        bounds = np.vstack([box, np.column_stack([np.zeros(count), most_excess])])
        return linprog(
            cost, np.hstack([rows[1:], -np.eye(count)]), room, sums, np.zeros(sums.shape[0]), bounds
        )

    excess = np.zeros(count)
    if (room < 0).any():
        excess = solved(np.append(0 * reach, sizes[1:] / sizes[1:].max()), np.full(count, np.inf)).x[-count:]
    found = solved(np.append(-rows[0], 0 * excess), np.where(excess > 0, excess + 1e-7, 0))
    return found.x[:-count] * reach, np.abs(found.ineqlin.marginals) * sizes[0] / sizes[1:]
