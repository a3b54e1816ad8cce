"""Today's policy, with the error of estimating it."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.analyses.logged_return import Returns

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.tabular(num_states=3, ending=0.1)
LOGS = pd.DataFrame(WORLD.episodes(300, 4))
EPISODES = {"action": "action", "reward": "reward", "terminal": "done", "episode": "episode", "time": "time"}
FORMULAS = {"features": "C(state) * C(action)", "instrument": "C(state) * C(nudge)"}
PAIRS, LEVELS = (np.eye(6)[2 * LOGS.state + LOGS[name]] for name in ("action", "nudge"))


def swap_in_state_one(rows):
    return np.where(rows["state"] == 1, 1 - rows["action"], rows["action"])


POLICIES = {"today": iv.as_logged(), "swapped": iv.as_logged(swap_in_state_one), "never": 0}


def covariance(values, units):
    """Differentiate in each unit's weight, by a complex step."""
    scores = np.array([values(1 + 1e-20j * (units == unit)).imag * 1e20 for unit in np.unique(units)])
    return scores.T @ scores


def state_values_by_hand(weight, horizon):
    counts = (weight @ PAIRS).reshape(3, 2)
    today = counts / counts.sum(axis=1, keepdims=True)
    outcomes = np.column_stack([LOGS.reward, np.eye(4)[LOGS.next_state, :3]])
    model = np.linalg.solve(LEVELS.T * weight @ PAIRS, LEVELS.T * weight @ outcomes).reshape(3, 2, 4)
    values = []
    for policy in (today, np.array([today[0], today[1, ::-1], today[2]]), np.eye(2)[[0, 0, 0]]):
        chain = np.einsum("sa,sat->st", policy, model)
        step = 0.8 * chain[:, 1:]
        unpaid = np.linalg.matrix_power(step, horizon) if horizon else 0
        values.append((np.eye(3) - unpaid) @ np.linalg.solve(np.eye(3) - step, chain[:, 0]))
    return np.array(values)


@pytest.mark.parametrize(("cluster", "horizon"), [("episode", 3), (None, None)])
@pytest.mark.slow
def test_finite_errors_match_the_derivative_in_each_units_weight(cluster, horizon):
    fit = iv.fit(LOGS, **WORLD.columns, cluster=cluster)
    result = fit.evaluate(POLICIES, discount=0.8, start=1, horizon=horizon)
    units, factor = (LOGS.episode.to_numpy(), 300 / 299) if cluster else (np.arange(len(LOGS)), 1)
    expected = factor * covariance(lambda weight: state_values_by_hand(weight, horizon).ravel(), units)

    assert_allclose(result.value, state_values_by_hand(np.ones(len(LOGS)), horizon)[:, 1])
    assert_allclose(result.cov(), expected[1::3, 1::3], rtol=1e-7)
    assert_allclose(result.std_error**2, np.diag(expected)[1::3], rtol=1e-7)
    assert_allclose(result.state_values("swapped").std_error ** 2, np.diag(expected)[3:6], rtol=1e-7)
    gain = result.contrast("never", "today")
    assert_allclose(gain.std_error**2, [-1, 0, 1] @ expected[1::3, 1::3] @ [-1, 0, 1], rtol=1e-7)
    assert_allclose(result.bootstrap(2000).std_error, result.std_error, rtol=0.06)


@pytest.mark.parametrize("kind", ["finite", "formula"])
def test_in_one_step_it_is_the_mean_reward(kind):
    roles = {"action": "action", "reward": "reward"}
    if kind == "finite":
        fit = iv.fit(LOGS, state="state", instrument=["state", "nudge"], **roles)
    else:
        fit = iv.fit_formula(LOGS, **FORMULAS, **roles)
    result = fit.evaluate({"today": iv.as_logged()}, discount=0)
    assert_allclose(result.value, LOGS.reward.mean())
    assert_allclose(result.std_error, LOGS.reward.sem(ddof=0))


