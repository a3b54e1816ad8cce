"""The flat arrays of offline reinforcement learning, as a table."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...errors import InputError, warn
from .coding import Mask, align, objects
from .columns import read_flags, read_labels

_COLUMNS = {
    "state": "observations",
    "next_state": "next_observations",
    "action": "actions",
    "instrument": "instrument",
}
# So many timeouts do not all reset to the state that they reached, or share a length, by chance.
_TELLING_TIMEOUTS = 20


def from_arrays(
    *,
    observations: ArrayLike,
    actions: ArrayLike,
    rewards: ArrayLike,
    terminals: ArrayLike,
    instrument: ArrayLike,
    timeouts: ArrayLike | None = None,
    next_observations: ArrayLike | None = None,
) -> dict[str, NDArray[Any]]:
    """Turn the D4RL and d3rlpy layout into a table for `iv.fit`.

    Each array has one entry per step, with episodes laid end to end. An episode closes at a terminal or a
    timeout. Only a terminal is a true ending: the last step before a timeout, or before the arrays stop,
    is censored, unless `next_observations` says where it led. Terminals alone cannot show where a log was
    cut off, so `timeouts` or `next_observations` is needed.

    Args:
        observations: The state in which each step began, of shape (n,) or (n, k).
        actions: The action taken, of shape (n,) or (n, k).
        rewards: The reward for it.
        terminals: Whether the step ended the episode, as booleans or 0/1.
        instrument: The instrument at the step, of shape (n,) or (n, k).
        timeouts: Whether the log of the episode was cut off after the step. False if none ever was.
        next_observations: The state that each step led to, as in D4RL's `qlearning_dataset()`. An episode
            then also closes where this is not the following observation, or at the time limit that such
            resets show. Fit with `next_state=`.

    Returns:
        The columns "episode", "time", "state", "action", "instrument", "reward" and "terminal", and with
        `next_observations` also "next_state". An array with k > 1 components gives k columns, such as
        "state_0", "state_1" and so on. If resets may have gone unseen, there is a warning and no "time".
    """
    if timeouts is None and next_observations is None:
        raise InputError(
            "terminals alone do not show where an episode was cut off, so it would be chained to the next. "
            "Pass timeouts=, or next_observations=, as D4RL's qlearning_dataset() gives. If every episode "
            "but the last ends in a terminal, pass timeouts=False."
        )
    if timeouts is False:
        timeouts = None
    given = {"observations": observations, "actions": actions, "instrument": instrument, "rewards": rewards}
    optional = {"timeouts": timeouts, "next_observations": next_observations}
    given |= {"terminals": terminals} | {name: x for name, x in optional.items() if x is not None}
    arrays = {name: _steps(values, name) for name, values in given.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(array):,}" for name, array in arrays.items())
        raise InputError(
            f"Each array needs one entry per step, but {lengths}. If an episode also holds its final "
            "observation, leave that out."
        )
    terminal = _flags(arrays["terminals"], "terminals")
    closes = terminal if timeouts is None else terminal | _flags(arrays["timeouts"], "timeouts")
    ordered = True
    if next_observations is not None:
        both = [arrays[name] for name in ("observations", "next_observations")]
        if all(array.dtype.kind == "f" for array in both):
            # A copy in single precision differs from its original in every row.
            coarser = min((array.dtype for array in both), key=lambda dtype: dtype.itemsize)
            arrays["observations"], arrays["next_observations"] = (
                x.astype(coarser, copy=False) for x in both
            )
        pairs = _components(arrays["observations"], arrays["next_observations"])
        jumps = _jumps(pairs)
        hidden = _hidden_resets([now for now, _ in pairs], closes, jumps)
        _warn_of_resets_as_next_states(closes & ~terminal, jumps)
        closes, ordered = closes | jumps | (False if hidden is None else hidden), hidden is not None
    table: dict[str, NDArray[Any]] = {"episode": np.cumsum(closes) - closes}
    if ordered:
        table["time"] = _times(closes)
    for column, array in ((column, arrays[name]) for column, name in _COLUMNS.items() if name in arrays):
        table |= {column: array} if array.ndim == 1 else {f"{column}_{i}": x for i, x in enumerate(array.T)}
    return table | {"reward": arrays["rewards"], "terminal": terminal}


def _steps(values: Any, name: str) -> NDArray[Any]:
    array = np.asanyarray(values)
    if isinstance(values, list | tuple) and array.ndim == 1 and array.dtype.kind == "U":
        array = objects(values)  # NumPy turns a NaN among text into the text "nan".
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim == 1 or (array.ndim == 2 and name in _COLUMNS.values()):
        return array
    raise InputError(f"{name} has shape {array.shape}, but it needs one value or one flat vector per step.")


def _flags(values: NDArray[Any], name: str) -> Mask:
    flags, missing = read_flags(values, name)
    if missing is not None:
        raise InputError(
            f"{name} lacks a value at step {missing.argmax():,}, so the episodes cannot be told apart."
        )
    return flags


def _components(now: NDArray[Any], after: NDArray[Any]) -> list[list[NDArray[Any]]]:
    """Pair each component of the observations with that of the next ones, as numbers that can be compared."""
    if now.shape != after.shape:
        raise InputError(
            f"next_observations has shape {after.shape}, but observations has shape {now.shape}. Give both "
            "the same components."
        )
    pairs = zip(np.atleast_2d(now.T), np.atleast_2d(after.T), strict=True)
    if now.dtype.kind == after.dtype.kind == "f":
        return [[np.ma.filled(x, np.nan) for x in pair] for pair in pairs]
    coded = (align([read_labels(x, "observations"), read_labels(y, "next_observations")]) for x, y in pairs)
    return [[column.codes for column in pair] for pair in coded]


def _jumps(pairs: list[list[NDArray[Any]]]) -> Mask:
    """Select the steps whose next observation is not the following step's observation."""
    jumps = np.zeros(len(pairs[0][0]), bool)
    for now, after in pairs:
        jumps[:-1] |= (after[:-1] != now[1:]) & ~(np.isnan(after[:-1]) & np.isnan(now[1:]))
    return jumps


