"""Select a lazy frame's columns by their exact names.

Polars reads "*" and "^z$" as patterns. DuckDB reads "a.b" as a table's column, and ignores case. So the
engines are asked for positions.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import narwhals.stable.v2 as nw

from .tables import require_columns


def select_columns(frame: "nw.LazyFrame[Any]", names: Iterable[Any]) -> "nw.LazyFrame[Any]":
    """Keep the named columns, once each."""
    return select_as(frame, {name: name for name in names})


def select_as(frame: "nw.LazyFrame[Any]", sources: Mapping[str, Any]) -> "nw.LazyFrame[Any]":
    """Keep the columns that `sources` maps to, under its keys."""
    names = tuple(frame.columns)
    require_columns(sources.values(), names)
    places = {alias: names.index(name) for alias, name in sources.items()}
    if frame.implementation.is_polars():
        return frame.select(nw.nth(place).alias(alias) for alias, place in places.items())
    terms = (f"#{place + 1} AS {_quoted(alias)}" for alias, place in places.items())
    return nw.from_native(frame.to_native().project(", ".join(terms)))


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
