"""The pendulum's logs and values, against its laws written out again."""

import jax
import numpy as np
import pytest
from scipy.special import softmax

import ivope_jax as iv

WORLD, TORQUES = iv.simulate.pendulum(), np.array([-2.0, 0.0, 2.0])


def roll_out(torque_at, discount, steps, copies, start=WORLD.start):
    """Return the mean discounted reward and its standard error, given the start."""
    rng = np.random.default_rng(0)
    angle, speed = (np.tile(start[name], copies) for name in ("angle", "speed"))
    total = 0
    for step in range(steps):
        torque = torque_at(step, angle, speed, rng)
        total += discount**step * -(angle**2 + 0.1 * speed**2 + 0.001 * torque**2) / 4
        speed = speed + 0.05 * (15 * np.sin(angle) + 3 * torque) + 0.3 * rng.standard_normal(len(angle))
        speed = np.clip(speed, -8, 8)
        angle = (angle + 0.05 * speed + np.pi) % (2 * np.pi) - np.pi
    means = total.reshape(copies, -1).mean(axis=1)
    return means.mean(), means.std() / copies**0.5


def test_the_logs_follow_the_laws():
    world = iv.simulate.pendulum(irrelevant=2, confounding=0.7, compliance=0.4)
    logs = world.episodes(2000, 25, seed=1)
    angle, speed, torque = logs["angle"], logs["speed"], logs["torque"]
    hidden = (logs["reward"] + (angle**2 + 0.1 * speed**2 + 0.001 * torque**2) / 4) / 0.7
    noise = (logs["next_speed"] - speed - 0.75 * np.sin(angle) - 0.15 * torque)[abs(speed) < 6]
    np.testing.assert_allclose([hidden.std(), noise.std(), noise.mean()], [1, 0.3, 0], atol=0.01)
    np.testing.assert_allclose(
        np.sin(logs["next_angle"]), np.sin(angle + 0.05 * logs["next_speed"]), atol=1e-9
    )
    chances = 0.4 * (logs["nudge"][:, None] == TORQUES) + 0.6 * softmax(hidden[:, None] * TORQUES, axis=1)
    surprise = (torque[:, None] == TORQUES) - chances
    assert abs(np.stack([hidden**0, hidden, logs["nudge"] / 2]) @ surprise / len(hidden)).max() < 0.008
    moments = np.cov(logs["noise_1"], logs["next_noise_1"])
    np.testing.assert_allclose(moments, [[1, 0.9], [0.9, 1]], atol=0.05)
    for name, following in zip(world.columns["state"], world.columns["next_state"], strict=True):
        assert (logs[name][logs["time"] > 0] == logs[following][logs["time"] < 24]).all()
    assert list(world.start) == world.columns["state"] == ["angle", "speed", "noise_0", "noise_1"]


def test_a_policy_by_step_matches_roll_outs():
    plan = iv.by_step([2.0, lambda rows: -3 * rows["speed"], {-2: 0.3, 0: 0.7}, 0.0])
    start = {"angle": np.array([3.0, -0.5, -0.5]), "speed": np.array([7.5, 1.0, 1.0])}

    def torque_at(step, angle, speed, rng):
        return [2.0, -3 * speed, -2.0 * (rng.random(len(angle)) < 0.3), 0.0][step]

    expected, error = roll_out(torque_at, 1, 4, 50_000, start)
    assert abs(WORLD.value(plan, discount=1, horizon=4, start=start) - expected) < 0.001 + 3 * error < 0.003


@pytest.mark.slow
def test_a_network_matches_roll_outs():
    stack = WORLD.networks(2)
    second = jax.tree.map(lambda leaf: leaf[1], stack.params)

    def torque_at(step, angle, speed, rng):
        units = np.tanh(
            np.column_stack([np.cos(angle), np.sin(angle), speed / 4]) @ second["hidden"]["weights"]
        )
        logits = units @ second["output"]["weights"]
        return TORQUES[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]

    expected, error = roll_out(torque_at, 0.9, 90, 200)
    values = WORLD.value(stack, discount=0.9)
    assert abs(values[1] - expected) < 0.002 + 3 * error < 0.015
    assert WORLD.value(iv.parametric(stack.apply, second), discount=0.9) == pytest.approx(values[1])


def test_as_logged_earns_what_the_logs_did():
    logs = iv.simulate.pendulum(confounding=0).episodes(20_000, 6)
    start = {name: logs[name][logs["time"] == 0] for name in ("angle", "speed")}
    value = WORLD.value(iv.as_logged(), discount=1, horizon=6, start=start)
    assert value == pytest.approx(6 * logs["reward"].mean(), abs=0.008)


def test_what_has_no_known_value_is_refused():
    world = iv.simulate.pendulum(irrelevant=1)
    with pytest.raises(iv.InputError, match="reads the noise columns"):
        world.value(lambda rows: 2.0 * (rows["noise_0"] > 1), discount=0.5)
    with pytest.raises(iv.InputError, match="never stops"):
        world.value(0, discount=1)
    with pytest.raises(iv.InputError, match="depend on the logs"):
        world.value(0, discount=0.5, start=iv.FIRST_STATES)
    assert world.value(2, discount=0.5) == WORLD.value(2, discount=0.5)
