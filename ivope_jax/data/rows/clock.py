"""Read a column of times as integer ticks."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..tables.coding import Coded, encode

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
        stride: The ticks in one step. None for dates, which only order the rows.
        plain: Whether the ticks are the user's own integers.
    """

    name: Hashable
    times: Coded
    ticks: Coded
    stride: int | None
    plain: bool = False


def read_clock(times: Coded, name: Hashable, order: Sequence[Hashable] | None) -> Clock:
    """Read integers, dates, periods or, given their declared `order`, categories."""
    kind = times.labels.dtype.kind
    if kind in "mM" or (kind in "iu" and order is None):
        ticks = Coded(times.codes, times.labels.astype(np.int64), times.marked)
        return Clock(name, times, ticks, None if kind in "mM" else 1, plain=kind in "iu")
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
    tick = dict(zip(labels, numbers, strict=True))
    ticks = times.relabel(encode(np.array([tick[label] for label in times.values()], np.int64)))
    return Clock(name, times, ticks, stride, plain=numbers == labels)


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


def _microseconds(value: Any) -> int | None:
    if isinstance(value, str) and re.match(r"\s*\d{4}[-/]\d\d[-/]\d\d", value):
        try:
            value = datetime.fromisoformat(value.strip().replace("/", "-"))
        except ValueError:
            return None
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        value = moment - datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    return value // timedelta(microseconds=1) if isinstance(value, timedelta) else None
