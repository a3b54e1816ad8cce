"""The one pass for missing values, episodes, lags, censoring and clusters.

    logs = Columns.read(table, roles)      the rewards, counts, endings and units
    ...                                    the kind of fit reads its states, actions and instruments
    rows = logs.screen(their blanks)       which rows are complete, how they link, and which are censored

A mask is None if it would select no row.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...core.summaries.two_way import TwoWay
from ...errors import InputError
from ..tables.coding import Coded, Mask
from ..tables.columns import Floats, read_counts, read_flags, read_labels, read_numbers
from ..tables.grouping import in_threads_if_long
from ..tables.orders import declared_order
from ..tables.tables import Table
from .clock import read_clock
from .episodes import Links, link, never_changes
from .facts import Facts
from .hashing import into_buckets
from .keys import key_of, key_texts
from .missing import count_rows, either, empty_rows, in_rows, incomplete_rows
from .roles import Roles, names_in
from .tails import furthest
from .two_way import crossing
from .weights import HEAVIEST, ratio, read_weights

LARGEST_REWARD = 1e140  # Sums of squares stay finite.

Blanks = Mapping[Any, Mask | None]


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooled:
    """What the rows of a table stand for when each is already a group of logged rows.

    Attributes:
        mean: The group's mean reward.
        variance: The mean squared deviation from that.
        bounds: A lower and an upper bound on its rewards.
        rows: Its size, which any `count=` column multiplies.
        first: How many of its rows begin an episode, or their weight in units of the group's mean weight.
        squared: With weights, their moments in those units. `mean` and `variance` are then weighted.
        shape: Its higher moments, as in `tables/shapes.py`, if the rows are independent.
        chance: Its mean `chance_of_follow_up`.
        lagged: Instrument columns in which a blank is the level "no earlier row".
        remedy: How to leave out incomplete rows, if not with `missing=`.
    """

    mean: Floats
    variance: Floats
    bounds: tuple[Floats, Floats]
    rows: Floats | None = None
    first: Floats | None = None
    squared: Any = None
    shape: Floats | None = None
    chance: Floats | None = None
    lagged: tuple[str, ...] = ()
    remedy: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Columns:
    """A table's columns at full length.

    Attributes:
        raw: All that the roles name, as the table holds them.
        reward_range: NaN if any reward is missing.
        others: The further outcomes, if `reward=` was a list.
        weight: Each row's weight over `weight_unit`, which is the greatest.
        units: The episodes, times and clusters, by column.
        blanks: The missing values of the columns that have been read.
    """

    table: Table
    roles: Roles
    pooled: Pooled | None
    raw: dict[Any, Any]
    reward: Floats
    reward_range: tuple[float, float]
    others: dict[Any, Floats]
    count: Floats | None
    weight: Floats | None
    weight_unit: float
    terminal: Mask | None
    units: dict[Any, Coded]
    blanks: Blanks

    @staticmethod
    def read(table: Table, roles: Roles, pooled: Pooled | None = None) -> "Columns":
        raw = table.columns(roles.columns if pooled else roles.all_columns)
        reward = pooled.mean if pooled else read_numbers(raw[roles.reward], roles.reward)
        names = roles.unit_columns
        units = dict(
            zip(
                names,
                in_threads_if_long(lambda name: read_labels(raw[name], name), names, len(reward)),
                strict=True,
            )
        )
        blanks = {name: unit.missing() for name, unit in units.items()}
        reward_range = _checked_range(reward, table, roles.reward)
        blanks[roles.reward] = np.isnan(reward) if np.isnan(reward_range[0]) else None
        others = {name: read_numbers(raw[name], name) for name in roles.outcomes[1:]}
        for name, column in others.items():
            blanks[name] = np.isnan(column) if np.isnan(_checked_range(column, table, name)[0]) else None
        terminal, count = None, pooled.rows if pooled else None
        if roles.terminal is not None:
            terminal, blanks[roles.terminal] = read_flags(raw[roles.terminal], roles.terminal)
        if roles.count is not None:
            count = read_counts(raw[roles.count], roles.count) * (1 if count is None else count)
            blanks[roles.count] = np.isnan(count)
        weight, unit = None, 1.0
        if roles.weight is not None:
            weight, unit = read_weights(table, raw[roles.weight], roles.weight, count)
            blanks[roles.weight] = np.isnan(weight)
        return Columns(
            table=table, roles=roles, pooled=pooled, raw=raw, reward=reward, reward_range=reward_range,
            count=count, weight=weight, weight_unit=unit, terminal=terminal, units=units, blanks=blanks,
            others=others,
        )  # fmt: skip

    @cached_property
    def episode(self) -> Coded | None:
        """Each row's episode, whose label is a tuple if it spans several columns."""
        return None if self.roles.episode is None else key_of(self.units, self.roles.episode)

    @cached_property
    def mass(self) -> Floats | None:
        """The total weight of the rows that each stands for. None if it is one throughout."""
        if self.weight is None or self.count is None:
            return self.count if self.weight is None else self.weight
        return self.count * self.weight

    @property
    def typical_weight(self) -> Any:
        """Σw² / Σw over those rows."""
        if self.weight is not None and self.pooled and (squared := self.pooled.squared):
            return self.weight * ratio(squared.squares, squared.rows)
        return 1.0 if self.weight is None else self.weight

    def weight_of(self, rows: Mask | None) -> float:
        """Add up the weights of some rows."""
        if rows is None:
            return 0.0
        if self.weight is None or self.mass is None:
            return count_rows(rows, self.count)
        return float(np.nansum(self.mass[rows]))

    def _heaviest(self, rows: Any) -> tuple[float, ...]:
        if self.weight is None or self.mass is None:
            return ()
        weight = self.typical_weight[rows]
        return furthest(weight, np.round(self.mass[rows] / weight), HEAVIEST)

    def _weightless(self, skipped: Mask | None) -> Mask | None:
        """Select the rows of weight zero. They are linked like any other, and need no other value."""
        if self.weight is None:
            return None
        present = True if skipped is None else ~skipped
        if (blank := np.isnan(self.weight) & present).any():
            raise InputError(
                f"Column {self.roles.weight!r} lacks a weight in {in_rows(count_rows(blank, self.count))}"
                f"{self.table.first_of(blank)}. Fill it in, with 0 for rows to leave out. missing='drop' "
                "does not apply, since nothing says how much such a row stood for."
            )
        return either((self.weight == 0) & present)

    def screen(self, variables: Blanks) -> "Screened":
        """Apply `missing=` and `censored="raise"`, given the blanks of the `variable_columns`."""
        table, roles, count, blanks = self.table, self.roles, self.count, {**variables, **self.blanks}
        skipped = either(empty_rows(table, blanks), None if count is None else count == 0)
        weightless, links = self._weightless(skipped), None
        if roles.time is not None and self.episode is not None:
            clock = read_clock(self.units[roles.time], roles.time, declared_order(self.raw[roles.time]))
            links = link(self.episode, clock, self.terminal, skipped)

        skipped = either(skipped, weightless)
        required = {name: blanks[name] for name in roles.required_columns}
        for lag in roles.lags:  # A value that is missing now is also missing as a later row's lag.
            if links and (blank := blanks[lag._column]) is not None:
                required[lag] = np.append(blank, False)[links.earlier(lag._steps)]
        remedy = self.pooled.remedy if self.pooled else None
        incomplete = incomplete_rows(
            table, required, roles.missing, skipped=skipped, count=count, remedy=remedy
        )
        left_out = either(skipped, incomplete)
        complete: Any = slice(None) if left_out is None else ~left_out

        censored = self._lacking_next_state(blanks, links)
        if censored is not None and (excused := either(left_out, self.terminal)) is not None:
            censored = either(censored & ~excused)
        if censored is not None and roles.censored == "raise":
            raise _censoring_error(count_rows(censored, count), table.first_of(censored), roles, links)

        reward_range = self.reward_range
        if self.pooled:
            reward_range = (
                range_of(self.pooled.bounds[0][complete])[0],
                range_of(self.pooled.bounds[1][complete])[1],
            )
        elif left_out is not None:
            reward_range = range_of(self.reward[complete])
        facts = Facts(
            reward_range=reward_range,
            incomplete=0 if incomplete is None else count_rows(incomplete, count),
            incomplete_weight=self.weight_of(incomplete),
            weightless=0 if weightless is None else count_rows(weightless, count),
            heaviest=self._heaviest(complete),
            cut_off=bool(links and censored is not None and np.count_nonzero(censored & links.latest) > 1),
            warnings=links.warnings if links else (),
        )
        return Screened(
            columns=self,
            links=links,
            complete=complete,
            incomplete=incomplete,
            censored=censored,
            facts=facts,
        )

    def _lacking_next_state(self, blanks: Blanks, links: Links | None) -> Mask | None:
        if self.roles.next_state is not None:
            return either(*(blanks[name] for name in names_in(self.roles.next_state)))
        if links is None:
            return None
        stateless = either(*(blanks[name] for name in names_in(self.roles.state)))
        return either(links.following < 0, None if stateless is None else stateless[links.following])


