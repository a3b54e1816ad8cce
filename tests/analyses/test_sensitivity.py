"""Sensitivity against refitting logs whose rewards the instrument really has shifted."""

import numpy as np
import pytest
from matplotlib.figure import Figure

import ivope_jax as iv

WORLD = iv.simulate.tabular(ending=0.1)
LOGS = WORLD.sample(20_000)
LOGS["reward"] += LOGS["action"]  # so that the last action is clearly the better one


def contrasts(logs, **options):
    fit = iv.fit(logs, **WORLD.columns, **options)
    result = fit.evaluate(WORLD.policies, discount=0.9, start=WORLD.start)
    return result.contrast(["last", "random", "first"], "first")


@pytest.fixture(scope="module")
def result():
    return contrasts(LOGS)


def test_the_bias_is_that_of_the_worst_direct_effect(result):
    level = LOGS["state"] * 2 + LOGS["nudge"]
    moves = [
        contrasts(LOGS | {"reward": LOGS["reward"] + (level == z)}).value - result.value for z in range(8)
    ]
    sensitivity = result.sensitivity(0.02, level=0.9)
    np.testing.assert_allclose(sensitivity.bias_per_delta, np.abs(moves).sum(axis=0), atol=1e-9)

    worst = LOGS | {"reward": LOGS["reward"] + 0.02 * np.sign(moves)[level, 0]}
    widening = contrasts(worst).value[0] - result.value[0]
    np.testing.assert_allclose(sensitivity.interval[0], result.conf_int(0.9)[0] + [-widening, widening])


def test_the_sign_is_lost_at_the_breakdown(result):
    breakdown = result.sensitivity(0).breakdown
    assert breakdown[0] > 0 and breakdown[2] == 0
    assert np.abs(result.sensitivity(breakdown[0]).interval[0]).min() == pytest.approx(0, abs=1e-12)
    np.testing.assert_array_equal(result.sensitivity(0).interval, result.conf_int())


def test_the_wald_estimator_has_its_closed_form():
    world = iv.simulate.bandit(num_actions=2)
    logs = world.episodes(40, 25)
    low, high = (logs["action"][logs["nudge"] == z].mean() for z in (0, 1))
    arms = iv.fit(logs, cluster="episode", **world.columns).evaluate({"on": 1, "off": 0}, discount=0)
    expected = np.array([2 - low - high, low + high]) / (high - low)
    np.testing.assert_allclose(arms.sensitivity(1).bias_per_delta, expected)


def test_it_prints_and_plots(result):
    sensitivity = result.sensitivity(0.02)
    assert "sign lost at delta" in str(sensitivity) and "last - first" in sensitivity._repr_html_()
    figure = Figure()
    assert sensitivity.plot(figure.subplots()).collections


@pytest.mark.parametrize("delta", [-0.1, np.nan, [0.1, 0.2], "small"])
def test_a_bad_delta_is_refused(result, delta):
    with pytest.raises(iv.InputError, match="delta"):
        result.sensitivity(delta)
