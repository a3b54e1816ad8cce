"""Two-way clusters on the host: crossing the two columns, and variances from sums by crossed cluster."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.numerics.backend import vmap
from ...core.summaries.two_way import TwoWay
from ...runtime import programs
from ..matrices.padding import padded_size
from ..tables.coding import Coded, encode
from ..tables.columns import Floats

LEAST_CLUSTERS = 128


def crossing(first: Coded, second: Coded, rows: Any = slice(None)) -> tuple[Coded, TwoWay | None]:
    """Return each row's crossed cluster, and the ways. If one nests the other in `rows`, that way alone."""
    crossed = encode(first.codes.astype(np.int64) * second.size + second.codes).compact()
    codes, used = np.divmod(crossed.labels, second.size), _in_use(crossed.codes[rows])
    for fine, coarse in zip(codes, (second, first), strict=True):
        if len(_in_use(fine[used])) == len(used):
            return coarse, None
    return crossed, _ways(*codes)


def ways_of(ways: TwoWay | None, crossed: NDArray[Any]) -> TwoWay | None:
    """Return the ways of some crossed clusters, numbered in this order."""
    return None if ways is None else _ways(*(np.asarray(codes)[crossed] for codes in ways.codes))


def _ways(*codes: NDArray[Any]) -> TwoWay:
    length = padded_size(len(codes[0]), LEAST_CLUSTERS)
    each: Any = tuple(np.pad(way.astype(np.int32), (0, length - len(way))) for way in codes)
    sizes: Any = tuple(padded_size(int(way.max()) + 1, LEAST_CLUSTERS) for way in codes)
    return TwoWay(codes=each, sizes=sizes)


def _in_use(codes: NDArray[Any]) -> NDArray[np.intp]:
    return np.flatnonzero(np.bincount(codes))


def each_way(cluster: Any, ways: TwoWay | None) -> list[NDArray[Any]]:
    """Return the cluster of some rows in each way. There is none for independent rows."""
    if cluster is None:
        return []
    return [cluster] if ways is None else [np.asarray(codes)[cluster] for codes in ways.codes]


def count_clusters(cluster: Any, ways: TwoWay | None) -> int | None:
    """Count the clusters, given codes without gaps: of two ways, in that which has fewer."""
    return None if cluster is None else clusters_among(cluster, ways) if ways else int(cluster.max()) + 1


def clusters_among(cluster: Any, ways: TwoWay | None) -> int:
    """Do the same for any rows."""
    return min(len(_in_use(codes)) for codes in each_way(cluster, ways))


def variances(scores: Any, ways: TwoWay | None) -> Floats:
    """Return the variance of each of several sums, given their parts by cluster."""
    if ways is None:
        return (scores**2).sum(axis=1)
    return programs.on_host(_variances, ways, _in_full(scores, ways))


def variance_for_test(sums: Floats, ways: TwoWay | None) -> tuple[Floats, float]:
    """Return the `squares` and `units` of `wald_p_value`, given several sums' parts by cluster."""
    if ways is None:
        return sums @ sums.T, int(sums.any(axis=0).sum())
    return programs.on_host(TwoWay.floored_covariance, ways, _in_full(sums, ways)), math.inf


def _variances(ways: TwoWay, scores: Any) -> Any:
    return vmap(ways.squares)(scores)[0]


def _in_full(scores: Floats, ways: TwoWay) -> Floats:
    return np.pad(scores, [(0, 0), (0, max(len(ways.codes[0]) - scores.shape[1], 0))])
