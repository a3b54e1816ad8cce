"""From a policy's probabilities to one action for each row."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...data.arguments import checked_seed
from ...data.tables.coding import objects
from ...data.tables.columns import Floats
from ...errors import warn

# A softmax never quite reaches one.
NEARLY_CERTAIN = 0.99

Places = NDArray[np.intp]


def generator_of(seed: Any) -> np.random.Generator | None:
    if seed is None or isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(checked_seed(seed))


def act(
    blocks: Iterable[tuple[Floats, Places]], actions: Sequence[Hashable], rng: np.random.Generator | None
) -> NDArray[Any]:
    """Draw each row's action or, with no generator, take its likeliest.

    Args:
        blocks: For one run of rows after another, (S, A) probabilities and each row's place among the S.
        actions: The A labels.
        rng: Gives one number to each row, so that the draws do not depend on how the rows are batched.
    """
    taken, mixed = [np.zeros(0, np.intp)], 0
    for chances, state in blocks:
        if rng is None:
            taken.append(chances.argmax(axis=1)[state])
            mixed += int((chances.max(axis=1) < NEARLY_CERTAIN)[state].sum())
        else:
            taken.append(_drawn(chances, state, rng))
    places = np.concatenate(taken)
    if mixed:
        warn(
            f"The policy mixes actions in {mixed:,} of {len(places):,} rows, where predict took the "
            "likeliest. The value that evaluate gives is that of the mixture. To follow it, pass seed=, "
            "which draws the actions."
        )
    return _typed(actions)[places]


def draw_normal(laws: Floats, rng: np.random.Generator | None) -> Floats:
    """Draw each row's action, given its mean and standard deviation. With no generator, take the mean."""
    mean, spread = laws.T
    if rng is None:
        warn(
            "The policy is Gaussian, and predict took its mean. The value that evaluate gives is that of its "
            "draws. To follow it, pass seed=."
        )
        return mean
    return mean + spread * rng.standard_normal(len(mean))


def _drawn(chances: Floats, state: Places, rng: np.random.Generator) -> Places:
    # An action with no chance gets an empty interval, even at either end, and so is never drawn.
    edges = np.maximum(chances, 0, dtype=float).cumsum(axis=1)
    edges /= edges[:, -1:]
    draws, places = rng.random(len(state)), np.zeros(len(state), np.intp)
    for edge in edges.T[:-1]:
        places += edge[state] <= draws
    return places


def _typed(labels: Sequence[Hashable]) -> NDArray[Any]:
    """Return the labels as booleans, integers or floats if one of those holds them all exactly."""
    if set(map(type, labels)) in ({bool}, {int}, {float}, {int, float}):
        array = np.array(labels)
        if array.tolist() == list(labels):
            return array
    return objects(labels)
