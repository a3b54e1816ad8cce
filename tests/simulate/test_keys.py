"""Worlds under jit, vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ivope_jax as iv

KEY = jax.random.key(0)


def assert_earns(returns, truth):
    assert abs(returns.mean() - truth) < 3.5 * returns.std() / np.sqrt(returns.size) < 0.03 * abs(truth)


def discounted(rewards, present):
    return (np.asarray(rewards * present) * 0.9 ** np.arange(rewards.shape[-1])).sum(axis=-1)


@pytest.mark.parametrize("world", [iv.simulate.tabular(ending=0.2), iv.simulate.persistent_confounder()])
def test_drawn_rows_have_the_law_of_the_tables(world):
    drawn, table = world.draw(KEY, 50_000), world.sample(50_000)
    assert set(drawn) == set(table)
    for name in table:
        products = [np.asarray(logs[name]) * (1.0 + np.asarray(logs["action"])) for logs in (drawn, table)]
        assert abs(products[0].mean() - products[1].mean()) <= 4 * np.sqrt(2 * products[1].var() / 50_000)


def test_chances_set_the_policy_where_the_nudge_decides():
    world = iv.simulate.tabular(num_states=3, num_actions=2, strength=1, ending=0.2)
    chances = np.array([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])
    logs = jax.jit(jax.vmap(lambda key: world.draw(key, 40_000, 5, chances=chances)))(
        jax.random.split(KEY, 4)
    )
    assert logs["reward"].shape == (4, 40_000, 5)
    assert_array_equal(logs["present"][..., 1:], (logs["present"] & ~logs["done"])[..., :-1])
    assert_earns(discounted(logs["reward"], logs["present"]), world.value(chances, discount=0.9, horizon=5))


def test_drawn_users_earn_the_value_of_the_push_rule():
    world = iv.simulate.push(strength=1, trend=0.1, selective_churn=0.1)
    logs = world.draw(KEY, 50_000, 8)
    chance = 0.5 - 0.05 * (np.arange(6) % 3 - 1) + 0.3 * (np.arange(8)[:, None] / 7 - 0.5)
    assert_array_equal(logs["state"], 3 * logs["tier"] + logs["habit"])
    truth = world.exact_value(np.stack([1 - chance, chance], axis=-1), discount=0.9, horizon=8)
    assert_earns(discounted(logs["spend"], logs["present"]), truth)


def test_drawn_continuous_episodes_earn_the_value_of_doing_nothing_less_the_noise():
    world = iv.simulate.continuous(strength=0.5)
    logs = world.draw(KEY, 200_000, 4)
    assert_array_equal(logs["state"][:, 1:], logs["next_state"][:, :-1])
    # The action has mean zero and variance 1.25, and costs half its square.
    truth = world.exact_value(jnp.zeros(2), discount=0.9, horizon=4) - 0.625 * (0.9 ** np.arange(4)).sum()
    assert_earns(discounted(logs["reward"], 1), truth)


@pytest.mark.parametrize("horizon", [None, 3])
@pytest.mark.parametrize("world", [iv.simulate.tabular(), iv.simulate.push(trend=0.1)])
def test_exact_values_have_the_gradient_of_the_tables(x64, world, horizon):
    logits, towards = np.random.default_rng(0).normal(size=(2, len(world.states), len(world.actions)))
    setting = {"discount": 0.9, "horizon": horizon}
    value, slope = jax.value_and_grad(lambda x: world.exact_value(jax.nn.softmax(x), **setting))(logits)
    near = [
        world.value(np.asarray(jax.nn.softmax(logits + h * towards)), **setting) for h in (-1e-5, 0, 1e-5)
    ]
    assert_allclose(value, near[1], rtol=1e-12)
    assert_allclose((slope * towards).sum(), (near[2] - near[0]) / 2e-5, rtol=1e-6)


def test_the_continuous_gradient_and_endless_sums(x64):
    world = iv.simulate.continuous()
    # At discount 0 from the state 1, the value is 1 + 1.4a − a²/2 for a = intercept + slope.
    slope = jax.grad(world.exact_value)(jnp.array([0.1, 0.3]), discount=0.0, start=[1.0])
    assert_allclose(slope, [1, 1])
    assert np.isnan(jax.grad(world.exact_value)(jnp.array([0.0, 5.0]), discount=0.9)).all()
    assert np.isnan(world.exact_value(jnp.zeros(2), discount=1.5, horizon=2))
    assert np.isnan(
        iv.simulate.tabular(num_states=3, num_actions=2).exact_value(np.full((3, 2), 0.5), discount=1)
    )


@pytest.mark.parametrize("key", [jax.random.key(7), jax.random.PRNGKey(7), np.array([0, 7], np.uint32)])
def test_a_key_is_a_seed(key):
    world = iv.simulate.bandit()
    logs = world.sample(200, seed=key)
    assert_array_equal(logs["reward"], world.sample(200, seed=7)["reward"])
    assert_array_equal(*(iv.split(logs, by=None, seed=seed)[0]["reward"] for seed in (key, 7)))
    first, second = (world.sample(5, seed=half)["reward"] for half in jax.random.split(key))
    assert (first != second).all()
    with pytest.raises(iv.InputError, match="use a world's draw"):
        jax.jit(lambda key: world.sample(5, seed=key)["reward"])(key)
