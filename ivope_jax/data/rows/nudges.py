"""A randomised nudge less its own expectation, which is independent of everything that came before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.returns.design import nudge_contrasts
from ...errors import InputError, listing
from ...runtime import programs
from ..arguments import PROBABILITY_TOLERANCE
from ..tables.coding import Coded, Mask
from ..tables.columns import Floats, read_labels, read_numbers
from ..tables.labels import plain
from .missing import count_rows
from .roles import names_in
from .screening import Screened
from .weights import ratio

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A column of numbers with more distinct values than this, and than there are actions, is a continuous nudge.
MOST_NUDGE_LEVELS = 20
# With estimated chances, a nudge was certain in a group that has no others, but should have so many.
LEAST_EXPECTED = 20
# A group's variance of a continuous nudge is blended with that of so many rows from all the groups.
BLENDED_ROWS = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class Nudges:
    """Arrays have an entry for every row of the table.

    Attributes:
        drawn: The nudge itself.
        centred: A dummy for each level but the first, less its chance; or the centred powers of a continuous
            nudge. It is zero in rows that were not randomised, or that lack a value.
        scaled: The same contrasts over the chance of the nudge that was drawn, or over a continuous one's
            variance. Effects are then averaged over the rows, and not by how evenly each was randomised.
        chances: Those of the levels. A continuous nudge has none.
        stated: Whether the user gave them.
        free: Where a policy may choose, since the row was available and its nudge was not certain.
        certain: The rows that were available, and yet not randomised.
        impossible: The rows whose nudge had a stated chance of zero.
        markov: Whether the user asked for the Markov model.
        more_lags: Whether episodes are long enough for more earlier nudges than the basis holds.
        terms: f(s), as a sparse matrix.
        crossed: The basis that trusts the state as well: f(s), and today's centred nudge times f(s).
    """

    drawn: Coded
    centred: Floats
    scaled: Floats
    chances: Floats
    stated: bool = False
    free: Mask
    certain: int
    impossible: int = 0
    markov: bool = False
    more_lags: bool = False
    terms: "csr_array | None" = None
    crossed: "csr_array | None" = None


def centre_nudges(
    rows: Screened,
    column: str,
    probability: Any,
    given: Sequence[Any] | None,
    available: Mask,
    powers: int,
    num_actions: int,
) -> Nudges:
    """Centre a nudge on its stated `probability`, or else on its mean within `given`."""
    raw = rows.columns.raw
    nudge = read_labels(raw[column], column)
    nudge = nudge.mark(~available, nudge.blank).compact()
    labels, known, most = nudge.values(), nudge.codes < nudge.ended, max(MOST_NUDGE_LEVELS, num_actions)
    continuous = len(labels) > most and not isinstance(probability, Mapping)
    if continuous and not all(isinstance(label, Real) for label in labels):
        raise InputError(
            f"The nudge {column!r} has {len(labels):,} levels, and chances are estimated for at most "
            f"{most}. Merge levels, or map each to its chance with probability=."
        )
    if continuous and probability is not None:
        raise InputError(
            f"The nudge {column!r} has {len(labels):,} values, so it counts as continuous and has no "
            "single probability=. Name the columns that its mean depends on with given=, or pass given=[] if "
            "there are none."
        )
    if probability is not None:
        places, chances = _stated_chances(rows, column, labels, probability, available)
        drawn = np.array([*places, -1, -1])[nudge.codes][:, None] == np.arange(chances.shape[1])
        own = np.nansum(drawn * chances, axis=1)
        randomised = (own > 0) & (own < 1) & ~np.isnan(chances.sum(axis=1))
        return Nudges(
            drawn=nudge,
            **_contrasts(drawn, chances, randomised),
            stated=True,
            free=randomised,
            certain=_counted(rows, own >= 1),
            impossible=_counted(rows, known & (own == 0)),
        )

    groups = _Groups.of(rows, known, given)
    certain = groups.lacking_choice(nudge.codes)
    found: dict[str, Any] = {"drawn": nudge, "free": available & ~certain, "certain": _counted(rows, certain)}
    if not continuous:
        drawn = nudge.codes[:, None] == np.arange(len(labels))
        chances = groups.means(1.0 * drawn)
        own = (drawn * chances).sum(axis=1)
        return Nudges(**found, **_contrasts(drawn, chances, groups.known & (own > 0) & (own < 1 - 1e-12)))

    values = np.where(known, read_numbers(raw[column], column), np.nan)[:, None]
    if (infinite := np.isinf(values[:, 0])).any():
        raise InputError(
            f"The nudge {column!r} is infinite{rows.columns.table.first_of(infinite)}. Correct or remove "
            "such rows."
        )
    linear = groups.centred(np.nan_to_num(values - np.nanmean(values))) * ~certain[:, None]
    linear = ratio(linear, np.sqrt(np.mean(linear[known] ** 2)))
    centred, size = groups.centred(linear ** np.arange(1, powers + 1)), groups.sizes[:, None]
    variance = (size * groups.means(linear**2) + BLENDED_ROWS) / (size + BLENDED_ROWS)
    return Nudges(**found, centred=centred, scaled=centred / variance, chances=centred[:, :0])


def _counted(rows: Screened, chosen: Mask) -> int:
    count = rows.columns.count
    return count_rows(chosen[rows.complete], None if count is None else count[rows.complete])


def _contrasts(drawn: Mask, chances: Floats, randomised: Mask) -> dict[str, Any]:
    """The first level is left out."""
    chances = np.where(randomised[:, None], chances, 0)
    centred, scaled = programs.on_host(nudge_contrasts, drawn, chances)
    levels = np.flatnonzero(chances.any(axis=0))[1:]
    return {"centred": centred[:, levels], "scaled": scaled[:, levels], "chances": chances[:, levels]}


def _stated_chances(
    rows: Screened, column: Any, labels: list[Any], probability: Any, available: Mask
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
        values = np.where(available, values, np.nan)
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


@dataclass(frozen=True, eq=False)
class _Groups:
    """The rows that are taken to share their chances.

    Attributes:
        margins: Each row's group by each of the columns alone, and last by all together.
        known: The rows that have a nudge and all those columns.
        count: How many known rows each row stands for, and `weight` their weight.
    """

    margins: list[NDArray[np.intp]]
    known: Mask
    count: Floats
    weight: Floats

    @staticmethod
    def of(rows: Screened, known: Mask, given: Sequence[Any] | None) -> "_Groups":
        table, roles = rows.columns, rows.columns.roles
        names = names_in(roles.state) + names_in(roles.time) if given is None else given
        group, margins = np.zeros(len(known), np.intp), []
        for name in names:
            column = read_labels(table.raw[name], name)
            known = known & (column.codes < column.ended)
            group = np.unique(group * column.size + column.codes, return_inverse=True)[1]
            margins.append(column.codes.astype(np.intp))
        weight = count = np.where(known, 1.0 if table.count is None else np.nan_to_num(table.count), 0)
        if count[np.bincount(group, count)[group] < 2].sum() > count.sum() / 2:
            raise InputError(
                f"The nudge's chances cannot be estimated within {listing(names)}: most rows are alone in "
                "their group, as with continuous states or near-unique times. Give iv.randomized the "
                "probability=, or name the few columns that it depended on with given=."
            )
        if table.weight is not None:
            # A group with no weight is still centred, since its nudges are the lags of later rows.
            weighted = count * np.nan_to_num(table.weight)
            weight = np.where(np.bincount(group, weighted)[group] > 0, weighted, count)
        return _Groups([*margins, group], known, count, weight)

    @property
    def sizes(self) -> Floats:
        return np.asarray(np.bincount(self.margins[-1], self.count), float)[self.margins[-1]]

    def means(self, values: Floats) -> Floats:
        group = self.margins[-1]
        sums = np.column_stack([np.bincount(group, self.weight * x) for x in (1, *values.T)])
        return ratio(sums[:, 1:], sums[:, :1])[group]

    def centred(self, values: Floats) -> Floats:
        return (values - self.means(values)) * self.known[:, None]

    def lacking_choice(self, nudge: NDArray[np.integer]) -> Mask:
        """Select the rows of groups that all got one nudge, and are too large for that to be chance."""
        certain, others = (
            np.zeros_like(self.known),
            1 - ratio(np.bincount(nudge, self.count), self.count.sum()),
        )
        for group in self.margins:
            example = np.zeros(group.max() + 1, nudge.dtype)
            example[group[self.known]] = nudge[self.known]
            alike = np.bincount(group, self.count * (nudge != example[group])) == 0
            certain |= (alike & (np.bincount(group, self.count) * others[example] >= LEAST_EXPECTED))[group]
        return certain & self.known
