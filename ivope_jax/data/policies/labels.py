"""States and actions as the user's functions get them: equal to the plain labels, but aware of their columns.

`Logs` keeps the plain labels, so nothing here changes how the library sorts them.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from zlib import crc32

import jax

from ...errors import InputError, listing, warn
from ..logs.logs import Labels, Logs

# Libraries take anything with these attributes for an array.
_ARRAY_ATTRIBUTES = ("shape", "ndim", "dtype")
NO_NAMES = (
    "the fit comes from a cell table that does not record its columns' names. Go by position, or fit the "
    "logs themselves"
)


def _by_rank(compare: Callable[[int, int], bool]) -> Callable[["Ranked", Any], Any]:
    def method(self: "Ranked", other: Any) -> Any:
        return compare(self._rank(self), self._rank(other)) if isinstance(other, str) else NotImplemented

    return method


class Ranked(str):
    """Text from a column of ordered categories, which compares in their order."""

    _ranks: Mapping[Hashable, int]

    __lt__, __le__ = _by_rank(operator.lt), _by_rank(operator.le)
    __gt__, __ge__ = _by_rank(operator.gt), _by_rank(operator.ge)

    def _rank(self, label: str) -> int:
        if label not in self._ranks:
            raise InputError(
                f"{label!r} has no place among the ordered categories {listing(self._ranks, 12)}. Correct "
                "the label, or add it to the column's categories."
            )
        return self._ranks[label]


def _as_text(compare: Callable[[str, str], bool]) -> Callable[[str, Any], Any]:
    def method(self: str, other: Any) -> Any:
        if not isinstance(other, str):
            return NotImplemented
        warn(
            "Labels from a cell table are compared by the alphabet, since it does not keep the order of "
            "categories. If they have another, test membership, as in: state in ('medium', 'high')."
        )
        return compare(str(self), str(other))

    return method


class Unranked(str):
    """Text from a cell table, which may have come from ordered categories."""

    __lt__, __le__ = _as_text(operator.lt), _as_text(operator.le)
    __gt__, __ge__ = _as_text(operator.gt), _as_text(operator.ge)


@dataclass(frozen=True)
class LabelColumns:
    """Where a fit's states, or its actions, came from.

    Attributes:
        role: "state" or "action".
        names: Empty for a bandit's one state.
        named: Whether the names are the user's. If not, only positions count.
        width: The length of the labels if they are tuples, which one column may hold too. Otherwise 0.
        source: Without names, a checksum that tells one cell table's columns from another's.
        alike: Whether two of the columns share a label, so that a change of places could go unseen.
    """

    role: str = "state"
    names: Labels = ()
    named: bool = False
    width: int = 0
    source: int = 0
    alike: bool = False

    @staticmethod
    def of(role: str, names: Labels, cells: Logs, labels: Labels) -> "LabelColumns":
        named = cells.named
        if len(names) > 1:
            used = [set(column) for column in zip(*(x for x in labels if isinstance(x, tuple)), strict=False)]
            alike = sum(map(len, used)) > len(set().union(*used))
            return LabelColumns(
                role, names, named, len(names), 0 if named else crc32(cells.count.tobytes()), alike
            )
        width = max((len(label) for label in labels if isinstance(label, tuple)), default=0)
        return LabelColumns(role, () if labels == (None,) else names, named, width)

    @property
    def joined(self) -> bool:
        """Whether a label is a tuple with a part for each column."""
        return 0 < self.width == len(self.names)

    def parts(self, label: Any) -> Labels:
        """Return a label's value in each column. One that was declared in another shape has none."""
        if not self.joined:
            return (label,) * len(self.names)
        return label if isinstance(label, tuple) and len(label) == self.width else (None,) * self.width

    def shown(self, labels: Labels, orders: Mapping[Hashable, Labels] | None = None) -> Labels:
        """Return plain labels that know their columns and, given the `orders`, how their text compares."""
        unknown = None if self.named or orders is None else _unranked
        ranked = [_ranking(orders[name]) if orders and name in orders else unknown for name in self.names]
        if not self.joined:
            return tuple(map(ranked[0], labels)) if ranked and ranked[0] else labels

        def row(label: Any) -> Hashable:
            if self.parts(label) is not label:
                return label
            if any(ranked):
                label = [rank(part) if rank else part for rank, part in zip(ranked, label, strict=True)]
            return _row(self, label)

        return tuple(map(row, labels))

    def require_among(self, given: "LabelColumns") -> None:
        """Refuse another fit's columns unless they hold these, where both have their names."""
        if self.named and given.named and (lacking := [x for x in self.names if x not in given.names]):
            raise InputError(
                f"It goes by the {self.role} columns {listing(self.names, 20)}, but here those are "
                f"{listing(given.names, 20) or '(none)'}, which lack {listing(lacking)}. Give both the same "
                f"{self.role} columns, and rename any that only has another name."
            )

    def read(self, label: Any) -> Any:
        """Return a label of any fit as these columns would hold it."""
        if not self.names:
            return None
        if (given := columns_of(label)) is None:
            lone = self.joined and self.width == 1 and self.parts(label) is not label
            return (label,) if lone else label
        parts = tuple(label[place] for place in _places(self, given))
        if (
            not (self.named and given.named)
            and self.width > 1
            and self != given
            and (self.alike or given.alike)
        ):
            warn(
                f"The {self.role} columns {listing(given.names, 20)} stand in for {listing(self.names, 20)} "
                "by position, since a cell table has lost their names. Check that they are in "
                "the same order."
            )
        return _row(self, parts) if self.joined else parts if len(parts) > 1 else parts[0]


