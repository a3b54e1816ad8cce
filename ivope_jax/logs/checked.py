"""Read the columns that the options name, check each, and find the rows to leave out."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from . import limits
from .coding import Coded, Mask
from .columns import Floats, read_counts, read_flags, read_labels, read_numbers
from .episodes import with_none
from .grouping import in_threads
from .missing import either, empty_rows, incomplete_rows
from .options import Options, names_in
from .tables import Table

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
        remedy: How to leave out incomplete rows, if not with `missing=`.
    """

    mean: Floats
    variance: Floats
    bounds: tuple[Floats, Floats]
    rows: Floats | None = None
    first: Floats | None = None
    lagged: tuple[str, ...] = ()
    remedy: str | None = None


class Checked(NamedTuple):
    """A table's columns at full length. A mask is None if it would select no row.

    Attributes:
        coded: The columns of labels, episodes, times and clusters, by name.
        reward_range: NaN if any reward is missing.
        skipped: Rows that are wholly empty or have a count of zero.
        incomplete: Other rows that lack a value.
    """

    coded: dict[Any, Coded]
    reward: Floats
    reward_range: tuple[float, float]
    counts: Floats | None
    terminal: Mask | None
    skipped: Mask | None
    incomplete: Mask | None


def read_columns(table: Table, options: Options, whole: bool, pooled: Pooled | None) -> Checked:
    """Read a table, which is all of the logs if `whole` and otherwise a chunk of them."""
    reward_column = () if pooled else (options.reward,)
    coded_columns = tuple(dict.fromkeys(options.label_columns + options.unit_columns))
    raw = table.columns(coded_columns + reward_column + names_in(options.terminal) + names_in(options.count))
    reward = pooled.mean if pooled else read_numbers(raw[options.reward], options.reward)
    count = _read_count(raw, options, pooled)
    coded = _read_coded(raw, coded_columns, options, count, whole)
    for name in pooled.lagged if pooled else ():
        coded[name] = with_none(coded[name], coded[name].codes == coded[name].blank)

    masks = {name: column.missing() for name, column in coded.items()}
    reward_range = check_rewards(reward, table, options)
    masks[options.reward] = np.isnan(reward) if np.isnan(reward_range[0]) else None
    terminal = None
    if options.terminal is not None:
        terminal, masks[options.terminal] = read_flags(raw[options.terminal], options.terminal)
    if count is not None and options.count is not None:
        masks[options.count] = np.isnan(count)
    skipped = either(empty_rows(table, masks), None if count is None else count == 0)
    required = {name: masks[name] for name in options.required_columns}
    remedy = pooled.remedy if pooled else None
    incomplete = incomplete_rows(
        table, required, options.missing, skipped=skipped, count=count, remedy=remedy
    )
    return Checked(coded, reward, reward_range, count, terminal, skipped, incomplete)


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


def check_rewards(reward: Floats, table: Table, options: Options) -> tuple[float, float]:
    """Refuse infinite rewards. Return their range, which is NaN if any is missing."""
    low, high = range_of(reward)
    if not (low >= -LARGEST_REWARD and high <= LARGEST_REWARD):
        wrong = np.abs(reward) > LARGEST_REWARD
        if wrong.any():
            raise InputError(
                f"Column {options.reward!r} holds the reward {reward[wrong][0]}{table.first_of(wrong)}. A "
                f"reward cannot be infinite or beyond ±{LARGEST_REWARD:g}. Correct or remove such rows."
            )
    return low, high


def range_of(reward: Floats) -> tuple[float, float]:
    """Return the least and the greatest value, or infinities if there is none."""
    step = 2**17  # The second pass over a block finds it in the cache.
    blocks = [reward[start : start + step] for start in range(0, len(reward), step)]
    ends = np.array([(np.inf, -np.inf), *((block.min(), block.max()) for block in blocks)])
    return float(ends[:, 0].min()), float(ends[:, 1].max())
