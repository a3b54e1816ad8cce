"""Small random logs, and the estimator written out row by row in NumPy."""

import numpy as np

from ivope_jax import core

S, A, L, D = 4, 3, 5, 6
SIZES = {"num_states": S, "num_actions": A, "num_instruments": L, "crossed": True}


def random_rows(n=3000, seed=0):
    """Confounded rows with endings; the instrument is meant to be crossed with the state."""
    rng = np.random.default_rng(seed)
    state, nudge, hidden = rng.integers(S, size=n), rng.integers(L, size=n), rng.normal(size=n)
    pull = 2.5 * np.eye(A)[nudge % A] + np.outer(hidden + 0.2 * nudge, np.arange(A) - 1)
    action = (pull + rng.gumbel(size=(n, A))).argmax(axis=1)
    reward = np.sin(state + 2.0 * action) + hidden + 0.1 * nudge + (1 + state) * rng.normal(size=n) / 2
    next_state = (state + action + rng.integers(3, size=n)) % (S + 1)
    return core.Transitions(
        state=state, action=action, instrument=nudge, reward=reward, next_state=next_state
    )


def random_problem(seed=1):
    rng = np.random.default_rng(seed)
    return (
        rng.dirichlet(np.ones(D), size=(S, A)),
        rng.dirichlet(np.ones(A), size=S),
        rng.dirichlet(np.ones(S)),
    )


def one_hot_features():
    return np.eye(S * A).reshape(S, A, -1)


def design(rows, features, policy):
    """Return φ(s, a), φπ(s') and the dummies of (state, instrument), one row each."""
    policy_features = np.einsum("sa,sad->sd", policy, features)
    following = np.vstack([policy_features, np.zeros(features.shape[-1])])[rows.next_state]
    return features[rows.state, rows.action], following, np.eye(S * L)[rows.state * L + rows.instrument]


def closed_form(rows, features, policy, discount, start):
    """Return the value, and each row's f and h."""
    logged, following, dummies = design(rows, features, policy)

    def level_mean(values):
        return dummies @ np.linalg.lstsq(dummies, values, rcond=None)[0]

    explained = level_mean(logged)
    system = explained.T @ (logged - discount * following) / len(logged)
    theta = np.linalg.solve(system, explained.T @ rows.reward / len(logged))
    target = np.einsum("s,sa,sad->d", start, policy, features)
    adjoint = np.linalg.solve(system.T, target)
    outcome = rows.reward + discount * following @ theta
    residual = outcome - logged @ theta
    f = explained @ adjoint * (outcome - explained @ theta)
    h = explained @ adjoint * residual + (logged - explained) @ adjoint * level_mean(residual)
    return target @ theta, f, h
