"""`cost=` gives what taking the cost out of the reward column would."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.tabular(num_states=3, ending=0.1)
LOGS = pd.DataFrame(WORLD.sample(2000))
SETTING = {"discount": 0.8, "start": 1}


def shared(state, action):
    return [state == 0, state == 1, state == 2, action]


@pytest.mark.parametrize(
    ("cost", "features", "amounts"),
    [
        ({1: 2.3}, shared, 2.3 * LOGS.action),
        (lambda state, action: state * action - 1, None, LOGS.state * LOGS.action - 1),
    ],
)
def test_a_finite_fit(cost, features, amounts):
    def evaluate(logs, **options):
        return iv.fit(logs, **WORLD.columns, features=features).evaluate(
            {"a": 1, "b": 0}, **SETTING, **options
        )

    result, expected = evaluate(LOGS, cost=cost), evaluate(LOGS.assign(reward=LOGS.reward - amounts))
    assert_allclose(result.value, expected.value)
    assert_allclose(result.cov(), expected.cov())
    assert_allclose(result._estimates.naive.value, expected._estimates.naive.value)
    assert "Cost taken from each reward" in str(result)


@pytest.mark.slow
def test_learning_and_the_bootstrap_count_it():
    fit = iv.fit(LOGS, **WORLD.columns)
    for dear in (0, 1):
        assert fit.optimize(**SETTING, cost={dear: 50}).policy[:, dear].max() == 0
    result = fit.evaluate({"a": 1}, **SETTING, cost={1: 50})
    assert_allclose(result.bootstrap(200).draws.mean(), result.value, rtol=0.03)
    assert not result._warnings


def test_rare_events_are_still_seen():
    fit = iv.fit(LOGS.assign(reward=1.0 * (LOGS.index < 4)), **WORLD.columns)
    gross, net = (
        fit.evaluate({"a": 1}, **SETTING, cost=cost)._estimates.one_event for cost in (None, {1: 0.3})
    )
    assert gross.any() and np.allclose(gross, net)


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        (lambda state, action: state * action, "cannot represent"),
        ({"1": 2}, "unknown action '1'"),
        ({1: np.nan}, "finite number"),
        (2.3, "maps actions"),
        (lambda action: action, "called as cost"),
    ],
)
def test_a_faulty_cost_is_refused(cost, cause):
    with pytest.raises(iv.InputError, match=cause):
        iv.fit(LOGS, **WORLD.columns, features=shared).evaluate({"a": 1}, **SETTING, cost=cost)


def test_a_formula_fit():
    world = iv.simulate.continuous()
    logs, setting = pd.DataFrame(world.sample(1000)), {"discount": 0.8, "start": {"state": 0.5}}
    policies = {"rule": lambda rows: 0.3 * rows["state"], "far": 30.0}

    def cost(rows, action):
        return 0.2 * action**2 + rows["state"] * action

    fit, net = (
        iv.fit_formula(each, features=world.features, **world.columns)
        for each in (logs, logs.assign(reward=logs.reward - cost(logs, logs.action)))
    )
    result, expected = fit.evaluate(policies, **setting, cost=cost), net.evaluate(policies, **setting)
    assert_allclose([result.value, result.std_error], [expected.value, expected.std_error])
    with pytest.raises(iv.InputError, match="cannot represent cost= in the logs"):
        fit.evaluate(policies, **setting, cost=lambda rows, action: abs(action))
    # It is linear over the logged actions, and only there.
    with pytest.raises(iv.InputError, match="where policy 'far' goes"):
        fit.evaluate(policies, **setting, cost=lambda rows, action: np.minimum(action, 20))


@pytest.mark.parametrize("action", ["action", "C(action)"])
def test_a_mapping_in_a_formula_fit(action):
    roles = {"instrument": "C(state) + nudge", "action": "action", "reward": "reward"}
    fit = iv.fit_formula(LOGS, features=f"C(state) + {action}", **roles)
    policies = {"a": 1, "mixed": {0: 0.75, 1: 0.25}, "today": iv.as_logged()}
    net, gross = (fit.evaluate(policies, discount=0, cost=cost).value for cost in ({1: 2}, None))
    assert_allclose(gross - net, [2, 0.5, 2 * LOGS.action.mean()])
