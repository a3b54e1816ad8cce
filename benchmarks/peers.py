"""The two-stage estimator in NumPy and SciPy, as one would write it without this library."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.float64]
Logs = dict[str, NDArray]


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
    return tuple(np.bincount(key, weight, size).reshape(shape) for weight in (None, reward, reward * reward))


def tuned_from_cells(
    logs: Logs, features: Floats, num_nudges: int, policies: Floats, discount: float, start: Floats
) -> tuple[Floats, Floats]:
    """Return all values and standard errors from the same summaries as ours, with hand-derived formulas."""
    states, actions, size = features.shape
    count, total, squares = cell_sums(logs, (states, num_nudges, actions, states + 1))
    count = count.astype(float)
    groups = count.sum(axis=3)
    rows = np.maximum(groups.sum(axis=2), 1)
    sums = groups @ features
    explained = (sums / rows[..., None]).reshape(-1, size)
    arrivals = explained.T @ count.sum(axis=2).reshape(-1, states + 1)[:, :-1]

    policy_features = (policies.swapaxes(0, 1) @ features).swapaxes(0, 1)
    system = explained.T @ sums.reshape(-1, size) - discount * arrivals @ policy_features
    target = start @ policy_features
    theta = np.linalg.solve(system, (total.sum(axis=(2, 3)).ravel() @ explained)[None, :, None])
    adjoint = np.linalg.solve(system.swapaxes(1, 2), target[..., None])[..., 0]
    following, theta = discount * (policy_features @ theta)[..., 0].T, theta[..., 0]

    def over_next(table: Floats, values: Floats) -> Floats:
        return (table.reshape(-1, states + 1)[:, :-1] @ values).reshape(*groups.shape, -1)

    first = total.sum(axis=3)[..., None] + over_next(count, following)
    second = squares.sum(axis=3)[..., None] + 2 * over_next(total, following) + over_next(count, following**2)
    q, u = (features @ theta.T)[:, None], (features @ adjoint.T)[:, None]
    slope = (explained @ adjoint.T).reshape(states, num_nudges, 1, -1)
    level_residual = (first - groups[..., None] * q).sum(axis=2, keepdims=True) / rows[..., None, None]
    offset = (u - slope) * level_residual - slope * q
    variance = (offset * (groups[..., None] * offset + 2 * slope * first) + slope**2 * second).sum(
        axis=(0, 1, 2)
    )
    return (target * theta).sum(axis=1), np.sqrt(variance)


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
