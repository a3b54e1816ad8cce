"""How large a sieve must be: double it until the values stop moving, and take the larger of the last two.

A move is judged by the standard error of the difference, as in Chen, Christensen and Kankanala's rule
for non-parametric IV. The first two sizes may agree by chance, and any two may both lack a column, so the
larger is also put to the test of the features.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.summaries.two_way import TwoWay
from ..data.policies.parametric import unstacked
from ..data.rows.two_way import variances
from ..data.tables.columns import Floats
from ..errors import InputError
from ..runtime.quantities import Quantities
from ..runtime.scores import Scored
from .estimates import spread_over
from .misfit import misfit_under

if TYPE_CHECKING:
    from ..data.continuous.sieve import Size
    from .continuous import SieveProblem

MOST_WATCHED = 7
# A move counts if it passes both so many standard errors of the difference and this share of the value's.
LEAST_Z, LEAST_SHARE = 2.5, 0.3
# How often a misfit may call for more features. An invalid instrument always misfits.
MOST_MISFITS = 2


@dataclass(frozen=True, kw_only=True)
class Growth:
    """How the size was chosen.

    Attributes:
        widths: The numbers of features that were tried, in order.
        refined: The columns of the `state` in which the values are shown to have settled.
        settled: Whether the last step left the values where they were.
        move: The greatest change in a watched value or contrast at that step. NaN if there was no step.
        obstacle: If they had not settled, why there was no further step.
        watched: The number of policies that were watched, and `policies` that of all.
    """

    widths: tuple[int, ...]
    refined: tuple[str, ...]
    state: tuple[str, ...]
    settled: bool
    move: float
    obstacle: str
    watched: int
    policies: int


@dataclass(frozen=True, eq=False)
class _Watched:
    """The watched values at one size, followed by their contrasts with the first."""

    quantities: Quantities
    value: Floats
    scores: Floats
    ways: TwoWay | None

    @staticmethod
    def of(problem: "SieveProblem", *task: Any) -> "_Watched":
        quantities = problem.values(*task)[1]
        quantities = quantities.taken_as_known() or quantities  # All sizes share the start's own error.
        scored = Scored.of(problem.engine, quantities)
        found = scored.answers(quantities).value, scored.scores(quantities)
        value, scores = (np.concatenate([x, x[1:] - x[np.isfinite(found[0]).argmax()]]) for x in found)
        return _Watched(quantities, value, scores, problem.logs.ways)

    def agrees_with(self, larger: "_Watched") -> bool:
        error = np.sqrt(variances(larger.scores, self.ways))
        of_difference = np.sqrt(variances(larger.scores - self.scores, self.ways))
        round_off = 1e-9 * np.nanmax(np.abs(larger.value))
        allowed = np.maximum(LEAST_Z * of_difference, LEAST_SHARE * error) + round_off
        return not (np.isfinite(larger.value) & ~(np.abs(larger.value - self.value) <= allowed)).any()


def grow(
    problem: "SieveProblem", policies: Any, discount: float, start: Any, horizon: int | None
) -> tuple["Size", Growth]:
    """Choose the size for some policies, by watching a few of them."""
    sieve, policies, total = problem.sieve, unstacked(policies), 0
    if isinstance(policies, Mapping) and (total := len(names := list(policies))):
        policies = {names[j]: policies[names[j]] for j in spread_over(np.arange(total), MOST_WATCHED)}

    @cache
    def watched(size: "Size") -> _Watched:
        return _Watched.of(problem.at(size), policies, discount, start, horizon)

    size = best = sieve.first
    refined: tuple[str, ...] = ()
    widths, move, misfits, settled = [problem.at(size).features.width], np.nan, 0, False
    while np.isfinite(watched(size).value).any():
        *along_one, larger = sieve.steps(size)
        if obstacle := _obstacle(problem, larger) if larger != problem.size else "":
            break
        if (np.isfinite(watched(best).value) & np.isnan(watched(larger).value)).any():
            obstacle = "the logs do not identify more"
            break
        best, fitted = larger, problem.at(larger)
        widths.append(fitted.features.width)
        move = float(np.nanmax(np.abs(watched(larger).value - watched(size).value)))
        if not (settled := watched(size).agrees_with(watched(larger))):
            # Grow only where it is needed, since powers of the action cost much variance.
            size = next((one for one in along_one if watched(one).agrees_with(watched(larger))), larger)
            continue
        refined = () if size == sieve.first else fitted.refined
        at_fault = _at_fault(fitted, watched(larger), refined)
        if not at_fault or (misfits := misfits + 1) > MOST_MISFITS:
            break
        size = _enlarged(size, along_one, larger, at_fault, sieve.state)
    else:
        obstacle = "the logs do not identify more"
    return best, Growth(
        widths=tuple(widths),
        refined=refined if settled else (),
        state=tuple(sieve.state),
        settled=settled,
        move=move,
        obstacle=obstacle,
        watched=len(policies),
        policies=total,
    )


def _obstacle(problem: "SieveProblem", size: "Size") -> str:
    if not problem.sieve.affords(size):
        return "the rows are too few for more, or the size limit is reached"
    try:
        problem.at(size)
    except InputError:
        return "a larger instrument or method would pass its size limit"
    return ""


def _at_fault(problem: "SieveProblem", watched: _Watched, refined: tuple[str, ...]) -> tuple[str, ...]:
    if set(refined).issuperset(problem.specification.state) and refined:
        return ()
    owners = np.flatnonzero(np.isfinite(watched.value[: len(watched.quantities)]))
    return misfit_under(problem, watched.quantities, owners).at_fault(refined, problem.specification.state)


def _enlarged(
    size: "Size", along_one: list["Size"], larger: "Size", at_fault: tuple[str, ...], state: Any
) -> "Size":
    """Return the size to go on from: with the columns that were wrongly left out, or else the next."""
    if lacking := tuple(name for name in at_fault if name in state and name not in size.columns):
        return replace(size, columns=size.columns + lacking)
    return along_one[0] if along_one and all(name in state for name in at_fault) else larger
