"""Episodes and actions that span several columns."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime, time
from typing import Any

from ..tables.coding import Coded, crossed_labels, rank


def key_of(columns: Mapping[Any, Coded], option: Any) -> Coded:
    """Return the column that an option names or, for a tuple of names, their crossing."""
    if isinstance(option, tuple):
        return crossed_labels([columns[name] for name in option])
    return columns[option]


def key_texts(key: Coded) -> Coded:
    """Return the text of each crossed label, for `Coded.relabel`.

    Stored cell tables hold this text and buckets of it, so it must never change. Only labels such as 1 and
    "1" share a text. One table may not hold both, and in two tables they are one id, as they are in buckets.
    """
    write = json.JSONEncoder(ensure_ascii=False).encode
    return rank([write(_spelt(label)) for label in key.values()])


def _spelt(label: Any) -> Any:
    if isinstance(label, tuple):
        return list(map(_spelt, label))
    if isinstance(label, datetime) and label.tzinfo:
        return str(label.astimezone(UTC))
    if isinstance(label, datetime) and label.time() == time():  # pandas holds dates as midnights.
        return str(label.date())
    return str(int(label) if isinstance(label, bool) else label)
