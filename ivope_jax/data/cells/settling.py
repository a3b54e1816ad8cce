"""Settle the labels of a finite fit, once all its logs have been tallied."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..logs.logs import Logs
from ..logs.tally import Tally
from ..rows.keys import key_texts
from ..rows.roles import names_in
from ..tables.coding import Coded, align, objects, rank
from ..tables.labels import lookalikes
from ..tables.orders import Order, joint_order
from . import limits
from .options import Options


def finish(tally: Tally, options: Options, names: Mapping[Hashable, Hashable] | None = None) -> Logs:
    """Turn the tally of all the logs into their record. `names` is that of `settle_labels`."""

    def groups(tally: Tally) -> Iterator[NDArray[np.intp]]:
        state, joined = tally.keys["state"].compact(), isinstance(options.state, tuple)
        yield tally.keys["action"].codes
        for part in zip(*state.values(), strict=False) if joined else [state.values()]:
            yield rank(part).codes[state.codes]

    return replace(
        Logs.of(settle_labels(tally, options, names=names), options, groups), crossed=options.crossed
    )


def settle_labels(
    tally: Tally, options: Options, *, whole: bool = True, names: Mapping[Hashable, Hashable] | None = None
) -> Tally:
    """Give states and next states the same labels, put them in order, and look for typos.

    For a cell table, `names` gives the user's name for each column, by which the tally's orders go.
    """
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
    orders = [tally.settled_orders.get((names or {}).get(x, x)) for x in names_in(options.state)]
    states = options.states
    if states is None and any(orders):
        states = _in_declared_order(keys["state"].values(), orders, isinstance(options.state, tuple))
    for roles, option, declared in (
        (["state", "next_state"], "states", states),
        (["action"], "actions", options.actions),
    ):
        if declared is not None:
            positions = _positions(keys[roles[0]], tuple(declared), option)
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


def _in_declared_order(labels: list[Any], orders: Sequence[Order | None], tuples: bool) -> list[Hashable]:
    """Sort labels by each column in turn, in its order if it has one. Strays come last."""
    places = []
    for part, order in zip(zip(*labels, strict=True) if tuples else [labels], orders, strict=True):
        place = {label: index for index, label in enumerate(order or ())}
        places += [[place.get(label, len(place)) for label in part], rank(part).codes.tolist()]
    return [labels[index] for index in np.lexsort(places[::-1])]


def _positions(column: Coded, declared: tuple[Any, ...], option: str) -> Coded:
    position = {label: index for index, label in enumerate(declared)}
    labels = column.values()
    if unknown := [label for label in labels if label not in position]:
        raise InputError(
            f"The logs hold {listing(unknown)}, which {option}= does not list. It lists {listing(declared)}. "
            "Add them, or correct the logs."
        )
    return Coded(np.array([position[label] for label in labels]), objects(declared))
