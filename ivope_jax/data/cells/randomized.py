"""The instrument that trusts nothing but a randomisation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...core.returns.design import lasting_share
from ...errors import InputError
from ...runtime import programs
from ..arguments import checked_count, checked_number
from ..rows.episodes import Links
from ..rows.history import moves_at_random
from ..rows.keys import key_of
from ..rows.missing import either
from ..rows.nudges import Nudges, centre_nudges
from ..rows.roles import names_in
from ..rows.screening import Blanks, Columns, Screened
from ..rows.variables import Variable
from ..tables.coding import Coded, Mask, constant, crossed_labels
from ..tables.columns import Floats, read_flags
from .instrument_basis import InstrumentBasis

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_LAGS = 50
# The basis's Gram matrix is dense.
MOST_COLUMNS, MOST_ENTRIES = 4096, 2**27
# Centring within episodes fills in the basis. Logs too large for that have the least need of it.
MOST_CENTRED_ENTRIES = 2**24


@dataclass(frozen=True, repr=False)
class Randomized(InstrumentBasis):
    """Made by `randomized`. With c = the scaled nudge ⊗ f(state), the model's basis is [1, cₜ, cₜ₋₁, …].

    Today's c identifies what the action does. Earlier ones move the state at random, and so identify what the
    state does. The terms of f that do not move at random join the constant.
    """

    probability: Any
    given: tuple[Any, ...] | None
    lags: int
    available: str | None
    markov: bool

    def __repr__(self) -> str:
        return f"randomized({self.columns[0]!r})"

    @property
    def instruments(self) -> tuple[str, ...]:
        return self.columns[:1]

    def _available(self, table: Columns) -> Mask:
        if self.available is None:
            return np.ones(len(table.reward), bool)
        return read_flags(table.raw[self.available], self.available)[0]

    def excusing(self, blanks: Blanks, table: Columns) -> Blanks:
        """A row that was not available needs no nudge and no chance."""
        roles, available = table.roles, self._available(table)
        needed = (self.available, *names_in(roles.state), *names_in(roles.action))
        return {
            name: blank
            if blank is None or name in needed or name not in self.columns
            else either(blank & available)
            for name, blank in blanks.items()
        }

    def build(self, rows: Screened, state: Coded, coded: Mapping[Any, Coded]) -> tuple[Any, Nudges]:
        roles = rows.columns.roles
        rows.facts.require_rows(len(state.codes[rows.complete]) > 0)
        steady = [
            coded[name]
            for name in names_in(roles.state)
            if not moves_at_random(Variable.of(coded[name]), rows.links)
        ]
        constant_part = (crossed_labels(steady) if steady else constant(len(state.codes))).dummies()
        actions = len(key_of(coded, roles.action).compact().labels)
        return self.basis(rows, state.dummies(), constant_part, min(actions - 1, 3), actions)

    def basis(self, rows: Screened, terms: Any, steady: Any, powers: int, actions: int) -> tuple[Any, Nudges]:
        """Return Ψ for every row of the table, given f(s) and its steady part as sparse matrices.

        Nudges are centred before they are lagged, and both before any row is dropped.
        """
        column, available = self.columns[0], self._available(rows.columns)
        if not available.any():
            raise InputError(f"No row was randomised, since {self.available!r} marks none as available.")
        nudges = centre_nudges(rows, column, self.probability, self.given, available, max(powers, 1), actions)
        if not nudges.centred.any():
            raise InputError(
                f"No row of {column!r} was randomised: it never varies, or every chance is 0 or 1. "
                "If the chances are estimated, given= must not hold a column that determines the nudge."
            )
        return self.crossed(
            replace(nudges, markov=self.markov), rows.links, rows.columns.reward, terms, steady
        )

    def crossed(
        self, nudges: Nudges, links: Links | None, reward: Floats, terms: Any, steady: Any
    ) -> tuple[Any, Nudges]:
        """Do the same, given the centred nudges."""
        from scipy import sparse

        lags = 0 if links is None else min(self.lags, int(links.step.max()))
        _refuse_oversized(terms, nudges.scaled.shape[1], lags)
        today = _times_each(nudges.scaled, terms)
        parts = [today]
        if links is not None:
            earlier = (links.earlier(steps) for steps in range(1, lags + 1))
            parts += [sparse.diags_array(1.0 * (rows >= 0)) @ today[rows] for rows in earlier]
            parts = _centred_within_episodes(parts, links, reward)
        basis = sparse.csr_array(sparse.hstack([steady, *parts], format="csr"))
        basis.eliminate_zeros()
        crossed = sparse.csr_array(sparse.hstack([terms, _times_each(nudges.centred, terms)], format="csr"))
        more = links is not None and lags < min(int(links.step.max()), MOST_LAGS)
        nudges = replace(nudges, terms=sparse.csr_array(terms), crossed=crossed, more_lags=more)
        return basis[:, np.flatnonzero(abs(basis).sum(axis=0))], nudges


def _refuse_oversized(terms: "csr_array", contrasts: int, lags: int) -> None:
    columns, entries = (size * contrasts * (1 + lags) for size in (terms.shape[1], terms.nnz))
    if columns > MOST_COLUMNS or entries > MOST_ENTRIES:
        raise InputError(
            f"iv.randomized would need {columns:,} columns with {entries:,} entries, and the limits are "
            f"{MOST_COLUMNS:,} and {MOST_ENTRIES:,}. Each of {terms.shape[1]:,} states, or terms of the "
            f"state, meets each level of the nudge but one, now and at {lags} lags. Describe the "
            f"state by fewer labels, or by a few terms in iv.fit_formula{', or lower lags=' * bool(lags)}."
        )


def _times_each(columns: Floats, terms: "csr_array") -> "csr_array":
    from scipy import sparse

    products = sparse.hstack([sparse.diags_array(column) @ terms for column in columns.T], format="csr")
    products.eliminate_zeros()
    return sparse.csr_array(products)


def _centred_within_episodes(lagged: list["csr_array"], links: Links, reward: Floats) -> list["csr_array"]:
    """Take from each lag a share of its episode's total, so that a lasting term in the rewards cancels.

    The total runs over the nudges that the logs left time to lag. Their realised mean would depend on when
    the episode ended, and so on the nudges.
    """
    from scipy import sparse

    rows = np.flatnonzero((links.head >= 0) & ~np.isnan(reward))
    episode, deviation = links.head[rows], reward[rows] - reward[rows].mean()
    sizes, sums = np.bincount(episode), np.bincount(episode, deviation)
    share = programs.on_host(lasting_share, sizes, sums, deviation @ deviation)

    linked = np.flatnonzero(links.head >= 0)
    members = sparse.csr_array((np.ones(len(linked)), (linked, links.head[linked])), (len(reward),) * 2)
    filled = members.sum(axis=0) @ np.diff(sparse.csr_array(members.T @ lagged[0]).indptr)
    if not share or filled * len(lagged) > MOST_CENTRED_ENTRIES:
        return lagged
    room = np.minimum(links.step.max() - links.step, links.time.max() - links.time)
    totals = (members.T @ (sparse.diags_array(1.0 * (room >= lag)) @ lagged[0]) for lag in range(len(lagged)))
    return [part - share * (members @ total) for part, total in zip(lagged, totals, strict=True)]


def randomized(
    column: str,
    *,
    probability: Any = None,
    given: Any = None,
    lags: int = 3,
    available: str | None = None,
    markov: bool = False,
) -> Randomized:
    """Trust only a nudge that was randomised afresh at each step. Pass this as the whole `instrument=`.

    A policy's value is then the return that was observed, corrected for each action that the policy would
    have changed. It is for the logged people in the logged periods, who may differ in lasting ways. That
    serves `start=FIRST_STATES`, its subgroups and `discount=0`. The Markov model serves other starts, few
    long episodes, and the steps beyond the logs. Pass `episode=` and `time=`, unless it is one-shot.

    Args:
        column: The nudge, which may be the action itself. Numbers with over 20 values, and more than there
            are actions, are a continuous nudge.
        probability: For a 0/1 nudge, the chance of 1, as a number or a column. For other levels, a mapping
            from level to either, which may leave one out.
        given: Without `probability`, the columns that the chances depended on; they are then the logged
            shares within these, or a continuous nudge's mean. By default the state and the time.
        lags: How many earlier nudges the Markov model uses, to identify what the state does.
        available: A boolean column. Where it is false, or the nudge was certain, every policy keeps the
            logged action. Such rows need no nudge or chance.
        markov: Always use the Markov model. It trusts the state to carry all of an action's later effects,
            and people to respond alike, for narrower intervals.

    Example:
        `instrument=iv.randomized("push", probability="push_chance")`
    """
    lags = checked_count("lags", lags, low=0, high=MOST_LAGS)
    if not isinstance(markov, bool | np.bool_):
        raise InputError(f"markov must be True or False; got {markov!r}.")
    if not isinstance(available, str | None):
        raise InputError(f"available= names a boolean column of the table; got a {type(available).__name__}.")
    if probability is not None and given is not None:
        raise InputError(
            "iv.randomized takes probability= or given=, not both: given= is for estimating the chances."
        )

    def checked(chance: Any) -> Any:
        return chance if isinstance(chance, str) else checked_number("probability", chance, high=1)

    if isinstance(probability, Mapping):
        probability = {level: checked(chance) for level, chance in probability.items()}
    elif probability is not None:
        probability = checked(probability)
    chances = probability.values() if isinstance(probability, dict) else [probability]
    columns = (column, *(chance for chance in chances if isinstance(chance, str)), *names_in(given))
    given = None if given is None else names_in(given)
    return Randomized(columns + names_in(available), probability, given, lags, available, bool(markov))
