"""The result of learning a policy."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ...data.cells.cells import Labels
from ...data.policies.by_state import ByState
from ...data.policies.labels import LabelColumns
from ...data.policies.probabilities import code_of
from ...errors import InputError, listing, warn
from ...report import plots
from ...report.tables import Report, Reported, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedPolicy(Reported):
    """A policy and how it was learned. It comes from `Fit.optimize`.

    It is itself a policy that any result of `fit` or `fit_cells` can evaluate, whatever its labels:
    `held_out.evaluate({"learned": learned}, ...)`. It finds its state and action columns there by name.

    Attributes:
        converged: Whether the objective had stopped changing, and a step up its gradient gained nothing.
    """

    converged: bool
    _states: Labels
    _actions: Labels
    _columns: LabelColumns = LabelColumns()
    _policy: NDArray[np.float64]
    _curve: NDArray[np.float64]
    # The code of the action for states that the fit did not have; None if `allowed` might forbid it.
    _usual: int | None
    _report: tuple[Section, ...]

    @property
    def policy(self) -> NDArray[np.float64]:
        """The (S, A) probabilities, in the order of the fit's states and actions. They hold at every step."""
        return self._policy.copy()

    @property
    def by_state(self) -> dict[Hashable, dict[Hashable, float]]:
        """The policy as `{state: {action: probability}}`, without the actions that it never takes."""
        return ByState(zip(self._states, map(self._choice, self._policy), strict=True), self._columns)

    @property
    def curve(self) -> NDArray[np.float64]:
        """Value − pessimism × standard error on the training logs, at first and after each step."""
        return self._curve.copy()

    def __call__(self, state: Hashable = None) -> dict[Hashable, float]:
        """Return `{action: probability}` in a state.

        In a state that the fit did not have, the policy takes the most logged action, with a warning. If
        `allowed` was given, that is an error.
        """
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

    def summary(self) -> Report:
        """Return the policy, its optimistic value on the training logs and any warnings, as text."""
        return Report._of(*self._report)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the learning curve, and return the axes."""
        return plots.learning_curve(self._curve, ax=ax)

    def _choice(self, chances: NDArray[np.float64]) -> dict[Hashable, float]:
        return {self._actions[action]: float(chances[action]) for action in np.flatnonzero(chances)}

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {state: code for code, state in enumerate(self._states)}

    def _sections(self) -> Sequence[Section]:
        return self._report
