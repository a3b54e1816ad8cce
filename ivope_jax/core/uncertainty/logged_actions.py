"""The sampling error of a policy that was counted from the logs, as π̂(a|s) = N(s, a) / N(s)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..numerics.arithmetic import divide, einsum
from ..values.bellman import policy_at
from ..values.quantity import Quantity
from .influence import Influence, differentiate


def recounted(quantity: Quantity, summary: Any, features: Any) -> Quantity:
    """Return the same quantity, as a function of the counts behind the policies that follow the logs."""
    if quantity.from_logged is None:
        return quantity
    count = summary.by_pair(summary.group_count)
    shares = divide(count, count.sum(axis=1, keepdims=True))
    moved = einsum("...sab,sa->...sb", quantity.from_logged, shares - lax.stop_gradient(shares))
    at_start = jax.vmap(lambda policy, start: features.expected(policy_at(policy, 0), start))
    return replace(
        quantity,
        policies=quantity.policies + moved,
        targets=quantity.targets + at_start(moved, quantity.opening),
    )


def with_logged_actions(
    influence: Influence, quantity: Quantity, features: Any, estimate: Callable[[Quantity], Array]
) -> Influence:
    """Add to the influence of the fit that which each row has through π̂."""
    if quantity.from_logged is None:
        return influence
    _, influence_of = differentiate(
        lambda summary: estimate(recounted(quantity, summary, features)), influence.summary
    )
    return replace(influence, offset=influence.offset + influence_of(jnp.ones(())).offset)
