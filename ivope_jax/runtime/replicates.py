"""Runs bootstrap replicates for all the rows of an evaluation, in bounded memory."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.numerics.devices import widened
from ..core.uncertainty.batches import BATCH_ENTRIES
from ..core.uncertainty.margin_samplers import fastest_sampler
from ..core.uncertainty.resampling import BATCH_CELLS, linearised_errors, refitted_terms
from ..core.uncertainty.starts import start_errors
from . import programs
from .engine import Engine
from .progress import progress
from .quantities import Quantities
from .scores import read_influences, start_scores

# Entries in the policies, targets or scores of the rows that share one pass over the replicates.
PASS_ENTRIES = 2**25

# The columns that a pass fills, and its function from a batch of replicates' numbers to their draws.
Pass = tuple[slice, Callable[[Any], Any]]


def draw_replicates(
    engine: Engine, quantities: Quantities, value: NDArray[np.float64], replicates: int, seed: int
) -> NDArray[np.float64]:
    """Return the (replicates, P) draws. They are NaN where a replicate, or the estimate, has no answer."""
    # Each term is drawn once, so a contrast is exactly the difference of its rows.
    terms = quantities.by_term()
    solves = engine.refits(quantities) or engine.draws_margins(quantities)
    key = programs.launch(_key, np.int64(seed))
    size = _replicates_at_once(engine, fastest_sampler(engine.source)[1])
    passes = _refitting(engine, terms, key, size, replicates) if solves else _linearised(engine, terms, key)
    by_term = _run(engine, passes, np.empty((replicates, len(terms))), size)
    if terms.logged_starts is not None:
        by_term += _run(engine, _restarted(engine, terms, key), np.empty_like(by_term), size)
    return quantities.added(by_term.T).T + (0 * value if solves else value)


def _key(seed: Any) -> Any:
    return jax.random.key(seed, impl="threefry2x32")


def _power_of_two(most: float) -> int:
    return 2 ** int(np.log2(max(most, 1)))


def _replicates_at_once(engine: Engine, entries: int) -> int:
    model = engine.model
    affordable = widened(BATCH_CELLS) / max(
        entries, *(leaf.size for leaf in jax.tree.leaves((model.dynamics, model.inverse)))
    )
    return min(_power_of_two(affordable), widened(32)) * engine.num_devices


def _refitting(engine: Engine, terms: Quantities, key: Any, size: int, replicates: int) -> Iterator[Pass]:
    linearised = not engine.source.method.resampled_by_refitting
    estimator = engine.with_factors if linearised else engine.estimator
    policy, width = terms.policy(0), engine.source.features.width
    shared = terms.kind != "policy" and len(np.unique(terms.owner[terms.terms])) == 1
    if shared:
        most = widened(BATCH_ENTRIES) / (
            size * max(policy.shape[-2], width) * engine.steps_held(terms.horizon)
        )
    else:
        most = PASS_ENTRIES / (width + sum(leaf.size for leaf in jax.tree.leaves(policy)))
    # Few distinct lengths mean few compiled programs.
    length = min(_power_of_two(most), len(terms) + -len(terms) % (4 if len(terms) <= 16 else 64), 1024)
    affordable = (
        1 if shared else _power_of_two(widened(BATCH_ENTRIES) / (size * engine.solve_entries(terms.horizon)))
    )
    options: dict[str, Any] = {
        "horizon": terms.horizon,
        "linearised": linearised,
        "solves": replicates * len(terms),
        "batch_size": length if length <= affordable else math.gcd(length, affordable),
    }
    for first in range(0, len(terms), length):
        rows = np.minimum(np.arange(first, first + length), len(terms) - 1)
        batch = terms.batch(rows[:1] if shared else rows)
        targets = terms.targets(terms.terms[rows, 0])[None] if shared else batch.targets
        cases = programs.to_device((jax.tree.map(lambda x: x[:, 0], batch.policies), targets))
        arrays = (estimator, engine.sampler, key, *cases, terms.discount)
        yield slice(first, first + length), partial(engine.run, refitted_terms, *arrays, **options)


def _linearised(engine: Engine, terms: Quantities, key: Any) -> Iterator[Pass]:
    length = max(PASS_ENTRIES // engine.score_entries, 1)
    for first in range(0, len(terms), length):
        rows = slice(first, first + length)
        scores = programs.to_device(read_influences(engine, terms.select(rows)))
        yield rows, partial(engine.run, linearised_errors, engine.estimator.summary, key, scores)


def _restarted(engine: Engine, terms: Quantities, key: Any) -> Iterator[Pass]:
    """A value is linear in its start, so resampling that needs no refit."""
    assert terms.logged_starts is not None
    length, shared = max(PASS_ENTRIES // terms.logged_starts.num_units, 1), terms.logged_starts.shared
    for first in range(0, len(terms), length):
        rows = slice(first, first + length)
        scores = programs.to_device(start_scores(engine, terms.select(rows)))
        yield (
            rows,
            partial(engine.run, start_errors, engine.estimator.summary, key, scores, shared=shared),
        )


def _run(
    engine: Engine, passes: Iterator[Pass], draws: NDArray[np.float64], size: int
) -> NDArray[np.float64]:
    with progress("Bootstrap", draws.size) as bar:
        for columns, replicate in passes:
            firsts = range(0, len(draws), size)
            batches = [engine.shard(np.arange(first, first + size)) for first in firsts]
            for first, drawn in zip(firsts, engine.overlapped(replicate, batches, size), strict=True):
                block = draws[first : first + size, columns]
                block[:] = drawn.reshape(size, -1)[: len(block), : block.shape[1]]
                bar.update(block.size)
    return draws
