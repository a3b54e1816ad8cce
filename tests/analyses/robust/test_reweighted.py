"""Robust sets for horizons, kept rows, random nudges and spare levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ivope_jax as iv
from ivope_jax.analyses.robust import accepts
from ivope_jax.analyses.robust.allowance import bias_allowance, biased_quantile

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")]


def eight_levels(strength):
    options = {"num_states": 2, "num_levels": 8, "confounding": 3.0, "transition_confounding": 0.3}
    return iv.simulate.tabular(strength=strength, **options)


def width_ratios(result):
    return [np.ptp(found.intervals) for found in result.robust_set().values()] / np.ptp(
        result.conf_int(), axis=1
    )


def test_a_long_horizon_gives_the_anderson_rubin_set_of_no_horizon():
    world = iv.simulate.tabular(num_states=2, strength=0.15, confounding=3.0)
    fit = iv.fit(world.sample(3000, seed=0), **world.columns)
    endless, long = (fit.evaluate({"a": 0}, discount=0.5, start=0, horizon=steps) for steps in (None, 25))
    reach, usual = (
        np.ravel(x) - endless.value for x in (endless.robust_set()["a"].intervals, long.conf_int())
    )
    assert not np.allclose(reach, usual, rtol=0.1)
    assert_allclose(np.ravel(long.robust_set()["a"].intervals) - endless.value, reach, rtol=0.02)


@pytest.mark.usefixtures("two_stages")
def test_a_horizon_is_covered_where_the_usual_interval_is_not():
    world, hits = eight_levels(0.15), []
    setting = {"discount": 1, "horizon": 5, "start": world.start}
    truth = world.value(1, **setting) - world.value(0, **setting)
    for seed in range(40):
        fit = iv.fit(world.sample(4000, seed=seed), **world.columns)
        gain = fit.evaluate({"a": 0, "b": 1}, **setting).contrast("b", "a")
        hits.append([np.prod(gain.conf_int() - truth) < 0, *accepts(gain._estimates, [truth])])
    usual, robust = np.mean(hits, axis=0)
    assert usual < 0.9 and robust >= 0.95


def test_spare_levels_cost_little_under_a_strong_instrument():
    world = eight_levels(0.9)
    fit = iv.fit(world.sample(4000, seed=0), **world.columns)
    result = fit.evaluate({"a": 0, "b": 1}, discount=0.9, start=0)
    assert (result._estimates.assessment.strength > 100).all()
    assert ((width_ratios(result) > 1) & (width_ratios(result) < 1.3)).all()


def test_the_allowance_for_bias_lies_between_what_is_shown_and_the_worst_case():
    # With 30 instruments and F = 31, the signal is 30 less 1.96. Residuals with F = 16 leave a doubt of 0.49.
    worst = 29 / (30 - 1.959964)
    allowed = bias_allowance(29, [31, 31, 31, 1.1], shown=[0.1, 0.9, -2, 0.1], weakest=16, level=0.95)
    assert_allclose(allowed, [0.1 + 0.49 * worst, worst, 2, np.inf], rtol=1e-4)
    bias = np.array([0, 0.5, 3, 20])
    reach = biased_quantile(bias, 0.95)
    assert_allclose(stats.norm.cdf(reach - bias) - stats.norm.cdf(-reach - bias), 0.95)


@pytest.mark.parametrize("strength", [0, 0.6])
def test_a_randomised_panel_of_fixed_length(strength):
    world, setting = iv.simulate.push(strength=strength), {"discount": 0.9, "start": iv.FIRST_STATES}
    result = iv.fit(world.episodes(3000, 4, seed=0), **world.columns).evaluate({"all": 1}, **setting)
    assert world.value(1, **setting) in result.robust_set()["all"]
    assert 1 < width_ratios(result)[0] < 1.4 if strength else np.isinf(width_ratios(result)[0])
