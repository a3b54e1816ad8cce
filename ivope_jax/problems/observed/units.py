"""The clusters of an experiment, in which an episode is never split: its return is one observation."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...core.returns.experiment import Units
from ...data.matrices.padding import padded_size
from ...data.rows.two_way import clusters_among, crossing, each_way
from ...data.tables.coding import encode
from ...data.tables.columns import Floats
from .. import score_powers
from ..problem import Problem
from .episodes import Episodes


@dataclass(frozen=True, eq=False)
class Clustering:
    """The core's units, and what the host needs of them.

    Attributes:
        of_row: The unit of each row of the table.
        count: The clusters among the episodes that start, or None if those are independent.
        ignores_a_way: Whether most episodes cross some clusters that the user named.
    """

    units: Units
    of_row: NDArray[np.intp]
    count: int | None
    ignores_a_way: bool

    @staticmethod
    def of(problem: Problem, episodes: Episodes, length: int) -> "Clustering":
        """An episode belongs to the clusters of its first row. A way that most episodes cross is ignored."""
        history, first = problem.history, episodes.rows[0]
        assert history is not None
        own = np.arange(len(history.reward))
        head = history.links.head if history.links and episodes.going.any() else own
        ways = each_way(history.unit, history.ways) if problem.engine.num_clusters else []
        later = history.rows[head[history.rows] != history.rows]
        kept = [
            encode(way[head])
            for way in ways
            if 2 * len(np.unique(head[later[way[later] != way[head[later]]]])) <= len(np.unique(head[later]))
        ]
        unit, two = crossing(*kept) if len(kept) == 2 else (kept[0] if kept else encode(head), None)
        codes = unit.compact().codes.astype(np.intp) if two is None else unit.codes.astype(np.intp)
        scale = np.ones(len(two.codes[0]) if two else padded_size(int(codes.max()) + 1))
        count = clusters_among(codes[first], two) if ways else None
        if count is None:  # A row that stands for several is as many independent ones.
            heads = np.union1d(first, history.rows[head[history.rows] == history.rows])
            scale[codes[heads]] = history.count[heads] ** -0.5
        else:
            scale *= np.sqrt(count / (count - 1)) if count > 1 else np.nan
        units = Units(of_episode=np.pad(codes[first], (0, length - len(first))), scale=scale, ways=two)  # type: ignore[arg-type]
        return Clustering(units, codes, count, len(kept) < len(ways))

    @property
    def share(self) -> Floats:
        """A unit that stands for several independent rows counts as so many, each with this share."""
        return np.ones(len(self.units.scale)) if self.count else np.asarray(self.units.scale) ** 2

    def powers(self, scores: Floats) -> Floats:
        return score_powers.of_clusters(scores, self.units.ways, 1 / self.share)
