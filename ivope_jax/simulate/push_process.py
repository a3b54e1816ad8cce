"""The law of the push experiment: its tables, its logs, and exact values that use no estimator's code."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from ..core.numerics import lapack
from ..core.numerics.backend import lax, xp
from .keys import Arrays, KeyGenerator
from .process import Categorical, Floats, Generator, Table

TIERS, HABITS = ("basic", "plus"), (0, 1, 2)
# A user's situation has the axes (tier, habit, type), where the hidden type is casual or keen.
SITUATIONS = (2, 3, 2)
TIER, HABIT, KEEN = np.indices(SITUATIONS).reshape(3, -1)

TIER_SHARES = np.array([0.6, 0.4])
TYPES_BY_TIER = np.array([[0.6, 0.4], [0.4, 0.6]])
HABITS_BY_TYPE = np.array([[0.75, 0.2, 0.05], [0.05, 0.2, 0.75]])
# The share of next habits that the type draws. The others follow `HABIT_STEPS`, by use and habit.
RELAPSE = 0.3
HABIT_STEPS = np.array(
    [
        [[1.0, 0.0, 0.0], [0.7, 0.3, 0.0], [0.1, 0.6, 0.3]],
        [[0.3, 0.6, 0.1], [0.0, 0.3, 0.7], [0.0, 0.0, 1.0]],
    ]
)
CHURN_BY_TIER = np.array([0.06, 0.03])
ROLLOUT_WEEKS = 7
# Users buy in this share of weeks, and the logarithm of the amount has this standard deviation.
BUYS, AMOUNT_SPREAD = 0.7, 0.5


@dataclass(frozen=True, kw_only=True)
class PushProcess:
    """The arguments of `push`. Tables have a row for each situation, and then a column for each action."""

    strength: float
    redraw: float
    selective_churn: float
    heterogeneity: float
    rollout: float
    trend: float
    weekly_shock: float

    @property
    def spend(self) -> Floats:
        """The mean spend in week 0."""
        gain = (1.0 + 0.5 * TIER) * (1 + self.heterogeneity * (2 * KEEN - 1))
        return (2.0 + 2.0 * TIER + 0.4 * HABIT + 8.0 * KEEN)[:, None] + np.outer(gain, [0, 1])

    @property
    def churn(self) -> Floats:
        return CHURN_BY_TIER[TIER, None] + self.selective_churn * np.array([1, 0])

    @property
    def redrawing(self) -> Floats:
        """The type is redrawn after each draw of a habit, so habits say nothing of a fresh type."""
        same_state = (TIER[:, None] == TIER) & (HABIT[:, None] == HABIT)
        return (1 - self.redraw) * np.eye(len(TIER)) + self.redraw * same_state * TYPES_BY_TIER[TIER, KEEN]

    @property
    def first(self) -> Floats:
        return (TIER_SHARES[TIER] * TYPES_BY_TIER[TIER, KEEN] * HABITS_BY_TYPE[KEEN, HABIT]) @ self.redrawing

    @property
    def moves(self) -> Floats:
        """The chance of each next situation, for a user who stays."""
        habits = (1 - RELAPSE) * HABIT_STEPS[:, HABIT] + RELAPSE * HABITS_BY_TYPE[KEEN]
        same_user = (TIER[:, None] == TIER) & (KEEN[:, None] == KEEN)
        return ((habits[:, :, HABIT] * same_user) @ self.redrawing).swapaxes(0, 1)

    def week(self, rng: Generator, week: Any, now: Any) -> dict[str, Any]:
        """Return one week's rows for users in some situations, with the tier as a code."""
        tier, habit, keen = (xp.asarray(part)[now] for part in (TIER, HABIT, KEEN))
        chance = 0.5 - 0.05 * (habit - 1) + self.rollout * (xp.minimum(week / ROLLOUT_WEEKS, 1) - 0.5)
        pushed, follows, inclined, buys, leaves = rng.random((5, len(now)))
        push, unprompted = pushed < chance, inclined < 0.1 + 0.1 * habit + 0.6 * keen
        use = xp.where(follows < self.strength, push, unprompted).astype(np.int32)
        calendar = self.trend * week + np.sqrt(3) * self.weekly_shock * rng.uniform(-1, 1)
        luck = (buys < BUYS) / BUYS * rng.lognormal(-(AMOUNT_SPREAD**2) / 2, AMOUNT_SPREAD, len(now))
        return {
            "tier": tier,
            "habit": habit.astype(np.int32),
            "push": push.astype(np.int32),
            "push_chance": chance,
            "use": use,
            "spend": (xp.asarray(self.spend)[now, use] + calendar) * luck,
            "churn": leaves < xp.asarray(self.churn)[now, use],
        }

    def episodes(self, count: int, steps: int, rng: np.random.Generator) -> Table:
        """Return the rows of users who all join in week 0, in order of user and week."""
        user = np.arange(count, dtype=np.int32)
        now, moves = Categorical(self.first).draw(rng, np.zeros(count)), Categorical(self.moves)
        weeks = []
        for week in range(steps):
            rows = {"user": user, "week": np.full_like(user, week)} | self.week(rng, week, now)
            weeks.append(rows | {"tier": np.array(TIERS)[rows["tier"]]})
            user, now = user[~rows["churn"]], moves.draw(rng, (2 * now + rows["use"])[~rows["churn"]])
            if not len(user):
                break
        order = np.argsort(np.concatenate([rows["user"] for rows in weeks]), kind="stable")
        return {name: np.concatenate([rows[name] for rows in weeks])[order] for name in weeks[0]}

    def draw(self, count: int, steps: int, rng: KeyGenerator) -> Arrays:
        moves = Categorical(self.moves)

        def advance(rng: KeyGenerator, week: Array, users: tuple[Array, Array]) -> tuple[Any, Arrays]:
            now, present = users
            rows = self.week(rng, week, now) | {"state": now // SITUATIONS[-1], "present": present}
            return (moves.draw(rng, 2 * now + rows["use"]), present & ~rows["churn"]), rows

        first = Categorical(self.first).draw(rng, xp.zeros(count)), xp.ones(count, bool)
        return rng.roll_out(advance, first, steps)

    @property
    def first_states(self) -> Floats:
        return self.first.reshape(-1, SITUATIONS[-1]).sum(axis=1)

    def values(self, policy: Any, cost: Any, discount: Any, horizon: int | None) -> Any:
        """Return the value of the users in each state in week 0, under an (S, A) or (H, S, A) policy."""
        policy = xp.repeat(policy, SITUATIONS[-1], axis=-2)
        rewards = xp.einsum("...xa,xa->...x", policy, self.spend - cost[None, :])
        onward = discount * xp.einsum("...xa,xa,xay->...xy", policy, 1 - self.churn, self.moves)
        size = len(TIER)
        if horizon is None:
            visits = lapack.inv(xp.eye(size) - onward)
            # Each week that is survived adds the trend to all the weeks that remain.
            values = visits @ (rewards + self.trend * onward @ visits.sum(axis=1))
        else:
            weekly = xp.broadcast_to(rewards, (horizon, size)) + self.trend * xp.arange(horizon)[:, None]
            weeks = weekly, xp.broadcast_to(onward, (horizon, size, size))
            values = lax.scan(
                lambda later, x: (x[0] + x[1] @ later, None), xp.zeros(size), weeks, reverse=True
            )[0]
        return (self.first * values).reshape(-1, SITUATIONS[-1]).sum(axis=1) / self.first_states
