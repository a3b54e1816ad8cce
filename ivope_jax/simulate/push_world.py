"""A weekly push-notification experiment, on users who differ in a lasting way."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..core.numerics.arithmetic import as_float
from ..core.numerics.backend import in_numpy
from ..core.numerics.shapes import require_shape
from ..data.arguments import Seed
from ..data.cells.randomized import randomized
from ..data.logs.logs import Labels
from ..data.policies.labels import LabelColumns
from ..data.policies.policies import policy_tables
from ..errors import InputError
from .checks import checked_discount, checked_start, checked_table, first_states, generator, whole, within
from .keys import Arrays, KeyGenerator
from .process import Floats, Table
from .push_process import HABITS, TIERS, PushProcess


def push(
    *,
    strength: float = 0.6,
    redraw: float = 0.0,
    selective_churn: float = 0.0,
    heterogeneity: float = 0.0,
    rollout: float = 0.3,
    trend: float = 0.0,
    weekly_shock: float = 0.0,
) -> "PushWorld":
    """Return an invented app, in which a randomised weekly push prompts users to use a feature.

    Use raises spend a little, and builds a habit. Keen users, whom the logs do not mark, spend much more and
    form the habit anyway. So the habit looks valuable, and an instrument that trusts the state overrates use.
    With the defaults `iv.randomized` is consistent.

    Args:
        strength: The chance that the push, or its absence, decides whether the feature is used.
        redraw: The weekly chance that a user's hidden type is drawn afresh. At 1 the state is a valid
            instrument.
        selective_churn: A week without use adds this to the chance of leaving.
        heterogeneity: Use adds 1 + this times its usual effect to a keen user's spend, and 1 − this times it
            to a casual user's.
        rollout: How much the chance of a push rises from week 0 to week 7.
        trend: How much everyone's mean spend rises each week.
        weekly_shock: The standard deviation of a term in mean spend that all users share in a week.
    """
    return PushWorld(
        PushProcess(
            strength=float(within("strength", strength, 0, 1)),
            redraw=float(within("redraw", redraw, 0, 1)),
            selective_churn=float(within("selective_churn", selective_churn, 0, 0.9)),
            heterogeneity=float(within("heterogeneity", heterogeneity, -1, 1)),
            rollout=float(within("rollout", rollout, 0, 0.8)),
            trend=float(within("trend", trend, 0)),
            weekly_shock=float(within("weekly_shock", weekly_shock, 0, 1)),
        )
    )


@dataclass(frozen=True, repr=False)
class PushWorld:
    """A panel of users with known policy values. Get one from `iv.simulate.push`."""

    _process: PushProcess

    @property
    def states(self) -> Labels:
        """The pairs of tier and habit, in the order of a policy's rows."""
        columns = LabelColumns("state", ("tier", "habit"), named=True, width=2)
        return columns.shown(tuple(product(TIERS, HABITS)))

    @property
    def actions(self) -> Labels:
        """1 is to use the feature."""
        return (0, 1)

    @property
    def columns(self) -> dict[str, Any]:
        """The options that fit its logs, as in `iv.fit(world.episodes(1000, 8), **world.columns)`."""
        return {
            "state": ["tier", "habit"],
            "action": "use",
            "instrument": randomized("push", probability="push_chance"),
            "reward": "spend",
            "terminal": "churn",
            "episode": "user",
            "time": "week",
            "censored": "keep",
        }

    @property
    def policies(self) -> Mapping[str, Any]:
        """A few policies worth comparing, by name."""
        building = {(tier, habit): int(habit < HABITS[-1]) for tier, habit in product(TIERS, HABITS)}
        return {"always": 1, "never": 0, "until habitual": building}

    @in_numpy()
    def episodes(self, count: int, steps: int, *, seed: Seed = 0) -> Table:
        """Return `count` users, each followed from week 0 until they churn or have `steps` rows.

        The columns are `user`, `week`, `tier`, `habit`, `push`, `push_chance`, `use`, `spend` and `churn`.
        """
        rng = generator(seed)
        return self._process.episodes(whole("count", count), whole("steps", steps), rng)

    def draw(self, key: Array, count: int, steps: int) -> Arrays:
        """Draw (count, steps) arrays in JAX, so that a study can be `vmap`ped over keys.

        Returns:
            `tier` as a code, `habit`, `push`, `push_chance`, `use`, `spend` and `churn`. Also `state`, the
            place in `states`, and `present`, which is false after a user has left.
        """
        return self._process.draw(whole("count", count), whole("steps", steps), KeyGenerator(key))

    @jax.default_matmul_precision("highest")
    def exact_value(
        self,
        policy: ArrayLike,
        *,
        discount: ArrayLike,
        start: ArrayLike | None = None,
        horizon: int | None = None,
        cost: ArrayLike | None = None,
    ) -> Array:
        """Return `value` as a JAX function, to differentiate or `vmap`.

        The policy is an (S, 2) or (horizon, S, 2) array of probabilities, a start an (S,) array, and the cost
        has an entry for each action.
        """
        table = checked_table(policy, (len(self.states), len(self.actions)), horizon)
        require_shape(
            "cost", prices := as_float(self._costs(None) if cost is None else cost), len(self.actions)
        )
        values = self._process.values(table, prices, checked_discount(discount), horizon)
        return checked_start(start, self._process.first_states) @ values

    @in_numpy()
    def value(
        self,
        policy: Any,
        *,
        discount: float,
        start: Any = None,
        horizon: int | None = None,
        cost: Mapping[Any, float] | None = None,
    ) -> float:
        """Return the exact expected sum of discounted spend, from week 0, under one policy.

        Args:
            policy: In any form that `Fit.evaluate` takes for a named policy, `iv.by_step` included.
            discount: From 0 to 1.
            start: A state, `{state: probability}` or an (S,) array, which means the users who are found there
                in week 0. By default, and with `iv.FIRST_STATES`, all users.
            horizon: The number of weeks. By default there is no limit.
            cost: What each action costs whenever it is taken; zero for those that are not listed.
        """
        horizon = None if horizon is None else whole("horizon", horizon)
        table = policy_tables({"policy": policy}, self.states, self.actions, horizon)[1][0]
        discount = float(within("discount", discount, 0, 1))
        values = self._process.values(table, self._costs(cost), discount, horizon)
        return float(first_states(start, self.states, self._process.first_states) @ values)

    def _costs(self, cost: Mapping[Any, float] | None) -> Floats:
        cost = {} if cost is None else cost
        if not isinstance(cost, Mapping) or not set(cost) <= set(self.actions):
            raise InputError(f"cost must map the actions 0 and 1 to numbers, as in {{1: 2.3}}, not {cost!r}.")
        return np.array([within("cost", cost.get(action, 0)) for action in self.actions])

    def __repr__(self) -> str:
        return f"<PushWorld: {len(self.states)} states, {len(self.actions)} actions>"
