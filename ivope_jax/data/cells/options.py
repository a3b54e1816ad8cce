"""The options of `iv.fit`, where every state, action and instrument level is a label."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from ...errors import InputError, listing
from ..rows.roles import Roles, names_in
from ..tables.labels import plain
from ..tables.tables import python_values
from .instrument_basis import InstrumentBasis


@dataclass(frozen=True, kw_only=True)
class Options(Roles):
    """`Roles`, and the options that only `iv.fit` has. Declared labels are kept as tuples.

    Attributes:
        basis: Set if that is what `instrument=` was. `instrument` then lists the columns that it reads.
    """

    states: Iterable[Hashable] | None = None
    actions: Iterable[Hashable] | None = None
    basis: InstrumentBasis | None = None

    def __post_init__(self) -> None:
        if self.instrument is None:
            object.__setattr__(self, "instrument", self.pair_columns)
        if isinstance(self.instrument, InstrumentBasis):
            object.__setattr__(self, "basis", self.instrument)
            object.__setattr__(self, "instrument", self.instrument.columns)
        if parts := [part for part in names_in(self.instrument) if isinstance(part, InstrumentBasis)]:
            raise InputError(
                f"Pass {parts[0]!r} as the whole instrument=, and not in a list. It reads the state itself."
            )
        for role in ("states", "actions"):
            object.__setattr__(self, role, _declared(role, getattr(self, role)))
        for role in ("instrument", "state", "next_state"):
            given = getattr(self, role)
            if not names_in(given) and (role == "instrument" or given is not None):
                raise InputError(f"{role}= names no column. Give a column's name, or a list of names.")
        if self.state is None and (self.next_state is not None or self.states is not None):
            raise InputError("next_state= and states= need state=, the column of the present state.")
        super().__post_init__()
        for label in self.actions or () if isinstance(self.action, tuple) else ():
            if not isinstance(label, tuple) or len(label) != len(self.action):
                raise InputError(
                    f"actions= lists {label!r}, but each action is a tuple with a value for each of "
                    f"{listing(self.action)}."
                )
        if self.basis is None and (both := [x for x in self.rewards if x in names_in(self.instrument)]):
            raise InputError(
                f"instrument= names the reward, {both[0]!r}. An instrument must be unrelated to the "
                "reward's noise, which the reward itself contains. Name what moved the action, such as a "
                f"random nudge. For an earlier step's reward, use iv.lag({both[0]!r})."
            )

    @property
    def crossed(self) -> bool:
        """Whether the instrument's levels include every state column."""
        return self.basis is None and set(names_in(self.state)) <= set(names_in(self.instrument))

    @property
    def level_columns(self) -> tuple[Any, ...]:
        """The columns and lags that make up an instrument level."""
        implied = self.instrument if self.basis else self.state if self.crossed else ()
        return tuple(
            name for name in dict.fromkeys(names_in(self.instrument)) if name not in names_in(implied)
        )

    @property
    def label_columns(self) -> tuple[Any, ...]:
        """The columns whose values are states, instrument levels or actions."""
        levels = () if self.basis else self.instrument_columns
        states = names_in(self.state) + names_in(self.next_state)
        return tuple(dict.fromkeys(states + levels + names_in(self.action)))

    @property
    def pair_columns(self) -> tuple[Any, ...]:
        """The columns of the state and of the action."""
        return names_in(self.state) + names_in(self.action)

    @property
    def declared_columns(self) -> tuple[Any, ...]:
        """The columns whose labels the user has listed."""
        states = () if self.states is None else names_in(self.state) + names_in(self.next_state)
        return states if self.actions is None else states + names_in(self.action)

    @property
    def required_columns(self) -> tuple[Any, ...]:
        """A column that is read only at a lag must be filled in the row itself too."""
        return tuple(dict.fromkeys(super().required_columns + self.instrument_columns))


def _declared(role: str, labels: Any) -> tuple[Hashable, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, str | bytes | set | frozenset) or not isinstance(labels, Iterable):
        raise InputError(f"{role}= lists the labels in order, such as ['low', 'high'] or range(4).")
    declared = tuple(map(plain, python_values(labels)))
    if repeated := [label for label, times in Counter(declared).items() if times > 1]:
        raise InputError(f"{role}= lists {listing(repeated)} more than once.")
    return declared
