"""Logs grouped into cells, before anything is decided about censoring. Tallies can be merged."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..rows.facts import Facts
from ..rows.history import History
from ..rows.tails import Tails, sum_of_squares
from ..tables.coding import Coded, align
from ..tables.columns import Floats
from ..tables.grouping import group
from ..tables.orders import Order


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """Distinct cells, in the order of their keys.

    Attributes:
        keys: "cluster" if there are clusters, "state", "level", "action", and "next_state" if the logs say
            what followed. That has labels of its own, and is blank in censored cells.
        count: The rows in each cell.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        first: How many of them begin an episode. None without episodes.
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
    basis: Any = None
    followed: Floats | None = None
    history: History | None = None
    row_keys: Mapping[str, Coded] | None = None
    orders: Mapping[Hashable, Sequence[Order]] = field(default_factory=dict)

    @property
    def settled_orders(self) -> dict[Hashable, Order]:
        return {name: order for name, (order,) in self.orders.items()}

    def with_tails(self, reward: Floats, count: Floats | None) -> "Tally":
        """Note the most extreme rewards of the rows that were tallied."""
        squares = sum_of_squares(self.count, self.mean, self.ssd)
        tails = Tails.of(reward, count, self.facts.reward_range, squares)
        return replace(self, facts=replace(self.facts, tails=tails))

    def take(self, cells: Any) -> "Tally":
        """Select cells by position or by mask."""
        return replace(
            self,
            keys={role: key.take(cells) for role, key in self.keys.items()},
            count=self.count[cells],
            mean=self.mean[cells],
            ssd=self.ssd[cells],
            first=None if self.first is None else self.first[cells],
        )


def tally_rows(
    keys: Mapping[str, Coded],
    reward: Floats,
    facts: Facts,
    count: Floats | None = None,
    ssd: Floats | None = None,
    first: Floats | None = None,
    *,
    mesh: Any = None,
) -> Tally:
    """Group checked rows, or cells, into distinct cells, and keep only the labels in use."""
    if not len(reward):
        unused = {role: key.compact() for role, key in keys.items()}
        return Tally(keys=unused, count=reward, mean=reward, ssd=reward, first=first, facts=facts)
    groups = group(list(keys.values()), reward, count, ssd, first, mesh=mesh)
    grouped = {
        role: replace(key, codes=codes).compact()
        for (role, key), codes in zip(keys.items(), groups.codes, strict=True)
    }
    return Tally(
        keys=grouped, count=groups.count, mean=groups.mean, ssd=groups.ssd, first=groups.first, facts=facts
    )


def merge_tallies(tallies: Sequence[Tally]) -> Tally:
    """Join the tallies of chunks, matching their cells by label. Chunks know nothing of episodes."""
    keys = {}
    for role in tallies[0].keys:
        parts = align([tally.keys[role] for tally in tallies])
        codes = np.concatenate([part.codes for part in parts])
        keys[role] = Coded(codes, parts[0].labels, any(part.marked for part in parts))
    lows, highs = zip(*(tally.facts.reward_range for tally in tallies), strict=True)
    facts = Facts(
        reward_range=(min(lows), max(highs)),
        lost_next_states=sum(tally.facts.lost_next_states for tally in tallies),
        uneven_loss=min(tally.facts.uneven_loss for tally in tallies) * len(tallies),
        tails=Tails.merged(tally.facts.tails for tally in tallies),
        incomplete=sum(tally.facts.incomplete for tally in tallies),
    ).with_warnings(warning for tally in tallies for warning in tally.facts.warnings)
    mean, count, ssd = (
        np.concatenate([getattr(tally, name) for tally in tallies]) for name in ("mean", "count", "ssd")
    )
    orders = {
        name: tuple(dict.fromkeys(order for tally in tallies for order in tally.orders.get(name, ())))
        for name in dict.fromkeys(name for tally in tallies for name in tally.orders)
    }
    return replace(tally_rows(keys, mean, facts, count, ssd), orders=orders)
