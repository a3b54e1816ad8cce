"""What fits and evaluations need to know of the logs, whether their labels are finite or continuous."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .engine import Engine
from .quantities import Quantities

Names = tuple[Hashable, ...]


def refuse_a_future(discount: float, horizon: int | None) -> None:
    """For logs without next states: raise if a value would depend on them."""
    if discount > 0 and horizon != 1:
        raise InputError(
            f"discount={discount} needs to know what followed each row. Fit with next_state=, or with "
            "episode= and time=; or evaluate with discount=0."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(ABC):
    """An engine, and the labels that give its arrays their meaning.

    Attributes:
        instrumented: False for the naive fit.
        reward_range: The least and the greatest logged reward.
        left_out: Rows left out, by reason.
        concerns: The warnings that reading the logs gave.
        instrument_fixed: Whether the instrument never varies within an episode; None if that is unknown.
    """

    engine: Engine
    instrumented: bool = True
    reward_range: tuple[float, float]
    left_out: Mapping[str, int]
    concerns: tuple[str, ...]
    instrument_fixed: bool | None

    @property
    def num_rows(self) -> int:
        return round(float(self.engine.source.summary.count.sum()))

    @property
    def kept_censored(self) -> int:
        """The number of censored rows whose next states are borrowed."""
        return 0

    @cached_property
    def naive(self) -> "Problem":
        """The same logs and features with no instrument."""
        return self.without_instrument() if self.instrumented else self

    @property
    @abstractmethod
    def feature_names(self) -> Names: ...

    @property
    @abstractmethod
    def facts(self) -> dict[str, object]:
        """Lines for reports, on the sizes particular to this kind of problem."""

    @abstractmethod
    def without_instrument(self) -> "Problem": ...

    @abstractmethod
    def values(
        self, policies: Any, discount: float, start: Any, horizon: int | None
    ) -> tuple[Names, Quantities]:
        """Read the user's policies and start."""

    @abstractmethod
    def any_policy(self) -> Any:
        """Return some policy in the core's form, for quantities that do not depend on it."""

    @abstractmethod
    def explain(self, quantities: Quantities, row: int) -> str:
        """Say why a policy's value is not identified, and what to do about it."""

    def state_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        raise InputError(
            "state_values needs finitely many states. Evaluate from each start of interest instead."
        )

    def action_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        raise InputError("action_values needs finitely many states and actions. See coefficients instead.")

    def unit_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        return (terms[:, None] == np.arange(self.engine.num_features)).astype(float)

    def value_coefficients(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        names = self.feature_names
        return names, quantities.of_policy(row, "coefficient", len(names), self.unit_targets)

    def reward_coefficients(self) -> tuple[Names, Quantities]:
        names = self.feature_names
        return names, Quantities.single(
            kind="coefficient",
            policies=[self.any_policy()],
            owner=np.zeros(len(names), np.intp),
            targets=self.unit_targets,
            discount=0.0,
            horizon=None,
        )
