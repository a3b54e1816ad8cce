"""Logs grouped into cells, before anything is decided about censoring. Tallies can be merged."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ...core.summaries.weights import Weights
from ..rows.facts import Facts
from ..rows.history import History
from ..rows.outcomes import Outcomes
from ..rows.tails import Tails, sum_of_squares
from ..rows.weights import NEGLIGIBLE, heaviest_of
from ..tables.coding import Coded, align
from ..tables.columns import Floats
from ..tables.grouping import group, membership, pool
from ..tables.orders import Order
from ..tables.shapes import Sums, entries, pool_shapes
from .squared_weights import SquaredWeights


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """Distinct cells, in the order of their keys.

    Attributes:
        keys: Those of `Logs`, in which "next_state" has labels of its own and is blank in censored cells.
            There may also be a "cluster", a "second_cluster" and, where none can be followed, "cut_off".
        count: The rows in each cell.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        first: How many of them begin an episode. None without episodes.
        followable: The sum of their `chance_of_follow_up`, if there is one.
        squared: None without weights. With them, each row counts by its weight in the five above.
        shape: The higher moments of `tables/shapes.py`. None for clustered rows, which need none.
        basis: If the instrument is one, its rows, whose numbers are the labels of "level".
        cell_of_row: For each row of the table its cell, or -1, where the rows are needed again.
        outcomes: If `reward=` was a list. The moments are those of its first.
        orders: For each ordered state or action column, the orders that parts of the logs declare.
            Once the labels are settled there is one.
    """

    keys: Mapping[str, Coded]
    count: Floats
    mean: Floats
    ssd: Floats
    first: Floats | None
    facts: Facts
    squared: SquaredWeights | None = None
    shape: Floats | None = None
    basis: Any = None
    followable: Floats | None = None
    history: History | None = None
    cell_of_row: NDArray[np.intp] | None = None
    outcomes: Outcomes | None = None
    orders: Mapping[Hashable, Sequence[Order]] = field(default_factory=dict)

    @property
    def settled_orders(self) -> dict[Hashable, Order]:
        return {name: order for name, (order,) in self.orders.items()}

    @property
    def rows(self) -> Floats:
        """The logged rows in each cell, whatever they weigh."""
        return self.count if self.squared is None else self.squared.rows

    @property
    def weights(self) -> Weights | None:
        return self.squared.in_core(self.count, self.mean) if self.squared else None

    @property
    def _sums(self) -> Sums:
        return self.squared.sums if self.squared else Sums(self.count, self.mean, self.ssd)

    def _shares(self, change: Callable[[Floats], Floats]) -> dict[str, Any]:
        """Change those parts of the count that it has."""
        return {name: change(x) for name in ("first", "followable") if (x := getattr(self, name)) is not None}

    def with_tails(self, reward: Floats, count: Floats | None, weight: Floats | None) -> "Tally":
        """Note the most extreme rewards of the rows that were tallied."""
        own = self.squared
        moments = (own.squares, own.mean, own.ssd) if own else (self.count, self.mean, self.ssd)
        tails = Tails.of(reward, count, weight, self.facts.reward_range, sum_of_squares(*moments))
        return replace(self, facts=replace(self.facts, tails=tails))

    def times(self, factor: float, unit: float) -> "Tally":
        """Multiply every weight by a factor, as a change to this unit does."""
        assert self.squared is not None
        return replace(
            self,
            count=factor * self.count,
            ssd=factor * self.ssd,
            squared=self.squared.times(factor, unit),
            facts=self.facts.times(factor),
            **self._shares(lambda share: factor * share),
        )

    def grouped(self, mesh: Mesh | None = None) -> "Tally":
        """Pool the cells that have the same keys, and put them in order. Rows may have no count or ssd."""
        columns, more = list(self.keys.values()), self._shares(np.asarray)
        shape = self.shape
        if not more and self.squared is None and self.cell_of_row is None:
            codes, count, mean, ssd, shape = group(columns, self._sums, shape, self.facts.reward_range, mesh)
        else:
            codes, cell = membership(columns)
            count, mean, ssd = pool(cell, self.count, self.mean, self.ssd)
            more = self._shares(lambda share: np.asarray(np.bincount(cell, share), float))
            squared = more["squared"] = self.squared and self.squared.pooled(cell)
            more["cell_of_row"] = None if self.cell_of_row is None else np.append(cell, -1)[self.cell_of_row]
            if shape is not None:
                shape = pool_shapes(
                    cell, shape, self._sums, squared.sums if squared else Sums(count, mean, ssd)
                )
        keys = {role: replace(key, codes=x) for (role, key), x in zip(self.keys.items(), codes, strict=True)}
        return replace(self, keys=keys, count=count, mean=mean, ssd=ssd, shape=shape, **more)

    def distinct(self, mesh: Mesh | None = None) -> "Tally":
        """Group checked rows, or cells, and keep only the labels in use."""
        if len(self.mean):
            tally = self.grouped(mesh)
        else:
            shape = None if self.shape is None else np.empty((len(entries(self.squared is not None)), 0))
            tally = replace(self, count=self.mean, ssd=self.mean, shape=shape)
        return replace(tally, keys={role: key.compact() for role, key in tally.keys.items()})

    def take(self, cells: Any) -> "Tally":
        """Select cells by position or by mask."""
        return replace(
            self,
            keys={role: key.take(cells) for role, key in self.keys.items()},
            count=self.count[cells],
            mean=self.mean[cells],
            ssd=self.ssd[cells],
            squared=self.squared and self.squared.take(cells),
            shape=None if self.shape is None else self.shape[:, cells],
            **self._shares(lambda share: share[cells]),
        )


def _in_one_unit(tallies: Sequence[Any]) -> list[Tally]:
    """Measure the weights of all by the greatest, beside which some cells may then weigh nothing."""
    unit, parts = max(tally.squared.unit for tally in tallies), []
    for tally in tallies:
        tally = tally.times(tally.squared.unit / (unit or 1), unit)
        light = tally.count < NEGLIGIBLE * tally.rows
        facts = replace(tally.facts, weightless=tally.facts.weightless + int(tally.rows[light].sum()))
        parts.append(replace(tally.take(~light), facts=facts))
    return parts


def merge_tallies(tallies: Sequence[Tally]) -> Tally:
    """Join the tallies of chunks, matching their cells by label. Chunks know nothing of times."""
    keys, squared = {}, None
    if tallies[0].squared is not None:
        tallies = _in_one_unit(tallies)
        squared = SquaredWeights.joined([tally.squared for tally in tallies])
    for role in tallies[0].keys:
        parts = align([tally.keys[role] for tally in tallies])
        codes = np.concatenate([part.codes for part in parts])
        keys[role] = Coded(codes, parts[0].labels, any(part.marked for part in parts))
    lows, highs = zip(*(tally.facts.reward_range for tally in tallies), strict=True)
    added = ("incomplete", "incomplete_weight", "lost_next_states", "lost_weight", "weightless")
    totals: dict[str, Any] = {name: sum(getattr(tally.facts, name) for tally in tallies) for name in added}
    fixed = {tally.facts.instrument_fixed for tally in tallies} - {None}
    facts = Facts(
        instrument_fixed=all(fixed) if fixed else None,
        reward_range=(min(lows), max(highs)),
        uneven_loss=min(tally.facts.uneven_loss for tally in tallies) * len(tallies),
        tails=Tails.merged(tally.facts.tails for tally in tallies),
        heaviest=heaviest_of(tally.facts.heaviest for tally in tallies),
        **totals,
    ).with_warnings(warning for tally in tallies for warning in tally.facts.warnings)
    mean, count, ssd = (
        np.concatenate([getattr(tally, name) for tally in tallies]) for name in ("mean", "count", "ssd")
    )
    orders = {
        name: tuple(dict.fromkeys(order for tally in tallies for order in tally.orders.get(name, ())))
        for name in dict.fromkeys(name for tally in tallies for name in tally.orders)
    }
    shapes = [tally.shape for tally in tallies if tally.shape is not None]
    return Tally(
        keys=keys, count=count, mean=mean, ssd=ssd, first=None, facts=facts, squared=squared, orders=orders,
        shape=np.hstack(shapes) if shapes else None,
    ).distinct()  # fmt: skip
