"""Terms of the action times terms of the state, and policies in the form that such features take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jax.tree_util import Partial

from ...core.learning.weights import mean_of_products, mixture_of_terms
from ...core.numerics.products import LevelRows, ProductRows
from ...data.formulas.choices import Choice
from ...data.formulas.expectations import RowFeatures
from ...data.formulas.variables import frame_of
from ...data.matrices.padding import padded
from ...data.tables.columns import Floats
from .bumps import Bumps
from .powers import Powers


def written_out(left: Floats, right: Floats, sizes: Sequence[int]) -> Floats:
    return np.hstack([left[:, [j]] * right[:, :size] for j, size in enumerate(sizes)])


def in_core(left: Floats, padded_right: Floats, sizes: Sequence[int]) -> ProductRows:
    """Return the product in the layout that suits it."""
    dummies = (
        set(sizes) == {padded_right.shape[1]} and np.isin(left, (0, 1)).all() and (left.sum(1) == 1).all()
    )
    arrays: dict[str, Any] = {"left": padded(left, "edge"), "right": padded_right}
    return (LevelRows if dummies else ProductRows)(**arrays, sizes=tuple(sizes))


@dataclass(frozen=True, eq=False, kw_only=True)
class ProductDesign:
    """φ(s, a), in which term j of the action multiplies the first `sizes[j]` functions of the state."""

    action: Powers
    degree: int
    state: Bumps
    sizes: tuple[int, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        terms = zip(self.action.names(self.degree), self.sizes, strict=True)
        return tuple(f"{term} × f{k}".removeprefix(" × ") for term, size in terms for k in range(size))

    @property
    def constant(self) -> Floats:
        """The coefficients that give one: the first function of the state is that, and the dummies add up."""
        constant = np.zeros(sum(self.sizes))
        constant[np.cumsum([0, *self.sizes])[: len(self.action.levels)]] = 1
        return constant

    def matrix(self, frame: pd.DataFrame) -> Floats:
        return written_out(self.action(frame, self.degree), self.state(frame), self.sizes)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProductMap(RowFeatures):
    """After a logged row, a policy is only its expected terms of the action."""

    design: ProductDesign

    @property
    def policy_width(self) -> int:
        return len(self.design.sizes)

    def following(self, states: pd.DataFrame, choices: Sequence[Choice]) -> Floats:
        total, no_columns = np.zeros((len(states), self.policy_width)), frame_of({}, len(states))
        for choice in choices:
            if all(len(part) == 1 for part in choice.action.values()) and choice.chance.any():
                total += choice.chance[:, None] * self._terms([choice.action])
            elif len((taken := choice.taken(no_columns))[0]):
                rows, actions, chance = taken
                total[rows] += chance[:, None] * self.design.action(actions, self.design.degree)
        return total

    def expected(self, states: pd.DataFrame, choices: Sequence[Choice]) -> Floats:
        return written_out(self.following(states, choices), self._of_state(states), self.design.sizes)

    def mixing(self, states: pd.DataFrame, actions: Sequence[dict[str, Any]]) -> Partial:
        return Partial(mixture_of_terms, self._terms(actions))

    def mean_features(
        self, states: pd.DataFrame, count: Floats, actions: Sequence[dict[str, Any]]
    ) -> Partial:
        blank: Any = np.zeros((len(states), self.policy_width))
        rows = ProductRows(left=blank, right=self._of_state(states), sizes=self.design.sizes)  # type: ignore[arg-type]
        return Partial(mean_of_products, rows, self._terms(actions), count / count.sum())

    def _terms(self, actions: Sequence[dict[str, Any]]) -> Floats:
        return np.vstack([self.design.action(frame_of(action, 1), self.design.degree) for action in actions])

    def _of_state(self, states: pd.DataFrame) -> Floats:
        """Every policy of a job is asked about the same table, so the last is remembered."""
        last = vars(self).get("_last")
        if last is None or last[0] is not states:
            for coordinate in self.design.state.smooth + self.design.state.linear:
                coordinate.require_logged(states)
            last = vars(self)["_last"] = states, self.design.state(states)
        return last[1]  # type: ignore[no-any-return]
