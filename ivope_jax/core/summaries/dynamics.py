"""A matrix of d features by next states, such as ν̂, which regresses the next state on φ."""

from abc import ABC, abstractmethod
from typing import Any, cast

from jax import Array
from jaxtyping import Float

from ..instruments.contract import Instrument
from ..numerics.arithmetic import matmul
from ..numerics.backend import xp
from ..numerics.records import record
from ..numerics.rows import Matrix


@record
class Dynamics(ABC):
    @abstractmethod
    def expect(self, next_values: Array) -> Float[Array, " d"]:
        """Return ν̂V, the coefficients of the expected next value."""

    @abstractmethod
    def arrivals(self, occupancy: Float[Array, " d"]) -> Array:
        """Return ν̂ᵀ occupancy, by next state."""

    @abstractmethod
    def times(self, next_features: Matrix) -> Array:
        """Return ν̂ times a matrix with a row for each next state."""

    @abstractmethod
    def premultiplied(self, blocks: Float[Array, "B k k"]) -> "Dynamics":
        """Return a block diagonal matrix times ν̂."""

    @abstractmethod
    def __add__(self, other: Any) -> "Dynamics": ...


@record
class StateDynamics(Dynamics):
    """For finitely many states, the matrix itself."""

    matrix: Float[Array, "d S"]

    def expect(self, next_values: Array) -> Array:
        return matmul(self.matrix, next_values)

    def arrivals(self, occupancy: Array) -> Array:
        return matmul(occupancy, self.matrix)

    def times(self, next_features: Matrix) -> Array:
        return matmul(self.matrix, cast(Array, next_features))

    def premultiplied(self, blocks: Array) -> Dynamics:
        product = matmul(blocks, self.matrix.reshape(*blocks.shape[:2], -1))
        return StateDynamics(matrix=product.reshape(self.matrix.shape))

    def __add__(self, other: "StateDynamics") -> Dynamics:
        return StateDynamics(matrix=self.matrix + other.matrix)


@record
class RowDynamics(Dynamics):
    """For per-row logs, a sum of products K Ψᵀ diag(weight), since the matrix would be d × rows."""

    terms: tuple[tuple[Float[Array, "d Z"], Instrument, Array], ...]

    def expect(self, next_values: Array) -> Array:
        return sum((matmul(k, psi.sums(weight * next_values)) for k, psi, weight in self.terms), xp.zeros(()))

    def arrivals(self, occupancy: Array) -> Array:
        return sum((weight * psi.at(matmul(occupancy, k)) for k, psi, weight in self.terms), xp.zeros(()))

    def times(self, next_features: Matrix) -> Array:
        return sum(
            (matmul(k, psi.cross(weight, next_features)) for k, psi, weight in self.terms), xp.zeros(())
        )

    def premultiplied(self, blocks: Array) -> Dynamics:
        return RowDynamics(terms=tuple((matmul(blocks[0], k), psi, weight) for k, psi, weight in self.terms))

    def __add__(self, other: "RowDynamics") -> Dynamics:
        return RowDynamics(terms=self.terms + other.terms)
