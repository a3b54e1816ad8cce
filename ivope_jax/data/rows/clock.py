"""Read a column of times as integer ticks."""

import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..tables.coding import Coded, encode

Ticks = NDArray[np.int64]

DAY = 86_400 * 10**6
_YEARS = (1800, 2200)
# Integers that spell yyyymm, yyyyq or yyyyww: the year's factor, the periods of every year, and the range of
# the rest. Calendars differ on weeks 0 and 53, so those count where they are logged.
_SPELT = ((100, 12, (1, 12)), (10, 4, (1, 4)), (100, 52, (0, 53)))
# Periods written as text, and the number of each from its year and its place in the year.
_PERIODS = {
    r"(\d{4})(?:[-/]|[- ]?[Mm])(0?[1-9]|1[0-2])": lambda year, month: 12 * year + month,
    r"(\d{4})[-/ ]?[Qq]([1-4])": lambda year, quarter: 4 * year + quarter,
    r"(\d{4})-?W(\d\d)": lambda year, week: date.fromisocalendar(year, week, 1).toordinal() // 7,
}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@dataclass(frozen=True, eq=False)
class Clock:
    """A column of times.

    Attributes:
        name: The column, for messages.
        times: As the user wrote them.
        ticks: The same rows, with integers for labels.
        stride: The ticks in one step. None for dates and durations, whose step the waits must show.
        wall: For dates, each tick's local time in microseconds.
        declared: Whether the steps are categories, each of which counts even if it is never logged.
    """

    name: Hashable
    times: Coded
    ticks: Coded
    stride: int | None
    wall: Ticks | None = None
    declared: bool = False


def read_clock(times: Coded, name: Hashable, order: Sequence[Hashable] | None) -> Clock:
    """Read integers, dates, periods or, given their declared `order`, categories."""
    kind = times.labels.dtype.kind
    if kind in "mM":
        wall = times.labels.astype("M8[us]").astype(np.int64) if kind == "M" else None
        return Clock(name, times, replace(times, labels=times.labels.astype(np.int64)), None, wall)
    if kind in "iu" and order is None:
        return _of_integers(times, name)
    times = times if order is None else times.compact()
    labels = times.values() if order is None else list(order)
    if (read := _own_ticks(labels) if order is None else _category_ticks(labels, name)) is None:
        unread = [x for x in labels if _own_ticks([x]) is None]
        found = repr(unread[0]) if unread else f"times of several kinds, from {labels[0]!r} to {labels[-1]!r}"
        raise InputError(
            f"Column {name!r} must hold whole numbers or dates, but it holds {found}. Number the steps, "
            "parse the dates, or make the times ordered categories, listed in the order of time. Text is "
            "read only in one of the forms 2024-01-31, 2024-01, 2024Q1 and 2024-W05 (ISO weeks)."
        )
    numbers, stride = read
    if numbers == labels and order is None:
        return _of_integers(replace(times, labels=np.array(labels, np.int64)), name)
    tick = dict(zip(labels, numbers, strict=True))
    ticks = times.relabel(encode(np.array([tick[label] for label in times.values()], np.int64)))
    if stride is not None:
        return Clock(name, times, ticks, stride, declared=order is not None)
    local = {tick[label]: _microseconds(label, local=True) for label in times.values()}
    wall = (
        None
        if None in local.values()
        else np.array([local.get(x, x) for x in ticks.labels.tolist()], np.int64)
    )
    return Clock(name, times, ticks, None, wall)


def _of_integers(times: Coded, name: Hashable) -> Clock:
    """Count steps, unless every integer spells a period or a date."""
    ticks = replace(times, labels=times.labels.astype(np.int64))
    if not len(ticks.labels) or ticks.labels[-1] < 10 * _YEARS[0]:
        return Clock(name, times, ticks, 1)
    used = ticks.compact()

    def in_years(factor: int) -> bool:
        return bool(
            len(used.labels)
            and _YEARS[0] <= used.labels[0] // factor <= used.labels[-1] // factor <= _YEARS[1]
        )

    for factor, periods, (first, last) in _SPELT:
        year, rest = np.divmod(used.labels, factor)
        if in_years(factor) and first <= rest.min() and rest.max() <= last:
            calendar = np.add.outer(factor * np.arange(year[0], year[-1] + 1), np.arange(1, periods + 1))
            places = np.searchsorted(np.union1d(calendar, used.labels), used.labels)
            return Clock(name, times, replace(used, labels=places), 1)
    if in_years(10_000):
        with suppress(ValueError):
            days = np.array([date.fromisoformat(str(day)) for day in used.labels], "M8[us]").astype(np.int64)
            return Clock(name, times, replace(used, labels=days), None, days)
    return Clock(name, times, ticks, 1)


