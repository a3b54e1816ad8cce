"""The two-stage estimator in NumPy and SciPy, as one would write it without this library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Logs = dict[str, NDArray]

# Blocks small enough for their arrays to stay in the processor's caches.
POLICIES_AT_ONCE, EPISODES_AT_ONCE = 500, 200


def _level_and_pair(logs: Logs, num_actions: int, num_nudges: int) -> tuple[NDArray, NDArray]:
    return logs["state"] * num_nudges + logs["nudge"], logs["state"] * num_actions + logs["action"]


def refit_from_rows(
    logs: Logs, features: Floats, num_nudges: int, policy: Floats, discount: float, start: Floats
) -> tuple[float, float]:
    """Return one policy's value and standard error, by matrix products over the rows."""
    states, actions, size = features.shape
    level, pair = _level_and_pair(logs, actions, num_nudges)
    flat, levels = features.reshape(-1, size), states * num_nudges
    counts = np.bincount(level * len(flat) + pair, minlength=levels * len(flat)).reshape(levels, -1)
    rows = np.maximum(counts.sum(axis=1), 1)
    explained, logged = (counts @ flat / rows[:, None])[level], flat[pair]
    policy_features = np.vstack([np.einsum("sa,sad->sd", policy, features), np.zeros(size)])
    regressors = logged - discount * policy_features[logs["next_state"]]
    system, target = explained.T @ regressors, start @ policy_features[:-1]
    theta, adjoint = np.linalg.solve(system, logs["reward"] @ explained), np.linalg.solve(system.T, target)
    residual, fitted = logs["reward"] - regressors @ theta, explained @ adjoint
    influence = fitted * residual + (logged @ adjoint - fitted) * (np.bincount(level, residual) / rows)[level]
    return target @ theta, np.linalg.norm(influence)


def cell_sums(logs: Logs, shape: tuple[int, int, int, int]) -> tuple[NDArray, ...]:
    """Return the count, reward sum and squared-reward sum of each (state, nudge, action, next state)."""
    key = ((logs["state"] * shape[1] + logs["nudge"]) * shape[2] + logs["action"]) * shape[3] + logs[
        "next_state"
    ]
    size, reward = int(np.prod(shape)), logs["reward"]
    weight = logs.get("weight")
    total = reward if weight is None else weight * reward
    return tuple(np.bincount(key, each, size).reshape(shape) for each in (weight, total, total * reward))


def _over_next(table: Floats, values: Floats) -> Floats:
    return (table.reshape(-1, len(values) + 1)[:, :-1] @ values).reshape(*table.shape[:3], -1)


def _solve_shared(
    count: Floats, total: Floats, features: Floats, policies: Floats, discount: float, start: Floats
) -> tuple[Floats, ...]:
    """Return the values, and with policies on the last axis γV, Q and the adjoint's regressor."""
    states, _, size = features.shape
    sums = count.sum(axis=3) @ features
    explained = (sums / np.maximum(count.sum(axis=(2, 3)), 1)[..., None]).reshape(-1, size)
    arrivals = explained.T @ count.sum(axis=2).reshape(-1, states + 1)[:, :-1]
    policy_features = (policies.swapaxes(0, 1) @ features).swapaxes(0, 1)
    system = explained.T @ sums.reshape(-1, size) - discount * arrivals @ policy_features
    target = start @ policy_features
    theta = np.linalg.solve(system, (total.sum(axis=(2, 3)).ravel() @ explained)[None, :, None])
    adjoint = np.linalg.solve(system.swapaxes(1, 2), target[..., None])[..., 0]
    following, theta = discount * (policy_features @ theta)[..., 0].T, theta[..., 0]
    return (target * theta).sum(axis=1), following, features @ theta.T, features @ adjoint.T


def _solve_tabular(
    count: Floats, total: Floats, policies: Floats, discount: float, start: Floats
) -> tuple[Floats, ...]:
    """As `_solve_shared`, by blocks and by state."""
    groups, states = count.sum(axis=3), len(start)
    rho = groups / np.maximum(groups.sum(axis=2, keepdims=True), 1)
    inverse = np.linalg.inv(rho.mT @ groups)
    rewards = (inverse @ rho.mT @ total.sum(axis=(2, 3))[..., None])[..., 0]
    moves = inverse @ rho.mT @ count.sum(axis=2)[..., :-1]
    system = np.eye(states) - discount * (policies.swapaxes(0, 1) @ moves).swapaxes(0, 1)
    values = np.linalg.solve(system, np.einsum("psa,sa->ps", policies, rewards)[..., None])[..., 0]
    visits = np.linalg.solve(system.mT, start[None, :, None])
    following = discount * values.T
    q = rewards[..., None] + moves @ following
    return values @ start, following, q, inverse @ (visits * policies).transpose(1, 2, 0)


