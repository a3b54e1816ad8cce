"""The bootstrap of evaluations, against resampling in NumPy and against the analytic covariance."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import ivope_jax as iv
from ivope_jax.runtime import replicates

WORLD = iv.simulate.tabular(ending=0.1, shock=1.0)
SETTING = {"discount": 0.9, "start": WORLD.start}
BANDIT = iv.simulate.bandit(num_actions=2, shock=1.0)
ARMS = {"on": 1, "off": 0}


@pytest.fixture(scope="module")
def fit():
    return iv.fit(WORLD.sample(20_000), **WORLD.columns)


@pytest.fixture(scope="module")
def result(fit):
    return fit.evaluate(WORLD.policies, **SETTING)


def assert_follows_the_normal_law(result):
    draws = result.bootstrap(2000).draws
    assert draws.shape == (2000, len(result.names))
    assert (np.abs(draws.mean(axis=0) - result.value) < 0.12 * result.std_error).all()
    np.testing.assert_allclose(draws.std(axis=0), result.std_error, rtol=0.05)
    return draws


def test_draws_have_the_analytic_covariance(result):
    correlation = result.cov() / np.outer(result.std_error, result.std_error)
    np.testing.assert_allclose(np.corrcoef(assert_follows_the_normal_law(result).T), correlation, atol=0.06)


@pytest.mark.slow
def test_a_horizon_with_kept_censored_rows_and_direct_transitions():
    logs = WORLD.episodes(3000, 4)
    columns = WORLD.columns | {"next_state": None, "episode": "episode", "time": "time"}
    fit = iv.fit(logs, censored="keep", transitions="direct", cluster=False, **columns)
    assert_follows_the_normal_law(fit.evaluate(WORLD.policies, horizon=3, **SETTING))


@pytest.mark.slow
def test_the_jackknife_stays_free_of_bias():
    world = iv.simulate.bandit(num_actions=2, num_levels=300, strength=0.3)
    result = iv.fit(world.sample(4000), method="jackknife", **world.columns).evaluate(ARMS, discount=0)
    assert_follows_the_normal_law(result)
    assert "perturbs the influence values" in str(result.bootstrap(2))


def test_summaries_of_the_draws(result):
    boot = result.bootstrap(200, seed=3)
    np.testing.assert_allclose(boot.std_error, boot.draws.std(axis=0, ddof=1))
    np.testing.assert_allclose(boot.conf_int(0.8), np.percentile(boot.draws, [10, 90], axis=0).T)
    assert boot.failed.tolist() == [0, 0, 0] and list(boot.names) == list(result.names)
    assert "refits both stages" in str(boot) and "random" in boot._repr_html_()
    figure = Figure()
    assert boot.plot(figure.subplots()).has_data()


def test_rows_of_one_fit_share_their_replicates(result):
    draws = result.bootstrap(50).draws
    contrasts = result.contrast(["first", "random"], "last").bootstrap(50).draws
    np.testing.assert_allclose(contrasts, draws[:, [0, 2]] - draws[:, [1]], atol=1e-12)
    np.testing.assert_allclose(result.state_values("last").bootstrap(50).draws @ WORLD.start, draws[:, 1])


def test_draws_depend_on_the_seed_and_not_on_batches(fit, monkeypatch):
    policies = np.random.default_rng(0).dirichlet(np.ones(2), (7, 4))
    result = fit.evaluate(policies, **SETTING)
    draws = result.bootstrap(70, seed=5).draws
    assert not np.isin(result.bootstrap(70, seed=6).draws, draws).any()
    monkeypatch.setattr(replicates, "_replicates_at_once", lambda engine, entries: 3)
    monkeypatch.setattr(replicates, "PASS_ENTRIES", 64)
    np.testing.assert_allclose(result.bootstrap(10, seed=5).draws, draws[:10], rtol=1e-10)


def arms(logs, **options):
    return iv.fit(logs, cluster="episode", **BANDIT.columns, **options).evaluate(ARMS, discount=0)


def test_clusters_are_resampled_whole():
    logs = BANDIT.episodes(40, 25)
    weights = np.random.default_rng(0).multinomial(40, np.full(40, 1 / 40), 16_000)[:, logs["episode"]]
    nudges, actions = np.eye(2)[logs["nudge"]], np.eye(2)[1 - logs["action"]]
    moments = (weights @ (nudges[:, :, None] * actions[:, None]).reshape(-1, 4)).reshape(-1, 2, 2)
    expected = np.linalg.solve(moments, ((weights * logs["reward"]) @ nudges)[:, :, None])[:, :, 0]

    boot = arms(logs).bootstrap(16_000)
    np.testing.assert_allclose(boot.std_error, expected.std(axis=0), rtol=0.05)
    np.testing.assert_allclose(boot.conf_int(), np.percentile(expected, [2.5, 97.5], axis=0).T, atol=0.025)
    assert "40 whole clusters" in str(boot)


def test_failed_replicates_are_counted_shown_and_warned_about():
    logs = BANDIT.episodes(40, 25)
    logs["action"] = np.where(logs["episode"] == 0, logs["nudge"], 0)
    with pytest.warns(iv.IVOPEWarning) as caught:
        boot = arms(logs, method="two_stage").bootstrap(2000)
    assert boot.failed[1] == 0 and boot.failed[0] == np.isnan(boot.draws[:, 0]).sum()
    assert boot.failed[0] / 2000 == pytest.approx((39 / 40) ** 40, abs=0.03)
    assert f"'on': no value in up to {boot.failed[0]} of 2,000" in str(caught[-1].message)
    assert str(boot.failed[0]) in str(boot) and np.isfinite(boot.conf_int()).all()


def test_with_few_clusters_a_mean_gets_the_t_interval():
    means = np.random.default_rng(0).normal(size=12)
    logs = {"site": np.arange(12).repeat(20), "action": np.zeros(240, int), "reward": means.repeat(20)}
    fit = iv.fit(logs, action="action", instrument="action", reward="reward", cluster="site")
    found = fit.evaluate({"only": 0}, discount=0).bootstrap(20_000).conf_int()
    expected = stats.t.interval(0.95, 11, means.mean(), stats.sem(means))
    assert np.ptp(found) == pytest.approx(np.ptp(expected), rel=0.03)


def test_an_arm_with_no_event_gets_room_for_some():
    action = np.arange(400) % 2
    logs = {"action": action, "reward": 1.0 * (np.arange(400) % 20 == 1)}
    result = iv.fit(logs, action="action", instrument="action", reward="reward").evaluate(
        {"off": 0}, discount=0
    )
    exact = stats.binomtest(0, 200).proportion_ci().high
    assert result.bootstrap(100).conf_int()[0, 1] == pytest.approx(exact, rel=0.02)


def test_a_row_without_a_value_has_no_draws():
    logs = BANDIT.episodes(40, 25)
    fit = iv.fit(logs | {"action": 0 * logs["action"]}, cluster="episode", actions=[0, 1], **BANDIT.columns)
    with pytest.warns(iv.IVOPEWarning, match="do not determine"):
        boot = fit.evaluate(ARMS, discount=0, unidentified="nan").bootstrap(10)
    assert boot.failed.tolist() == [10, 0]
    assert np.isnan(boot.std_error).tolist() == np.isnan(boot.conf_int()[:, 0]).tolist() == [True, False]


@pytest.mark.parametrize(
    "options", [{"replicates": 1}, {"replicates": 2.5}, {"replicates": 10**9}, {"seed": -1}, {"seed": None}]
)
def test_bad_arguments_are_refused(result, options):
    with pytest.raises(iv.InputError, match=next(iter(options))):
        result.bootstrap(**options)


@pytest.mark.slow
@pytest.mark.usefixtures("two_stages")
def test_formula_fits_with_an_effect_for_each_cluster():
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(30), 30)
    nudge, hidden = rng.normal(size=(2, 900))
    action = nudge + hidden / 2
    reward = rng.normal(1, 0.3, 30)[unit] * action + unit + hidden
    logs = {"unit": unit, "nudge": nudge, "action": action, "reward": reward}
    formulas = {"features": "action + C(unit)", "instrument": "nudge + C(unit)"}
    fit = iv.fit_formula(logs, action="action", reward="reward", cluster="unit", **formulas)
    effect = fit.evaluate({"one": 1.0, "none": 0.0}, discount=0).contrast("one", "none")

    centred = (nudge - np.bincount(unit, nudge)[unit] / 30).reshape(30, 30)
    moments = (centred * np.stack([reward, action]).reshape(2, 30, 30)).sum(axis=2)
    resampled = moments[:, rng.integers(30, size=(20_000, 30))].sum(axis=2)
    boot = effect.bootstrap(600)
    assert not boot.failed.any()
    assert boot.std_error[0] == pytest.approx(np.std(resampled[0] / resampled[1]), rel=0.08)
    worst = np.abs(centred).sum() / moments[1].sum()
    assert effect.sensitivity(1).bias_per_delta[0] == pytest.approx(worst)
