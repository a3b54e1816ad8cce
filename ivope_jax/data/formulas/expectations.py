"""The features that policies lead to: at the start, and after each logged row."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Protocol

import jax
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from numpy.typing import NDArray
from scipy import sparse

from ...core.learning.weights import mean_of_mixture, mixture
from ...errors import InputError
from ..matrices import layout
from ..matrices.conditioning import Conditioning
from ..matrices.layout import HostMatrix
from ..policies.logged import AsLogged
from ..policies.parametric import parametric_of, unstacked
from ..policies.policies import ByStep
from ..tables.tables import located
from .choices import Answers, Choice, Chooser
from .forced import Forced
from .frames import DistinctRows, Frames
from .variables import stack

CACHED_ENTRIES = 2**23


class FeatureDesign(Protocol):
    """What turns a table of states and actions into features: a formula, a function or a sieve's product."""

    @property
    def names(self) -> tuple[str, ...]: ...

    def matrix(self, frame: pd.DataFrame) -> HostMatrix: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class RowFeatures:
    """φ(s, a) in the coordinates that the core works in.

    Attributes:
        slots: Those of the logged features' sparse layout, or None if that is dense.
    """

    design: FeatureDesign
    conditioning: Conditioning
    actions: tuple[str, ...]
    slots: int | None

    @property
    def width(self) -> int:
        return len(self.design.names)

    @property
    def policy_width(self) -> int:
        """The number of columns that `following` returns."""
        return self.width

    def expected(self, states: pd.DataFrame, choices: Sequence[Choice]) -> HostMatrix:
        """Return Σₐ π(a|s) φ(s, a) for each state. An action is never tried where its probability is zero."""
        total: Any = None
        for choice in choices:
            rows, pairs, chance = choice.taken(states)
            if len(rows):
                matrix = self.design.matrix(pairs)
                if len(choices) > 1:
                    shape = (len(states), len(rows))
                    matrix = sparse.csr_array((chance, (rows, np.arange(len(rows)))), shape) @ matrix
                total = matrix if total is None else total + matrix
        return self.conditioning.apply(total)

    def following(self, states: pd.DataFrame, choices: Sequence[Choice]) -> HostMatrix:
        """Return the core's form of a policy, with a row for each of some next states."""
        return self.expected(states, choices)

    def mixing(self, states: pd.DataFrame, actions: Sequence[dict[str, Any]]) -> Partial:
        """Return `following` as a linear JAX function of (states, K) weights on K actions.

        Each action is as in `Choice`, with an array of one value for each of its columns.
        """
        return Partial(mixture, _for_each(self.following, states, actions, self.policy_width))

    def mean_features(
        self, states: pd.DataFrame, count: NDArray[np.float64], actions: Sequence[dict[str, Any]]
    ) -> Partial:
        """Return the mean of `expected` over counted states, as a function of such weights."""
        tables = _for_each(self.expected, states, actions, self.width)
        return Partial(mean_of_mixture, tables, count / count.sum())


def _for_each(
    build: Any, states: pd.DataFrame, actions: Sequence[dict[str, Any]], width: int
) -> NDArray[np.float64]:
    layout.check_size(len(actions) * len(states) * width, "The features of every action in every state")
    tables = np.empty((len(states), len(actions), width))
    for place, action in enumerate(actions):
        tables[:, place] = layout.dense(build(states, (Choice(action, np.ones(1)),)))
    return tables


