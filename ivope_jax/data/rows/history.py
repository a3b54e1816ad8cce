"""What the checks on episodes and on a randomisation need of the rows, which cells no longer show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.statistics.p_values import p_value
from ...core.summaries.two_way import TwoWay
from ...core.summaries.weights import Weights
from ...runtime import programs
from ..tables.coding import Mask
from ..tables.columns import Floats
from .episodes import Links
from .roles import names_in
from .screening import Screened
from .two_way import variance_for_test
from .variables import Variable
from .weights import one_weight_each, ratio

if TYPE_CHECKING:
    from .nudges import Nudges


@dataclass(frozen=True, eq=False, kw_only=True)
class History:
    """Arrays have an entry for every row of the table.

    Attributes:
        rows: Those that have all their values.
        weight: Sampling weights, if any.
        followed: Each row's weight in the fit of the transitions, once `Logs` has put in that of its cell.
        unit: The cluster or else the episode, within which rows may be dependent. None if there is neither.
        ways: For two-way clusters, whose crossing is then the `unit`.
        links: None without `time=`.
        action: Several columns are crossed into one.
        moving: The state columns that change at random within an episode.
        instruments: The instrument's columns other than the state's.
        trusts_state: Whether the instrument reads a moving column.
        nudges: For `iv.randomized`.
    """

    rows: NDArray[np.intp]
    reward: Floats
    count: Floats
    weight: Floats | None
    followed: Floats
    terminal: Mask
    unit: NDArray[Any] | None
    ways: TwoWay | None
    links: Links | None
    action: Variable
    state: list[Variable]
    moving: list[Variable]
    instruments: list[Variable]
    trusts_state: bool
    nudges: "Nudges | None"

    @staticmethod
    def of(rows: Screened, variables: Mapping[Any, Any], nudges: "Nudges | None") -> "History | None":
        """Take the roles' columns from `variables`. Return None if there is nothing to check."""
        given, roles, links = rows.columns, rows.columns.roles, rows.links
        if links is None and nudges is None:
            return None
        state = {name: Variable.of(variables[name]) for name in names_in(roles.state)}
        moving = {name: column for name, column in state.items() if moves_at_random(column, links)}
        others = [name for name in roles.instrument_columns if name in variables and name not in state]
        cluster, ways = rows.crossed_clusters
        unit = cluster or given.episode
        return History(
            rows=np.arange(len(given.reward))[rows.complete],
            followed=np.where(rows.cut_off, 0.0, 1.0),
            reward=given.reward.copy(),
            count=np.ones(len(given.reward)) if given.count is None else given.count,
            weight=given.weight,
            terminal=np.zeros(len(given.reward), bool) if given.terminal is None else given.terminal,
            unit=unit.codes.astype(np.int32) if unit else None,
            ways=ways,
            links=links,
            action=Variable.crossed([variables[name] for name in names_in(roles.action)]),
            state=list(state.values()),
            moving=list(moving.values()),
            instruments=[] if nudges else [Variable.of(variables[name]) for name in dict.fromkeys(others)],
            trusts_state=nudges is None and not moving.keys().isdisjoint(roles.instrument_columns),
            nudges=nudges,
        )

    @cached_property
    def transitions(self) -> "History":
        """The rows that transitions are fitted on, with their weights in their counts."""
        return replace(self, rows=np.flatnonzero(self.followed), count=self.count * self.followed)

    @cached_property
    def mass(self) -> Floats:
        """The total weight of the rows that each stands for."""
        return self.count if self.weight is None else self.count * self.weight

    @property
    def weights(self) -> Weights | None:
        """Those of a summary with a cell for each of `rows`."""
        return None if self.weight is None else one_weight_each(self.weight[self.rows])

    @property
    def has_earlier_rows(self) -> bool:
        return self.links is not None and bool((self.links.preceding >= 0).any())

    @cached_property
    def nudge_is_action(self) -> bool:
        """Whether each level of a random nudge always comes with the same action."""
        if self.nudges is None:
            return False
        rows = self.rows[self.nudges.free[self.rows]]
        level, action = self.nudges.drawn.codes[rows], self.action.values[rows]
        example = np.zeros(self.nudges.drawn.size)
        example[level] = action
        # A continuous nudge has a level for each row, so there the two must also be in one order.
        alike = self.nudges.chances.size or (np.diff(action[np.argsort(level)]) >= 0).all()
        return bool(alike and (example[level] == action).all())

    def sums_so_far(self, columns: Floats) -> Floats:
        """Add up some columns over the complete rows that come before each in its episode."""
        sums = np.zeros(columns.shape)
        if (links := self.links) is not None:
            order = self.rows[np.lexsort([links.step[self.rows], links.head[self.rows]])]
            before = np.cumsum(columns[order], axis=0) - columns[order]
            sums[order] = before - before[np.searchsorted(links.head[order], links.head[order])]
        return sums

    def contrasts(self, variables: Sequence[Variable], most: int, by_reward: bool = True) -> Floats:
        """Return at most so many columns in all, which stand for some variables."""
        order = self.reward if by_reward else None
        each = [variable.contrasts(max(most // len(variables), 1), order) for variable in variables]
        return np.hstack([np.empty((len(self.reward), 0)), *each])[:, :most]

    def periods(self, most: int) -> Floats:
        """Return dummies for all but one of `most` + 1 stretches of the calendar."""
        if self.links is None:
            return np.empty((len(self.reward), 0))
        return Variable(np.where(self.links.time < 0, np.nan, self.links.time), labelled=True).contrasts(most)

    def centred(self, columns: Floats, previous: bool = False) -> Floats:
        """Return the columns at `rows`, or one step before those, less their means and zero where unknown."""
        chosen = self.links.preceding[self.rows] if previous and self.links else self.rows
        values, mass = columns[chosen].astype(float, copy=False), self.mass[self.rows] * (chosen >= 0)
        unknown = np.isnan(values) | (mass == 0)[:, None]
        values[unknown] = 0
        values -= ratio(mass @ values, mass @ ~unknown)
        values[unknown] = 0
        return values

    def test_uncorrelated(self, left: Floats, right: Floats) -> float:
        """Return the p-value for every product of a left and a right column having mean zero over `rows`."""
        weight, count = self.mass[self.rows], self.count[self.rows]
        products = (weight * a * b for a in left.T for b in right.T)
        if self.unit is None:
            sums = [(product.sum(), product / np.sqrt(count)) for product in products]
        else:
            sums = [(product.sum(), np.bincount(self.unit[self.rows], product)) for product in products]
        if not sums:
            return 1.0
        totals, by_unit = map(np.array, zip(*sums, strict=True))
        squares, units = variance_for_test(by_unit, self.ways)
        return wald_p_value(totals, squares, math.inf if self.unit is None else units)


def moves_at_random(column: Variable, links: Links | None) -> bool:
    """Say whether a state column changes within episodes, other than as a clock does."""
    if links is None:
        return False
    later = np.where(links.following < 0, np.nan, column.values[links.following])
    if not (np.abs(later - column.values) > 0).any():
        return False
    known = ~np.isnan(column.values) & (links.time >= 0)
    values = column.values[known]
    for clock in (links.time[known], links.step[known]):
        ticks, example = np.unique(clock, return_inverse=True)
        at_tick = np.empty(len(ticks))
        at_tick[example] = values
        # Any column is a function of times that are nearly unique.
        if 5 * len(ticks) <= len(values) and (at_tick[example] == values).all():
            return False
    return True


def wald_p_value(totals: Floats, squares: Floats, units: float, yardstick: Floats | None = None) -> float:
    """Test that sums have mean zero, given the sum of their units' outer products, which is not centred.

    Combinations whose variance is round-off, beside the `yardstick` of each sum's variance, are left out.
    """
    sizes = np.diag(squares) if yardstick is None else yardstick
    scale = 1 / np.sqrt(np.where(sizes > 0, sizes, np.inf))
    spread, axes = np.linalg.eigh(np.nan_to_num(scale[:, None] * squares * scale))
    kept = spread > 1e-8
    statistic, freedom = ((scale * totals @ axes)[kept] ** 2 / spread[kept]).sum(), int(kept.sum())
    if not 0 < freedom < units:
        return 1.0
    return float(programs.on_host(p_value, statistic, freedom, None if math.isinf(units) else units))
