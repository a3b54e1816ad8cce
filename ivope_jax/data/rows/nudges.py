"""A randomised nudge less its own expectation, which is independent of everything that came before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..arguments import PROBABILITY_TOLERANCE
from ..tables.coding import Coded, Mask
from ..tables.columns import Floats, read_labels, read_numbers
from ..tables.labels import plain
from .roles import names_in
from .screening import Screened
from .weights import ratio

# A column of numbers with more distinct values than this is a continuous nudge.
MOST_NUDGE_LEVELS = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class Nudges:
    """Arrays have an entry for every row of the table.

    Attributes:
        centred: A dummy for each level but the first, less its chance; or the centred powers of a continuous
            nudge. It is zero in rows that were not randomised, or that lack a value.
        stated: The chances of those levels, if the user gave them.
        impossible: The rows whose nudge had a stated chance of zero.
        crossed: The basis that trusts the state as well: f(s), and today's centred nudge times f(s).
    """

    centred: Floats
    stated: Floats | None = None
    impossible: int = 0
    crossed: Any = None


def centre_nudges(
    rows: Screened, column: Any, probability: Any, given: Sequence[Any] | None, powers: int
) -> Nudges:
    """Centre a nudge on its stated `probability`, or else on its mean within `given`."""
    raw = rows.columns.raw
    nudge = read_labels(raw[column], column).compact()
    labels, known = nudge.values(), nudge.codes < nudge.ended
    continuous = len(labels) > MOST_NUDGE_LEVELS and not isinstance(probability, Mapping)
    if continuous and not all(isinstance(label, Real) for label in labels):
        raise InputError(
            f"The nudge {column!r} has {len(labels):,} levels, and chances are estimated for at most "
            f"{MOST_NUDGE_LEVELS}. Merge levels, or map each to its chance with probability=."
        )
    if continuous and probability is not None:
        raise InputError(
            f"The nudge {column!r} has {len(labels):,} values, so it counts as continuous and has no "
            "single probability=. Name the columns that its mean depends on with given=, or pass given=[] if "
            "there are none."
        )
    if probability is not None:
        return _on_stated(nudge, *_stated_chances(rows, column, labels, probability))
    if not continuous:
        return Nudges(
            centred=_less_means(rows, 1.0 * (nudge.codes[:, None] == np.arange(1, len(labels))), known, given)
        )
    values = read_numbers(raw[column], column)[:, None]
    linear = _less_means(rows, np.nan_to_num(values - np.nanmean(values)), known, given)
    return Nudges(
        centred=_less_means(rows, (linear / linear.std()) ** np.arange(1, powers + 1), known, given)
    )


def _stated_chances(
    rows: Screened, column: Any, labels: list[Any], probability: Any
) -> tuple[list[int], Floats]:
    """Return the place of each logged level among all the levels, and each row's chance of all of them."""
    if not isinstance(probability, Mapping):
        if not set(labels) <= {0, 1}:
            raise InputError(
                f"One probability= suits a nudge of 0 or 1, but {column!r} holds {listing(labels)}. Map "
                "each level to its chance, as in probability={'email': 0.2, 'push': 'push_chance'}; one may "
                "be left out."
            )
        probability = {1: probability}
    chances, length = {}, len(rows.columns.reward)
    for level, chance in probability.items():
        values = (
            read_numbers(rows.columns.raw[chance], chance)
            if isinstance(chance, str)
            else np.full(length, chance, float)
        )
        if (wrong := (values < 0) | (values > 1)).any():
            raise InputError(
                f"Column {chance!r} holds the probability "
                f"{values[wrong][0]:g}{rows.columns.table.first_of(wrong)}. Each must lie in [0, 1]; divide "
                "percentages by 100."
            )
        chances[plain(level)] = values
    unlisted, rest = (
        [label for label in labels if label not in chances],
        1 - sum(chances.values(), np.zeros(length)),
    )
    if len(unlisted) > 1:
        raise InputError(
            f"probability= gives no chance for {listing(unlisted)} of {column!r}. Only one level may be "
            "left out."
        )
    if (rest < -PROBABILITY_TOLERANCE).any() or (
        not unlisted and len(chances) > 1 and (rest > PROBABILITY_TOLERANCE).any()
    ):
        raise InputError(
            f"The chances in probability= must sum to one over the levels of {column!r}, in every row."
        )
    chances = {
        next(iter(unlisted), None): np.where(np.abs(rest) <= PROBABILITY_TOLERANCE, 0, rest),
        **chances,
    }
    return [list(chances).index(label) for label in labels], np.column_stack(list(chances.values()))


def _on_stated(nudge: Coded, places: list[int], chances: Floats) -> Nudges:
    drawn = np.array([*places, -1, -1])[nudge.codes][:, None] == np.arange(chances.shape[1])
    own = (drawn * chances).sum(axis=1)
    # With no level left out, the first column is empty and the next is the one to leave out.
    levels = slice(1 if np.nanmax(chances[:, 0]) > 0 else 2, None)
    centred = np.where(((own > 0) & (own < 1))[:, None], drawn - chances, 0)[:, levels]
    return Nudges(
        centred=centred, stated=chances[:, levels], impossible=int((drawn.any(axis=1) & (own == 0)).sum())
    )


def _less_means(rows: Screened, values: Floats, known: Mask, given: Sequence[Any] | None) -> Floats:
    roles, count = rows.columns.roles, rows.columns.count
    names = names_in(roles.state) + names_in(roles.time) if given is None else given
    group = np.zeros(len(known), np.int64)
    for name in names:
        column = read_labels(rows.columns.raw[name], name)
        known = known & (column.codes < column.ended)
        group = np.unique(group * column.size + column.codes, return_inverse=True)[1]
    weight = known * (1.0 if count is None else np.nan_to_num(count))
    sizes = np.bincount(group, weight)
    if weight[sizes[group] < 2].sum() > weight.sum() / 2:
        raise InputError(
            f"The nudge's chances cannot be estimated within {listing(names)}: most rows are alone in their "
            "group, as with continuous states or near-unique times. Give iv.randomized the probability=, or "
            "name the few columns that it depended on with given=."
        )
    if rows.columns.weight is not None:
        # A group with no weight is still centred, since its nudges are the lags of later rows.
        weighted = weight * np.nan_to_num(rows.columns.weight)
        weight = np.where(np.bincount(group, weighted)[group] > 0, weighted, weight)
        sizes = np.bincount(group, weight)
    means = np.column_stack([np.zeros(len(sizes)), *(np.bincount(group, weight * x) for x in values.T)])[
        :, 1:
    ]
    return (values - ratio(means, sizes[:, None])[group]) * known[:, None]
