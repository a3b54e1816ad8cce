"""`by=`: a start that is counted from the logs, divided by the labels of some state columns."""

from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from ...errors import InputError, listing
from ..logs.logs import Logs
from ..rows.roles import names_in
from ..tables.coding import Coded, crossed_labels
from .labels import NO_NAMES
from .start import FIRST_STATES, Subgroup, counted_rows, counts_first_states, is_counted

MOST_SUBGROUPS = 100


def subgroups(
    start: object, by: object, discount: float, logs: Logs, column_of: Callable[[Hashable], Coded]
) -> dict[str, Subgroup]:
    """Return each subgroup by its label. `column_of` gives a state column in the logs' `start_rows`."""
    names = _checked_columns(by, logs)
    if not is_counted(start) or (start is None and discount):
        raise InputError(
            "by= divides the logged people, so pass start=iv.FIRST_STATES, iv.LOGGED_STATES or a subgroup. "
            "For the value from each state, see state_values."
        )
    rows = counted_rows(start, logs.start_rows)
    if start is FIRST_STATES and rows.first is None:
        raise InputError(
            "start=iv.FIRST_STATES needs to know where episodes begin. Fit with episode= and time=."
        )
    rows = rows if counts_first_states(start) else replace(rows, first=None)
    key = crossed_labels([column_of(name) for name in names])
    used = np.unique(key.codes[(rows.count if rows.first is None else rows.first) > 0])
    if len(used) > MOST_SUBGROUPS:
        raise InputError(
            f"by= makes {len(used):,} subgroups of {listing(names)}, and the limit is {MOST_SUBGROUPS}. "
            "Put a column of coarser labels in the state."
        )
    outer = start.values if isinstance(start, Subgroup) else {}
    found = {
        ", ".join(map(str, key.labels[code])): Subgroup.within(
            {**outer, **dict(zip(names, key.labels[code], strict=True))},
            key.codes == code,
            logs.state_columns,
            rows,
            logs.history,
        )
        for code in used
    }
    if len(found) < len(used):
        raise InputError(f"Some labels of {listing(names)} are written alike, so by= cannot name their rows.")
    return found


def _checked_columns(by: object, logs: Logs) -> tuple[Hashable, ...]:
    if not logs.named:
        raise InputError(f"by= cannot name a column, since {NO_NAMES}.")
    names = names_in(by)
    if not names or not all(isinstance(name, str | int) and name in logs.state_columns for name in names):
        given = repr(by) if isinstance(by, str | int | list) else f"a {type(by).__name__}"
        raise InputError(
            f"by= takes one or more of the state's columns, {listing(logs.state_columns, 20) or '(none)'}; "
            f"got {given}. To divide by another column, make it part of the state when you fit."
        )
    return names