@pytest.mark.slow
def test_a_formula_fit_reads_the_next_rows_action():
    following = LOGS.groupby("episode")[["state", "action"]].shift(-1)
    kept, first = (following.state.notna() | LOGS.done).to_numpy(), (LOGS.time == 0).to_numpy()

    def by_hand(weight):
        values = []
        for act in (lambda rows: rows["action"], swap_in_state_one, lambda rows: 0):
            later = np.eye(7)[(2 * following.state + act(following)).fillna(6).astype(int), :6]
            moments = LEVELS.T * (weight * kept)
            theta = np.linalg.solve(moments @ (PAIRS - 0.8 * later), moments @ LOGS.reward.to_numpy())
            values.append(np.average(theta[2 * LOGS.state + act(LOGS)], weights=weight * first))
        return np.array(values)

    fit = iv.fit_formula(LOGS, **FORMULAS, **EPISODES, censored="drop")
    result = fit.evaluate(POLICIES, discount=0.8, start=iv.FIRST_STATES)
    assert_allclose(result.value, by_hand(np.ones(len(LOGS))))
    assert_allclose(result.cov(), covariance(by_hand, LOGS.episode.to_numpy()) * 300 / 299, rtol=1e-7)

    with pytest.raises(iv.InputError, match="knows the action of logged rows only"):
        fit.evaluate(POLICIES, discount=0.8, start={"state": 1})
    for options, cause in [
        ({"censored": "drop", "cluster": False}, "leave out cluster=False"),
        ({"next_state": {"state": "next_state"}}, "leave out next_state="),
    ]:
        with pytest.raises(iv.InputError, match=cause):
            refit = iv.fit_formula(LOGS, **FORMULAS, **EPISODES, **options)
            refit.evaluate(POLICIES, discount=0.8, start=iv.FIRST_STATES)


def test_it_may_act_at_some_steps_only():
    fit = iv.fit(LOGS, **WORLD.columns, cluster="episode")
    today = pd.crosstab(LOGS.state, LOGS.action, normalize="index").to_numpy()
    policies = {"counted": iv.by_step([1, iv.as_logged(), 0]), "known": iv.by_step([1, today, 0])}
    gap = fit.evaluate(policies, discount=0.8, start=1, horizon=3).contrast("counted", "known")
    assert abs(gap.value) < 1e-12 < 1e-4 < gap.std_error


@pytest.mark.slow
def test_the_summary_sets_the_model_beside_the_observed_return():
    fit = iv.fit(LOGS, **WORLD.columns, episode="episode", time="time")
    text = str(fit.evaluate(POLICIES, discount=0.8, start=1, cost={1: 9}).summary())
    returns = (LOGS.reward * 0.8**LOGS.time).groupby(LOGS.episode).sum()
    model = fit.evaluate(POLICIES, discount=0.8, start=iv.FIRST_STATES, horizon=4)
    shown = {line.split()[0]: line.split()[1:] for line in text.splitlines() if line}
    assert "first 4 steps, before costs" in text
    assert_allclose(np.array(shown["observed"], float), [returns.mean(), returns.sem()], atol=1e-3)
    assert_allclose(np.array(shown["model"], float), [model.value[0], model.std_error[0]], atol=1e-3)


def test_the_observed_return_allows_for_episodes_that_are_lost():
    """A fifth end at each step, and each step loses 15% of the others. Rewards have mean one."""
    rng, found = np.random.default_rng(0), []
    for _ in range(200):
        ends, lost = rng.random((2, 300, 4)) < np.array([0.2, 0.15])[:, None, None]
        episode, time = np.nonzero(np.cumsum(ends | lost, axis=1) == (ends | lost))
        logs = {"episode": episode, "time": time, "done": ends[episode, time], "state": 0 * time}
        logs |= {"action": time % 2, "reward": rng.normal(1, 0.5, len(time))}
        fit = iv.fit(logs, **EPISODES, state="state", instrument="action", censored="keep")
        found.append(astuple(Returns.of(fit._problem.history, 0.9)))
    means, errors, horizons = np.transpose(found)
    assert (horizons == 4).all()
    assert abs(means.mean() - (0.72 ** np.arange(4)).sum()) < 3 * means.std() / np.sqrt(200)
    assert_allclose(errors.mean(), means.std(), rtol=0.12)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows["action"] + 1, "changes a logged action to 2"),
        (lambda rows: rows["price"], "keys are 'state'"),
        (lambda rows: [0, 1], "one value for each"),
        (lambda rows: {0: 0.5, 1: 0.2 * rows["action"]}, "sum to"),
    ],
)
def test_a_faulty_change_is_named(change, cause):
    with pytest.raises(iv.InputError, match=cause):
        iv.fit(LOGS, **WORLD.columns).evaluate({"new": iv.as_logged(change)}, discount=0)
