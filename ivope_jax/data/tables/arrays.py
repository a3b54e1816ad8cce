"""The flat arrays of offline reinforcement learning, as a table."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError
from .coding import Mask, objects
from .columns import read_flags


def from_arrays(
    *,
    observations: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    terminals: ArrayLike,
    instrument: ArrayLike,
    timeouts: ArrayLike | None = None,
) -> dict[str, NDArray[Any]]:
    """Turn the D4RL and d3rlpy layout into a table for `iv.fit`.

    Each array has one entry per step, with episodes laid end to end. An episode closes at a terminal or a
    timeout. Only a terminal is a true ending: the last step before a timeout, or before the arrays stop,
    is censored.

    Args:
        observations: The state in which each step began, of shape (n,) or (n, k).
        actions: The action taken, of shape (n,) or (n, k).
        rewards: The reward for it.
        terminals: Whether the step ended the episode, as booleans or 0/1.
        instrument: The instrument at the step, of shape (n,) or (n, k).
        timeouts: Whether the log of the episode was cut off after the step.

    Returns:
        The columns "episode", "time", "state", "action", "instrument", "reward" and "terminal". An array
        with k > 1 components gives k columns, such as "state_0", "state_1" and so on.
    """
    given = {"observations": observations, "actions": actions, "instrument": instrument, "rewards": rewards}
    given |= {"terminals": terminals} | ({} if timeouts is None else {"timeouts": timeouts})
    arrays = {name: _steps(values, name) for name, values in given.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
        raise InputError(
            f"Each array needs one entry per step, but {lengths}. If an episode also holds its final "
            "observation, leave that out."
        )
    terminal = _flags(arrays["terminals"], "terminals")
    closes = terminal if timeouts is None else terminal | _flags(arrays["timeouts"], "timeouts")
    episode: NDArray[Any] = np.cumsum(closes) - closes
    starts = np.concatenate([[0], np.flatnonzero(closes) + 1])
    table = {"episode": episode, "time": np.arange(len(episode)) - starts[episode]}
    for column, name in {"state": "observations", "action": "actions", "instrument": "instrument"}.items():
        array = arrays[name]
        table |= {column: array} if array.ndim == 1 else {f"{column}_{i}": x for i, x in enumerate(array.T)}
    return table | {"reward": arrays["rewards"], "terminal": terminal}


def _steps(values: Any, name: str) -> NDArray[Any]:
    array = np.asanyarray(values)
    if isinstance(values, list | tuple) and array.ndim == 1 and array.dtype.kind == "U":
        array = objects(values)  # NumPy turns a NaN among text into the text "nan".
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim == 1 or (array.ndim == 2 and name in ("observations", "actions", "instrument")):
        return array
    raise InputError(f"{name} has shape {array.shape}, but it needs one value or one flat vector per step.")


def _flags(values: NDArray[Any], name: str) -> Mask:
    flags, missing = read_flags(values, name)
    if missing is not None:
        raise InputError(
            f"{name} lacks a value at step {missing.argmax():,}, so the episodes cannot be told apart."
        )
    return flags
