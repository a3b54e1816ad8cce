"""A cell table's note of the logs' state and action columns: their names, and their labels' orders."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..rows.roles import names_in
from ..tables.coding import Coded, objects
from ..tables.columns import read_labels
from ..tables.labels import plain
from ..tables.orders import Order
from ..tables.tables import Table
from .options import Options

COLUMN = "cells_schema"
_ROLES = ("state", "action")
_MOST_CHARACTERS = 2**24

Names = dict[Hashable, Hashable]


def schema_columns(options: Options, orders: Mapping[Hashable, Order], size: int) -> dict[str, Coded]:
    """Return the note as a column."""
    note = {
        role: [{"name": plain(name), "order": orders.get(name)} for name in names_in(getattr(options, role))]
        for role in _ROLES
    }
    text = json.dumps(note, default=str)
    # Repeated so that it survives a filter, but not so often that it outweighs the cells.
    every = 1 + size * len(text) // _MOST_CHARACTERS
    return {COLUMN: Coded(np.minimum(np.arange(size) % every, 1), objects([text, None]))}


def read_schema(
    cells: Table, own: Mapping[str, Sequence[Hashable]]
) -> tuple[Names | None, dict[Hashable, list[Order]]]:
    """Return the user's name for each of the table's `own` columns, and the orders noted for each.

    There are no names if no part of the table has a note, or if parts name a column differently.
    """
    texts = read_labels(cells.column(COLUMN), COLUMN).compact().values() if COLUMN in cells.names else []
    notes = [_parsed(text, own) for text in texts]
    names: Names = {}
    orders: dict[Hashable, list[Order]] = {}
    for role, columns in own.items():
        spellings = list(dict.fromkeys(tuple(name for name, _ in note[role]) for note in notes))
        _refuse_moved(role, spellings)
        if len(spellings) == 1:
            names |= zip(columns, spellings[0], strict=True)
        for place, column in enumerate(columns):
            if noted := [order for note in notes if (order := note[role][place][1]) is not None]:
                # JSON has no dates or intervals, and a CSV file turns the text "1" into a number.
                labels = {str(label): label for label in read_labels(cells.column(column), column).values()}
                orders[column] = [tuple(labels.get(str(label), label) for label in order) for order in noted]
    return names if len(names) == sum(map(len, own.values())) else None, orders


def _parsed(text: Any, own: Mapping[str, Sequence[Hashable]]) -> dict[str, list[tuple[Any, Any]]]:
    try:
        note = json.loads(text)
        parsed = {
            role: [
                (plain(entry["name"]), None if entry["order"] is None else tuple(map(plain, entry["order"])))
                for entry in note[role]
            ]
            for role in own
        }
    except (ValueError, TypeError, KeyError):
        parsed = {}
    if not parsed or any(len(parsed[role]) != len(columns) for role, columns in own.items()):
        raise InputError(
            f"Column {COLUMN!r} holds {text!r}, which does not describe this cell table's state and action "
            "columns. Concatenate only tables made with the same options, or drop that column."
        )
    return parsed


def _refuse_moved(role: str, spellings: list[tuple[Hashable, ...]]) -> None:
    for number, one in enumerate(spellings):
        for other in spellings[:number]:
            if any(mine != theirs and mine in other for mine, theirs in zip(one, other, strict=True)):
                raise InputError(
                    f"The cell table joins parts whose {role} columns are in different orders: "
                    f"{listing(other)} in one and {listing(one)} in another. Summarise all the parts with "
                    f"the same {role}=."
                )
