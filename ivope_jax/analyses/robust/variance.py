"""The variance of the moments, as quadratic forms in b.

Each moment is weighed by its own squared residuals. That fails where residuals are skewed and levels thin: a
level that happens to miss the rare large rewards has both a large mean and a small variance. With skewness
κ and n rows its term in the statistic averages 1 + 2κ²/n, and not 1. So every level is lent 1 + 3κ² rows of
its pool's variance, though never more rows than it has.

With sampling weights the moments are sums under w, and their variances sums under w².
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.tables.columns import Floats
from .canonical import CanonicalForm
from .regression import Regression, dense, refuse_beyond

MOST_VARIANCE_ENTRIES = 2**25
MOST_PRODUCTS = 2**38
CHUNK_ENTRIES = 2**21


def uncorrelated(regression: Regression) -> bool:
    """Say whether no row or cluster is in two moments."""
    return regression.level is not None and regression.cluster is None


def refuse_large_levels(regression: Regression) -> None:
    size = regression.equations * regression.basis.shape[1] * (len(regression.target) + 1) ** 2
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


def _standardised(form: CanonicalForm, point: Floats) -> tuple[Floats, Floats]:
    """Return each cell's mean residual and ssd at one b, centred and scaled within its pool."""
    count, pool = form.regression.count, form.regression.pool
    residual, ssd, rows = form.columns @ point, point[0] ** 2 * form.ssd, np.bincount(pool, count)
    residual -= (np.bincount(pool, count * residual) / rows)[pool]
    variance = (np.bincount(pool, count * residual**2 + ssd) / rows)[pool]
    return residual / np.sqrt(variance), ssd / variance


def _skewness(form: CanonicalForm, point: Floats) -> Floats:
    """Return κ in each pool, as far as the cells show it."""
    regression, (residual, ssd) = form.regression, _standardised(form, point)
    units = np.sqrt(np.divide(ssd, regression.ssd, out=np.zeros_like(ssd), where=regression.ssd > 0))
    cubes = regression.count * residual**3 + 3 * residual * ssd + units**3 * within_cell_cubes(regression)
    return np.bincount(regression.pool, cubes) / np.bincount(regression.pool, regression.count)


def _hidden_squared_skewness(form: CanonicalForm) -> float:
    """Estimate κ² from how the levels' means and variances move together, which cells cannot hide."""
    regression, (residual, ssd) = form.regression, _standardised(form, form.two_stage)
    if regression.level is None:
        return 0
    rewarded = slice(regression.cells)
    count, level, residual = regression.count[rewarded], regression.level[rewarded], residual[rewarded]
    variances = np.bincount(level, count * residual**2 + ssd[rewarded]) / np.bincount(level, count)
    products = np.bincount(level, count * residual) * (variances - 1)
    owner = owners(regression)[: len(products)]
    pairs = np.bincount(owner) @ (np.bincount(owner) - 1)
    # Each product has mean κ. The cap keeps thick levels with unequal noise from passing for skewed ones.
    return min(((np.bincount(owner, products) ** 2).sum() - products @ products) / max(pairs, 1), 50)


def owners(regression: Regression) -> NDArray[np.intp]:
    """Return each level's pool."""
    owner = np.zeros(regression.basis.shape[1], np.intp)
    owner[regression.level] = regression.pool
    return owner


def _lent_rows(form: CanonicalForm) -> Floats:
    """The two-stage residuals are wild if the instrument is weak, so those of least squares count too."""
    points = (form.two_stage, np.eye(len(form.two_stage))[0])
    shown = np.maximum(*(_skewness(form, point) ** 2 for point in points))
    return 1 + 3 * np.maximum(shown, _hidden_squared_skewness(form))


def _members(codes: NDArray[np.intp]) -> list[NDArray[np.intp]]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _mean_squares(columns: Floats, count: Floats, ssd: Floats, codes: NDArray[np.intp]) -> Floats:
    """Return for each code the mean outer product of its rows' columns, where `ssd` belongs to the first."""
    forms = np.stack([columns[cells].T * count[cells] @ columns[cells] for cells in _members(codes)])
    forms[:, 0, 0] += np.bincount(codes, ssd)
    return forms / np.bincount(codes, count)[:, None, None]


def _pool_variances(form: CanonicalForm) -> Floats:
    return _mean_squares(*form.squared, form.regression.pool)


def _symmetric(spread: Floats) -> Floats:
    """Turn (B, K, p, K, p) covariances into the (B, K, K, p, p) symmetric forms that the core takes."""
    forms = spread.swapaxes(2, 3)
    return (forms + forms.swapaxes(3, 4)) / 2


