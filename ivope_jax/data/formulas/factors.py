"""Evaluate a formula's factors one at a time, to train them and to catch what formulaic lets through."""

import copy
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.utils.layered_mapping import LayeredMapping
from formulaic.utils.stateful_transforms import stateful_eval
from numpy.typing import NDArray

from ...errors import InputError, listing
from .terms import Piece
from .variables import describe_row, frame_of, take

LARGEST_ENTRY = 1e100
_MOST_REPEATED_ROWS = 2**24


def for_formulaic(frame: pd.DataFrame, pieces: tuple[Piece, ...]) -> pd.DataFrame:
    """Unpack the labels that expressions compute with. Mapping a categorical would give a categorical."""
    computed = {name for piece in pieces if piece.use == "computed" for name in piece.variables}
    columns = {name: frame[name].values for piece in pieces for name in piece.variables}
    for name in computed:
        if isinstance(columns[name], pd.Categorical):
            columns[name] = pd.Series(np.asarray(columns[name]), dtype=object).infer_objects()
    return frame_of(columns, len(frame))


def evaluate(piece: Piece, frame: pd.DataFrame, state: dict[str, Any]) -> Any:
    """Return a factor as an (n, k) array of numbers or as a categorical. An empty `state` is trained."""
    data = for_formulaic(frame, (piece,))
    scope = LayeredMapping(LayeredMapping(dict(data.items()), name="data"), piece.borrowed, TRANSFORMS)
    try:
        with np.errstate(all="ignore"):
            result = stateful_eval(piece.code, scope, None, state, None)
        values = getattr(result, "__wrapped__", result)
        declared = getattr(getattr(result, "__formulaic_metadata__", None), "kind", None)
        dtype = getattr(values, "dtype", np.dtype(float))
        if getattr(declared, "value", None) == "categorical" or dtype.kind in "OU":
            values = pd.Categorical(values)
        else:
            parts = list(values.values()) if isinstance(values, dict) else [values]
            values = np.column_stack(parts).astype(np.float64, copy=False)
    except Exception as error:  # The formula is the user's code, and may raise anything.
        if "extend beyond" in str(error) or "extrapolation" in str(error):
            raise InputError(_beyond_knots(piece, frame)) from None
        raise InputError(f"{piece.name} cannot be evaluated: {error!r}") from error
    if len(values) != len(frame):
        raise InputError(f"{piece.name} gives {len(values):,} values for {len(frame):,} rows.")
    return values


def _beyond_knots(piece: Piece, frame: pd.DataFrame) -> str:
    numeric = [name for name in piece.variables if frame[name].dtype == np.float64]
    ranges = ", ".join(f"{name} from {frame[name].min():.6g} to {frame[name].max():.6g}" for name in numeric)
    return (
        f"{piece.name} is asked for {ranges}, which goes outside the range that its knots were fitted on. "
        "Stay inside the logged range, or say what lies outside it, as with extrapolation='clip' or 'extend'."
    )


def check_values(piece: Piece, frame: pd.DataFrame, values: Any, levels: list[Any] | None = None) -> None:
    """Raise if a factor has a value that formulaic would drop, or take for the baseline category."""
    labelled = isinstance(values, pd.Categorical)
    bad = values.codes < 0 if labelled else ~(np.abs(values) <= LARGEST_ENTRY).all(axis=1)
    if bad.any():
        raise InputError(
            f"{piece.name} is NaN, infinite or beyond ±{LARGEST_ENTRY:g} at "
            f"{describe_row(frame, int(bad.argmax()), piece.variables)}. Change the term so that it is "
            "defined there, or correct such values."
        )
    if labelled and levels is not None:
        known = set(levels)
        if unseen := [level for level in values.remove_unused_categories().categories if level not in known]:
            raise InputError(
                f"{piece.name} meets {listing(unseen)}, which the fit has never seen and knows nothing "
                f"about. Its categories are {listing(levels)}."
            )


def train(piece: Piece, frame: pd.DataFrame, count: NDArray[np.float64]) -> tuple[dict[str, Any], Any]:
    """Fit a factor's knots, centres and the like to counted rows. Return them and its values."""
    state: dict[str, Any] = {}
    values = evaluate(piece, frame, state)
    if state and (count > 1).any():
        state = {}
        repeats = np.ceil(count * min(1, max(_MOST_REPEATED_ROWS, len(count)) / count.sum())).astype(np.intp)
        evaluate(piece, take(frame, np.repeat(np.arange(len(frame)), repeats), piece.variables), state)
        values = evaluate(piece, frame, state)
    check_values(piece, frame, values)
    if piece.use == "computed":
        _require_row_by_row(piece, frame, state, values)
    return state, values


def _require_row_by_row(piece: Piece, frame: pd.DataFrame, state: dict[str, Any], values: Any) -> None:
    """Evaluate telling rows on their own, where any mean, rank or shift over other rows must change."""
    labelled = isinstance(values, pd.Categorical)
    columns = [frame[name].values for name in piece.variables] + [values if labelled else values[:, 0]]
    ordered = [getattr(column, "codes", column) for column in columns]
    rows = {
        *np.linspace(0, len(frame) - 1, 4).astype(int),
        *(f(x) for x in ordered for f in (np.argmin, np.argmax)),
    }
    scale = None if labelled else np.ptp(values, axis=0)
    for row in rows:
        try:
            alone = evaluate(piece, take(frame, np.array([row]), piece.variables), copy.deepcopy(state))
        except InputError:
            alone = None
        if not agree(alone, values[row : row + 1], scale):
            raise InputError(
                f"{piece.name} gives a row a value that depends on the other rows, so it would change from "
                "one table of states to the next. Use center(), scale() or bs(), which remember the logs; "
                "write the statistic as a number; or compute a column beforehand."
            )


def agree(found: Any, expected: Any, scale: Any = 0.0) -> bool:
    """Compare two values of a factor, up to round-off."""
    if type(found) is not type(expected) or found.shape != expected.shape:
        return False
    if isinstance(expected, pd.Categorical):
        return list(found) == list(expected)
    return bool((np.abs(found - expected) <= 1e-6 * scale + 1e-12 * np.abs(expected)).all())
