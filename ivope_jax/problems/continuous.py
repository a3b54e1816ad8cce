"""Per-row problems with no formula, whose features are the user's function or one size of a sieve."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

from ..core.methods.contract import Method
from ..data.continuous.arrays import split_states
from ..data.continuous.reading import Columns
from ..data.continuous.sieve import Arrays, Sieve, Size
from ..data.formulas.logs import FormulaLogs
from ..data.formulas.region import LoggedRegion
from ..errors import listing
from ..runtime.quantities import Quantities
from ..runtime.scores import has_value
from .cures import tell_states_apart
from .formula import FormulaProblem, per_row_engine
from .growth import grow
from .problem import Problem

# The fitted sizes that are kept for later evaluations.
MOST_KEPT = 4
# A doubling divides the bumps' spacing by 2^(1/k). In more columns, values can stand still and be wrong.
MOST_REFINED = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinuousProblem(FormulaProblem):
    """Its features are fixed."""

    specification: Columns

    @classmethod
    def on(
        cls,
        specification: Columns,
        logs: FormulaLogs,
        arrays: Arrays,
        method: Method,
        ridge: float,
        **more: Any,
    ) -> Self:
        return cls(
            specification=specification,
            logs=logs,
            feature_map=arrays.feature_map,
            history=arrays.history,
            engine=per_row_engine(logs, arrays.features, arrays.instrument, method, ridge),
            facts=logs.facts,
            **more,
        )

    @property
    def tests_reward_features(self) -> bool:
        return True

    @property
    def more_features(self) -> str:
        return 'give features= more terms in those columns, or pass features="auto"'

    def read_start(self, start: Any) -> Any:
        return super().read_start(split_states(start, self.specification.components))

    def explain(self, quantities: Quantities, row: int) -> str:
        specification, naive = self.specification, self.naive
        if self.rank == naive.rank or not has_value(naive.engine, quantities.select([row])):
            return (
                f"the logged features have rank {naive.rank:,} of {self.feature_map.width:,}, and the "
                "policy or the start goes where no logged row does. Keep to the states and actions "
                "that were logged together."
            )
        cause = f"the first stage has rank {self.rank:,} of {naive.rank:,}."
        absent = [x for x in self.relevant_columns if x not in specification.instrument.variables]
        if absent:
            return (
                f"{cause} instrument= lacks the state's {listing(absent)}. Add the columns that are not "
                f"confounded. {tell_states_apart(self)}"
            )
        moving = specification.randomized and self.history and self.history.moving
        advice = (
            "The instrument must move the action in every state, and needs a level for each action or power "
            "of it. Merge actions, or say how they act with features=."
        )
        return " ".join([cause, advice, *[tell_states_apart(self)] * bool(moving)])


@dataclass(frozen=True, eq=False, kw_only=True)
class SieveProblem(ContinuousProblem):
    """One size of a sieve. Policies are evaluated at the size at which their values settle.

    Attributes:
        asked: The user's method, which a naive fit no longer has.
        others: The other sizes that were used last, with the instrument.
    """

    sieve: Sieve
    size: Size
    asked: Method
    others: dict[Size, "SieveProblem"] = field(default_factory=dict)

    @staticmethod
    def first(specification: Columns, logs: FormulaLogs, method: Method, ridge: float) -> "SieveProblem":
        """Fit the least size that an evaluation can choose."""
        sieve = Sieve.of(specification, logs)
        return _fitted(sieve, sieve.steps(sieve.first)[-1], method, ridge)

    def at(self, size: Size) -> "SieveProblem":
        """Return the same fit at another size."""
        if size == self.size:
            return self
        ridge = float(self.engine.source.ridge)
        found = self.others.pop(size, None) or _fitted(self.sieve, size, self.asked, ridge)
        self.others[size] = found
        for stale in list(self.others)[:-MOST_KEPT]:
            self.others.pop(stale, None)
        return found if self.instrumented else found.naive  # type: ignore[return-value]

    def sized_for(self, policies: Any, discount: float, start: Any, horizon: int | None) -> Problem:
        size, growth = grow(self, policies, discount, start, horizon)
        sized = self.at(size)
        chosen = replace(sized, growth=growth, others={})
        vars(chosen).update(residual_tests=sized.residual_tests, region=self.region)  # Worked out only once.
        return chosen

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"others": {}}

    @property
    def refined(self) -> tuple[str, ...]:
        """The state columns in which a doubling makes the features markedly finer."""
        numbers = sum(self.sieve.state[name].labels is None for name in self.size.columns)
        return self.size.columns if numbers <= MOST_REFINED else ()

    @property
    def assumptions(self) -> list[str]:
        found, kept = [], {*self.size.columns, *(x.name for x in self.sieve.linear(self.size))}
        if self.sieve.action.continuous and self.sieve.most_degree == 1:
            found.append(
                "The instrument has too few levels to show a curve in the action, so its effect is taken as "
                "linear in each state. That is untested, and matters most far from the logged actions. To "
                "accept it without this warning, say so with features= or iv.fit_formula."
            )
        if absent := [name for name in self.specification.state if name not in kept]:
            found.append(
                f"The features leave out {listing(absent)}, which did not seem to matter, and for which the "
                "rows are too few or instrument= has no entry. Estimates may be wrong if a policy reads "
                "those columns or the instrument depends on them. If neither does, leave them out of state=."
            )
        return found

    @cached_property
    def region(self) -> LoggedRegion:
        return LoggedRegion(self.logs.logged, self.specification.state, self.specification.actions)

    @property
    def relevant_columns(self) -> tuple[str, ...]:
        return self.size.columns

    @property
    def more_features(self) -> str:
        return "leave needless columns out of state=, or give features of your own"

    @property
    def sizes(self) -> dict[str, object]:
        weights, used = self.sieve.relevance.weights, self.size.columns
        others = [name for name in self.specification.state if name not in used]
        lines = {
            "Features": f"{self._features_in_words}; evaluate grows them",
            "Columns that matter": ", ".join(f"{name} (weight {weights[name]:.2g})" for name in used)
            or "none",
            "Columns taken as linear at most": listing(others, 8),
        }
        return super().sizes | {name: line for name, line in lines.items() if line}

    @property
    def learned_features(self) -> dict[str, object]:
        return {"Features": self._features_in_words}

    @property
    def _features_in_words(self) -> str:
        design: Any = self.feature_map.design
        levels = len(design.action.levels)
        of = f" of {', '.join(map(str, self.size.columns))}" * bool(self.size.columns)
        actions = f" × {levels:,} actions" * (levels > 1)
        powers = f" × powers up to {design.degree}" * bool(design.degree)
        return f"{self.feature_map.width:,}, from {design.state.width:,} functions{of}{actions}{powers}"


def _fitted(sieve: Sieve, size: Size, method: Method, ridge: float) -> SieveProblem:
    logs = sieve.instruments.specification, sieve.logs
    return SieveProblem.on(*logs, sieve.arrays(size), method, ridge, sieve=sieve, size=size, asked=method)
