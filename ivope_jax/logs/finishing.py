"""From a tally to the cells of a fit: settle the labels, apply the choice on censoring, and warn."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError, listing, warn
from . import limits
from .cells import Cells
from .coding import Coded, align, objects
from .grouping import group
from .labels import lookalikes
from .missing import MISSING_REASON, in_rows
from .options import Options, names_in
from .tally import Tally, distinct

FEW_CLUSTERS = 30
CENSORED_REASON = "censored, with no next state"


def finish(tally: Tally, options: Options) -> Cells:
    """Turn the tally of all the logs into cells, and give its warnings."""
    tally, concerns = settle_labels(tally, options)
    state = tally.keys["state"]
    logged_states = np.bincount(state.codes, tally.count, len(state.labels))
    first_states = None if tally.first is None else np.bincount(state.codes, tally.first, len(state.labels))
    left_out = {MISSING_REASON: tally.facts.incomplete} if tally.facts.incomplete else {}

    censored = tally.keys["next_state"].missing() if "next_state" in tally.keys else None
    if censored is not None and options.censored == "drop":
        left_out[CENSORED_REASON] = int(tally.count[censored].sum())
        concerns += _dropping_concerns(tally, left_out[CENSORED_REASON])
        tally = tally.take(~censored)
        shrunk = {role: key.compact() for role, key in tally.keys.items() if role in ("cluster", "level")}
        tally = replace(tally, keys={**tally.keys, **shrunk})

    keys = tally.keys
    num_clusters = len(keys["cluster"].labels) if "cluster" in keys else 0
    if "cluster" in keys:
        concerns += cluster_concerns(num_clusters, options)
    for concern in distinct(concerns):
        warn(concern)
    codes = {role: key.codes.astype(np.int32, copy=False) for role, key in keys.items()}
    return Cells(
        states=tuple(state.values()),
        actions=tuple(keys["action"].values()),
        levels=tuple(keys["level"].values()),
        crossed=options.crossed,
        state=codes["state"],
        action=codes["action"],
        level=codes["level"],
        next_state=codes.get("next_state"),
        cluster=codes.get("cluster"),
        num_clusters=num_clusters,
        count=tally.count,
        mean=tally.mean,
        ssd=tally.ssd,
        logged_states=logged_states.astype(np.float64),
        first_states=None if first_states is None else first_states.astype(np.float64),
        reward_range=tally.facts.reward_range,
        left_out=left_out,
        instrument_fixed=tally.facts.instrument_fixed,
        concerns=distinct(concerns),
        states_declared=options.states is not None,
        actions_declared=options.actions is not None,
    )


def settle_labels(tally: Tally, options: Options, *, whole: bool = True) -> tuple[Tally, list[str]]:
    """Give states and next states the same labels, apply the declared ones, and look for typos."""
    if not len(tally.count):
        dropped = f": all {tally.facts.incomplete:,} lack a value" if tally.facts.incomplete else ""
        raise InputError(f"The table is empty. It has no rows to fit{dropped}.")
    keys, rows = dict(tally.keys), tally.count.sum() if whole else np.inf
    limits.check_labels(keys["level"], options.level_columns, rows)
    limits.check_labels(keys["state"], names_in(options.state), rows if options.states is None else np.inf)
    limits.check_labels(keys["action"], [options.action], rows if options.actions is None else np.inf)
    if "next_state" in keys:
        keys["state"], keys["next_state"] = align([keys["state"], keys["next_state"]])

    concerns = list(tally.facts.concerns)
    units = "episodes" if options.cluster is None else "clusters"
    kinds = {"state": "states", "action": "actions", "level": "instrument levels", "cluster": units}
    for role, what in kinds.items():
        if role in keys and keys[role].labels.dtype == object:
            concerns += lookalikes(what, keys[role].values())

    in_order = True
    for roles, option in ((["state", "next_state"], "states"), (["action"], "actions")):
        if (declared := getattr(options, option)) is not None:
            positions = _positions(keys[roles[0]], declared, option)
            keys.update({role: keys[role].relabel(positions) for role in roles if role in keys})
            in_order &= bool((np.diff(positions.codes) > 0).all())
    if in_order:
        return replace(tally, keys=keys), concerns
    cells = group(list(keys.values()), tally.mean, tally.count, tally.ssd, tally.first)
    keys = {role: replace(keys[role], codes=codes) for role, codes in zip(keys, cells.codes, strict=True)}
    return replace(
        tally, keys=keys, count=cells.count, mean=cells.mean, ssd=cells.ssd, first=cells.first
    ), concerns


def _positions(column: Coded, declared: tuple[Any, ...], option: str) -> Coded:
    position = {label: index for index, label in enumerate(declared)}
    labels = column.values()
    if unknown := [label for label in labels if label not in position]:
        raise InputError(
            f"The logs hold {listing(unknown)}, which {option}= does not list. It lists {listing(declared)}. "
            "Add them, or correct the logs."
        )
    return Coded(np.array([position[label] for label in labels]), objects(declared))


def _dropping_concerns(tally: Tally, dropped: int) -> list[str]:
    share, following = dropped / tally.count.sum(), tally.keys["next_state"]
    if share == 1:
        raise InputError(
            "Every row is censored, so censored='drop' leaves none. Check terminal=, next_state= and time=. "
            "To evaluate single steps at discount=0, leave out next_state=, episode= and time=."
        )
    what = f"censored='drop' left out {in_rows(dropped)} ({share:.1%})"
    if tally.facts.cut_off and (following.codes == following.ended).any():
        return [
            f"{what}, and the logs stop at a fixed step. Terminal rows at that step stay and the others go, "
            "so episodes seem to end sooner than they do and values are biased. Use censored='keep'."
        ]
    if share > 0.05:
        return [
            f"{what}. Values are biased if those differ from the rows that stay, as when terminal rows can "
            "never be censored. Compare with censored='keep'."
        ]
    return []


def cluster_concerns(clusters: int, options: Options) -> list[str]:
    """Refuse one cluster, and return a warning if there are few."""
    if clusters == 1:
        raise InputError(
            f"Column {options.cluster_column!r} puts all rows in one cluster, which gives no standard error. "
            "Name a finer cluster=, or pass cluster=False if the rows can count as independent."
        )
    if clusters < FEW_CLUSTERS:
        remedy = " Raise cluster_buckets=." if clusters == options.cluster_buckets else ""
        return [
            f"There are only {clusters} clusters. With fewer than {FEW_CLUSTERS}, standard errors are "
            f"unreliable and tend to be too small.{remedy}"
        ]
    return []
