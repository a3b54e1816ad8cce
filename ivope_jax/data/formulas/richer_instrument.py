"""Nonlinear functions of what the instrument is trusted with, to test the features against.

Each is a cosine of a column's rank, or a product of two. So they are bounded, and ignore units and outliers.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
from numpy.typing import NDArray

from ..rows.variables import Variable
from ..tables.columns import Floats
from .frames import Frames
from .specification import Specification

MOST_FUNCTIONS = 96
# So many state columns get all the orders, and are crossed with each other and with the excluded instruments.
LEADING_STATES, LEADING_INSTRUMENTS = 3, 2
ORDERS, FEWER_ORDERS = 4, 2
KNOTS = 64

# The columns that some functions read, and the functions' values.
Group = tuple[tuple[str, ...], list[Floats]]


@dataclass(frozen=True)
class RicherInstrument:
    """Functions in small groups, each of which is tested apart.

    Attributes:
        values: A row for each function, and a column for each of the cells asked for.
        groups: The names of the columns that a group reads, and its rows of `values`.
    """

    values: Floats
    groups: tuple[tuple[tuple[str, ...], slice], ...]

    @staticmethod
    def of(
        specification: Specification, frames: Frames, cells: NDArray[np.intp], relevant: Collection[str]
    ) -> "RicherInstrument":
        kind = _nudged if specification.randomized else _trusted
        functions, groups = list[Floats](), []
        for columns, found in kind(specification, frames, cells, relevant):
            if len(functions) + len(found) > MOST_FUNCTIONS:
                break
            if found:
                groups.append((columns, slice(len(functions), len(functions) + len(found))))
                functions += found
        return RicherInstrument(np.reshape(functions, (len(functions), len(cells))), tuple(groups))


@dataclass(frozen=True)
class _Ranked:
    """A column as ranks between 0 and 1, which are NaN where it is missing."""

    rank: Floats
    levels: int

    @staticmethod
    def of(values: Floats) -> "_Ranked":
        known = np.sort(values[~np.isnan(values)])
        if not len(known):
            return _Ranked(values, 0)
        knots = known[np.append(True, np.diff(known) > 0)]
        if len(knots) > KNOTS:
            knots = np.unique(known[np.linspace(0, len(known) - 1, KNOTS).astype(int)])
        middles = np.searchsorted(known, knots, "left") + np.searchsorted(known, knots, "right")
        return _Ranked(np.interp(values, knots, middles / (2 * len(known))), len(knots))

    def waves(self, orders: int) -> list[Floats]:
        """Return centred cosines, so that a product says nothing of either column alone."""
        waves = (np.cos(order * np.pi * self.rank) for order in range(1, min(orders + 1, self.levels)))
        return [np.nan_to_num(wave - np.nanmean(wave)) for wave in waves]

    def explains(self, reward: Floats) -> float:
        """Return the sum of squares of a centred reward between eighths of the column."""
        eighth = np.nan_to_num(8 * self.rank).astype(np.intp)
        return float((np.bincount(eighth, reward) ** 2 / np.maximum(np.bincount(eighth), 1)).sum())


def _in_order(
    columns: dict[str, _Ranked], frames: Frames, cells: NDArray[np.intp], relevant: Collection[str]
) -> dict[str, _Ranked]:
    """Put first the columns that matter most to the reward, which the tested products hardly depend on."""
    reward = np.nan_to_num(_Ranked.of(frames.logs.mean[cells]).rank)
    reward -= reward.mean()
    varying = [name for name, column in columns.items() if column.levels > 1]
    varying.sort(key=lambda name: (name not in relevant, -columns[name].explains(reward)))
    return {name: columns[name] for name in varying}


def _products(left: list[Floats], right: list[Floats]) -> list[Floats]:
    return [a * b for a, b in product(left, right)]


def _of_leading(state: dict[str, _Ranked]) -> Iterator[Group]:
    leading = list(state)[:LEADING_STATES]
    yield from (((name,), state[name].waves(ORDERS)) for name in leading)
    for pair in combinations(leading, 2):
        yield pair, _products(*(state[name].waves(FEWER_ORDERS) for name in pair))


def _of_others(columns: dict[str, _Ranked], leading: int) -> Iterator[Group]:
    return (((name,), columns[name].waves(FEWER_ORDERS)) for name in list(columns)[leading:])


def _trusted(
    specification: Specification, frames: Frames, cells: NDArray[np.intp], relevant: Collection[str]
) -> Iterator[Group]:
    """Any function of the instrument's own columns and lags is an instrument too."""
    terms, own = specification.instrument, set(specification.state)
    reads = {piece.name: set(piece.variables) for piece in terms.pieces}
    in_terms = [set[str]().union(*(reads.get(x.expr, ()) for x in term.factors)) for term in terms.formula]
    # A state column that only ever multiplies an excluded instrument may be confounded.
    trusted = set[str]().union(*(names for names in in_terms if names <= own))
    # Nor need a column be valid that only enters with another, as in I(nudge - chance).
    alone = [names - trusted for names in in_terms]

    def ranked(names: list[str]) -> dict[str, _Ranked]:
        columns = {name: Variable.of(frames.cells.frame[name].values[cells]).values for name in names}
        return _in_order({name: _Ranked.of(x) for name, x in columns.items()}, frames, cells, relevant)

    state = ranked([name for name in terms.variables if name in trusted])
    excluded = ranked([name for name in (*terms.columns, *terms.lags) if name not in own and {name} in alone])
    leading = list(excluded)[:LEADING_INSTRUMENTS]
    yield from _of_leading(state)
    yield from (((name,), excluded[name].waves(ORDERS)) for name in leading)
    for pair in (*product(list(state)[:LEADING_STATES], leading), *combinations(leading, 2)):
        yield pair, _products(*((state | excluded)[name].waves(FEWER_ORDERS) for name in pair))
    yield from _of_others(state, LEADING_STATES)
    yield from _of_others(excluded, LEADING_INSTRUMENTS)


def _nudged(
    specification: Specification, frames: Frames, cells: NDArray[np.intp], relevant: Collection[str]
) -> Iterator[Group]:
    """Only a centred nudge may be used, times any function of the state in which it was drawn."""
    history, randomized = frames.logs.history, specification.randomized
    assert history and history.nudges and randomized
    row_of_cell = np.full(len(frames.successor), -1)
    row_of_cell[frames.logs.transition_cells] = history.transitions.rows
    rows, centred = row_of_cell[cells], history.nudges.centred[:, :LEADING_INSTRUMENTS]
    columns = dict(zip(specification.state, history.state, strict=True))
    state = _in_order(
        {name: _Ranked.of(x.values[rows]) for name, x in columns.items()}, frames, cells, relevant
    )

    def nudged(groups: Iterator[Group], at: NDArray[np.intp]) -> Iterator[Group]:
        nudges = list(centred[at].T * ((at >= 0) & (rows >= 0)))
        return ((names, _products(functions, nudges)) for names, functions in groups)

    # Today's nudge shows a misfit in what the action does, and the last one in what the state does.
    yield from nudged(_of_leading(state), rows)
    if history.links is not None and randomized.lags:
        before, leading = history.links.preceding[rows], list(state)[:LEADING_STATES]
        earlier = (((name,), _Ranked.of(columns[name].values[before]).waves(ORDERS - 1)) for name in leading)
        yield from nudged(earlier, before)
    yield from nudged(_of_others(state, LEADING_STATES), rows)
