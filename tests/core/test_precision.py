"""A value in 32 bits is within its standard error of that in 64, or its status blames the precision."""

import jax
import numpy as np
import pytest

import ivope_jax as iv
from ivope_jax import core

WORLD = iv.simulate.tabular(num_states=6, num_actions=2)
LOGS = WORLD.sample(100_000)
POLICIES = np.random.default_rng(0).dirichlet(np.ones(2), (8, 6))


def evaluate(offset, discount, per_row):
    reward = LOGS["reward"] + offset
    if per_row:
        basis, features = (np.eye(12)[2 * LOGS["state"] + LOGS[name]] for name in ("nudge", "action"))
        later = (np.eye(6)[None, :, :, None] * POLICIES[:2, :, None]).reshape(2, 6, 12)
        summary, start = core.summarize_rows(instrument=basis, reward=reward), WORLD.start @ later
        return core.evaluate(summary, features, later[:, LOGS["next_state"]], discount=discount, start=start)
    shared = {name: LOGS[name].copy() for name in ("state", "action", "next_state")}
    rows = core.Transitions(instrument=LOGS["nudge"].copy(), reward=reward, **shared)
    summary = core.summarize(rows, num_states=6, num_actions=2, num_instruments=2, crossed=True)
    return core.evaluate(summary, None, POLICIES.copy(), discount=discount, start=WORLD.start)


@pytest.mark.parametrize("per_row", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_value_is_right_or_blames_the_precision(per_row):
    statuses = {}
    for offset in (0, 10, 100, 10_000):
        for discount in (0.9, 0.99, 0.999, 0.9999):
            found = jax.device_get(evaluate(offset, discount, per_row))
            with jax.enable_x64(True):
                right = jax.device_get(evaluate(offset, discount, per_row))
            assert not right.status.any() and set(found.status) <= {0, 6}
            error, imprecise = np.abs(found.value - right.value), found.status == 6
            assert (error <= right.std_error)[~imprecise].all(), (offset, discount, error / right.std_error)
            assert not (error > 2 * found.std_error).any(), (offset, discount, error / found.std_error)
            statuses[offset, discount] = found.status.max()
    assert statuses[0, 0.99] == statuses[10, 0.9] == 0 and statuses[10_000, 0.999] == 6
