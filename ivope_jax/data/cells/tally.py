"""Logs grouped into cells, before anything is decided about censoring. Tallies can be merged."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core.summaries.weights import Weights
from ..rows.facts import Facts
from ..rows.history import History
from ..rows.tails import Tails, sum_of_squares
from ..rows.weights import NEGLIGIBLE, heaviest_of
from ..tables.coding import Coded, align
from ..tables.columns import Floats
from ..tables.grouping import group
from ..tables.orders import Order
from .weighing import Weighing


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """Distinct cells, in the order of their keys.

    Attributes:
        keys: "cluster" and "second_cluster" if there are such, "state", "level", "action", and "next_state"
            if the logs say what followed. That has labels of its own, and is blank in censored cells.
        count: The rows in each cell.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        first: How many of them begin an episode. None without episodes.
        weighing: None without weights. With them, each row counts by its weight in the four above.
        basis: If the instrument is one, its rows, whose numbers are the labels of "level".
        followed: Their weights in the fit of the transitions, if censored rows are kept.
        row_keys: The keys of the rows of `history.transitions`.
        orders: For each ordered state or action column, the orders that parts of the logs declare.
            Once the labels are settled there is one.
    """

    keys: Mapping[str, Coded]
    count: Floats
    mean: Floats
    ssd: Floats
    first: Floats | None
    facts: Facts
    weighing: Weighing | None = None
    basis: Any = None
    followed: Floats | None = None
    history: History | None = None
    row_keys: Mapping[str, Coded] | None = None
    orders: Mapping[Hashable, Sequence[Order]] = field(default_factory=dict)

    @property
    def settled_orders(self) -> dict[Hashable, Order]:
        return {name: order for name, (order,) in self.orders.items()}

    @property
    def rows(self) -> Floats:
        """The logged rows in each cell, whatever they weigh."""
        return self.count if self.weighing is None else self.weighing.rows

    @property
    def weights(self) -> Weights | None:
        return self.weighing.in_core(self.count, self.mean) if self.weighing else None

    def with_tails(self, reward: Floats, count: Floats | None, weight: Floats | None) -> "Tally":
        """Note the most extreme rewards of the rows that were tallied."""
        own = self.weighing
        moments = (own.squares, own.mean, own.ssd) if own else (self.count, self.mean, self.ssd)
        tails = Tails.of(reward, count, weight, self.facts.reward_range, sum_of_squares(*moments))
        return replace(self, facts=replace(self.facts, tails=tails))

    def times(self, factor: float, unit: float) -> "Tally":
        """Multiply every weight by a factor, as a change to this unit does."""
        assert self.weighing is not None
        return replace(
            self,
            count=factor * self.count,
            ssd=factor * self.ssd,
            first=None if self.first is None else factor * self.first,
            weighing=self.weighing.times(factor, unit),
            facts=self.facts.times(factor),
        )

    def grouped(self, mesh: Any = None) -> "Tally":
        """Pool the cells that have the same keys, and put them in order. Rows may have no count or ssd."""
        columns, weighing = (list(self.keys.values()), self.mean, self.count, self.ssd, self.first), None
        if self.weighing is None:
            cells = group(*columns, mesh=mesh)
        else:
            cells, weighing = self.weighing.grouped(*columns)
        keys = {
            role: replace(key, codes=x) for (role, key), x in zip(self.keys.items(), cells.codes, strict=True)
        }
        return replace(
            self,
            keys=keys,
            count=cells.count,
            mean=cells.mean,
            ssd=cells.ssd,
            first=cells.first,
            weighing=weighing,
        )

    def take(self, cells: Any) -> "Tally":
        """Select cells by position or by mask."""
        return replace(
            self,
            keys={role: key.take(cells) for role, key in self.keys.items()},
            count=self.count[cells],
            mean=self.mean[cells],
            ssd=self.ssd[cells],
            first=None if self.first is None else self.first[cells],
            weighing=self.weighing and self.weighing.take(cells),
        )


def tally_rows(
    keys: Mapping[str, Coded],
    reward: Floats,
    facts: Facts,
    count: Any = None,
    ssd: Any = None,
    first: Floats | None = None,
    weighing: Weighing | None = None,
    *,
    mesh: Any = None,
) -> Tally:
    """Group checked rows, or cells, into distinct cells, and keep only the labels in use."""
    tally = Tally(keys=keys, count=count, mean=reward, ssd=ssd, first=first, facts=facts, weighing=weighing)
    tally = tally.grouped(mesh) if len(reward) else replace(tally, count=reward, ssd=reward)
    return replace(tally, keys={role: key.compact() for role, key in tally.keys.items()})


def _in_one_unit(tallies: Sequence[Any]) -> list[Tally]:
    """Measure the weights of all by the greatest, beside which some cells may then weigh nothing."""
    unit, parts = max(tally.weighing.unit for tally in tallies), []
    for tally in tallies:
        tally = tally.times(tally.weighing.unit / (unit or 1), unit)
        light = tally.count < NEGLIGIBLE * tally.rows
        facts = replace(tally.facts, weightless=tally.facts.weightless + int(tally.rows[light].sum()))
        parts.append(replace(tally.take(~light), facts=facts))
    return parts


def merge_tallies(tallies: Sequence[Tally]) -> Tally:
    """Join the tallies of chunks, matching their cells by label. Chunks know nothing of episodes."""
    keys, weighing = {}, None
    if tallies[0].weighing is not None:
        tallies = _in_one_unit(tallies)
        weighing = Weighing.joined([tally.weighing for tally in tallies])
    for role in tallies[0].keys:
        parts = align([tally.keys[role] for tally in tallies])
        codes = np.concatenate([part.codes for part in parts])
        keys[role] = Coded(codes, parts[0].labels, any(part.marked for part in parts))
    lows, highs = zip(*(tally.facts.reward_range for tally in tallies), strict=True)
    added = ("incomplete", "incomplete_weight", "lost_next_states", "lost_weight", "weightless")
    totals: dict[str, Any] = {name: sum(getattr(tally.facts, name) for tally in tallies) for name in added}
    facts = Facts(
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
    return replace(tally_rows(keys, mean, facts, count, ssd, None, weighing), orders=orders)
