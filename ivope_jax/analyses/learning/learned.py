"""The result of learning a policy."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...report import plots
from ...report.tables import Report, Reported, Section

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedPolicy(Reported, ABC):
    """A policy and how it was learned. It comes from `Fit.optimize`.

    It is itself a policy, which finds its state and action columns in another fit by name:
    `held_out.evaluate({"learned": learned}, ...)`. One from `fit` or `fit_cells` suits any such fit, and one
    learned with `policy=` suits any formula or continuous fit.

    Attributes:
        converged: Whether the objective had stopped changing, and a step up its gradient gained nothing.
    """

    converged: bool
    _curve: NDArray[np.float64]
    _report: tuple[Section, ...]

    @property
    @abstractmethod
    def params(self) -> Any:
        """The parameters, in the form of those of `policy=`, as NumPy. In a finite fit, the probabilities."""

    @property
    @abstractmethod
    def policy(self) -> NDArray[np.float64]:
        """A finite fit's (S, A) probabilities, in the order of its states and actions, for every step."""

    @property
    @abstractmethod
    def by_state(self) -> dict[Hashable, dict[Hashable, float]]:
        """A finite fit's policy as `{state: {action: probability}}`, without the actions never taken."""

    @property
    def curve(self) -> NDArray[np.float64]:
        """Value − pessimism × standard error on the training logs, at first and after each step."""
        return self._curve.copy()

    @abstractmethod
    def __call__(self, state: Any = None) -> Any:
        """Return `{action: probability}` in a state.

        In a state that the fit did not have, the policy takes the most logged action, with a warning. If
        `allowed` was given, that is an error.

        A parametric policy takes a table of states, and returns their actions or `{action: probabilities}`.
        """

    def summary(self) -> Report:
        """Return the policy, its optimistic value on the training logs and any warnings, as text."""
        return Report._of(*self._report)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the learning curve, and return the axes."""
        return plots.learning_curve(self._curve, ax=ax)

    def _sections(self) -> Sequence[Section]:
        return self._report
