"""Solving many policies' Bellman equations by iteration, from the solution for one reference policy."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from .. import equations
from ..numerics import lapack
from ..numerics.arithmetic import matmul, tolerance
from ..numerics.krylov import minimal_residual
from ..numerics.records import record

if TYPE_CHECKING:
    from ..model import Model

Linear = Callable[[Array], Array]


@record
class Preconditioner:
    """(I − γÂ₀)⁻¹ for a reference policy, in coordinates x where Σ̂ is the identity.

    There the length of an error in θ̂ is that of the error in Q̂ over the logs, whatever the features' units
    and correlations.

    Attributes:
        basis: θ = basis x.
        coordinates: Its inverse.
    """

    basis: Float[Array, "d d"]
    coordinates: Float[Array, "d d"]
    inverse: Float[Array, "d d"]

    @staticmethod
    def of(model: "Model", policy: Any, discount: Array) -> "Preconditioner":
        model, policy, discount = lax.stop_gradient((model, policy, discount))
        scale = model.span.scale[0]
        sizes, directions = lapack.eigh(model.inverse[0] / scale[:, None] / scale[None, :])
        lengths = jnp.sqrt(jnp.maximum(sizes, tolerance(1) * sizes[-1]))[None, :]
        basis, coordinates = scale[:, None] * directions * lengths, (directions / lengths / scale[:, None]).T
        step = equations.transition_matrix(model.dynamics, model.features, policy)
        # At discount one the reference policy may never end where others do.
        step = jnp.minimum(discount, 0.999) * matmul(coordinates, matmul(step, basis))
        inverse = lapack.inv(jnp.eye(len(step)) - step)
        return Preconditioner(basis=basis, coordinates=coordinates, inverse=inverse)

    @property
    def transposed(self) -> "Preconditioner":
        return Preconditioner(basis=self.coordinates.T, coordinates=self.basis.T, inverse=self.inverse.T)

    def iterate(self, operator: Linear, right: Array) -> Array:
        """Solve a system that is close to the reference policy's, or return NaN."""

        def reduced(vector: Array) -> Array:
            return matmul(self.inverse, matmul(self.coordinates, vector))

        found = minimal_residual(lambda x: reduced(operator(matmul(self.basis, x))), reduced(right))
        return matmul(self.basis, found)

    def solve(self, step: Linear, right: Array) -> Array:
        """Return (I − step)⁻¹ right, with derivatives that solve the same system or its transpose."""
        return lax.custom_linear_solve(lambda x: x - step(x), right, self.iterate, self.transposed.iterate)
