"""The estimators for a randomised panel with one action term, written out densely from their definitions.

Nothing here is shrunk, so every state needs rows enough at every step. A table has the columns episode, time,
reward, ends, action, nudge (centred and scaled) and chance, and every episode begins at time 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import stats


def push_table(logs, action="use", chance=None):
    """Return the table and the states' dummies."""
    logs = pd.DataFrame(logs).reset_index(drop=True)
    chance = logs.push_chance if chance is None else chance(logs)
    columns = {"episode": logs.user, "time": logs.week, "reward": logs.spend, "ends": logs.churn}
    columns |= {
        "action": logs[action],
        "chance": chance,
        "nudge": (logs.push - chance) / chance / (1 - chance),
    }
    return pd.DataFrame(columns), np.eye(6)[3 * (logs.tier == "plus") + logs.habit]


def markov_basis(table, terms, steady, lags=3):
    """Return [steady terms, cₜ, cₜ₋₁, …], each c less a share of its episode's total."""
    today = pd.DataFrame(terms * table.nudge.to_numpy()[:, None], table.index)
    deviation = (table.reward - table.reward.mean()).dropna()
    sizes, sums = deviation.groupby(table.episode).size(), deviation.groupby(table.episode).sum()
    correlation = (
        ((sums**2).sum() - (deviation**2).sum()) / (sizes * (sizes - 1)).sum() / deviation.var(ddof=0)
    )
    correlation = max(correlation, 0)
    share = correlation / (1 + ((sizes**2).sum() / sizes.sum() - 1) * correlation)
    run = (table.time.diff().ne(1) | table.episode.diff().ne(0)).cumsum()
    begun = table.groupby("episode").time.transform("min")
    room = np.minimum((table.time - begun).max() + begun, table.time.max()) - table.time
    totals = (
        today.mul(room >= lag, axis=0).groupby(table.episode).transform("sum") for lag in range(lags + 1)
    )
    parts = (today.groupby(run).shift(lag, fill_value=0) - share * x for lag, x in enumerate(totals))
    return np.hstack([steady, *parts])


def two_stage(basis, features, weight, outcome):
    explained = basis @ jnp.linalg.solve(basis.T * weight @ basis, basis.T * weight @ features)
    return jnp.linalg.solve(explained.T * weight @ features, explained.T * weight @ outcome)


def modifiers(table, terms):
    """The state's terms, the chance, the last centred nudge and the sum of those before it."""
    centred = table.nudge * np.where(table.chance > 0, table.chance * (1 - table.chance), 1)
    last = (centred - centred.mean()).groupby(table.episode).shift(fill_value=0)
    return np.column_stack([terms, table.chance, last, last.groupby(table.episode).cumsum() - last])


def independent(matrix):
    axes, sizes, _ = np.linalg.svd(matrix, full_matrices=False)
    return axes[:, sizes > 1e-9 * sizes[0]]


def forecast(table, terms):
    basis, reward = independent(np.column_stack([terms, table.chance])), table.reward
    both = table.assign(seen=reward, expected=basis @ (basis.T @ reward))[["seen", "expected"]]
    past = (both.groupby(table.episode).cumsum() - both).div(table.time, axis=0).fillna(0).to_numpy()
    return past @ np.linalg.lstsq(np.hstack([past, basis])[table.time > 0], reward[table.time > 0])[0][:2]


def corrected(table, terms, chosen, discount, steps, cost=0.0, ending=None):
    """Return the value and each episode's score, for a policy's mean action in each row.

    `ending` maps the episodes' weights to what each is worth after the steps.
    """
    within = (table.time < steps).to_numpy()
    table, chosen = table[within], np.broadcast_to(chosen, len(within))[within]
    terms, so_far = modifiers(table, terms[within]), forecast(table, terms[within])
    episode = np.unique(table.episode, return_inverse=True)[1]

    def value(change):
        later = jnp.zeros(len(change)) if ending is None else ending(1 + change)
        for step in reversed(range(steps)):
            now = (table.time == step).to_numpy()
            rows, who, f = table[now], episode[now], independent(terms[now])
            controls = independent(np.column_stack([f, so_far[now]]))
            x, z = (np.hstack([controls, f * rows[[name]].to_numpy()]) for name in ("action", "nudge"))
            weight = 1 + change[who] / (1 - x.shape[1] / len(x))
            outcome = rows.reward.to_numpy() + discount * later[who] * ~rows.ends.to_numpy()
            effect = f @ jnp.linalg.solve(z.T * weight @ x, z.T * weight @ outcome)[controls.shape[1] :]
            later = later.at[who].set(
                outcome + effect * (chosen[now] - rows.action.to_numpy()) - cost * chosen[now]
            )
        return (1 + change) @ later / (1 + change).sum()

    count = episode.max() + 1
    with jax.enable_x64(True), jax.numpy_rank_promotion("allow"):
        found, scores = jax.jit(jax.value_and_grad(value))(np.zeros(count))
    return float(found), np.asarray(scores) * np.sqrt(count / (count - 1))


def for_each(table, terms, policies, *setting, **options):
    """Return the values and the scores of some policies. None stands for the logged actions."""
    each = (table.action if policy is None else policy for policy in policies)
    return map(np.array, zip(*(corrected(table, terms, x, *setting, **options) for x in each), strict=True))


def with_a_tail(logs):
    """Value two rules in six steps of the continuous world. The Markov model values the sixth state."""
    table = logs.assign(nudge=logs.nudge - logs.nudge.mean(), ends=False, chance=0.0)
    terms, goes_on = np.column_stack([np.ones(len(logs)), logs.state]), (logs.time < 5).to_numpy()
    basis, features = markov_basis(table, terms, terms[:, :1]), np.column_stack([terms, logs.action])

    def valued(action):
        under = np.column_stack([terms, action])

        def ending(weight):
            weight = weight[logs.episode.to_numpy()]
            rewards = two_stage(basis, features, weight, logs.reward.to_numpy())
            moves = two_stage(basis, features, weight * goes_on, np.roll(under, -1, axis=0))
            return under[~goes_on] @ jnp.linalg.solve(np.eye(3) - 0.8 * moves, rewards)

        return corrected(table, terms, action, 0.8, 5, ending=ending)

    return map(np.array, zip(valued(np.full(len(logs), 0.5)), valued(0.3 * logs.state), strict=True))


def interval(value, scores, level=0.95):
    """Return the interval of an estimate with these scores, by the rule for skewness and uneven units."""
    error, tail = np.linalg.norm(scores), (1 - level) / 2
    skew, excess = np.sum((scores / error) ** 3), np.sum((scores / error) ** 4) - 1 / len(scores)
    multiple = stats.t.isf(tail, min(len(scores) - 1, 2 / excess))
    further = skew * (2 * stats.norm.isf(tail) ** 2 + 1) / 6
    return value + error * np.array([min(further, 0) - multiple, max(further, 0) + multiple])
