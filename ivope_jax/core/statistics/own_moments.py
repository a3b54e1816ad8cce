"""The terms that pair rows of one cluster, added up once for all policies.

Their noise is a quadratic form in the adjoint, and their bias is bilinear in it and in (r, V, θ). So k passes
over the cells give matrices no larger than the model, and no policy need visit the cells for them.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ..model import Model
from ..numerics.arithmetic import divide, einsum
from ..numerics.records import record
from ..summaries.cell_list import CellList
from ..summaries.margins import margin_shape
from ..summaries.summary import Summary
from . import strength
from .leverage import Leverage, OwnCluster


@record
class OwnClusterMoments(OwnCluster):
    """`OwnClusterByLevel`, for the margins of the same cells.

    Attributes:
        noise_form: The matrix of the noise.
        with_rewards: The adjoint's coefficients in the bias, from the rewards; likewise from V and from −θ.
        rows: The mean, over a group's rows, of the number of rows in their (cluster, level).
    """

    noise_form: Float[Array, "k B k"]
    with_rewards: Float[Array, "k B"]
    with_values: Float[Array, "k B S+1"]
    with_features: Float[Array, "k B k"]
    rows: Array

    @staticmethod
    def of(cells: CellList, model: Model) -> "OwnClusterMoments":
        features, leverage, (blocks, size) = model.features, Leverage.of(cells, model), model.span.scale.shape
        own: Any = leverage.clusters

        def by_block(levels: Array) -> Array:
            return levels.reshape(blocks, -1, *levels.shape[1:]).sum(axis=1)

        def column(unit: Array) -> tuple[Array, ...]:
            regressor, by_feature = jax.vjp(
                lambda a: features.at(cells, a.ravel()), jnp.tile(unit, (blocks, 1))
            )
            noise = jax.grad(lambda x: strength.cluster_noise(cells, x, leverage).sum())(regressor) / 2
            pull = jax.grad(strength.bias_of_errors)(cells.total, cells, regressor, leverage)
            arrivals = cells.instrument.tabulate(pull * cells.count, cells.next_state, margin_shape(cells)[2])
            return (
                by_feature(noise)[0],
                by_block(cells.by_level(pull * cells.total)),
                by_block(arrivals),
                by_feature(pull * cells.count)[0],
            )

        # Blocks share no level, so one pass gives a column of each.
        noise, rewards, values, fitted = lax.map(column, jnp.eye(size))
        rows = divide(
            *(cells.by_level_and_pair(x)[:, :, None] for x in (cells.count * own.rows, cells.count))
        )
        return OwnClusterMoments(
            noise_form=noise, with_rewards=rewards, with_values=values, with_features=fitted, rows=rows
        )

    def noise(self, summary: Summary, residual_sums: Array, adjoint: Any) -> Array:
        adjoint = adjoint.reshape(self.noise_form.shape[1:])
        return (einsum("jbk,bj->bk", self.noise_form, adjoint) * adjoint).sum()

    def bias(
        self, summary: Summary, residual_sums: Array, error_sums: Array, by_rows: Array, term: Any
    ) -> Array:
        (adjoint, solution), shape = term, self.noise_form.shape[1:]
        moments = self.with_rewards + einsum(
            "jbt,t->jb", self.with_values, summary.at_next(solution.next_values).ravel()
        )
        moments -= einsum("jbk,bk->jb", self.with_features, solution.coefficients.reshape(shape))
        return (moments.T * adjoint.reshape(shape)).sum()

    def hidden(self, summary: Summary, fitted: Array, second: Array) -> Array:
        return super().hidden(summary, fitted, second * self.rows)


def leverage_on_margins(margins: Summary, cells: CellList, model: Model) -> Leverage:
    by_group = Leverage.of(replace(margins, cluster=None), model)
    return replace(by_group, clusters=OwnClusterMoments.of(cells, model))
