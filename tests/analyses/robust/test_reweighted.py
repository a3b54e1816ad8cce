"""Robust sets for horizons, kept rows, random nudges and spare levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from benchmarks.robust_study import CASES, coverage_in_the_limit, width_ratios

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")]


def test_a_long_horizon_gives_the_anderson_rubin_set_of_no_horizon():
    world = iv.simulate.tabular(num_states=2, strength=0.15, confounding=3.0)
    fit = iv.fit(world.sample(3000, seed=0), **world.columns)
    endless, long = (fit.evaluate({"a": 0}, discount=0.5, start=0, horizon=steps) for steps in (None, 25))
    reach, usual = (
        np.ravel(x) - endless.value for x in (endless.robust_set()["a"].intervals, long.conf_int())
    )
    assert not np.allclose(reach, usual, rtol=0.1)
    assert_allclose(np.ravel(long.robust_set()["a"].intervals) - endless.value, reach, rtol=0.02)


def test_a_horizon_is_covered_where_the_usual_interval_is_not():
    case = CASES["horizon 5, 8 levels"]
    world = case.world(strength=0.15)
    truth, hits = case.truths(world)[1], []
    for seed in range(40):
        gain = case.results(world, seed)[1]
        hits.append([np.prod(gain.conf_int() - truth) < 0, *case.holds(gain, truth)])
    usual, robust = np.mean(hits, axis=0)
    assert usual < 0.9 and robust >= 0.95


def test_spare_levels_cost_little_under_a_strong_instrument():
    case = CASES["horizon 5, 8 levels"]
    world = case.world(strength=0.9)
    fit = iv.fit(world.sample(case.rows, seed=0), **world.columns)
    result = fit.evaluate({"a": 0, "b": 1}, discount=0.9, start=0)
    assert (result._estimates.assessment.strength > 100).all()
    assert ((width_ratios(result) > 1) & (width_ratios(result) < 1.3)).all()


@pytest.mark.parametrize("regression", [True, False])
@pytest.mark.parametrize("strength", [2, 10, 30])
def test_the_allowance_for_bias_is_enough_for_normal_sums(strength, regression):
    assert coverage_in_the_limit(30, 0.99, strength, 5000, regression) > 0.94


@pytest.mark.parametrize("strength", [0, 0.6])
def test_a_randomised_panel_of_fixed_length(strength):
    world, setting = iv.simulate.push(strength=strength), {"discount": 0.9, "start": iv.FIRST_STATES}
    result = iv.fit(world.episodes(3000, 4, seed=0), **world.columns).evaluate({"all": 1}, **setting)
    assert world.value(1, **setting) in result.robust_set()["all"]
    assert 1 < width_ratios(result)[0] < 1.4 if strength else np.isinf(width_ratios(result)[0])