def _own_ticks(labels: list[Any]) -> tuple[list[Any], int | None] | None:
    """Return the ticks and the stride of labels that are all times of one kind."""
    if all(type(label) is int and abs(label) < 2**63 for label in labels):
        return labels, 1
    if all(hasattr(label, "ordinal") for label in labels):  # pandas numbers a period of 3M in months.
        alike = len({label.freqstr for label in labels}) == 1
        return ([label.ordinal for label in labels], labels[0].freq.n) if alike else None
    for pattern in _PERIODS:
        if _period(labels[0], pattern) is not None:
            ticks = [_period(label, pattern) for label in labels]
            return None if None in ticks else (ticks, 1)
    ticks = [_microseconds(label) for label in labels]
    return None if None in ticks else (ticks, None)


def _category_ticks(labels: list[Any], name: Hashable) -> tuple[list[Any], int | None]:
    """Count one step for each category, unless the labels themselves tell more."""
    own = _own_ticks(labels)
    if own is None or (own[0] == labels and _wraps_or_falls(labels)):
        _refuse_alphabetical(labels, name)
        return list(range(len(labels))), 1
    ticks, stride = own
    distinct, ranks = np.unique(np.array(ticks, np.int64), return_inverse=True)
    # Categories are often inferred from the logs, and then leave out a time that the labels show is missing.
    return own if stride is None or (np.diff(distinct) == stride).any() else (ranks.tolist(), 1)


def _wraps_or_falls(order: list[int]) -> bool:
    """Tell an order that is meant, as of months from 12 to 1, from that in which the rows came."""
    falls = sum(later < earlier for earlier, later in pairwise(order))
    return falls > 0 and (falls == len(order) - 1 or (falls == 1 and order[-1] < order[0]))


def _natural(label: str) -> list[Any]:
    """Return a key that sorts the numbers within text by value."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+\.?\d*)", label))]


def _refuse_alphabetical(labels: list[Any], name: Hashable) -> None:
    """Refuse the order that a library infers for text, where the text plainly means another."""
    if not all(isinstance(label, str) for label in labels) or labels != sorted(labels):
        return
    meant = sorted(labels, key=_natural)
    if all(years := [re.findall(r"(?<!\d)(?:19|20)\d\d(?!\d)", label) for label in labels]):
        meant.sort(key=dict(zip(labels, years, strict=True)).__getitem__)
    for names in (_MONTHS, _DAYS):
        if len(labels) > 2 and all(label[:3].lower() in names for label in labels):
            meant = [label for start in names for label in labels if label[:3].lower() == start]
    if meant != labels:
        raise InputError(
            f"The categories of column {name!r} are in alphabetical order, {listing(labels)}, which is not "
            "the order of time. Declare the categories in that order, or number the steps."
        )


def _period(label: Any, pattern: str) -> int | None:
    match = re.fullmatch(pattern, label.strip()) if isinstance(label, str) else None
    try:
        return _PERIODS[pattern](int(match[1]), int(match[2])) if match else None
    except ValueError:  # The year has no such week.
        return None


def _microseconds(value: Any, local: bool = False) -> int | None:
    """Return an instant or a duration or, if `local`, what the calendar and the clock on the wall showed."""
    if isinstance(value, str) and re.match(r"\s*\d{4}[-/]\d\d[-/]\d\d", value):
        try:
            value = datetime.fromisoformat(value.strip().replace("/", "-"))
        except ValueError:
            return None
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        moment = moment.replace(tzinfo=None) if local else moment
        value = moment - datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    elif local:
        return None
    return value // timedelta(microseconds=1) if isinstance(value, timedelta) else None
