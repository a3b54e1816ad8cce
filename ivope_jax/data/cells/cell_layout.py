"""Lay out a tally as a cell table, the stored format that `cell_table.py` reads."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..logs.tally import Tally
from ..rows.roles import Lag, names_in
from ..rows.weights import ratio
from ..tables.coding import Coded, rank
from .cell_table import FOLLOW_UP, PLAIN, TWO_WAY, WEIGHTED
from .options import Options
from .schema import schema_columns
from .shape_columns import shape_columns
from .weight_columns import weight_columns

_ANSWERS = {True: "yes", False: "no", None: "unknown"}


def cell_columns(tally: Tally, options: Options) -> dict[str, Any]:
    """Lay out a tally whose labels are settled as the columns of a cell table."""
    tally, positions = _with_declared(tally, options)
    keys, facts, size = tally.keys, tally.facts, len(tally.count)
    listed = isinstance(options.state, tuple)
    columns: dict[str, Any] = {role: keys[role] for role in ("cluster", "second_cluster") if role in keys}
    if options.state is not None:
        columns |= _parts(keys["state"], _names("state", options.state), listed)
    columns |= _parts(keys["level"], _level_names(options), len(options.level_columns) > 1)
    columns |= _parts(keys["action"], _names("action", options.action), isinstance(options.action, tuple))
    if "next_state" in keys:
        following = keys["next_state"]
        if options.state is None:  # A bandit's one state has no label, so any value says "it went on".
            following = replace(following, labels=np.zeros(1, np.int64))
        columns |= _parts(following, _names("next_state", options.state), listed)
        columns["terminal"] = following.codes == following.ended
    columns["count"] = tally.rows.astype(np.int64)
    columns |= {"reward_mean": tally.mean, "reward_variance": ratio(tally.ssd, tally.count)}
    if tally.first is not None:
        columns["first_rows"] = (tally.squared.first_rows if tally.squared else tally.first).astype(np.int64)
    columns |= weight_columns(tally)
    columns["incomplete_rows"] = np.where(np.arange(size) == 0, facts.incomplete, 0)
    by_episode = options.cluster_column == options.episode and options.cluster_buckets is None
    settings = {
        "reward_min": facts.reward_range[0],
        "reward_max": facts.reward_range[1],
        "crossed": options.crossed,
        "instrument_fixed": None if options.episode is None else _ANSWERS[facts.instrument_fixed],
        "cut_off": None if options.time is None else facts.cut_off,
        "cluster_is_episode": True if by_episode and tally.first is not None else None,
        "cluster_buckets": options.cluster_buckets,
        "censored": options.censored,
        "cells_version": TWO_WAY if "second_cluster" in keys else WEIGHTED if tally.squared else PLAIN,
    }
    columns |= positions | {name: np.full(size, x) for name, x in settings.items() if x is not None}
    # Newer columns come last, so that tables can be appended by position to those that were stored.
    columns |= schema_columns(options, tally.settled_orders, size)
    if options.follows_episodes:
        columns[FOLLOW_UP] = (
            np.ones(size) if tally.followable is None else ratio(tally.followable, tally.count)
        )
    return columns | shape_columns(tally)


def source_columns(options: Options) -> dict[str, Any]:
    """Return the input column whose type each column of labels follows. Next states follow the states."""
    levels = [name._column if isinstance(name, Lag) else name for name in options.level_columns]
    sources = dict(zip(_level_names(options), levels, strict=True))
    sources |= zip(_names("action", options.action), names_in(options.action), strict=True)
    for role in ("state", "next_state") if options.state is not None else ():
        sources |= zip(_names(role, options.state), names_in(options.state), strict=True)
    if len(names_in(options.cluster_column)) == 1 and options.cluster_buckets is None:
        sources["cluster"] = options.cluster_column
    return sources | (
        {} if len(names_in(options.second_cluster)) != 1 else {"second_cluster": options.second_cluster}
    )


def _names(role: str, option: Any) -> list[str]:
    return [f"{role}_{index + 1}" for index in range(len(option))] if isinstance(option, tuple) else [role]


def _level_names(options: Options) -> list[str]:
    ends = ["_lagged" if isinstance(name, Lag) else "" for name in options.level_columns]
    return ["instrument"] if ends == [""] else [f"instrument_{i + 1}{end}" for i, end in enumerate(ends)]


def _parts(column: Coded, names: list[str], tuples: bool) -> dict[str, Coded]:
    if not tuples:
        return dict.fromkeys(names, column)
    labels = column.values()
    return {name: column.relabel(rank([label[i] for label in labels])) for i, name in enumerate(names)}


def _with_declared(tally: Tally, options: Options) -> tuple[Tally, dict[str, Any]]:
    """Append a row of count zero for each declared label, with its position from 1. Cells have position 0."""
    roles = [role for role in ("state", "action") if getattr(options, f"{role}s") is not None]
    cells, sizes = len(tally.count), [len(tally.keys[role].labels) for role in roles]
    tally = tally.take(np.concatenate([np.arange(cells), np.zeros(sum(sizes), int)]))
    first_rows = tally.squared.first_rows if tally.squared else None
    for moment in (tally.count, tally.rows, tally.ssd, tally.first, first_rows, tally.followable):
        if moment is not None:
            moment[cells:] = 0
    positions = {f"{role}_position": np.zeros(len(tally.count), np.int64) for role in roles}
    for role, size in zip(roles, sizes, strict=True):
        tally.keys[role].codes[cells : cells + size] = np.arange(size)
        positions[f"{role}_position"][cells : cells + size] = np.arange(size) + 1
        cells += size
    return tally, positions
