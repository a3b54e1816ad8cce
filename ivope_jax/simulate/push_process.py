"""The law of the push experiment: its tables, its logs, and exact values that use no estimator's code."""

from dataclasses import dataclass

import numpy as np

from .process import Categorical, Floats, Table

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

    def push_chance(self, week: int) -> Floats:
        return 0.5 - 0.05 * (HABIT - 1) + self.rollout * (min(week / ROLLOUT_WEEKS, 1) - 0.5)

    def episodes(self, count: int, steps: int, rng: np.random.Generator) -> Table:
        """Return the rows of users who all join in week 0, in order of user and week."""
        user = np.arange(count, dtype=np.int32)
        now, moves = Categorical(self.first).draw(rng, np.zeros(count)), Categorical(self.moves)
        unprompted_use = 0.1 + 0.1 * HABIT + 0.6 * KEEN
        weeks = []
        for week in range(steps):
            chance = self.push_chance(week)[now]
            pushed, follows, inclined, buys, leaves = rng.random((5, len(user)))
            push = pushed < chance
            use = np.where(follows < self.strength, push, inclined < unprompted_use[now]).astype(np.int32)
            calendar = self.trend * week + np.sqrt(3) * self.weekly_shock * rng.uniform(-1, 1)
            luck = (buys < BUYS) / BUYS * rng.lognormal(-(AMOUNT_SPREAD**2) / 2, AMOUNT_SPREAD, len(user))
            churn = leaves < self.churn[now, use]
            weeks.append(
                {
                    "user": user,
                    "week": np.full_like(user, week),
                    "tier": np.array(TIERS)[TIER[now]],
                    "habit": HABIT[now].astype(np.int32),
                    "push": push.astype(np.int32),
                    "push_chance": chance,
                    "use": use,
                    "spend": (self.spend[now, use] + calendar) * luck,
                    "churn": churn,
                }
            )
            user, now = user[~churn], moves.draw(rng, (2 * now + use)[~churn])
            if not len(user):
                break
        order = np.argsort(np.concatenate([rows["user"] for rows in weeks]), kind="stable")
        return {name: np.concatenate([rows[name] for rows in weeks])[order] for name in weeks[0]}

    def values(self, policy: Floats, cost: Floats, discount: float, horizon: int | None) -> Floats:
        """Return each situation's value from week 0, under an (S, A) or (H, S, A) policy."""
        policy = np.repeat(policy, SITUATIONS[-1], axis=-2)
        rewards = (policy * (self.spend - cost)).sum(axis=-1)
        onward = discount * np.einsum("...xa,xa,xay->...xy", policy, 1 - self.churn, self.moves)
        size = len(TIER)
        if horizon is None:
            visits = np.linalg.inv(np.eye(size) - onward)
            # Each week that is survived adds the trend to all the weeks that remain.
            return visits @ (rewards + self.trend * onward @ visits.sum(axis=1))
        rewards = np.broadcast_to(rewards, (horizon, size))
        onward = np.broadcast_to(onward, (horizon, size, size))
        values = np.zeros(size)
        for week in reversed(range(horizon)):
            values = rewards[week] + self.trend * week + onward[week] @ values
        return values
