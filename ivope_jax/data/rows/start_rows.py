"""The rows that a logged start is counted from. They are taken before any censored row is dropped."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.summary import Summary
from ...core.uncertainty.starts import LoggedStarts
from ..matrices.padding import padded, padded_size
from ..tables.coding import Coded
from ..tables.columns import Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class StartRows:
    """Rows, or cells of rows.

    Attributes:
        count: How many rows each stands for.
        first: How many of those begin an episode. None without episodes.
        place: With clusters, its cluster; those that the fit lacks come after the others. Without, its cell,
            or -1 if the fit lacks it. None to take the start as independent of the fit, which it is if the
            state is part of the instrument.
    """

    count: Floats
    first: Floats | None
    place: NDArray[Any] | None

    def to_core(self, summary: Summary, state: NDArray[Any], states: int, first: bool) -> LoggedStarts | None:
        """Return the start from all rows or the `first`, given each one's state. None if it has no error."""
        weight = self.first if first and self.first is not None else self.count
        rows = np.flatnonzero(weight)
        state, weight, total = state[rows], weight[rows], weight.sum()
        alone = np.bincount(state, weight, states)
        chance = alone / total
        if np.count_nonzero(chance) < 2:
            return None
        if summary.cluster is not None:
            assert self.place is not None
            clusters, shared, unit = int(summary.cluster.max()) + 1, summary.num_clusters, self.place[rows]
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
            cell, state, weight = self.place[rows][fitted], state[fitted], weight[fitted]
            count = np.asarray(summary.count)[cell]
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


def clusters_in_fit_first(cluster: Coded, kept: Any) -> NDArray[np.int64]:
    """Number the clusters of the kept rows as compacting them does, and the other clusters after those."""
    absent = np.bincount(cluster.codes[kept], minlength=cluster.size) == 0
    return np.argsort(np.argsort(absent, kind="stable"))[cluster.codes]
