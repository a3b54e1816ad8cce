"""instrument=None is ordinary off-policy evaluation, in every kind of fit."""

import numpy as np
import pandas as pd
import pyfixest
from numpy.testing import assert_allclose

import ivope_jax as iv


def test_finite_fits_take_the_mean_of_each_pair():
    world = iv.simulate.tabular(num_states=3, num_actions=2)
    logs, columns = pd.DataFrame(world.sample(2000)), world.columns | {"instrument": None}
    fit, means = (
        iv.fit(logs.drop(columns="nudge"), **columns),
        logs.groupby(["state", "action"]).reward.mean(),
    )
    assert_allclose(fit.coefficients().value, means)
    assert "no instrument" in str(fit)
    assert_allclose(iv.fit_cells(iv.summarize(logs, **columns)).coefficients().value, means)


def test_formula_fits_are_least_squares():
    logs = pd.DataFrame(iv.simulate.continuous().sample(1000)).assign(shop=np.arange(1000) % 7)
    roles = {"features": "action + state", "instrument": None, "action": "action", "reward": "reward"}
    expected = pyfixest.feols("reward ~ action + state | shop", logs).coef()
    assert_allclose(iv.fit_formula(logs, **roles, absorb="shop").coefficients().value, expected, rtol=1e-6)
    expected = pyfixest.feols("reward ~ action + state", logs).coef()
    assert_allclose(iv.fit_formula(logs, **roles).coefficients().value, expected)


def test_learned_features_need_no_nudge():
    world = iv.simulate.continuous(confounding=0)
    logs = world.sample(1000)
    roles = {name: name for name in ("state", "action", "reward", "next_state")}
    none, listed = (
        iv.fit_continuous(logs, **roles, instrument=instrument).evaluate(
            {1: 1}, discount=0.8, start=world.start
        )
        for instrument in (None, ["action", "state"])
    )
    assert_allclose(none.value, listed.value)
    assert abs(none.value[0] - world.value(1, discount=0.8)) < 3 * none.std_error[0] < 1.5
