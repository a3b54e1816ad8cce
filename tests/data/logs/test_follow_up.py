"""With `censored="keep"`, lost next states must not make episodes seem to end early."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

ROLES = {"action": "action", "reward": "reward", "terminal": "end", "episode": "user", "time": "week"}
ROLES |= {"censored": "keep", "instrument": iv.randomized("action", probability=0.5)}
# The reward is one, and a fifth of the users leave each week.
TRUTH = 1 / (1 - 0.9 * 0.8)


def panel(rng, users, vanishing=(0, 0), latest_entry=0):
    """Eight calendar weeks. Users vanish without a mark, at a rate for each tier."""
    tier, entry = rng.integers(2, size=users), rng.integers(latest_entry + 1, size=users)
    ends = rng.random((users, 8)) < 0.2
    stops = ends | (rng.random((users, 8)) < np.array(vanishing)[tier, None])
    user, step = np.nonzero(np.cumsum(stops, axis=1) == stops)
    logs = {"user": user, "week": entry[user] + step, "tier": tier[user], "end": ends[user, step]}
    logs |= {"action": rng.integers(2, size=len(user)), "reward": rng.normal(1, 0.1, len(user))}
    return pd.DataFrame(logs).query("week < 8")


def stamped(rng, logs):
    return logs.assign(week=pd.to_datetime(7 * logs.week + rng.random(len(logs)), unit="D"))


def by_tier(logs):
    return iv.fit(logs, state="tier", **ROLES).evaluate({"act": 1}, discount=0.9, start=0).state_values("act")


@pytest.mark.slow
def test_intervals_cover_when_loss_differs_by_state():
    results = [by_tier(panel(np.random.default_rng(seed), 1500, (0.03, 0.3))) for seed in range(60)]
    errors = np.array([(result.value - TRUTH) / result.std_error for result in results])
    assert (abs(errors.mean(axis=0)) < 0.35).all()
    assert_allclose(errors.std(), 1, rtol=0.15)


@pytest.mark.slow
def test_a_formula_fit_weighs_the_rows_as_a_finite_one_does():
    logs = panel(np.random.default_rng(0), 1500, (0.03, 0.3))
    fit = iv.fit_formula(logs, features="C(tier) * C(action)", **ROLES)
    result, finite = fit.evaluate({"act": 1}, discount=0.9, start={"tier": 1}), by_tier(logs)
    assert_allclose([result.value[0], result.std_error[0]], [finite.value[1], finite.std_error[1]], rtol=1e-6)


@pytest.mark.slow
def test_timestamps_show_where_staggered_logs_stop_as_weeks_do():
    rng = np.random.default_rng(0)
    logs = panel(rng, 3000, latest_entry=7)
    result = by_tier(logs)
    assert (abs(result.value - TRUTH) < 2.5 * result.std_error).all()
    assert_allclose(by_tier(stamped(rng, logs)).value, result.value, rtol=1e-9)


def test_heavy_loss_is_seen_among_timestamps():
    rng = np.random.default_rng(0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        iv.fit(stamped(rng, panel(rng, 1500, (0.4, 0.4))), state="tier", **ROLES)
    assert any("make up for the next states" in str(each.message) for each in caught)


@pytest.mark.slow
def test_a_pair_of_which_only_endings_were_seen_has_no_value():
    logs = panel(np.random.default_rng(0), 1500)
    acted = (logs.action * logs.tier).groupby(logs.user).shift(fill_value=0).groupby(logs.user).cumsum() > 0
    fit = iv.fit(logs[~acted], state="tier", **ROLES)
    with pytest.raises(iv.NotIdentifiedError):
        fit.evaluate({"act": 1}, discount=0.9, start=1)


WORLD = iv.simulate.tabular(num_states=3, num_actions=2, num_levels=3, ending=0.1)
EPISODES = pd.DataFrame(WORLD.episodes(400, 4, seed=0))
# Next states are lost where the logs stop, and now and then in one state.
LOST = (EPISODES.time == 3) | ((EPISODES.state == 0) & (EPISODES.index % 4 == 0))
STATED = EPISODES.assign(next_state=EPISODES.next_state.mask(LOST | EPISODES.done))
KEPT = {"action": "action", "reward": "reward", "terminal": "done", "censored": "keep"}
FINITE = KEPT | {"state": "state", "instrument": ["state", "nudge"]}
LINKED = {"episode": "episode", "time": "time"}


def numbers(fit, start=0):
    result = fit.evaluate({"one": 1}, discount=0.9, start=start)
    return np.r_[result.value, result.std_error]


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, False])
@pytest.mark.parametrize("stated", [False, True])
def test_every_way_in_gives_one_estimate(stated, cluster):
    logs = STATED if stated else EPISODES[~LOST.shift(fill_value=False) | (EPISODES.time == 0)]
    options = LINKED | {"cluster": cluster}
    roles = FINITE | options | {"next_state": "next_state" if stated else None}
    expected = numbers(iv.fit(logs, **roles))
    assert_allclose(numbers(iv.fit_cells(iv.summarize(logs, **roles))), expected, rtol=1e-9)
    options |= {"next_state": {"state": "next_state"} if stated else None}
    saturated = iv.fit_formula(
        logs, features="C(state) * C(action)", instrument="C(state) * C(nudge)", **KEPT, **options
    )
    assert_allclose(numbers(saturated, {"state": 0}), expected, rtol=1e-7)
    if stated:
        assert_allclose(numbers(iv.fit(iter([logs[::2], logs[1::2]]), **roles)), expected, rtol=1e-9)


@pytest.mark.slow
def test_the_jackknife_leaves_out_a_row_with_all_its_weight():
    roles, going = FINITE | {"next_state": "next_state", "method": "jackknife"}, ~STATED.done
    share = STATED.next_state.notna()[going].groupby([STATED.state, STATED.action]).transform("mean")
    weight = (STATED.next_state.notna() / share).where(going, 1)
    # With rewards of one, a value rests on the transitions alone.
    kept, weighted = STATED.assign(reward=1.0), STATED.assign(reward=1.0, weight=weight).query("weight > 0")
    assert_allclose(
        numbers(iv.fit(kept, **roles))[0], numbers(iv.fit(weighted, **roles, weight="weight"))[0], rtol=1e-9
    )


@pytest.mark.slow
def test_a_pair_whose_rows_are_all_censored_is_named():
    logs = STATED.assign(next_state=STATED.next_state.mask((STATED.state == 1) & (STATED.action == 1)))
    with pytest.raises(iv.NotIdentifiedError, match=r"\(1, 1\) are censored"):
        numbers(iv.fit(logs, **FINITE, next_state="next_state"))


def test_the_order_of_the_state_columns_does_not_matter_in_thin_logs():
    rng = np.random.default_rng(0)
    logs = panel(rng, 150, vanishing=(0.1, 0.3))
    logs = logs.assign(site=logs.user % 5, reward=logs.reward + logs.tier)
    values = [
        iv.fit(logs, state=state, **ROLES | {"instrument": [*state, "action"]})
        .evaluate({"act": 1}, discount=0.9, start=iv.FIRST_STATES)
        .value
        for state in (["tier", "site"], ["site", "tier"])
    ]
    assert_allclose(*values, rtol=1e-10)
