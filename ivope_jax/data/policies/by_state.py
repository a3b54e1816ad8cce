"""A mapping from one fit's states, in which the states of another can be looked up."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax

from .labels import LabelColumns, columns_of


class ByState(dict[Hashable, Any]):
    """A dict that reads a state by the names of its columns. `learned_on` has the action's too."""

    def __init__(self, entries: Any = (), learned_on: Sequence[LabelColumns] = ()) -> None:
        super().__init__(entries)
        self._learned_on = tuple(learned_on)
        self._columns = learned_on[0] if learned_on else None

    def _key(self, state: Any) -> Any:
        return state if self._columns is None else self._columns.read(state)

    def __getitem__(self, state: Hashable) -> Any:
        return super().__getitem__(self._key(state))

    def __contains__(self, state: object) -> bool:
        return super().__contains__(self._key(state))

    def get(self, state: Hashable, default: Any = None) -> Any:
        return super().get(self._key(state), default)

    def copy(self) -> "ByState":
        return ByState(self, self._learned_on)

    def __or__(self, other: Any) -> Any:
        return ByState({**self, **other}, self._learned_on)


# JAX looks inside a plain dict, but not inside a subclass.
jax.tree_util.register_pytree_node(
    ByState,
    lambda x: ([dict(x)], x._learned_on),
    lambda columns, entries: ByState(*entries, learned_on=columns),  # type: ignore[misc]
)


def key_columns(policy: Mapping[Any, Any]) -> LabelColumns | None:
    """Return the state columns that a mapping's keys came from, if that is known."""
    if isinstance(policy, ByState):
        return policy._columns
    return next((found for found in map(columns_of, policy) if found and found.role == "state"), None)
