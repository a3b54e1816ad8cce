"""Features of the pendulum from a small network, as the rival of the kernel in `iv.fit_continuous`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

UNITS, STEPS, BATCH, DISCOUNT = 96, 4000, 256, 0.9
TORQUES = np.array([-2.0, 0.0, 2.0])


def train_features(logs: dict[str, Any]) -> Callable[[Any, Any], Any]:
    """Train two tanh layers to predict the reward and, by temporal differences, four policies' values.

    The policies are the three constant torques and their even mixture. The features are the last layer, for
    each torque.
    """
    now, later = (np.column_stack([logs[f"{when}angle"], logs[f"{when}speed"]]) for when in ("", "next_"))
    unit, taken = now.std(axis=0), np.searchsorted(TORQUES, logs["torque"])
    rng, mixtures = np.random.default_rng(0), jnp.array([*np.eye(3), np.full(3, 1 / 3), np.zeros(3)])
    shapes = [(2, UNITS), (UNITS, UNITS), (UNITS, mixtures.size)]
    params = [(rng.normal(size=x) / np.sqrt(x[0]), rng.normal(size=x[1]) / 2) for x in shapes]
    optimizer = optax.adam(optax.cosine_decay_schedule(5e-3, STEPS))

    def last_layer(params: Any, state: Any) -> Any:
        units = state / unit
        for weights, bias in params[:-1]:
            units = jnp.tanh(units @ weights + bias)
        return units

    def values(params: Any, state: Any) -> Any:
        return (last_layer(params, state) @ params[-1][0] + params[-1][1]).reshape(-1, *mixtures.shape)

    def loss(params: Any, rows: Any) -> Any:
        state, following, torque, reward = (jnp.asarray(x)[rows] for x in (now, later, taken, logs["reward"]))
        target = reward[:, None] + DISCOUNT * (values(params, following) * mixtures).sum(axis=2)
        fitted = values(params, state)[jnp.arange(BATCH), :, torque]
        return ((fitted - jax.lax.stop_gradient(target)) ** 2).mean()

    def step(carry: Any, rows: Any) -> Any:
        update, state = optimizer.update(jax.grad(loss)(carry[0], rows), carry[1])
        return (optax.apply_updates(carry[0], update), state), None

    params = jax.tree.map(jnp.asarray, params)
    batches = rng.integers(len(now), size=(STEPS, BATCH))
    trained = jax.device_get(jax.lax.scan(step, (params, optimizer.init(params)), batches)[0][0])
    with jax.enable_x64(True):
        units = np.asarray(last_layer(jax.tree.map(np.float64, trained), now[::10]))
    # The units are nearly collinear, so keep the components that single precision can tell apart.
    _, sizes, directions = np.linalg.svd(units - units.mean(axis=0), full_matrices=False)
    leading = (directions.T / sizes)[:, sizes > 1e-5 * sizes[0]]

    def features(state: Any, torque: Any) -> Any:
        return jnp.outer(torque == TORQUES, jnp.append(1.0, last_layer(trained, state) @ leading)).ravel()

    return features
