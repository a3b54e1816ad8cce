"""Fitted logs, and the feature map that gives their arrays a meaning. Every kind of fit is one `Problem`."""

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
from ..data.logs.logs import Logs
from ..data.policies.action_terms import ActionTerms
from ..data.policies.costs import Cost
from ..data.rows.facts import Facts
from ..data.rows.history import History
from ..data.rows.nudges import Nudges
from ..data.rows.outcomes import Mix, alone
from ..data.rows.two_way import clusters_among, each_way
from ..data.tables.coding import Coded
from ..errors import InputError
from ..runtime import programs
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities, looks_ahead
from ..runtime.scores import Scored
from .reward_shape import RewardShape
from .value_range import StepRewards

if TYPE_CHECKING:
    from ..data.formulas.fixed_effects import FixedEffects
    from ..data.formulas.region import LoggedRegion
    from ..data.formulas.richer_instrument import RicherInstrument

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


@dataclass(frozen=True, kw_only=True)
class Growth:
    """How the size was chosen.

    Attributes:
        widths: The numbers of features that were tried, in order.
        damping: The multiple of the least damping at which the fitted process contracted.
        refined: The columns of the `state` in which the values are shown to have settled.
        settled: Whether the last step left the values where they were.
        move: The greatest change in a watched value or contrast at that step. NaN if there was no step.
        obstacle: If they had not settled, why there was no further step.
        watched: The number of policies that were watched, and `policies` that of all.
        scored: Their values and scores, if all were watched.
    """

    widths: tuple[int, ...]
    damping: int
    refined: tuple[str, ...]
    state: tuple[str, ...]
    settled: bool
    move: float
    obstacle: str
    watched: int
    policies: int
    scored: Scored | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """An engine, the logs that it was given, and their feature map.

    Attributes:
        instrumented: False for the naive fit.
        cost: What has been taken from the rewards of `before_cost`, if anything.
        chosen_since: Why `method="auto"` chose the estimator, if it did.
    """

    engine: Engine
    logs: Logs
    feature_map: "FeatureMap"
    instrumented: bool = True
    cost: Cost | None = None
    before_cost: "Problem | None" = None
    chosen_since: str | None = None

    @property
    def facts(self) -> Facts:
        return self.logs.facts

    @property
    def history(self) -> History | None:
        return self.logs.history

    @property
    def nudges(self) -> Nudges | None:
        return self.history.nudges if self.history else None

    @property
    def has_next_states(self) -> bool:
        return "next_state" in self.logs.keys

    @property
    def gross(self) -> "Problem":
        """The problem with the rewards as logged, which is the one to check."""
        return self.before_cost or self

    def earning(self, outcome: Mix) -> "Problem":
        """Return the problem whose reward is this outcome, before any cost."""
        problem = self.gross
        if outcome == problem.logs.outcome:
            return problem
        found = problem._earning.get(outcome) or self.feature_map.earning(
            problem, problem.logs.earning(outcome)
        )
        if outcome == alone(outcome[0][0]):  # Weighted sums are without number.
            problem._earning[outcome] = found
        return found

    @cached_property
    def _earning(self) -> dict[Mix, "Problem"]:
        return {}

    def charging(self, cost: Any, quantities: Quantities | None = None) -> Self:
        """Return the problem whose rewards are net of the user's cost, if there is one."""
        return self if cost is None else self.net_of(self.feature_map.read_cost(cost, quantities))

    def net_of(self, cost: Cost) -> Self:
        (low, high), (least, most) = self.facts.reward_range, cost.bounds
        facts = replace(self.facts, reward_range=(low - most, high - least))
        engine = self.engine.net_of(cost.coefficients)
        return replace(self, engine=engine, logs=replace(self.logs, facts=facts), cost=cost, before_cost=self)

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
    def exact_rows(self) -> int:
        """Those that absorbed effects fit exactly. They tell of nothing but their own effects."""
        absorbed = self.engine.source.summary.absorbed
        return 0 if absorbed is None else int(absorbed.exact.sum())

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
        summary = self.engine.source.summary
        return (
            summary
            if summary.absorbed is None
            else replace(summary, total=summary.total + summary.count * summary.absorbed.reward)
        )

    @cached_property
    def unusable_rows(self) -> int:
        """The rows that the method drops, since nothing else in their level predicts them."""
        if self.method.follows_theorem:
            return 0
        return round(float(self.engine.run(rows_dropped, self.engine.estimator) or 0))

    @property
    def description(self) -> dict[str, object]:
        """Lines for reports, on the method and the rows."""
        source, summary = self.engine.source, self.engine.source.summary
        ways = each_way(summary.cluster, summary.ways)
        counted = ~summary.absorbed.exact & (summary.count > 0) if summary.absorbed else slice(None)
        clusters = " × ".join(f"{clusters_among(way[counted], None):,}" for way in ways)
        estimator = source.method.label if self.instrumented else "no instrument"
        estimator += f", ridge {source.ridge:g}" * bool(source.ridge)
        rows = f"{self.num_rows - self.exact_rows:,}, " + (
            f"in {clusters} clusters" if clusters else "taken as independent"
        )
        rows += ", in two ways" * self.two_way
        rows += f"; {self.logs.kept_censored:,} censored and kept" * bool(self.logs.kept_censored)
        reasons = {**self.facts.left_out, "fitted exactly by their effects": self.exact_rows}
        reasons["alone in their instrument level"] = max(self.unusable_rows - self.exact_rows, 0)
        lines: dict[str, object] = {
            "Estimator": estimator,
            "Chosen since": self.instrumented and self.chosen_since,
            "Rows": rows,
            "Effective rows, by their weights": f"{self.effective_rows:,.0f}" * self.weighted,
            "Rows left out": "; ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count),
            "Rows whose action no policy changes": ""
            if self.logs.forced is None
            else f"{np.average(self.logs.forced, weights=self.logs.count):.1%}",
        }
        return {name: line for name, line in lines.items() if line}

    @cached_property
    def num_levels(self) -> int:
        """The instrument's levels in use, or the rank of its basis: the trace of its projection."""
        if (summary := self.engine.source.summary).discrete:
            return int(np.count_nonzero(programs.on_host(Summary.by_level, summary, summary.count)))
        leverage = np.asarray(self.engine.leverage.first)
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
        in_panel = self.history is not None and self.history.links is not None and self.has_next_states
        return in_panel and self.nudges is not None and self.instrumented and self.spare_levels > 0

    def first_stage_rows(self) -> tuple[Summary, Features]:
        """Return what a first stage that serves every policy is judged on.

        Earlier nudges leave some mixes of states to noise by design, so there the state is taken as given.
        """
        estimator = self.engine.estimator
        return self.by_transition()[:2] if self.follows_nudges else (estimator.summary, estimator.features)

    @cached_property
    def first_stages(self) -> StrengthTable:
        return self.feature_map.first_stages(self)

    @cached_property
    def step_rewards(self) -> StepRewards:
        if self.cost:
            return self.gross.step_rewards.less(self.cost.bounds)
        if self.features.finite:
            return StepRewards.of(self.logs, self.features.tabular)
        return StepRewards(self.facts.reward_range, self.facts.reward_range)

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
        return (
            self.gross.naive.net_of(self.cost)
            if self.cost
            else replace(self.feature_map.uninstrumented(self), instrumented=False)
        )

    def require_evaluable(self, discount: float, horizon: int | None) -> None:
        """Raise if a value would depend on next states that the logs lack, or on too many steps."""
        self.engine.require_short_enough(horizon)
        if horizon and horizon > 1 and self.has_next_states and not self.method.takes_horizon:
            raise InputError(self.method.horizon_refusal)
        if (
            looks_ahead(discount, horizon)
            and not self.has_next_states
            and "next_state" in self.logs.start_keys
        ):
            cause = (
                f"discount={discount} needs to know what followed each row, but every row is censored: none "
                "has a next state. Check time= for gaps, log a further step, or evaluate with discount=0."
            )
            raise InputError(" ".join([cause, *self.facts.warnings]))
        if looks_ahead(discount, horizon) and not self.has_next_states:
            raise InputError(
                f"discount={discount} needs to know what followed each row. Fit with next_state=, or with "
                "episode= and time=; or evaluate with discount=0."
            )
        if looks_ahead(discount, horizon):
            self.feature_map.require_future()

    def adapted(self, policies: object, discount: float, start: object, horizon: int | None) -> "Problem":
        """Return the problem with the features that these values need, if those depend on them."""
        return self.feature_map.adapted(self, policies, discount, start, horizon)

    def values(
        self, policies: object, discount: float, start: object, horizon: int | None
    ) -> tuple[Names, Quantities]:
        """Read the user's policies, and a start from `FeatureMap.read_start`."""
        self.require_evaluable(discount, horizon)
        return self.feature_map.read_policies(self, policies, discount, start, horizon)

    def by_transition(self) -> tuple[Summary, Features, Any]:
        """Return `Logs.by_transition` in the core's form, with its features and a typical policy."""
        return self.feature_map.by_transition(self)

    def explain(self, quantities: Quantities, row: int) -> str:
        """Say why a policy's value is not identified, and what to do about it."""
        return self.feature_map.explain(self, quantities, row)

    def value_coefficients(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        names = self.feature_map.names
        return names, quantities.of_policy(
            row, "coefficient", len(names), self.feature_map.coefficient_targets
        )

    def reward_coefficients(self) -> tuple[Names, Quantities]:
        names = self.feature_map.names
        return names, Quantities.single(
            kind="coefficient",
            policies=[self.feature_map.any_policy()],
            owner=np.zeros(len(names), np.intp),
            targets=self.feature_map.coefficient_targets,
            discount=0.0,
            horizon=None,
        )


class FeatureMap(ABC):
    """φ(s, a) with its labels. It turns policies, starts and costs, as users write them, into arrays.

    Attributes:
        first_stage_unit: What `StrengthTable` has an entry for.
        tests_reward_features: Whether the features are tested at discount 0 too.
        more_features: The cure for features that are too few.
        fixed_effects: Those of a formula.
        region: Where the logged rows lie, if the features reach beyond them.
        growth: How the features were chosen for the policies at hand, if they were.
    """

    first_stage_unit: ClassVar[str] = "feature"
    tests_reward_features: ClassVar[bool] = False
    more_features: ClassVar[str] = "use richer features"
    fixed_effects: "FixedEffects | None" = None
    region: "LoggedRegion | None" = None
    growth: Growth | None = None

    @property
    @abstractmethod
    def names(self) -> Names:
        """Those of the coefficients."""

    @abstractmethod
    def coefficient_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        """Return the c that picks out each of some coefficients."""

    @abstractmethod
    def read_start(self, start: object) -> object:
        """Return the user's start, or the `Subgroup` that it names."""

    @abstractmethod
    def start_column(self, name: Hashable) -> Coded:
        """Return one of the logs' `state_columns` in their `start_rows`, with its labels in order."""

    @abstractmethod
    def earning(self, problem: Problem, logs: Logs) -> Problem:
        """Return the problem for logs that differ from its own only in their reward."""

    @abstractmethod
    def read_policies(
        self, problem: Problem, policies: Any, discount: float, start: object, horizon: int | None
    ) -> tuple[Names, Quantities]: ...

    @abstractmethod
    def read_cost(self, cost: object, quantities: Quantities | None) -> Cost:
        """Read the user's cost, and refuse it unless the features give it wherever these policies go."""

    @abstractmethod
    def action_terms(self, rows: NDArray[np.intp], step: NDArray[np.intp], cost: Cost | None) -> ActionTerms:
        """Describe the actions in some rows of a randomised experiment's table, given in order of step."""

    @abstractmethod
    def any_policy(self) -> Any:
        """Return some policy in the core's form, for quantities that do not depend on it."""

    @abstractmethod
    def by_transition(self, problem: Problem) -> tuple[Summary, Features, Any]: ...

    @abstractmethod
    def first_stages(self, problem: Problem) -> StrengthTable: ...

    @abstractmethod
    def explain(self, problem: Problem, quantities: Quantities, row: int) -> str: ...

    @abstractmethod
    def sizes(self, problem: Problem) -> dict[str, object]:
        """Return lines for reports, on the sizes particular to this kind of fit."""

    def uninstrumented(self, problem: Problem) -> Problem:
        """Return the same problem with (s, a) as its instrument."""
        from ..data.matrices.layout import uninstrumented  # Plain fits are spared SciPy's import.

        return replace(problem, engine=replace(problem.engine, source=uninstrumented(problem.engine.source)))

    def to_core(self, problem: Problem) -> tuple[Summary, Any]:
        """Return the summary and the features in the coordinates that the user knows."""
        return problem.engine.source.summary, problem.features.array

    def adapted(
        self, problem: Problem, policies: Any, discount: float, start: object, horizon: int | None
    ) -> Problem:
        return problem

    def require_future(self) -> None:
        """Raise if no value that looks ahead can be expressed."""
        return

    def discount_to_test(self, problem: Problem, discount: float) -> float | None:
        """Return that at which the Bellman residual has noise to test against the past, if it has any."""
        return discount

    def next_features(self, problem: Problem, policy: Any) -> Any:
        """Return Φπ for a per-row policy, to go with `Features.row_by_row`."""
        return policy

    def richer_instrument(self, cells: NDArray[np.intp]) -> "RicherInstrument":
        """Return further instruments at some cells. Only per-row fits have them."""
        raise NotImplementedError

    @property
    def unconfounded(self) -> bool:
        """Whether the user has vouched for the features as their own instrument."""
        return False

    @property
    def learned_features(self) -> dict[str, object]:
        """Lines for reports on estimates, if the features were learned."""
        return {}

    @property
    def assumptions(self) -> list[str]:
        """What learned features take for granted, for want of rows or instruments, in words."""
        return []