@dataclass(frozen=True, eq=False, kw_only=True)
class Screened:
    """What the pass found. Arrays still have an entry for every row of the table.

    Attributes:
        links: None without `time=`.
        complete: A mask or a slice that selects the rows that have all their values, and some weight.
        incomplete: The rows that lack one, other than empty rows.
        censored: The complete rows that neither end nor have a next state.
    """

    columns: Columns
    links: Links | None
    complete: Any
    incomplete: Mask | None
    censored: Mask | None
    facts: Facts

    @cached_property
    def cut_off(self) -> Mask:
        """The rows where the logs stop: from their time or step on, some are censored and none goes on."""
        cut, terminal = np.zeros(len(self.columns.reward), bool), self.columns.terminal
        if self.links is not None and self.censored is not None:
            going = np.zeros_like(cut)
            going[self.complete] = True
            going &= ~self.censored if terminal is None else ~self.censored & ~terminal
            for clock in (self.links.time, self.links.step):
                late = clock > clock[going].max(initial=-1)
                cut |= late & self.censored[late].any()
        return cut

    def lost_next_states(self) -> Mask | None:
        """Select the rows that are censored though the logs go on."""
        return None if self.censored is None else either(self.censored & ~self.cut_off)

    @cached_property
    def crossed_clusters(self) -> tuple[Coded | None, TwoWay | None]:
        """Each row's cluster and None or, for two ways that cut across each other, their `crossing`."""
        first, second = self.clusters(), self.second_clusters()
        return crossing(first, second, self.complete) if first and second else (first, None)

    def clusters(self) -> Coded | None:
        """Return each row's cluster, in the first of two ways, or its bucket."""
        roles = self.columns.roles
        if roles.cluster is False:
            return None
        cluster = (
            self.columns.episode
            if roles.cluster is None
            else key_of(self.columns.units, roles.cluster_column)
        )
        if cluster is None or roles.cluster_buckets is None:
            return cluster
        if isinstance(roles.cluster_column, tuple):
            cluster = cluster.relabel(key_texts(cluster))
        return into_buckets(cluster, roles.cluster_buckets)

    def second_clusters(self) -> Coded | None:
        """Return each row's cluster in the second way. A crossed one is text, as a cell table holds it."""
        if (names := self.columns.roles.second_cluster) is None:
            return None
        cluster = key_of(self.columns.units, names)
        return cluster.relabel(key_texts(cluster)) if isinstance(names, tuple) else cluster

    def fixed_within_episodes(self, instruments: Sequence[Any]) -> bool | None:
        """Tell whether some columns stay the same in every episode. None if the logs cannot tell."""
        if (episode := self.columns.episode) is None:
            return None

        def among(rows: Any) -> bool | None:
            return never_changes(episode.take(rows), [getattr(x, "codes", x)[rows] for x in instruments])

        fixed, rows = among(self.complete), np.arange(len(episode.codes))[self.complete]
        if fixed is False and self.censored is not None and self.columns.roles.censored == "drop":
            return bool(among(rows[~self.censored[rows]]))
        return fixed


