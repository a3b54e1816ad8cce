"""Weights under which the rows whose sequel is known stand for all rows, the censored ones included.

An ending is seen even where a next state would not have been. So merely leaving the censored rows out makes
episodes seem to end too often.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ..rows.missing import count_rows
from ..rows.screening import Screened
from ..rows.variables import Variable
from ..tables.columns import Floats
from .tally import Tally

# The groups into which a clock is cut.
CLOCK_GROUPS = 32
# A column refines the strata only if they keep this many rows on average.
ROWS_PER_STRATUM = 30


def chance_of_follow_up(rows: Screened) -> Floats | None:
    """Return, for each row's time and step, the share of the continuing rows whose next state is known.

    It is zero where the logs stop, and None unless rows are linked and some are censored.
    """
    if rows.links is None or rows.censored is None:
        return None
    given, usable = rows.columns, np.zeros(len(rows.censored), bool)
    usable[rows.complete] = True
    usable &= ~rows.cut_off
    if rows.lost_next_states() is None:
        return usable.astype(np.float64)
    going = usable if given.terminal is None else usable & ~given.terminal
    continuing = np.where(going, 1.0 if given.mass is None else given.mass, 0)
    clocks = (Variable.of(clock).groups(CLOCK_GROUPS) for clock in (rows.links.time, rows.links.step))
    strata = _strata(clocks, count_rows(going, given.count), usable)
    return usable * _ratio(continuing * ~rows.censored, continuing, strata)


def follow_up_weights(tally: Tally, groups: Iterable[NDArray[np.intp]]) -> Floats:
    """Return each cell's weight in the fit of the transitions, given its groups of actions and states.

    The chance of being followed is `chance_of_follow_up`, times a factor for the state and action. The first
    scales the endings down, which keeps weights bounded where the logs stop. The second scales the
    continuing rows up, since a weight on the state itself would select on what earlier nudges did.
    """
    following = tally.keys["next_state"]
    ends, censored = following.codes == following.ended, following.codes == following.blank
    chance = np.ones(len(ends)) if tally.followable is None else tally.followable / tally.count
    going = (chance > 0) & ~ends
    action, *state = groups

    def fineness(group: NDArray[np.intp]) -> tuple[int, list[float]]:
        """An order of the state's columns that owes nothing to how they were listed."""
        sizes = np.trim_zeros(np.sort(np.bincount(group + 1, tally.rows)))
        return len(sizes), sizes.tolist()

    strata = _strata([action, *sorted(state, key=fineness)], tally.rows[going].sum(), chance > 0)
    relative = _ratio(tally.count * (going & ~censored), tally.count * going * chance, strata)
    # Endings alone would say that a stratum in which no continuing row was followed always ends.
    known = (chance > 0) & ~censored & (relative > 0)
    return np.where(known, np.where(ends, chance, 1 / np.where(known, relative, 1)), 0.0)


def _strata(groups: Iterable[NDArray[np.intp]], rows: float, usable: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Cross the groups of each column in turn, skipping one that would leave the strata too few `rows`."""
    strata = np.zeros(len(usable), np.intp)
    for group in groups:
        labels, finer = np.unique((strata * (int(group.max()) + 2) + group + 1) * usable, return_inverse=True)
        strata = finer if len(labels) <= rows // ROWS_PER_STRATUM else strata
    return strata


def _ratio(part: Floats, whole: Floats, strata: NDArray[np.intp]) -> Floats:
    """Return for each row the ratio of two sums over its stratum, or one where there is nothing to sum."""
    above, below = np.bincount(strata, part), np.bincount(strata, whole)
    return np.divide(above, below, out=np.ones(len(below)), where=below > 0)[strata]
