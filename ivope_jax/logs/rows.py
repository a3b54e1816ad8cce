"""From one eager table to a tally: read the columns, find what followed each row, check, and group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import InputError
from . import limits
from .checked import Pooled, range_of, read_columns
from .coding import Coded, Mask, align, constant, cross
from .episodes import Links, link, never_changes
from .hashing import into_buckets
from .labels import lookalikes
from .missing import count_rows, either, in_rows
from .options import Lag, Options, names_in
from .tables import Table
from .tally import Facts, Tally, tally_rows


def read_rows(
    table: Table, options: Options, *, whole: bool = True, pooled: Pooled | None = None, mesh: Any = None
) -> Tally:
    """Check a table and group its rows.

    Args:
        table: The logs, or a chunk of them.
        options: The roles of its columns.
        whole: Whether the table is all of the logs, so that its labels can be weighed against its rows.
        pooled: The rewards, if the rows are groups.
        mesh: Devices to add the rows up on.
    """
    coded, reward, reward_range, count, terminal, skipped, incomplete = read_columns(
        table, options, whole, pooled
    )
    links = None
    if options.time is not None:
        links = link(coded[options.episode], coded[options.time], options.time, terminal, skipped)
    keys = _make_keys(coded, options, links, terminal)
    if options.has_lags:  # A value that is missing now is also missing as the next row's lag.
        incomplete = either(incomplete, keys["level"].missing())
    if incomplete is not None and skipped is not None:
        incomplete = incomplete & ~skipped
    left_out = either(skipped, incomplete)
    kept: Any = slice(None) if left_out is None else ~left_out

    censored = keys["next_state"].missing() if "next_state" in keys else None
    if censored is not None and left_out is not None:
        censored &= kept
    if censored is not None and censored.any() and options.censored == "raise":
        raise _censoring_error(count_rows(censored, count), table.first_of(censored), options, links)

    if pooled:
        reward_range = range_of(pooled.bounds[0][kept])[0], range_of(pooled.bounds[1][kept])[1]
    elif left_out is not None:
        reward_range = range_of(reward[kept])
    facts = Facts(
        reward_range=reward_range,
        incomplete=0 if incomplete is None else count_rows(incomplete, count),
        instrument_fixed=_instrument_fixed(coded, options, kept),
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
        keys, reward[kept], facts, *(None if x is None else x[kept] for x in (count, ssd, first)), mesh=mesh
    )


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
                f"{episode.label_at(int(differ.argmax()))!r}, next_state= is not the state of the "
                "episode's next row. next_state= was used. Leave it out to take the next row's state."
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
        f"The logs are censored in {in_rows(rows)}{where}: there is no next state, and no terminal mark."
        f"{gaps} If nothing more could be earned after those rows, {mark}. If the logs merely stop, pass "
        "censored='keep', which counts their rewards and lets similar rows stand in for their next states, "
        "or censored='drop', which leaves them out and is biased when logs stop at a fixed step."
    )
