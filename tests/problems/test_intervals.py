"""Intervals and p-values that allow for skewed scores, uneven clusters, hidden noise and unseen events."""

import numpy as np
import pandas as pd
import pytest
from by_hand import interval
from numpy.testing import assert_allclose

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

BOTH, ROLES = {"on": 1, "off": 0}, {"action": "action", "reward": "reward"}


def spending(seed=0, rows=2000, sigma=2.0):
    rng = np.random.default_rng(seed)
    nudge, hidden = rng.integers(2, size=rows), rng.normal(size=rows)
    action = np.where(rng.random(rows) < 0.6, nudge, hidden > 0)
    columns = {"nudge": nudge, "action": action, "hidden": hidden, "reward": rng.lognormal(0, sigma, rows)}
    return pd.DataFrame(
        columns | {"site": rng.integers(50, size=rows), "weight": rng.lognormal(0, 0.5, rows)}
    )


def evaluated(logs, **options):
    return iv.fit(logs, **ROLES, instrument="nudge", **options).evaluate(BOTH, discount=0)


def wald(logs, weight=None, cluster=None, instrument="nudge"):
    """Return the value of acting, and its scores."""
    w = logs[weight].to_numpy() if weight else np.ones(len(logs))
    z, x = (np.c_[np.ones(len(logs)), logs[name]] for name in (instrument, "action"))
    lever = np.linalg.solve(z.T * w @ x, z.T * w)
    scores = lever.sum(axis=0) * (logs.reward - x @ lever @ logs.reward)
    return lever.sum(axis=0) @ logs.reward, np.bincount(logs[cluster], scores) * np.sqrt(
        50 / 49
    ) if cluster else scores


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("options", [{}, {"weight": "weight"}, {"cluster": "site"}])
def test_they_follow_the_rows_own_scores(options, sign):
    logs = spending().eval(f"reward = {sign} * reward")
    formula = iv.fit_formula(logs, **ROLES, features="action", instrument="nudge", **options)
    for result in (evaluated(logs, **options), formula.evaluate(BOTH, discount=0)):
        for level in (0.95, 0.999):
            assert_allclose(result.conf_int(level)[0], interval(*wald(logs, **options), level), rtol=2e-3)
        below, above = np.abs(result.conf_int()[0] - result.value[0])
        assert (above / below) ** sign > 1.1


def test_so_do_those_with_no_instrument():
    logs = spending()
    result = iv.fit(logs, **ROLES, instrument="nudge").naive().evaluate(BOTH, discount=0)
    assert_allclose(result.conf_int()[0], interval(*wald(logs, instrument="action")), rtol=1e-3)


@pytest.mark.parametrize("shift", [0, -14, -3])
def test_the_p_value_is_where_the_interval_reaches_zero(shift):
    result = evaluated(spending().eval(f"reward = reward + {shift}"))
    for row, p_value in enumerate(result.p_value):
        assert np.abs(result.conf_int(1 - p_value)[row]).min() < 1e-6


def test_tame_noise_in_fifty_even_clusters_moves_them_by_under_two_percent():
    logs = (
        spending(seed).assign(site=np.arange(2000) % 50).eval("reward = action + hidden")
        for seed in range(30)
    )
    results = (evaluated(rows, cluster="site") for rows in logs)
    assert 1 < np.mean([np.diff(x.conf_int())[:, 0] / (2 * 2.0096 * x.std_error) for x in results]) < 1.02


def test_a_band_holds_each_rows_own_interval():
    result = evaluated(spending())
    assert ((result.conf_int(simultaneous=True) - result.conf_int()) * [-1, 1] > 0).all()


@pytest.mark.parametrize("events", [1, 40])
def test_an_event_that_was_never_seen_has_the_poisson_bound(events):
    action = np.arange(4000) % 2
    logs = {"nudge": action, "action": action, "reward": 1.0 * (np.arange(4000) < 2 * events) * (1 - action)}
    result = evaluated(logs)
    assert result.conf_int()[0] == pytest.approx([0, -np.log(0.025) / 2000])
    gain = result.contrast("on", "off")
    assert gain.conf_int()[0, 1] >= gain.value[0] + 3.68 / 2000
    assert (gain.p_value[0] > 0.4) == (len(result.best()) == 2) == (events == 1)


def test_a_value_allows_for_an_ending_that_was_never_seen():
    logs = spending().assign(reward=1.0, state=0, done=False)
    fit = iv.fit(logs, **ROLES, instrument="nudge", state="state", next_state="state", terminal="done")
    low, high = fit.evaluate(BOTH, discount=0.999, start=0).conf_int()[0]
    assert low < 1 / (1 - 0.999 * (1 - 3.69 / 2000)) and high == pytest.approx(1000)


def test_dummies_for_pairs_of_rows_hide_half_the_noise():
    rng, size = np.random.default_rng(0), 600
    tax, hidden = rng.normal(size=(2, size))
    logs = {"tax": tax, "action": tax + hidden, "reward": -tax, "shop": np.arange(size) // 2}
    written = iv.fit_formula(logs, **ROLES, features="action + C(shop)", instrument="tax + C(shop)")
    absorbed = iv.fit_formula(logs, **ROLES, features="action", instrument="tax", absorb="shop")
    for fit in (written, absorbed):
        width = np.ptp(fit.evaluate(BOTH, discount=0).contrast("on", "off").conf_int())
        assert width == pytest.approx(2 * 1.96 * np.sqrt(2 / size), rel=0.2)


@pytest.mark.slow
def test_lognormal_rewards_and_a_large_site_cover():
    site, covered = np.repeat(np.arange(100), [1600] + [30] * 99), []
    for seed in range(400):
        shocks = np.random.default_rng([seed, 1]).normal(size=100)[site]
        uneven = spending(seed, len(site)).assign(site=site, reward=lambda x: x.action + x.hidden + shocks)  # noqa: B023
        results = evaluated(spending(seed)), evaluated(uneven, cluster="site")
        covered.append(
            [
                x.conf_int()[0, 0] < truth < x.conf_int()[0, 1]
                for x, truth in zip(results, (np.e**2, 1), strict=True)
            ]
        )
    assert (np.mean(covered, axis=0) > 0.91).all() and (np.mean(covered, axis=0) < 0.99).all()
