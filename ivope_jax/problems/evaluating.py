"""From the user's policies, start and cost to estimates: the one place that chooses their kind."""

from dataclasses import replace
from typing import Any

from ..data.policies.logged import follows_logs
from ..data.policies.start import LOGGED_STATES, LoggedStart, Subgroup, is_placed
from ..data.policies.subgroups import subgroups
from ..data.rows.roles import names_in
from ..runtime.progress import in_progress
from ..runtime.quantities import Quantities
from .derived.subgroups import BySubgroup
from .estimates import Estimates, Solved
from .model_estimates import ModelEstimates
from .observed.estimates import ObservedReturns
from .problem import Problem


def evaluate(
    problem: Problem,
    policies: Any,
    discount: float,
    start: object,
    horizon: int | None,
    cost: object,
    like: Solved | None = None,
) -> Solved:
    """Read the policies and the cost, given a start from `FeatureMap.read_start`. Nothing is computed yet.

    `like` are estimates that differ only in their policies, and so can lend all that is free of those.
    """
    problem = problem.adapted(policies, discount, start, horizon)
    names, quantities = problem.values(policies, discount, start, horizon)
    quantities = replace(starting_from(quantities, start, problem), follows_logs=follows_logs(policies))
    held = growth.scored if (growth := problem.feature_map.growth) and cost is None else None
    model = ModelEstimates(problem.charging(cost, quantities), names, quantities, held)
    if problem.nudges is None or problem.nudges.markov or not problem.instrumented:
        return model
    # Other fits are spared SciPy's import.
    from .observed.corrections import Corrections, Study
    from .observed.episodes import MarkovNeeded

    try:
        study = (
            like.study if isinstance(like, ObservedReturns) else Study.of(model.problem, start, quantities)
        )
    except MarkovNeeded as reason:
        return replace(model, markov_since=str(reason))
    corrections = Corrections(study, quantities, study.design.terms.ask(policies, quantities))
    origin = _in_words(replace(start, placed=False) if isinstance(start, Subgroup) else start)
    return ObservedReturns(model.problem, names, replace(quantities, origin=origin), corrections, model)


def evaluate_by(
    problem: Problem,
    policies: object,
    discount: float,
    start: object,
    horizon: int | None,
    cost: object,
    by: object,
) -> Estimates:
    """Do the same for each subgroup of the start, if `by` names any."""
    if by is None:
        return evaluate(problem, policies, discount, start, horizon, cost)
    starts = subgroups(start, by, discount, problem.logs, problem.feature_map.start_column)
    each = {
        label: evaluate(problem, policies, discount, starts[label], horizon, cost)
        for label in in_progress("Subgroups", list(starts))
    }
    # The two estimators' rows would not be comparable.
    corrected = any(isinstance(x, ObservedReturns) for x in each.values())
    refusals = {
        label: f"The observed returns give the subgroup {label!r} no value, since {x.markov_since}."
        for label, x in each.items()
        if corrected and isinstance(x, ModelEstimates)
    }
    placed = "an average person, placed in " * (not corrected and next(iter(starts.values())).placed)
    whole = _in_words(replace(start, placed=False) if isinstance(start, Subgroup) else start or LOGGED_STATES)
    return BySubgroup.of(each, f"{placed}{whole}, by {' and '.join(map(str, names_in(by)))}", refusals)


def _in_words(start: object) -> str | None:
    if start is None:
        return None
    if isinstance(start, LoggedStart):
        return start.value
    if isinstance(start, Subgroup):
        return start.words
    is_table = hasattr(start, "__len__") and not isinstance(start, str | tuple)
    return "the distribution given" if is_table else repr(start) if isinstance(start, str) else str(start)


def starting_from(quantities: Quantities, start: object, problem: Problem) -> Quantities:
    """Note what reports and checks need to know of the user's start."""
    varied = start if isinstance(start, Subgroup) and start.varied else None
    size = varied.rows.sample_size(problem.engine.source.summary) if varied else None
    return replace(quantities, origin=_in_words(start), start_size=size, placed=is_placed(start))
