"""One estimator on one set of logs: its fit, and batches of quantities in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from numpy.typing import NDArray

from ..core.instruments.contract import Gram
from ..core.methods.contract import Method
from ..core.methods.estimator import Estimator
from ..core.model import Model
from ..core.numerics.strips import StripShape
from ..core.statistics.level_forms import LevelForms, tables_and_forms
from ..core.statistics.leverage import Leverage
from ..core.summaries.summary import Summary
from ..core.uncertainty.batches import affordable_terms, solve_entries
from ..core.uncertainty.by_level import LevelTables
from ..core.uncertainty.linearisation import FEW_TERMS
from ..core.uncertainty.margin_samplers import fastest_sampler
from ..core.uncertainty.resampling import Resampled, Sampler
from ..core.values.horizon import Horizon
from ..core.values.quantity import Quantity
from ..errors import InputError
from . import programs, threads
from .progress import progress
from .quantities import Quantities

# Up to these sizes, NumPy judges the logs before a program for that would have compiled.
MOST_HOST_CELLS, MOST_HOST_STEPS = 2**21, 128
# A horizon's loop keeps a vector of states and about four of features for every step: 8 GB at most.
MOST_HORIZON_ENTRIES = 2**30
# In multiplications: under a second's work, and the overhead of any step.
MOST_PADDED_WORK = 2**28
LEAST_STEP_WORK = 2**8
# Batches under way at once. One rarely keeps a device busy, and each adds its own memory.
IN_FLIGHT = 4
# With so few features, the threads of a BLAS gain nothing, and then spin beside the next program.
NARROW = 256


def _fit(estimator: Estimator) -> Model:
    nothing: Any = None
    return replace(estimator.fit(estimator.summary), features=nothing)  # Returning them would copy them.


def _gram(summary: Summary) -> Gram | None:
    return summary.instrument.gram(summary.group_count)


@dataclass(frozen=True, eq=False)
class Engine:
    """`estimator`, `model` and `leverage` may live on the device, and are for `judge`, `run` and `map`.

    Attributes:
        source: The estimator with NumPy leaves.
        num_clusters: The number of clusters in use, or None for independent rows. Of two ways it is that in
            the way which has fewer, and so no bound on the summary's codes.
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

    def place(self, tree: Any, *axes: Any) -> Any:
        return programs.to_device(tree, None if self.mesh is None else NamedSharding(self.mesh, jax.P(*axes)))

    def shard(self, batch: Any) -> Any:
        """Split the leading axis, a multiple of `num_devices`, over the mesh."""
        return batch if self.mesh is None else self.place(batch, *self.mesh.axis_names)

    def fetch(self, results: Any) -> Any:
        """Bring results to the host, from other processes too."""
        return jax.device_get(results if self.mesh is None else self.place(results))

    def overlapped(self, work: Callable[[Any], Any], batches: Sequence[Any], size: int) -> Iterator[Any]:
        """A mesh's devices must get their work in one order, and a batch of one may fill the memory alone."""
        alone = size == 1 and not (self.on_host and self.source.features.finite)
        return threads.overlapped(work, batches, 1 if self.mesh or alone else min(IN_FLIGHT, 2 * size))

    def run(self, function: Callable[..., Any], *arrays: Any, solves: int = 1, **options: Any) -> Any:
        """Run a core function as `programs.launch` does, and return NumPy.

        `solves` is about how many Bellman equations the whole job solves.
        """
        if options.get("horizon"):
            options["horizon"] = self.loop(options["horizon"], solves)
        with progress("Working"):
            return self.fetch(programs.launch(function, *arrays, **options))

    def judge(self, function: Callable[..., object], *arrays: object, **static: Any) -> Any:
        """Run a core function that takes no derivative: in NumPy, unless the logs repay compiling it."""
        if not self.on_host or (static.get("horizon") or 0) > MOST_HOST_STEPS:
            return self.run(function, *arrays, **static)
        if "horizon" in static:
            static["horizon"] = Horizon.exact(static["horizon"])
        with progress("Working"), threads.one_blas_thread(self._narrow):
            return programs.on_host(function, *arrays, **static)

    @property
    def on_host(self) -> bool:
        """Whether the logs are small enough to be judged in NumPy."""
        return self.source.summary.count.size <= MOST_HOST_CELLS

    @property
    def _narrow(self) -> bool:
        return self.source.summary.discrete and self.source.features.width <= NARROW

    def _keep(self, function: Callable[..., Any], *arrays: Any, **options: Any) -> Any:
        """Do work that no policy enters into, and leave its results on the device."""
        with progress("Fitting"), threads.one_blas_thread(self._narrow):
            return jax.block_until_ready(programs.launch(function, *arrays, **options))

    def loop(self, horizon: int | None, solves: int) -> Horizon | None:
        """Pad a horizon to a shared length, unless its idle steps would cost more than compiling."""
        if horizon is None:
            return None
        features, padded = self.source.features, Horizon.padded(horizon)
        step = max(features.policy_shape[0] * features.width, LEAST_STEP_WORK)
        return padded if step * padded.room * solves <= MOST_PADDED_WORK else Horizon.exact(horizon)

    def steps_held(self, horizon: int | None) -> int:
        """Return the most steps, idle ones included, whose vectors are held at once."""
        return loop.room if (loop := self.loop(horizon, 1)) else 1

    def require_short_enough(self, horizon: int | None) -> None:
        """Refuse a horizon whose steps would not fit in memory."""
        features = self.source.features
        longest = max(MOST_HORIZON_ENTRIES // (features.policy_shape[0] + 4 * features.width), 1)
        if horizon and horizon > longest and self.source.summary.has_next:
            raise InputError(
                f"horizon={horizon:,} needs too much memory with this many features and states (or rows, in "
                f"a formula fit), which allow {longest:,} steps. Shorten it or, if the discount makes later "
                "steps negligible, leave it out."
            )

    def fitted_by(self, method: Method, found: object = None, leverage: Leverage | None = None) -> "Engine":
        """Return the engine for the same logs under another method, given what choosing that has found."""
        engine = replace(self, source=replace(self.source, method=method))
        # Cached values, unlike fields, do not pass to the engines of altered logs.
        if found is not None:
            vars(engine).update(_found=found, estimator=replace(self.estimator, method=method))
        if leverage is not None:
            vars(engine).update(leverage=leverage)
        return engine

    @cached_property
    def _found(self) -> object:
        return None

    @cached_property
    def estimator(self) -> Estimator:
        summary = self.source.summary
        gram = self.judge(_gram, summary) if self.on_host and not summary.discrete else None
        summary = replace(summary, instrument=summary.instrument.with_gram(gram))
        return self.place(replace(self.source, summary=summary))

    @cached_property
    def with_factors(self) -> Estimator:
        """The estimator with the method's ranks and inverses for these very counts, if it has any."""
        factors = self.judge(Estimator.find_factors, self.estimator, self._found)
        return replace(self.estimator, factors=self.place(factors))

    @property
    def _factored(self) -> Estimator:
        """Large logs leave them to the compiled fit, unless some of the work is done."""
        return self.with_factors if self.on_host or self._found is not None else self.estimator

    @property
    def _fits_on_host(self) -> bool:
        return self.on_host and self.with_factors.factors is not None

    def factored(self, discount: float, horizon: int | None) -> Estimator:
        """Return the estimator for these very counts, with all that the host can invert or judge for it."""
        finite = discount < 1 or horizon is not None
        return replace(self._factored, complete=finite and self._identifies_all)

    @cached_property
    def _identifies_all(self) -> bool:
        return self._fits_on_host and bool(programs.on_host(Model.identifies_all, self.model))

    @cached_property
    def compiled_model(self) -> Model:
        return replace(self._keep(_fit, self._factored), features=self.estimator.features)

    @cached_property
    def model(self) -> Model:
        """The fit that checks read. It is the compiled one, if that is at hand or NumPy cannot fit."""
        if "compiled_model" in vars(self) or not self._fits_on_host:
            return self.compiled_model
        return replace(self.judge(_fit, self._factored), features=self.estimator.features)

    @cached_property
    def leverage(self) -> Leverage:
        return self.judge(Leverage.of, self.estimator.summary, self.model)

    @cached_property
    def level_tables(self) -> tuple[LevelTables, LevelForms]:
        cells = self.source.summary
        shape = None if cells.cluster is None else StripShape.fitting(cells.cluster, cells.num_clusters)
        return self._keep(tables_and_forms, self.estimator, self.compiled_model, shape=shape)

    @cached_property
    def sampler(self) -> Sampler:
        """The fastest way to draw the bootstrap replicates that are fitted again."""
        kind, _ = fastest_sampler(self.source)
        if not kind.prepared:
            return kind.of(self.estimator)
        return self._keep(kind.of, self.estimator, **kind.options(self.source))

    def solve_entries(self, horizon: int | None) -> int:
        return solve_entries(self.source, self.loop(horizon, 1))

    def _batch_size(self, quantities: Quantities, few: bool) -> int:
        """Choose among a few sizes, so that few programs are compiled."""
        terms = affordable_terms(self.source, self.model, self.loop(quantities.horizon, 1))
        count = len(quantities)
        few |= count <= FEW_TERMS
        # Learned features are so wide that the policies which pad a batch would be much of the work.
        wanted = (2 if self.source.features.covering else 4) if few else 64 if count <= 512 else count
        most = max(min(terms // quantities.terms.shape[1], wanted), 1)
        if self.source.features.iterates and not few:  # Padding would cost more than compiling.
            return self.num_devices * -(-count // -(-count // most))
        return self.num_devices * 2 ** (most.bit_length() - 1)

    def map(
        self,
        function: Callable[..., Any],
        quantities: Quantities,
        *arrays: Any,
        size: int | None = None,
        then: Callable[[Quantity, Any], Any] | None = None,
        **options: Any,
    ) -> Any:
        """Join the results of `function(*arrays, batch, discount, horizon)` over all the quantities.

        `then` reduces each batch's results on the host, which keeps the batches small.
        """
        count = len(quantities)
        size = size or self._batch_size(quantities, few=then is not None)
        loop = self.loop(quantities.horizon, quantities.terms.size)

        def run(first: int) -> Any:
            batch = quantities.batch(np.minimum(np.arange(first, first + size), count - 1))
            given = self.shard(batch if then is None else replace(batch, start_policies=None))
            found = self.fetch(
                programs.launch(function, *arrays, given, quantities.discount, horizon=loop, **options)
            )
            if then is None:
                return found
            return then(*jax.tree.map(lambda leaf: leaf[: count - first], (batch, found)))

        firsts, results = range(0, count, size), []
        with progress("Evaluating", len(firsts)) as bar:
            for result in self.overlapped(run, firsts, size):
                results.append(result)
                bar.update()
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)

    def starting(self, quantities: Quantities) -> Estimator:
        """Return the estimator with the rows that the quantities' start was counted from."""
        return replace(self.estimator, starts=self.place(quantities.logged_starts))

    def refits(self, quantities: Quantities) -> bool:
        """Say whether bootstrap replicates are fitted again, or else perturb the influence values."""
        if quantities.from_logged is not None or self.source.summary.absorbed:
            return False  # A replicate that kept the policies, or the projections, would be no refit.
        return self.source.method.resampled_by_refitting

    def draws_margins(self, quantities: Quantities) -> bool:
        """Say whether replicates need only the logs' margins, which are far fewer than the cells."""
        return quantities.from_logged is None and fastest_sampler(self.source)[0] is not Resampled

    def net_of(self, coefficients: NDArray[np.float64]) -> "Engine":
        """Return the engine for the same logs, with φᵀ coefficients taken from every reward."""
        features, summary = self.source.features, self.source.summary
        total, absorbed = self.judge(type(features).net_rewards, features, summary, coefficients)
        return replace(
            self, source=replace(self.source, summary=replace(summary, total=total, absorbed=absorbed))
        )

    def with_rewards(self, summary: Summary) -> "Engine":
        """Return the engine for the same cells with other rewards. It shares what is known of stage one."""
        engine, known = replace(self, source=replace(self.source, summary=summary)), vars(self)
        if "estimator" in known:
            placed = self.place(replace(summary, instrument=self.estimator.summary.instrument))
            vars(engine).update(estimator=replace(self.estimator, summary=placed))
        if "with_factors" in known and self.source.method.follows_theorem:
            vars(engine).update(with_factors=replace(engine.estimator, factors=self.with_factors.factors))
        if self._found is not None or self.source.method.follows_theorem:
            vars(engine).update({name: known[name] for name in ("_found", "leverage") if name in known})
        return engine

    @property
    def score_entries(self) -> int:
        """The length of one quantity's `scores`."""
        return self.source.summary.num_clusters or 2 * self.source.summary.count.size
