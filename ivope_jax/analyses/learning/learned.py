"""The result of learning a policy."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...data.arguments import Seed
from ...data.policies.stored import file
from ...data.tables.tables import located
from ...errors import InputError
from ...report import plots
from ...report.tables import Report, Reported, Section
from ..evaluation import Evaluation
from .acting import generator_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedPolicy(Reported, ABC):
    """A policy and how it was learned. It comes from `Fit.optimize` or `load_policy`.

    It is itself a policy, which finds its state and action columns in another fit by name:
    `held_out.evaluate({"learned": learned}, ...)`. One from `fit` or `fit_cells` suits any such fit, and one
    learned with `policy=` suits any formula or continuous fit.

    Attributes:
        converged: Whether the objective had stopped changing, and a step up its gradient gained nothing.
        prices: For each outcome in `at_most`, what the objective gains for each unit that its limit rises.
            It is zero for a limit that does not bind.
        held_out: With `folds`, the cross-fitted values of "learned" and "today". Their contrast is the gain.
    """

    converged: bool
    prices: dict[Hashable, float] = field(default_factory=dict)
    held_out: Evaluation | None = None
    _curve: NDArray[np.float64]
    _report: tuple[Section, ...]
    _warnings: tuple[str, ...] = ()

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
        """Value − pessimism × standard error on the training logs, at first and after each step.

        It is empty for a policy from a file.
        """
        return self._curve.copy()

    @abstractmethod
    def __call__(self, state: Any = None) -> Any:
        """Return `{action: probability}` in a state.

        In a state that the fit did not have, the policy takes the most logged action, with a warning. If
        `allowed` was given, that is an error.

        A parametric policy takes a table of states, and returns their actions or `{action: probabilities}`.
        A Gaussian one returns their means and standard deviations.
        """

    def predict(self, table: Any, *, seed: Seed | np.random.Generator | None = None) -> NDArray[Any]:
        """Return a NumPy array with the action for each row of a table, in the rows' order.

        Actions are labelled as in the logs, and are tuples if they have several columns.

        Args:
            table: A pandas, Polars, Arrow or DuckDB table, or a dict of arrays. Only the state's columns are
                read, by name. One state may be a dict of single values, or a row of a pandas table.
            seed: Draw each action with the policy's probabilities, as `Fit.evaluate` assumes. Without it,
                take the likeliest, with a warning if that has under 99% in any row. A number gives the
                same draws in every call, so pass one `numpy.random.Generator` to a series of calls.

        Raises:
            InputError: A state column is absent, or holds a missing value or a label new to the policy.
        """
        rng = generator_of(seed)
        with located("The learned policy"):
            return self._predict(table, rng)

    def chances(self, table: Any) -> dict[Hashable, NDArray[np.float64]]:
        """Return `{action: its chance in each row}`, by which `predict` draws, for a table as that takes.

        Log them beside the actions. `iv.randomized` takes the same mapping, to the names of those columns.

        Raises:
            InputError: As in `predict`, or the action is continuous.
        """
        with located("The learned policy"):
            actions, chances = self._chances(table)
        return dict(zip(actions, np.array(chances.T, float), strict=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy as versioned JSON for `load_policy`, replacing any file there in one step.

        The file holds the columns' names and labels, and the probabilities or parameters. For a parametric
        policy it adds a few made-up states and the outputs there. It has no code, logged row or estimate.

        Raises:
            InputError: A label or a parameter cannot be stored. Nothing is written.
        """
        file.write(path, self._stored() | {"converged": self.converged})

    @abstractmethod
    def _predict(self, table: Any, rng: np.random.Generator | None) -> NDArray[Any]: ...

    @abstractmethod
    def _chances(self, table: Any) -> tuple[Sequence[Hashable], NDArray[np.float64]]: ...

    @abstractmethod
    def _stored(self) -> file.Document:
        """Return the entries of its policy file, `kind` first."""

    def summary(self) -> Report:
        """Return any held-out gain, the optimistic training value, the limits and the policy, as text."""
        return Report._of(*self._report)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw what the policy does in each state and what that gains, and return the matplotlib axes.

        A state's gain is over today's policy, changed in that state alone, on the training logs. The 40 most
        logged states are drawn. A policy from a file or a pickle has no gains. A parametric one has no table
        of states, and draws its learning curve.
        """
        if not len(self._curve):
            raise InputError("A policy file keeps no learning curve. Plot the result of optimize itself.")
        return plots.learning_curve(self._curve, ax=ax)

    def _sections(self) -> Sequence[Section]:
        return self._report
