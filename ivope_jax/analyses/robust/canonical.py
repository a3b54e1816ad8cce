"""A linear IV regression in coordinates that have no units, no offsets and no redundant columns."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...data.tables.columns import Floats
from .confidence_set import WHOLE_LINE, Pieces
from .regression import Regression, dense

# Shares of a sum of squares below which a direction counts as absent, and as wholly explained.
ABSENT = 1e-12
UNEXPLAINED = 1e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class CanonicalForm:
    """The residual is `columns @ b`, and b stands for the value `origin + scale × b₁/b₀`.

    Attributes:
        columns: By cell, with mean square one over the rows and uncorrelated: the least-squares residual of
            the reward, the regressor that carries the target, and the other regressors.
        ssd: The spread of the first column within each cell.
        shift: As in `Regression`, and so `squared_ssd`, in the units of the first column.
        rotation: Turns the basis into instruments whose sums of squares are one, and which are uncorrelated.
        sums: The instruments' products with the columns.
        partialled: Exogenous regressors, scaled like the columns, that all of the above are orthogonal to.
    """

    regression: Regression
    columns: Floats
    ssd: Floats
    shift: Floats
    squared_ssd: Floats
    rotation: Any
    sums: Floats
    partialled: Floats
    origin: float
    scale: float

    @property
    def num_rows(self) -> float:
        return float(self.regression.count.sum())

    @cached_property
    def squared(self) -> tuple[Floats, Floats, Floats]:
        """The columns, count and ssd under the squares of the sampling weights."""
        columns = self.columns
        if self.shift.any():
            columns = np.column_stack([columns[:, 0] + self.shift, columns[:, 1:]])
        return columns, self.regression.squared_count, self.squared_ssd

    @property
    def degrees_of_freedom(self) -> int:
        """The number of instruments, less the coefficients that are free once the value is fixed."""
        return self.sums.shape[0] - (self.sums.shape[1] - 2)

    @cached_property
    def explained(self) -> Floats:
        """The quadratic form that gives the share of the residuals' squares that the instruments explain."""
        return self.sums.T @ self.sums / self.num_rows

    @cached_property
    def two_stage(self) -> Floats:
        """The b of two-stage least squares."""
        point = np.append(1, -np.linalg.lstsq(self.sums[:, 1:], self.sums[:, 0])[0])
        return point / np.linalg.norm(point)

    def angle(self, value: float) -> float:
        return math.atan((value - self.origin) / self.scale)

    def value(self, angle: float) -> float:
        return self.origin + self.scale * math.tan(angle) if abs(angle) < math.pi / 2 else angle * math.inf

    def classical_set(self, share: float) -> Pieces:
        """Return the values at which the instruments can be left explaining no more than this share.

        They are those whose plane meets the cone bᵀQb ≤ 0. If Q has one negative eigenvalue, the plane
        with normal n = (t, −1, 0, …) does so when nᵀQ⁻¹n ≥ 0, which is a quadratic inequality in t.
        """
        eigenvalues, vectors = np.linalg.eigh(self.explained)
        below = np.count_nonzero(eigenvalues < share)
        if below != 1:
            return WHOLE_LINE if below else ()
        (square, middle), (_, constant) = vectors[:2] / (eigenvalues - share) @ vectors[:2].T
        if middle**2 <= square * constant:
            return WHOLE_LINE
        roots = (middle + np.array([-1, 1]) * math.sqrt(middle**2 - square * constant)) / square
        low, high = sorted(self.origin + self.scale * roots)
        return ((low, high),) if square < 0 else ((-math.inf, low), (high, math.inf))


def _whitening(matrix: Any, count: Floats) -> Floats:
    """Return the T for which the columns of `matrix @ T` are an orthonormal basis of its range."""

    def inverse_root(gram: Floats) -> Floats:
        unit = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
        eigenvalues, vectors = np.linalg.eigh(unit[:, None] * gram * unit)
        present = eigenvalues > ABSENT * eigenvalues[-1]
        return unit[:, None] * vectors[:, present] / np.sqrt(eigenvalues[present])

    gram = dense(matrix.T @ (matrix * count[:, None]))
    rough = inverse_root(gram)
    if gram.diagonal() @ (rough**2).sum(axis=1) < 1e5:
        return rough
    # Columns such as a year and its square cost the Gram matrix digits, which a second pass wins back.
    chunks = (slice(first, first + 2**14) for first in range(0, len(count), 2**14))
    parts = (np.sqrt(count[chunk, None]) * (matrix[chunk] @ rough) for chunk in chunks)
    return rough @ inverse_root(sum((part.T @ part for part in parts), np.zeros(())))


