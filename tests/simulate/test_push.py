"""The push world's logs follow its stated law, and its values are those of running the policy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ivope_jax as iv

EVERYTHING = {
    "redraw": 0.2,
    "selective_churn": 0.1,
    "heterogeneity": 0.8,
    "trend": 0.3,
}


def assert_mean_is(samples, expected):
    assert abs(np.mean(samples) - expected) < 4 * stats.sem(samples)


def logged(users=40_000, weeks=8, **options):
    return pd.DataFrame(iv.simulate.push(**options).episodes(users, weeks, seed=1))


def returns(choose, weeks, discount, cost, redraw, selective_churn, heterogeneity, trend, users=200_000):
    """Run a policy on users as the manual describes them. Return their first states and their returns."""
    rng = np.random.default_rng(0)

    def coin(chance):
        return 1 * (rng.random(users) < chance)

    def own_habit():
        distance = np.searchsorted([0.75, 0.95], rng.random(users))
        return np.where(keen, 2 - distance, distance)

    plus = coin(0.4)
    keen = coin(0.4 + 0.2 * plus)
    habit = own_habit()
    first, total, present = 3 * plus + habit, np.zeros(users), np.ones(users)
    for week in range(weeks):
        keen = np.where(coin(redraw), coin(0.4 + 0.2 * plus), keen)
        use = choose(week, plus, habit)
        gain = (1 + 0.5 * plus) * (1 + heterogeneity * (2 * keen - 1)) - cost
        total += (
            present * discount**week * (2 + 2 * plus + 0.4 * habit + 8 * keen + gain * use + trend * week)
        )
        present *= 1 - coin(0.06 - 0.03 * plus + selective_churn * (1 - use))
        stride = np.searchsorted([0.3, 0.9], rng.random(users))
        habit = np.where(coin(0.3), own_habit(), np.clip(habit + (2 * use - 1) * stride, 0, 2))
    return first, total


def test_values_are_the_returns_of_running_the_policy():
    world = iv.simulate.push(**EVERYTHING)
    plan = iv.by_step([world.policies["until habitual"]] * 4 + [0, 1])
    setting = {"discount": 0.9, "horizon": 6, "cost": {1: 2.3}}
    first, total = returns(
        lambda week, plus, habit: 1 * (habit < 2) if week < 4 else week - 4, 6, 0.9, 2.3, **EVERYTHING
    )
    assert_mean_is(total, world.value(plan, start=iv.FIRST_STATES, **setting))
    for code, state in enumerate(world.states):
        assert_mean_is(total[first == code], world.value(plan, start=state, **setting))


@pytest.mark.parametrize("discount", [0.9, 1])
def test_no_horizon_is_the_limit_of_long_ones(discount):
    world = iv.simulate.push(**EVERYTHING)
    for policy in world.policies.values():
        long = world.value(policy, discount=discount, horizon=1500, cost={0: 1})
        assert world.value(policy, discount=discount, cost={0: 1}) == pytest.approx(long)


def test_logs_in_which_the_push_decides_have_the_value_of_the_push_rule():
    options = EVERYTHING | {"strength": 1}
    logs, world = logged(100_000, **options), iv.simulate.push(**options)
    chances = logs.groupby(["week", "tier", "habit"]).push_chance.first().to_numpy().reshape(8, 6)
    rule = iv.by_step(np.stack([1 - chances, chances], axis=-1))
    totals = np.bincount(logs.user, logs.spend * 0.9**logs.week)
    assert_mean_is(totals, world.value(rule, discount=0.9, horizon=8))


def test_the_logs_are_whole_episodes():
    logs = logged(2000)
    users = logs.groupby("user")
    assert list(logs) == ["user", "week", "tier", "habit", "push", "push_chance", "use", "spend", "churn"]
    assert (logs.week == users.cumcount()).all() and (users.tier.nunique() == 1).all()
    assert logs.churn.sum() == users.churn.last().sum() > 0
    assert (users.churn.last() | (users.size() == 8)).all()
    assert logs.spend.min() == 0 and stats.skew(logs.spend) > 1.5
    pd.testing.assert_frame_equal(logs, logged(2000))


def test_the_push_is_drawn_afresh_with_its_logged_chance_and_followed_as_stated():
    logs = logged(strength=0.4, rollout=0.5)
    surprise = logs.push - logs.push_chance
    for _, group in surprise.groupby(logs.push_chance):
        assert_mean_is(group, 0)
    assert_mean_is(surprise * logs.groupby("user").spend.shift(fill_value=0), 0)
    assert_mean_is(surprise * logs.use / (logs.push_chance * (1 - logs.push_chance)), 0.4)
    chances = logs.groupby(["week", "habit"]).push_chance.first()
    assert chances[7, 1] - chances[0, 1] == pytest.approx(0.5) and chances[0, 0] > chances[0, 2]


def test_by_default_churn_depends_on_the_tier_alone():
    for (tier, *_), churn in logged().groupby(["tier", "habit", "use"]).churn:
        assert_mean_is(churn, {"basic": 0.06, "plus": 0.03}[tier])


@pytest.mark.parametrize(("redraw", "lasts"), [(0, True), (1, False)])
def test_last_weeks_spend_foretells_this_weeks_only_if_the_type_lasts(redraw, lasts):
    logs = logged(redraw=redraw)
    excess = logs.spend - logs.groupby(["tier", "habit", "push"]).spend.transform("mean")
    products = (excess * excess.groupby(logs.user).shift()).dropna()
    assert (abs(products.mean()) > 4 * stats.sem(products)) == lasts


def test_the_weekly_shock_is_shared_and_has_the_stated_size():
    world, calm = iv.simulate.push(weekly_shock=0.8), iv.simulate.push()
    shocks = []
    for seed in range(50):
        logs, base = world.episodes(50, 8, seed=seed), calm.episodes(50, 8, seed=seed)
        excess = pd.Series(logs["spend"] - base["spend"]).groupby(logs["week"])
        assert (excess.min() * excess.max() >= 0).all()
        shocks.extend(excess.mean())
    assert_mean_is(shocks, 0)
    assert np.std(shocks) == pytest.approx(0.8, rel=0.1)


def test_mistakes_are_refused():
    with pytest.raises(iv.InputError, match="redraw"):
        iv.simulate.push(redraw=2)
    for cost in ({"use": 1}, 2.3, {1: np.nan}):
        with pytest.raises(iv.InputError, match="cost"):
            iv.simulate.push().value(1, discount=0.9, cost=cost)
    with pytest.raises(iv.InputError, match="logged states"):
        iv.simulate.push().value(1, discount=0.9, start=iv.LOGGED_STATES)
