"""From the screened rows of a table to a tally, for every kind of fit.

columns = Columns.read(table, roles)    the rewards, counts, endings and units
reader = Reader(columns.screen(...))    the kind of fit reads its variables, and says which are blank
tally = reader.tally(...)               it also says which rows are alike
logs = Logs.of(tally, ...)              once the tallies of all the parts are merged
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from jax.sharding import Mesh

from ..rows.history import History
from ..rows.loss import with_losses
from ..rows.nudges import Nudges
from ..rows.outcomes import Outcomes
from ..rows.screening import Screened
from ..tables.coding import Coded, encode
from ..tables.columns import Floats
from .follow_up import chance_of_follow_up
from .squared_weights import SquaredWeights
from .tally import Tally

if TYPE_CHECKING:
    from ..matrices.layout import HostMatrix


@dataclass(frozen=True, eq=False)
class Reader:
    """Arrays have an entry for every row of the table.

    Attributes:
        basis: The instrument's row for each of those, if it is a basis, and `nudges` its randomisation.
    """

    rows: Screened
    basis: "HostMatrix | None" = None
    nudges: Nudges | None = None

    @cached_property
    def chance(self) -> Floats | None:
        """Logs that could as well be streamed go without, since a stream knows nothing of times."""
        given = self.rows.columns
        if given.pooled:
            return given.pooled.chance
        return chance_of_follow_up(self.rows) if given.roles.follows_episodes or self.nudges else None

    @cached_property
    def unit_keys(self) -> dict[str, Coded]:
        """The clusters, which no cell may straddle."""
        keys = {"cluster": self.rows.clusters(), "second_cluster": self.rows.second_clusters()}
        return {role: key for role, key in keys.items() if key}

    @property
    def cut_off_key(self) -> dict[str, Coded]:
        """Nor may it mix rows that count for the transitions with rows that never can."""
        return {} if self.chance is None else {"cut_off": encode(self.chance == 0)}

    def tally(
        self,
        keys: Mapping[str, Coded],
        instruments: Sequence[Any],
        variables: Mapping[Any, Any] | None,
        *,
        keep_rows: bool = False,
        mesh: Mesh | None = None,
    ) -> Tally:
        """Group the complete rows.

        Args:
            keys: Those of `Tally`, in the order to sort by.
            instruments: The instrument's columns other than the state's.
            variables: The columns of all the roles, for a `History`. None if the logs can have none.
            keep_rows: Whether to note each row's cell, even without a history.
            mesh: Devices to add the rows up on.
        """
        rows, nudges = self.rows, self.nudges
        given, pooled, kept = rows.columns, rows.columns.pooled, rows.complete
        facts = replace(rows.facts, instrument_fixed=rows.fixed_within_episodes(instruments))
        history = None if variables is None else History.of(rows, variables, nudges)
        first = rows.links.first.astype(np.float64) if rows.links else pooled.first if pooled else None
        count, weight, mass, first, chance = (
            None if column is None else column[kept]
            for column in (given.count, given.weight, given.mass, first, self.chance)
        )
        reward, squared, cell_of_row = given.reward[kept], None, None
        if weight is not None and pooled:
            squared = pooled.squared.take(kept).times(weight, given.weight_unit)
        elif weight is not None:
            squared = SquaredWeights.of_rows(weight, given.weight_unit, count, reward, first)
        if history or keep_rows or given.roles.outcomes:
            cell_of_row = np.full(len(given.reward), -1)
            cell_of_row[kept] = np.arange(len(reward))
        shape = None
        if not self.unit_keys:
            shape = (
                pooled.shape[:, kept] if pooled and pooled.shape is not None else np.empty((0, len(reward)))
            )
        tally = Tally(
            keys={
                role: Coded(key.codes[kept], key.labels, key.marked and role == "next_state")
                for role, key in keys.items()
            },
            count=cast(Floats, mass),
            mean=reward,
            ssd=cast(Floats, _product(pooled.variance[kept], mass) if pooled else None),
            first=_product(first, weight if pooled else mass),  # A group's own are counted already.
            followable=_product(chance, mass),
            squared=squared,
            shape=shape,
            facts=with_losses(facts, rows, instruments, keys.get("state"), nudges),
            basis=self.basis,
            history=history,
            cell_of_row=cell_of_row,
            outcomes=Outcomes.of(rows),
        ).distinct(mesh)
        return tally if pooled else tally.with_tails(reward, count, weight)


def _product(share: Floats | None, size: Floats | None) -> Floats | None:
    return share if share is None or size is None else share * size
