"""The short cuts that large tables take give what visiting every cell gives."""

import jax
import numpy as np
import pytest

import ivope_jax as iv
from ivope_jax.core.uncertainty.margin_samplers import (
    ClusterMargins,
    GridMargins,
    fastest_sampler,
    margin_law,
)
from ivope_jax.core.uncertainty.resampling import Resampled
from ivope_jax.data.tables import devices, grouping
from ivope_jax.runtime import covariance
from ivope_jax.runtime.batched import influences_in_batches

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.errors.IVOPEWarning")

WORLD = iv.simulate.low_rank(num_states=40, num_actions=3, num_levels=4, ending=0.1, strength=0.3)
POLICIES = np.random.default_rng(0).dirichlet(np.ones(3), (7, 40))
SETTING = {"discount": 0.9, "start": WORLD.start}


@pytest.fixture(autouse=True)
def hold_no_scores(monkeypatch):
    monkeypatch.setattr("ivope_jax.runtime.scores.MOST_SCORED", 0)


@pytest.fixture(scope="module")
def result():
    logs = WORLD.sample(100_000)
    logs["reward"] += 100 + (logs["next_state"] % 2)
    return iv.fit(logs, features=WORLD.features, **WORLD.columns).evaluate(POLICIES, **SETTING)


@pytest.mark.slow
def test_the_short_covariance_equals_the_sum_over_cells(result, monkeypatch):
    estimates = result._estimates
    scores = influences_in_batches(estimates.problem.engine, estimates.quantities)
    expected = scores @ scores.T
    monkeypatch.setattr(covariance, "influences_in_batches", None)
    monkeypatch.setattr(covariance, "BLOCK_ENTRIES", 2**15)
    np.testing.assert_allclose(result.cov(), expected, rtol=1e-9)

    differences = (np.eye(7) - np.eye(7)[0])[:4]
    found = result.contrast(range(4), 0).cov()
    np.testing.assert_allclose(found, differences @ expected @ differences.T, atol=1e-9 * expected.max())


def test_margins_have_the_covariance_of_resampled_rows(x64):
    rng = np.random.default_rng(0)
    action = rng.integers(2, size=500)
    next_state = rng.integers(3, size=500) + action
    reward = 5 + action - next_state + rng.normal(size=500)
    zeros = 0 * action
    rows = iv.core.Transitions(
        state=zeros, action=action, instrument=zeros, reward=reward, next_state=next_state
    )
    law = margin_law(iv.core.summarize(rows, num_states=3, num_actions=2, num_instruments=1, crossed=True))
    drawn = jax.jit(jax.vmap(law.draw))(jax.random.split(jax.random.key(0), 40_000))

    centred = (drawn.total - reward.mean() * drawn.count)[:, 0].sum(axis=1)
    sums = np.hstack([drawn.count[:, 0, :, 0], drawn.by_next_state[:, 0], centred])
    by_row = np.column_stack([np.eye(2)[action], np.eye(4)[next_state], reward - reward.mean()])
    scale = np.linalg.norm(by_row, axis=0)
    np.testing.assert_allclose((np.cov(sums.T) - by_row.T @ by_row) / np.outer(scale, scale), 0, atol=0.02)
    np.testing.assert_allclose((sums.mean(axis=0) - by_row.sum(axis=0)) / scale, 0, atol=0.02)
    np.testing.assert_allclose(drawn.count.sum(axis=(2, 3)), drawn.by_next_state.sum(axis=2))


@pytest.mark.slow
def test_a_bootstrap_of_margins_has_the_analytic_spread(result):
    assert fastest_sampler(result._estimates.problem.engine.source)[0] is GridMargins
    draws = result.bootstrap(1500).draws
    np.testing.assert_allclose(draws.std(axis=0), result.std_error, rtol=0.06)
    np.testing.assert_allclose(
        np.corrcoef(draws.T), result.cov() / np.outer(*[result.std_error] * 2), atol=0.06
    )


@pytest.mark.parametrize("episodes", [6000, 11_000], ids=["multinomial", "Poisson"])
# The scores that a shrunk fit perturbs are raised by √(G / (G − 1)), and its margins' tangent is not.
@pytest.mark.parametrize(("method", "atol"), [("two_stage", 1e-9), ("shrunk_jackknife", 5e-5)])
@pytest.mark.slow
def test_weighting_clusters_by_margins_gives_the_same_draws(episodes, method, atol, monkeypatch):
    logs = WORLD.episodes(episodes, 10)
    logs["weight"] = 1.0 + logs["episode"] % 3
    options = WORLD.columns | {"method": method, "weight": "weight" if episodes < 10_000 else None}

    def draws_by(sampler):
        # A fit keeps its sampler, so each side needs its own.
        fit = iv.fit(logs, cluster="episode", **options)
        result = fit.evaluate(POLICIES[:2], **SETTING, cost={1: 0.5})
        assert type(result._estimates.problem.engine.sampler) is sampler
        return result.bootstrap(20).draws

    draws = draws_by(ClusterMargins)
    monkeypatch.setattr(ClusterMargins, "entries", lambda estimator: None)
    np.testing.assert_allclose(draws, draws_by(Resampled), rtol=0, atol=atol, equal_nan=False)


def test_bounds_refuse_shared_features(result):
    with pytest.raises(iv.InputError, match="tabular"):
        result.bounds((0, 1))


@pytest.mark.slow
def test_independent_counts_of_many_clusters_have_the_analytic_spread():
    result = iv.fit(WORLD.episodes(11_000, 10), cluster="episode", **WORLD.columns).evaluate(
        POLICIES[:2], **SETTING
    )
    draws = result.bootstrap(1000).draws
    np.testing.assert_allclose(draws.std(axis=0), result.std_error, rtol=0.07)
    assert (np.abs(draws.mean(axis=0) - result.value) < 0.3 * result.std_error).all()


def test_jitted_sums_give_the_cells_that_numpy_does(monkeypatch):
    logs = WORLD.sample(100_000)
    on_host = iv.fit(logs, **WORLD.columns).to_core()[0]
    monkeypatch.setattr(devices, "ROWS_PER_DEVICE", 2**13)
    monkeypatch.setattr(grouping, "_sum_on_host", None)
    jitted = iv.fit(logs, **WORLD.columns, mesh=jax.make_mesh((1,), ("rows",))).to_core()[0]
    for found, expected in zip(*map(jax.tree.leaves, (jitted, on_host)), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)
