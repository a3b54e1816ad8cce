"""The sampling error of a policy that was counted from the logs, as π̂(a|s) = N(s, a) / N(s)."""

from dataclasses import replace
from typing import cast

import jax
from jax import Array, lax
from jaxtyping import Float

from ..features.contract import Features
from ..model import Model
from ..numerics.arithmetic import divide, einsum
from ..numerics.backend import xp
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary
from ..values.horizon import Horizon, policy_at
from ..values.quantity import Quantity


def logged_counts(summary: FiniteSummary) -> Float[Array, "S A"]:
    """Count each state's actions. Those that were forced come after the others, as actions of their own."""
    if summary.forced is None:
        return summary.by_pair(summary.group_count)
    return xp.hstack([summary.by_pair(summary.count * part) for part in (1 - summary.forced, summary.forced)])


def at_logged(summary: FiniteSummary, table: Float[Array, "S A"]) -> Array:
    """Look up each group in a table that is laid out as `logged_counts` is."""
    if summary.forced is None:
        return summary.at_pairs(table)
    free, forced = (summary.at_pairs(part) for part in xp.split(table, 2, axis=1))
    return free + summary.forced * (forced - free)


def with_counts(quantity: Quantity, count: Float[Array, "S A"], features: Features) -> Quantity:
    """Return the same quantity, as a function of the counts behind the policies that follow the logs."""
    assert quantity.from_logged is not None
    shares = divide(count, count.sum(axis=1, keepdims=True))
    moved = einsum("...sab,sa->...sb", quantity.from_logged, shares - lax.stop_gradient(shares))
    at_start = jax.vmap(lambda policy, start: features.expected(policy_at(policy, 0), start))
    return replace(
        quantity,
        policies=quantity.policies + moved,
        targets=quantity.targets + at_start(moved, quantity.opening),
    )


def recounted(quantity: Quantity, summary: Summary, features: Features) -> Quantity:
    """Do the same with the counts of some logs, if any policy follows them."""
    if quantity.from_logged is None:
        return quantity
    return with_counts(quantity, logged_counts(cast(FiniteSummary, summary)), features)


def influence_by_pair(
    quantity: Quantity, summary: FiniteSummary, model: Model, discount: Array, horizon: Horizon | None
) -> Float[Array, "S A"]:
    """Return the influence that a row has through those policies."""

    def estimate(count: Array) -> Array:
        moved = with_counts(quantity, count, model.features)
        return moved.total(moved.solve(model, discount, horizon).estimate)

    return summary.num_rows * jax.grad(estimate)(logged_counts(summary))
