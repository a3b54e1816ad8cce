"""Solving many policies' Bellman equations by iteration, from the Â₀ of one reference policy.

Regress a policy's next features on the reference's, Φπ ≈ Φ₀K. Then Â = ν̂Φπ ≈ Â₀K. That regression has none of
the noise of transitions or instruments, so a small sample of the rows gives K. Only the speed depends on it.
"""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ..numerics import lapack
from ..numerics.arithmetic import matmul, tolerance
from ..numerics.krylov import minimal_residual
from ..numerics.records import record
from ..numerics.rows import Matrix, Rows, block
from ..summaries.dynamics import Dynamics

Linear = Callable[[Array], Array]

# The sample has at most so many rows for each feature, and one row in so many.
ROWS_PER_FEATURE, THINNING = 16, 16
RIDGE = 1e-2


@record
class _Sample(Rows):
    matrix: Matrix

    @property
    def shape(self) -> tuple[int, ...]:
        length, width = self.matrix.shape
        return max(min(ROWS_PER_FEATURE * width, length // THINNING), 1), width

    def block(self, rows: Array) -> Array:
        # At random, since a stride could fall in step with the episodes.
        picked = np.random.default_rng(0).choice(self.matrix.shape[0], self.shape[0], replace=False)
        return block(self.matrix, jnp.asarray(np.sort(picked))[rows])

    def products_with(self, other: Matrix) -> Array:
        return self.cross(jnp.ones(self.shape[0]), _Sample(matrix=other))


@record
class Preconditioner:
    """What all policies share, in coordinates x where Σ̂ is the identity.

    There the length of an error in θ̂ is that of the error in Q̂ over the logs, whatever the features' units
    and correlations.

    Attributes:
        basis: θ = basis x.
        coordinates: Its inverse.
        reference: Φ₀ in the sample.
        offset: With `slope`, γÂ₀K = offset + slope Φ₀ᵀΦπ basis.
    """

    basis: Float[Array, "d d"]
    coordinates: Float[Array, "d d"]
    reference: _Sample
    offset: Float[Array, "d d"]
    slope: Float[Array, "d d"]

    @staticmethod
    def of(
        inverse: Array, scale: Array, dynamics: Dynamics, following: Matrix, discount: Array
    ) -> "Preconditioner":
        """Take a model's Σ̂⁻¹, the scale of its span and its ν̂, with the reference's Φ₀."""
        inverse, scale, dynamics, following, discount = lax.stop_gradient(
            (inverse, scale, dynamics, following, discount)
        )
        identity = jnp.eye(len(scale))
        sizes, directions = lapack.eigh(inverse / scale[:, None] / scale[None, :])
        lengths = jnp.sqrt(jnp.maximum(sizes, tolerance(1) * sizes[-1]))[None, :]
        basis, coordinates = scale[:, None] * directions * lengths, (directions / lengths / scale[:, None]).T
        step = dynamics.times(following)
        # At discount one the approximate process may never end where the fitted one does.
        step = jnp.minimum(discount, 0.999) * matmul(coordinates, matmul(step, basis))
        sample = _Sample(matrix=following)
        gram = matmul(basis.T, matmul(sample.products_with(sample.matrix), basis))
        # The ridge pulls K towards the identity, in directions that the sample hardly shows.
        ridge = RIDGE * sample.shape[0]
        slope = matmul(step, lapack.inv(gram + ridge * identity))
        return Preconditioner(
            basis=basis,
            coordinates=coordinates,
            reference=sample,
            offset=ridge * slope,
            slope=matmul(slope, basis.T),
        )

    def solvers(self, following: Matrix) -> tuple[Callable[[Linear, Array], Array], ...]:
        """Return the iterations for I − γν̂Φπ and its transpose, given Φπ. They give NaN if they fail."""
        products = self.reference.products_with(lax.stop_gradient(following))
        step = self.offset + matmul(self.slope, matmul(products, self.basis))
        lu_solve = lapack.lu_solver(jnp.eye(len(step)) - step)

        def solver(basis: Array, coordinates: Array, transposed: bool) -> Callable[[Linear, Array], Array]:
            def reduced(vector: Array) -> Array:
                return lu_solve(matmul(coordinates, vector), transposed)

            def solve(operator: Linear, right: Array) -> Array:
                found = minimal_residual(lambda x: reduced(operator(matmul(basis, x))), reduced(right))
                # Round-off gives a singular system a huge solution. The limit is that of `neumann_series`.
                bounded = (
                    tolerance(7 / 15) * jnp.abs(found).sum() <= jnp.abs(matmul(coordinates, right)).sum()
                )
                return jnp.where(bounded, matmul(basis, found), jnp.nan)

            return solve

        return solver(self.basis, self.coordinates, False), solver(self.coordinates.T, self.basis.T, True)
