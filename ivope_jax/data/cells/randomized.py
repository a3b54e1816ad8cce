"""The instrument that trusts nothing but a randomisation."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import InputError
from ..arguments import checked_count, checked_number
from ..rows.episodes import Links
from ..rows.history import moves_at_random
from ..rows.keys import key_of
from ..rows.nudges import Nudges, centre_nudges
from ..rows.roles import names_in
from ..rows.screening import Screened
from ..rows.variables import Variable
from ..tables.coding import Coded, constant, crossed_labels
from .instrument_basis import InstrumentBasis

MOST_LAGS = 50


@dataclass(frozen=True, repr=False)
class Randomized(InstrumentBasis):
    """Made by `randomized`. With c = (nudge − its chance) ⊗ f(state), the basis is [1, cₜ, cₜ₋₁, …].

    Today's c identifies what the action does. Earlier ones move the state at random, and so identify what the
    state does. The terms of f that do not move at random join the constant.
    """

    probability: Any
    given: tuple[Any, ...] | None
    lags: int

    def __repr__(self) -> str:
        return f"randomized({self.columns[0]!r})"

    @property
    def instruments(self) -> tuple[str, ...]:
        return self.columns[:1]

    def build(self, rows: Screened, state: Coded, coded: Mapping[Any, Coded]) -> tuple[Any, Nudges]:
        roles = rows.columns.roles
        steady = [
            coded[name]
            for name in names_in(roles.state)
            if not moves_at_random(Variable.of(coded[name]), rows.links)
        ]
        constant_part = _dummies(crossed_labels(steady) if steady else constant(len(state.codes)))
        powers = min(len(key_of(coded, roles.action).labels) - 1, 3)
        return self.basis(rows, _dummies(state), constant_part, powers)

    def basis(self, rows: Screened, terms: Any, steady: Any, powers: int) -> tuple[Any, Nudges]:
        """Return Ψ for every row of the table, given f(s) and its steady part as sparse matrices.

        Nudges are centred before they are lagged, and both before any row is dropped.
        """
        nudges = centre_nudges(rows, self.columns[0], self.probability, self.given, max(powers, 1))
        if not nudges.centred.any():
            raise InputError(
                f"No row of {self.columns[0]!r} was randomised: it never varies, or every chance is 0 or 1. "
                "If the chances are estimated, given= must not hold a column that determines the nudge."
            )
        return self.crossed(nudges, rows.links, terms, steady)

    def crossed(self, nudges: Nudges, links: Links | None, terms: Any, steady: Any) -> tuple[Any, Nudges]:
        """Do the same, given the centred nudges."""
        from scipy import sparse

        today = sparse.hstack(
            [sparse.diags_array(column) @ terms for column in nudges.centred.T], format="csr"
        )
        today.eliminate_zeros()
        parts = [steady, today]
        for steps in range(1, self.lags + 1):
            if links is None or ((earlier := links.earlier(steps)) < 0).all():
                break
            parts.append(sparse.diags_array(1.0 * (earlier >= 0)) @ today[earlier])
        basis = sparse.csr_array(sparse.hstack(parts, format="csr"))
        basis.eliminate_zeros()
        crossed = sparse.csr_array(sparse.hstack([terms, today], format="csr"))
        return basis[:, np.flatnonzero(abs(basis).sum(axis=0))], replace(nudges, crossed=crossed)


def _dummies(column: Coded) -> Any:
    from scipy import sparse

    return sparse.eye_array(column.ended + 2, column.ended, format="csr")[column.codes]


def randomized(column: str, *, probability: Any = None, given: Any = None, lags: int = 3) -> Randomized:
    """Trust only a nudge that was randomised afresh at each step. Pass this as the whole `instrument=`.

    Unlike `[state, nudge]`, it stays valid when people differ in lasting ways, and when the nudge's rate
    varies with the state or the calendar. It needs `episode=` and `time=`, except in a one-shot experiment.

    Args:
        column: The nudge, which may be the action itself. Numbers with over 20 values are a continuous nudge.
        probability: For a 0/1 nudge, the chance of 1, as a number or a column. For other levels, a mapping
            from level to either, which may leave one out. A row whose chance is 0 or 1 was not randomised.
        given: Without `probability`, the columns that the chances depended on; they are then the logged
            shares within these, or a continuous nudge's mean. By default the state and the time.
        lags: How many earlier nudges to use. They identify what the state does, so one is seldom enough.

    Example:
        `instrument=iv.randomized("push", probability="push_chance")`
    """
    lags = checked_count("lags", lags, low=0, high=MOST_LAGS)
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
    return Randomized(columns, probability, None if given is None else names_in(given), lags)
