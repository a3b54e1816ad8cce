"""The jackknife: θ̂ = (Σ ζxᵀ)⁻¹ Σ ζr, where ζ is φ predicted without the row itself, or without its cluster.

With Ψ the instrument and W the exogenous features, ζ = (φ from Ψ, left out) − (φ from W, left out) + (φ from
W). That is UJIVE (Kolesár 2013), and JIVE1 when W is empty. Rows that nothing else predicts are dropped.
"""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jax import Array

from ...features.contract import Features
from ...model import Model
from ...numerics.linalg import invert_within
from ...summaries.summary import Summary
from ..contract import LARGEST_WORKSPACE, Method, register
from ..two_stage import TWO_STAGE
from . import leave_out_basis, leave_out_levels
from .absorbed import AbsorbedJackknife


class Jackknife(Method):
    def fit(self, summary: Summary, features: Features, ridge: Array) -> Model:
        kept = self.rows_used(summary, features)
        plain = TWO_STAGE.fit(kept, features, ridge)
        products = _leave_out(kept).cross_products(kept, features)
        inverse, span = invert_within(products.features / kept.num_rows, plain.span, ridge)
        # With no row left every mean is 0 / 0, and nothing is identified.
        empty, identity = kept.num_rows == 0, jnp.eye(inverse.shape[-1])[None]
        span = replace(
            span, scale=jnp.where(empty, 1, span.scale), null=jnp.where(empty, identity, span.null)
        )
        reward_coefficients, dynamics = products.solve(inverse / kept.num_rows)
        return replace(
            plain,
            reward_coefficients=reward_coefficients,
            dynamics=dynamics,
            span=span,
            regularised=span.filled_by(ridge),
        )

    def for_logs(self, summary: Summary) -> Method:
        if summary.absorbed is None:
            return self
        return replace(AbsorbedJackknife(**vars(self)), leaves_out_clusters=False)

    def rows_used(self, summary: Summary, features: Features) -> Summary:
        return _leave_out(summary).predictable(summary, features)

    def refusal(self, summary: Summary, features: Features) -> str | None:
        if summary.ways is not None:
            return (
                f"method={self.name!r} does not apply to two-way clusters, since it leaves out one cluster "
                "at a time. Use method='two_stage', or one column in cluster=."
            )
        if features.computed and summary.cluster is not None:
            return (
                f"With clusters, method={self.name!r} needs a table of rows by features, which features "
                "given as a function never form. Pass the features as an array, or use method='two_stage'."
            )
        for name, size in _cluster_tables(summary, features).items():
            if size > LARGEST_WORKSPACE:
                return (
                    f"With clusters, method={self.name!r} needs a table of {name} with {size:,} entries, "
                    f"and the limit is {LARGEST_WORKSPACE:,}. Use fewer features, or method='two_stage' "
                    "with fewer levels."
                )
        return None

    def workspace(self, summary: Summary, features: Features) -> int:
        return max(_cluster_tables(summary, features).values(), default=0)


# A resampled row's copies cannot be left out, so refitting would bring the bias back.
register(
    Jackknife(
        "jackknife",
        resampled_by_refitting=False,
        biased_by_thin_levels=False,
        leaves_out_clusters=True,
    )
)


def _leave_out(summary: Summary) -> Any:
    return leave_out_levels if summary.discrete else leave_out_basis


def _cluster_tables(summary: Summary, features: Features) -> dict[str, int]:
    return {} if summary.cluster is None else _leave_out(summary).cluster_tables(summary, features)
