"""From one eager table to a tally: read the columns, find what followed each row, check, and group."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import InputError
from . import limits
from .coding import Coded, Mask, align, constant, cross
from .columns import Floats, read_counts, read_flags, read_labels, read_numbers
from .episodes import Links, link, never_changes, with_none
from .grouping import in_threads
from .hashing import into_buckets
from .labels import lookalikes
from .missing import count_rows, empty_rows, in_rows, incomplete_rows
from .options import Lag, Options, names_in
from .tables import Table
from .tally import Facts, Tally, tally_rows

LARGEST_REWARD = 1e140  # Sums of squares stay finite.


@dataclass(frozen=True, eq=False, kw_only=True)
class Pooled:
    """What the rows of a table stand for when each is already a group of logged rows.

    Attributes:
        mean: The group's mean reward.
        variance: The mean squared deviation from that.
        bounds: A lower and an upper bound on its rewards.
        rows: Its size, which any `count=` column multiplies.
        first: How many of its rows begin an episode.
        lagged: Instrument columns in which a blank is the level "no earlier row".
    """

    mean: Floats
    variance: Floats
    bounds: tuple[Floats, Floats]
    rows: Floats | None = None
    first: Floats | None = None
    lagged: tuple[str, ...] = ()


def read_rows(table: Table, options: Options, *, whole: bool = True, pooled: Pooled | None = None) -> Tally:
    """Check a table and group its rows.

    Args:
        table: The logs, or a chunk of them.
        options: The roles of its columns.
        whole: Whether the table is all of the logs.
        pooled: The rewards, if the rows are groups.
    """
    reward_column = () if pooled else (options.reward,)
    coded_columns = tuple(dict.fromkeys(options.label_columns + options.unit_columns))
    raw = table.columns(coded_columns + reward_column + names_in(options.terminal) + names_in(options.count))
    reward = pooled.mean if pooled else read_numbers(raw[options.reward], options.reward)
    count = _read_count(raw, options, pooled)
    coded = _read_coded(raw, coded_columns, options, count, whole)
    for name in pooled.lagged if pooled else ():
        coded[name] = with_none(coded[name], coded[name].codes == coded[name].blank)

    masks = {name: column.missing() for name, column in coded.items()}
    reward_range = _check_rewards(reward, table, options)
    masks[options.reward] = np.isnan(reward) if np.isnan(reward_range[0]) else None
    terminal = None
    if options.terminal is not None:
        terminal, masks[options.terminal] = read_flags(raw[options.terminal], options.terminal)
    if count is not None and options.count is not None:
        masks[options.count] = np.isnan(count)
    skipped = _either(empty_rows(table, masks), None if count is None else count == 0)
    required = {name: masks[name] for name in options.required_columns}
    incomplete = incomplete_rows(table, required, options.missing, skipped=skipped, count=count)

    links = None
    if options.time is not None:
        links = link(coded[options.episode], coded[options.time], options.time, terminal, skipped)
    keys = _make_keys(coded, options, links, terminal)
    if options.has_lags:  # A value that is missing now is also missing as the next row's lag.
        incomplete = _either(incomplete, keys["level"].missing())
    if incomplete is not None and skipped is not None:
        incomplete = incomplete & ~skipped
    left_out = _either(skipped, incomplete)
    kept: Any = slice(None) if left_out is None else ~left_out

    censored = keys["next_state"].missing() if "next_state" in keys else None
    if censored is not None and left_out is not None:
        censored &= kept
    if censored is not None and censored.any() and options.censored == "raise":
        raise _censoring_error(count_rows(censored, count), table.first_of(censored), options, links)

    if pooled:
        reward_range = _range(pooled.bounds[0][kept])[0], _range(pooled.bounds[1][kept])[1]
    elif left_out is not None:
        reward_range = _range(reward[kept])
    facts = Facts(
        reward_range=reward_range,
        incomplete=0 if incomplete is None else count_rows(incomplete, count),
        instrument_fixed=_instrument_fixed(coded, options, kept) if whole else None,
        cut_off=bool(links and censored is not None and np.count_nonzero(censored & links.latest) > 1),
        concerns=() if links is None else _episode_concerns(coded, keys, options, links),
    )
    keys = {
        role: Coded(key.codes[kept], key.labels, key.marked and role == "next_state")
        for role, key in keys.items()
    }
    first = links.first.astype(np.float64) if links else pooled.first if pooled else None
    ssd = pooled.variance * count if pooled and count is not None else None
    return tally_rows(
        keys, reward[kept], facts, *(None if x is None else x[kept] for x in (count, ssd, first))
    )


def _read_count(raw: dict[Any, Any], options: Options, pooled: Pooled | None) -> Floats | None:
    rows = pooled.rows if pooled else None
    if options.count is None:
        return rows
    count = read_counts(raw[options.count], options.count)
    return count if rows is None else count * rows


def _read_coded(
    raw: dict[Any, Any], names: Sequence[Any], options: Options, count: Floats | None, whole: bool
) -> dict[Any, Coded]:
    length = len(raw[options.action])
    rows = length if count is None else np.nansum(count)
    declared = options.declared_columns

    def read(name: Hashable) -> Coded:
        if name not in options.label_columns:
            return read_labels(raw[name], name)
        if whole and count is None and name not in declared:
            limits.check_sample(raw[name], name)
        column = read_labels(raw[name], name)
        if whole or count is not None or name in declared:
            limits.check_labels(column, [name], rows if whole and name not in declared else np.inf)
        else:
            limits.check_part(column, name)
        return column

    return dict(zip(names, in_threads(read, names, length), strict=True))


def _check_rewards(reward: Floats, table: Table, options: Options) -> tuple[float, float]:
    """Return the rewards' range, which is NaN if any is missing."""
    low, high = _range(reward)
    if not (low >= -LARGEST_REWARD and high <= LARGEST_REWARD):
        wrong = np.abs(reward) > LARGEST_REWARD
        if wrong.any():
            raise InputError(
                f"Column {options.reward!r} holds the reward {reward[wrong][0]}{table.first_of(wrong)}. A "
                f"reward cannot be infinite or beyond ±{LARGEST_REWARD:g}. Correct or remove such rows."
            )
    return low, high


