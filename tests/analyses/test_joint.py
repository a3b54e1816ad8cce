"""Sup-t bands and the set of possibly best rows, against closed forms and by simulation."""

import numpy as np
import pytest
from scipy import stats

import ivope_jax as iv
from ivope_jax.analyses.joint import contenders, sup_t_quantile


def equicorrelated(size, correlation):
    return correlation + (1 - correlation) * np.eye(size)


@pytest.mark.parametrize("size", [2, 200, 300])
def test_independent_rows_get_sidaks_quantile(size):
    sidak = stats.norm.isf((1 - 0.95 ** (1 / size)) / 2)
    variances = np.geomspace(1e-12, 1e12, size)
    assert sup_t_quantile(np.diag(variances), None, 0.95) == pytest.approx(sidak, abs=0.015)


def test_correlated_rows_get_dunnetts_quantile():
    # Given their common part, equally correlated normals are independent.
    multiple = sup_t_quantile(equicorrelated(9, 0.5), None, 0.95)
    inside = stats.norm.expect(
        lambda z: (stats.norm.cdf(2**0.5 * multiple - z) - stats.norm.cdf(-(2**0.5) * multiple - z)) ** 9
    )
    assert inside == pytest.approx(0.95, abs=0.001)


@pytest.mark.parametrize("freedom", [None, 1, 7])
def test_duplicates_cost_nothing(freedom):
    pointwise = stats.t.ppf(0.95, freedom or np.inf)
    assert sup_t_quantile(np.ones((50, 50)), freedom, 0.9) == pytest.approx(pointwise)


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_bands_cover_with_few_clusters_and_many_rows(correlation):
    rng = np.random.default_rng(0)
    sums = rng.normal(size=(20_000, 8, 40)) @ np.linalg.cholesky(equicorrelated(40, correlation)).T
    largest = np.abs(stats.ttest_1samp(sums, 0, axis=1).statistic).max(axis=1)
    multiples = np.array([sup_t_quantile(np.cov(sample.T), 7, 0.95) for sample in sums[:6]])
    assert 0.935 < (largest[:, None] <= multiples).mean() < 0.965


def test_best_is_dunnetts_one_sided_test():
    # The published one-sided 5% point for five comparisons with a control is 2.23.
    for deficit, kept in ((2.20, True), (2.27, False)):
        value = np.array([0, deficit * 2**0.5, 0, 0, 0, 0])
        assert contenders(value, np.eye(6), None, 0.95).tolist() == [kept, True, *[kept] * 4]


def test_best_keeps_the_truly_best_at_the_stated_rate():
    # A near tie is the hardest case. Unadjusted pairwise tests would keep it about 80% of the time.
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(8, 12)) * np.geomspace(0.5, 2, 8)[:, None]
    values = rng.normal(size=(600, 12)) @ factor.T + 1e-9 * np.eye(8)[0]
    kept = np.array([contenders(value, factor @ factor.T, None, 0.95)[0] for value in values])
    assert kept.mean() == pytest.approx(0.95, abs=0.025)


def test_best_with_exact_rows_and_round_off():
    assert contenders(np.array([1, 2, 2 + 4e-16]), np.zeros((3, 3)), None, 0.95).tolist() == [
        False,
        True,
        True,
    ]
    shifted = contenders(np.array([0, 1e-15, -0.1]), np.ones((3, 3)), 5, 0.95)
    assert shifted.tolist() == [True, True, False]


@pytest.fixture(scope="module")
def sweep():
    """1,000 policies: one takes an action that was never logged, and the last 499 repeat others."""
    world = iv.simulate.bandit()
    fit = iv.fit(world.sample(4000), actions=[0, 1, 2, 3], **world.columns)
    shares = np.pad(np.random.default_rng(0).dirichlet(np.ones(3), 500), [(0, 0), (0, 1)])
    shares[:3] = np.eye(4)[:3]
    policies = np.vstack([np.eye(4)[3], shares, shares[:499]])[:, None]
    with pytest.warns(iv.IVOPEWarning, match="do not determine"):
        return fit.evaluate(policies, discount=0, unidentified="nan")


def test_a_band_for_a_thousand_policies(sweep):
    band = sweep.conf_int(simultaneous=True)
    multiples = (band[1:, 1] - sweep.value[1:]) / sweep.std_error[1:]
    assert np.isnan(band[0]).all()
    # Mixtures of three actions span three dimensions, so Scheffé's quantile is the most they can need.
    assert 2.3 < multiples.min() <= multiples.max() < stats.chi.ppf(0.95, 3)
    np.testing.assert_array_equal(band, sweep.conf_int(simultaneous=True))


def test_the_best_of_a_thousand_policies(sweep):
    best = sweep.best()
    assert {0, 3, 503} <= set(best) and not {1, 501} & set(best)
    assert [name for name in best if name > 500] == [name + 500 for name in best if 0 < name < 500]
    assert set(sweep.best(0.5)) <= set(best) <= set(sweep.best(0.999))


def test_rows_without_error_keep_their_point():
    world = iv.simulate.tabular()
    fit = iv.fit(world.sample(20_000), **world.columns)
    result = fit.evaluate(world.policies | {"copy": world.policies["first"]}, discount=0.9, start=0)
    contrasts = result.contrast(["first", "copy", "last", "random"], "first")
    band = contrasts.conf_int(simultaneous=True)
    np.testing.assert_allclose(band[:2], 0, atol=1e-12)
    assert (band[2:, 0] < contrasts.conf_int()[2:, 0]).all()
    assert ("first - first" in contrasts.best()) == ("copy - first" in contrasts.best())


@pytest.mark.parametrize("level", [0, 95, "high"])
def test_bad_levels_are_refused(sweep, level):
    for ask in (sweep.best, lambda level: sweep.conf_int(level, simultaneous=True)):
        with pytest.raises(iv.InputError, match="level"):
            ask(level)


def test_many_rows_of_low_rank_get_the_answers_of_their_distinct_rows():
    rng = np.random.default_rng(0)
    factor, value = rng.normal(size=(40, 6)), 6 * rng.normal(size=40)
    few, many = factor @ factor.T, np.tile(factor @ factor.T, (8, 8))
    assert sup_t_quantile(many, None, 0.95) == pytest.approx(sup_t_quantile(few, None, 0.95), abs=0.01)
    kept = contenders(value, few, None, 0.95)
    assert 1 < kept.sum() < 40
    np.testing.assert_array_equal(contenders(np.tile(value, 8), many, None, 0.95), np.tile(kept, 8))


def test_too_many_rows_to_compare_are_refused():
    world = iv.simulate.bandit()
    policies = np.random.default_rng(0).dirichlet(np.ones(3), (2**14 + 1, 1))
    result = iv.fit(world.sample(4000), **world.columns).evaluate(policies, discount=0)
    for joint in (result.cov, result.best, lambda: result.conf_int(simultaneous=True)):
        with pytest.raises(iv.InputError, match="up to 16,384; this has 16,385"):
            joint()