class Row(tuple[Any, ...]):
    """A label of several columns, which can also be read by name: `state["tier"]` or `state.tier`."""

    _columns = LabelColumns()

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | slice) or hasattr(key, "__index__"):
            return tuple.__getitem__(self, key)
        return self._part(key, InputError)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _ARRAY_ATTRIBUTES:
            raise AttributeError(f"A label has no attribute {name!r}. Read such a column as label[{name!r}].")
        return self._part(name, AttributeError)

    def _part(self, name: Hashable, refusal: type[Exception]) -> Any:
        role, names = self._columns.role, self._columns.names
        if not self._columns.named:
            raise refusal(f"The {role} cannot be read by the name {name!r}, since {NO_NAMES}.")
        if name not in names:
            raise refusal(f"The {role} has no column {name!r}. Its columns are {listing(names, 20)}.")
        return tuple.__getitem__(self, names.index(name))


def _row(columns: LabelColumns, parts: Any) -> Row:
    row = Row(parts)
    row._columns = columns
    return row


# JAX looks inside a plain tuple, but would take a subclass for one value that it cannot trace.
jax.tree_util.register_pytree_node(Row, lambda row: (tuple(row), row._columns), _row)


def columns_of(label: Any) -> LabelColumns | None:
    """Return the columns that a label knows of, if any."""
    return label._columns if isinstance(label, Row) and label._columns.names else None


def arranged_like(label: Any, example: Any) -> Any:
    """Put another fit's label in the order of a label of this one, if they have as many columns."""
    given, wanted = columns_of(label), columns_of(example)
    if given is None or given is wanted:
        return label
    if wanted is None:
        return label[0] if len(label) == 1 and not isinstance(example, tuple) else label
    same = (given.role, given.width) == (wanted.role, wanted.width) or set(given.names) == set(wanted.names)
    return wanted.read(label) if same else label


def state_columns(cells: Logs) -> LabelColumns:
    return LabelColumns.of("state", cells.state_columns, cells, cells.states)


def action_columns(cells: Logs) -> LabelColumns:
    return LabelColumns.of("action", cells.action_columns, cells, cells.actions)


def shown_labels(cells: Logs, ranked: bool = True) -> tuple[Labels, Labels]:
    """Return the states and actions as the user's functions get them or, unless `ranked`, as mere text."""
    orders = cells.orders if ranked else None
    return state_columns(cells).shown(cells.states, orders), action_columns(cells).shown(
        cells.actions, orders
    )


def _unranked(label: Any) -> Any:
    return Unranked(label) if type(label) is str else label


def _ranking(order: Labels) -> Callable[[Any], Any]:
    ranks = {label: rank for rank, label in enumerate(order)}

    @lru_cache(None)
    def ranked(label: Any) -> Any:
        if type(label) not in (str, Ranked):
            return label
        text = Ranked(label)
        text._ranks = ranks
        return text

    return ranked


@lru_cache
def _places(wanted: LabelColumns, given: LabelColumns) -> tuple[int, ...]:
    """Find the wanted columns among the given: by name or, if either has no names, by position."""
    wanted.require_among(given)
    if wanted.named and given.named:
        return tuple(map(given.names.index, wanted.names))
    if len(given.names) == max(wanted.width, 1):
        return tuple(range(len(given.names)))
    raise InputError(
        f"The {wanted.role} columns {listing(given.names, 20)} cannot stand in for "
        f"{listing(wanted.names, 20)} by position, as their numbers differ. Give both fits the same "
        f"{wanted.role} columns, or convert the labels in a function of your own."
    )
