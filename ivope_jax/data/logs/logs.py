"""The record that every way of reading logs ends in, and the choices that need all of the logs."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...core.summaries.weights import Weights
from ...errors import InputError
from ..matrices.padding import padded, padded_moments
from ..rows.facts import Facts
from ..rows.history import History
from ..rows.outcomes import Mix, Outcomes, alone
from ..rows.roles import Roles, names_in
from ..rows.screening import range_of
from ..rows.start_rows import StartRows, clusters_in_fit_first
from ..rows.two_way import count_clusters, crossing
from ..rows.weights import RowCount, for_each_cell, ratio
from ..tables.coding import Coded
from ..tables.columns import Floats
from ..tables.shapes import moments_of
from .follow_up import follow_up_weights
from .squared_weights import SquaredWeights
from .tally import Tally

if TYPE_CHECKING:
    from ..matrices.layout import HostMatrix

Labels = tuple[Hashable, ...]
VARIABLE_ROLES = ("state", "level", "action", "next_state")


@dataclass(frozen=True, eq=False, kw_only=True)
class Logs:
    """Checked logs, in cells of rows that differ only in their reward. Arrays run over the cells.

    Attributes:
        keys: Each cell's "level" and, if the logs say what followed, its "next_state". Finite logs also have
            a "state" and an "action". In others a level is any distinct row of variables, labelled by its
            place in the table.
        cluster: Codes without gaps. None for independent rows.
        ways: For two-way clusters, whose crossing is then `cluster`.
        count: Rows in the cell, at least one.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        shape: Their higher moments, as in `tables/shapes.py`, if the rows are independent.
        weights: None if all rows weigh the same. Otherwise each counts by its weight, here and below.
        followed: With kept censored rows, each cell's weight in the fit of the transitions.
        start_rows: The cells before censoring, whose keys are `start_keys`.
        basis: If the instrument is a basis, its row for each level.
        cell_of_row: For each row of the table its cell, or -1, if the tally kept that.
        outcome: What the rewards are, and `outcomes` what else they can be.
        crossed: Whether the instrument is the pair (state, level).
        state_columns: The columns that the states came from; likewise `action_columns`.
        named: Whether those are the user's names, and not a cell table's own.
        orders: For each of them that holds ordered categories, its labels in that order.
    """

    keys: Mapping[str, Coded]
    cluster: NDArray[np.int32] | None
    ways: TwoWay | None
    count: Floats
    mean: Floats
    ssd: Floats
    shape: Floats | None
    weights: Weights | None
    followed: Floats | None
    start_rows: StartRows
    start_keys: Mapping[str, Coded]
    basis: "HostMatrix | None"
    cell_of_row: NDArray[np.intp] | None
    history: History | None
    facts: Facts
    outcome: Mix
    outcomes: Outcomes | None
    state_columns: Labels
    action_columns: Labels
    orders: Mapping[Hashable, Labels]
    crossed: bool = False
    named: bool = True

    @staticmethod
    def of(tally: Tally, roles: Roles, groups: Callable[[Tally], Iterable[NDArray[np.intp]]]) -> "Logs":
        """Apply the choice on censoring to the tally of all the logs. `groups` is for `follow_up_weights`."""
        following, ways = tally.keys.get("next_state"), None
        censored = following.missing() if following else None
        drops = censored is not None and roles.censored == "drop"
        kept: NDArray[np.bool_] | slice = ~censored if censored is not None and drops else slice(None)
        every = tally = _scaled(tally, kept)
        needed = censored is not None and (tally.history or not drops)
        followed = follow_up_weights(tally, groups(tally)) if needed else None
        dropped = RowCount.of(tally.count, tally.weights, censored if drops else slice(0))

        cluster = tally.keys.get("cluster")
        if cluster and "second_cluster" in tally.keys:
            cluster, ways = crossing(cluster, tally.keys["second_cluster"])
        keys = {role: key for role, key in tally.keys.items() if role in VARIABLE_ROLES}
        place = cluster.codes if cluster else None
        if drops:
            tally, keys = tally.take(kept), {role: key.take(kept) for role, key in keys.items()}
            keys["level"] = keys["level"].compact()
            place, ways = clusters_in_fit_first(cluster, ways, kept) if cluster else (None, None)
        if not drops and followed is not None and not followed.any():  # The rewards can still be fitted.
            del keys["next_state"]
        codes = None if place is None else place[kept].astype(np.int32, copy=False)
        facts = tally.facts.settled(
            roles,
            kept=len(tally.count),
            dropped=dropped,
            any_ending=bool(drops and following and (following.codes == following.ended).any()),
            clusters=count_clusters(codes, ways) if len(tally.count) else None,
        )
        in_fit = np.full(len(every.count) + 1, -1)
        in_fit[:-1][kept] = np.arange(len(tally.count))
        history, cell = tally.history, every.cell_of_row
        if history and cell is not None:
            by_cell = np.ones(len(every.count)) if followed is None else followed
            history = replace(history, followed=history.followed * np.append(by_cell, 0)[cell])
        weights = tally.weights
        return Logs(
            keys=keys,
            cluster=codes,
            ways=ways,
            count=tally.count if weights else tally.rows,
            mean=tally.mean,
            ssd=tally.ssd,
            shape=tally.shape,
            weights=weights,
            followed=None if drops or "next_state" not in keys else followed,
            start_rows=_start_rows(every, in_fit[:-1] if place is None else place),
            start_keys=every.keys,
            basis=None if tally.basis is None else tally.basis[keys["level"].labels],
            cell_of_row=None if cell is None else in_fit[cell],
            history=history,
            facts=facts,
            outcome=alone(roles.reward),
            outcomes=tally.outcomes,
            state_columns=names_in(roles.state),
            action_columns=names_in(roles.action),
            orders=tally.settled_orders,
        )

    @property
    def outcome_names(self) -> Labels:
        return tuple(self.outcomes.columns) if self.outcomes else (self.outcome[0][0],)

    def earning(self, outcome: Mix) -> "Logs":
        """Return the same cells with another reward, as if the table had been read with it."""
        if (given := self.outcomes) is None:
            raise InputError("A weight in outcome= needs a fit whose reward= is a list, even a list of one.")
        assert self.cell_of_row is not None
        reward, cell, cells = given.added(outcome), self.cell_of_row[given.rows], len(self.count)
        own, count, weight = reward[given.rows], given.count, given.weight
        mass: Any = count if weight is None else weight if count is None else count * weight
        nothing: Any = None
        rows = Tally(
            # Dropped rows count for the range and the tails, in a last cell.
            keys={"cell": Coded(np.where(cell < 0, cells, cell), np.arange(cells + 1))},
            count=mass,
            mean=own,
            ssd=nothing,
            first=None,
            facts=Facts(reward_range=range_of(own)),
            squared=None if weight is None else SquaredWeights.of_rows(weight, 1.0, count, own, None),
            shape=None if self.shape is None else np.empty((0, len(own))),
            cell_of_row=np.arange(len(own)),
        )
        tally = _scaled(rows.grouped().with_tails(own, count, weight), slice(cells)).take(slice(cells))
        weights = tally.weights if self.weights else None
        return replace(
            self,
            outcome=outcome,
            mean=tally.mean,
            ssd=tally.ssd,
            shape=tally.shape,
            weights=self.weights and weights and replace(weights, unit=self.weights.unit),
            history=self.history and replace(self.history, reward=reward),
            facts=replace(self.facts, reward_range=tally.facts.reward_range, tails=tally.facts.tails),
        )

    def _codes(self, role: str) -> NDArray[np.int32]:
        return self.keys[role].codes.astype(np.int32, copy=False)

    @cached_property
    def states(self) -> Labels:
        """A bandit has the one state `None`."""
        return tuple(self.keys["state"].values())

    @cached_property
    def actions(self) -> Labels:
        return tuple(self.keys["action"].values())

    @property
    def state(self) -> NDArray[np.int32]:
        return self._codes("state")

    @property
    def action(self) -> NDArray[np.int32]:
        return self._codes("action")

    @property
    def level(self) -> NDArray[np.int32]:
        """When `crossed`, that of the instrument's columns other than the state."""
        return self._codes("level")

    @property
    def next_state(self) -> NDArray[np.int32] | None:
        """With S labels, S marks an ending and S + 1 a censored row."""
        return self._codes("next_state") if "next_state" in self.keys else None

    @property
    def full_level(self) -> NDArray[np.int64]:
        """Each cell's level, counting each state's apart if they are crossed."""
        return self.level + self.crossed * len(self.keys["level"].labels) * self.state.astype(np.int64)

    @property
    def num_clusters(self) -> int | None:
        """Of two ways, the number in that which has fewer."""
        return count_clusters(self.cluster, self.ways)

    @cached_property
    def standard_moments(self) -> tuple[Floats, Floats]:
        """Each cell's Σuᵖ⁻ʲvʲ for p = 3 and 4, with j on the first axis. Only independent rows have them.

        u is a row's weight w, and v is w times its reward's deviation from the mean under w². Both are scaled
        so that their squares add up to one in the cell, and v is zero where the rewards are all alike.
        """
        assert self.shape is not None
        rows = self.count * np.asarray(self.weights.rows) if self.weights else self.count
        varies = (np.asarray(self.weights.spread) if self.weights else self.ssd) > 0
        sums = {p: np.zeros((p + 1, len(rows))) for p in (3, 4)}
        scales = {3: 1 / np.sqrt(rows), 4: 1 / rows}
        for (p, j), mean in moments_of(self.shape).items():
            np.multiply(mean, scales[p], out=sums[p][j], where=varies if j else True)
        return sums[3], sums[4]

    @property
    def endings(self) -> RowCount:
        following = self.keys.get("next_state")
        return RowCount.of(
            self.count, self.weights, following.codes == following.ended if following else slice(0)
        )

    @property
    def kept_censored(self) -> int:
        """The number of censored rows that count for their rewards."""
        return (
            0
            if self.followed is None
            else RowCount.of(self.count, self.weights, self.keys["next_state"].missing()).rows
        )

    @property
    def start_cell_rows(self) -> NDArray[np.intp]:
        """With `iv.randomized`, each cell is a row of the table. These are those of the `start_rows`."""
        return np.asarray(self.start_keys["level"].labels[self.start_keys["level"].codes])

    @cached_property
    def forced(self) -> Floats | None:
        """One in the cells where every policy keeps the logged action, if there are any."""
        if self.history is None or self.history.nudges is None:
            return None
        free = self.history.nudges.free[self.keys["level"].labels[self.level]]
        return None if free.all() else np.where(free, 0.0, 1.0)

    @property
    def transition_cells(self) -> NDArray[np.intp]:
        """The cell of each of the history's transitions."""
        assert self.history is not None and self.cell_of_row is not None
        return self.cell_of_row[self.history.transitions.rows]

    def by_transition(self) -> "Logs":
        """Return the history's transitions as cells, in their order and its units, with the state trusted."""
        assert self.history is not None and (history := self.history.transitions).unit is not None
        rows, keys = history.rows, {role: key.take(self.transition_cells) for role, key in self.keys.items()}
        if history.nudges:
            keys["level"] = Coded(rows, np.arange(len(history.reward)))
        return replace(
            self,
            keys=keys,
            basis=history.nudges and history.nudges.crossed,
            cluster=history.unit[rows],
            ways=history.ways,
            weights=history.weights,
            count=history.mass[rows],
            mean=history.reward[rows],
            ssd=np.zeros(len(rows)),
            shape=None,
            followed=None,
        )

    def moments(self, order: NDArray[np.intp] | slice = slice(None)) -> dict[str, Any]:
        """Return the `padded_moments` of the cells in some order, and their weights in the transitions."""
        cluster, weights = (
            None if self.cluster is None else self.cluster[order],
            for_each_cell(self.weights, itemgetter(order)),
        )
        moments = padded_moments(
            self.count[order], (self.count * self.mean)[order], self.ssd[order], cluster, weights, self.ways
        )
        return moments | {"followed": None if self.followed is None else padded(self.followed[order])}


def _scaled(tally: Tally, kept: Any) -> Tally:
    """Scale any weights so that those of the kept cells add up to Kish's effective number of rows."""
    if tally.squared is None or not (total := tally.count[kept].sum()):
        return tally
    scale = float(total / tally.squared.squares[kept].sum())
    return tally.times(scale, tally.squared.unit / scale)


def _start_rows(tally: Tally, place: Any) -> StartRows:
    rows = StartRows(rows=tally.rows, count=tally.count, first=tally.first, place=place)
    if (squared := tally.squared) is None:
        return rows
    of_first = None if tally.first is None else ratio(squared.first_squares, tally.first)
    return replace(rows, typical=squared.squares / tally.count, typical_first=of_first)