def _times(closes: Mask) -> NDArray[np.intp]:
    starts = np.concatenate([[0], np.flatnonzero(closes) + 1])
    return np.arange(len(closes)) - starts[np.cumsum(closes) - closes]


def _hidden_resets(states: list[NDArray[Any]], marked: Mask, jumps: Mask) -> Mask | None:
    """Select the steps after which a reset landed on the state just reached. None if that cannot be told."""
    closes, unmarked = marked | jumps, jumps & ~marked
    first = np.roll(closes, 1) | (np.arange(len(closes)) == 0)
    suspects = np.flatnonzero(~first) if unmarked.any() else np.zeros(0, np.intp)
    for component in states:
        suspects = suspects[np.isin(component[suspects], component[first])]
    if not len(suspects):
        return np.zeros_like(closes)
    # Under a time limit, each run that ends in a visible reset is a whole number of episodes long.
    lasted = _times(closes) + 1
    limit = lasted[unmarked].min()
    if limit > 1 and unmarked.sum() >= _TELLING_TIMEOUTS and not (lasted[unmarked] % limit).any():
        return np.asarray(lasted % limit == 0)
    warn(
        f"next_observations shows {unmarked.sum():,} unmarked resets, and no one time limit. Episodes also "
        "pass through states in which others begin, and a reset that lands on the state just reached cannot "
        "be seen. So the table has no time: fit with next_state=. For iv.FIRST_STATES or earlier nudges, "
        "mark each episode's last step with timeouts=."
    )
    return None


def _warn_of_resets_as_next_states(cut: Mask, jumps: Mask) -> None:
    if np.count_nonzero(cut[:-1]) >= _TELLING_TIMEOUTS and not jumps[cut].any():
        warn(
            "At every timeout, next_observations is the first observation of the following episode. If it "
            "was made by shifting observations, values would count each reset as a real move. Then leave out "
            "next_observations=, and fit with censored='keep'."
        )
