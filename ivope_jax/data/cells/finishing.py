"""From a tally to the cells of a fit: settle the labels, and apply the choice on censoring."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..rows.keys import key_texts
from ..rows.roles import names_in
from ..rows.start_rows import StartRows, clusters_in_fit_first
from ..rows.two_way import count_clusters, crossing
from ..rows.weights import RowCount, ratio
from ..tables.coding import Coded, align, objects
from ..tables.labels import lookalikes
from ..tables.orders import joint_order
from . import limits
from .cells import Cells
from .options import Options
from .tally import Tally


def finish(tally: Tally, options: Options) -> Cells:
    """Turn the tally of all the logs into cells."""
    tally = settle_labels(tally, options)
    following, ways = tally.keys.get("next_state"), None
    censored = following.missing() if options.censored == "drop" and following else None
    kept: Any = slice(None) if censored is None else ~censored
    tally = _scaled(tally, kept)
    state, cluster = tally.keys["state"], tally.keys.get("cluster")
    logged_states = np.bincount(state.codes, tally.count, len(state.labels))
    first_states = None if tally.first is None else np.bincount(state.codes, tally.first, len(state.labels))

    if cluster and "second_cluster" in tally.keys:
        cluster, ways = crossing(cluster, tally.keys["second_cluster"])
        tally = replace(tally, keys={**tally.keys, "cluster": cluster})
    every, place = tally, cluster.codes if cluster else None
    dropped = RowCount.of(tally.count, tally.weights, slice(0) if censored is None else censored)
    if censored is not None:
        tally = tally.take(kept)
        place, ways = clusters_in_fit_first(cluster, ways, kept) if cluster else (None, None)
        shrunk = {role: key.compact() for role, key in tally.keys.items() if role in ("cluster", "level")}
        tally = replace(tally, keys={**tally.keys, **shrunk})

    keys, weights = tally.keys, tally.weights
    if not cluster:
        place = np.full(len(every.count), -1)
        place[kept] = np.arange(len(tally.count))
    num_clusters = count_clusters(keys["cluster"].codes if cluster and len(tally.count) else None, ways) or 0
    any_ending = bool(dropped.rows and following and (following.codes == following.ended).any())
    facts = tally.facts.settled(
        options, kept=len(tally.count), dropped=dropped, any_ending=any_ending, clusters=num_clusters
    )
    codes = {role: key.codes.astype(np.int32, copy=False) for role, key in keys.items()}
    return Cells(
        states=tuple(state.values()),
        actions=tuple(keys["action"].values()),
        state_columns=names_in(options.state),
        action_columns=names_in(options.action),
        levels=() if options.basis else tuple(keys["level"].values()),
        crossed=options.crossed,
        state=codes["state"],
        action=codes["action"],
        level=codes["level"],
        next_state=codes.get("next_state"),
        cluster=codes.get("cluster"),
        num_clusters=num_clusters,
        count=tally.count if weights else tally.rows,
        mean=tally.mean,
        ssd=tally.ssd,
        weights=weights,
        ways=ways,
        logged_states=logged_states.astype(np.float64),
        first_states=None if first_states is None else first_states.astype(np.float64),
        start_rows=_start_rows(every, place),
        start_row_state=state.codes,
        facts=facts,
        basis=options.basis and tally.basis[keys["level"].labels],
        followed=None if tally.followed is None else tally.followed[keys["level"].labels][codes["level"]],
        history=tally.history,
        row_keys=tally.row_keys,
        states_declared=options.states is not None,
        actions_declared=options.actions is not None,
        orders=tally.settled_orders,
    )


def _scaled(tally: Tally, kept: Any) -> Tally:
    """Scale any weights so that those of the kept cells add up to Kish's effective number of rows."""
    if tally.weighing is None or not (total := tally.count[kept].sum()):
        return tally
    scale = float(total / tally.weighing.squares[kept].sum())
    return tally.times(scale, tally.weighing.unit / scale)


def _start_rows(tally: Tally, place: Any) -> StartRows:
    rows = StartRows(count=tally.count, first=tally.first, place=place)
    if (weighing := tally.weighing) is None:
        return rows
    of_first = None if tally.first is None else ratio(weighing.first_squares, tally.first)
    return replace(rows, typical=weighing.squares / tally.count, typical_first=of_first)


def settle_labels(tally: Tally, options: Options, *, whole: bool = True) -> Tally:
    """Give states and next states the same labels, apply the declared ones, and look for typos."""
    tally.facts.require_rows(len(tally.count) > 0)
    tally = _with_joint_orders(tally)
    keys, rows = dict(tally.keys), tally.rows.sum() if whole else np.inf
    if options.basis is None:
        limits.check_labels(keys["level"], options.level_columns, rows)
    limits.check_labels(keys["state"], names_in(options.state), rows if options.states is None else np.inf)
    limits.check_labels(keys["action"], names_in(options.action), rows if options.actions is None else np.inf)
    if "next_state" in keys:
        keys["state"], keys["next_state"] = align([keys["state"], keys["next_state"]])

    facts = tally.facts
    units = "episodes" if options.cluster is None else "clusters"
    kinds = {"state": "states", "action": "actions", "level": "instrument levels", "cluster": units}
    kinds["second_cluster"] = units
    for role, what in kinds.items():
        if role in keys and keys[role].labels.dtype == object:
            facts = facts.with_warnings(lookalikes(what, keys[role].values()))

    in_order = True
    if isinstance(options.cluster_column, tuple) and options.cluster_buckets is None:
        # As a cell table holds them, so that both routes number the clusters alike and draw the same ones.
        texts = key_texts(keys["cluster"])
        keys["cluster"], in_order = keys["cluster"].relabel(texts), bool((np.diff(texts.codes) > 0).all())
    for roles, option in ((["state", "next_state"], "states"), (["action"], "actions")):
        if (declared := getattr(options, option)) is not None:
            positions = _positions(keys[roles[0]], declared, option)
            keys.update({role: keys[role].relabel(positions) for role in roles if role in keys})
            in_order &= bool((np.diff(positions.codes) > 0).all())
    tally = replace(tally, keys=keys, facts=facts)
    return tally if in_order else tally.grouped()


def _with_joint_orders(tally: Tally) -> Tally:
    joint = {name: joint_order(orders) for name, orders in tally.orders.items()}
    facts = tally.facts.with_warnings(
        f"The parts of the logs do not put the categories of column {name!r} in one order, so it counts as "
        "unordered, and comparisons such as >= go by the labels. Declare the same categories in every part."
        for name, order in joint.items()
        if order is None
    )
    return replace(tally, facts=facts, orders={name: [order] for name, order in joint.items() if order})


def _positions(column: Coded, declared: tuple[Any, ...], option: str) -> Coded:
    position = {label: index for index, label in enumerate(declared)}
    labels = column.values()
    if unknown := [label for label in labels if label not in position]:
        raise InputError(
            f"The logs hold {listing(unknown)}, which {option}= does not list. It lists {listing(declared)}. "
            "Add them, or correct the logs."
        )
    return Coded(np.array([position[label] for label in labels]), objects(declared))
