"""Estimates of too many terms to hold their scores. Every question goes through them again, in batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..core.methods.estimator import Estimator
from ..core.model import Model
from ..core.statistics.assessment import Assessment, assess, read_influences
from ..core.statistics.level_forms import assess_by_level, scores_by_level
from ..core.uncertainty.batches import affordable_lanes
from ..core.uncertainty.influence import Influence, scores
from ..core.uncertainty.linearisation import FEW_TERMS, by_level
from ..core.uncertainty.starts import StartError, start_scores
from ..core.values.identification import FullSupport
from . import programs
from .engine import IN_FLIGHT, Engine
from .quantities import Quantities


def assess_in_batches(engine: Engine, quantities: Quantities, by_cell: bool = False) -> Assessment:
    """Unless it is `by_cell`, the rows' concentration may come as bounds."""
    estimator, model = _fitted(engine, quantities)
    if not by_cell and by_level(estimator, quantities.terms.size):
        return _in_lanes(engine, assess_by_level, quantities, estimator, model, *engine.level_tables)
    arrays = estimator, model, engine.place(engine.leverage)
    if not estimator.features.iterates or len(quantities) <= FEW_TERMS:
        return engine.map(assess, quantities, *arrays)
    # Rows that iteration leaves with no value are solved directly.
    found = engine.map(assess, quantities, *arrays, iterate=True)
    if len(failed := np.flatnonzero(np.isnan(found.value))):
        again = engine.map(assess, quantities.select(failed), *arrays)
        for leaf, redone in zip(jax.tree.leaves(found), jax.tree.leaves(again), strict=True):
            leaf[failed] = redone
    return found


def influences_in_batches(
    engine: Engine, quantities: Quantities, read: Callable[[Influence], Array] = scores
) -> NDArray[np.float64]:
    """Apply `read`, a module-level core function, to each row's influence function."""
    estimator, model = _fitted(engine, replace(quantities, logged_starts=None))
    if read is scores and engine.num_clusters and by_level(estimator, quantities.terms.size):
        return _in_lanes(engine, scores_by_level, quantities, estimator, model, engine.level_tables[0])
    return engine.map(read_influences, quantities, estimator, model, read=read)


def start_scores_in_batches(engine: Engine, quantities: Quantities) -> NDArray[np.float64]:
    estimator, model = _fitted(engine, quantities)
    return engine.map(start_scores, quantities, estimator.starts, estimator.summary, model)


def scores_in_batches(engine: Engine, quantities: Quantities) -> NDArray[np.float64]:
    """Return those of the fit and of any start together."""
    of_fit, starts = influences_in_batches(engine, quantities), quantities.logged_starts
    if starts is None:
        return of_fit
    return np.asarray(
        programs.on_host(StartError.joined, starts, start_scores_in_batches(engine, quantities), of_fit)
    )


def _fitted(engine: Engine, quantities: Quantities) -> tuple[Estimator, Model]:
    model = engine.compiled_model  # This comes first, and spares the host a fit of its own.
    estimator = engine.factored(quantities.discount, quantities.horizon)
    model = replace(model, support=FullSupport()) if estimator.complete else model
    return replace(estimator, starts=engine.place(quantities.logged_starts)), model


def _in_lanes(engine: Engine, function: Callable[..., Any], quantities: Quantities, *arrays: object) -> Any:
    lanes = affordable_lanes(engine.source, engine.loop(quantities.horizon, quantities.terms.size))
    # Several batches to a launch, but launches enough for the threads, and few sizes to compile.
    size = lanes * 4 ** int(np.clip(np.log2(len(quantities) / (IN_FLIGHT * lanes)) // 2, 0, 3))
    if engine.mesh:
        size = lanes = lanes * engine.num_devices
    return engine.map(function, quantities, *arrays, size=size, lanes=lanes)
