"""Learning parametric policies, against known optima."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.optimize import minimize

import ivope_jax as iv

FEATURES, INSTRUMENT = "income * price + I(price**2) + town", "income * z + I(z**2) + town"


def line(params, states):
    return params[0] + params[1] * states[:, 0]


def shop(seed, features=FEATURES, towns=("a", "b"), price="price"):
    """Demand is 10 + 0.04 income − 0.5 price, and prices are high when it is."""
    rng = np.random.default_rng(seed)
    income, (z, u) = rng.normal(5000, 500, 1000), rng.normal(size=(2, 1000))
    prices = 220 + 40 * z + 10 * u
    revenue = prices * (10 + 0.04 * income - 0.5 * prices) + 100 * u
    logs = {"income": income, "town": rng.choice(towns, 1000), "z": z, price: prices, "revenue": revenue}
    formulas = {"features": features.replace("price", price), "instrument": INSTRUMENT}
    return iv.fit_formula(pd.DataFrame(logs), **formulas, action=price, reward="revenue")


@pytest.fixture(scope="module")
def fit():
    return shop(0)


@pytest.mark.slow
def test_a_pricing_rule_is_learned_from_outside_the_range_and_travels(fit):
    setting = {"discount": 0, "cost": lambda rows, price: 10 * price}
    learned = fit.optimize(policy=iv.parametric(line, [0.0, 0.0]), pessimism=0, **setting)
    w = dict(zip(fit.coefficients().names, fit.coefficients().value, strict=True))
    best = np.array([w["price"] - 10, w["income:price"]]) / (-2 * w["I(price ** 2)"])
    np.testing.assert_allclose(learned.params, best, rtol=1e-3, atol=0.01)
    assert learned.converged and learned.params[1] == pytest.approx(0.04, rel=0.02)
    assert fit.evaluate({0: learned}, **setting).value[0] == pytest.approx(learned.curve.max(), rel=1e-9)
    assert "optimistic" in str(learned.summary()) and "params[1]" in str(learned.summary())

    # An intercept, the slope of an income and that of a dummy differ in scale by thousands.
    wider = iv.parametric(lambda p, states: p[0] + states @ p[1:], np.array([200.0, 0, 0]))
    again = fit.optimize(policy=wider, actions=[150, 280], pessimism=0, **setting)
    assert again.converged and again.params[1] == pytest.approx(best[1], rel=0.01)

    prices = pickle.loads(pickle.dumps(learned))({"town": ["a", "b"], "income": [5000, 1e6]})
    assert prices[0] == pytest.approx(best @ [1, 5000], rel=1e-4) and 300 < prices[1] < 400
    reordered = shop(1, "town + " + FEATURES)
    policies = {0: learned, 1: lambda rows: learned.params[0] + learned.params[1] * rows["income"]}
    np.testing.assert_allclose(*reordered.evaluate(policies, discount=0).value, rtol=1e-7)
    for other, message in [
        (shop(1, towns=("a", "aa")), "no code for 'aa' in 'town'"),
        (shop(1, "income * price"), "lack 'town'"),
        (shop(1, price="fee"), "learned for the action 'price'"),
    ]:
        with pytest.raises(iv.InputError, match=message):
            other.evaluate({0: learned}, discount=0)


@pytest.mark.slow
def test_a_linear_rule_nears_the_closed_form_and_the_objective_is_that_of_evaluate():
    world = iv.simulate.continuous()
    logs = world.sample(8000)
    fit = iv.fit_formula(logs, features=world.features, **world.columns)
    setting = {"discount": 0.8, "start": world.start, "horizon": 4}

    def truth(params):
        return world.value(lambda rows: params[0] + params[1] * rows["state"], **setting)

    first = iv.parametric(line, jnp.zeros(2))
    learned = fit.optimize(policy=first, pessimism=2, optimizer=optax.rprop(0.1), **setting)
    best = minimize(lambda params: -truth(params), [1, 0])
    assert learned.params.dtype == np.float32 and truth(learned.params) > -best.fun - 0.02
    result = fit.evaluate({0: learned}, **setting)
    assert (result.value - 2 * result.std_error)[0] == pytest.approx(learned.curve.max(), rel=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_a_network_learns_to_beat_the_random_ones():
    world = iv.simulate.pendulum()
    logs = world.episodes(160, 50)
    logs["done"] = np.random.default_rng(0).random(8000) < 0.02
    state = "(np.cos(angle) + np.sin(angle) + np.cos(2 * angle) + np.sin(2 * angle)) * (speed + I(speed**2))"
    fit = iv.fit_formula(
        logs,
        features=f"{state} * C(torque)",
        instrument=f"{state} * C(nudge)",
        action="torque",
        reward="reward",
        next_state={"angle": "next_angle", "speed": "next_speed"},
        terminal="done",
    )
    stack, setting = world.networks(1), {"discount": 0.9, "start": world.start}
    first = iv.parametric(stack.apply, jax.tree.map(lambda leaf: leaf[0] / 3, stack.params))
    learned = fit.optimize(policy=first, steps=30, **setting)
    # The best of 50 random networks earns −12.7.
    assert world.value(first, discount=0.9) < -13.5 and world.value(learned, discount=0.9) > -12.3
    result = fit.evaluate({0: first, 1: learned}, **setting)
    np.testing.assert_allclose(result.value - result.std_error, [learned.curve[0], learned.curve.max()])


@pytest.mark.slow
def test_probabilities_are_of_the_listed_actions(fit):
    def choose(params, states):
        return jnp.tile(jax.nn.softmax(params["logits"]), (len(states), 1))

    policy = iv.parametric(choose, {"logits": np.zeros(3), "tries": 1})
    with pytest.warns(iv.IVOPEWarning, match="Integers are held fixed"):
        learned = fit.optimize(policy=policy, actions=[260, 210, 150], discount=0, optimizer=optax.rprop(0.5))
    assert learned({"income": [5000], "town": ["a"]})[210] > 0.99
    assert np.ptp(fit.evaluate({0: learned, 1: 210}, discount=0).value) < 5
    with pytest.raises(iv.InputError, match="no table of states"):
        _ = learned.by_state


@pytest.mark.slow
def test_a_step_beyond_the_range_does_not_end_the_search(fit):
    flat = iv.parametric(lambda price, states: jnp.full(len(states), price), 150.0)
    learned = fit.optimize(policy=flat, actions=[140, 180, 215], discount=0, optimizer=optax.sgd(6000.0))
    assert learned.params == pytest.approx(210, abs=1) and learned.curve[2] < learned.curve.max() - 5


RULE = iv.parametric(line, np.zeros(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"as in policy=iv\.parametric"),
        ({"policy": line}, "must come from iv.parametric"),
        ({"policy": iv.parametric(line, np.zeros((3, 2)), stacked=True)}, "not a stack"),
        ({"policy": iv.parametric(line, [200, 0])}, "nothing to learn"),
        ({"policy": iv.parametric(lambda p, s: s[:, 0] > p, 1.0)}, "no gradient"),
        ({"policy": iv.parametric(lambda p, s: jax.nn.softmax(p * s), 1.0)}, "list them in actions="),
        ({"policy": RULE, "allowed": [200]}, "allowed= is for finite fits"),
        ({"policy": RULE, "actions": [200]}, "need a range"),
        ({"policy": RULE, "actions": [200, 200.0]}, "each of them once"),
        ({"policy": RULE, "actions": 200}, "list of actions"),
    ],
)
def test_what_cannot_be_learned_is_refused(fit, options, message):
    with pytest.raises(iv.InputError, match=message):
        fit.optimize(discount=0, **options)


@pytest.mark.slow
def test_two_actions_are_a_range_and_not_a_straight_line(fit):
    setting = {"policy": iv.parametric(line, [200.0, 0.0]), "pessimism": 0, "discount": 0}
    ranged, free = fit.optimize(actions=[150, 280], **setting), fit.optimize(**setting)
    np.testing.assert_allclose(ranged.params, free.params, rtol=1e-4)
