"""A million rows, 504 features given as a function, and 20 network policies with standard errors.

    python -m benchmarks.wide_features [rows] [32 or 64] [ours or both]

Our side runs first, so that the peak memory is its own.
"""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

import ivope_jax as iv
from ivope_jax import core

from .harness import Timing, compare, peak_gigabytes, print_machine, timed

Arrays = dict[str, jax.Array]

DISCOUNT, POLICIES, STEPS, CHUNK = 0.9, 20, 50, 1000
TORQUES = np.array([-2.0, 0.0, 2.0])
ANGLES, SPEEDS = np.arange(14) * 2 * np.pi / 14, np.linspace(-6, 6, 12)
# A state is (cos angle, sin angle, speed). These units put neighbouring bumps one apart.
UNITS = np.array([14 / (2 * np.pi), 14 / (2 * np.pi), 1 / (SPEEDS[1] - SPEEDS[0])])
CENTRES = UNITS * np.array([(np.cos(angle), np.sin(angle), speed) for angle in ANGLES for speed in SPEEDS])


def observed(table: dict[str, np.ndarray], prefix: str = "") -> np.ndarray:
    """Take the cosines once, since XLA's are slow on a CPU."""
    angle = table[f"{prefix}angle"]
    return np.column_stack([np.cos(angle), np.sin(angle), table[f"{prefix}speed"]])


def crossed(states: jax.Array, choices: jax.Array) -> jax.Array:
    """Return Gaussian bumps of the state, crossed with the torque or the nudge."""
    distances = sum((states[:, [k]] * UNITS[k] - CENTRES[None, :, k]) ** 2 for k in range(3))
    dummies = choices[:, None] == TORQUES[None, :]
    return (dummies[:, :, None] * jnp.exp(-distances)[:, None, :]).reshape(len(states), -1)


def network(params: Arrays, states: jax.Array) -> jax.Array:
    return jax.nn.softmax(jnp.tanh(states @ params["hidden"] + params["bias"]) @ params["out"])


@jax.jit
def ours(logs: Arrays, params: Arrays, starts: jax.Array) -> tuple:
    instrument = core.by_rows(crossed, logs["state"], logs["nudge"])
    summary = core.summarize_rows(instrument=instrument, reward=logs["reward"])
    columns = {name: logs[name] for name in ("state", "action", "next_state")}
    features = core.feature_function(crossed, **columns, actions=TORQUES)
    result = core.evaluate(summary, features, Partial(network, params), discount=DISCOUNT, start=starts)
    return result.value, result.std_error


@jax.jit
def plain(logs: Arrays, params: Arrays, starts: jax.Array) -> tuple:
    """Form B̂ for each policy in one pass, and the errors in a second.

    There are as many instruments as features, so neither pass needs the instrument's Gram matrix.
    """
    chunks = jax.tree.map(lambda column: column.reshape(-1, CHUNK, *column.shape[1:]), logs)

    def choices(states: jax.Array) -> tuple[jax.Array, jax.Array]:
        each = jax.vmap(lambda action: crossed(states, jnp.full(len(states), action)))(TORQUES)
        return jax.vmap(network, (0, None))(params, states), each

    def moments(totals: tuple, rows: Arrays) -> tuple[tuple, None]:
        psi, (chances, each) = crossed(rows["state"], rows["nudge"]).T, choices(rows["next_state"])
        following = lax.map(lambda chance: psi @ sum(chance[:, [a]] * each[a] for a in range(3)), chances)
        terms = psi @ crossed(rows["state"], rows["action"]), following, psi @ rows["reward"]
        return jax.tree.map(jnp.add, totals, terms), None

    width = 3 * len(CENTRES)
    zeros = jnp.zeros((width, width)), jnp.zeros((POLICIES, width, width)), jnp.zeros(width)
    own, following, reward = lax.scan(moments, zeros, chunks)[0]
    targets = jnp.einsum("pma,amd->pd", *choices(starts)) / len(starts)

    def solve(case: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        with_factors = partial(
            jax.scipy.linalg.lu_solve, jax.scipy.linalg.lu_factor(own - DISCOUNT * case[0])
        )
        return with_factors(reward), with_factors(case[1], trans=1)

    theta, adjoint = lax.map(solve, (following, targets))

    def squares(rows: Arrays) -> jax.Array:
        chances, each = choices(rows["next_state"])
        later = (chances.T * (each @ theta.T)).sum(axis=0)
        residual = (
            rows["reward"][:, None] + DISCOUNT * later - crossed(rows["state"], rows["action"]) @ theta.T
        )
        return ((crossed(rows["state"], rows["nudge"]) @ adjoint.T * residual) ** 2).sum(axis=0)

    return (targets * theta).sum(axis=1), jnp.sqrt(lax.map(squares, chunks).sum(axis=0))


def problem(rows: int) -> tuple[Arrays, Arrays, jax.Array]:
    world, rng = iv.simulate.pendulum(), np.random.default_rng(0)

    def piece(seed: int) -> dict[str, np.ndarray]:
        table = world.episodes(rows // (10 * STEPS), STEPS, seed=seed)
        states = {"state": observed(table), "next_state": observed(table, "next_")}
        return states | {"action": table["torque"], "nudge": table["nudge"], "reward": table["reward"]}

    # In pieces, so that the simulator leaves little memory behind.
    logs = jax.tree.map(lambda *parts: np.concatenate(parts), *map(piece, range(10)))
    shapes = {"hidden": (3, 16), "bias": (1, 16), "out": (16, 3)}
    params = {name: rng.normal(size=(POLICIES, *shape)) / 2 for name, shape in shapes.items()}
    return jax.tree.map(jnp.asarray, (logs, params, observed(world.start)))


def main(rows: str = "1e6", bits: str = "64", sides: str = "both") -> None:
    print_machine()
    jax.config.update("jax_enable_x64", bits == "64")
    arguments = problem(int(float(rows)))

    def once(job: Any) -> Timing:
        """A call takes minutes, so compile ahead and make only one."""
        compiled = timed(lambda: job.lower(*arguments).compile(), 0)
        run = timed(lambda: compiled.answer(*arguments), 0)
        return Timing(compiled.first + run.first, run.first, run.answer)

    mine = once(ours)
    assert np.isfinite(mine.answer).all()
    print(f"Compiled in {mine.first - mine.warm:.1f} s, and ran in {mine.warm:.1f} s")
    print(f"Peak memory, the logs included: {peak_gigabytes():.2f} GB (target 2.5)", flush=True)
    if sides == "both":
        name = f"{int(float(rows)):,} rows, {3 * len(CENTRES)} features, {POLICIES} policies, {bits} bits"
        compare(name, mine, once(plain), 2, 1e-6 if bits == "64" else 2e-3)


if __name__ == "__main__":
    main(*sys.argv[1:])
