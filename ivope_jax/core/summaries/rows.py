"""The per-row layout, for continuous states and actions."""

from dataclasses import replace
from typing import Any

import chex
from jax import Array
from jax.typing import ArrayLike

from ..features.contract import Features
from ..features.per_row import PerRow
from ..instruments.basis import Basis, whitened
from ..numerics.matrices import SparseRows, as_matrix
from ..numerics.records import jit, record
from .dynamics import Dynamics, RowDynamics
from .summarize import checked_rows
from .summary import Summary


@record
class RowSummary(Summary):
    """Each cell is its own group and its own next state."""

    # Never quite zero, so that a cluster's own fixed effect stays identified.
    undrawn_weight = 1e-4

    def at_next(self, next_values: Array) -> Array:
        return next_values

    def dynamics(self, coefficients: Array) -> Dynamics:
        return RowDynamics(terms=((coefficients[0].T, self.instrument, self.count),))

    def uninstrumented(self, features: Features) -> "RowSummary":
        return replace(self, instrument=Basis(rows=features.matrix(self)))

    def read_features(self, features: Any) -> Features:
        rows = None if features is None else as_matrix(features)
        if rows is None or len(rows.shape) != 2 or rows.shape[0] != len(self.count):
            raise AssertionError(f"A per-row summary needs features of shape ({len(self.count)}, d).")
        return PerRow(rows=rows)


@jit("num_clusters")
def summarize_rows(
    *,
    instrument: ArrayLike,
    reward: ArrayLike,
    weight: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    num_clusters: int | None = None,
) -> Summary:
    """Summarise logs whose states, actions or instruments are continuous.

    The result goes to the same functions as a finite summary, with per-row arrays in place of the tables:
    `features` is φ(sᵢ, aᵢ), of shape (n, d); `policy` is the policy's expected features at s'ᵢ, of shape
    (n, d) and zero after an ending; and `start` is its expected features at the start, of shape (d,).

    Args:
        instrument: The basis ψ(zᵢ), of shape (n, Z), with a constant and any exogenous features among its
            columns. Redundant columns are harmless.
        reward: Shape (n,).
        weight: How many identical rows each stands for.
        cluster: Integer codes of groups of dependent rows.
        num_clusters: A bound on those codes; by default n.
    """
    basis = as_matrix(instrument)
    chex.assert_equal(len(basis.shape), 2)
    chex.assert_shape(reward, basis.shape[:1])
    cells = checked_rows((), (), reward, weight, cluster, num_clusters)
    rows = basis if isinstance(basis, SparseRows) else whitened(basis, cells["count"])
    return RowSummary(instrument=Basis(rows=rows), **cells)
