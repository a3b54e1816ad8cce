"""A learned policy for finitely many states and actions."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.cells.cells import Labels
from ...data.policies.by_state import ByState
from ...data.policies.labels import LabelColumns
from ...data.policies.probabilities import code_of
from ...errors import InputError, listing, warn
from .learned import LearnedPolicy


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedTable(LearnedPolicy):
    """It finds its state and action columns in another fit by name."""

    _states: Labels
    _actions: Labels
    _columns: LabelColumns = LabelColumns()
    _policy: NDArray[np.float64]
    # The code of the action for states that the fit did not have; None if `allowed` might forbid it.
    _usual: int | None

    @property
    def params(self) -> NDArray[np.float64]:
        return self.policy

    @property
    def policy(self) -> NDArray[np.float64]:
        return self._policy.copy()

    @property
    def by_state(self) -> dict[Hashable, dict[Hashable, float]]:
        return ByState(zip(self._states, map(self._choice, self._policy), strict=True), self._columns)

    def __call__(self, state: Any = None) -> dict[Hashable, float]:
        if hasattr(state, "__len__") and not isinstance(state, str | bytes | tuple):
            raise InputError("A learned policy takes one state's label, so it does not suit a formula fit.")
        state, names = self._columns.read(state), self._columns.names
        if (code := code_of(state, self._codes)) is not None:
            return self._choice(self._policy[code])
        if len(names) > 1 and self._columns.parts(state) is not state:
            raise InputError(
                f"The policy was learned on the state columns {listing(names, 20)}, and the state {state!r} "
                "does not give them all. Put them in state=, or learn a policy without them."
            )
        unseen = f"The policy was learned without the state {state!r}"
        remedy = "Declare it with states= in iv.fit, or choose: lambda s: learned.by_state.get(s, action)."
        if self._usual is None:
            raise InputError(f"{unseen}, and does not know what is allowed there. {remedy}")
        warn(f"{unseen}. There it takes the most logged action, {self._actions[self._usual]!r}. {remedy}")
        return {self._actions[self._usual]: 1.0}

    def _choice(self, chances: NDArray[np.float64]) -> dict[Hashable, float]:
        return {self._actions[action]: float(chances[action]) for action in np.flatnonzero(chances)}

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {state: code for code, state in enumerate(self._states)}