def level_moments(form: CanonicalForm) -> tuple[Floats, Floats]:
    """Return the sums and the spread of moments in a block for each level."""
    regression, first = form.regression, slice(form.regression.cells)
    assert regression.level is not None
    (columns, count, ssd), level, equations = form.squared, regression.level[first], regression.equations
    side_by_side = np.hstack(np.split(columns, equations))
    shape = (-1, *(equations, form.sums.shape[1]) * 2)
    spread = _mean_squares(side_by_side, count[first], ssd[first], level).reshape(shape)
    lent_rows, variances = _lent_rows(form), _pool_variances(form)
    for equation, owner in enumerate(np.split(owners(regression), equations)):
        share = np.minimum(lent_rows[owner] / regression.effective_rows(level), 1)
        spread[:, equation, :, equation] += share[:, None, None] * variances[owner]
    weight = np.bincount(level, count[first]) / np.bincount(level, regression.count[first])
    spread *= weight.reshape(-1, 1, 1, 1, 1)
    return np.stack(np.split(form.sums, equations), axis=1), _symmetric(spread)


def _unit_sums(
    form: CanonicalForm, units: NDArray[np.intp], weight: Floats, columns: Floats
) -> Iterator[Floats]:
    """Yield Σ weight × instruments ⊗ columns within each unit, of shape (units, Z, k), a chunk at a time."""
    from scipy.sparse import csr_array

    basis, width = form.regression.basis, form.regression.basis.shape[1]
    length = max(CHUNK_ENTRIES // (width * columns.shape[1]), 1)
    order = np.argsort(units, kind="stable")
    edges = np.searchsorted(units[order], np.arange(0, units.max() + length + 1, length))
    rotation = dense(form.rotation)
    for first, last in pairwise(edges):
        cells = order[first:last]
        part, local = basis[cells], units[cells] - units[cells[0]]
        size = local[-1] + 1
        places = part.indices.astype(np.int64) * size + np.repeat(local, np.diff(part.indptr))
        scatter = csr_array((part.data, places, part.indptr), (len(cells), width * size))
        sums = (scatter.T @ (weight[cells, None] * columns[cells])).reshape(width, -1)
        yield (rotation.T @ sums).reshape(-1, size, columns.shape[1]).swapaxes(0, 1)


def _instrument_squares(form: CanonicalForm, weight: Floats, cells: Any = slice(None)) -> Floats:
    basis = form.regression.basis[cells]
    return form.rotation.T @ dense(basis.T @ (basis * weight[cells, None])) @ form.rotation


def _leverage(form: CanonicalForm) -> Floats:
    """Return the part that a row of weight one has in its own first stage."""
    regression = form.regression
    if regression.level is not None:
        return 1 / np.bincount(regression.level, regression.count)[regression.level]
    length = max(CHUNK_ENTRIES // len(form.sums), 1)
    chunks = (regression.basis[first : first + length] for first in range(0, len(regression.count), length))
    return np.concatenate([((chunk @ form.rotation) ** 2).sum(axis=1) for chunk in chunks])


def absorbed(form: CanonicalForm) -> Floats:
    """Return the variance that the partialled columns take out of the moments, if all noise is one."""
    count, cluster = form.regression.count, form.regression.cluster
    if cluster is None or not form.partialled.shape[1]:
        own = form.regression.squared_count * (form.partialled**2).sum(axis=1)
        return _instrument_squares(form, own) / form.num_rows
    parts = _unit_sums(form, cluster, count, form.partialled)
    return sum((np.tensordot(part, part, ((0, 2), (0, 2))) for part in parts), np.zeros(())) / form.num_rows


def refuse_large_joint(form: CanonicalForm) -> None:
    cluster, size = form.regression.cluster, form.sums.size
    refuse_beyond(int(MOST_VARIANCE_ENTRIES**0.5), size, "instruments × (features + 1)")
    units = form.regression.cells if cluster is None else int(cluster.max()) + 1
    refuse_beyond(MOST_PRODUCTS, units * size**2, "clusters or rows × (instruments × (features + 1))²")


def joint_moments(form: CanonicalForm, lost: Floats) -> tuple[Floats, Floats]:
    """Return the sums and the spread of moments in one block, making up for the variance that is `lost`."""
    count, cluster, pool = form.regression.count, form.regression.cluster, form.regression.pool
    (shifted, squares, ssd), row_weight = form.squared, form.regression.weight
    own_cell = np.arange(len(count)) % form.regression.cells
    terms = (own_cell, np.sqrt(squares), shifted) if cluster is None else (cluster, count, form.columns)
    flat = np.zeros((form.sums.size, form.sums.size))
    for part in _unit_sums(form, *terms):
        scores = part.reshape(len(part), -1)
        flat += scores.T @ scores
    spread = flat.reshape(form.sums.shape * 2)
    if cluster is None:
        spread[:, 0, :, 0] += _instrument_squares(form, ssd)

    lent = squares * np.minimum(_lent_rows(form)[pool] * row_weight * _leverage(form), 1)
    lost = lost * form.num_rows / max(form.num_rows - form.partialled.shape[1], 1)

    def share(cells: NDArray[np.intp]) -> Floats:
        within = _instrument_squares(form, count * np.sqrt(row_weight), cells)
        return _instrument_squares(form, lent, cells) + within @ lost @ within

    spread += np.tensordot(list(map(share, _members(pool))), _pool_variances(form), (0, 0)).swapaxes(1, 2)
    return form.sums[None], _symmetric(spread[None])
