"""Signs, in the waits between an episode's rows, that the times do not count steps as they are read."""

from collections.abc import Hashable, Iterator
from contextlib import suppress
from datetime import date

import numpy as np
from numpy.typing import NDArray

Ticks = NDArray[np.int64]

_YEARS = (1800, 2200)
# For each way of writing a period as an integer: the year's factor, the range of the rest, and the cure.
_CALENDARS = {
    "yyyymm": (100, (1, 12), "text such as '2020-09'"),
    "yyyyq": (10, (1, 4), "text such as '2020Q3'"),
    "yyyyww": (100, (0, 53), "text such as '2020-W36'"),
}
_GAPS = "A gap censors the row before it, and the row after it has no lags."


def calendar_warnings(ticks: Ticks, same: NDArray[np.bool_], name: Hashable) -> tuple[str, ...]:
    """Warn of integers that spell dates, if counting them makes gaps that the calendar does not have.

    `ticks` are sorted by episode and time, and `same` says which neighbours share an episode.
    """
    waits = np.diff(ticks)
    if not (gaps := np.flatnonzero(same & (waits > 1))).size:
        return ()
    distinct = np.unique(ticks)
    before, after = (np.searchsorted(distinct, ticks[rows]) for rows in (gaps, gaps + 1))
    for form, numbers, cure in _readings(distinct):
        true = numbers[after] - numbers[before]
        wrong = true <= 1 if (waits[same] == 1).any() else true != waits[gaps]
        if wrong.any():
            row = gaps[wrong.argmax()]
            return (
                f"The integers in column {name!r} look like {form}, but integer times count steps, so "
                f"there is a gap from {ticks[row]} to {ticks[row + 1]}. {_GAPS} Convert the column to "
                f"{cure}, or number the steps 0, 1, 2 and so on.",
            )
    return ()


def step_warnings(waits: Ticks, stride: int, name: Hashable) -> tuple[str, ...]:
    """Warn if the waits are never one step, or are mostly some other length."""
    single = np.count_nonzero(waits == stride)
    if 2 * single >= len(waits):
        return ()
    lengths, rows = np.unique(waits, return_counts=True)
    usual = lengths[0] if not single and not (lengths % lengths[0]).any() else lengths[rows.argmax()]
    if usual != stride and rows[lengths % usual == 0].sum() >= 0.75 * len(waits):
        return (
            f"The times in column {name!r} step evenly by {usual / stride:.15g} and not by 1, so "
            f"{'almost ' * bool(single)}every step looks like a gap. {_GAPS} If that is one step, number the "
            "steps 0, 1, 2 and so on, or convert the column to dates.",
        )
    if single:
        return (
            f"Only {single:,} of the {len(waits):,} waits in column {name!r} are one step long, so the rest "
            f"are gaps. {_GAPS} If each row is one step after the last, number the steps 0, 1, 2 and so on.",
        )
    return (
        f"No two rows of an episode are 1 apart in column {name!r}, so every step looks like a gap. "
        "Number the steps 0, 1, 2 and so on, or convert the column to dates.",
    )


def date_warnings(waits: Ticks, name: Hashable) -> tuple[str, ...]:
    """Warn if evenly spaced dates skip some."""
    if not len(waits):
        return ()
    ratio = waits / np.median(waits)
    long = np.count_nonzero(ratio > 1.75)
    if not long or np.mean(np.abs(ratio - 1) < 0.15) <= 0.5:
        return ()
    return (
        f"The dates in column {name!r} are mostly evenly spaced, but {long:,} of the waits between rows are "
        "about twice as long or more. Each still counts as one step. If steps are missing there, number "
        "the steps with integers, so that the gaps show.",
    )


def _readings(distinct: Ticks) -> Iterator[tuple[str, Ticks, str]]:
    """Yield each form that all the sorted integers fit, with the numbers of their periods and the cure."""
    for form, (factor, (first, last), cure) in _CALENDARS.items():
        year, rest = np.divmod(distinct, factor)
        if _YEARS[0] <= year[0] and year[-1] <= _YEARS[1] and first <= rest.min() and rest.max() <= last:
            yield form, min(last, 52) * year + rest, cure
    if _YEARS[0] <= distinct[0] // 10_000 and distinct[-1] // 10_000 <= _YEARS[1]:
        with suppress(ValueError):
            days = [date.fromisoformat(str(day)).toordinal() for day in distinct]
            yield "yyyymmdd", np.array(days), "dates"
