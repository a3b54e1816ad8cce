"""What checks and analyses may ask of fitted logs, whether their labels are finite or given by formulas."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from ..core.features.contract import Features
from ..core.methods.contract import Method
from ..core.statistics.assessment import rows_dropped
from ..core.statistics.f_statistics import FStatistics
from ..core.summaries.summary import Summary
from ..data.policies.costs import Cost
from ..data.rows.facts import Facts
from ..data.rows.history import History
from ..data.rows.weights import RowCount
from ..errors import InputError
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities, looks_ahead
from .reward_shape import RewardShape
from .value_range import StepRewards

if TYPE_CHECKING:
    from ..data.formulas.fixed_effects import FixedEffects
    from ..data.formulas.richer_instrument import RicherInstrument
    from .departures import Departure
    from .estimates import Estimates
    from .finite import FiniteProblem
    from .formula import FormulaProblem
    from .growth import Growth


Names = tuple[Hashable, ...]


@dataclass(frozen=True)
class StrengthTable:
    """The F of each named state or endogenous feature, and that of all the features together.

    Attributes:
        skipped: Why there is no F for each, if so.
    """

    names: Names
    each: FStatistics
    joint: FStatistics
    skipped: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem(ABC):
    """An engine, and the labels that give its arrays their meaning.

    Attributes:
        instrumented: False for the naive fit.
        fixed_effects: Those of a formula.
        history: The rows in their episodes, or their randomisation. None if the logs have neither.
        cost: What has been taken from the rewards of `before_cost`, if anything.
        growth: How the features were chosen for the policies at hand, if they were.
    """

    # What `StrengthTable` has an entry for.
    first_stage_unit: ClassVar[str]

    engine: Engine
    facts: Facts
    instrumented: bool = True
    fixed_effects: "FixedEffects | None" = None
    history: History | None = None
    cost: Cost | None = None
    before_cost: "Problem | None" = None
    growth: "Growth | None" = None

    @property
    def gross(self) -> "Problem":
        """The problem with the rewards as logged, which is the one to check."""
        return self.before_cost or self

    def charging(self, cost: Any, quantities: Quantities | None = None) -> Self:
        """Return the problem whose rewards are net of the user's cost, if there is one."""
        return self if cost is None else self.net_of(self.read_cost(cost, quantities))

    def net_of(self, cost: Cost) -> Self:
        (low, high), (least, most) = self.facts.reward_range, cost.bounds
        facts = replace(self.facts, reward_range=(low - most, high - least))
        engine = self.engine.net_of(cost.coefficients)
        return replace(self, engine=engine, facts=facts, cost=cost, before_cost=self)

    @property
    def features(self) -> Features:
        return self.engine.source.features

    @property
    def method(self) -> Method:
        return self.engine.source.method

    @property
    def num_rows(self) -> int:
        return round(float(self.engine.source.summary.logged_rows.sum()))

    @property
    def effective_rows(self) -> float:
        """Kish's (Σw)² / Σw², to which the weights add up. Without weights, the number of rows."""
        return float(self.engine.source.summary.count.sum())

    @property
    def weighted(self) -> bool:
        return self.engine.source.summary.weights is not None

    @property
    def two_way(self) -> bool:
        return self.engine.source.summary.ways is not None

    @property
    def logged_cells(self) -> Summary:
        """The summary, before any effects were projected out of its rewards."""
        return self.engine.source.summary

    def next_features(self, policy: Any) -> Any:
        """Return Φπ for a per-row policy, to go with `Features.row_by_row`."""
        return policy

    @property
    def kept_censored(self) -> int:
        """The number of censored rows that count for their rewards."""
        return 0

    @cached_property
    def unusable_rows(self) -> int:
        """The rows that the method drops, since nothing else in their level predicts them."""
        if self.method.follows_theorem:
            return 0
        return round(float(self.engine.run(rows_dropped, self.engine.estimator) or 0))

    @cached_property
    def num_levels(self) -> int:
        """The instrument's levels in use, or the rank of its basis: the trace of its projection."""
        summary, leverage = self.engine.source.summary, np.asarray(self.engine.leverage.first)
        return round(float(np.nansum(summary.group_count / summary.row_weight * leverage)))

    @cached_property
    def block_ranks(self) -> NDArray[np.int64]:
        """The rank of each diagonal block of Σ̂."""
        null = np.asarray(self.engine.model.span.null)
        return np.round(null.shape[1] - np.trace(null, axis1=1, axis2=2)).astype(np.int64)

    @property
    def rank(self) -> int:
        return int(self.block_ranks.sum())

    @property
    def spare_levels(self) -> int:
        return max(self.num_levels - self.rank, 0)

    @property
    def follows_nudges(self) -> bool:
        """Whether the instrument holds earlier random nudges, which move only some mixes of states."""
        history = self.history
        in_panel = history is not None and history.nudges is not None and history.links is not None
        return in_panel and self.instrumented and self.spare_levels > 0

    def first_stage_rows(self) -> tuple[Summary, Features]:
        """Return what a first stage that serves every policy is judged on.

        Earlier nudges leave some mixes of states to noise by design, so there the state is taken as given.
        """
        estimator = self.engine.estimator
        return self.by_row()[:2] if self.follows_nudges else (estimator.summary, estimator.features)

    @cached_property
    def first_stages(self) -> StrengthTable:
        return self.first_stage_f()

    def logged_step_rewards(self) -> StepRewards:
        return StepRewards(self.facts.reward_range, self.facts.reward_range)

    @cached_property
    def step_rewards(self) -> StepRewards:
        return self.gross.step_rewards.less(self.cost.bounds) if self.cost else self.logged_step_rewards()

    @cached_property
    def reward_shape(self) -> RewardShape:
        cells, facts = self.gross.logged_cells, self.gross.facts
        return RewardShape.of(*cells.squared.moments, facts.reward_range, facts.tails)

    @cached_property
    def findings(self) -> dict[str, Any]:
        """What each check has found, by its name."""
        return {}

    @cached_property
    def residual_tests(self) -> dict[float, Any]:
        """The `ResidualTests` that have been run, by discount."""
        return {}

    @cached_property
    def naive(self) -> "Problem":
        """The same logs and features with no instrument."""
        if not self.instrumented:
            return self
        return self.gross.naive.net_of(self.cost) if self.cost else self.without_instrument()

    def to_core(self) -> tuple[Summary, Any]:
        """Return the summary and the features in the coordinates that the user knows."""
        return self.engine.source.summary, self.features.array

    def require_finite(self, refusal: str) -> "FiniteProblem":
        """Return this problem if it has finitely many states and actions, and otherwise refuse."""
        raise InputError(refusal)

    def require_formula(self, refusal: str) -> "FormulaProblem":
        """Return this problem if its policies are functions of a table of states, and otherwise refuse."""
        raise InputError(refusal)

    def require_evaluable(self, discount: float, horizon: int | None) -> None:
        """Raise if a value would depend on next states that the logs lack, or on too many steps."""
        self.engine.require_short_enough(horizon)
        if horizon and horizon > 1 and self.has_next_states and not self.method.takes_horizon:
            raise InputError(self.method.horizon_refusal)
        if looks_ahead(discount, horizon) and not self.has_next_states:
            raise InputError(
                f"discount={discount} needs to know what followed each row. Fit with next_state=, or with "
                "episode= and time=; or evaluate with discount=0."
            )

    def read_start(self, start: Any) -> Any:
        """Return the user's start, or the `Subgroup` that it names. `values` takes the result."""
        return start

    def sized_for(self, policies: Any, discount: float, start: Any, horizon: int | None) -> "Problem":
        """Return the problem with the features that these values need, if those depend on them."""
        return self

    @property
    def learned_features(self) -> dict[str, object]:
        """Lines for reports on estimates, if the features were learned."""
        return {}

    @property
    def assumptions(self) -> list[str]:
        """What learned features take for granted, for want of rows or instruments, in words."""
        return []

    def coefficient_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the c that picks out each of some coefficients."""
        return (terms[:, None] == np.arange(self.features.width)).astype(float)

    def value_coefficients(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        names = self.feature_names
        return names, quantities.of_policy(row, "coefficient", len(names), self.coefficient_targets)

    def reward_coefficients(self) -> tuple[Names, Quantities]:
        names = self.feature_names
        return names, Quantities.single(
            kind="coefficient",
            policies=[self.any_policy()],
            owner=np.zeros(len(names), np.intp),
            targets=self.coefficient_targets,
            discount=0.0,
            horizon=None,
        )

    @property
    @abstractmethod
    def has_next_states(self) -> bool: ...

    @property
    @abstractmethod
    def endings(self) -> RowCount:
        """The terminal rows, if there are next states."""

    @property
    @abstractmethod
    def feature_names(self) -> Names: ...

    @property
    @abstractmethod
    def sizes(self) -> dict[str, object]:
        """Lines for reports, on the sizes particular to this kind of problem."""

    @abstractmethod
    def without_instrument(self) -> "Problem":
        """Return the same problem with (s, a) as its instrument."""

    @abstractmethod
    def values(
        self, policies: Any, discount: float, start: Any, horizon: int | None
    ) -> tuple[Names, Quantities]:
        """Read the user's policies and start."""

    @abstractmethod
    def read_cost(self, cost: Any, quantities: Quantities | None) -> Cost:
        """Read the user's cost, and refuse it unless the features give it wherever these policies go."""

    @abstractmethod
    def any_policy(self) -> Any:
        """Return some policy in the core's form, for quantities that do not depend on it."""

    @abstractmethod
    def by_row(self) -> tuple[Summary, Features, Any]:
        """Return the `history` as cells that trust the state, their features, and a typical policy."""

    @abstractmethod
    def first_stage_f(self) -> StrengthTable: ...

    @abstractmethod
    def explain(self, quantities: Quantities, row: int) -> str:
        """Say why a policy's value is not identified, and what to do about it."""

    @property
    def tests_reward_features(self) -> bool:
        """Whether the features are tested at discount 0 too, where a formula is the user's own regression."""
        return False

    @property
    def more_features(self) -> str:
        """The cure for features that are too few."""
        return "use richer features"

    def richer_instrument(self, cells: NDArray[np.intp]) -> "RicherInstrument":
        """Return further instruments at some cells. Only per-row fits have them."""
        raise NotImplementedError

    def departures(self, estimates: "Estimates") -> "list[Departure]":
        """Return how the start or the policies leave the logs, where that leaves them identified."""
        return []