def _led_by(direction: Floats) -> Floats:
    """Return an orthogonal matrix whose first column points along the direction."""
    rotation, triangle = np.linalg.qr(direction[:, None], mode="complete")
    return rotation * np.copysign(1, triangle[:1])


def canonical_form(regression: Regression, partial_out: bool) -> CanonicalForm | None:
    """Return the canonical form, or None if the instruments do not determine the target.

    Directions of θ that the instruments cannot see have no bearing on an identified target. They are held at
    least squares, since a search along them could only drown the moments in noise.
    """
    from scipy.sparse import diags_array

    count, basis, target = regression.count, regression.basis, regression.target
    root_rows = math.sqrt(count.sum())
    whitening = _whitening(regression.regressors, count) * root_rows
    regressors = regression.regressors @ whitening
    rotation = (
        diags_array((basis.T @ count) ** -0.5) if regression.level is not None else _whitening(basis, count)
    )

    # Least squares takes out any offset of the rewards; the second round takes out the first's round-off.
    residual, fitted = regression.mean, np.zeros(whitening.shape[1])
    for _ in range(2):
        step = (count * residual) @ regressors / count.sum()
        residual, fitted = residual - regressors @ step, fitted + step
    # Rewards that are fitted exactly are given a noise just above round-off.
    least = (1e-11 * (np.abs(regression.mean).max() or 1)) ** 2
    ssd = regression.ssd + count * least
    noise = math.sqrt((count @ residual**2 + ssd.sum()) / count.sum())

    sums = rotation.T @ (basis.T @ (count[:, None] * regressors))
    _, correlations, axes = np.linalg.svd(sums / root_rows, full_matrices=False)
    axes, correlations = axes[correlations**2 > ABSENT].T, correlations[correlations**2 > ABSENT]
    if not _determines(regression, whitening, axes):
        return None

    loadings = target @ whitening @ axes
    exogenous = partial_out & (correlations**2 > 1 - UNEXPLAINED)
    kept, partialled = axes[:, ~exogenous], axes[:, exogenous]
    if np.linalg.norm(loadings[exogenous]) > 1e-7 * np.linalg.norm(loadings):
        partialled = partialled @ _led_by(loadings[exogenous])
        kept, partialled = np.hstack([kept, partialled[:, :1]]), partialled[:, 1:]
    if partialled.shape[1]:
        rotation = rotation @ np.linalg.qr(sums @ partialled, mode="complete")[0][:, partialled.shape[1] :]
    loadings = target @ whitening @ kept
    columns = np.column_stack([residual / noise, -regressors @ (kept @ _led_by(loadings))])
    return CanonicalForm(
        regression=regression,
        columns=columns,
        ssd=ssd / noise**2,
        shift=regression.shift / noise,
        squared_ssd=(regression.squared_ssd + regression.squared_count * least) / noise**2,
        rotation=rotation,
        sums=rotation.T @ (basis.T @ (count[:, None] * columns)),
        partialled=regressors @ partialled,
        origin=float(target @ whitening @ fitted),
        scale=noise * float(np.linalg.norm(loadings)),
    )


def _determines(regression: Regression, whitening: Floats, axes: Floats) -> bool:
    """Say whether the target lies in the span of the regressors' rows, and of what the instruments see."""
    size = np.sqrt(np.einsum("i,ij,ij->j", regression.count, regression.regressors, regression.regressors))
    if not size.all():
        return False
    logged = np.linalg.qr(size[:, None] * whitening)[0]
    return all(
        np.linalg.norm(vector - span @ (vector @ span)) <= 1e-5 * np.linalg.norm(vector)
        for vector, span in ((regression.target / size, logged), (regression.target @ whitening, axes))
    )
