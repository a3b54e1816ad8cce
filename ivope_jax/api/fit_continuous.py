"""The way in for continuous states when no formula is known."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..analyses.learning.cross_fitting import Refit
from ..data.arguments import checked_count, checked_number
from ..data.tables.tables import Table
from ..errors import InputError
from ..problems.choice import read_method
from ..problems.problem import Problem
from .fitted import Fit, checked_fit


def fit_continuous(
    data: Any,
    *,
    state: str | Sequence[str],
    action: str | Sequence[str],
    instrument: Any,
    reward: str | Sequence[str],
    features: str | Callable[[Any, Any], Any] = "auto",
    next_state: str | Sequence[str] | Mapping[str, str] | None = None,
    terminal: str | None = None,
    episode: str | Sequence[str] | None = None,
    time: str | None = None,
    cluster: Any = None,
    count: str | None = None,
    weight: str | None = None,
    method: str = "auto",
    transitions: str = "instrumented",
    ridge: float = 0.0,
    missing: str = "raise",
    censored: str = "raise",
    cluster_buckets: int | None = None,
    max_features: int = 1700,
) -> Fit:
    """Fit logs with continuous states, and learn the features. It needs the `formula` extra.

    The fit finds the state columns that matter. `Fit.evaluate` then grows the features until the values
    settle, and says what it chose. Policies and starts are as in `fit_formula`.

    Args:
        data: Logs in any form that `fit` takes. All their rows are held in memory.
        state: The state's columns. Each holds numbers, labels, or an array of numbers in every row.
        action: The column of actions, or a list of columns. Numbers with over 10 values are continuous.
        instrument: Columns that move the action from outside, or `lag` of them, and the state's columns too
            if they are not confounded. Or `randomized(...)`, which trusts a nudge's randomisation alone.
            None, or just the state and the action, assumes that nothing is confounded.
        reward: The column of rewards, or a list of outcomes. Learned features are grown for each of those.
        features: "auto", or a JAX function from a state and an action to a vector, which is used as it is.
            The state is an array of its columns, as in `parametric`. The action is a number, an array if it
            has several columns, or a label's place in their order. It may also take and give n rows at once.
        next_state: The columns of the next values, in the order of `state`, or a mapping as in `fit_formula`.
        terminal: As in `fit_formula`.
        episode: As in `fit_formula`.
        time: As in `fit_formula`.
        cluster: As in `fit_formula`.
        count: As in `fit_formula`.
        weight: As in `fit_formula`.
        method: As in `fit`.
        transitions: As in `fit`.
        ridge: λ in (Σ̂ + λI)⁻¹, on the features as they are learned or given.
        missing: As in `fit_formula`.
        censored: As in `fit_formula`.
        cluster_buckets: As in `fit_formula`.
        max_features: The most features that are learned. The time grows as the rows times its square.

    Raises:
        InputError: The data or an argument cannot be used.
    """
    try:
        from ..problems.continuous.feature_map import given_problem, sieve_problem
    except ImportError as error:
        raise ImportError("fit_continuous needs the formula extra: formulaic and cloudpickle.") from error
    from ..problems.continuous.reading import open_continuous_logs, read_continuous_logs

    chosen, ridge = read_method(method, transitions), checked_number("ridge", ridge)
    most = checked_count("max_features", max_features, high=4096)
    if not callable(features) and not (isinstance(features, str) and features == "auto"):
        raise InputError(
            'features= is "auto" or a JAX function of a state and an action. Formulas go to iv.fit_formula.'
        )
    specification, table = open_continuous_logs(
        data,
        state=state,
        action=action,
        instrument=instrument,
        reward=reward,
        next_state=next_state,
        terminal=terminal,
        episode=episode,
        time=time,
        cluster=cluster,
        count=count,
        weight=weight,
        missing=missing,
        censored=censored,
        cluster_buckets=cluster_buckets,
    )
    problem_of = partial(given_problem, features) if callable(features) else partial(sieve_problem, most)

    def fitted(table: Table) -> Problem:
        problem = problem_of(specification, read_continuous_logs(table, specification), chosen, ridge)
        return problem.naive if specification.unconfounded else problem

    return checked_fit(fitted(table), Refit.of(table, specification.roles, fitted))
