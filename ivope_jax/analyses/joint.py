"""Statements about all the rows of an evaluation at once.

Both rest on the largest of many correlated t statistics. Their errors are a random direction times an
independent length. Only the direction is simulated and the length's law is exact, so a lone statistic gets
its usual quantile.

With G clusters, each statistic is a function of the angle between its G cluster sums and the vector of ones.
Turning that vector at random gives each its own denominator. The multivariate t gives them all the same
one, and its bands cover far too little when there are many rows and few clusters. Two-way clusters
are taken as those of the smaller way. If the rows outnumber those, Bonferroni's bound takes over.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arguments import checked_level
from ..data.tables.columns import Floats
from ..problems.estimates import Estimates, upper_quantile

# The first batches of directions are small, since they settle most rows.
BATCHES = (32, 32, 64, 128, 256, *[512] * 63)
DIRECTIONS = sum(BATCHES)
# An eigendecomposition takes cubic time. Beyond this many rows, a factor is sought that stops at the rank.
MOST_FOR_EIGENVECTORS = 256
# An interval's width over that which normal errors would give.
NEARLY_NORMAL = 1.05


@dataclass(frozen=True)
class Errors:
    """The joint law of some estimates' errors: `factor` times independent standard normals."""

    factor: Floats
    degrees_of_freedom: int | None

    @staticmethod
    def of(covariance: Floats, degrees_of_freedom: int | None) -> "Errors":
        scale = np.sqrt(np.maximum(np.diag(covariance), 0))
        units = np.where(scale > 0, scale, 1)
        correlation = covariance / units
        correlation /= units[:, None]
        factor = _principal_axes if len(scale) <= MOST_FOR_EIGENVECTORS else _pivoted_cholesky
        return Errors(
            scale[:, None] * factor(correlation, degrees_of_freedom or len(scale)), degrees_of_freedom
        )

    def directions(self) -> Iterator[Floats]:
        """Yield batches of the errors along random unit vectors: the same ones in every call."""
        rng = np.random.default_rng(0)
        for size in BATCHES:
            normals = rng.standard_normal((size, self.factor.shape[1]))
            yield normals / np.linalg.norm(normals, axis=1, keepdims=True) @ self.factor.T

    def exceeding(self, multiple: float | Floats, largest: Floats) -> Floats:
        """Return each direction's chance of a t above `multiple`, given its largest standardised error."""
        from scipy.special import betainc, chdtrc

        rank, freedom = self.factor.shape[1], self.degrees_of_freedom
        squared = np.maximum(largest, 1e-100) ** 2
        if freedom is None:
            return chdtrc(rank, multiple**2 / squared)
        # The squared length of a uniform unit vector's first `rank` coordinates has a beta law.
        needed = multiple**2 / (multiple**2 + freedom) / squared
        return betainc((freedom + 1 - rank) / 2, rank / 2, np.maximum(1 - needed, 0))


def _principal_axes(correlation: Floats, largest_rank: int) -> Floats:
    eigenvalues, vectors = np.linalg.eigh(correlation)
    kept = slice(-max(min((eigenvalues > 1e-14 * eigenvalues[-1]).sum(), largest_rank), 1), None)
    return vectors[:, kept] * np.sqrt(np.maximum(eigenvalues[kept], 0))


def _pivoted_cholesky(correlation: Floats, largest_rank: int) -> Floats:
    from scipy.linalg.lapack import dpstrf

    triangle, pivots, rank, _ = dpstrf(correlation.T, tol=1e-13, lower=True, overwrite_a=True)
    return np.tril(triangle[:, : max(min(rank, largest_rank), 1)])[np.argsort(pivots)]


def sup_t_quantile(covariance: Floats, degrees_of_freedom: int | None, level: float) -> float:
    """Return the quantile of the largest absolute t statistic. Every variance must be positive."""
    from scipy.optimize import brentq

    errors = Errors.of(covariance, degrees_of_freedom)
    lengths = np.maximum(np.linalg.norm(errors.factor, axis=1), np.finfo(float).tiny)
    largest = np.concatenate([np.abs(batch / lengths).max(axis=1) for batch in errors.directions()])
    # Neighbours are pooled, the more so the less they add to the tail, to make the search cheap.
    edges = np.unique(np.geomspace(1, DIRECTIONS + 1, 1000).astype(int)) - 1
    sizes = np.diff(edges)
    pooled = np.add.reduceat(np.sort(largest)[::-1], edges[:-1]) / sizes

    def excess(multiple: float) -> float:
        return np.average(errors.exceeding(multiple, pooled), weights=sizes) - (1 - level)

    # The answer lies between the pointwise quantile and Bonferroni's, whatever the simulation says.
    least, most = (upper_quantile((1 - level) / (2 * rows), degrees_of_freedom) for rows in (1, len(lengths)))
    if excess(least) <= 1e-12:
        return least
    return most if excess(most) >= 0 else brentq(excess, least, most, xtol=1e-6)


