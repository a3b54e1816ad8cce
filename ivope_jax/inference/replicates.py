"""Runs bootstrap replicates for all the rows of an evaluation, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..core import theorem
from ..core.cell_list import CellList
from ..core.grid import SMALL_GRID, Grid
from ..core.margins import LEAST_IN_GROUP, margin_entries, margin_law
from ..core.refitting import linearised_errors, refitted_terms
from ..core.resampling import BATCH_CELLS
from .engine import BATCH_ENTRIES, Engine
from .estimates import Estimates
from .programs import programs
from .quantities import Quantities

# Entries in the policies, targets or scores of the rows that share one pass over the replicates.
PASS_ENTRIES = 2**25

# The columns that a pass fills, and its function from a batch of replicates' numbers to their draws.
Pass = tuple[slice, Callable[[Any], Any]]


def refits(estimates: Estimates) -> bool:
    """Say whether replicates refit, or perturb the influence values.

    A jackknife cannot leave out a resampled row's copies, and efficient weights need real rewards' spread.
    """
    return estimates.problem.engine.source.method == "two_stage"


def draw(estimates: Estimates, replicates: int, seed: int) -> NDArray[np.float64]:
    """Return the (replicates, P) draws. They are NaN where a replicate, or the estimate, has no answer."""
    engine, quantities = estimates.problem.engine, estimates.quantities
    # Each term is drawn once, so a contrast is exactly the difference of its rows.
    used, place = np.unique(quantities.terms, return_inverse=True)
    terms = replace(quantities, terms=used[:, None], signs=np.ones((len(used), 1)))
    size = _replicates_at_once(engine)
    with jax.enable_x64(True):
        key = jax.random.key(seed, impl="threefry2x32")
        passes = (_refitting if refits(estimates) else _linearised)(engine, terms, key, size)
        by_term = _run(engine, passes, np.empty((replicates, len(used))), size)
    place = place.reshape(quantities.terms.shape)
    total = sum(by_term[:, column] * signs for column, signs in zip(place.T, quantities.signs.T, strict=True))
    return total + (0 * estimates.value if refits(estimates) else estimates.value)


def _power_of_two(most: float) -> int:
    return 2 ** int(np.log2(max(most, 1)))


def _model_entries(engine: Engine) -> int:
    return max(leaf.size for leaf in jax.tree.leaves((engine.model.dynamics, engine.model.inverse)))


def _margin_entries(engine: Engine) -> int | None:
    """Return the size of a replicate's margins, if drawing only those is sound and beats drawing cells."""
    source, cells = engine.source, engine.source.summary
    if cells.count.size <= SMALL_GRID or not theorem.applies(cells, None, source.method, source.transitions):
        return None
    if isinstance(cells, Grid):
        levels, pairs, next_states = cells.count.shape
        groups = cells.group_count
        filled = groups[groups > 0].min() >= LEAST_IN_GROUP
        return levels * next_states if filled and pairs < next_states else None
    if isinstance(cells, CellList) and cells.cluster is not None:
        entries = margin_entries(cells, tabular=source.features is None) + cells.num_clusters
        # Cheap only in wide batches, which need the room.
        return entries // 8 if entries <= min(2 * cells.count.size, BATCH_ENTRIES) else None
    return None


def _replicates_at_once(engine: Engine) -> int:
    entries = max(_margin_entries(engine) or engine.source.summary.count.size, _model_entries(engine))
    affordable = BATCH_CELLS / entries
    if engine.source.transitions == "direct":
        # Its two regressions may run at once, which large batches must not: see `linalg.after`.
        affordable = min(affordable, 2**15 / (engine.model.inverse.size * engine.model.inverse.shape[-1]))
    return min(_power_of_two(affordable), 32) * engine.num_devices


def _refitting(engine: Engine, terms: Quantities, key: Any, size: int) -> Iterator[Pass]:
    policy = terms.policy(0)
    states, features = policy.shape[-2], engine.num_features
    per_target = max(states, features) * (terms.horizon or 1)
    shared = terms.kind != "policy" and len(np.unique(terms.owner[terms.terms])) == 1
    if shared:
        most = _power_of_two(BATCH_ENTRIES / (size * per_target))
    else:
        most = _power_of_two(PASS_ENTRIES / (features + sum(leaf.size for leaf in jax.tree.leaves(policy))))
    # Few distinct lengths mean few compiled programs.
    padded = len(terms) + -len(terms) % (4 if len(terms) <= 16 else 64)
    length = min(most, padded, 1024)
    side = states if engine.source.features is None else min(states, features)
    per_policy = max(states * side * (engine.model.dynamics is not None), per_target)
    affordable = 1 if shared else _power_of_two(BATCH_ENTRIES / (size * per_policy))
    at_once = length if length <= affordable else math.gcd(length, affordable)
    margins: Any = engine.estimator.summary if _margin_entries(engine) else None
    if isinstance(margins, Grid):
        margins = margin_law(margins)
    # The options that speed up sums on a grid slow down the scatters of clusters.
    refit: Any = refitted_terms if engine.num_clusters else programs(False).refitted_terms
    for first in range(0, len(terms), length):
        rows = np.minimum(np.arange(first, first + length), len(terms) - 1)
        batch = terms.batch(rows[:1] if shared else rows)
        targets = terms.targets(terms.terms[rows, 0])[None] if shared else batch.targets
        policies, targets = jax.device_put((jax.tree.map(lambda x: x[:, 0], batch.policies), targets))
        setting: dict[str, Any] = {"discount": terms.discount, "horizon": terms.horizon}
        yield (
            slice(first, first + length),
            partial(
                refit,
                engine.estimator,
                margins,
                key,
                policies=policies,
                targets=targets,
                batch_size=at_once,
                **setting,
            ),
        )


def _linearised(engine: Engine, terms: Quantities, key: Any, size: int) -> Iterator[Pass]:
    summary = engine.estimator.summary
    length = max(PASS_ENTRIES // (summary.num_clusters or 2 * summary.count.size), 1)
    for first in range(0, len(terms), length):
        rows = slice(first, first + length)
        scores = jax.device_put(engine.read_influences(terms.select(rows)))
        yield rows, partial(linearised_errors, summary, key, scores=scores)


def _run(
    engine: Engine, passes: Iterator[Pass], draws: NDArray[np.float64], size: int
) -> NDArray[np.float64]:
    from tqdm import tqdm

    shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(desc="Bootstrap", total=draws.size, bar_format=shape, delay=3, leave=False) as progress:
        for columns, replicate in passes:
            for first in range(0, len(draws), size):
                block = draws[first : first + size, columns]
                drawn = engine.fetch(replicate(engine.shard(np.arange(first, first + size))))
                block[:] = drawn.reshape(size, -1)[: len(block), : block.shape[1]]
                progress.update(block.size)
    return draws