def _influence_tables(
    count: Floats, total: Floats, features: Floats | None, *case: Any
) -> tuple[Floats, tuple[Floats, ...], Floats]:
    """Return the values, the tables in influence = offset + slope × (r + γV), and each group's Σ r + γV."""
    value, following, q, u = (
        _solve_tabular(count, total, *case)
        if features is None
        else _solve_shared(count, total, features, *case)
    )
    groups = count.sum(axis=3)
    rows = np.maximum(groups.sum(axis=2), 1)[..., None, None]
    first = total.sum(axis=3)[..., None] + _over_next(count, following)
    slope = (groups @ u)[:, :, None] / rows
    level_residual = (first.sum(axis=2) - groups @ q)[:, :, None] / rows
    offset = (u[:, None] - slope) * level_residual - slope * q[:, None]
    return value, (offset, slope, following), first


def tuned_from_cells(
    cells: tuple[NDArray, ...], features: Floats | None, policies: Floats, discount: float, start: Floats
) -> tuple[Floats, Floats]:
    """Return all values and standard errors from the same summaries as ours, with hand-derived formulas."""
    count, total, squares = cells[0].astype(float), *cells[1:]
    groups, results = count.sum(axis=3), []
    by_level = [table.sum(axis=2, keepdims=True) for table in (count, total, squares.sum(axis=3))]
    for batch in np.array_split(policies, -(-len(policies) // POLICIES_AT_ONCE)):
        value, (offset, slope, following), first = _influence_tables(
            count, total, features, batch, discount, start
        )
        second = (
            by_level[2][..., None]
            + 2 * _over_next(by_level[1], following)
            + _over_next(by_level[0], following**2)
        )
        variance = np.einsum("szap,szap->p", offset, groups[..., None] * offset + 2 * slope * first)
        results.append((value, np.sqrt(variance + np.einsum("szap,szap->p", slope**2, second))))
    return tuple(np.concatenate(results, axis=1))


def sparse_tabular_values(logs: Logs, num_nudges: int, policies: Floats, start: Floats) -> Floats:
    """Return undiscounted tabular values, with no standard errors and no check of rank."""
    _, states, actions = policies.shape
    level = logs["state"] * num_nudges + logs["nudge"]
    levels = states * num_nudges
    counts = np.bincount(level * actions + logs["action"], minlength=levels * actions).reshape(
        states, -1, actions
    )
    rewards = np.bincount(level, logs["reward"], levels)
    next_state = np.where(logs["done"], states, logs["next_state"])
    arrivals = sparse.csr_array((np.ones(len(level)), (level, next_state)), (levels, states + 1))[:, :-1]
    rho = counts / np.maximum(counts.sum(axis=2, keepdims=True), 1)
    weights = rho @ np.linalg.pinv(rho.swapaxes(1, 2) @ counts, hermitian=True)
    values = []
    for policy in policies:
        by_level = (weights @ policy[..., None]).ravel()
        mix = sparse.csr_array((by_level, np.arange(levels), np.arange(0, levels + 1, num_nudges)))
        values.append(start @ np.linalg.solve(np.eye(states) - (mix @ arrivals).toarray(), mix @ rewards))
    return np.array(values)


def clustered_cells(logs: Logs, shape: tuple[int, int, int, int]) -> tuple[Any, ...]:
    """Return the summaries of episodes of one length: the sums by cell, and each row's keys."""
    level, _ = _level_and_pair(logs, shape[2], shape[1])
    columns = level * shape[2] + logs["action"], level, logs["next_state"]
    episodes = int(logs["episode"][-1]) + 1
    keys = (column.astype(np.intp).reshape(episodes, -1).T.copy() for column in columns)
    reward, weight = (
        logs[name].reshape(episodes, -1).T.copy() if name in logs else None for name in ("reward", "weight")
    )
    return cell_sums(logs, shape)[:2], *keys, reward, weight


def tuned_clustered(
    summaries: tuple[Any, ...], features: Floats, policies: Floats, discount: float, start: Floats
) -> tuple[Floats, Floats]:
    """Return values and clustered errors. Policies lie on the last axis, and rows go by in blocks."""
    (count, total), group, level, next_state, reward, weight = summaries
    value, (offset, slope, following), _ = _influence_tables(
        count, total, features, policies, discount, start
    )
    offset, slope = offset.reshape(-1, len(policies)), slope.reshape(-1, len(policies))
    following, episodes = np.vstack([following, 0 * value]), group.shape[1]
    variance, (sums, term, row) = 0 * value, np.empty((3, EPISODES_AT_ONCE, len(policies)))
    for first in range(0, episodes, EPISODES_AT_ONCE):
        block = slice(first, first + EPISODES_AT_ONCE)
        sums[:] = 0
        for step in range(len(group)):
            following.take(next_state[step, block], 0, term, "clip")
            term += reward[step, block, None]
            term *= slope.take(level[step, block], 0, row, "clip")
            term += offset.take(group[step, block], 0, row, "clip")
            if weight is not None:
                term *= weight[step, block, None]
            sums += term
        variance += np.einsum("gp,gp->p", sums, sums)
    return value, np.sqrt(variance * episodes / (episodes - 1))
