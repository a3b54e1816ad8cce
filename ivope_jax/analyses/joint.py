"""Statements about all the rows of an evaluation at once.

Both rest on the largest of many correlated t statistics. Their errors are a random direction times an
independent length. Only the direction is simulated and the length's law is exact, so a lone statistic gets
its usual quantile.

With G clusters, each statistic is a function of the angle between its G cluster sums and the vector of ones.
Turning that vector at random gives each its own denominator. The multivariate t gives them all the same
one, and its bands cover far too little when there are many rows and few clusters.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arguments import checked_level
from ..data.tables.columns import Floats
from ..problems.estimates import Estimates, upper_quantile

DIRECTIONS_AT_ONCE = 512
DIRECTIONS = 2**15


@dataclass(frozen=True)
class Errors:
    """The joint law of some estimates' errors: `factor` times independent standard normals."""

    factor: Floats
    degrees_of_freedom: int | None

    @staticmethod
    def of(covariance: Floats, degrees_of_freedom: int | None) -> "Errors":
        scale = np.sqrt(np.maximum(np.diag(covariance), 0))
        units = np.where(scale > 0, scale, 1)
        eigenvalues, vectors = np.linalg.eigh(covariance / units / units[:, None])
        rank = min((eigenvalues > 1e-14 * eigenvalues[-1]).sum(), degrees_of_freedom or len(scale))
        kept = slice(-max(rank, 1), None)
        factor = scale[:, None] * vectors[:, kept] * np.sqrt(np.maximum(eigenvalues[kept], 0))
        return Errors(factor, degrees_of_freedom)

    def directions(self) -> Iterator[Floats]:
        """Yield batches of the errors along random unit vectors: the same ones in every call."""
        rng = np.random.default_rng(0)
        for _ in range(DIRECTIONS // DIRECTIONS_AT_ONCE):
            normals = rng.standard_normal((DIRECTIONS_AT_ONCE, self.factor.shape[1]))
            yield normals / np.linalg.norm(normals, axis=1, keepdims=True) @ self.factor.T

    def exceeding(self, multiple: float, largest: Floats) -> Floats:
        """Return each direction's chance of a t above `multiple`, given its largest standardised error."""
        from scipy.special import betainc, chdtrc

        rank, freedom = self.factor.shape[1], self.degrees_of_freedom
        squared = np.maximum(largest, 1e-100) ** 2
        if freedom is None:
            return chdtrc(rank, multiple**2 / squared)
        # The squared length of a uniform unit vector's first `rank` coordinates has a beta law.
        needed = multiple**2 / (multiple**2 + freedom) / squared
        return betainc((freedom + 1 - rank) / 2, rank / 2, np.maximum(1 - needed, 0))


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
    value: Floats, covariance: Floats, degrees_of_freedom: int | None, level: float
) -> NDArray[np.bool_]:
    """Say which rows no other beats significantly (Hsu's multiple comparisons with the best).

    Row i is tested against all the others at once, at the level. The truly best row is lost only if its own
    test errs, so no correction is needed for there being a test for each row.
    """
    errors, risk = Errors.of(covariance, degrees_of_freedom), 1 - level
    variance = np.abs(np.diag(covariance))
    # Duplicates differ by round-off in value and in variance, which must not count as evidence.
    round_off = 1e-12 * variance + (1e-12 * value) ** 2 + np.finfo(float).tiny
    gaps = np.sqrt(np.maximum(variance + variance[:, None] - 2 * covariance, round_off + round_off[:, None]))
    deficit = ((value - value[:, None]) / gaps).max(axis=1)

    kept = deficit <= max(upper_quantile(risk, degrees_of_freedom), 0)
    bonferroni = upper_quantile(risk / max(len(value) - 1, 1), degrees_of_freedom)
    open_rows = np.flatnonzero(~kept & (deficit <= bonferroni))
    chances = np.zeros(len(value))
    for batches, batch in enumerate(errors.directions(), start=1):
        if not len(open_rows):
            break
        for row in open_rows:
            largest = ((batch - batch[:, row, None]) / gaps[row]).max(axis=1)
            chances[row] += errors.exceeding(deficit[row], largest).mean()
        # A row is settled once its p-value is clear of the risk by more than simulation error.
        margin = (chances[open_rows] / batches - risk) / np.sqrt(risk * level / (batches * len(batch)))
        kept[open_rows] = margin >= 0
        open_rows = open_rows[np.abs(margin) < 4]
    return kept


def simultaneous_quantile(estimates: Estimates, level: Any) -> float:
    """Return the multiple of the standard errors at which all the rows' intervals cover together."""
    pointwise = estimates.quantile(level)
    if (estimates.std_error > 0).sum() < 2:
        return pointwise
    noisy = np.flatnonzero((estimates.std_error > 0) & (np.diag(estimates.covariance) > 0))
    if len(noisy) < 2:
        return pointwise
    covariance = estimates.covariance[np.ix_(noisy, noisy)]
    return max(sup_t_quantile(covariance, estimates.degrees_of_freedom, float(level)), pointwise)


def best(estimates: Estimates, level: Any) -> list[Hashable]:
    """Return the names that may be the best. A row that the logs do not determine always may."""
    level = checked_level(level)
    known = np.flatnonzero(np.isfinite(estimates.std_error) & estimates.identified)
    kept = np.ones(len(estimates.names), bool)
    if len(known) > 1:
        covariance = estimates.covariance[np.ix_(known, known)]
        kept[known] = contenders(estimates.value[known], covariance, estimates.degrees_of_freedom, level)
    return [estimates.names[row] for row in np.flatnonzero(kept)]
