"""How many policies fit in one batch. Only shapes are read."""

import math
from typing import cast

import jax

from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.devices import on_cpu, widened
from ..summaries.finite import CellList, FiniteSummary
from ..values.horizon import Horizon

# Entries in the largest array of one batch.
BATCH_ENTRIES = 2**22
# A batch has dozens of arrays by group. Beyond these sizes they leave a processor's cache, and their memory
# is mapped afresh for every batch; below the least, the cost of launching it tells.
GROUP_ENTRIES, LEAST_TERMS, MOST_TERMS = 2**19, 32, 512
MOST_LANES = 64
# A batch of sums over more cells than this spends longer on transposing them than on adding them up.
LONG_LIST = 2**17
# Features that a function computes cost as much for one policy as for a batch, so their batches are larger.
COMPUTED_ENTRIES, MOST_COMPUTED = 2**26, 32


def solve_entries(estimator: Estimator, horizon: Horizon | None) -> int:
    """Return the size of the largest array in one policy's Bellman equation."""
    states, width = estimator.features.policy_shape[0], estimator.features.width
    steps, per_step = (
        horizon.room if horizon else 1,
        width if estimator.features.computed else max(states, width),
    )
    return max(estimator.summary.has_next * estimator.features.solve_entries, steps * per_step)


def affordable_lanes(estimator: Estimator, horizon: Horizon | None) -> int:
    """Return how many terms `ByLevel` takes at once."""
    summary = cast(FiniteSummary, estimator.summary)
    (levels, pairs, next_states), steps = summary.grid_shape, horizon.room if horizon else 1
    entries = (
        solve_entries(estimator, horizon),
        summary.num_clusters,
        levels * max(steps * pairs, next_states),
    )
    return 2 ** int(math.log2(max(min(widened(BATCH_ENTRIES) // max(entries), widened(MOST_LANES)), 1)))


def affordable_terms(estimator: Estimator, model: Model, horizon: Horizon | None) -> int:
    """Return how many terms may have their influence functions at once."""
    summary = estimator.summary
    if isinstance(summary, CellList) and summary.count.size > LONG_LIST and on_cpu():
        return 1
    entries = [solve_entries(estimator, horizon), summary.count.size]
    # The labelled layer's F of each estimate sums the basis by cluster.
    if not (summary.instrument.disjoint or estimator.features.computed):
        entries.append(summary.num_clusters * summary.instrument.width)
    if not estimator.follows_theorem(horizon):
        entries += [estimator.method.workspace(summary, estimator.features)]
        entries += [leaf.size for leaf in jax.tree.leaves(model.dynamics)]
    if estimator.features.computed or (estimator.features.iterates and estimator.follows_theorem(horizon)):
        return max(min(COMPUTED_ENTRIES // max(*entries, 3 * summary.count.size), MOST_COMPUTED), 1)
    cached = min(max(GROUP_ENTRIES // summary.count.size, LEAST_TERMS), MOST_TERMS)
    return max(min(widened(BATCH_ENTRIES) // max(entries), widened(cached)), 1)
