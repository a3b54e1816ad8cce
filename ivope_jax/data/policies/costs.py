"""A known cost of each step, as users write it, and as a combination of the features."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..logs.logs import Labels
from ..tables.columns import Floats
from .probabilities import as_numbers, code_of, unwrap

# Relative to the greatest cost.
TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False, kw_only=True)
class Cost:
    """c(s, a) = φ(s, a)ᵀ coefficients, with its least and greatest amounts, and in words."""

    coefficients: Floats
    bounds: tuple[float, float]
    words: str

    @staticmethod
    def of(given: Any, amounts: Floats, coefficients: Floats) -> "Cost":
        words = (
            "a function of the state and action"
            if callable(given)
            else ", ".join(f"{amount:g} for action {action!r}" for action, amount in unwrap(given).items())
        )
        return Cost(coefficients=coefficients, bounds=(amounts.min(), amounts.max()), words=words or "none")


def checked_amounts(amounts: Any, shape: tuple[int, ...]) -> Floats:
    numbers = as_numbers(amounts, "The amounts of cost=")
    if numbers.shape not in ((), shape) or not np.isfinite(numbers).all():
        raise InputError("cost= must give one finite number for each state and action.")
    return np.broadcast_to(numbers, shape)


def costs_by_action(cost: Any, actions: Collection[Any]) -> Floats:
    """Read a mapping, in which an action that is not listed costs nothing."""
    if not isinstance(cost := unwrap(cost), Mapping):
        raise InputError(
            "cost= maps actions to what each costs, as in {'treat': 2.5}, or is a function of the state and "
            f"the action; got {cost!r}."
        )
    codes, amounts = {action: code for code, action in enumerate(actions)}, np.zeros(len(actions))
    for action, amount in cost.items():
        if (code := code_of(action, codes)) is None:
            raise InputError(
                f"cost= names the unknown action {action!r}. The actions are {listing(actions)}. Correct the "
                "label, or give a function of the state and the action."
            )
        amounts[code] = checked_amounts(amount, ())
    return amounts


def fitted_costs(features: Any, amounts: Floats) -> Floats:
    """Return the least-squares coefficients on a dense or sparse matrix of features."""
    gram = (features.T @ features) @ np.eye(features.shape[1])
    unit = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    inverse = unit[:, None] * np.linalg.pinv(unit[:, None] * gram * unit, 1e-14, hermitian=True) * unit
    coefficients = np.zeros(len(unit))
    for _ in range(3):  # Later rounds win back the digits that the Gram matrix loses.
        coefficients += inverse @ (features.T @ (amounts - features @ coefficients))
    return coefficients


def require_represented(fitted: Floats, amounts: Floats, scale: float, where: str) -> None:
    if (gap := np.abs(fitted - amounts).max()) > TOLERANCE * scale:
        raise InputError(
            f"The features cannot represent cost= {where}: the nearest that they come is off by up to "
            f"{gap:.3g}. The reward less that cost is then not linear in them. Add the cost itself as one "
            "more feature, or give a cost that is a combination of those that you have."
        )


def finite_cost(cost: Any, states: Labels, actions: Labels, features: Floats | None) -> Cost:
    """Read the cost of a fit whose features are an (S, A, d) table, or None for one per pair."""
    if callable(cost):
        amounts = np.array([_call(cost, *pair) for pair in product(states, actions)])
    else:
        amounts = np.tile(costs_by_action(cost, actions), len(states))
    if features is None:
        return Cost.of(cost, amounts, amounts)
    matrix = np.reshape(features, (len(amounts), -1))
    coefficients = fitted_costs(matrix, amounts)
    require_represented(matrix @ coefficients, amounts, np.abs(amounts).max(), "in every state")
    return Cost.of(cost, amounts, coefficients)


def _call(cost: Any, state: Any, action: Any) -> Floats:
    try:
        amount = cost(state, action)
    except Exception as error:
        raise InputError(
            f"cost raised {error!r} for state {state!r} and action {action!r}. It is called as "
            "cost(state, action) on the labels of every pair, and must return a number."
        ) from error
    return checked_amounts(amount, ())
