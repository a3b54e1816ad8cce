"""Means over a normal action, by the trapezoidal rule on a grid that is shifted from row to row.

For any shift the rule is exact for polynomials, but for the tails beyond its reach. Over evenly spread shifts
it is unbiased for any function, so the errors at a feature's jump or kink cancel between the rows.
"""

from jax import Array
from jaxtyping import Float

from ..numerics.backend import xp

# In standard deviations.
REACH = 6.0
# Few rows leave little to cancel, and so get a finer grid.
LEAST_NODES, MOST_NODES, NODES_IN_ALL = 16, 512, 2**15
GOLDEN = (5**0.5 - 1) / 2


def normal_nodes(mean: Float[Array, " n"], spread: Float[Array, " n"]) -> tuple[Array, Array]:
    """Return the (K, n) actions that stand for each row's law, and their chances."""
    count = min(max(NODES_IN_ALL // len(mean), LEAST_NODES), MOST_NODES)
    shift = (0.5 + GOLDEN * xp.arange(len(mean))) % 1
    nodes = REACH * (2 * (xp.arange(count)[:, None] + shift[None, :]) / count - 1)
    density = xp.exp(-(nodes**2) / 2)
    return mean[None, :] + spread[None, :] * nodes, density / density.sum(axis=0, keepdims=True)
