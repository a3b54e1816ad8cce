"""The rows that a logged start is counted from. They are taken before any censored row is dropped."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.summary import Summary
from ...core.summaries.two_way import TwoWay
from ...core.uncertainty.starts import LoggedStarts
from ..matrices.padding import padded, padded_size
from ..tables.coding import Coded
from ..tables.columns import Floats
from .two_way import clusters_among, count_clusters, ways_of
from .weights import ratio


@dataclass(frozen=True, eq=False, kw_only=True)
class StartRows:
    """Rows, or cells of rows.

    Attributes:
        rows: How many rows each stands for.
        count: Their total weight.
        first: The part of that which begins an episode. None without episodes.
        place: With clusters, its cluster; those that the fit lacks come after the others. Without, its cell,
            or -1 if the fit lacks it. None to take the start as independent of the fit, which it is if the
            state is part of the instrument and there are no weights.
        typical: With weights, Σw² / Σw over the rows of each, and `typical_first` over the first.
    """

    rows: Floats
    count: Floats
    first: Floats | None
    place: NDArray[Any] | None
    typical: Floats | None = None
    typical_first: Floats | None = None

    def _counted(self, first: bool) -> tuple[Floats, Floats]:
        """Return Σw and Σw² over all the rows of each, or over the `first`."""
        weight, typical = self.count, self.typical
        if first and self.first is not None:
            weight, typical = self.first, self.typical_first
        return weight, weight if typical is None else weight * typical

    def sample_size(self, summary: Summary) -> int:
        """Return the clusters that the first rows lie in, or else how many rows they are worth."""
        weight, squares = self._counted(first=True)
        if summary.cluster is not None and self.place is not None:
            return clusters_among(self.place[weight > 0], summary.ways)
        return round(weight.sum() * float(ratio(weight.sum(), squares.sum())))

    def to_core(self, summary: Summary, state: NDArray[Any], states: int, first: bool) -> LoggedStarts | None:
        """Return the start from all rows or the `first`, given each one's state. None if it has no error."""
        weight, squares = self._counted(first)
        rows = np.flatnonzero(weight)
        state, weight, squares, total = state[rows], weight[rows], squares[rows], weight.sum()
        chance, alone = np.bincount(state, weight, states) / total, np.bincount(state, squares, states)
        if np.count_nonzero(chance) < 2:
            return None
        if clusters := count_clusters(summary.cluster, summary.ways):
            assert self.place is not None
            shared, unit = summary.num_clusters, self.place[rows]
            if (
                summary.ways is None
            ):  # Two ways already have a place for the crossed clusters that the fit lacks.
                unit = np.where(unit < clusters, unit, unit - clusters + shared)
            weight = weight * math.sqrt(clusters / (clusters - 1))
            units = shared + padded_size(max(int(unit.max()) + 1 - shared, 0), 128)
        elif self.place is None:
            state, unit, weight, shared, units = (
                np.arange(states),
                np.arange(states),
                np.sqrt(alone),
                0,
                states,
            )
        else:
            # A cell's own draw carries part of its starts' noise, and each state has a unit for the rest.
            fitted, shared = self.place[rows] >= 0, 2 * summary.count.size
            cell, state, weight = self.place[rows][fitted], state[fitted], squares[fitted]
            count = np.ravel(summary.squared.count)[cell]
            alone = alone - np.bincount(state, weight * np.bincount(cell, weight)[cell] / count, states)
            weight = np.append(weight / np.sqrt(count), np.sqrt(np.maximum(alone, 0)))
            state, unit = np.append(state, np.arange(states)), np.append(cell, shared + np.arange(states))
            units = shared + states
        entries: Any = [
            padded(column) for column in (state.astype(np.int32), unit.astype(np.int32), weight / total)
        ]
        return LoggedStarts(
            chance=chance,
            state=entries[0],
            unit=entries[1],
            weight=entries[2],
            shared=shared,
            num_units=units,
        )


def clusters_in_fit_first(cluster: Coded, ways: TwoWay | None, kept: Any) -> tuple[Any, TwoWay | None]:
    """Number the clusters of the kept rows as compacting them does, and the other clusters after those."""
    order = np.argsort(np.bincount(cluster.codes[kept], minlength=cluster.size) == 0, kind="stable")
    return np.argsort(order)[cluster.codes], ways_of(ways, order)