def contenders(
    value: Floats, covariance: Floats, degrees_of_freedom: int | None, level: float, simulate: bool = True
) -> NDArray[np.bool_]:
    """Say which rows no other beats significantly (Hsu's multiple comparisons with the best).

    Row i is tested against all the others at once, at the level. The truly best row is lost only if its own
    test errs, so no correction is needed for there being a test for each row.
    """
    errors, risk = Errors.of(covariance, degrees_of_freedom), 1 - level
    variance = np.abs(np.diag(covariance))
    # Duplicates differ by round-off in value and in variance, which must not count as evidence.
    round_off = 1e-12 * variance + (1e-12 * value) ** 2 + np.finfo(float).tiny

    def gap_errors(row: int) -> Floats:
        return np.sqrt(np.maximum(variance + variance[row] - 2 * covariance[row], round_off + round_off[row]))

    deficit = np.array([((value - value[row]) / gap_errors(row)).max() for row in range(len(value))])

    kept = deficit <= max(upper_quantile(risk, degrees_of_freedom), 0)
    bonferroni = upper_quantile(risk / max(len(value) - 1, 1), degrees_of_freedom)
    if not simulate:
        return kept | (deficit <= bonferroni)
    # No direction gives more than Scheffé's chance, which is the closer bound for many rows of low rank.
    scheffe = errors.exceeding(deficit, np.ones(len(value)))
    open_rows = np.flatnonzero(~kept & (deficit <= bonferroni) & (scheffe > risk))
    drawn, (total, squares) = 0, np.zeros((2, len(value)))
    for batch in errors.directions():
        if not len(open_rows):
            break
        for row in open_rows.tolist():
            chances = errors.exceeding(deficit[row], _largest_gaps(batch, row, 1 / gap_errors(row)))
            total[row] += chances.sum()
            squares[row] += chances @ chances
        # A row is settled once its p-value is clear of the risk by an empirical Bernstein bound.
        drawn += len(batch)
        p_value = total[open_rows] / drawn
        spread = np.sqrt(np.maximum(squares[open_rows] / drawn - p_value**2, 0) / drawn)
        kept[open_rows] = p_value >= risk
        open_rows = open_rows[np.abs(p_value - risk) < 4 * spread + 8 * scheffe[open_rows] / drawn]
    return kept


def _largest_gaps(batch: Floats, row: int, weights: Floats) -> Floats:
    """Return each direction's largest weighted lead over one row, in pieces that fit in the cache."""
    pieces = np.array_split(batch, min(batch.size // 2**15 + 1, len(batch)))
    return np.concatenate([((piece - piece[:, row, None]) * weights).max(axis=1) for piece in pieces])


def _outnumber_clusters(estimates: Estimates, rows: int) -> bool:
    return estimates.two_way and rows > (estimates.degrees_of_freedom or 0)


def simultaneous_level(estimates: Estimates, level: Any) -> float:
    """Return the level at which each row's interval must be drawn, for all to cover together."""
    from scipy.special import ndtr, stdtr

    multiple, freedom = simultaneous_quantile(estimates, level), estimates.degrees_of_freedom
    return float(1 - 2 * (stdtr(freedom, -multiple) if freedom else ndtr(-multiple)))


def simultaneous_quantile(estimates: Estimates, level: Any) -> float:
    """Return the multiple of the standard errors at which all the rows' intervals cover together."""
    pointwise = estimates.quantile(level)
    if (estimates.std_error > 0).sum() < 2:
        return pointwise
    noisy = np.flatnonzero((estimates.std_error > 0) & (np.diag(estimates.joint_covariance) > 0))
    if len(noisy) < 2:
        return pointwise
    if _outnumber_clusters(estimates, len(noisy)):
        return upper_quantile((1 - level) / (2 * len(noisy)), estimates.degrees_of_freedom)
    covariance = estimates.joint_covariance[np.ix_(noisy, noisy)]
    return max(sup_t_quantile(covariance, estimates.degrees_of_freedom, float(level)), pointwise)


def best(estimates: Estimates, level: Any) -> list[Hashable]:
    """Return the names that may be the best. A row that the logs do not determine always may."""
    level = checked_level(level)
    known = np.flatnonzero(np.isfinite(estimates.std_error) & estimates.identified)
    kept = np.ones(len(estimates.names), bool)
    if len(known) > 1:
        covariance, freedom = estimates.joint_covariance[np.ix_(known, known)], estimates.degrees_of_freedom
        simulate = not _outnumber_clusters(estimates, len(known))
        kept[known] = contenders(estimates.value[known], covariance, freedom, level, simulate)
        kept[known] |= _spared_by_their_intervals(estimates, known, kept[known], covariance, level)
    return [estimates.names[row] for row in np.flatnonzero(kept)]


def _spared_by_their_intervals(
    estimates: Estimates, known: NDArray[np.intp], kept: NDArray[np.bool_], covariance: Floats, level: float
) -> NDArray[np.bool_]:
    """Hsu's test takes errors as normal. If they are not, a row must lose by a contrast's interval too."""
    spared, normal = np.zeros_like(kept), 2 * estimates.quantile(0.95) * estimates.std_error[known]
    if kept.all() or (np.diff(estimates.interval(0.95))[known, 0] <= NEARLY_NORMAL * normal).all():
        return spared
    value, variance, beaten = estimates.value[known], np.diag(covariance), np.flatnonzero(~kept)
    gaps = np.sqrt(np.maximum(variance[beaten, None] + variance - 2 * covariance[beaten], 1e-300))
    rivals = ((value - value[beaten, None]) / gaps).argmax(axis=1)
    for rival in np.unique(rivals):
        rows = beaten[rivals == rival]
        contrasts = estimates.contrast(tuple(rows), known[rows].tolist(), [int(known[rival])] * len(rows))
        spared[rows] = contrasts.law.interval(1 - level)[:, 1] >= 0
    return spared
