"""A finite world as its users see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..data.logs.logs import Labels
from ..data.policies.policies import policy_tables
from .checks import first_states, whole, within
from .exact import Planner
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

    def sample(self, rows: int, *, seed: int = 0) -> Table:
        """Return independent transitions, as a dict of arrays.

        Except in the clinic, the columns are `state`, `nudge`, `action`, `reward`, `next_state` and
        `done`, and labels are indices. After an ending, `next_state` is the number of states.
        """
        return self._present(Logger(self._process, seed).rows(whole("rows", rows)))

    def episodes(self, count: int, steps: int, *, seed: int = 0) -> Table:
        """Return `count` episodes, each until it ends or has `steps` rows.

        The columns are those of `sample`, with `episode` and `time`. Every row has its true
        `next_state`; leave that column out of the fit to get logs that are cut off.
        """
        logger = Logger(self._process, seed)
        return self._present(logger.episodes(whole("count", count), whole("steps", steps)))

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
        planner = self._planner(discount)
        if horizon is None:
            return float(first @ planner.values(table))
        return float(first @ planner.finite_values(np.broadcast_to(table, (horizon, *table.shape[-2:]))))

    def optimal_policy(self, *, discount: float) -> Floats:
        """Return the (S, A) policy with the greatest value from every state, without a horizon."""
        return self._planner(discount).best_policy()

    def _planner(self, discount: float) -> Planner:
        return Planner(self._process, float(within("discount", discount, 0, 1)))

    def __repr__(self) -> str:
        return f"<World: {len(self.states):,} states, {len(self.actions):,} actions>"
