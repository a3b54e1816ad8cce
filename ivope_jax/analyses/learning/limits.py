"""The best policy whose other outcomes keep within limits, by a margin of so many standard errors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.learning.ascent import Ascent
from ...core.learning.goals import Goal, Slope, slope
from ...data.tables.columns import Floats
from ...errors import InputError
from ...problems.estimates import Estimates
from ...report.tables import number
from ...runtime.engine import Engine
from ...runtime.progress import progress
from .linear_steps import Point, Region, ascend_within
from .settings import Settings

# The searches that are run until their bounds are those that `evaluate` gives.
MOST_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Limited:
    """How a search within limits ended. The mappings are by outcome, and `estimates` are of the policy."""

    ascent: Ascent
    prices: Mapping[Hashable, float]
    estimates: Mapping[Hashable, Estimates]


def search_within(
    engine: Engine,
    goals: Sequence[Goal],
    params_at: Callable[[Floats], Any],
    axes: Floats | None,
    first: Floats,
    region: Region,
    judge: Callable[[Any], Mapping[Hashable, Estimates]],
    settings: Settings,
) -> Limited | None:
    """Return None if the search cannot begin.

    Args:
        engine: Runs the goals.
        goals: The objective, and then each limited outcome's value + margin × standard error.
        params_at: Gives their parameters at a point, such as the `first`.
        axes: The derivative of that, flattened, unless it is the identity.
        first: Where to begin.
        region: Where the points may lie.
        judge: Evaluates the limited outcomes at some parameters, as `Fit.evaluate` does.
        settings: With their `limits`.
    """
    goals, limits = engine.place(list(goals)), np.array(list(settings.limits.values()))

    def slopes_at(x: Floats) -> Slope:
        return Slope._make(
            map(np.array, zip(*(engine.run(slope, goal, params_at(x)) for goal in goals), strict=True))
        )

    opening = slopes_at(first)
    # A goal takes the start as known, so its bound falls short of the evaluated one by so much.
    unit, short = np.asarray(opening.unit), 0 * limits

    def point_at(x: Floats, found: Slope | None = None) -> Point | None:
        found = found or slopes_at(x)
        heights, slopes = found.height - np.append(0, limits - short), np.asarray(found.gradient)
        slopes = np.where(np.less(region.low, region.high), slopes if axes is None else slopes @ axes, 0)
        sound = (
            np.isfinite(heights).all() and np.isfinite(slopes).all() and (found.danger < opening.limit).all()
        )
        return Point(x, np.asarray(heights) / unit, slopes / unit[:, None]) if sound else None

    if (point := point_at(first, opening)) is None:
        return None
    # With a margin, a hair more does no harm, and spares the search many tiny steps.
    curve, slack = [point.heights[0]], 1e-4 if settings.pessimism else 1e-7
    with progress("Searching"):
        for _ in range(MOST_ROUNDS):
            found = ascend_within(point_at, point, region, settings.steps + 1 - len(curve), slack)
            point, curve, estimates = found.point, curve + found.curve[1:], judge(params_at(found.point.x))
            bounds = np.array([x.value[0] + settings.margin * x.std_error[0] for x in estimates.values()])
            missed = (bounds - limits) / unit[1:] - point.heights[1:]
            matters = (found.prices > 0) | (bounds - limits > 2 * slack * unit[1:])
            if not (np.abs(missed[matters]) > slack).any() or not np.isfinite(missed).all():
                break
            short, point = (
                short + missed * unit[1:],
                point._replace(heights=point.heights + np.append(0, missed)),
            )
    # Rounds close the gap geometrically, so whatever is left is a sliver of the margin.
    allowed = 2 * slack * unit[1:] + 0.05 * (bounds - [x.value[0] for x in estimates.values()])
    if not (bounds - limits <= allowed).all():
        raise _unmet(estimates, settings, found.converged)
    fields: dict[str, Any] = {"objective": point.heights[0] * unit[0], "curve": np.array(curve) * unit[0]}
    fields |= {"steps": len(curve) - 1, "converged": found.converged, "blocked": found.blocked}
    prices = dict(zip(settings.limits, (found.prices * unit[0] / unit[1:]).tolist(), strict=True))
    return Limited(Ascent(params=params_at(point.x), **fields), prices, estimates)


def _unmet(estimates: Mapping[Hashable, Estimates], settings: Settings, converged: bool) -> InputError:
    nearest = "; ".join(
        f"{name} of {number(x.value[0], x.std_error[0])}, or "
        f"{number(x.value[0] + settings.margin * x.std_error[0], x.std_error[0])} with its margin, "
        f"against {settings.limits[name]:g}"
        for name, x in estimates.items()
    )
    within = all(x.value[0] <= settings.limits[name] for name, x in estimates.items())
    cure = "Loosen a limit" + ", log more, or lower pessimism= to narrow the margins" * within
    if not converged:
        return InputError(
            f"The search stopped before any policy met at_most=. The last has {nearest}. Raise steps=."
        )
    return InputError(
        f"No policy meets at_most=. The nearest that the search found has {nearest}. {cure}. A limit is "
        "on the discounted sum over all the steps, and not on one step."
    )
