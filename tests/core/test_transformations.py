"""The core under jit, vmap and grad."""

from dataclasses import replace

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import SIZES, A, S, closed_form, one_hot_features, random_problem, random_rows

from ivope_jax import core

# Unoptimised, jax 0.11.2 gets one of these gradients wrong in its fourth digit.
pytestmark = pytest.mark.release

ROWS = random_rows()
FEATURES, POLICY, START = random_problem()


def estimate(rows, features, policy, discount, ridge=0.0):
    # JAX remembers the float32 form of a closed-over array, and would use it in the 64-bit tests too.
    start = START.copy()
    summary = core.summarize(rows, **SIZES)
    value = core.value(core.fit(summary, features, ridge=ridge), policy, discount=discount, start=start)
    return jnp.stack(
        [value, core.std_error(summary, features, policy, discount=discount, start=start, ridge=ridge)]
    )


@pytest.mark.parametrize("features", [None, FEATURES], ids=["tabular", "features"])
def test_gradients_match_finite_differences(x64, features):
    rng = np.random.default_rng(0)
    point = {"reward": ROWS.reward, "weight": rng.uniform(0.5, 2, len(ROWS.reward))}
    point |= {"features": features, "policy": POLICY, "discount": 0.9, "ridge": 1e-3}

    @jax.jit
    @jax.value_and_grad
    def pessimistic(at):
        rows = replace(ROWS, reward=at["reward"], weight=at["weight"])
        value, error = estimate(rows, at["features"], at["policy"], at["discount"], at["ridge"])
        return value - 10 * error

    gradient = pessimistic(point)[1]
    for name in (name for name in point if point[name] is not None):
        step = 1e-7 * rng.normal(size=np.shape(point[name])) if np.ndim(point[name]) else 1e-7
        up, down = (pessimistic(point | {name: point[name] + sign * step})[0] for sign in (1, -1))
        assert_allclose(np.sum(gradient[name] * step), (up - down) / 2, rtol=1e-5, err_msg=name)


def test_vmap_over_data_sets_policies_and_discounts_traces_once(x64):
    chex.clear_trace_counter()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def sweep(data_sets, policies, discounts):
        by_discount = jax.vmap(estimate, (None, None, None, 0))
        by_policy = jax.vmap(by_discount, (None, None, 0, None))
        return jax.vmap(by_policy, (0, None, None, None))(data_sets, None, policies, discounts)

    for seed in (0, 2):
        data_sets = [random_rows(seed=seed + offset) for offset in range(2)]
        policies = np.random.default_rng(seed).dirichlet(np.ones(A), size=(2, S))
        discounts = np.array([0.0, 0.5, 1.0])
        results = sweep(jax.tree.map(lambda *x: np.stack(x), *data_sets), policies, discounts)
    for i, j, k in np.ndindex(2, 2, 3):
        value, _, h = closed_form(data_sets[i], one_hot_features(), policies[j], discounts[k], START)
        assert_allclose(results[i, j, k], [value, np.linalg.norm(h) / len(h)], rtol=1e-8)


def test_the_core_follows_the_float_mode_and_stays_on_the_device():
    compiled = jax.jit(estimate)
    result = compiled(ROWS, FEATURES, POLICY, 0.9)
    value, _, h = closed_form(ROWS, FEATURES, POLICY, 0.9, START)
    assert result.dtype == np.float32
    assert_allclose(result, [value, np.linalg.norm(h) / len(h)], rtol=1e-3)

    program = compiled.lower(ROWS, FEATURES, POLICY, 0.9).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
    assert "callback" not in program


def test_32_bits_are_enough_for_twenty_million_rows():
    # Repeating one table is the worst case for round-off, since the errors all have one sign.
    copies = 20_000_000 // len(ROWS.reward) + 1
    rows = replace(ROWS, reward=np.round(ROWS.reward, 1) + 10.1)
    many = jax.tree.map(
        lambda x: np.tile(x.astype(np.float32 if x.dtype == float else np.int8), copies), rows
    )
    value, _, h = closed_form(rows, one_hot_features(), POLICY, 0.9, START)
    ours = core.value(core.fit(core.summarize(many, **SIZES)), POLICY, discount=0.9, start=START)
    assert abs(float(ours) - value) < 0.05 * np.linalg.norm(h) / len(h) / np.sqrt(copies)


def test_merging_equals_summarising_together(x64):
    whole = core.summarize(ROWS, **SIZES)
    first, second = (
        jax.tree.map(lambda x, part=part: x[part], ROWS) for part in (slice(1500), slice(1500, None))
    )
    merged = core.merge(core.summarize(first, **SIZES), core.summarize(second, **SIZES))
    chex.assert_trees_all_close(merged, whole, rtol=1e-10, atol=1e-10)

    mixed = core.merge(
        core.summarize(first, **SIZES), core.summarize(second, **SIZES, max_cells=400), max_cells=400
    )
    errors = [core.std_error(summary, None, POLICY, discount=0.9, start=START) for summary in (mixed, whole)]
    assert_allclose(*errors, rtol=1e-10)


def test_weights_equal_repeated_rows(x64):
    weight = np.random.default_rng(0).integers(0, 9, len(ROWS.reward))
    repeated = jax.tree.map(lambda x: np.repeat(x, weight), ROWS)
    chex.assert_trees_all_close(
        core.summarize(replace(ROWS, weight=weight), **SIZES),
        core.summarize(repeated, **SIZES),
        rtol=1e-10,
        atol=1e-9,
    )


def test_wrong_shapes_raise_at_trace_time():
    summary = jax.eval_shape(lambda: core.summarize(ROWS, **SIZES))
    model = jax.eval_shape(core.fit, summary)
    for wrong in (
        lambda: core.summarize(replace(ROWS, action=ROWS.action[1:]), **SIZES),
        lambda: core.summarize(replace(ROWS, state=ROWS.state + 0.5), **SIZES),
        lambda: jax.eval_shape(core.fit, summary, FEATURES[1:]),
        lambda: jax.eval_shape(core.value, model, POLICY.T, discount=0.9, start=START),
        lambda: jax.eval_shape(core.value, model, POLICY, discount=0.9, start=START[1:]),
        lambda: jax.eval_shape(core.value, model, POLICY[None], discount=0.9, start=START),
    ):
        with pytest.raises(AssertionError):
            wrong()


def test_a_summary_made_in_32_bits_serves_a_horizon_in_64():
    _, policy, start = random_problem()
    setting = {"discount": 0.9, "start": start, "horizon": 3}
    with jax.enable_x64(False):
        summary = core.summarize(random_rows(), **SIZES)
        rough = core.value(core.fit(summary), policy.copy(), **setting)
    with jax.enable_x64(True):
        np.testing.assert_allclose(core.value(core.fit(summary), policy, **setting), rough, rtol=1e-4)


def test_the_hessian_in_the_discount_matches_finite_differences(x64):
    model = core.fit(core.summarize(ROWS, **SIZES), FEATURES)
    below, at, above = (closed_form(ROWS, FEATURES, POLICY, 0.8 + h, START)[0] for h in (-1e-4, 0, 1e-4))
    curvature = jax.hessian(lambda discount: core.value(model, POLICY, discount=discount, start=START.copy()))
    assert_allclose(curvature(0.8), (below - 2 * at + above) / 1e-8, rtol=1e-4)
