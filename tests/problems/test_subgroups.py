"""`start={"tier": 1}` means the logged first states of that subgroup, with their sampling error."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.problems.finite import finite_problem

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

STATE, DISCOUNT, HIGH_AT_FIRST = ["tier", "level"], 0.5, np.array([0.7, 0.3])
ROLES = {"state": STATE, "action": "action", "instrument": [*STATE, "nudge"], "reward": "reward"}
PANEL = ROLES | {"episode": "user", "time": "step", "terminal": "done"}


def draw(users, seed):
    """The tier is fixed. The level is kept with chance 0.8, pays 10, and is high at first more in tier 0."""
    rng, steps = np.random.default_rng(seed), []
    user, tier = np.arange(users), rng.integers(2, size=users)
    level = 1 * (rng.random(users) < HIGH_AT_FIRST[tier])
    while len(user):
        nudge, noise = rng.integers(2, size=len(user)), rng.normal(size=len(user))
        action, done = 1 * (3 * nudge - 1.5 + noise > 0), rng.random(len(user)) < 0.5
        reward = 10 * level + action * (2 * level - 1) + noise
        row = {"user": user, "step": len(steps), "tier": tier, "level": level, "nudge": nudge}
        steps.append(pd.DataFrame(row | {"action": action, "reward": reward, "done": done}))
        user, tier, level = user[~done], tier[~done], (level ^ (rng.random(len(user)) < 0.2))[~done]
    return pd.concat(steps).sort_values(["user", "step"], ignore_index=True)


LOGS = draw(300, seed=0)


@pytest.fixture(scope="module")
def fit():
    return iv.fit(LOGS, **PANEL)


def by_hand(weight, action, counted):
    """Return the value of an action from the counted rows, with weights on all the rows."""
    state, logged, nudge = (LOGS[STATE].to_numpy() @ [2, 1], LOGS.action.to_numpy(), LOGS.nudge.to_numpy())
    following = np.where(LOGS.done, 4, np.roll(state, -1))
    regressors = np.eye(8)[2 * state + logged] - DISCOUNT * np.eye(10)[2 * following + action][:, :8]
    dummies = np.eye(8)[2 * state + nudge].T * weight
    theta = np.linalg.solve(dummies @ regressors, dummies @ LOGS.reward.to_numpy())
    return np.average(theta[2 * state + action], weights=weight * counted.to_numpy())


@pytest.mark.slow
@pytest.mark.parametrize("subgroup", [{"tier": 1}, {"level": np.int64(0)}, {"level": 1.0, "tier": True}])
def test_errors_match_the_derivative_in_each_users_weight(fit, subgroup):
    counted = (LOGS[list(subgroup)] == pd.Series(subgroup)).all(axis=1) & (LOGS.step == 0)
    steps = (1 + 1e-20j * (LOGS.user.to_numpy() == user) for user in range(300))
    moved = np.array([[by_hand(step, action, counted) for action in (0, 1)] for step in steps])
    result = fit.evaluate({"0": 0, "1": 1}, discount=DISCOUNT, start=subgroup)
    assert_allclose(result.value, moved[0].real)
    scores = moved.imag * 1e20 * np.sqrt(300 / 299)
    assert_allclose(result.std_error, np.linalg.norm(scores, axis=0))
    assert_allclose(result.contrast("1", "0").std_error, np.linalg.norm(np.diff(scores)))


def test_without_episodes_it_is_all_the_subgroups_rows():
    both, alone = (
        iv.fit(logs, **ROLES).evaluate({"1": 1}, discount=0, start=start)
        for logs, start in ((LOGS, pd.Series({"tier": 1})), (LOGS[LOGS.tier == 1], iv.LOGGED_STATES))
    )
    assert_allclose([both.value, both.std_error], [alone.value, alone.std_error])
    assert "Start: the states of all logged rows, where tier = 1" in both.summary()


@pytest.mark.slow
def test_every_analysis_includes_its_error(fit):
    shares = LOGS.query("tier == 1 and step == 0").value_counts(STATE, normalize=True)
    result, known = (
        fit.evaluate({"0": 0, "1": 1}, discount=DISCOUNT, start=start) for start in ({"tier": 1}, shares)
    )
    for counted, fixed in ((result, known), (result.contrast("1", "0"), known.contrast("1", "0"))):
        assert_allclose(counted.value, fixed.value)
        assert "Start: the states in which the logged episodes begin, where tier = 1" in counted.summary()
    assert (result.std_error > 1.5 * known.std_error).all()
    assert_allclose(result.bootstrap(1000).std_error, result.std_error, rtol=0.1)
    assert_allclose(np.diff(result.robust_set()["1"].intervals), np.diff(result.conf_int())[1:], rtol=0.1)
    learned, expected = (fit.optimize(discount=DISCOUNT, start=start) for start in ({"tier": 1}, shares))
    assert_allclose(learned.curve, expected.curve)
    assert "where tier = 1" in learned.summary()


def test_a_key_that_is_a_state_stays_a_state():
    logs = LOGS.assign(tier=np.where(LOGS.tier, "tier", "other"))
    fit = iv.fit(logs, **ROLES | {"state": "tier", "instrument": ["tier", "nudge"]})
    first, second = (fit.evaluate({"1": 1}, discount=0, start=start).value for start in ({"tier": 1}, "tier"))
    assert first == second


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ({"tier": "1"}, "tier = '1', which no logged row has"),
        ({"tier": [0, 1]}, "one value in each column"),
        ({"tier": {0, 1}}, "one value in each column"),
        ({"tier": 1, "nudge": 0}, "unknown state 'nudge'.*state column: 'tier', 'level'"),
        ({"tier": 1, (0, 0): 1}, "unknown state 'tier'"),
    ],
)
def test_mistakes_get_a_message(fit, start, message):
    with pytest.raises(iv.InputError, match=message):
        fit.evaluate({"1": 1}, discount=DISCOUNT, start=start)


def test_a_subgroup_needs_first_rows_and_names(fit):
    late = iv.fit(LOGS.assign(level=LOGS.level * (LOGS.step > 0)), **PANEL)
    with pytest.raises(iv.InputError, match="no logged episode begins so"):
        late.optimize(discount=DISCOUNT, start={"level": 1})
    unnamed = iv.Fit(
        finite_problem(
            replace(fit._problem.logs, named=False), fit._problem.features, fit._problem.method, 0, None
        )
    )
    with pytest.raises(iv.InputError, match="does not record its columns' names"):
        unnamed.evaluate({"1": 1}, discount=DISCOUNT, start={"tier": 1})


@pytest.mark.slow
def test_in_the_markov_model_only_a_fixed_column_picks_out_people():
    world = iv.simulate.push()
    nudge = iv.randomized("push", probability="push_chance", markov=True)
    fit = iv.fit(world.episodes(600, 4), **world.columns | {"instrument": nudge})
    fixed, moving = (
        fit.evaluate({"1": 1}, discount=0, start=start).summary()
        for start in ({"tier": "plus"}, {"habit": 2})
    )
    assert "average" not in fixed
    assert "Start: an average person, placed in" in moving and "an average logged person" in moving


@pytest.mark.slow
def test_intervals_cover_with_the_starts_error():
    moves = 0.5 * DISCOUNT * np.array([[0.8, 0.2], [0.2, 0.8]])
    truth = [1 - HIGH_AT_FIRST[1], HIGH_AT_FIRST[1]] @ np.linalg.solve(np.eye(2) - moves, [-1, 11])
    fits = (iv.fit(draw(300, seed), **PANEL) for seed in range(250))
    results = (fit.evaluate({"1": 1}, discount=DISCOUNT, start={"tier": 1}) for fit in fits)
    z = np.array([(result.value - truth) / result.std_error for result in results])
    assert 0.92 < np.mean(abs(z) < 1.97) < 0.98 and z.std() == pytest.approx(1, abs=0.1)
