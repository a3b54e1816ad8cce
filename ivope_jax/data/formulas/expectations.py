"""The features that policies lead to: at the start, and after each logged row."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from ...errors import InputError
from ..matrices import layout
from ..matrices.conditioning import Conditioning
from ..matrices.layout import HostMatrix
from ..policies.policies import ByStep
from ..tables.tables import located
from .choices import Choice, Chooser
from .design import Design
from .reading import FormulaLogs, Weighted
from .variables import stack, take

CACHED_ENTRIES = 2**23
# What a policy chooses in each distinct next state; None where no next state matters.
Choices = tuple[Choice, ...] | None


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureMap:
    """φ(s, a) in the coordinates that the core works in.

    Attributes:
        slots: Those of the logged features' sparse layout, or None if that is dense.
    """

    design: Design
    conditioning: Conditioning
    action: str
    slots: int | None

    @property
    def width(self) -> int:
        return len(self.design.names)

    def expected(self, states: pd.DataFrame, choices: tuple[Choice, ...]) -> HostMatrix:
        """Return Σₐ π(a|s) φ(s, a) for each state. An action is never tried where its probability is zero."""
        total: Any = None
        for choice in choices:
            action, chance = choice.spread(len(states))
            if len(rows := np.flatnonzero(chance)):
                matrix = self.design.matrix(take(states, rows).assign(**{self.action: action[rows]}))
                if len(choices) > 1:
                    shape = (len(states), len(rows))
                    matrix = sparse.csr_array((chance[rows], (rows, np.arange(len(rows)))), shape) @ matrix
                total = matrix if total is None else total + matrix
        return self.conditioning.apply(total)


@dataclass(frozen=True, eq=False, kw_only=True)
class NextFeatures(Sequence[Any]):
    """Policies in the core's form, built when asked for from the choices that they made.

    Attributes:
        plans: For each policy its choices at each step, or one set of choices for all steps.
        steps: The length of the core's axis of steps, or None if it has none.
    """

    features: FeatureMap
    rows: FormulaLogs
    names: tuple[Hashable, ...]
    plans: tuple[tuple[Choices, ...], ...]
    steps: int | None

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, index: Any) -> Any:
        plan = self.plans[index]
        built = {choices: layout.to_core(self._matrix(index, choices), self.slots) for choices in set(plan)}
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
            self._matrix(index, choices) for index, plan in enumerate(self.plans) for choices in set(plan)
        )
        return layout.choose_slots(max(map(layout.slots_needed, matrices)), self.features.width)

    @cached_property
    def _matrix(self) -> Any:
        features, rows, names = self.features, self.rows, self.names
        cells = len(rows.successor)

        @lru_cache(max(CACHED_ENTRIES // (cells * (features.slots or features.width)), 2))
        def matrix(index: int, choices: Choices) -> HostMatrix:
            if choices is None or rows.arrivals is None:
                return sparse.csr_array((cells, features.width))
            with located(f"Policy {names[index]!r}, in the logged next states"):
                expected = features.expected(rows.arrivals, choices)
            going = np.flatnonzero(rows.successor >= 0)
            shape = (cells, len(rows.arrivals))
            return sparse.csr_array((np.ones(len(going)), (going, rows.successor[going])), shape) @ expected

        return matrix

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_matrix"}


@dataclass(frozen=True, eq=False)
class StartFeatures(Sequence[Any]):
    """Each policy's expected features in the start states. Those too large to keep are built again."""

    features: FeatureMap
    states: pd.DataFrame
    choices: list[tuple[Choice, ...]]
    kept: list[HostMatrix | None]
    slots: int | None

    def __len__(self) -> int:
        return len(self.choices)

    def __getitem__(self, index: Any) -> Any:
        kept = self.kept[index]
        return layout.to_core(
            self.features.expected(self.states, self.choices[index]) if kept is None else kept, self.slots
        )


def read_policies(
    policies: Any, features: FeatureMap, rows: FormulaLogs, start: Weighted, horizon: int | None, future: bool
) -> tuple[NextFeatures, StartFeatures, NDArray[np.float64]]:
    """Ask each policy once. Return its features at the next states and the start, and the latter's mean."""
    if not isinstance(policies, Mapping) or not policies:
        raise InputError(
            "policies must map names to policies, as in "
            "{'flat': 2.0, 'rule': lambda rows: rows['stock'] / 10}."
        )
    chooser = Chooser(rows, features.action)
    arrivals = rows.arrivals if future and rows.arrivals is not None and len(rows.arrivals) else None
    both = start.frame if arrivals is None else stack(start.frame, arrivals)
    opening, later = np.arange(len(start.frame)), np.arange(len(start.frame), len(both))

    def plan(policy: Any, who: str) -> tuple[tuple[Choice, ...], tuple[Choices, ...]]:
        if not isinstance(policy, ByStep):
            choices = chooser.ask(policy, both, who)
            afterwards = None if arrivals is None else tuple(choice.at(later) for choice in choices)
            return tuple(choice.at(opening) for choice in choices), (afterwards,)
        first, *rest = policy._steps
        if horizon != len(policy._steps):
            raise InputError(
                f"{who} has {len(policy._steps)} steps, but horizon={horizon}. "
                f"Pass horizon={len(policy._steps)}, or give by_step one policy for each step."
            )
        asked: dict[int, Choices] = {}
        for step, current in enumerate(rest, 1):
            if id(current) not in asked and arrivals is not None:
                asked[id(current)] = chooser.ask(current, arrivals, f"{who} at step {step}")
        # The first step acts on the start alone, never on a next state.
        return chooser.ask(first, start.frame, f"{who} at step 0"), (None, *(asked.get(id(x)) for x in rest))

    plans, targets, openings, kept, slots = [], [], [], [], 1
    for name, policy in policies.items():
        first, afterwards = plan(policy, f"Policy {name!r}")
        with located(f"Policy {name!r}, at the start"):
            expected = features.expected(start.frame, first)
        targets.append(start.count / start.count.sum() @ expected)
        openings.append(first)
        kept.append(expected if expected.size * len(policies) <= CACHED_ENTRIES else None)
        slots = max(slots, layout.slots_needed(expected))
        plans.append(afterwards)
    steps = horizon if any(len(afterwards) > 1 for afterwards in plans) else None
    size = (steps or 1) * len(rows.successor) * (features.slots or features.width)
    layout.check_size(size, "The next features of one policy at all its steps")
    lazy = NextFeatures(features=features, rows=rows, names=tuple(policies), plans=tuple(plans), steps=steps)
    at_start = StartFeatures(
        features, start.frame, openings, kept, layout.choose_slots(slots, features.width)
    )
    return lazy, at_start, np.array(targets)
