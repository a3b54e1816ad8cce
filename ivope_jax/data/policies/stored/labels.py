"""Labels in JSON. Text, finite numbers, booleans and None stand for themselves; others are {tag: content}."""

import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from ....errors import InputError
from ...tables.labels import in_utc


class _Form(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("This policy's labels are pandas objects. Install pandas to load it.") from error
    return pandas


def _ends(interval: Any) -> list[Any]:
    interval = in_utc(interval)  # pandas wants one zone at both ends, and offsets change with the season.
    return [_written(interval.left), _written(interval.right), interval.closed]


# By the name of the label's type. A file can only pick from this table: it never names code to import.
_FORMS = {
    "tuple": _Form(lambda x: list(map(_written, x)), lambda x: tuple(map(read_label, x))),
    "float": _Form(str, float),
    "bytes": _Form(bytes.hex, bytes.fromhex),
    "date": _Form(date.isoformat, date.fromisoformat),
    "datetime": _Form(datetime.isoformat, datetime.fromisoformat),
    "time": _Form(time.isoformat, time.fromisoformat),
    "timedelta": _Form(lambda x: [x.days, x.seconds, x.microseconds], lambda x: timedelta(*x)),
    "UUID": _Form(str, UUID),
    "datetime64": _Form(str, np.datetime64),
    "Timestamp": _Form(lambda x: x.isoformat(), lambda x: _pandas().Timestamp(x)),
    "Timedelta": _Form(lambda x: x.value, lambda x: _pandas().Timedelta(x)),
    "Period": _Form(lambda x: [x.ordinal, x.freqstr], lambda x: _pandas().Period(ordinal=x[0], freq=x[1])),
    "Interval": _Form(_ends, lambda x: _pandas().Interval(read_label(x[0]), read_label(x[1]), x[2])),
}


def write_label(label: Any, what: str) -> Any:
    """Return a label in JSON's types, if it would come back as the same label."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        if read_label(entry := _written(label)) == label:
            return entry
    raise InputError(
        f"{what} {label!r} cannot be stored, since a policy file has no form for this "
        f"{type(label).__name__}. Use text, numbers, booleans, dates, times, intervals or tuples of them, "
        "and learn the policy again."
    )


def write_labels(labels: Iterable[Any], what: str) -> list[Any]:
    return [write_label(label, what) for label in labels]


def read_label(entry: Any) -> Hashable:
    if isinstance(entry, list):
        raise TypeError("a list stands where a label should")
    if not isinstance(entry, dict):
        return entry
    ((tag, content),) = entry.items()
    return _FORMS[tag].read(content)


def read_distinct(entries: Any) -> tuple[Any, ...]:
    labels = tuple(map(read_label, entries))
    if not isinstance(entries, list) or len(set(labels)) < len(labels):
        raise ValueError("a list of labels is not one, or has a label twice")
    return labels


def _written(label: Any) -> Any:
    if isinstance(label, np.integer | np.floating | np.bool_ | np.str_):
        label = label.item()
    if label is None or type(label) in (str, int, bool) or (type(label) is float and math.isfinite(label)):
        return label
    tag = "tuple" if isinstance(label, tuple) else type(label).__name__
    return {tag: _FORMS[tag].write(label)}
