"""The sampling error of a policy that was counted from the logs, as π̂(a|s) = N(s, a) / N(s)."""

from dataclasses import replace
from typing import Any

import jax
from jax import lax

from ..numerics.arithmetic import divide, einsum
from ..values.horizon import policy_at
from ..values.quantity import Quantity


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
