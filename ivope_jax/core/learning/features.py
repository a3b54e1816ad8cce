"""A loss by which features are learned through the estimator."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .. import equations
from ..features.contract import Features
from ..methods.estimator import Estimator
from ..methods.two_stage import TWO_STAGE
from ..numerics import lapack
from ..numerics.arithmetic import as_float, matmul, tolerance
from ..numerics.records import jit
from ..summaries.summary import Summary


@jit()
def feature_loss(
    summary: Summary,
    features: ArrayLike | Features,
    policy: ArrayLike | Partial | None = None,
    *,
    discount: ArrayLike | None = None,
    ridge: ArrayLike = 1e-3,
) -> Array:
    """Return the mean square of the Bellman error that the instrument can see, at the best coefficients.

        min over θ of  ‖P(r + γφπ(s')ᵀθ − φᵀθ)‖² / n  +  ridge × Σⱼ θⱼ² mean(φⱼ²)

    P projects on the instrument, which must have more columns than there are features, or the loss is zero
    for any features. It is the second-stage loss of deep feature IV regression (Xu and others, 2021). Unlike
    `value`, it and its gradient stay finite when a feature is zero in every row, or repeats another.

    Args:
        summary: The logs to learn on. Evaluate on others.
        features: As in `fit`.
        policy: As in `value`. Without one, the features are learned for the reward alone.
        discount: With a policy, and only then, as in `value`.
        ridge: The penalty, which no feature's units enter into.
    """
    if (policy is None) != (discount is None):
        raise AssertionError("feature_loss takes a policy and its discount together.")
    gamma = as_float(0 if discount is None else discount)
    estimator = Estimator.of(summary, features, ridge, TWO_STAGE)
    summary, read = estimator.summary, estimator.features
    table = None if policy is None else read.read_policy(policy, None)

    def sums(theta: Array) -> Array:
        fitted = summary.group_count * read.at(summary, theta)
        later = 0 if table is None else summary.next_sums(read.state_values(table, theta))
        return summary.instrument.sums(fitted - gamma * later)

    both = jnp.column_stack(
        [summary.by_level(summary.total), jax.vmap(sums, out_axes=1)(jnp.eye(read.width))]
    )
    squares = matmul(both.T, equations.rho(summary, both, summary.group_count)) / summary.num_rows
    size = read.mean_squares(summary).ravel()
    squares += jnp.diag(jnp.append(0, (estimator.ridge + tolerance(0.75)) * size + (size == 0)))
    # θ is a minimum, so no derivative need pass through it.
    theta = lapack.solve(*lax.stop_gradient((squares[1:, 1:], squares[1:, :1])))[:, 0]
    return matmul(point := jnp.append(1, -theta), matmul(squares, point))
