"""Probabilities over labels, as users write them: what policies and start distributions share."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..arguments import PROBABILITY_TOLERANCE
from ..tables.labels import plain
from .labels import LabelColumns, Row, arranged_like


def unwrap(value: Any) -> Any:
    """Unwrap NumPy and JAX scalars, and turn pandas objects into mappings so that their labels count."""
    if isinstance(value, str | int | float | dict | tuple):
        return value
    if isinstance(value, np.generic):
        return plain(value)
    if getattr(value, "ndim", None) == 0:
        return value.item()
    if hasattr(value, "iloc"):
        if not value.index.is_unique:
            raise InputError(f"The label {value.index[value.index.duplicated()][0]!r} is in the index twice.")
        entries = value.to_dict() if value.ndim == 1 else value.to_dict("index")
        if len(names := tuple(value.index.names)) > 1 and None not in names:
            keys = LabelColumns("state", names, named=True, width=len(names)).shown(tuple(entries))
            return dict(zip(keys, entries.values(), strict=True))
        return entries
    return value


def is_array(value: Any) -> bool:
    """Whether this is a list or an array. A tuple is a label."""
    return isinstance(value, list) or (hasattr(value, "__array__") and not isinstance(value, np.generic))


def code_of(label: Any, codes: Mapping[Hashable, int]) -> int | None:
    """Look a label up as the logs' own were read. Arrays and mappings are not labels."""
    if type(label) in (str, int):
        return codes.get(label)
    if isinstance(label, tuple):
        label = arranged_like(label, next(iter(codes), None))
    elif isinstance(label, list | Mapping) or getattr(label, "shape", ()) != ():
        return None
    try:
        label = plain(label)
        return codes[label] if label in codes else codes.get(_single(label))
    except (TypeError, InputError):
        return None


def action_codes(actions: Iterable[Hashable]) -> dict[Hashable, int]:
    """Number the actions. Those of `action=["a"]` can also be written as they are for `action="a"`."""
    codes = {action: code for code, action in enumerate(actions)}
    lone = (action for action in codes if isinstance(action, Row) and len(action) == 1)
    return codes | {action[0]: codes[action] for action in lone}


def _single(label: Hashable) -> Hashable:
    """Undo the widening of a float32, which Polars and `tolist` hand out as 0.20000000298 for 0.2."""
    if isinstance(label, tuple):
        return tuple(map(_single, label))
    if isinstance(label, float) and abs(label) < 2**24 and float(np.float32(label)) == label:
        return plain(np.float32(label))
    return label


def as_numbers(values: Any, subject: str, *, copy: bool = True) -> NDArray[np.float64]:
    """Convert to float64, refusing the text and complex numbers that NumPy would let through."""
    try:
        array = np.asarray(values)
        if array.dtype.kind in "USc":
            raise TypeError(f"it holds values such as {array.flat[0].item()!r}")
        return array.astype(np.float64, copy=copy)
    except (TypeError, ValueError) as error:
        raise InputError(f"{subject} must be real numbers in a regular shape: {error}") from error


def normalize(table: NDArray[np.float64], subject: Callable[..., str]) -> NDArray[np.float64]:
    """Check that the last axis holds probabilities, and remove their rounding error in place.

    Args:
        table: An array that the caller owns.
        subject: Names a faulty distribution, given its index along each of the other axes.
    """
    least = table.min()
    if not least >= -PROBABILITY_TOLERANCE:
        at = tuple(np.argwhere(~(table >= -PROBABILITY_TOLERANCE))[0])
        raise InputError(f"{subject(*at[:-1])} has a probability of {table[at]:g}. Each must be from 0 to 1.")
    if least < 0:
        np.maximum(table, 0, out=table)
    # Much quicker than a sum over a short axis.
    totals = (table.reshape(-1, table.shape[-1]) @ np.ones(table.shape[-1])).reshape(table.shape[:-1])
    gaps = np.abs(totals - 1)
    if gaps.max() > PROBABILITY_TOLERANCE:
        at = tuple(np.argwhere(gaps > PROBABILITY_TOLERANCE)[0])
        raise InputError(
            f"{subject(*at)} has probabilities that sum to {totals[at]:.7g}. They must sum to one: "
            "add what is missing, or divide them by their sum."
        )
    if gaps.max() > 1e-15:
        table /= totals[..., None]
    return table