@dataclass(frozen=True, eq=False, kw_only=True)
class NextFeatures(Sequence[Any]):
    """Policies in the core's form, built when asked for from the choices that they made.

    Attributes:
        plans: For each policy its answers at each step, or one set for all steps. None where no next state
            matters.
        openings: Each policy's answers at the start.
        steps: The length of the core's axis of steps, or None if it has none.
    """

    features: RowFeatures
    rows: Frames
    names: tuple[Hashable, ...]
    plans: tuple[tuple[Answers | None, ...], ...]
    steps: int | None
    openings: tuple[Answers, ...] = ()

    def all_answers(self) -> Iterator[tuple[Hashable, Answers]]:
        """Yield everything that each named policy chose."""
        for name, opening, plan in zip(self.names, self.openings, self.plans, strict=True):
            yield from ((name, answers) for answers in dict.fromkeys((opening, *plan)) if answers)

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, index: Any) -> Any:
        plan = self.plans[index]
        built = {answers: layout.to_core(self._matrix(index, answers), self.slots) for answers in set(plan)}
        if self.steps is None:
            return built[plan[0]]
        each = [built[plan[step % len(plan)]] for step in range(self.steps)]
        return jax.tree.map(lambda *parts: np.stack(parts), *each)

    @cached_property
    def slots(self) -> int | None:
        """The layout that all the policies share, so that they stack."""
        if self.features.slots is None:
            return None
        matrices = (
            self._matrix(index, answers) for index, plan in enumerate(self.plans) for answers in set(plan)
        )
        return layout.choose_slots(max(map(layout.slots_needed, matrices)), self.features.policy_width)

    @cached_property
    def _matrix(self) -> Any:
        features, names, cells = self.features, self.names, len(self.rows.successor)

        @lru_cache(max(CACHED_ENTRIES // (cells * (features.slots or features.policy_width)), 2))
        def matrix(index: int, answers: Answers | None) -> HostMatrix:
            if answers is None or answers.place is None:
                return sparse.csr_array((cells, features.policy_width))
            with located(f"Policy {names[index]!r}, in the logged next states"):
                expected = features.following(answers.states, answers.choices)
            going = np.flatnonzero(answers.place >= 0)
            shape = (cells, len(answers.states))
            return sparse.csr_array((np.ones(len(going)), (going, answers.place[going])), shape) @ expected

        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_matrix"}


@dataclass(frozen=True, eq=False)
class StartFeatures(Sequence[Any]):
    """Each policy's expected features in the start states. Those too large to keep are built again."""

    features: RowFeatures
    openings: tuple[Answers, ...]
    kept: list[HostMatrix | None]
    slots: int | None

    def __len__(self) -> int:
        return len(self.openings)

    def __getitem__(self, index: Any) -> Any:
        kept, answers = self.kept[index], self.openings[index]
        return layout.to_core(
            self.features.expected(answers.states, answers.choices) if kept is None else kept, self.slots
        )


def read_policies(
    policies: Any,
    features: RowFeatures,
    rows: Frames,
    start: DistinctRows,
    horizon: int | None,
    future: bool,
    forced_at_start: Forced | None = None,
) -> tuple[NextFeatures, StartFeatures, NDArray[np.float64]]:
    """Ask each policy once. Return its features at the next states and the start, and the latter's mean."""
    policies = unstacked(policies)
    if not isinstance(policies, Mapping) or not policies:
        raise InputError(
            "policies must map names to policies, as in "
            "{'flat': 2.0, 'rule': lambda rows: rows['stock'] / 10}."
        )
    chooser = Chooser(rows, features.actions)
    arrivals = rows.arrivals if future and rows.arrivals is not None and len(rows.arrivals) else None
    states = start.frame.drop(columns=list(features.actions), errors="ignore")
    both = states if arrivals is None else stack(states, arrivals)
    opening, later = np.arange(len(states)), np.arange(len(states), len(both))

    def at_start(policy: Any, who: str) -> Sequence[Choice]:
        if isinstance(policy, AsLogged):
            return chooser.as_logged(policy, start.frame, who)
        return chooser.ask(policy, states, who)

    def afterwards(policy: Any, who: str) -> Answers | None:
        if arrivals is None:
            return None
        if isinstance(policy, AsLogged):
            return chooser.after_cells(policy, who)
        return Answers(arrivals, chooser.ask(policy, arrivals, who), rows.successor)

    def plan(policy: Any, who: str) -> tuple[Sequence[Choice], tuple[Answers | None, ...]]:
        if isinstance(policy, ByStep):
            first, *rest = policy.over(horizon, who)
            asked: dict[int, Answers | None] = {}
            for step, current in enumerate(rest, 1):
                if id(current) not in asked:
                    asked[id(current)] = afterwards(current, f"{who} at step {step}")
            # The first step acts on the start alone, never on a next state.
            return at_start(first, f"{who} at step 0"), (None, *(asked[id(x)] for x in rest))
        if isinstance(policy, AsLogged) or parametric_of(policy) or arrivals is None:
            return at_start(policy, who), (afterwards(policy, who),)
        # One call for both shows more surely whether a policy looks at other rows.
        choices = chooser.ask(policy, both, who)
        following = Answers(arrivals, tuple(choice.at(later) for choice in choices), rows.successor)
        return tuple(choice.at(opening) for choice in choices), (following,)

    forced = None if arrivals is None else Forced.after_cells(rows, features.actions)
    plans, targets, openings, kept, slots = [], [], [], [], 1
    for name, policy in policies.items():
        first, following = plan(policy, f"Policy {name!r}")
        first = forced_at_start.among(first) if forced_at_start else first
        if forced:
            kept_to = {answers: forced.after(answers) for answers in following if answers}
            following = tuple(answers and kept_to[answers] for answers in following)
        with located(f"Policy {name!r}, at the start"):
            expected = features.expected(start.frame, first)
        targets.append(start.count / start.count.sum() @ expected)
        openings.append(Answers(start.frame, first))
        kept.append(expected if expected.size * len(policies) <= CACHED_ENTRIES else None)
        slots = max(slots, layout.slots_needed(expected))
        plans.append(following)
    steps = horizon if any(len(following) > 1 for following in plans) else None
    size = (steps or 1) * len(rows.successor) * (features.slots or features.policy_width)
    layout.check_size(size, "The next features of one policy at all its steps")
    lazy = NextFeatures(
        features=features,
        rows=rows,
        names=tuple(policies),
        plans=tuple(plans),
        steps=steps,
        openings=tuple(openings),
    )
    first_features = StartFeatures(features, lazy.openings, kept, layout.choose_slots(slots, features.width))
    return lazy, first_features, np.array(targets)
