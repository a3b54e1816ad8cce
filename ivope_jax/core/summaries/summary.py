"""What the estimators may ask of summarised logs, however these are laid out.

A *cell* holds rows that differ only in their reward. A *group* holds cells that differ only in their next
state; a layout may also make each cell its own group. Arrays over groups broadcast against arrays over cells.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

from jax import Array
from jaxtyping import Float, Int

from ..absorption.absorbed import Absorbed
from ..instruments.contract import Instrument
from ..numerics.arithmetic import divide, matmul, safe_sqrt, segment_sum
from ..numerics.backend import vmap, xp
from ..numerics.matrices import SparseRows, one_hot_rows
from ..numerics.records import record, static
from .dynamics import Dynamics
from .two_way import TwoWay, with_eigenvalue_floor
from .weights import Weights


@record
class Summary(ABC):
    """Logs reduced to all that estimates and their variances depend on. An opaque pytree.

    It comes from `summarize`, `summarize_rows` or `merge`. Its fields and methods are not public.
    """

    # What a cluster still weighs in a bootstrap replicate that did not draw it.
    undrawn_weight: ClassVar[float] = 0.0

    # For each cell: its rows, the sum of their rewards, and the sum of the rewards' squared deviations. With
    # `weights`, each row counts in all three by its weight.
    count: Array
    total: Array
    ssd: Array
    instrument: Instrument
    cluster: Int[Array, " cells"] | None = None
    num_clusters: int = static(default=0)
    ways: TwoWay | None = None
    weights: Weights | None = None
    absorbed: Absorbed | None = None
    has_next: bool = static(default=True)
    # If given, each cell's weight in the fit of the transitions: 0 for those that count for rewards alone.
    followed: Array | None = None

    def __init_subclass__(cls) -> None:
        # A dataclass would otherwise write its own, which prints every array.
        cls.__repr__ = Summary.__repr__  # type: ignore[method-assign]

    def __repr__(self) -> str:
        if not hasattr(self.count, "shape"):  # JAX also builds pytrees of axes and other placeholders.
            return "Summary(...)"
        clusters = f", up to {self.num_clusters} clusters" if self.cluster is not None else ""
        clusters += " crossed in two ways" * (self.ways is not None) + ", weighted" * (
            self.weights is not None
        )
        sizes = f"{self.extent}, {self.instrument.width} instrument columns{clusters}"
        return f"Summary({sizes}, {self.count.dtype})"

    @property
    def extent(self) -> str:
        """Its size in words."""
        return f"{self.count.shape[-1]} rows"

    @property
    def num_rows(self) -> Array:
        return self.count.sum()

    @property
    def moments(self) -> tuple[Array, Array, Array]:
        return self.count, self.total, self.ssd

    @property
    def mean(self) -> Array:
        return divide(self.total, self.count)

    @property
    def group_count(self) -> Array:
        return self.by_group(self.count)

    @property
    def num_groups(self) -> int:
        return self.count.size

    @property
    def row_weight(self) -> Any:
        """The sampling weight of each cell's typical row. Weighted cells are their own groups."""
        return 1.0 if self.weights is None else self.weights.typical

    @property
    def effective_rows(self) -> Array:
        """How many rows of equal weight each cell is worth, (Σw)² / Σw²."""
        return self.count if self.weights is None else self.count / self.row_weight

    @property
    def logged_rows(self) -> Array:
        """How many rows each cell holds, whatever they weigh. Failing that, how many they are worth."""
        if self.weights is None or self.weights.rows is None:
            return self.effective_rows
        return self.count * self.weights.rows

    @property
    def squared(self) -> Self:
        """The same rows under the squares of their weights."""
        if self.weights is None:
            return self
        count, total, ssd = self.weights.squared(self.count, self.total)
        instrument = self.instrument.with_gram(None)
        return replace(self, count=count, total=total, ssd=ssd, weights=None, instrument=instrument)

    @property
    def discrete(self) -> bool:
        """Whether this is the paper's case: finitely many states, actions and instrument levels."""
        return False

    @property
    def cluster_rows(self) -> Float[Array, " clusters"]:
        return self.by_cluster(self.count)

    @property
    def clusters_in_use(self) -> Array:
        """Of two ways, the number in that which has fewer. Rows that are fitted exactly do not count."""
        crossed = self.by_cluster(self.count * ~self.absorbed.exact) if self.absorbed else self.cluster_rows
        rows = [crossed] if self.ways is None else self.ways.totals(crossed)
        return xp.stack([(way > 0).sum() for way in rows]).min()

    @property
    def cluster_dummies(self) -> SparseRows:
        assert self.cluster is not None
        return one_hot_rows(self.cluster, self.num_clusters)

    def by_group(self, cells: Array) -> Array:
        return cells

    def by_level(self, cells: Array) -> Float[Array, " Z"]:
        """Return Ψᵀx."""
        return self.instrument.sums(self.by_group(cells))

    def by_cluster(self, cells: Array) -> Float[Array, " clusters"]:
        assert self.cluster is not None
        return segment_sum(cells, self.cluster, self.num_clusters)

    def clustered_by(self, cluster: Array, num_clusters: int) -> Self:
        return replace(self, cluster=cluster, num_clusters=num_clusters, ways=None)

    def each_way(self) -> list[Self]:
        """Return the logs as clustered in each way alone."""
        if self.ways is None:
            return [self]
        pairs = zip(self.ways.codes, self.ways.sizes, strict=True)
        return [self.clustered_by(codes[self.cluster], size) for codes, size in pairs]

    def signed_ways(self) -> list[tuple[int, Self]]:
        """Return one-way logs, whose pairs of rows within clusters add up with these signs to its own."""
        crossed = [] if self.ways is None else [(-1, replace(self, ways=None))]
        return [(1, way) for way in self.each_way()] + crossed

    def over_pairs(self, function: Callable[[Self], Array]) -> Array:
        """Return the covariance of some moments under test, given it for one-way logs."""
        first, *others = (function(way) for _, way in self.signed_ways())
        return with_eigenvalue_floor(first + others[0], others[1]) if others else first

    def residuals(self, weights: Array, fitted: Array, next_values: Array) -> Array:
        """Return Σ weight × (r + V(s') − fitted) at each cell's mean reward, over the terms on axis 0."""
        return (weights * (self.mean[None] + vmap(self.at_next)(next_values) - fitted)).sum(axis=0)

    def variance(self, scores: Array) -> Array:
        """Return the variance that some scores give."""
        return (scores**2).sum() if self.ways is None else self.ways.squares(scores)[0]

    def products(self, scores: Float[Array, "P units"]) -> Float[Array, "P P"]:
        """Return the covariance that several sets of scores give."""
        return matmul(scores, scores.T) if self.ways is None else self.ways.covariance(scores)

    def shifted(self, offset: Array, slope: Any) -> Array:
        """Return offset + slope × (r − mean) at each cell's mean reward under `squared`."""
        return offset if self.weights is None else offset + slope * self.weights.shift

    def row_squares(self, offset: Array, slope: Any = 1.0) -> Array:
        """Add up the squares of w × (offset + slope × (r − mean)) over each cell's rows."""
        return self.squared.count * self.shifted(offset, slope) ** 2 + self.squared.ssd * slope**2

    def next_sums(self, next_values: Array) -> Array:
        """Add up V(s') over the rows of each group."""
        return self.count * self.at_next(next_values)

    def outcome_sums(self, next_values: Array) -> Array:
        """Add up r + V(s') over the rows of each group."""
        return self.by_group(self.total) + self.next_sums(next_values)

    def rescaled(self, factor: Array) -> Self:
        """Count the rows of each group so many times."""
        count, total, ssd = (moment * factor for moment in self.moments)
        return replace(self, count=count, total=total, ssd=ssd, instrument=self.instrument.with_gram(None))

    def reweighted(self, factor: Array) -> Self:
        """Multiply the weights of each cell's rows, which unlike `rescaled` leaves their number as it is."""
        own = self.weights or Weights(
            typical=xp.ones_like(factor),
            shift=0 * factor,
            spread=divide(self.ssd, self.count),
            unit=xp.ones(()),
        )
        weights = replace(
            own, typical=own.typical * xp.where(factor > 0, factor, 1), spread=own.spread * factor, rows=None
        )
        return replace(self.rescaled(factor), weights=weights)

    def with_gram(self) -> Self:
        """Return the same logs, in which the instrument's Gram matrix is inverted once and for all."""
        return replace(self, instrument=self.instrument.with_gram(self.instrument.gram(self.group_count)))

    def perturbed(self, factor: Array, deviations: Array) -> Self:
        """Count each cell's rows `factor` times, and move its rewards by so many standard deviations."""
        scaled, change = self.rescaled(factor), safe_sqrt(self.squared.ssd) * deviations
        if self.weights is not None:  # It is mostly the heavy rows that come and go.
            change = change + (scaled.count - self.count) * self.weights.shift
        return replace(scaled, total=scaled.total + change)

    @abstractmethod
    def at_next(self, next_values: Array) -> Array:
        """Return V(s') for each cell, which is zero after an ending."""

    @abstractmethod
    def dynamics(self, coefficients: Float[Array, "B L k"]) -> Dynamics:
        """Return the sum over the rows of ζ onehot(s')ᵀ, for ζ = Ψ coefficients."""


def pool(summaries: tuple[Array, Array, Array], add: Any, spread: Any) -> tuple[Array, Array, Array]:
    """Pool the cells' (count, total, ssd), given how to `add` cells up and `spread` pools back out."""
    count, total, ssd = summaries
    pooled_count, pooled_total = add(count), add(total)
    deviation = divide(total, count) - spread(divide(pooled_total, pooled_count))
    return pooled_count, pooled_total, add(ssd + count * xp.square(deviation))
