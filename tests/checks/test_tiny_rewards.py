"""Rewards too small to square are refused, and all others get their standard error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv

WORLD = iv.simulate.bandit()
LOGS = WORLD.sample(2000)
FORMULAS = {"features": "C(action)", "instrument": "C(nudge)", "action": "action", "reward": "reward"}


def error(reward):
    return iv.fit(LOGS | {"reward": reward}, **WORLD.columns).evaluate({"a": 0}, discount=0).std_error


@pytest.mark.parametrize("reward", [1e-170 * LOGS["reward"], np.full(2000, -1e-170)])
@pytest.mark.parametrize(
    "fit",
    [
        lambda logs: iv.fit(logs, **WORLD.columns),
        lambda logs: iv.fit_formula(logs, **FORMULAS),
        lambda logs: iv.fit_cells(iv.summarize(logs, **WORLD.columns)),
    ],
)
def test_every_kind_of_fit_refuses_them(fit, reward):
    with pytest.raises(iv.InputError, match="squares vanish.*Multiply the rewards"):
        fit(LOGS | {"reward": reward})


def test_the_least_scale_that_is_accepted_has_the_right_error():
    assert_allclose(error(1e-140 * LOGS["reward"]), 1e-140 * error(LOGS["reward"]), rtol=1e-10)


def test_zeros_and_tiny_rewards_beside_others_are_accepted():
    positive = LOGS["reward"] > 0
    assert_allclose(error(np.where(positive, 1, 1e-170)), error(1.0 * positive), rtol=1e-12)
    with pytest.warns(iv.IVOPEWarning, match="Every reward is zero"):
        assert error(np.zeros(2000)) == 0
