"""Weights under which the rows whose sequel is known stand for all rows, the censored ones included.

An ending is seen even where a next state would not have been. So merely leaving the censored rows out makes
episodes seem to end too often.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tables.columns import Floats
from .roles import names_in
from .screening import Screened
from .variables import Variable

# The groups into which a clock is cut.
CLOCK_GROUPS = 32
# A column refines the strata only if they keep this many rows on average.
ROWS_PER_STRATUM = 30


def follow_up_weights(rows: Screened, variables: Mapping[Any, Any]) -> Floats:
    """Return each row's weight in the fit of the transitions, taking the roles' columns from `variables`.

    The chance of being followed is a factor for the time and step, times one for the state and action. The
    first scales the endings down, which keeps weights bounded where the logs stop. The second scales the
    continuing rows up, since a weight on the state itself would select on what earlier nudges did.
    """
    given = rows.columns
    complete = np.zeros(len(given.reward), bool)
    complete[rows.complete] = True
    if rows.censored is None:
        return complete.astype(np.float64)
    usable = complete & ~rows.cut_off
    if rows.lost_next_states() is None:
        return usable.astype(np.float64)

    ends = np.zeros_like(usable) if given.terminal is None else given.terminal
    continuing = np.where(usable & ~ends, 1.0 if given.mass is None else given.mass, 0)
    followed, most = continuing * ~rows.censored, int(np.count_nonzero(continuing)) // ROWS_PER_STRATUM
    clocks = [Variable.of(clock) for clock in ((rows.links.time, rows.links.step) if rows.links else ())]
    by_clock = _strata([clock.groups(CLOCK_GROUPS) for clock in clocks], most, usable)
    share = _ratio(followed, continuing, by_clock)

    action = Variable.crossed([variables[name] for name in names_in(given.roles.action)])
    state = [Variable.of(variables[name]) for name in names_in(given.roles.state)]
    by_pair = _strata([column.levels() for column in (action, *state)], most, usable)
    relative = _ratio(followed, share * continuing, by_pair)
    # Endings alone would say that a stratum in which no continuing row was followed always ends.
    known = usable & ~rows.censored & (relative > 0)
    return np.where(known, np.where(ends, share, 1 / np.where(known, relative, 1)), 0.0)


def _strata(groups: list[NDArray[np.intp]], most: int, usable: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Cross the groups of each column in turn, skipping one that would make over `most` strata."""
    strata = np.zeros(len(usable), np.intp)
    for group in groups:
        labels, finer = np.unique((strata * (group.max() + 2) + group + 1) * usable, return_inverse=True)
        strata = finer if len(labels) <= most else strata
    return strata


def _ratio(part: Floats, whole: Floats, strata: NDArray[np.intp]) -> Floats:
    """Return for each row the ratio of two sums over its stratum, or one where there is nothing to sum."""
    above, below = np.bincount(strata, part), np.bincount(strata, whole)
    return np.divide(above, below, out=np.ones(len(below)), where=below > 0)[strata]
