"""A whole study as one function, vmapped over keys, beside a loop that draws and fits tables.

python -m benchmarks.study_under_vmap [seeds] [users]
"""

import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np

import ivope_jax as iv
from ivope_jax import core

from .harness import print_machine, timed

WORLD, WEEKS, DISCOUNT = iv.simulate.push(), 8, 0.9
# Always, and never.
POLICIES = np.repeat(np.eye(2)[::-1, None], len(WORLD.states), axis=1)
# The loop is timed on so many seeds, and scaled. So many are held in memory at once under vmap.
LOOPED, AT_ONCE = 20, 10


def estimates(logs: dict[str, jax.Array]) -> jax.Array:
    """Return the two values and their contrast, above their standard errors."""
    names = {"action": "use", "nudge": "push", "chances": "push_chance", "reward": "spend"}
    columns = {role: logs[name] for role, name in names.items()}
    episodes = core.Episodes(state=logs["state"], present=logs["present"], **columns)
    found = core.corrected_returns(episodes, POLICIES, discount=DISCOUNT)
    gain = found.contrast(0, 1)
    return jnp.stack([jnp.append(found.value, gain.value), jnp.append(found.std_error, gain.std_error)])


def from_a_table(table: dict[str, np.ndarray]) -> np.ndarray:
    found = iv.fit(table, **WORLD.columns).evaluate(
        POLICIES, discount=DISCOUNT, horizon=WEEKS, start=iv.FIRST_STATES
    )
    gain = found.contrast(0, 1)
    return np.stack([np.append(found.value, gain.value), np.append(found.std_error, gain.std_error)])


def as_table(logs: dict[str, jax.Array]) -> dict[str, np.ndarray]:
    user, week = np.nonzero(logs["present"])
    return {name: np.asarray(x)[user, week] for name, x in logs.items()} | {"user": user, "week": week}


def main(seeds: int = 1000, users: int = 2000) -> None:
    keys = jax.random.split(jax.random.key(0), seeds)
    study = jax.jit(
        lambda keys: jax.lax.map(
            lambda key: estimates(WORLD.draw(key, users, WEEKS)), keys, batch_size=AT_ONCE
        )
    )
    ours = timed(lambda: study(keys), 1)
    loop = timed(lambda: [from_a_table(WORLD.episodes(users, WEEKS, seed=seed)) for seed in range(LOOPED)], 2)
    same_logs = from_a_table(as_table(WORLD.draw(keys[0], users, WEEKS)))
    np.testing.assert_allclose(ours.answer[0], same_logs, rtol=2e-3)

    truth = [WORLD.value(policy, discount=DISCOUNT, horizon=WEEKS) for policy in POLICIES]
    value, error = np.moveaxis(np.asarray(ours.answer), 1, 0)
    covers = (np.abs(value - [*truth, truth[0] - truth[1]]) <= 1.96 * error).mean(axis=0)
    looped = loop.warm * seeds / LOOPED
    print(f"{seeds:,} seeds of {users:,} users: the values and their contrast cover {covers.round(3)}")
    print(f"  {ours.warm:.1f} s warm, {ours.first:.1f} s first", end=" ")
    print(f"against {looped:.0f} s: {looped / ours.warm:.1f}x")


if __name__ == "__main__":
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    print_machine()
    main(*map(int, sys.argv[1:]))