def _checked_range(reward: Floats, table: Table, name: Hashable) -> tuple[float, float]:
    low, high = range_of(reward)
    if (
        not (low >= -LARGEST_REWARD and high <= LARGEST_REWARD)
        and (wrong := np.abs(reward) > LARGEST_REWARD).any()
    ):
        raise InputError(
            f"Column {name!r} holds the reward {reward[wrong][0]}{table.first_of(wrong)}. A "
            f"reward cannot be infinite or beyond ±{LARGEST_REWARD:g}. Correct or remove such rows."
        )
    return low, high


def range_of(reward: Floats) -> tuple[float, float]:
    """Return the least and the greatest value, or infinities if there is none."""
    step = 2**19  # The second pass over a block finds it in the cache.
    blocks = [reward[start : start + step] for start in range(0, len(reward), step)]
    ends = np.array(
        [(np.inf, -np.inf), *in_threads_if_long(lambda x: (x.min(), x.max()), blocks, len(reward))]
    )
    return float(ends[:, 0].min()), float(ends[:, 1].max())


def _censoring_error(rows: int, where: str, roles: Roles, links: Links | None) -> InputError:
    gaps = ""
    if links and links.gaps and roles.next_state is None:
        gaps = f" A gap in column {roles.time!r} follows {in_rows(links.gaps)}."
        steps = "If no step is missing there, number the steps 0, 1, 2 and so on."
        gaps = " ".join([gaps, *(links.warnings or [steps])])
    mark = "name a column that marks them with terminal=" if roles.terminal is None else "mark them terminal"
    return InputError(
        f"The logs are censored in {in_rows(rows)}{where}: there is no next state, and no terminal mark."
        f"{gaps} If nothing more could be earned after those rows, {mark}. If the logs merely stop, pass "
        "censored='keep', which counts their rewards and lets similar rows stand in for their next states, "
        "or censored='drop', which leaves them out and is biased when logs stop at a fixed step."
        + " With absorb=, only 'drop' applies. A fixed last step does it no harm if episodes never end."
        * roles.absorbs
    )
