"""Ask parametric policies, so that the rows of a stack share their work and a large one stays small."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import pandas as pd

from ...core.learning.normal import normal_nodes
from ...errors import InputError, listing
from ...runtime import programs
from ..policies.parametric import Parametric
from ..tables.columns import Floats
from .encoding import Encoding
from .frames import Frames
from .outputs import Outputs


class Nodes(NamedTuple):
    """The (K, n) actions that stand for a continuous law in each of n states, and their chances."""

    actions: Floats
    chances: Floats


@dataclass(frozen=True, eq=False)
class Deferred(Sequence[Any]):
    """A sequence that is built again each time that it is read."""

    build: Callable[[], Sequence[Any]]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return iter(self.build())

    def __getitem__(self, index: Any) -> Any:
        return self.build()[index]


@dataclass(frozen=True, eq=False)
class ParametricAnswers:
    """The parametric policies of one job."""

    rows: Frames
    actions: tuple[str, ...]
    _stacks: dict[tuple[int, int], Outputs] = field(default_factory=dict)

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding.of(self.rows, self.actions)

    def encoding_of(self, policy: Parametric) -> Encoding:
        encoding = policy._encoding or replace(self.encoding, gaussian=policy._rule.gaussian)
        if encoding.gaussian and (not self.encoding.numeric or len(self.encoding.levels) in (1, 2)):
            raise InputError(
                "a Gaussian policy needs one column of numbers, of over two values, for an action."
            )
        if encoding.action != self.actions:
            raise InputError(
                f"it was learned for the action {listing(encoding.action)}, but here the action is "
                f"{listing(self.actions)}. Give both fits the same action columns."
            )
        return encoding

    def ask(self, policy: Parametric, states: pd.DataFrame) -> tuple[Callable[[], Any], bool]:
        """Return a function that gives the policy's answer, and whether that is too large to keep."""
        encoding = self.encoding_of(policy)
        if policy._count is not None and policy._row is None:
            raise InputError(
                f"it is a stack of {policy._count:,} policies. Pass it by itself, in place of the mapping, "
                "or take one policy's parameters with jax.tree.map(lambda leaf: leaf[0], params)."
            )
        outputs = Outputs(policy, encoding, states, max(len(states), len(self.rows.successor)))
        if policy._count is not None:
            outputs = self._stacks.setdefault((id(policy._arrays), id(states)), outputs)
        return partial(_answer, outputs, policy._row or 0), outputs.large


def _answer(outputs: Outputs, row: int) -> Any:
    encoding = outputs.encoding
    if not encoding.gaussian:
        return encoding.answer(outputs[row])
    actions, chances = programs.on_host(normal_nodes, *encoding.answer(outputs[row]))
    return Nodes(encoding.clipped(actions), chances)
