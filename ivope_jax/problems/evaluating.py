"""From the user's policies, start and cost to estimates: the one place that chooses their kind."""

from dataclasses import replace
from typing import Any

from ..data.policies.logged import follows_logs
from ..data.policies.start import LoggedStart, Subgroup, is_placed
from ..runtime.quantities import Quantities
from .estimates import Estimates
from .model_estimates import ModelEstimates
from .observed.estimates import ObservedReturns
from .problem import Problem


def evaluate(
    problem: Problem, policies: Any, discount: float, start: object, horizon: int | None, cost: object
) -> Estimates:
    """Read the policies and the cost, given a start from `FeatureMap.read_start`. Nothing is computed yet."""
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
        study = Study.of(model.problem, start, quantities)
    except MarkovNeeded as reason:
        return replace(model, markov_since=str(reason))
    corrections = Corrections(study, quantities, study.design.terms.ask(policies, quantities))
    origin = _in_words(replace(start, placed=False) if isinstance(start, Subgroup) else start)
    return ObservedReturns(model.problem, names, replace(quantities, origin=origin), corrections, model)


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
