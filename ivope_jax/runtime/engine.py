"""One estimator on one set of logs: its fit, and batches of quantities in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ..core.methods.estimator import Estimator
from ..core.model import Model
from ..core.statistics.assessment import Assessment, assess, prepare, read_influences
from ..core.statistics.leverage import Leverage
from ..core.summaries.grouped import Grouped
from ..core.summaries.summary import Summary
from ..core.uncertainty.grid_covariance import covariance_factors, grid_factor_length
from ..core.uncertainty.influence import Influence, scores
from ..core.uncertainty.starts import start_scores
from ..core.values.horizon import Horizon
from ..errors import InputError
from . import programs
from .programs import Tuning
from .progress import progress
from .quantities import Quantities

# Entries in the largest array of one batch, and in one block of the covariance's factors.
BATCH_ENTRIES = 2**22
BLOCK_ENTRIES = 2**27
# A job is tiny if no array of its fit is larger, and it has a few quantities at most.
TINY_ENTRIES = 2**12
FEW_QUANTITIES = 16
# A horizon's loop keeps a vector of states and about four of features for every step: 8 GB at most.
MOST_HORIZON_ENTRIES = 2**30
# In multiplications: under a second's work, and the overhead of any step.
MOST_PADDED_WORK = 2**28
LEAST_STEP_WORK = 2**8
# The covariance of this many rows takes 2 GB.
MOST_JOINT_ROWS = 2**14


def _prepare(estimator: Estimator) -> tuple[Any, Leverage]:
    model, leverage = prepare(estimator)
    nothing: Any = None
    return replace(model, features=nothing), leverage  # Returning the features would copy them.


@dataclass(frozen=True, eq=False)
class Engine:
    """`estimator`, `model` and `leverage` live on the device, and are for passing to `run` and `map`.

    Attributes:
        source: The estimator with NumPy leaves.
        num_clusters: The number of clusters in use, or None for independent rows.
        mesh: Devices along one axis, over which batches are split.
    """

    source: Estimator
    num_clusters: int | None
    mesh: Mesh | None = None

    def __post_init__(self) -> None:
        self.source.require_applicable()

    def __reduce__(self) -> tuple[Any, ...]:
        # Cached device arrays would come back from a pickle as float32.
        return Engine, (self.source, self.num_clusters)

    @property
    def num_devices(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    def _place(self, tree: Any, *axes: Any) -> Any:
        return programs.to_device(tree, None if self.mesh is None else NamedSharding(self.mesh, jax.P(*axes)))

    def shard(self, batch: Any) -> Any:
        """Split the leading axis, a multiple of `num_devices`, over the mesh."""
        return batch if self.mesh is None else self._place(batch, *self.mesh.axis_names)

    def fetch(self, results: Any) -> Any:
        """Bring results to the host, from other processes too."""
        return jax.device_get(results if self.mesh is None else self._place(results))

    def run(self, function: Callable[..., Any], *arrays: Any, solves: int = 1, **options: Any) -> Any:
        """Run a core function as `programs.launch` does, and return NumPy.

        With a `horizon`, `solves` is about how many Bellman equations the whole job solves.
        """
        if options.get("horizon"):
            options["horizon"] = self._loop(options["horizon"], solves)
        return self.fetch(programs.launch(function, *arrays, **options))

    def _loop(self, horizon: int | None, solves: int) -> Horizon | None:
        """Pad a horizon to a shared length, unless its idle steps would cost more than compiling."""
        if horizon is None:
            return None
        features, padded = self.source.features, Horizon.padded(horizon)
        step = max(features.policy_shape[0] * features.width, LEAST_STEP_WORK)
        return padded if step * padded.room * solves <= MOST_PADDED_WORK else Horizon.exact(horizon)

    def steps_held(self, horizon: int | None) -> int:
        """Return the most steps, idle ones included, whose vectors are held at once."""
        return loop.room if (loop := self._loop(horizon, 1)) else 1

    def require_room(self, horizon: int | None) -> None:
        """Refuse a horizon whose steps would not fit in memory."""
        features = self.source.features
        longest = max(MOST_HORIZON_ENTRIES // (features.policy_shape[0] + 4 * features.width), 1)
        if horizon and horizon > longest and self.source.summary.has_next:
            raise InputError(
                f"horizon={horizon:,} needs too much memory with this many features and states (or rows, in "
                f"a formula fit), which allow {longest:,} steps. Shorten it or, if the discount makes later "
                "steps negligible, leave it out."
            )

    def tuning(self, quantities: int = 0) -> Tuning:
        """Choose the compiler options for a program on these logs and so many quantities."""
        small = max(leaf.size for leaf in jax.tree.leaves(self.source)) <= TINY_ENTRIES
        return "tiny" if small and quantities <= FEW_QUANTITIES else "tuned"

    @cached_property
    def estimator(self) -> Estimator:
        return self._place(self.source)

    @cached_property
    def _by_groups(self) -> Estimator:
        """The estimator in the form that serves single values by Theorem 4.2 fastest, and nothing else."""
        if self.source.follows_theorem(None) and Grouped.suits(self.source.summary):
            return replace(self.estimator, summary=programs.launch(Grouped.of, self.estimator.summary))
        return self.estimator

    @cached_property
    def _prepared(self) -> tuple[Model, Leverage]:
        model, leverage = programs.launch(_prepare, self._by_groups, tuning=self.tuning())
        return replace(model, features=self.estimator.features), leverage

    @property
    def model(self) -> Model:
        return self._prepared[0]

    @cached_property
    def leverage(self) -> Leverage:
        if self._by_groups is self.estimator:
            return self._prepared[1]
        return programs.launch(Leverage.of, self.estimator.summary, self.model, tuning=self.tuning())

    def solve_entries(self, horizon: int | None) -> int:
        """Return the size of the largest array in one policy's Bellman equation."""
        states, width = self.source.features.policy_shape[0], self.source.features.width
        steps = self.steps_held(horizon)
        return max(self.source.summary.has_next * states * min(states, width), steps * max(states, width))

    def _batch_size(self, quantities: Quantities, by_cell: bool) -> int:
        """Choose among a few sizes, so that few programs are compiled."""
        source, cells = self.source, self.source.summary.count.size
        entries = [self.solve_entries(quantities.horizon)]
        if not source.summary.instrument.disjoint:  # The F of each estimate sums the basis by cluster.
            entries.append(source.summary.num_clusters * source.summary.instrument.width)
        if not source.follows_theorem(quantities.horizon):
            entries += [leaf.size for leaf in jax.tree.leaves(self.model.dynamics)]
            entries.append(source.method.workspace(source.summary, source.features))
        elif not by_cell and self.num_clusters is None:
            cells = self._by_groups.summary.variance_entries
        affordable = BATCH_ENTRIES // (max(cells, *entries) * quantities.terms.shape[1])
        wanted = 4 if len(quantities) <= FEW_QUANTITIES else 64 if len(quantities) <= 512 else 256
        return self.num_devices * next(
            size for size in (256, 64, 16, 4, 1) if size <= max(min(affordable, wanted), 1)
        )

    def map(
        self,
        function: Callable[..., Any],
        quantities: Quantities,
        *arrays: Any,
        by_cell: bool = True,
        **options: Any,
    ) -> Any:
        """Join the results of `function(*arrays, batch, discount, horizon)` over all the quantities.

        Unless it works `by_cell`, it is taken to need only the room of a single value's variance.
        """
        size, count = self._batch_size(quantities, by_cell), len(quantities)
        results: list[Any] = []
        loop = self._loop(quantities.horizon, quantities.terms.size)
        for first in progress("Evaluating", items=range(0, count, size)):
            batch = self.shard(quantities.batch(np.minimum(np.arange(first, first + size), count - 1)))
            results.append(
                programs.launch(function, *arrays, batch, quantities.discount, horizon=loop, **options)
            )
            # Prepare one batch while the last one runs, but never queue up more.
            jax.block_until_ready(results[-2:-1])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *self.fetch(results))

    def starting(self, quantities: Quantities) -> Estimator:
        """Return the estimator with the rows that the quantities' start was counted from."""
        return replace(self.estimator, starts=self._place(quantities.logged_starts))

    def assess(self, quantities: Quantities) -> Assessment:
        several = quantities.terms.shape[1] > 1
        by_cell = several or quantities.horizon is not None or quantities.from_logged is not None
        estimator, leverage = (
            (self.estimator, self.leverage) if by_cell else (self._by_groups, self._prepared[1])
        )
        estimator = replace(estimator, starts=self._place(quantities.logged_starts))
        tuning = self.tuning(len(quantities))
        return self.map(assess, quantities, estimator, self.model, leverage, by_cell=by_cell, tuning=tuning)

    def read_influences(self, quantities: Quantities, read: Callable[[Influence], Any] = scores) -> Any:
        """Apply `read`, a module-level core function, to each quantity's influence function."""
        tuning = self.tuning(len(quantities))
        return self.map(read_influences, quantities, self.estimator, self.model, read=read, tuning=tuning)

    def start_scores(self, quantities: Quantities) -> NDArray[np.float64]:
        """Return the scores of quantities whose start was counted from the logs."""
        starts, tuning = self._place(quantities.logged_starts), self.tuning(len(quantities))
        return self.map(start_scores, quantities, starts, self.model, tuning=tuning)

    def refits(self, quantities: Quantities) -> bool:
        """Say whether bootstrap replicates are fitted again, or else perturb the influence values."""
        return self.source.method.resampled_by_refitting and quantities.from_logged is None

    def net_of(self, coefficients: NDArray[np.float64]) -> "Engine":
        """Return the engine for the same logs, with φᵀ coefficients taken from every reward."""
        total = self.run(Summary.less, self.estimator.summary, self.estimator.features, coefficients)
        return replace(self, source=replace(self.source, summary=replace(self.source.summary, total=total)))

    @property
    def score_entries(self) -> int:
        """The length of one quantity's `scores`."""
        return self.source.summary.num_clusters or 2 * self.source.summary.count.size

    def covariance(self, quantities: Quantities) -> NDArray[np.float64]:
        """Return the symmetric part of L Rᵀ, for factors that are built a block of rows at a time."""
        if len(quantities) > MOST_JOINT_ROWS:
            raise InputError(
                f"cov(), best() and simultaneous bands compare every pair of rows, and take up to "
                f"{MOST_JOINT_ROWS:,}; this has {len(quantities):,}. Choose a shortlist on part of the "
                "logs (see iv.split), and evaluate it on the rest."
            )
        known, starts = quantities.from_logged is None, quantities.logged_starts
        on_grid = known and grid_factor_length(self.source, quantities.horizon)

        def of_fit(chosen: Quantities) -> tuple[NDArray[np.float64], ...]:
            if on_grid:
                return self.map(covariance_factors, chosen, self.estimator.summary, self.model, by_cell=False)
            return (self.read_influences(chosen),) * 2

        def factors(rows: slice) -> tuple[NDArray[np.float64], ...]:
            left, right = of_fit(chosen := quantities.select(rows))
            if starts is None:
                return left, right
            added = self.start_scores(chosen)
            if not starts.shared:
                return np.hstack([left, added]), np.hstack([right, added])
            added[:, : starts.shared] += left
            return added, added

        entries = (4 * on_grid if on_grid else self.score_entries) + (starts.num_units if starts else 0)
        length = max(BLOCK_ENTRIES // entries, 1)
        blocks = [slice(first, first + length) for first in range(0, len(quantities), length)]
        matrix = np.empty((len(quantities), len(quantities)))
        for index, rows in enumerate(blocks):
            left, right = factors(rows)
            matrix[rows, rows] = left @ right.T
            for columns in blocks[:index]:
                other_left, other_right = factors(columns)
                matrix[rows, columns] = left @ other_right.T
                matrix[columns, rows] = matrix[rows, columns].T if left is right else other_left @ right.T
        return (matrix + matrix.T) / 2
