"""Runs the core's batch functions in float64 and bounded memory, and hands back NumPy."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ..core import theorem
from ..core.assessment import Assessment, Estimator, Quantity
from ..core.estimators import check
from ..core.grid import SMALL_GRID, Grid
from ..core.grouped import Grouped
from ..core.influences import Influence, scores
from ..core.jackknife import rows_dropped
from ..core.leverage import Leverage
from ..core.model import Model
from .programs import Programs, programs
from .quantities import Quantities

# Entries in the largest array of one batch, and in one block of the covariance's factor.
BATCH_ENTRIES = 2**22
BLOCK_ENTRIES = 2**27
# A job is tiny if no array of its fit is larger, and it has a few rows at most.
TINY_ENTRIES = 2**12
FEW_ROWS = 16

_group = jax.jit(Grouped.of)


@dataclass(frozen=True, eq=False)
class Engine:
    """One estimator on one set of logs.

    Float64 arrays decay when used outside `jax.enable_x64`, so `estimator`, `model` and `leverage` are for
    use inside it only.

    Attributes:
        source: The estimator with NumPy leaves.
        num_clusters: The number of clusters in use, or None for independent rows.
        mesh: Devices along one axis, over which batches are split.
    """

    source: Estimator
    num_clusters: int | None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        source = self.source
        check(source.summary, source.features, source.method, source.transitions)

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached device arrays would come back from a pickle as float32.
        return Engine, (self.source, self.num_clusters)

    @cached_property
    def unusable_rows(self) -> int:
        """The rows that the jackknife drops, since nothing else in their level predicts them."""
        if self.source.method != "jackknife":
            return 0
        with jax.enable_x64(True):
            return round(float(rows_dropped(self.estimator.summary, self.estimator.features)))

    @property
    def num_devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    def shard(self, batch: Any) -> Any:
        """Split the leading axis, a multiple of `num_devices`, over the mesh."""
        return (
            batch
            if self.mesh is None
            else jax.device_put(batch, NamedSharding(self.mesh, jax.P(*self.mesh.axis_names)))
        )

    def _programs(self, quantities: Quantities | None = None) -> Programs:
        small = max(leaf.size for leaf in jax.tree.leaves(self.source)) <= TINY_ENTRIES
        return programs(small and (quantities is None or len(quantities) <= FEW_ROWS))

    def _replicate(self, tree: Any) -> Any:
        return jax.device_put(tree, None if self.mesh is None else NamedSharding(self.mesh, jax.P()))

    def fetch(self, results: Any) -> Any:
        """Bring results to the host, from other processes too."""
        return jax.device_get(results if self.mesh is None else self._replicate(results))

    @cached_property
    def estimator(self) -> Estimator:
        with jax.enable_x64(True):
            return self._replicate(self.source)

    @cached_property
    def _by_groups(self) -> Estimator:
        """The estimator in the form that serves Theorem 4.2 fastest, and nothing else."""
        source = self.source
        if not (
            Grouped.suits(source.summary)
            and theorem.applies(source.summary, None, source.method, source.transitions)
        ):
            return self.estimator
        with jax.enable_x64(True):
            return replace(self.estimator, summary=_group(self.estimator.summary))

    @cached_property
    def _prepared(self) -> tuple[Model, Leverage]:
        with jax.enable_x64(True):
            model, leverage = self._programs().prepare(self._by_groups)
        return replace(model, features=self.estimator.features), leverage

    @property
    def model(self) -> Model:
        return self._prepared[0]

    @cached_property
    def leverage(self) -> Leverage:
        with jax.enable_x64(True):
            return (
                self._prepared
                if self._by_groups is self.estimator
                else self._programs().prepare(self.estimator)
            )[1]

    @property
    def num_features(self) -> int:
        return len(self.model.reward_coefficients)

    def batch_size(self, quantities: Quantities, by_cell: bool = True) -> int:
        """Choose among a few sizes, so that few programs are compiled."""
        summary, source = self.source.summary, self.source
        states = quantities.policies[0].shape[-2]
        side = states if source.features is None else min(states, self.num_features)
        entries = [summary.count.size, states * side * (self.model.dynamics is not None)]
        if not theorem.applies(summary, quantities.horizon, source.method, source.transitions):
            entries += [leaf.size for leaf in jax.tree.leaves(self.model.dynamics)]
            entries.append((quantities.horizon or 0) * max(states, self.num_features))
            if source.method == "efficient" and self.model.dynamics is not None:
                entries.append(self.num_features * max(self.num_features, getattr(summary, "num_levels", 0)))
            if source.method == "jackknife" and self.num_clusters:
                entries.append(summary.count.size * self.model.inverse.shape[1])
        elif not by_cell and isinstance(grid := self._by_groups.summary, Grid) and entries[0] > SMALL_GRID:
            entries[0] = (
                entries[0] // 2 if isinstance(grid, Grouped) else grid.num_levels * grid.pairs_per_level
            )
        affordable = BATCH_ENTRIES // (max(entries) * quantities.terms.shape[1])
        wanted = 4 if len(quantities) <= FEW_ROWS else 64 if len(quantities) <= 512 else 256
        return self.num_devices * next(
            size for size in (256, 64, 16, 4, 1) if size <= max(min(affordable, wanted), 1)
        )

    def map(self, function: Callable[[Quantity], Any], quantities: Quantities, by_cell: bool = True) -> Any:
        """Apply a batched core function to all the rows, and join its results."""
        size, count = self.batch_size(quantities, by_cell), len(quantities)
        results: list[Any] = []
        with jax.enable_x64(True):
            for first in range(0, count, size):
                rows = np.minimum(np.arange(first, first + size), count - 1)
                results.append(function(self.shard(quantities.batch(rows))))
                # Prepare one batch while the last one runs, but never queue up more.
                jax.block_until_ready(results[-2:-1])
            return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *self.fetch(results))

    def assess(self, quantities: Quantities) -> Assessment:
        by_cell = quantities.terms.shape[1] > 1 or quantities.horizon is not None
        estimator, leverage = (
            (self.estimator, self.leverage) if by_cell else (self._by_groups, self._prepared[1])
        )

        def run(batch: Quantity) -> Assessment:
            return self._programs(quantities).assess(
                estimator, self.model, leverage, batch, quantities.discount, quantities.horizon
            )

        return self.map(run, quantities, by_cell)

    def read_influences(self, quantities: Quantities, read: Callable[[Influence], Any] = scores) -> Any:
        """Apply `read`, a module-level core function, to each row's influence function."""

        def run(batch: Quantity) -> Any:
            return self._programs(quantities).read_influences(
                self.estimator, self.model, batch, quantities.discount, quantities.horizon, read
            )

        return self.map(run, quantities)

    def covariance(self, quantities: Quantities) -> NDArray[np.float64]:
        summary = self.source.summary
        length = max(BLOCK_ENTRIES // (summary.num_clusters or 2 * summary.count.size), 1)
        blocks = [slice(first, first + length) for first in range(0, len(quantities), length)]
        covariance = np.empty((len(quantities), len(quantities)))
        for index, rows in enumerate(blocks):
            left = self.read_influences(quantities.select(rows))
            covariance[rows, rows] = left @ left.T
            for columns in blocks[:index]:
                covariance[rows, columns] = left @ self.read_influences(quantities.select(columns)).T
                covariance[columns, rows] = covariance[rows, columns].T
        return covariance
