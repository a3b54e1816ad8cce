"""The cell table: a stored format that describes itself. docs/formats.md defines it.

Every later release must read what this one writes, so columns may be added but never change meaning.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..logs.logs import Logs
from ..rows.roles import names_in
from ..rows.screening import Pooled
from ..tables.coding import crossed_labels, objects
from ..tables.columns import Floats, read_counts, read_flags, read_labels, read_numbers
from ..tables.tables import Table, collected, located, require_columns
from . import schema, weight_columns
from .options import Options
from .reading import tally_table
from .settling import finish
from .shape_columns import read_shape, shape_names

# A table has the lowest version that holds it, so that no release misreads its weights or its clusters.
PLAIN, WEIGHTED, TWO_WAY = VERSIONS = 1, 2, 3
FOLLOW_UP = "follow_up_chance"
_REQUIRED = ("cells_version", "count", "reward_mean", "reward_variance")
_OPTIONAL = (
    *("state", "next_state", "instrument", "crossed", "terminal", "cluster", "cluster_buckets", "first_rows"),
    *("reward_min", "reward_max", "censored", "incomplete_rows", "instrument_fixed", "cut_off"),
    *("state_position", "action_position", "cluster_is_episode", FOLLOW_UP, schema.COLUMN),
)
_NO_LABEL = 0
_PART = re.compile(r"(state|next_state|instrument|action)_(\d+)(?:_lagged)?")


def read_cell_table(
    table: Any, *, states: Any = None, actions: Any = None, censored: str = "raise"
) -> tuple[Logs, Options]:
    """Read a cell table, or several concatenated. Arguments off their defaults override its choices."""
    cells = _known_columns(collected(table))
    count = _numbers(cells, "count", read_counts)
    bandit = _columns_of(cells, "state") is None
    cells, options = _roles(cells)
    options = replace(
        options,
        states=_declared(cells, "state_position", options.state) if states is None else states,
        actions=_declared(cells, "action_position", options.action) if actions is None else actions,
        censored=_setting(cells, "censored", "raise") if censored == "raise" else censored,
    )
    mean, variance = _numbers(cells, "reward_mean"), _numbers(cells, "reward_variance")
    first = _numbers(cells, "first_rows", read_counts) if "first_rows" in cells.names else None
    if (variance < 0).any() or (first is not None and (first > count).any()):
        raise InputError(
            "In a cell table, 'reward_variance' is never negative and 'first_rows' never exceeds 'count'."
        )
    reach = np.sqrt(variance * np.maximum(count - 1, 0))  # No reward lies further from its cell's mean.
    low = _numbers(cells, "reward_min") if "reward_min" in cells.names else mean - reach
    high = _numbers(cells, "reward_max") if "reward_max" in cells.names else mean + reach
    lagged = tuple(name for name in names_in(options.instrument) if name.endswith("_lagged"))
    remedy = "filter those rows out of the cell table"
    pooled = Pooled(
        mean=mean,
        variance=variance,
        bounds=(low, high),
        first=first,
        chance=_chance(cells),
        lagged=lagged,
        remedy=remedy,
    )
    if options.weight is not None:
        squared, first_weight = weight_columns.read_squared_weights(partial(_numbers, cells), cells.names)
        pooled = replace(pooled, squared=squared, first=first_weight)
    if options.cluster is None:
        pooled = replace(pooled, shape=read_shape(cells, count, variance, pooled.squared))
    own = {"state": () if bandit else names_in(options.state), "action": names_in(options.action)}
    names, orders = schema.read_schema(cells, own)
    with located("In the cell table"):
        tally = tally_table(cells, options, pooled=pooled)

    fixed = set(_values(cells, "instrument_fixed")) - {"unknown"}
    incomplete, weightless = (
        int(_numbers(cells, name, read_counts).sum()) if name in cells.names else 0
        for name in ("incomplete_rows", weight_columns.WEIGHTLESS)
    )
    facts = replace(
        tally.facts,
        incomplete=incomplete,
        # The table does not say what they weighed.
        incomplete_weight=incomplete * tally.count.sum() / max(tally.rows.sum(), 1),
        heaviest=weight_columns.read_heaviest(cells, tally),
        weightless=tally.facts.weightless + weightless,
        in_episodes="instrument_fixed" in cells.names,
        instrument_fixed=fixed == {"yes"} if fixed else None,
        cut_off=any(_values(cells, "cut_off")),
        warnings=tally.facts.warnings + _split_warnings(cells, first),
    )
    users = names or {name: name for name in options.pair_columns}
    orders_by_name = {users[name]: found for name, found in {**tally.orders, **orders}.items()}
    result = finish(replace(tally, facts=facts, orders=orders_by_name), options, users)
    only = {"state": replace(result.keys["state"], labels=objects([None]))} if bandit else {}
    logs = replace(
        result,
        keys={**result.keys, **only},
        state_columns=tuple(users[name] for name in own["state"]),
        action_columns=tuple(users[name] for name in own["action"]),
        named=names is not None,
    )
    return logs, options


def _chance(cells: Table) -> Floats | None:
    """A part that lacks it knew nothing of times, so all its rows could be followed alike."""
    if FOLLOW_UP not in cells.names:
        return None
    chance = np.nan_to_num(read_numbers(cells.column(FOLLOW_UP), FOLLOW_UP), nan=1)
    if not ((chance >= 0) & (chance <= 1 + 1e-6)).all():
        raise InputError(f"In a cell table, {FOLLOW_UP!r} lies between 0 and 1. Correct or drop that column.")
    return chance


def _split_warnings(cells: Table, first: Floats | None) -> tuple[str, ...]:
    """Warn of episodes that begin more than once, where the table says that its clusters are episodes."""
    if first is None or not {"cluster", "cluster_is_episode"} <= set(cells.names):
        return ()
    episode = read_labels(cells.column("cluster"), "cluster")
    known, _ = read_flags(cells.column("cluster_is_episode"), "cluster_is_episode")
    split = np.flatnonzero(np.bincount(episode.codes, (first > 0) * known) > 1)
    if not len(split):
        return ()
    labels = episode.values()
    return (
        f"Some episodes begin more than once in the cell table: {listing([labels[code] for code in split])}. "
        "If they were split between pieces, iv.FIRST_STATES counts each part as an episode, and next states "
        "and lags are lost at the cuts: summarise whole episodes. If pieces reuse ids, make them distinct.",
    )


def _known_columns(table: Table) -> Table:
    """Match names whatever their case, as warehouses change it, and refuse what may be a misspelt role."""
    if "action" not in table.levels:  # The index is then the user's own, as from pd.concat(keys=...).
        table = Table(table.native, tuple(name for name in table.names if name not in table.levels))
    spelt = tuple(str(name).lower() for name in table.names)
    if "cells_version" not in spelt:
        raise InputError(
            "This is not a cell table: it has no column 'cells_version'. Make one with iv.summarize or its "
            "SQL, or pass logged rows to iv.fit."
        )
    version = _version(table.column(table.names[spelt.index("cells_version")]))
    weighted = version == WEIGHTED or (version == TWO_WAY and weight_columns.WEIGHT in spelt)
    # Older tables, as from SQL, may have a second way without the version that announces it.
    two_ways = ("cluster", "second_cluster") * (version == TWO_WAY or "second_cluster" in spelt)
    optional = (*_OPTIONAL, *shape_names(weighted))
    known = {
        lower: name
        for lower, name in zip(spelt, table.names, strict=True)
        if lower in (*_REQUIRED, *optional, "action", *two_ways, *weight_columns.ALL * weighted)
        or _PART.fullmatch(lower)
    }
    require_columns(known, spelt)
    columns = table.columns(known.values())
    cells = Table({lower: columns[name] for lower, name in known.items()}, tuple(known))
    if weighted:  # A light row can lie any distance from its cell's mean, so the variances give no bounds.
        of_first_rows = weight_columns.OF_FIRST_ROWS * ("first_rows" in known)
        require_columns((*weight_columns.REQUIRED, *of_first_rows, "reward_min", "reward_max"), spelt)
    require_columns(_REQUIRED + two_ways + (() if "action_1" in known else ("action",)), spelt)
    for name in set(spelt) - set(known):
        if close := get_close_matches(name, sorted(set(optional) - set(known)), n=1, cutoff=0.8):
            raise InputError(
                f"The cell table's column {name!r} has no role. Rename it {close[0]!r}, or drop it."
            )
    return cells


def _version(column: Any) -> int:
    if not len(column):
        raise InputError("The cell table is empty.")
    versions = _values(Table({"cells_version": column}, ("cells_version",)), "cells_version")
    if unknown := [version for version in versions if version not in VERSIONS]:
        raise InputError(
            f"The cell table has cells_version {listing(unknown)}, and this release reads versions {PLAIN} "
            f"to {TWO_WAY}. Upgrade ivope_jax."
        )
    if len(versions) > 1:
        raise InputError(
            f"The cell table joins parts of cells_version {listing(versions)}: some have weights, or two-way "
            "clusters, and others do not. Summarise every part alike, with any weights on one scale."
        )
    return versions[0]


def _roles(cells: Table) -> tuple[Table, Options]:
    """Derive the column options from the column names."""
    state, next_state, level = (_columns_of(cells, role) for role in ("state", "next_state", "instrument"))
    if state is None:
        # A bandit's one state has no label, and any value in 'next_state' says that the process went on.
        state, only = "state", np.full(len(cells.column("count")), _NO_LABEL)
        added: dict[str, Any] = {"state": only}
        if next_state is not None:
            following = read_labels(cells.column("next_state"), "next_state")
            added["next_state"] = np.where(following.codes == following.blank, np.nan, only)
        cells = Table(cells.native | added, tuple(cells.native | added))
        crossed = True
    else:
        require_columns(["crossed"], cells.names)
        crossed = _setting(cells, "crossed", None)
        if crossed not in (0, 1):
            raise InputError(f"Column 'crossed' must hold booleans or 0/1, not {crossed!r}.")
    options = Options(
        state=state,
        next_state=next_state,
        instrument=(names_in(state) if crossed else ()) + names_in(level),
        # Beside 'action', a column such as 'action_1' is the user's own.
        action="action" if "action" in cells.names else _columns_of(cells, "action"),
        reward="reward_mean",
        count="count",
        weight=weight_columns.WEIGHT if weight_columns.WEIGHT in cells.names else None,
        terminal="terminal" if "terminal" in cells.names else None,
        cluster=[name for name in ("cluster", "second_cluster") if name in cells.names] or None,
    )
    _setting(cells, "cluster_buckets", None)  # Buckets of different sizes would split clusters.
    return cells, options


def _columns_of(cells: Table, role: str) -> Any:
    matches = (_PART.fullmatch(str(name)) for name in cells.names)
    parts = sorted((int(match[2]), match[0]) for match in matches if match and match[1] == role)
    names = tuple(name for _, name in parts)
    if [number for number, _ in parts] != list(range(1, len(parts) + 1)) or (names and role in cells.names):
        raise InputError(
            f"A cell table has either the column {role!r} or '{role}_1', '{role}_2' and so on, but this "
            f"one has {listing(cells.names, 30)}. Concatenate only tables made with the same options."
        )
    return names or (role if role in cells.names else None)


def _numbers(cells: Table, name: str, read: Callable[[Any, str], Floats] = read_numbers) -> Floats:
    values = read(cells.column(name), name)
    if not (finite := np.isfinite(values)).all():
        raise _incomplete(cells, name, ~finite)
    return values


def _values(cells: Table, name: str) -> list[Any]:
    if name not in cells.names:
        return []
    column = read_labels(cells.column(name), name).compact()
    if (missing := column.missing()) is not None:
        raise _incomplete(cells, name, missing)
    return column.values()


def _setting(cells: Table, name: str, default: Any) -> Any:
    values = _values(cells, name) or [default]
    if len(values) > 1:
        raise InputError(
            f"Column {name!r} holds {listing(values)}, so the table joins parts that were summarised "
            "differently. Concatenate only tables made with the same options."
        )
    return values[0]


def _declared(cells: Table, name: str, columns: Any) -> list[Any] | None:
    if name not in cells.names:
        return None
    position = _numbers(cells, name, read_counts)
    parts = [read_labels(cells.column(part), part).take(position > 0) for part in names_in(columns)]
    column = crossed_labels(parts) if isinstance(columns, tuple) else parts[0]
    if not len(column.codes) or column.missing() is not None:
        return None  # The rows that declare the labels have been filtered out.
    pairs = np.unique(np.stack([position[position > 0].astype(np.int64), column.codes], axis=1), axis=0)
    if not np.array_equal(pairs[:, 0], np.arange(len(pairs)) + 1):
        raise InputError(
            f"Column {name!r} joins different lists of labels. Pass the right one to iv.fit_cells."
        )
    return objects(column.values())[pairs[:, 1]].tolist()


def _incomplete(cells: Table, name: str, rows: np.ndarray) -> InputError:
    return InputError(
        f"Column {name!r} of the cell table lacks a finite value{cells.first_of(rows)}. Leave such rows "
        "out before grouping, and concatenate only tables made with the same options."
    )
