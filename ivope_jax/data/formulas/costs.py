"""The cost of a formula fit, which its features must give in the logs and wherever the policies go."""

from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError, listing
from ..policies.costs import Cost, checked_amounts, costs_by_action, fitted_costs, require_represented
from ..tables.columns import Floats
from .choices import Choice
from .expectations import NextFeatures
from .variables import take


def formula_cost(cost: Any, policies: NextFeatures) -> Cost:
    features, rows = policies.features, policies.rows
    logged, action = rows.cells.frame, features.action
    state = [name for name in rows.logged.frame if name != action]

    def amounts_at(states: pd.DataFrame, actions: Any) -> Floats:
        if callable(cost):
            table = rows.style.show(states[state])
            return _call(cost, table, rows.style.column(actions, action), state)
        known = pd.Index(np.asarray(logged[action].unique()))
        return np.append(costs_by_action(cost, known.tolist()), 0)[known.get_indexer(np.asarray(actions))]

    def expected_amounts(states: pd.DataFrame, choices: tuple[Choice, ...]) -> Floats:
        total = np.zeros(len(states))
        for actions, chance in (choice.spread(len(states)) for choice in choices):
            if len(taken := np.flatnonzero(chance)):
                total[taken] += chance[taken] * amounts_at(take(states, taken), actions[taken])
        return total

    matrix = features.expected(logged, (Choice(logged[action].values, np.ones(1)),))
    amounts = amounts_at(logged, logged[action].values)
    coefficients, seen = fitted_costs(matrix, amounts), [amounts]
    require_represented(matrix @ coefficients, amounts, np.abs(amounts).max(), "in the logs")
    for name, answers in policies.all_answers():
        seen.append(expected_amounts(answers.states, answers.choices))
        fitted = features.expected(answers.states, answers.choices) @ coefficients
        scale = max(np.abs(amounts).max(), np.abs(seen[-1]).max())
        require_represented(fitted, seen[-1], scale, f"both in the logs and where policy {name!r} goes")
    return Cost.of(cost, np.array([ends(x) for x in seen for ends in (np.min, np.max)]), coefficients)


def _call(cost: Any, table: Any, actions: Any, state: list[str]) -> Floats:
    try:
        amounts = cost(table, actions)
    except Exception as error:
        raise InputError(
            f"cost raised {error!r}. It is called as cost(states, actions), with a table of many states "
            f"({listing(state, 20) or 'no columns'}) and an array of actions, and must return a number for "
            "each."
        ) from error
    return checked_amounts(amounts, (len(actions),))
