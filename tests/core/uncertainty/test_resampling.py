"""The core's bootstrap against the laws that resampling rows and clusters really has."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import SIZES, closed_form, random_problem, random_rows

from ivope_jax import core

KEY = jax.random.key(0)


def moments(summary):
    return summary.count, summary.total


def test_cells_vary_as_resampled_rows_do():
    sizes = np.array([1, 2, 8, 9, 500])
    action = np.repeat(np.arange(5), sizes)
    reward = 3 + np.random.default_rng(0).exponential(size=len(action))
    rows = core.Transitions(state=0 * action, action=action, instrument=0 * action, reward=reward)
    summary = core.summarize(rows, num_states=1, num_actions=6, num_instruments=1)
    count, total = (np.squeeze(x) for x in core.bootstrap(moments, summary, KEY, replicates=40_000))

    assert (count[:, :5] > 0).all() and not count[:, 5].any() and not total[:, 5].any()
    # Each row is drawn a Poisson number of times, so sums have the variance Σ x².
    for draws, x in ((count[:, :5], np.ones(len(action))), (total[:, :5], reward)):
        variance = np.bincount(action, x**2)
        assert (np.abs(draws.mean(axis=0) - np.bincount(action, x)) < 4 * np.sqrt(variance / 40_000)).all()
        np.testing.assert_allclose(draws.var(axis=0), variance, rtol=0.03)
    np.testing.assert_allclose(np.corrcoef(count[:, :5].T), np.eye(5), atol=0.02)


def test_clusters_in_use_are_drawn_whole_and_evenly():
    cluster, zeros = np.repeat([2, 3, 7, 11], 2), np.zeros(8, int)
    rows = core.Transitions(state=zeros, action=zeros, instrument=zeros, reward=np.ones(8), cluster=cluster)
    summary = core.summarize(rows, num_states=1, num_actions=1, num_instruments=1, num_clusters=64)
    count = np.asarray(core.bootstrap(lambda copy: copy.count, summary, KEY, replicates=20_000))

    np.testing.assert_array_equal(count[:, ::2], count[:, 1::2])
    assert (count.sum(axis=1) == 8).all()
    np.testing.assert_allclose(np.cov(count[:, ::2].T), np.eye(4) - 1 / 4, atol=0.025)


def test_spread_of_values_matches_the_closed_form(x64):
    rows, (features, policy, start) = random_rows(20_000), random_problem()
    estimate, _, influence = closed_form(rows, features, policy, 0.9, start)

    def value(summary):
        return core.value(core.fit(summary, features), policy, discount=0.9, start=start)

    draws = core.bootstrap(value, core.summarize(rows, **SIZES), KEY, replicates=3000)
    std_error = influence.std() / np.sqrt(len(influence))
    assert draws.std() == pytest.approx(std_error, rel=0.04)
    assert draws.mean() == pytest.approx(estimate, abs=0.1 * std_error)


def test_a_replicate_depends_on_the_key_and_its_number_alone():
    summary = core.summarize_rows(instrument=np.ones((7, 1)), reward=np.arange(7.0))

    def draws(key, **options):
        return core.bootstrap(lambda copy: copy.total, summary, key, **options)

    many = draws(KEY, replicates=11, batch_size=4)
    np.testing.assert_array_equal(draws(KEY, replicates=5, batch_size=1), many[:5])
    assert not np.array_equal(draws(jax.random.key(1), replicates=11, batch_size=4), many)


def test_fractions_of_rows_give_nan_and_never_negative_counts():
    summary = core.summarize_rows(instrument=np.ones((7, 1)), reward=np.arange(7.0))
    thin = replace(summary, count=jnp.full(7, 0.1))
    assert np.isnan(core.bootstrap(lambda copy: copy.count.sum(), thin, KEY, replicates=3)).all()
