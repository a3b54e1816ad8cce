"""Searches along the logged transitions, on the host."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..logs.logs import Logs
from ..tables.coding import Mask


def reachable(sources: Mask, tails: NDArray[Any], heads: NDArray[Any], steps: float = math.inf) -> Mask:
    """Say which states some moves from `tails` to `heads` reach from the sources within `steps`."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import dijkstra

    if steps < 0 or not sources.any():
        return np.zeros_like(sources)
    moves = (np.ones(len(tails)), (tails.astype(np.int32), heads.astype(np.int32)))
    graph = csr_array(moves, shape=(len(sources), len(sources)))
    return np.isfinite(
        dijkstra(graph, indices=np.flatnonzero(sources), unweighted=True, limit=steps, min_only=True)
    )


@dataclass(frozen=True, eq=False)
class Moves:
    """The distinct logged (s, a, s'), and the (S, A) pairs that have been seen to end an episode."""

    state: NDArray[np.intp]
    action: NDArray[np.intp]
    next_state: NDArray[np.intp]
    ends: Mask

    @staticmethod
    def of(cells: Logs) -> "Moves":
        shape = len(cells.states), len(cells.actions)
        following = np.full_like(cells.state, shape[0] + 1) if cells.next_state is None else cells.next_state
        ends, sizes = np.zeros(shape, bool), (*shape, shape[0])
        ends[cells.state[following == shape[0]], cells.action[following == shape[0]]] = True
        keys = np.ravel_multi_index(
            [code[following < shape[0]] for code in (cells.state, cells.action, following)], sizes
        )
        state, action, next_state = np.unravel_index(np.unique(keys), sizes)
        return Moves(state, action, next_state, ends)

    def reached(self, taken: Mask, sources: Mask, steps: float = math.inf) -> Mask:
        """Say which states the pairs taken reach from the sources, in at most so many steps."""
        used = taken[self.state, self.action]
        return reachable(sources, self.state[used], self.next_state[used], steps)

    def can_end(self, taken: Mask) -> Mask:
        """Say from which states the pairs taken have a path to an ending."""
        used = taken[self.state, self.action]
        return reachable((taken & self.ends).sum(axis=1) > 0, self.next_state[used], self.state[used])

    def after(self, taken: Mask) -> Mask:
        """Say which states were seen straight after the pairs taken."""
        return np.bincount(self.next_state[taken[self.state, self.action]], minlength=len(taken)) > 0
