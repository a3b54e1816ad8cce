"""Batches of bootstrap replicates of many estimates. The labelled layer calls these."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int, PRNGKeyArray

from .assessment import Estimator
from .bellman import solve
from .cell_list import CellList
from .margins import MarginLaw, weighted_margins
from .numerics import matmul
from .records import jit
from .resampling import cell_noise, resample, times_drawn
from .summary import Summary


@jit("horizon", "batch_size")
def refitted_terms(
    estimator: Estimator,
    margins: MarginLaw | CellList | None,
    key: PRNGKeyArray,
    replicates: Int[Array, " B"],
    policies: Any,
    targets: Float[Array, "U T d"],
    discount: Array,
    horizon: int | None,
    batch_size: int,
) -> Float[Array, "B U T"]:
    """Refit in the given replicates, and estimate T targets cᵀθ under each of U policies.

    The targets of one policy share its factorisation, and `batch_size` policies are solved at once.
    `margins` is what to draw margins from, where they suffice: a grid's law, or clustered cells.
    """

    def refit(logs: Summary) -> Array:
        model = estimator.fit(logs)

        def under(case: tuple[Any, Array]) -> Array:
            return jax.vmap(lambda target: solve(model, case[0], target, discount, horizon).value)(case[1])

        return lax.map(under, (policies, targets), batch_size=batch_size)

    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, replicates)
    if margins is None:
        return jax.vmap(lambda key: refit(resample(estimator.summary, key)))(keys)
    if isinstance(margins, MarginLaw):
        return jax.vmap(lambda key: refit(margins.draw(key)))(keys)
    weights = jax.vmap(times_drawn, (None, 0))(margins, keys)
    return jax.vmap(refit)(weighted_margins(margins, weights, tabular=estimator.features is None))


@jit()
def linearised_errors(
    summary: Summary, key: PRNGKeyArray, replicates: Int[Array, " B"], scores: Float[Array, "P m"]
) -> Float[Array, "B P"]:
    """Return how far the given replicates move each estimate to first order, from its influence `scores`."""

    def multipliers(index: Array) -> Array:
        own_key = jax.random.fold_in(key, index)
        if summary.cluster is not None:
            return times_drawn(summary, own_key) - 1
        return jnp.concatenate([noise.ravel() for noise in cell_noise(summary, own_key)])

    return matmul(jax.vmap(multipliers)(replicates), scores.T)
