"""The randomised estimators as pure functions, against the labelled layer and exact values."""

import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax import core

WORLD = iv.simulate.push()
POLICIES = np.eye(2)[[[1] * 6, [0] * 6, [1, 1, 0] * 2]]


def episodes_of(logs, **more):
    names = {"state": "state", "action": "use", "nudge": "push", "chances": "push_chance", "reward": "spend"}
    return core.Episodes(
        **{role: logs[name] for role, name in names.items()}, present=logs["present"], **more
    )


def labelled(logs, **options):
    user, week = np.nonzero(logs["present"])
    table = {name: np.asarray(x)[user, week] for name, x in logs.items()} | {"user": user, "week": week}
    instrument = iv.randomized("push", probability="push_chance", **options)
    with warnings.catch_warnings(action="ignore"):
        return iv.fit(table, **WORLD.columns | {"instrument": instrument})


@pytest.mark.parametrize("hard", [False, True])
def test_corrected_returns_are_those_of_the_labelled_layer(x64, hard):
    logs, rng = WORLD.draw(jax.random.key(0), 600, 4), np.random.default_rng(0)
    logs["free"] = rng.random((600, 4)) > 0.2 * hard
    logs["present"] &= np.arange(4) <= np.where(rng.random((600, 1)) < 0.2 * hard, 1, 3)
    episodes = episodes_of(logs, ended=logs["churn"], available=logs["free"])
    # What is not present is never read.
    episodes = replace(episodes, reward=jnp.where(logs["present"], logs["spend"], jnp.nan))
    found = core.corrected_returns(episodes, POLICIES, discount=0.9, cost=jnp.array([0, 2.3]))
    with warnings.catch_warnings(action="ignore"):
        expected = labelled(logs, available="free").evaluate(
            POLICIES, discount=0.9, horizon=4, start=iv.FIRST_STATES, cost={1: 2.3}
        )
    assert_allclose(found.value, expected.value, rtol=1e-6)
    assert_allclose(found.scores @ found.scores.T, expected.cov(), rtol=1e-5)
    with pytest.raises(IndexError):
        found.contrast(1, 3)
    assert_allclose(found.contrast(0, 2).std_error, expected.contrast(0, 2).std_error[0], rtol=1e-5)


def test_the_basis_gives_the_markov_model(x64):
    logs = WORLD.draw(jax.random.key(1), 500, 5)
    logs["tier"], logs["state"] = 0 * logs["tier"], logs["habit"]
    basis = core.nudge_basis(episodes_of(logs), num_states=3)
    summary = core.summarize_rows(
        instrument=basis.reshape(2500, -1), reward=logs["spend"].ravel(), weight=logs["present"].ravel()
    )
    model = core.fit(summary, np.eye(6)[(2 * logs["state"] + logs["use"]).ravel()])
    with warnings.catch_warnings(action="ignore"):
        expected = labelled(logs, markov=True).coefficients().value
    assert_allclose(core.reward_coefficients(model), expected, rtol=1e-6)


def test_terms_of_a_continuous_experiment(x64):
    world, key = iv.simulate.continuous(strength=2), jax.random.key(0)
    logs = world.draw(key, 20_000, 3)
    episodes = core.Episodes(
        state=logs["state"][..., None],
        action=jnp.stack([logs["action"], logs["action"] ** 2], axis=-1),
        nudge=jnp.stack([logs["nudge"], logs["nudge"] ** 2 - 4], axis=-1),
        reward=logs["reward"],
    )
    always_one = jnp.ones((1, 20_000, 3, 2))
    found = core.corrected_returns(episodes, always_one, discount=0.9)
    assert abs(found.value[0] - world.value(1.0, discount=0.9, horizon=3)) < 3 * found.std_error[0] < 0.25


def test_gradients_and_bad_rows(x64):
    logs = WORLD.draw(jax.random.key(0), 300, 3)

    def value(share, logs=logs):
        policy = share * POLICIES[:1] + (1 - share) * POLICIES[1:2]
        return core.corrected_returns(episodes_of(logs), policy, discount=0.9).value[0]

    assert_allclose(jax.grad(value)(0.3), (value(0.3001) - value(0.2999)) / 2e-4, rtol=1e-6)
    for name, bad in (
        ("state", 6),
        ("use", -1),
        ("push", 2),
        ("push_chance", 1.5),
        ("push_chance", 1 - logs["push"][0, 0]),
        ("present", False),
    ):
        assert np.isnan(value(0.3, logs | {name: logs[name].at[0, 0].set(bad)})), name


@pytest.mark.slow
def test_a_study_under_vmap_covers():
    def errors(key):
        found = core.corrected_returns(episodes_of(WORLD.draw(key, 1000, 4)), POLICIES, discount=0.9)
        truth = jax.vmap(lambda policy: WORLD.exact_value(policy, discount=0.9, horizon=4))(POLICIES)
        return replace(found, value=found.value - truth)

    found = jax.jit(jax.vmap(errors))(jax.random.split(jax.random.key(0), 600))
    for part in (found, found.contrast(0, 1)):
        t = np.asarray(part.value / part.std_error)
        assert np.all(np.abs(t.mean(axis=0)) < 0.15) and np.all(np.abs(t.std(axis=0) - 0.98) < 0.09)
