"""The cost of a formula fit, which its features must give in the logs and wherever the policies go."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError, listing
from ..policies.costs import Cost, checked_amounts, costs_by_action, fitted_costs, require_represented
from ..tables.columns import Floats
from ..tables.labels import plain
from .choices import Choice
from .expectations import NextFeatures
from .style import Style
from .variables import distinct_rows, take


def formula_cost(cost: Any, policies: NextFeatures) -> Cost:
    features, rows = policies.features, policies.rows
    logged, columns, style = rows.cells.frame, features.actions, rows.style
    state = [name for name in rows.logged.frame if name not in columns]

    def labels_of(pairs: pd.DataFrame) -> list[Any]:
        parts = [np.asarray(style.array(pairs[name].values, name)) for name in columns]
        return list(map(plain, zip(*parts, strict=True) if len(parts) > 1 else parts[0]))

    def amounts_at(pairs: pd.DataFrame) -> Floats:
        if callable(cost):
            actions = tuple(style.array(pairs[name].values, name) for name in columns)
            return _call(cost, style, pairs[state], actions if len(actions) > 1 else actions[0])
        known = labels_of(_distinct(logged, columns)[0])
        by_action = dict(zip(known, costs_by_action(cost, known), strict=True))
        examples, kinds = _distinct(pairs, columns)
        return np.array([by_action.get(label, 0.0) for label in labels_of(examples)])[kinds]

    def expected_amounts(states: pd.DataFrame, choices: Sequence[Choice]) -> Floats:
        total = np.zeros(len(states))
        for taken, pairs, chance in (choice.taken(states) for choice in choices):
            if len(taken):
                total[taken] += chance * amounts_at(pairs)
        return total

    matrix, amounts = features.expected(logged, Choice.logged(logged, columns)), amounts_at(logged)
    # Arithmetic on single-precision columns is rounded more coarsely than the tolerance allows for.
    slack = 10 if any(style.types[name].single for name in rows.logged.frame) else 1
    coefficients, seen, largest = fitted_costs(matrix, amounts), [amounts], np.abs(amounts).max()
    require_represented(matrix @ coefficients, amounts, slack * largest, "in the logs")
    for name, answers in policies.all_answers():
        seen.append(expected_amounts(answers.states, answers.choices))
        fitted = features.expected(answers.states, answers.choices) @ coefficients
        scale = slack * max(largest, np.abs(seen[-1]).max())
        require_represented(fitted, seen[-1], scale, f"both in the logs and where policy {name!r} goes")
    return Cost.of(cost, np.array([ends(x) for x in seen for ends in (np.min, np.max)]), coefficients)


def _distinct(pairs: pd.DataFrame, columns: tuple[str, ...]) -> tuple[pd.DataFrame, Any]:
    examples, kinds = distinct_rows((pairs[name].values for name in columns), len(pairs))
    return take(pairs, examples, columns), kinds


def _call(cost: Any, style: Style, states: pd.DataFrame, actions: Any) -> Floats:
    try:
        amounts = cost(style.table(states), actions)
    except Exception as error:
        raise InputError(
            f"cost raised {error!r}. It is called as cost(states, actions), with a table of many states "
            f"({listing(states.columns, 20) or 'no columns'}) and an array of actions, and must return a "
            "number for each."
        ) from error
    return checked_amounts(amounts, (len(states),))
