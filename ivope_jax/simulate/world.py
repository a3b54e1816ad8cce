"""A finite world as its users see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
from jax import Array
from jax.typing import ArrayLike

from ..core.numerics.arithmetic import as_float
from ..core.numerics.backend import in_numpy
from ..core.numerics.shapes import require_shape
from ..data.arguments import Seed
from ..data.logs.logs import Labels
from ..data.policies.policies import policy_tables
from .checks import checked_discount, checked_start, checked_table, first_states, generator, whole, within
from .exact import Planner, with_an_end
from .keys import Arrays, KeyGenerator
from .process import Floats, Logger, Process, Table


def standard_columns(*instrument: str) -> dict[str, Any]:
    """Return the options of `iv.fit` for logs that keep the process's own column names."""
    roles = {role: role for role in ("state", "action", "reward", "next_state")}
    return roles | {"instrument": list(instrument), "terminal": "done"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class World:
    """A confounded decision process with finitely many states and actions, and known values.

    Get one from a function of `iv.simulate`, or from `iv.datasets.icu_sepsis`.

    Attributes:
        states: The state labels, in the order of every array here.
        actions: The action labels, likewise.
        columns: The options that fit its logs, as in `iv.fit(world.sample(1000), **world.columns)`.
        policies: A few policies worth comparing, by name.
        features: The (S, A, d) features in which it is linear, or None for one per state and action.
    """

    states: Labels
    actions: Labels
    columns: dict[str, Any]
    policies: Mapping[str, Any]
    features: Floats | None = None
    _process: Process
    _present: Callable[[Table], Table] = field(default=dict)

    @property
    def start(self) -> Floats:
        """The chance that an episode begins in each state."""
        return self._process.start.copy()

    @in_numpy()
    def sample(self, rows: int, *, seed: Seed = 0) -> Table:
        """Return independent transitions, as a dict of arrays.

        Except in the clinic, the columns are `state`, `nudge`, `action`, `reward`, `next_state` and
        `done`, and labels are indices. After an ending, `next_state` is the number of states.
        """
        return self._present(Logger(self._process, generator(seed)).rows(whole("rows", rows)))

    @in_numpy()
    def episodes(self, count: int, steps: int, *, seed: Seed = 0) -> Table:
        """Return `count` episodes, each until it ends or has `steps` rows.

        The columns are those of `sample`, with `episode` and `time`. Every row has its true
        `next_state`; leave that column out of the fit to get logs that are cut off.
        """
        logger = Logger(self._process, generator(seed))
        return self._present(logger.episodes(whole("count", count), whole("steps", steps)))

    def draw(
        self, key: Array, count: int, steps: int | None = None, *, chances: ArrayLike | None = None
    ) -> Arrays:
        """Draw logs of one shape in JAX, so that a study can be `vmap`ped over keys. Labels are codes.

        Args:
            key: A JAX key.
            count: The number of independent rows or, with `steps`, of episodes.
            steps: Give the columns the shape (count, steps), and add `present`: false after an ending.
            chances: The (S, levels) chances of the nudge in each state; by default even.

        Returns:
            The arrays `state`, `nudge`, `action`, `reward`, `next_state` and `done`.
        """
        if chances is not None:
            require_shape("chances", chances, *self._process.noise.shape)
        logger = Logger(self._process, KeyGenerator(key), None if chances is None else as_float(chances))
        return logger.draw(whole("count", count), None if steps is None else whole("steps", steps))

    @jax.default_matmul_precision("highest")
    def exact_value(
        self,
        policy: ArrayLike,
        *,
        discount: ArrayLike,
        start: ArrayLike | None = None,
        horizon: int | None = None,
    ) -> Array:
        """Return `value` as a JAX function, to differentiate or `vmap`. An endless sum is NaN.

        The policy is an (S, A) or (horizon, S, A) array of probabilities, and a start an (S,) array.
        """
        table = checked_table(policy, self._process.rewards.shape, horizon)
        first = checked_start(start, self._process.start)
        return Planner(self._process, checked_discount(discount)).value(table, first, horizon)

    @in_numpy()
    def value(self, policy: Any, *, discount: float, start: Any = None, horizon: int | None = None) -> float:
        """Return the exact expected sum of discounted rewards under one policy.

        Args:
            policy: In any form that `Fit.evaluate` takes for a named policy, `iv.by_step` included.
            discount: From 0 to 1.
            start: A state, `{state: probability}` or an (S,) array. By default, the world's `start`.
            horizon: The number of steps. By default there is no limit.
        """
        first = first_states(start, self.states, self._process.start)
        horizon = None if horizon is None else whole("horizon", horizon)
        table = policy_tables({"policy": policy}, self.states, self.actions, horizon)[1][0]
        return float(with_an_end(self._planner(discount).value(as_float(table), as_float(first), horizon)))

    @in_numpy()
    def optimal_policy(self, *, discount: float) -> Floats:
        """Return the (S, A) policy with the greatest value from every state, without a horizon."""
        return self._planner(discount).best_policy()

    def _planner(self, discount: float) -> Planner:
        return Planner(self._process, float(within("discount", discount, 0, 1)))

    def __repr__(self) -> str:
        return f"<World: {len(self.states):,} states, {len(self.actions):,} actions>"
