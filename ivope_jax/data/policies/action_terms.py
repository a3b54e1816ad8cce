"""What a randomised experiment's rows need of actions and policies: g(a), and the cost."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...runtime.quantities import Quantities
from ..logs.logs import Logs
from ..tables.coding import Mask
from ..tables.columns import Floats
from .costs import Cost
from .logged import given_logged


class Chosen(NamedTuple):
    """What a policy does in each row.

    Attributes:
        terms: Its mean g and, in a last column, its cost.
        reacts: The steps at which it reads the logged action.
        typical_shift: There, how much it changes those terms, averaged over the actions that it might read.
    """

    terms: Floats
    reacts: Mask
    typical_shift: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class ActionTerms(ABC):
    """g spans all that the features make of the action, in any state.

    Attributes:
        step: That of each row, in rising order.
    """

    step: NDArray[np.intp]

    @property
    @abstractmethod
    def logged(self) -> Floats:
        """g and the cost of each row's own action."""

    @abstractmethod
    def ask(self, policies: Mapping[object, object], quantities: Quantities) -> list[Callable[[], Chosen]]:
        """Find what the user's policies do, given them as `Problem.values` read them too.

        Each one's rows are worked out when called for, since those of many would not fit in memory.
        """

    @abstractmethod
    def describe(self, row: int) -> str:
        """Name a row's state."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TableTerms(ActionTerms):
    """For finitely many states and actions.

    Attributes:
        table: g and the cost of each state and action.
    """

    table: Floats
    state: NDArray[np.intp]
    action: NDArray[np.intp]
    logs: Logs

    @staticmethod
    def of(
        logs: Logs, features: Floats | None, rows: NDArray[np.intp], step: NDArray[np.intp], cost: Cost | None
    ) -> "TableTerms":
        shape = len(logs.states), len(logs.actions)
        terms, amounts = np.eye(shape[1])[:, 1:], np.zeros(shape)
        if features is not None:
            changes = ratio_to_largest(features - features[:, :1]).swapaxes(0, 1).reshape(shape[1], -1)
            axes, sizes, _ = np.linalg.svd(changes, full_matrices=False)
            terms = axes[:, sizes > NEGLIGIBLE * sizes[0]]
        if cost:
            amounts = cost.coefficients.reshape(shape) if features is None else features @ cost.coefficients
        cell = np.zeros(logs.start_cell_rows.max() + 1, np.intp)
        cell[logs.start_cell_rows] = np.arange(len(logs.start_cell_rows))
        state, action = (
            logs.start_keys[role].codes[cell[rows]].astype(np.intp) for role in ("state", "action")
        )
        table = np.dstack([np.broadcast_to(terms, shape + terms.shape[1:]), amounts])
        return TableTerms(step=step, table=table, state=state, action=action, logs=logs)

    @property
    def logged(self) -> Floats:
        return self.table[self.state, self.action]

    def ask(self, policies: Mapping[object, object], quantities: Quantities) -> list[Callable[[], Chosen]]:
        changes = quantities.from_logged or [None] * len(quantities.policies)
        return [partial(self._chosen, *pair) for pair in zip(quantities.policies, changes, strict=True)]

    def _chosen(self, policy: Floats, changes: Floats | None) -> Chosen:
        steps, chances = self.step[-1] + 1, given_logged(policy, changes)
        chances = chances[:steps] if policy.ndim == 3 else chances[None]
        means, reacts = chances @ self.table, np.ptp(chances, axis=2).any(axis=(1, 2))
        shares = np.bincount(self.action, minlength=self.table.shape[1]) / len(self.action)
        step, shift = self.step % len(means), shares @ (means - self.table)
        return Chosen(means[step, self.state, self.action], np.resize(reacts, steps), shift[step, self.state])

    def describe(self, row: int) -> str:
        return "" if self.logs.states == (None,) else f"state {self.logs.states[self.state[row]]!r}"


# A direction with less of the spread than this is round-off, even in single precision.
NEGLIGIBLE = 1e-6


def ratio_to_largest(changes: Floats) -> Floats:
    """Free the features, which lie along the last axis, of their units."""
    largest = np.abs(changes).reshape(-1, changes.shape[-1]).max(axis=0)
    return changes / np.where(largest > 0, largest, 1)
