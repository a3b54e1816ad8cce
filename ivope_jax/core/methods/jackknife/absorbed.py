"""The jackknife beside many controls: UJIVE as Kolesár's ManyIV defines it.

With X the whole instrument, W the effects and exogenous features, M their residual makers and h their
leverages,

    ζ = M_W φ − diag((1 − h_W) / (1 − h_X)) M_X φ

has no part of a row's own φ. Rows with h_X = 1 are dropped. The endogenous features' coefficients are
(Σ ζφᵀ)⁻¹ Σ ζr, on φ and r as logged, and the controls' follow by least squares on all the rows. ζ is not
quite orthogonal to W, so the level of an outcome adds noise. Next states have large levels, and get M_W ζ.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ... import equations
from ...features.contract import Features
from ...instruments.basis import Basis
from ...model import Model
from ...numerics.arithmetic import divide, matmul, tolerance
from ...numerics.linalg import Span, invert_within
from ...numerics.matrices import cross, quadratic_forms
from ...summaries.summary import Summary
from ..contract import Method
from ..two_stage import TWO_STAGE
from .cross_products import CrossProducts
from .leave_out_basis import Projection, exogenous_directions

MOST_CROSSED_LEVELS = 6000

ResidualMaker = Callable[[Array], Array]


class _LeftOut(NamedTuple):
    """M_X, M_W and the ratio in ζ, on the rows that are kept and under the logged counts."""

    beyond_instrument: ResidualMaker
    beyond_controls: ResidualMaker
    ratio: Array
    count: Array  # type: ignore[assignment]

    @staticmethod
    def of(summary: Summary, features: Any) -> "_LeftOut":
        summary, features = lax.stop_gradient((summary, features))
        own, dummies = _own_weight(summary), features.absorption.dummies
        count = summary.count * (kept := _is_predictable(own))

        def within(values: Array) -> Array:
            return kept * (values - dummies.fitted(values, count))

        exogenous = matmul(features.logged, exogenous_directions(summary, features))
        controls = lax.map(within, exogenous.T).T
        gram = cross(controls, count, controls)[None]
        # The directions have unit size, so the rows' count is the scale of a column that is not round-off.
        inverse = Span.of(gram, jnp.full(gram.shape[:2], count.sum())).invert(gram)[0]

        def beyond_instrument(values: Array) -> Array:
            rest = values - dummies.fitted(values, summary.count)
            return kept * (rest - equations.conditional_mean(summary, rest))

        def beyond_controls(values: Array) -> Array:
            rest = within(values)
            return rest - matmul(controls, matmul(inverse, matmul(count * rest, controls)))

        in_controls = summary.row_weight * (dummies.leverage(count) + quadratic_forms(controls, inverse))
        ratio = jnp.where(count > 0, divide(1 - in_controls, 1 - own), 0)
        return _LeftOut(beyond_instrument, beyond_controls, ratio, count)


def _own_weight(summary: Any) -> Array:
    """Return h_X."""
    return summary.row_weight * (summary.instrument.leverage(summary.count) + summary.absorbed.leverage)


def _is_predictable(own_weight: Array) -> Array:
    return own_weight < 1 - tolerance(0.4)


class AbsorbedJackknife(Method):
    def fit(self, summary: Any, features: Any, ridge: Array) -> Model:
        plain, left_out = TWO_STAGE.fit(summary, features, ridge), _LeftOut.of(summary, features)
        change = divide(summary.count - lax.stop_gradient(summary.count), lax.stop_gradient(summary.count))

        def moving(beyond: ResidualMaker, values: Array) -> Array:
            """Return the residual with its derivative in the counts, as `equations.moved_mean` does."""
            rest = beyond(values)
            moved = change * lax.stop_gradient(rest)
            return rest - (moved - beyond(moved)) * (left_out.count > 0)

        def column(values: Array) -> tuple[Array, Array]:
            unexplained = moving(left_out.beyond_instrument, values)
            endogenous = matmul(left_out.count, unexplained**2) > tolerance(1) * matmul(
                left_out.count, values**2
            )
            zeta = moving(left_out.beyond_controls, values) - left_out.ratio * unexplained
            return zeta * endogenous, endogenous

        zeta, endogenous = lax.map(column, features.logged.T)
        exogenous = lax.stop_gradient(
            lax.map(Projection.on_exogenous(summary, features).fitted, features.rows.T)
        )

        def sums(instrument: Array) -> CrossProducts:
            logs = replace(summary, instrument=Basis(rows=instrument.T))
            return CrossProducts.of(logs, features, jnp.eye(features.width)[None])

        def solved(products: CrossProducts) -> tuple[Any, Span]:
            inverse, span = invert_within(products.features / summary.num_rows, plain.span, ridge)
            return products.solve(inverse / summary.num_rows), span

        as_logged = CrossProducts(
            features=cross(zeta.T, summary.count, features.logged * endogenous[None, :])[None],
            reward=matmul(zeta, summary.total + summary.count * summary.absorbed.reward)[None],
            dynamics=None,
        )
        (reward, _), span = solved(as_logged + sums(exogenous))
        dynamics = None
        if summary.has_next:
            partialled = lax.map(lambda values: moving(left_out.beyond_controls, values), zeta)
            (_, dynamics), _ = solved(sums(partialled + exogenous))
        return replace(
            plain, reward_coefficients=reward, dynamics=dynamics, span=span, regularised=span.filled_by(ridge)
        )

    def rows_used(self, summary: Summary, features: Features) -> Summary:
        return summary.rescaled(_is_predictable(_own_weight(summary)))

    def refusal(self, summary: Any, features: Features) -> str | None:
        if (levels := summary.absorbed.crossed_levels) <= MOST_CROSSED_LEVELS:
            return None
        return (
            f"method={self.name!r} needs each row's exact leverage. Beside their largest factor, absorb= and "
            f"instrument= have {levels:,} levels, and the limit is {MOST_CROSSED_LEVELS:,}. Merge "
            "levels, fit parts of the logs that share none apart, or use method='auto'."
        )


def noise_of_levels(summary: Any, features: Any) -> Array:
    """Return the relative variance that the level of the reward, then of each feature, adds to Σ ζ × it."""
    left_out = _LeftOut.of(summary, features)
    columns = jnp.vstack([summary.mean + summary.absorbed.reward, features.logged.T])
    rest, unexplained = (lax.map(x, columns) for x in (left_out.beyond_controls, left_out.beyond_instrument))
    sizes = divide(matmul(unexplained**2, left_out.count), matmul(columns**2, left_out.count))
    acting = 1 + jnp.argmax(sizes[1:])
    zeta = rest[acting] - left_out.ratio * unexplained[acting]
    leak = lax.map(left_out.beyond_instrument, left_out.ratio[None, :] * (columns - rest))
    added, plain = (
        matmul(outcome**2, summary.squared.count * weight**2)
        for outcome, weight in ((leak, unexplained[acting]), (rest, zeta))
    )
    return jnp.where(sizes > tolerance(1), divide(added, plain), 0)
