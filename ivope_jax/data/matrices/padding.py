"""Lengths are padded to one of a few, so that new logs seldom need a new compilation."""

import math
from typing import Any, TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...core.summaries.weights import Weights
from ..rows.weights import for_each_cell
from ..tables.columns import Floats

Tree = TypeVar("Tree")


def padded_size(size: int, least: int = 1024) -> int:
    """Round a length up to one of a few."""
    step = 2 ** math.ceil(math.log2(max(size, least)))
    step = step if step <= 2**14 else step // 16
    return -(-max(size, 1) // step) * step


def padded(values: NDArray[Any], mode: Any = "constant") -> NDArray[Any]:
    """Add spare rows, of zeros or, in the mode "edge", copies of the last."""
    return np.pad(values, [(0, padded_size(len(values)) - len(values))] + [(0, 0)] * (values.ndim - 1), mode)


def padded_moments(
    count: Floats,
    total: Floats,
    ssd: Floats,
    cluster: NDArray[np.int32] | None,
    weights: Weights | None,
    ways: TwoWay | None,
) -> dict[str, Any]:
    """Return the fields that every list of cells has. Spare cells have no rows."""
    moments: dict[str, Any] = {"count": padded(count), "total": padded(total), "ssd": padded(ssd)}
    moments |= {"weights": for_each_cell(weights, lambda values: padded(values, "edge")), "ways": ways}
    if cluster is not None:
        moments |= {
            "cluster": padded(cluster, "edge"),
            "num_clusters": len(ways.codes[0]) if ways else padded_size(int(cluster.max()) + 1, 128),
        }
    return moments


def at_cells(tree: Tree, cells: NDArray[np.intp]) -> Tree:
    """Take some rows of every array, and pad them."""
    return jax.tree.map(lambda leaf: padded(np.asarray(leaf)[cells], "edge"), tree)
