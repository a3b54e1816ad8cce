"""How large a sieve must be: double it until the values stop moving, and take the larger of the last two.

A move is judged by the standard error of the difference, as in Chen, Christensen and Kankanala's rule
for non-parametric IV. The first two sizes may agree by chance, and any two may both lack a column, so the
larger is also put to the test of the features.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from ...core.summaries.two_way import TwoWay
from ...data.policies.parametric import unstacked
from ...data.rows.two_way import variances
from ...data.tables.columns import Floats
from ...errors import InputError
from ...runtime.quantities import Quantities
from ...runtime.scores import Scored
from ..estimates import spread_over
from ..misfit import misfit_under
from ..problem import Growth, Problem
from .sieve import Sieve, Size

MOST_WATCHED = 7
# A move counts if it passes both so many standard errors of the difference and this share of the value's.
LEAST_Z, LEAST_SHARE = 2.5, 0.3
# How often a misfit may call for more features. An invalid instrument always misfits.
MOST_MISFITS = 2


@dataclass(frozen=True, eq=False)
class _Watched:
    """The watched values at one size, followed by their contrasts with the first."""

    quantities: Quantities
    value: Floats
    scores: Floats
    ways: TwoWay | None

    @staticmethod
    def of(problem: Problem, *task: Any) -> "_Watched":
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
    sieve: Sieve,
    at: Callable[[Size], Problem],
    fitted_size: Size,
    policies: Any,
    discount: float,
    start: Any,
    horizon: int | None,
) -> tuple[Size, Growth]:
    """Choose the size for some policies, by watching a few of them. `at` fits the logs at a size."""
    policies, total = unstacked(policies), 0
    if isinstance(policies, Mapping) and (total := len(names := list(policies))):
        policies = {names[j]: policies[names[j]] for j in spread_over(np.arange(total), MOST_WATCHED)}

    @cache
    def watched(size: Size) -> _Watched:
        return _Watched.of(at(size), policies, discount, start, horizon)

    size = best = sieve.first
    refined: tuple[str, ...] = ()
    widths, move, misfits, settled = [at(size).features.width], np.nan, 0, False
    while np.isfinite(watched(size).value).any():
        *along_one, larger = sieve.steps(size)
        if obstacle := _obstacle(sieve, at, larger) if larger != fitted_size else "":
            break
        if (np.isfinite(watched(best).value) & np.isnan(watched(larger).value)).any():
            obstacle = "the logs do not identify more"
            break
        best, fitted = larger, at(larger)
        widths.append(fitted.features.width)
        move = float(np.nanmax(np.abs(watched(larger).value - watched(size).value)))
        if not (settled := watched(size).agrees_with(watched(larger))):
            # Grow only where it is needed, since powers of the action cost much variance.
            size = next((one for one in along_one if watched(one).agrees_with(watched(larger))), larger)
            continue
        refined = () if size == sieve.first else sieve.refined(larger)
        at_fault = _at_fault(fitted, watched(larger), refined, tuple(sieve.state))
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


def _obstacle(sieve: Sieve, at: Callable[[Size], Problem], size: Size) -> str:
    if not sieve.affords(size):
        return "the rows are too few for more, or the size limit is reached"
    try:
        at(size)
    except InputError:
        return "a larger instrument or method would pass its size limit"
    return ""


def _at_fault(
    problem: Problem, watched: _Watched, refined: tuple[str, ...], state: tuple[str, ...]
) -> tuple[str, ...]:
    if set(refined).issuperset(state) and refined:
        return ()
    owners = np.flatnonzero(np.isfinite(watched.value[: len(watched.quantities)]))
    return misfit_under(problem, watched.quantities, owners).at_fault(refined, state)


def _enlarged(size: Size, along_one: list[Size], larger: Size, at_fault: tuple[str, ...], state: Any) -> Size:
    """Return the size to go on from: with the columns that were wrongly left out, or else the next."""
    if lacking := tuple(name for name in at_fault if name in state and name not in size.columns):
        return replace(size, columns=size.columns + lacking)
    return along_one[0] if along_one and all(name in state for name in at_fault) else larger
