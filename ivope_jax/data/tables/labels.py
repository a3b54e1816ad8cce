"""What counts as the same label, as no label, and as a likely typo."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Any
from unicodedata import category, normalize

import numpy as np
from narwhals.stable.v2 import dependencies

from ...errors import InputError


def plain(value: Any) -> Hashable:
    """Return a label as a plain Python value that is the same whichever library stored it."""
    if type(value) in (str, int, bool):
        return value
    if isinstance(value, str) and type(value).__lt__ is not str.__lt__:
        return str(value)  # Text with an order of its own, as in another fit's states, sorts as text here.
    if isinstance(value, np.datetime64 | np.timedelta64):
        item = value.item()
        if not isinstance(item, int):
            return item
        rounded = value.astype(f"{value.dtype.kind}8[us]")  # Finer units come out as bare integers.
        return rounded.item() if rounded == value else value
    if isinstance(value, float | np.floating | Decimal):
        # Through text, so that a single-precision 0.1 is the label 0.1.
        number = float(value) if isinstance(value, float) else float(str(value))
        return int(value) if number.is_integer() else number
    if isinstance(value, np.generic) or getattr(value, "ndim", None) == 0:
        return plain(value.item())
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(map(plain, value))
    if not isinstance(value, Hashable):
        raise InputError(f"A {type(value).__name__} cannot be a label. Use text, numbers, dates or tuples.")
    if isinstance(value, datetime) and getattr(value, "nanosecond", None) == 0:
        return plain(value.to_pydatetime())  # type: ignore[attr-defined]
    if isinstance(value, datetime) and _clock_changes(value):
        # Within one zone Python compares wall clocks. With a fixed offset it compares instants.
        return value.replace(tzinfo=timezone(value.utcoffset() or timedelta()), fold=0)
    if isinstance(value, timedelta) and getattr(value, "nanoseconds", None) == 0:
        return value.to_pytimedelta()  # type: ignore[attr-defined]
    return value


def in_utc(label: Any) -> Any:
    """Move a plain label's zoned times to UTC, so that one instant always prints alike."""
    if isinstance(label, tuple):
        return tuple(map(in_utc, label))
    if isinstance(label, datetime) and label.tzinfo is not None:
        with suppress(OverflowError):  # A placeholder at the end of the year 9999 may have no time in UTC.
            return label.astimezone(UTC)
    if (pandas := dependencies.get_pandas()) and isinstance(label, pandas.Interval):
        return pandas.Interval(in_utc(label.left), in_utc(label.right), label.closed)
    return label


def any_ambiguous(values: Collection[Any]) -> bool:
    """Tell whether any value holds a time in a repeated hour, and so may equal another until made plain."""
    if not any(issubclass(kind, datetime | tuple) for kind in set(map(type, values))):
        return False
    return any(any_ambiguous(x) if isinstance(x, tuple) else _clock_changes(x) for x in values)


def is_missing(label: Any) -> bool:
    """Tell whether a plain label is None, NaN, NaT, NA, blank text, or a tuple with such a part."""
    if isinstance(label, str | bytes):
        return not label.strip()
    if isinstance(label, tuple):
        return any(map(is_missing, label))
    equal = label == label
    return label is None or not (equal is True or equal is np.True_)


def in_order(labels: Collection[Any]) -> list[Any]:
    """Sort labels, in an order that is well defined even if their types are mixed."""
    for key in (None, _by_kind):
        try:
            return sorted(labels, key=key)
        except TypeError:
            continue
    return sorted(labels, key=repr)


def lookalikes(what: str, labels: Collection[Any]) -> list[str]:
    """Return a warning if labels differ only in case, spaces, Unicode form or a final "." or ".0".

    Raises:
        InputError: One value is stored in two types, such as 1 and "1", which nobody means as two labels.
    """
    seen: dict[Hashable, Any] = {}
    pairs = []
    for label in labels:
        twin = seen.setdefault(_spelling(label), label)
        if twin is not label:
            _refuse_two_types(what, twin, label)
            # Escapes tell apart text that prints alike.
            show = ascii if normalize("NFC", repr(twin)) == normalize("NFC", repr(label)) else repr
            pairs.append(f"{show(twin)} and {show(label)}")
    if len(set(map(_types, labels))) > 1:
        seen.clear()
        for label in labels:
            _refuse_two_types(what, seen.setdefault(_parsed(label), label), label)
    if not pairs:
        return []
    more = f" (and {len(pairs) - 3:,} more pairs)" if len(pairs) > 3 else ""
    return [
        f"Some {what} differ only in case, spaces or the like: {'; '.join(pairs[:3])}{more}. "
        "They count as different. If they are the same, clean the column first."
    ]


def _clock_changes(value: Any) -> bool:
    if not isinstance(value, datetime) or value.tzinfo is None:
        return False
    wall = datetime.combine(value.date(), value.timetz())
    return wall.replace(fold=0).utcoffset() != wall.replace(fold=1).utcoffset()


def _refuse_two_types(what: str, twin: Any, label: Any) -> None:
    if _types(twin) != _types(label):
        raise InputError(
            f"The {what} include both {twin!r} and {label!r}: one value stored in two types. "
            "Convert the columns that hold them to one type."
        )


def _parsed(label: Any) -> Hashable:
    """Read text as a file reader would, which makes "01" the number 1."""
    if isinstance(label, tuple):
        return tuple(map(_parsed, label))
    for number in (int, float) if isinstance(label, str) else ():
        with suppress(ValueError):
            return number(label)
    return label


def _by_kind(label: Any) -> tuple[Any, ...]:
    if label is None:
        return ("",)
    if isinstance(label, tuple):
        return ("tuple", tuple(map(_by_kind, label)))
    return ("a number" if isinstance(label, int | float) else type(label).__name__, label)


def _spelling(label: Any) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_spelling, label))
    if label is None:
        return None
    if isinstance(label, datetime) and label.time() == time():
        label = label.date()
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if not (text.isascii() and text.isprintable()):
        text = "".join(c for c in normalize("NFKC", text) if c.isspace() or category(c) not in ("Cc", "Cf"))
    return " ".join(text.casefold().split()).removesuffix(".0").removesuffix(".")


def _types(label: Any) -> Any:
    return tuple(map(_types, label)) if isinstance(label, tuple) else type(label)
