"""The first-stage F, Hansen's J, the Anderson-Rubin test and the loss for features, as pure functions."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ivope_jax as iv
from ivope_jax import core


@pytest.mark.parametrize("cluster", [False, "episode"])
def test_strength_and_validity_are_those_of_the_diagnostics(x64, cluster):
    world = iv.simulate.tabular(num_states=3, num_actions=2, num_levels=4)
    fit = iv.fit(world.episodes(300, 5), **world.columns, cluster=cluster, method="two_stage")
    policy, setting = np.full((3, 2), [0.8, 0.2]), {"discount": 0.9, "start": world.start}
    expected, test = fit.diagnostics(), core.hansen_test(*fit.to_core())
    assert_allclose(core.first_stage_f(*fit.to_core()), expected.joint_f)
    assert_allclose([test.statistic, test.p_value], [expected.j_statistic, expected.j_p_value])
    assert test.degrees_of_freedom == 6
    own = fit.evaluate(policy, **setting).diagnostics().first_stage_f
    assert_allclose(core.first_stage_f(*fit.to_core(), policy, **setting), own[0])


def linear_logs(strength, seed=0, rows=400):
    rng = np.random.default_rng(seed)
    nudges, hidden = rng.normal(size=(rows, 3)), rng.normal(size=rows)
    action = strength * nudges.sum(axis=1) + hidden
    reward = 5 + action + hidden * (1 + nudges[:, 0] ** 2) / 2 + rng.normal(size=rows)
    return np.column_stack([np.ones(rows), nudges]), np.column_stack([np.ones(rows), action]), reward


@pytest.mark.parametrize("strength", [0.02, 0.5])
def test_the_anderson_rubin_statistic_is_the_least_over_the_other_coefficients(x64, strength):
    basis, features, reward = linear_logs(strength)
    summary = core.summarize_rows(instrument=np.hstack([basis, basis[:, :1]]), reward=reward)

    def statistic(intercept, slope):
        moments = basis * (reward - features @ [intercept, slope])[:, None]
        return moments.sum(axis=0) @ np.linalg.solve(moments.T @ moments, moments.sum(axis=0))

    def test(slope):
        return core.anderson_rubin_test(summary, features, features, value=slope, discount=0, start=[0, 1])

    slopes = np.array([0.5, 1.0, 1.3])
    found = jax.vmap(test)(slopes)
    expected = [optimize.minimize_scalar(statistic, (4, 6), args=(slope,)).fun for slope in slopes]
    assert_allclose(found.statistic, expected, rtol=1e-3)
    assert_allclose(found.p_value, stats.chi2.sf(found.statistic, 3))


def test_it_rejects_at_the_ends_of_a_robust_set():
    world = iv.simulate.tabular(num_states=3, num_actions=2, strength=0.25)
    fit, policy = iv.fit(world.sample(3000), **world.columns, method="two_stage"), np.full((3, 2), [0.8, 0.2])
    setting = {"discount": 0.9, "start": world.start}
    with warnings.catch_warnings(action="ignore"):
        (ends,) = fit.evaluate(policy, **setting).robust_set()[0].intervals
    for end in ends:
        assert_allclose(
            core.anderson_rubin_test(*fit.to_core(), policy, value=end, **setting).p_value, 0.05, 0.1
        )


@pytest.mark.slow
def test_the_tests_keep_their_size_under_vmap():
    world = iv.simulate.tabular(num_states=2, num_actions=2, num_levels=4, strength=0.1)
    policy, setting = jnp.full((2, 2), jnp.array([0.9, 0.1])), {"discount": 0.8, "start": world.start}

    def study(key):
        logs = world.draw(key, 2000)
        shared = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
        rows = core.Transitions(instrument=logs["nudge"], **shared)
        summary = core.summarize(rows, num_states=2, num_actions=2, num_instruments=4, crossed=True)
        test = core.anderson_rubin_test(
            summary, None, policy, value=world.exact_value(policy, **setting), **setting
        )
        return test.p_value, core.hansen_test(summary, None).p_value, core.first_stage_f(summary, None)

    robust, hansen, strength = jax.jit(jax.vmap(study))(jax.random.split(jax.random.key(0), 1000))
    assert np.median(strength) < 10 and np.isfinite(robust).all()
    assert 0.02 < np.mean(robust < 0.05) < 0.07 and 0.02 < np.mean(hansen < 0.05) < 0.08


def test_the_loss_is_that_of_ridged_two_stage_least_squares(x64):
    basis, features, reward = linear_logs(0.5)
    later, summary = np.roll(features, 1, axis=0), core.summarize_rows(instrument=basis, reward=reward)
    axes = np.linalg.qr(basis)[0] / np.sqrt(len(reward))
    design = np.vstack(
        [axes.T @ (features - 0.5 * later), np.diag(np.sqrt(0.01 * (features**2).mean(axis=0)))]
    )
    expected = np.linalg.lstsq(design, np.append(axes.T @ reward, [0, 0]))[1][0]
    assert_allclose(core.feature_loss(summary, features, later, discount=0.5, ridge=0.01), expected)


def test_features_are_learned_though_units_die():
    rng = np.random.default_rng(0)
    nudge, hidden = rng.uniform(-2, 2, 4000), rng.normal(size=4000)
    action = nudge + hidden / 2
    summary = core.summarize_rows(
        instrument=np.polynomial.chebyshev.chebvander(nudge / 2, 10), reward=abs(action) + hidden
    )

    def network(params, actions):
        units = jax.nn.relu(actions[:, None] * params[:1] + params[1:])
        return jnp.column_stack([jnp.ones(len(actions)), units])

    # The last unit is dead from the start.
    params, optimizer = jnp.array([[1.0, -1.0, 0.1], [-1.0, -1.2, -9.0]]), optax.adam(0.05)
    step, state = (
        jax.jit(jax.value_and_grad(lambda x: core.feature_loss(summary, network(x, action)))),
        optimizer.init(params),
    )
    losses = []
    for _ in range(100):
        loss, slope = step(params)
        update, state = optimizer.update(slope, state)
        params, losses = params + update, [*losses, loss]
    assert np.isfinite(losses).all() and losses[-1] < losses[0] / 4
    model, grid = core.fit(summary, network(params, action)), jnp.array([-1.5, 0, 1.5])
    fitted = [core.value(model, network(params, action), discount=0, start=x) for x in network(params, grid)]
    assert_allclose(fitted, abs(grid), atol=0.25)
