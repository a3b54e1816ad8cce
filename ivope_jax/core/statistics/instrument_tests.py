"""The public statistics on an instrument: its strength, its validity, and a test that needs no strength."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike
from jaxtyping import Float

from ..features.contract import Features, FiniteFeatures
from ..methods.estimator import Estimator
from ..methods.two_stage import TWO_STAGE
from ..numerics import lapack
from ..numerics.arithmetic import as_float, einsum, matmul, tolerance
from ..numerics.records import jit
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary
from ..uncertainty.influence import covariance
from ..uncertainty.resampling import require_one_way
from ..uncertainty.theorem import adjoint_regressor
from ..values.bellman import solve
from ..values.horizon import Horizon, policy_at
from . import f_statistics
from .anderson_rubin import Moments, descend
from .hansen import hansen
from .leverage import Leverage
from .p_values import Test, p_value
from .strength import SumsOfSquares, spare_rows

# Beside the two-stage estimate, the search starts from so many directions of least signal for their noise.
FURTHER_STARTS = 3


@jit("horizon")
def first_stage_f(
    summary: Summary,
    features: ArrayLike | Features | None,
    policy: ArrayLike | Partial | None = None,
    *,
    discount: ArrayLike | None = None,
    start: ArrayLike | None = None,
    horizon: int | None = None,
) -> Array:
    """Return the effective first-stage F, which allows for unequal noise and clusters. Under 10 is weak.

    Without a policy it is that of the weakest combination of the features, as `joint_f` in `Fit.diagnostics`.
    With a policy, a discount and a start, it is that of the combination which the value rests on,
    as in `Evaluation.diagnostics`. The arguments are those of `fit` and `value`.
    """
    if len({given is None for given in (policy, discount, start)}) > 1:
        raise AssertionError("first_stage_f takes a policy, its discount and its start together.")
    estimator = Estimator.of(summary, features, 0.0, TWO_STAGE)
    summary, read = estimator.summary, estimator.features
    if policy is None or discount is None:
        if (
            isinstance(summary, FiniteSummary)
            and isinstance(read, FiniteFeatures)
            and read.num_blocks(summary) > 1
        ):
            return jnp.nanmin(f_statistics.by_state(summary, read).robust)
        return f_statistics.by_features(summary, read, each=False)[0].robust
    model, table = estimator.fit(summary), read.read_policy(policy, horizon)
    target, leverage = read.expected(policy_at(table, 0), start), Leverage.of(summary, model)
    solution = solve(model, table, target, as_float(discount), Horizon.exact(horizon))
    squares = SumsOfSquares.of(summary, adjoint_regressor(summary, model, solution), leverage)
    return squares.first_stage_f(spare_rows(summary, leverage)) + 0 * solution.value


@jit()
def hansen_test(summary: Summary, features: ArrayLike | Features | None) -> Test:
    """Test that all the instrument's levels agree on the mean rewards, by Hansen's J.

    It needs more levels, or columns, than features. The arguments are those of `fit`.
    """
    estimator = Estimator.of(summary, features, 0.0, TWO_STAGE)
    found = hansen(estimator.summary, estimator.features)
    missing = jnp.where(found.degrees_of_freedom > 0, 0 * summary.num_rows, jnp.nan)
    return Test(
        statistic=found.statistic + missing,
        degrees_of_freedom=found.degrees_of_freedom,
        p_value=found.p_value(summary) + missing,
    )


@jit()
def anderson_rubin_test(
    summary: Summary,
    features: ArrayLike | Features | None,
    policy: ArrayLike | Partial,
    *,
    value: ArrayLike,
    discount: ArrayLike,
    start: ArrayLike,
) -> Test:
    """Test that a policy is worth `value`, however weak the instrument. `vmap` over values gives a set.

    The statistic is the least gᵀΩ⁻¹g among the θ that give this value, where g = Ψᵀ(r + γφπ(s')ᵀθ − φᵀθ) and
    Ω is its variance. It is found by the search behind `Evaluation.robust_set`, from a few starts. That also
    allows for thin levels with skewed noise, which this does not. Memory grows as (Z × d)².

    The other arguments are those of `fit` and `value`. There is no horizon, and no derivative.
    """
    require_one_way(summary, "The Anderson-Rubin test")
    if summary.followed is not None:
        raise AssertionError("The Anderson-Rubin test does not cover censored rows that were kept.")
    estimator = Estimator.of(summary, features, 0.0, TWO_STAGE)
    summary, read, gamma = estimator.summary, estimator.features, as_float(discount)
    table = read.read_policy(policy, None)
    solution = solve(estimator.fit(summary), table, target := read.expected(table, start), gamma, None)

    def sums(logs: Summary) -> Float[Array, "Z p"]:
        """Return G, for the b = (1, θ − θ̂) in which the moments are Gb."""

        def moments(point: Array) -> Array:
            theta = point[0] * solution.coefficients + point[1:]
            later = logs.next_sums(gamma * read.state_values(table, theta)) if logs.has_next else 0
            errors = point[0] * logs.by_group(logs.total) + later - logs.group_count * read.at(logs, theta)
            return logs.instrument.sums(errors) / logs.num_rows

        return jax.vmap(moments, out_axes=1)(jnp.eye(1 + read.width))

    mean, units = sums(summary), None if summary.cluster is None else summary.clusters_in_use
    # Undo the centring, and the correction for the number of clusters.
    count = summary.effective_rows.sum() if units is None else units
    spread = covariance(sums, summary) * (1 if units is None else 1 - 1 / count)
    spread += einsum("kp,lq->kplq", mean, mean) / count

    columns, width = _whitener(einsum("kpkq->pq", spread))
    instruments, rank = _whitener(einsum("kplq,pi,qi->kl", spread, columns, columns) / width)
    spread = einsum("kplq,ka,lb,pi,qj->abij", spread, instruments, instruments, columns, columns)
    moments = Moments(
        sums=matmul(instruments.T, matmul(mean, columns))[None], spread=(spread + spread.mT)[None] / 2
    )
    normal = matmul(jnp.append(solution.estimate - as_float(value), target), columns)
    estimate = matmul(lapack.inv(matmul(columns.T, columns) + jnp.diag(~columns.any(axis=0))), columns[0])
    freedom = rank - (width - 2)
    statistic = _least(moments, estimate, normal, freedom) + 0 * solution.value
    return Test(statistic=statistic, degrees_of_freedom=freedom, p_value=p_value(statistic, freedom, units))


def _whitener(matrix: Float[Array, "k k"]) -> tuple[Float[Array, "k k"], Array]:
    """Return the T with TᵀMT = I on the range of M, and its rank. T's last columns are zero beyond that."""
    size = jnp.diagonal(matrix)
    scale = jnp.where(size > 0, size, jnp.inf) ** -0.5
    spread, axes = lapack.eigh(scale[:, None] * matrix * scale[None, :])
    present = spread > tolerance(0.75) * spread[-1]
    return (scale[:, None] * axes * jnp.where(present, spread, jnp.inf)[None, :] ** -0.5)[
        :, ::-1
    ], present.sum()


def _least(moments: Moments, estimate: Array, normal: Array, freedom: Array) -> Array:
    estimate, normal = (x / jnp.linalg.norm(x) for x in (estimate, normal))
    signal, noise = moments.pencil(estimate)
    barred = jnp.outer(normal, normal) + jnp.diag(jnp.diagonal(noise) == 0)
    free = jnp.eye(len(normal)) - barred
    axes = lapack.eigh(matmul(free, matmul(signal, free)) + 2 * jnp.trace(signal) * barred)[1]
    starts = jnp.vstack([estimate, axes.T[:FURTHER_STARTS]])
    ends = jax.vmap(descend, (None, 0, None, None))(moments, starts, normal, 1.0 * freedom)
    return jnp.nanmin(ends.statistic)
