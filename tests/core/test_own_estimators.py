"""Estimators that users write on the core: their means, their covariances, and what goes wrong in them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax import core

RNG = np.random.default_rng(0)
ROWS = 400
X, CLUSTER = RNG.normal(size=(ROWS, 3)), np.arange(ROWS) // 8


def per_row(**options):
    return core.summarize_rows(instrument=X, reward=X[:, 0], **options)


def test_means_have_the_textbook_covariance_in_the_statistics_own_structure(x64):
    weight = RNG.integers(4, size=ROWS)
    columns = {"first": X[:, 0], "others": X[:, 1:]}
    found = core.covariance(lambda summary: core.mean(summary, columns), per_row(weight=weight))
    expected = np.cov(X.T, fweights=weight, ddof=0) / weight.sum()
    assert_allclose(found["first"]["first"], expected[0, 0], strict=True)
    assert_allclose(found["others"]["first"], expected[1:, 0], strict=True)
    assert_allclose(found["others"]["others"], expected[1:, 1:], strict=True)


def test_a_clustered_mean_has_the_variance_of_the_clusters_means(x64):
    summary, means = per_row(cluster=CLUSTER), X[:, 1].reshape(-1, 8).mean(axis=1)

    def statistic(logs):
        return core.mean(logs, X[:, 1])

    assert_allclose(core.covariance(statistic, summary), means.var(ddof=1) / len(means))
    draws = core.bootstrap(statistic, summary, jax.random.key(0), replicates=2000)
    assert_allclose(draws.var(), means.var() / len(means), rtol=0.1)


@pytest.mark.slow
def test_a_doubly_robust_estimator_covers_though_its_reward_model_is_wrong(x64):
    def one(key):
        x, noise = jax.random.normal(key, (2, 1000))
        chance = 0.2 + 0.6 * jax.nn.sigmoid(2 * x)
        treated = jax.random.bernoulli(jax.random.fold_in(key, 1), chance)
        reward = treated * (1 + x**2) + x + noise
        logged, if_treated = (jnp.stack([0 * x + 1, a, x], axis=1) for a in (treated, 0 * x + 1))

        def estimate(summary):
            w = core.reward_coefficients(core.fit(summary, logged))
            return core.mean(summary, if_treated @ w + treated / chance * (reward - logged @ w))

        summary = core.summarize_rows(instrument=logged, reward=reward)
        return estimate(summary), core.covariance(estimate, summary) ** 0.5

    value, error = jax.jit(jax.vmap(one))(jax.random.split(jax.random.key(0), 1500))
    assert 0.93 < (abs(value - 2) < 1.96 * error).mean() < 0.97
    assert_allclose((error**2).mean() ** 0.5, value.std(), rtol=0.05)


@pytest.mark.parametrize("method", ["two_stage", "jackknife", "efficient"])
@pytest.mark.slow
def test_a_ridge_below_round_off_leaves_the_rank_guard_on(method):
    # The third feature is the first two's sum in the logs, and the last start leaves that plane.
    features = np.column_stack([X[:, :2], X[:, :2].sum(axis=1)])
    summary = core.summarize_rows(instrument=X, reward=features[:, 2] + RNG.normal(size=ROWS))
    starts = np.array([[1.0, 1, 2], [1, 1, 0]])
    plain, tiny, real = (
        core.evaluate(
            summary, features, np.zeros((2, ROWS, 3)), discount=0, start=starts, ridge=ridge, method=method
        )
        for ridge in (0.0, 1e-8, 1e-2)
    )
    assert tiny.status.tolist() == plain.status.tolist() == [0, 1] and real.status.tolist() == [0, 0]
    assert_allclose([tiny.value, tiny.std_error], [plain.value, plain.std_error], rtol=1e-4)
    if method == "two_stage":
        fitted = X @ np.linalg.lstsq(X, features)[0]
        theta = np.linalg.solve(fitted.T @ fitted / ROWS + 1e-2 * np.eye(3), summary.total @ fitted / ROWS)
        assert_allclose(real.value, starts @ theta, rtol=1e-3)


def test_a_summary_prints_in_a_line():
    world = iv.simulate.clinic()
    finite = iv.fit(world.sample(500), **world.columns).to_core()[0]
    assert repr(finite).startswith("Summary(3 states, 2 actions") and len(repr(finite)) < 100
    assert repr(per_row(cluster=CLUSTER, num_clusters=50)) == (
        "Summary(400 rows, 3 instrument columns, up to 50 clusters, float32)"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: core.summarize_rows(instrument=X[:, 0], reward=X[:, 0]),
            r"instrument needs the shape \(n, Z\)",
        ),
        (lambda: per_row(weight=np.ones(3)), r"weight needs the shape \(400,\), but has \(3,\)"),
        (lambda: core.fit(per_row(), X.T), r"features needs the shape \(400, d\), but has \(3, 400\)"),
        (lambda: core.std_error(per_row(), X, X[1:], discount=0, start=X[0]), "policy needs"),
        (lambda: core.std_error(per_row(), X, X, discount=0, start=X[:, 0]), r"start needs the shape \(3,\)"),
        (lambda: core.mean(per_row(), X.T), r"per_row needs the shape \(400, k\)"),
    ],
)
def test_shape_errors_name_the_argument(call, message):
    with pytest.raises(AssertionError, match=message):
        call()


def test_a_ridge_that_lifts_only_one_of_two_null_directions_settles_neither():
    from ivope_jax.core.numerics.linalg import Span

    null = (np.eye(3) - 1 / 3)[None].astype(np.float32)
    for scale, filled in (([1e-3, 1e-3, 1], False), ([1e-3, 1, 1], True)):
        assert Span(scale=np.float32([scale]), null=null, slack=1e-3).filled_by(1e-3) == filled


def test_a_statistic_may_branch_on_its_values():
    rewards = np.random.default_rng(0).normal(2, 1, 50)
    summary = core.summarize_rows(instrument=np.ones((50, 1)), reward=rewards)
    found = core.covariance(lambda logs: max(core.mean(logs, rewards), 0), summary)
    np.testing.assert_allclose(found, rewards.var() / 50, rtol=1e-4)
