"""How large a sieve must be: double it until the values stop moving, and take the larger of the last two.

A move is judged by the standard error of the difference, as in Chen, Christensen and Kankanala's rule
for non-parametric IV. The first two sizes may agree by chance, and any two may both lack a column, so the
larger is also put to the test of the features. At each size the bumps are damped until the process contracts.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ...core.features.product import Product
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
# Multiples of the least damping.
DAMPINGS = (1, 8, 64)


@dataclass(frozen=True, eq=False)
class _Watched:
    """The watched values at one size, followed by their contrasts with the first.

    Attributes:
        damping: The multiple of the least damping that the `problem` has.
        unstable: The number of policies that the logs determine, but under which it does not contract.
    """

    problem: Problem
    damping: int
    quantities: Quantities
    scored: Scored
    value: Floats
    scores: Floats
    unstable: int

    @staticmethod
    def of(problem: Problem, *task: Any) -> "_Watched":
        quantities, tried = problem.values(*task)[1], []
        for damping in DAMPINGS:
            scored = Scored.of((damped := _damped(problem, damping)).engine, quantities)
            answers = scored.answers(quantities)
            # All sizes share the start's own error.
            first, found = np.isfinite(answers.value).argmax(), (answers.value, scored.of_fit)
            value, scores = (np.concatenate([x, x[1:] - x[first]]) for x in found)
            unstable = int((answers.identified & np.isnan(answers.value)).sum())
            tried.append(_Watched(damped, damping, quantities, scored, value, scores, unstable))
            if not unstable:
                break
        return min(tried, key=lambda one: one.unstable)

    @property
    def identified(self) -> int:
        return self.unstable + int(np.isfinite(self.value[: len(self.quantities)]).sum())

    def agrees_with(self, larger: "_Watched") -> bool:
        error, of_difference = (
            np.sqrt(variances(x, self.problem.logs.ways))
            for x in (larger.scores, larger.scores - self.scores)
        )
        round_off = 1e-9 * np.fmax.reduce(np.abs(larger.value))
        # A smaller size that is mere noise would agree with anything.
        allowed = np.maximum(LEAST_Z * np.fmin(of_difference, error), LEAST_SHARE * error) + round_off
        moved = np.isfinite(larger.value) & ~(np.abs(larger.value - self.value) <= allowed)
        return not (moved.any() or larger.unstable)


def _damped(problem: Problem, multiple: int) -> Problem:
    if multiple == 1:
        return problem
    source, features = problem.engine.source, cast(Product, problem.features)
    source = replace(source, features=replace(features, damping=multiple * features.damping))
    return replace(problem, engine=replace(problem.engine, source=source))


def grow(
    sieve: Sieve,
    at: Callable[[Size], Problem],
    fitted_size: Size,
    policies: Any,
    discount: float,
    start: Any,
    horizon: int | None,
    bar: Any,
) -> tuple[Problem, Growth]:
    """Choose the fit for some policies, by watching a few of them. `at` fits the logs at a size."""
    policies, total = unstacked(policies), 0
    if isinstance(policies, Mapping) and (total := len(names := list(policies))):
        policies = {names[j]: policies[names[j]] for j in spread_over(np.arange(total), MOST_WATCHED)}

    seen: dict[Size, _Watched] = {}

    def watched(size: Size) -> _Watched:
        if size not in seen:
            bar.set_description_str(f"Growing the features, now {at(size).features.width:,}", refresh=False)
            seen[size] = _Watched.of(at(size), policies, discount, start, horizon)
        return seen[size]

    size = best = sieve.first
    refined: tuple[str, ...] = ()
    widths, move, misfits, settled = [at(size).features.width], np.nan, 0, False
    while watched(size).identified:
        *along_one, larger = sieve.steps(size)
        if obstacle := _obstacle(sieve, at, larger) if larger != fitted_size else "":
            break
        if watched(larger).identified < watched(best).identified:
            obstacle = "the logs do not identify more"
            break
        best = larger if watched(larger).unstable <= watched(best).unstable else best
        widths.append(watched(larger).problem.features.width)
        move = float(np.fmax.reduce(np.abs(watched(larger).value - watched(size).value)))
        if not (settled := watched(size).agrees_with(watched(larger))):
            # Grow only where it is needed, since powers of the action cost much variance.
            size = next((one for one in along_one if watched(one).agrees_with(watched(larger))), larger)
            continue
        refined = () if size == sieve.first else sieve.refined(larger)
        at_fault = _at_fault(watched(larger).problem, watched(larger), refined, tuple(sieve.state))
        if not at_fault or (misfits := misfits + 1) > MOST_MISFITS:
            break
        size = _enlarged(size, along_one, larger, at_fault, sieve.state)
    else:
        obstacle = "the logs do not identify more"
    return watched(best).problem, Growth(
        widths=tuple(widths[: widths.index(watched(best).problem.features.width) + 1]),
        damping=watched(best).damping,
        refined=refined if settled else (),
        state=tuple(sieve.state),
        settled=settled,
        move=move,
        obstacle=obstacle,
        watched=len(policies),
        policies=total,
        scored=watched(best).scored if len(policies) == total else None,
    )


def _obstacle(sieve: Sieve, at: Callable[[Size], Problem], size: Size) -> str:
    if not sieve.affords(size):
        return "more would pass max_features=, or be too many for the rows"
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
