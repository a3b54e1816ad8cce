"""Worlds of any size, with dials for everything that makes evaluation hard."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.arguments import Seed
from ..errors import InputError
from .checks import generator, whole, within
from .process import Floats, Process, Table, confounded_landing, tilted
from .world import World, standard_columns

MAX_TABLE_ENTRIES = 2**28


def bandit(
    *,
    num_actions: int = 3,
    num_levels: int | None = None,
    strength: float = 0.5,
    confounding: float = 1.0,
    noise: ArrayLike = 1.0,
    shock: float = 0.0,
    reward_rate: float | None = None,
) -> World:
    """Return a bandit whose mean reward rises evenly from 0 to 0.5 with the action.

    At the default confounding, the logs suggest that it falls. The arguments are those of `tabular`.
    The one state is labelled None, and is 0 in the logs.
    """
    num_actions = whole("num_actions", num_actions)
    rewards = np.linspace(0, 0.5, num_actions)[None]
    process = _process(
        rewards,
        factors=np.ones((1, num_actions, 1)),
        landing=np.array([[[1.0, 0.0]]] * 2),
        num_levels=num_levels,
        strength=strength,
        confounding=confounding,
        noise=noise,
        shock=shock,
    )
    columns = {"action": "action", "instrument": "nudge", "reward": "reward"}
    return replace(_world(process, reward_rate, columns), states=(None,))


def tabular(
    *,
    num_states: int = 4,
    num_actions: int = 2,
    num_levels: int | None = None,
    strength: ArrayLike = 0.5,
    confounding: float = 1.0,
    transition_confounding: float = 0.0,
    ending: float = 0.0,
    noise: ArrayLike = 1.0,
    shock: float = 0.0,
    reward_rate: float | None = None,
    seed: Seed = 0,
) -> World:
    """Return an MDP with random transitions, and mean rewards drawn from 0 to 1.

    A hidden u = ±1, drawn afresh at each step, adds to the reward. When the logger ignores the nudge,
    it favours the first actions if u = +1 and the last if u = −1, so the first look too good.
    States start uniformly, and the instrument is state × nudge.

    Args:
        num_states: S.
        num_actions: A.
        num_levels: The nudge's levels, A by default. Level z recommends action z mod A.
        strength: The chance that the nudge is followed: one number, or one per state. At 0 the
            instrument is useless, and at 1 nothing is confounded.
        confounding: The reward gains this times u.
        transition_confounding: The chance that u alone draws the next state: a late one if u = +1.
        ending: About how often a step ends the episode. It varies with the state and action.
        noise: The standard deviation of the reward's noise: one number, one per level, or (S, levels).
        shock: The standard deviation of a term in the reward that a whole episode shares.
        reward_rate: If given, rewards are 0 or 1 with about this mean. Every effect on the reward is
            scaled by one factor to keep its chance within 0 and 1, and `noise` is unused.
        seed: Picks the world. Its logs have seeds of their own.
    """
    num_states, num_actions = whole("num_states", num_states), whole("num_actions", num_actions)
    _check_size(num_states, num_actions, num_states)
    rng = generator(seed).spawn(1)[0]
    process = _process(
        rewards=rng.random((num_states, num_actions)),
        factors=rng.dirichlet(np.full(num_states, 0.5), (num_states, num_actions)),
        landing=_landing(rng, np.eye(num_states), ending, transition_confounding),
        num_levels=num_levels,
        strength=strength,
        confounding=confounding,
        noise=noise,
        shock=shock,
    )
    return _world(process, reward_rate, standard_columns("state", "nudge"))


def low_rank(
    *,
    num_states: int = 20,
    num_actions: int = 4,
    num_features: int = 6,
    num_levels: int | None = None,
    num_groups: int | None = None,
    strength: ArrayLike = 0.5,
    confounding: float = 1.0,
    transition_confounding: float = 0.0,
    ending: float = 0.0,
    noise: ArrayLike = 1.0,
    shock: float = 0.0,
    reward_rate: float | None = None,
    seed: Seed = 0,
) -> World:
    """Return an MDP whose rewards and transitions are linear in `world.features`.

    The features of each state and action are positive and sum to one. No S × S table is formed.
    The arguments not described here are those of `tabular`.

    Args:
        num_features: d, at most S × A.
        num_groups: For when state × nudge has too many levels. States with the same remainder
            modulo this number have similar features, the logs gain that remainder as the column
            `group`, and the instrument is group × nudge.
    """
    num_states, num_actions = whole("num_states", num_states), whole("num_actions", num_actions)
    num_features = whole("num_features", num_features)
    groups = num_states if num_groups is None else whole("num_groups", num_groups)
    within("num_groups", groups, 1, num_states)
    within("num_features", num_features, 1, groups * num_actions)
    _check_size(num_states, num_actions, num_features)
    rng = generator(seed).spawn(1)[0]
    features = _features(rng, num_states, num_actions, num_features, groups)
    destinations = rng.dirichlet(np.full(num_states, 0.2), num_features)
    process = _process(
        rewards=features @ rng.uniform(-0.5, 1.5, num_features),
        factors=features,
        landing=_landing(rng, destinations, ending, transition_confounding),
        num_levels=num_levels,
        strength=strength,
        confounding=confounding,
        noise=noise,
        shock=shock,
    )
    world = replace(_world(process, reward_rate, standard_columns("state", "nudge")), features=features)
    if num_groups is None:
        return world
    return replace(world, columns=standard_columns("group", "nudge"), _present=partial(_with_group, groups))


def _check_size(*shape: int) -> None:
    if np.prod(shape, dtype=float) > MAX_TABLE_ENTRIES:
        raise InputError(
            f"This world needs a table of shape {shape}, and the limit is {MAX_TABLE_ENTRIES:,} entries. "
            "Make it smaller, or use low_rank with fewer features."
        )


def _features(rng: np.random.Generator, num_states: int, num_actions: int, size: int, groups: int) -> Floats:
    """Blend what an action does everywhere, in a group of states, and in one state."""
    peaked = np.full(size, 2 / size)
    shared = 0.3 * rng.dirichlet(peaked, num_actions) + 0.6 * rng.dirichlet(peaked, (groups, num_actions))
    features = rng.random((num_states, num_actions, size))
    features *= 0.1 / features.sum(axis=2, keepdims=True)
    for first in range(0, num_states, groups):
        features[first : first + groups] += shared[: num_states - first]
    # The exact values rest on this very array, which is too large to hand out in copies.
    features.flags.writeable = False
    return features


def _with_group(groups: int, logs: Table) -> Table:
    return logs | {"group": logs["state"] % groups}


def _landing(rng: np.random.Generator, destinations: Floats, ending: float, confounded: float) -> Floats:
    """Add endings and the confounder's pull to the (K, S) chances of each next state."""
    ending = float(within("ending", ending, 0, 1))
    share = float(within("transition_confounding", confounded, 0, 1))
    ends = ending + min(ending, 1 - ending) * rng.uniform(-0.5, 0.5, (len(destinations), 1))
    late = np.exp(np.linspace(-2, 2, destinations.shape[1]))
    drift = [[*((1 - ending) * weights / late.sum()), ending] for weights in (late[::-1], late)]
    return confounded_landing(np.hstack([(1 - ends) * destinations, ends]), np.array(drift), share)


