"""From features as users write them to the core's."""

from collections.abc import Callable
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.features.contract import FiniteFeatures
from ...core.features.one_hot import OneHot
from ...core.features.table import FeatureTable
from ...errors import InputError, listing
from ...runtime import programs
from ..logs.logs import Labels, Logs
from ..policies.labels import shown_labels
from ..policies.probabilities import as_numbers, is_array
from .options import Options


def finite_features(features: Any, cells: Logs, options: Options) -> FiniteFeatures:
    """Return the core's form of `features=`, with NumPy leaves that the caller does not share."""
    declared = {
        "states_declared": options.states is not None,
        "actions_declared": options.actions is not None,
    }
    states, actions = shown_labels(cells)
    table = feature_table(features, states, actions, **declared)
    if table is None:
        return OneHot(num_states=len(cells.states), num_actions=len(cells.actions))
    # Copied, since a device may alias the caller's array, or reuse the float32 form that 32-bit code made of
    # it.
    return FeatureTable(table=programs.shared_with_device(table.copy()))


def feature_table(
    features: Any, states: Labels, actions: Labels, *, states_declared: bool, actions_declared: bool
) -> NDArray[np.float64] | None:
    """Return φ(s, a) in the order of the labels, or None for one feature per pair.

    A float64 array that is already in that order is returned as it is, not copied.
    """
    if features is None:
        return None
    if callable(features):
        table = _tabulate(features, states, actions)
    elif is_array(features):
        table = as_numbers(features, "features", copy=False)
        if table.ndim == 2 and states == (None,):
            table = table[None]
        if table.ndim != 3:
            raise InputError(f"features has shape {table.shape}, but needs (states, actions, features).")
        table = _select(table, 0, states, "states", states_declared or states == (None,))
        table = _select(table, 1, actions, "actions", actions_declared)
    else:
        raise InputError(
            "features must be a function f(state, action) that returns a vector, or an array of shape "
            f"(states, actions, features), not a {type(features).__name__}."
        )
    if table.shape[2] == 0:
        raise InputError("features is empty. Give at least one, or None for one per state and action.")
    # The extremes show a NaN or an infinity without a mask as large as the table.
    if not np.isfinite([table.min(), table.max()]).all():
        state, action, index = np.argwhere(~np.isfinite(table))[0]
        raise InputError(
            f"Feature {index} is {table[state, action, index]} for state {states[state]!r} and action "
            f"{actions[action]!r}. Features must be finite for every pair, logged or not."
        )
    return table


def _tabulate(features: Callable[[Any, Any], Any], states: Labels, actions: Labels) -> NDArray[np.float64]:
    table = None
    for row, (state, action) in enumerate(product(states, actions)):
        pair = f"state {state!r} and action {action!r}"
        try:
            returned = features(state, action)
        except Exception as error:
            raise InputError(
                f"features raised {error!r} for {pair}. It is called as f(state, action) on the labels of "
                "every pair, logged or not."
            ) from error
        vector = np.atleast_1d(as_numbers(returned, f"The features of {pair}", copy=False))
        if table is None:
            table = np.empty((len(states) * len(actions), vector.size))
        if vector.shape != table.shape[1:]:
            raise InputError(
                f"features returned shape {vector.shape} for {pair}, where {table.shape[1:]} was expected. "
                "Return a flat vector of the same length for every pair."
            )
        table[row] = vector
    assert table is not None
    return table.reshape(len(states), len(actions), table.shape[1])


def _select(
    table: NDArray[np.float64], axis: int, labels: Labels, option: str, declared: bool
) -> NDArray[np.float64]:
    """Line one axis up with its labels: by position if they were declared, else taking them as indices."""
    size = table.shape[axis]
    if declared:
        if size != len(labels):
            raise InputError(
                f"features has {size} {option} along axis {axis}, but there are {len(labels)}: "
                f"{listing(labels)}. Its shape must be (states, actions, features)."
            )
        return table
    if strays := [label for label in labels if not _is_index(label, size)]:
        raise InputError(
            f"The {option} {listing(strays)} are not indices into axis {axis} of features, which has length "
            f"{size}. Give the array's order with {option}=[...], or use a function f(state, action)."
        )
    indices = np.array(labels, dtype=np.intp)
    return table if np.array_equal(indices, np.arange(size)) else table.take(indices, axis=axis)


def _is_index(label: Any, size: int) -> bool:
    return isinstance(label, int | Real) and 0 <= float(label) < size and label % 1 == 0