def _range(reward: Floats) -> tuple[float, float]:
    step = 2**17  # The second pass over a block finds it in the cache.
    blocks = [reward[start : start + step] for start in range(0, len(reward), step)]
    ends = np.array([(np.inf, -np.inf), *((block.min(), block.max()) for block in blocks)])
    return float(ends[:, 0].min()), float(ends[:, 1].max())


def _make_keys(
    coded: dict[Any, Coded], options: Options, links: Links | None, terminal: Mask | None
) -> dict[str, Coded]:
    def joined(names: Sequence[Any], as_tuples: bool) -> Coded:
        parts = [
            links.lagged(coded[name._column], name._steps) if links and isinstance(name, Lag) else coded[name]
            for name in names
        ]
        if not parts:
            return constant(len(coded[options.action].codes))
        column = cross(parts) if as_tuples else parts[0]
        limits.check_labels(column, names)
        return column

    keys = {}
    if options.cluster_column is not None:
        cluster, buckets = coded[options.cluster_column], options.cluster_buckets
        keys["cluster"] = cluster if buckets is None else into_buckets(cluster, buckets)
    listed = isinstance(options.state, tuple)
    keys["state"] = joined(names_in(options.state), listed)
    keys["level"] = joined(options.level_columns, len(options.level_columns) > 1)
    keys["action"] = coded[options.action]
    if options.next_state is not None:
        keys["next_state"] = joined(names_in(options.next_state), listed)
    elif links is not None:
        keys["next_state"] = links.next_of(keys["state"])
    if terminal is not None and "next_state" in keys:
        keys["next_state"] = keys["next_state"].mark(terminal, keys["next_state"].ended)
    return keys


def _instrument_fixed(coded: dict[Any, Coded], options: Options, kept: Any) -> bool | None:
    if options.episode is None:
        return None
    names = [name for name in options.instrument_columns if name not in names_in(options.state)]
    return never_changes(coded[options.episode].take(kept), [coded[name].take(kept) for name in names])


def _episode_concerns(
    coded: dict[Any, Coded], keys: dict[str, Coded], options: Options, links: Links
) -> tuple[str, ...]:
    concerns, episode = list(links.concerns), coded[options.episode]
    if episode.labels.dtype == object and (options.cluster is not None or options.cluster_buckets):
        concerns += lookalikes("episodes", episode.values())  # Otherwise they are checked as clusters.
    if options.next_state is not None and not links.dated:
        stated, found = align([keys["next_state"], links.next_of(keys["state"])])
        differ = (stated.codes != found.codes) & (stated.codes < stated.ended) & (found.codes < found.ended)
        if differ.any():
            concerns.append(
                f"In {in_rows(count_rows(differ, None))}, first in episode "
                f"{episode.label_at(int(differ.argmax()))!r}, next_state= is not the state of the episode's next "
                "row. next_state= was used. Leave it out to take the next row's state."
            )
    return tuple(concerns)


def _censoring_error(rows: int, where: str, options: Options, links: Links | None) -> InputError:
    gaps = ""
    if links and links.gaps and options.next_state is None:
        gaps = f" A gap in column {options.time!r} follows {in_rows(links.gaps)}."
    mark = (
        "name a column that marks them with terminal=" if options.terminal is None else "mark them terminal"
    )
    return InputError(
        f"The logs are censored in {in_rows(rows)}{where}: there is no next state, and no terminal mark.{gaps} "
        f"If nothing more could be earned after those rows, {mark}. If the logs merely stop, pass "
        "censored='keep', which counts their rewards and lets similar rows stand in for their next states, "
        "or censored='drop', which leaves them out and is biased when logs stop at a fixed step."
    )


def _either(left: Mask | None, right: Mask | None) -> Mask | None:
    masks = [mask for mask in (left, right) if mask is not None and mask.any()]
    return np.logical_or.reduce(masks) if masks else None