def _process(
    rewards: Floats,
    *,
    factors: Floats,
    landing: Floats,
    num_levels: int | None,
    strength: ArrayLike,
    confounding: float,
    noise: ArrayLike,
    shock: float,
) -> Process:
    num_states, num_actions = rewards.shape
    levels = num_actions if num_levels is None else whole("num_levels", num_levels)
    uniform = np.full(num_states, 1 / num_states)
    return Process(
        start=uniform,
        logged=uniform,
        rewards=rewards,
        factors=factors,
        landing=landing,
        habit=tilted(np.ones_like(rewards), np.linspace(-1.5, 1.5, num_actions)),
        strength=within("strength", strength, 0, 1, (num_states,)),
        noise=within("noise", noise, 0, shape=(num_states, levels)),
        confounding=float(within("confounding", confounding)),
        shock=float(within("shock", shock, 0)),
    )


def _binary(process: Process, rate: float) -> Process:
    """Scale the reward into a chance. Clipping it would make the confounder's effect depend on the action."""
    centred = process.rewards - process.rewards.mean()
    reach = np.abs(centred).max() + abs(process.confounding) + np.sqrt(3) * process.shock
    scale = min(rate, 1 - rate) / max(reach, 1)
    return replace(
        process,
        rewards=rate + scale * centred,
        confounding=scale * process.confounding,
        shock=scale * process.shock,
        binary=True,
    )


def _world(process: Process, reward_rate: float | None, columns: dict[str, Any]) -> World:
    if reward_rate is not None:
        process = _binary(process, float(within("reward_rate", reward_rate, 0, 1)))
    num_states, num_actions = process.rewards.shape
    one_hot = np.eye(num_actions)
    choices = {"first": one_hot[0], "last": one_hot[-1], "random": one_hot.mean(axis=0)}
    return World(
        states=tuple(range(num_states)),
        actions=tuple(range(num_actions)),
        columns=columns,
        policies={name: np.tile(choice, (num_states, 1)) for name, choice in choices.items()},
        _process=process,
    )
