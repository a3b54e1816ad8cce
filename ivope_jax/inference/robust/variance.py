"""The variance of the moments, as quadratic forms in b.

Each moment is weighed by its own squared residuals. That fails where residuals are skewed and levels thin: a
level that happens to miss the rare large rewards has both a large mean and a small variance. With skewness
κ and n rows its term in the statistic averages 1 + 2κ²/n, and not 1. So every level is lent 1 + 3κ² rows of
its pool's variance, though never more rows than it has.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .canonical import Canonical
from .regression import Floats, Regression, refuse_beyond

MOST_VARIANCE_ENTRIES = 2**25
MOST_PRODUCTS = 2**38
CHUNK_ENTRIES = 2**21


def uncorrelated(regression: Regression) -> bool:
    """Say whether no row or cluster is in two moments."""
    return regression.level is not None and regression.cluster is None


def refuse_large_levels(regression: Regression) -> None:
    size = regression.basis.shape[1] * (len(regression.target) + 1) ** 2
    refuse_beyond(MOST_VARIANCE_ENTRIES, size, "instrument levels × (features + 1)²")


def within_cell_cubes(regression: Regression) -> Floats:
    """Return the sum of cubed deviations nearest zero that each cell's mean and ssd and the range allow.

    It is exact for rewards that take two values.
    """
    low, high = regression.reward_range
    variance = regression.ssd / regression.count
    below, above = (np.maximum(gap, 1e-300) for gap in (regression.mean - low, high - regression.mean))
    least, most = np.minimum(variance / below, above) - below, above - np.minimum(variance / above, below)
    return regression.ssd * (np.maximum(least, 0) + np.minimum(most, 0))


def _squared_skewness(form: Canonical, point: Floats) -> Floats:
    """Estimate κ² in each pool, for the residuals at one b."""
    regression = form.regression
    count, pool, rows = regression.count, regression.pool, np.bincount(regression.pool, regression.count)
    residual, ssd = form.columns @ point, point[0] ** 2 * form.ssd
    residual -= (np.bincount(pool, count * residual) / rows)[pool]
    variance = np.bincount(pool, count * residual**2 + ssd) / rows
    units = np.sqrt(np.divide(ssd, regression.ssd, out=np.zeros_like(ssd), where=regression.ssd > 0))
    cubes = count * residual**3 + 3 * residual * ssd + units**3 * within_cell_cubes(regression)
    direct = (np.bincount(pool, cubes) / rows / variance**1.5) ** 2
    if regression.level is None:
        return direct

    # Cells hide some skewness. It still shows in how the levels' means and variances move together.
    level = regression.level
    level_rows = np.bincount(level, count)
    owner = (np.bincount(level, pool) / np.bincount(level)).astype(np.intp)
    means = np.bincount(level, count * residual) / np.sqrt(variance[owner])
    products = means * (np.bincount(level, count * residual**2 + ssd) / level_rows / variance[owner] - 1)
    pairs = np.bincount(owner) @ (np.bincount(owner) - 1)
    shown = ((np.bincount(owner, products) ** 2).sum() - products @ products) / max(pairs, 1)
    # The cap keeps thick levels with unequal noise from passing for skewed ones.
    return np.maximum(direct, min(shown, 50))


def _lent_rows(form: Canonical) -> Floats:
    least_squares = np.eye(len(form.two_stage))[0]
    return 1 + 3 * np.maximum(*(_squared_skewness(form, point) for point in (least_squares, form.two_stage)))


def _members(codes: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _squares(form: Canonical, codes: NDArray[np.intp]) -> Floats:
    """Return for each code the quadratic form of its rows' mean squared residual."""
    count = form.regression.count
    forms = np.stack(
        [form.columns[cells].T * count[cells] @ form.columns[cells] for cells in _members(codes)]
    )
    forms[:, 0, 0] += np.bincount(codes, form.ssd)
    return forms / np.bincount(codes, count)[:, None, None]


def level_spread(form: Canonical) -> Floats:
    """Return the (Z, p, p) forms of uncorrelated moments."""
    level, pool = form.regression.level, form.regression.pool
    assert level is not None
    owner = np.zeros(len(form.sums), np.intp)
    owner[level] = pool
    share = np.minimum(_lent_rows(form)[owner] / np.bincount(level, form.regression.count), 1)
    return _squares(form, level) + share[:, None, None] * _squares(form, pool)[owner]


