"""Subgroups of a finite fit's states: telling one from a distribution, and finding its rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import InputError, listing
from ..logs.logs import Labels, Logs
from ..tables.coding import Mask
from .labels import NO_NAMES, state_columns
from .probabilities import code_of, unwrap
from .start import Subgroup


def read_subgroup(start: Any, cells: Logs, states: Labels) -> Any:
    """Return the `Subgroup` that a mapping means if none of its keys is a state, and otherwise the start."""
    if not isinstance(given := unwrap(start), Mapping) or not given:
        return start
    codes = {state: code for code, state in enumerate(states)}
    if any(code_of(key, codes) is not None for key in given):
        return start
    columns = state_columns(cells)
    if unknown := [key for key in given if key not in columns.names or not columns.named]:
        hint = (
            f" For a subgroup, every key must be a state column: {listing(columns.names, 20)}."
            if columns.named
            else f" It cannot name a subgroup, since {NO_NAMES}."
        )
        raise InputError(
            f"start names the unknown state {unknown[0]!r}. The states are {listing(states)}. Correct the "
            f"label, or declare it with states= in iv.fit.{hint if columns.names else ''}"
        )

    def having(name: Any, value: Any) -> Mask:
        place, labels = columns.names.index(name), dict[Any, int]()
        parts = [labels.setdefault(columns.parts(state)[place], len(labels)) for state in cells.states]
        return np.asarray(np.array(parts) == code_of(value, labels))[cells.start_keys["state"].codes]

    return Subgroup.of(given, columns.names, cells.start_rows, cells.history, cells.facts, having)
