"""The feature maps with no formula: the user's function, or one size of a sieve."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from jax import Array

from ...core.methods.contract import Method
from ...core.statistics.orthogonality import unexplained_share
from ...data.formulas.array_columns import split_states
from ...data.formulas.frames import Frames
from ...data.formulas.region import LoggedRegion
from ...data.formulas.variables import take
from ...data.logs.logs import Logs
from ...data.matrices.padding import padded
from ...data.rows.variables import Variable
from ...errors import listing
from ...runtime.progress import progress
from ...runtime.quantities import Quantities
from ...runtime.scores import has_value
from ..choice import with_chosen_method
from ..cures import explain_full_rank, tell_states_apart
from ..formula import FormulaMap, logged_region, per_row_problem
from ..problem import Growth, Problem
from .function import FunctionDesign
from .given import NEGLIGIBLE, given_arrays
from .growth import grow
from .reading import Columns
from .sieve import Arrays, Sieve, Size

# The fitted sizes that are kept for later evaluations.
MOST_KEPT = 4
# The shares of the variance, of a column's step and of the reward, that features alone could leave over.
NOISY_MOVES, NOISY_REWARDS = 0.1, 1e-3


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinuousMap(FormulaMap):
    """Its features are fixed."""

    tests_reward_features = True
    more_features = 'give features= more terms in those columns, or pass features="auto"'

    specification: Columns

    def read_start(self, start: object) -> object:
        return super().read_start(split_states(start, self.specification.components))

    @property
    def assumptions(self) -> list[str]:
        design, unexplained = cast(FunctionDesign, self.rows.design), self.rows.conditioning.unexplained
        lost = [design.names[column] for column, left in unexplained.items() if left < NEGLIGIBLE]
        return [
            f"features= ran in 32 bits, where the other features give {listing(lost)} but for round-off, so "
            "that is left out. If it is not redundant, centre the columns or fit within jax.enable_x64(True)."
        ] * (bool(lost) and not design.rule.x64)

    def discount_to_test(self, problem: Problem, discount: float) -> float | None:
        """Without noise, residuals are all misfit, which the past predicts however sound the logs are."""
        if not discount:
            return discount
        frames, summary = self.frames, problem.engine.source.summary
        going, cells = frames.successor >= 0, frames.cells.frame
        assert frames.arrivals is not None
        now, later = (
            np.column_stack([Variable.of(x[name].values).values for name in self.specification.state])
            for x in (cells, take(frames.arrivals, frames.successor))
        )
        outcomes = padded(np.column_stack([frames.logs.mean, np.where(going[:, None], later - now, 0)]))
        weight = summary.count * padded(1.0 * going)
        reward, *moves = problem.engine.judge(
            unexplained_share, problem.features.matrix(summary), weight, outcomes
        )
        if max(moves, default=0) > NOISY_MOVES:
            return discount
        return 0.0 if reward > NOISY_REWARDS or summary.ssd.any() else None

    def explain(self, problem: Problem, quantities: Quantities, row: int) -> str:
        if cause := explain_full_rank(problem, self.rows.width):
            return cause
        specification, naive = self.specification, problem.naive
        if problem.rank == naive.rank or not has_value(naive.engine, quantities.select([row])):
            return (
                f"the logged features have rank {naive.rank:,} of {self.rows.width:,}, and the "
                "policy or the start goes where no logged row does. Keep to the states and actions "
                "that were logged together."
            )
        cause = f"the first stage has rank {problem.rank:,} of {naive.rank:,}."
        absent = [x for x in self.relevant_columns if x not in specification.instrument.variables]
        if absent:
            if specification.randomized:  # It takes no further columns.
                return f"{cause} {tell_states_apart(problem)}"
            return (
                f"{cause} instrument= lacks the state's {listing(absent)}. Add the columns that are not "
                f"confounded. {tell_states_apart(problem)}"
            )
        moving = specification.randomized and problem.history and problem.history.moving
        advice = (
            "The instrument must move the action in every state, and needs a level for each action or power "
            "of it. Log more levels, or say how the action acts with features=."
        )
        return " ".join([cause, advice, *[tell_states_apart(problem)] * bool(moving)])


@dataclass(frozen=True, eq=False, kw_only=True)
class SieveMap(ContinuousMap):
    """One size of a sieve. Policies are evaluated at the size at which their values settle.

    Attributes:
        asked: The user's method, which a naive fit no longer has.
        others: The other sizes that were used last, with the instrument.
    """

    more_features = "leave needless columns out of state=, or give features of your own"

    sieve: Sieve
    size: Size
    asked: Method
    others: dict[Size, Problem] = field(default_factory=dict)
    growth: Growth | None = None

    def at(self, problem: Problem, size: Size) -> Problem:
        """Return the same fit at another size."""
        if size == self.size:
            return problem
        ridge = float(problem.engine.source.ridge)
        found = self.others.pop(size, None) or _fitted(self.sieve, size, self.asked, ridge, self.region)
        self.others[size] = found
        for stale in list(self.others)[:-MOST_KEPT]:
            self.others.pop(stale, None)
        return found if problem.instrumented else found.naive

    def adapted(
        self, problem: Problem, policies: Any, discount: float, start: object, horizon: int | None
    ) -> Problem:
        with progress("Growing the features") as bar:
            task = policies, discount, start, horizon
            sized, growth = grow(self.sieve, partial(self.at, problem), self.size, *task, bar)
        chosen = replace(
            sized, feature_map=replace(cast(SieveMap, sized.feature_map), growth=growth, others={})
        )
        vars(chosen).update(residual_tests=sized.residual_tests)  # Worked out only once.
        return chosen

    def earning(self, problem: Problem, logs: Logs) -> Problem:
        """Each outcome needs features of its own."""
        frames, ridge = (
            self.frames.earning(self.frames.logs.earning(logs.outcome)),
            problem.engine.source.ridge,
        )
        found = sieve_problem(self.sieve.most_features, self.specification, frames, self.asked, float(ridge))
        return found if problem.instrumented else found.naive

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"others": {}}

    @property
    def assumptions(self) -> list[str]:
        found, kept = [], {*self.size.columns, *(x.name for x in self.sieve.linear(self.size))}
        for column in (*self.sieve.state.values(), *self.sieve.action.continuous):
            if column.strays:
                found.append(
                    f"Column {column.name!r} holds {listing(column.strays)}, where all its other values lie "
                    f"from {column.limits[0]:.4g} to {column.limits[1]:.4g}. The features read that as the "
                    "nearer end. If it is a code or a mistake, make it missing and pass missing='drop'."
                )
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

    @property
    def relevant_columns(self) -> tuple[str, ...]:
        return self.size.columns

    def sizes(self, problem: Problem) -> dict[str, object]:
        weights, used = self.sieve.relevance.weights, self.size.columns
        others = [name for name in self.specification.state if name not in used]
        lines = {
            "Features": f"{self._features_in_words}; evaluate grows them",
            "Columns that matter": ", ".join(f"{name} (weight {weights[name]:.2g})" for name in used)
            or "none",
            "Columns taken as linear at most": listing(others, 8),
        }
        return super().sizes(problem) | {name: line for name, line in lines.items() if line}

    @property
    def learned_features(self) -> dict[str, object]:
        return {"Features": self._features_in_words}

    @property
    def _features_in_words(self) -> str:
        design: Any = self.rows.design
        levels = len(design.action.levels)
        of = f" of {', '.join(map(str, self.size.columns))}" * bool(self.size.columns)
        actions = f" × {levels:,} actions" * (levels > 1)
        powers = f" × powers up to {design.degree}" * bool(design.degree)
        damping = self.growth.damping if self.growth else 1
        damped = f"; damped {damping} times as much, for stability" * (damping > 1)
        return f"{self.rows.width:,}, from {design.state.width:,} functions{of}{actions}{powers}{damped}"


def given_problem(
    features: Callable[[Array, Array], Array],
    specification: Columns,
    frames: Frames,
    method: Method,
    ridge: float,
) -> Problem:
    arrays, region = (
        given_arrays(features, specification, frames, ridge),
        logged_region(specification, frames),
    )
    return _problem(
        ContinuousMap(specification=specification, frames=frames, rows=arrays.rows, region=region),
        arrays,
        method,
        ridge,
    )


def sieve_problem(
    most_features: int, specification: Columns, frames: Frames, method: Method, ridge: float
) -> Problem:
    """Fit the least size that an evaluation can choose."""
    with progress("Finding the columns that matter"):
        sieve, region = Sieve.of(specification, frames, most_features), logged_region(specification, frames)
        return _fitted(sieve, sieve.steps(sieve.first)[-1], method, ridge, region)


def _fitted(sieve: Sieve, size: Size, method: Method, ridge: float, region: LoggedRegion) -> Problem:
    arrays, specification = sieve.arrays(size), sieve.instruments.specification
    feature_map = SieveMap(
        specification=specification,
        frames=sieve.frames,
        rows=arrays.rows,
        region=region,
        sieve=sieve,
        size=size,
        asked=method,
    )
    return _problem(feature_map, arrays, method, ridge)


def _problem(feature_map: ContinuousMap, arrays: Arrays, method: Method, ridge: float) -> Problem:
    logs = replace(feature_map.frames.logs, history=arrays.history)
    return with_chosen_method(
        per_row_problem(logs, feature_map, arrays.features, arrays.instrument, method, ridge)
    )
