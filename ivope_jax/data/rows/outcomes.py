"""The outcomes of a fit with several, and the weighted sums of them that users ask for."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..arguments import checked_number
from ..tables.columns import Floats
from .screening import LARGEST_REWARD, Screened

# Each outcome's name with its weight, which is not zero.
Mix = tuple[tuple[Hashable, float], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcomes:
    """The columns have an entry for every row of the table.

    Attributes:
        rows: Those that have all their values. `count` and `weight` are theirs, as in `Columns`.
    """

    columns: Mapping[Hashable, Floats]
    rows: NDArray[np.intp]
    count: Floats | None
    weight: Floats | None

    @staticmethod
    def of(screened: Screened) -> "Outcomes | None":
        given = screened.columns
        if not given.roles.outcomes:
            return None
        rows, columns = np.arange(len(given.reward))[screened.complete], {given.roles.reward: given.reward}
        count, weight = (None if x is None else x[rows] for x in (given.count, given.weight))
        return Outcomes(
            columns={name: column.copy() for name, column in (columns | given.others).items()},
            rows=rows,
            count=count,
            weight=weight,
        )

    def added(self, mix: Mix) -> Floats:
        total = cast(Floats, sum(weight * self.columns[name] for name, weight in mix))
        if (np.abs(total) > LARGEST_REWARD).any():
            raise InputError(f"The weights in outcome= take a reward beyond ±{LARGEST_REWARD:g}.")
        return total


def read_mix(outcome: object, names: Sequence[Hashable], argument: str = "outcome") -> Mix:
    """Read one of a fit's outcomes, by default the first, or `{name: weight}`."""
    outcome = names[0] if outcome is None and argument == "outcome" else outcome
    pairs = list(outcome.items()) if isinstance(outcome, Mapping) else [(outcome, 1)]
    for name, _ in pairs:
        if not isinstance(name, Hashable) or isinstance(name, tuple):
            raise InputError(f"outcome= is one name, or {{name: weight}} for a weighted sum; got {name!r}.")
        if name not in names:
            raise InputError(
                f"{argument}= names {name!r}, but this fit's outcomes are {listing(names, 20)}. List each "
                "outcome's column in reward= when you fit."
            )
    weights = {name: checked_number(f"The weight of {name!r}", x, low=-np.inf) for name, x in pairs}
    if not any(weights.values()):
        raise InputError("outcome= gives no outcome any weight.")
    return tuple((name, weight) for name, weight in weights.items() if weight)


def alone(name: Hashable) -> Mix:
    return ((name, 1.0),)


def in_words(mix: Mix) -> str:
    terms = (f"{'+−'[x < 0]} {f'{abs(x):g} × ' * (abs(x) != 1)}{name}" for name, x in mix)
    return " ".join(terms).removeprefix("+ ")
