"""Learn on the rows outside each fold, and value that policy on the fold itself, beside today's."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np

from ...data.policies.logged import as_logged
from ...data.rows.folds import KeptTable
from ...data.rows.roles import Roles
from ...data.rows.splitting import select_rows
from ...data.tables.coding import Mask
from ...data.tables.tables import Table, open_table
from ...errors import InputError, NotIdentifiedError
from ...problems.derived.folds import CrossFitted
from ...problems.estimates import Estimates, Solved
from ...problems.evaluating import evaluate
from ...problems.model_estimates import ModelEstimates
from ...problems.observed.estimates import ObservedReturns
from ...problems.problem import Problem
from ...problems.side_by_side import Deferred, with_each_outcome
from ...runtime.progress import in_progress
from ..descriptions import describe_estimates, describe_outcomes
from ..evaluation import Evaluation
from .learned import LearnedPolicy
from .settings import Settings


@dataclass(frozen=True, eq=False)
class Refit:
    """The rows of a fit, and how to fit any part of them in the same way."""

    rows: KeptTable
    fitted: Callable[[Table], Problem]

    @staticmethod
    def of(table: Table | None, roles: Roles, fitted: Callable[[Table], Problem]) -> "Refit | None":
        return Refit(rows, fitted) if (rows := KeptTable.of(table, roles)) else None


def cross_fitted(
    learn: Callable[[Problem], LearnedPolicy],
    problem: Problem,
    refit: Refit,
    folds: int,
    settings: Settings,
    start: object,
    cost: object,
) -> LearnedPolicy:
    """Return the policy that is learned on all the logs, with its `held_out` values."""

    def fitted(rows: Mask) -> Problem:
        part = refit.fitted(open_table(select_rows(refit.rows.table, np.flatnonzero(rows))))
        return part if problem.instrumented else part.naive

    def values(policies: object, part: Problem, charged: bool) -> Estimates:
        opening = part.feature_map.read_start(start)
        return evaluate(
            part, policies, settings.discount, opening, settings.horizon, cost if charged else None
        )

    @contextmanager
    def in_fold(number: int) -> Iterator[None]:
        try:
            yield
        except (InputError, NotIdentifiedError) as error:
            raise type(error)(
                f"In fold {number + 1} of folds={folds}: {error} If all the logs can be fitted and valued, a "
                "rare label may be missing from the fold or from the rest. Merge it with another."
            ) from None

    fold, learned, each, held_out = refit.rows.folds(folds, settings.seed), learn(problem), [], []
    for number in in_progress("Learning on folds", range(folds)):
        with in_fold(number):
            each.append(copy.copy(learn(fitted(fold != number))))  # A copy lets go of the fit.
    for number in in_progress("Valuing on folds", range(folds)):
        policies = {"learned": each[number], "today": as_logged(), "another fold's": each[number - 1]}
        with in_fold(number):
            held_out.append(
                with_each_outcome(fitted(fold == number), settings.outcome, partial(values, policies))
            )
    parts = [cast(Solved, own) for own, _ in held_out]
    reasons = [part.markov_since for part in parts if isinstance(part, ModelEstimates) and part.markov_since]
    if reasons and (
        len(reasons) < folds or isinstance(values({0: as_logged()}, problem, False), ObservedReturns)
    ):
        raise InputError(
            f"With folds={folds}, a fold is too small for the observed returns, since {reasons[0]}. Use "
            "fewer folds, or pass markov=True to iv.randomized."
        )
    estimates = CrossFitted.of(*parts)
    outcomes = {
        name: Deferred(CrossFitted.of, tuple(each[name] for _, each in held_out)) for name in held_out[0][1]
    }
    result = Evaluation(estimates, outcomes)
    gain = estimates.contrast(("learned - today",), [0], [1])
    values_of, of_gain = (describe_estimates(x, 0.95, compared=False) for x in (estimates, gain))
    headline = replace(values_of, title="Held-out value", rows=[*values_of.rows, *of_gain.rows])
    report = headline, *describe_outcomes(estimates, outcomes if settings.limits else {}), *learned._report
    return replace(learned, held_out=result, _report=report)
