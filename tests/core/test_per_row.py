"""The per-row core: coverage, gradients, and the sparse layout."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ivope_jax as iv
from ivope_jax import core
from ivope_jax.core.numerics import matrices

pytestmark = pytest.mark.usefixtures("x64")

WORLD = iv.simulate.continuous()


def rule(rows):
    return 1 - rows["state"] / 4


def quadratic(state, action):
    return np.stack([np.ones_like(state), state, state**2, action, state * action, action**2], axis=-1)


def arrays(logs):
    state, following = logs["state"], logs["next_state"]
    next_features = quadratic(following, rule({"state": following}))
    return quadratic(state, logs["action"]), next_features, quadratic(state, logs["nudge"]), logs["reward"]


def estimate(features, next_features, basis, reward):
    summary = core.summarize_rows(instrument=basis, reward=reward)
    setting = {"discount": 0.8, "start": quadratic(WORLD.start["state"], rule(WORLD.start)).mean(axis=0)}
    value = core.value(core.fit(summary, features), next_features, **setting)
    return jnp.stack([value, core.std_error(summary, features, next_features, **setting)])


@pytest.mark.slow
def test_example_2_2_is_covered_where_the_naive_estimate_is_not():
    logs = {name: x.reshape(1000, 2000) for name, x in WORLD.sample(2_000_000, seed=3).items()}
    features, next_features, basis, reward = arrays(logs)
    truth, each = WORLD.value(rule, discount=0.8), jax.jit(lambda *x: jax.lax.map(lambda y: estimate(*y), x))

    def errors(instrument):
        value, std_error = np.asarray(each(features, next_features, instrument, reward)).T
        return (value - truth) / std_error

    assert 0.93 <= np.mean(np.abs(errors(basis)) < 1.96) <= 0.97
    assert errors(features).min() > 4


def test_gradients_match_finite_differences():
    features, next_features, basis, reward = arrays(WORLD.sample(400, seed=4))
    inputs = [features, next_features, np.column_stack([basis, np.sin(3 * basis[:, 3])]), reward]
    objective = jax.jit(jax.value_and_grad(lambda x: estimate(*x) @ jnp.array([1.0, -2.0])))
    gradients, rng = objective(inputs)[1], np.random.default_rng(0)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * rng.standard_normal(gradient.shape)
        up, down = ([x + sign * step if i == index else x for i, x in enumerate(inputs)] for sign in (1, -1))
        change = float(objective(up)[0] - objective(down)[0]) / 2
        assert np.sum(np.asarray(gradient) * step) == pytest.approx(change, rel=1e-5)


def test_only_the_span_of_the_basis_matters():
    features, next_features, basis, reward = arrays(WORLD.sample(400, seed=4))
    awkward = quadratic(features[:, 1] + 2000, 1e6 * basis[:, 3])
    compiled = jax.jit(estimate)
    plain, shifted = (
        compiled(features, next_features, np.column_stack([columns, spare]), reward)
        for columns, spare in ((basis, 0 * reward), (awkward, awkward[:, 1] - 3))
    )
    np.testing.assert_allclose(shifted, plain, rtol=1e-7)
    basis[7, 2] = np.nan
    assert np.isnan(compiled(features, next_features, np.column_stack([basis, reward]), reward)).all()


def test_sparse_products_equal_dense_ones_across_chunks(monkeypatch):
    monkeypatch.setattr("ivope_jax.core.numerics.rows.CHUNK_ENTRIES", 64)
    rng = np.random.default_rng(0)
    columns, entries, weight = rng.integers(7, size=(50, 3)), rng.normal(size=(50, 3)), rng.random(50)
    dense, middle = np.zeros((50, 7)), rng.normal(size=(7, 7))
    np.add.at(dense, (np.arange(50)[:, None], columns), entries)

    @jax.jit
    def products(x):
        crosses = [matrices.cross(left, weight, right) for left, right in ((x, x), (x, dense), (dense, x))]
        return (
            *crosses,
            matrices.quadratic_forms(x, jnp.asarray(middle)),
            matrices.transposed_times(x, weight),
        )

    found = products(matrices.SparseRows(columns=columns, entries=entries, width=7))
    expected = *[dense.T * weight @ dense] * 3, np.diag(dense @ middle @ dense.T), weight @ dense
    for left, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(left, right, atol=1e-12)