def _unit_sums(form: Canonical, units: NDArray[np.intp], weight: Floats, columns: Floats) -> Iterator[Floats]:
    """Yield Σ weight × instruments ⊗ columns within each unit, of shape (units, Z, k), a chunk at a time."""
    from scipy.sparse import csr_array

    basis, width = form.regression.basis, form.regression.basis.shape[1]
    length = max(CHUNK_ENTRIES // (width * columns.shape[1]), 1)
    order = np.argsort(units, kind="stable")
    edges = np.searchsorted(units[order], np.arange(0, units.max() + length + 1, length))
    rotation = _dense(form.rotation)
    for first, last in pairwise(edges):
        cells = order[first:last]
        part, local = basis[cells], units[cells] - units[cells[0]]
        size = local[-1] + 1
        places = part.indices.astype(np.int64) * size + np.repeat(local, np.diff(part.indptr))
        scatter = csr_array((part.data, places, part.indptr), (len(cells), width * size))
        sums = (scatter.T @ (weight[cells, None] * columns[cells])).reshape(width, -1)
        yield (rotation.T @ sums).reshape(-1, size, columns.shape[1]).swapaxes(0, 1)


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _instrument_squares(form: Canonical, weight: Floats, cells: Any = slice(None)) -> Floats:
    basis = form.regression.basis[cells]
    return form.rotation.T @ _dense(basis.T @ (basis * weight[cells, None])) @ form.rotation


def _leverage(form: Canonical) -> Floats:
    """Return the weight of a row in its own first stage, which is one over the number of rows in its level."""
    regression = form.regression
    if regression.level is not None:
        return 1 / np.bincount(regression.level, regression.count)[regression.level]
    length = max(CHUNK_ENTRIES // len(form.sums), 1)
    chunks = (regression.basis[first : first + length] for first in range(0, len(regression.count), length))
    return np.concatenate([((chunk @ form.rotation) ** 2).sum(axis=1) for chunk in chunks])


def absorbed(form: Canonical) -> Floats:
    """Return the variance that the partialled columns take out of the moments, if all noise is one."""
    count, cluster = form.regression.count, form.regression.cluster
    if cluster is None or not form.partialled.shape[1]:
        return _instrument_squares(form, count * (form.partialled**2).sum(axis=1)) / form.num_rows
    parts = _unit_sums(form, cluster, count, form.partialled)
    return sum((np.tensordot(part, part, ((0, 2), (0, 2))) for part in parts), np.zeros(())) / form.num_rows


def refuse_large_joint(form: Canonical) -> None:
    cluster, size = form.regression.cluster, form.sums.size
    refuse_beyond(int(MOST_VARIANCE_ENTRIES**0.5), size, "instruments × (features + 1)")
    units = len(form.columns) if cluster is None else int(cluster.max()) + 1
    refuse_beyond(MOST_PRODUCTS, units * size**2, "clusters or rows × (instruments × (features + 1))²")


def joint_spread(form: Canonical, lost: Floats) -> Floats:
    """Return the (Z, p, Z, p) forms of correlated moments, making up for the variance that is `lost`."""
    count, cluster, pool = form.regression.count, form.regression.cluster, form.regression.pool
    units, weight = (np.arange(len(count)), np.sqrt(count)) if cluster is None else (cluster, count)
    flat = np.zeros((form.sums.size, form.sums.size))
    for part in _unit_sums(form, units, weight, form.columns):
        scores = part.reshape(len(part), -1)
        flat += scores.T @ scores
    spread = flat.reshape(form.sums.shape * 2)
    if cluster is None:
        spread[:, 0, :, 0] += _instrument_squares(form, form.ssd)

    lent = count * np.minimum(_lent_rows(form)[pool] * _leverage(form), 1)
    shares = [_instrument_squares(form, lent, cells) for cells in _members(pool)]
    shares.append(lost * form.num_rows / max(form.num_rows - form.partialled.shape[1], 1))
    variances = [*_squares(form, pool), np.eye(form.sums.shape[1])]
    spread += np.tensordot(shares, variances, (0, 0)).swapaxes(1, 2)
    return spread
