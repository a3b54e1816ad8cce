"""What the logs do not determine is NaN, and what they do determine is unharmed by it."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import SIZES, A, L, S, closed_form, one_hot_features, random_problem, random_rows

from ivope_jax import core

pytestmark = pytest.mark.usefixtures("x64")

ROWS = random_rows()
FEATURES, POLICY, START = random_problem()
FIRST, ALWAYS = np.eye(S)[0], np.eye(A)[np.zeros(S, int)]
value_and_gradient = jax.jit(
    jax.value_and_grad(
        lambda policy, model, discount, start: core.value(model, policy, discount=discount, start=start)
    )
)


def estimate(rows, features=None, policy=POLICY, discount=0.9, start=START, ridge=0.0):
    """Return the value and its standard error, after checking that both and the gradient fail together."""
    summary = core.summarize(rows, **SIZES)
    value, gradient = value_and_gradient(policy, core.fit(summary, features, ridge=ridge), discount, start)
    error = core.std_error(summary, features, policy, discount=discount, start=start, ridge=ridge)
    assert np.isnan(value) == np.isnan(error) == np.isnan(gradient).any()
    return np.array([value, error])


def with_first(name, value):
    column = np.ones(len(ROWS.reward)) if name == "weight" else getattr(ROWS, name).copy()
    column[0] = value
    return replace(ROWS, **{name: column})


BAD = [
    ("state", -1),
    ("state", S),
    ("action", A),
    ("instrument", L),
    ("next_state", S + 1),
    ("action", 2**32),
]
BAD += [("reward", np.nan), ("reward", np.inf), ("weight", -1.0)]


@pytest.mark.parametrize(("name", "value"), BAD)
def test_one_bad_row_gives_nan(name, value):
    assert np.isnan(estimate(with_first(name, value))).all()
    listed = core.summarize(with_first(name, value), **SIZES, max_cells=400)
    assert np.isnan(core.value(core.fit(listed), POLICY, discount=0.9, start=START))


def test_too_few_cells_or_clusters_give_nan():
    assert np.isnan(core.reward_moment(core.summarize(ROWS, **SIZES, max_cells=10))).all()
    one_cluster = core.summarize(replace(ROWS, cluster=0 * ROWS.state), **SIZES)
    assert np.isnan(core.std_error(one_cluster, None, POLICY, discount=0.9, start=START))


@pytest.mark.parametrize("features", [None, FEATURES], ids=["tabular", "features"])
def test_too_little_rank_gives_nan_unless_there_is_a_ridge(features):
    one_level = replace(ROWS, instrument=0 * ROWS.instrument)
    assert np.isnan(estimate(one_level, features)).all()
    assert np.isfinite(estimate(one_level, features, ridge=1e-3)).all()


def test_the_logging_policy_needs_no_instrument():
    counts = np.bincount(ROWS.state * A + ROWS.action).reshape(S, A)
    logging, start = counts / counts.sum(axis=1, keepdims=True), counts.sum(axis=1) / counts.sum()
    value, _ = estimate(
        replace(ROWS, instrument=0 * ROWS.instrument), policy=logging, discount=0.0, start=start
    )
    assert_allclose(value, ROWS.reward.mean(), rtol=1e-10)


def test_redundant_and_rescaled_features_change_nothing():
    reduced = FEATURES[:, :, :4]
    value, _, h = closed_form(ROWS, reduced, POLICY, 0.9, START)
    padded = np.concatenate(
        [reduced * [1e6, 1, 1e-6, 1], reduced[:, :, :1] - reduced[:, :, 1:2], 0 * reduced[:, :, :1]], 2
    )
    assert_allclose(estimate(ROWS, padded), [value, np.linalg.norm(h) / len(h)], rtol=1e-8)


def test_a_tiny_feature_that_no_row_shows_is_not_overlooked():
    features = FEATURES.copy()
    features[:, :, 0] = 0
    features[3, 0, 0] = 1e-9
    rows = replace(ROWS, action=np.where(ROWS.state == 3, np.maximum(ROWS.action, 1), ROWS.action))
    assert np.isnan(estimate(rows, features)).all()


@pytest.mark.parametrize("features", [None, FEATURES], ids=["tabular", "features"])
def test_shifting_the_rewards_shifts_the_value(features):
    endless = replace(ROWS, next_state=ROWS.next_state % S)
    value, error = estimate(replace(endless, reward=ROWS.reward + 1e6), features)
    assert_allclose([value - 1e7, error], estimate(endless, features), atol=1e-6)
    assert np.isnan(estimate(endless, features, discount=1.0)).all()


def fenced(next_of_last):
    """Only action 2 leads to the last state, and not every time."""
    last = S - 1
    next_state = np.where((ROWS.next_state == last) & (ROWS.action != 2), S, ROWS.next_state)
    return replace(ROWS, next_state=np.where(ROWS.state == last, next_of_last, next_state))


def test_a_state_that_is_not_identified_matters_only_if_it_can_be_reached():
    sound = fenced(S)
    rows = replace(sound, action=np.where(sound.state == S - 1, 2, sound.action))
    assert np.isnan(estimate(rows, start=FIRST)).all()
    assert np.isfinite(estimate(rows, start=FIRST, discount=0.0)).all()
    value, error = estimate(rows, policy=ALWAYS, start=FIRST)
    expected, expected_error = estimate(sound, policy=ALWAYS, start=FIRST)
    assert abs(value - expected) < 0.2 * error and abs(error / expected_error - 1) < 0.1

    def state_values(summary):
        return core.state_values(core.fit(summary), ALWAYS, discount=0.9)

    summary = core.summarize(rows, **SIZES)
    assert np.isnan(state_values(summary)).tolist() == [False, False, False, True]
    assert_allclose(core.covariance(state_values, summary)[0, 0], error**2, rtol=1e-9)
    for policy, horizon, fails in [(POLICY, 2, True), (ALWAYS, 2, False)]:
        assert (
            np.isnan(core.value(core.fit(summary), policy, discount=1.0, start=FIRST, horizon=horizon))
            == fails
        )


def test_an_endless_state_matters_only_if_it_can_be_reached():
    rows = fenced(S - 1)
    assert np.isnan(estimate(rows, discount=1.0, start=FIRST)).all()
    value, error = estimate(rows, policy=ALWAYS, discount=1.0, start=FIRST)
    expected = closed_form(fenced(S), one_hot_features(), ALWAYS, 1.0, FIRST)[0]
    assert abs(value - expected) < 0.2 * error


def test_without_next_states_only_discount_zero_has_a_value():
    rows = replace(ROWS, next_state=None)
    assert_allclose(estimate(rows, discount=0.0), estimate(ROWS, discount=0.0), rtol=1e-10)
    assert np.isnan(estimate(rows)).all()
