"""`iv.randomized`, against its basis written out in pandas."""

import numpy as np
import pandas as pd
import pytest
from by_hand import markov_basis, push_table
from numpy.testing import assert_allclose
from real_data import reference_data

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.push()
LOGS = pd.DataFrame(WORLD.episodes(1500, 5, seed=1))
PAIRS = np.eye(12)[6 * (LOGS.tier == "plus") + 2 * LOGS.habit + LOGS.use]


def centred(logs=LOGS, column="push", **options):
    fit = iv.fit(logs, **WORLD.columns | {"instrument": iv.randomized(column, **options)})
    return fit._problem.history.nudges.centred


def projected(basis, columns):
    return basis @ np.linalg.lstsq(basis, columns, rcond=None)[0]


def basis_by_hand(logs):
    table, states = push_table(logs)
    return markov_basis(table, states, pd.get_dummies(logs.tier).to_numpy(float))


@pytest.mark.slow
def test_the_basis_lags_across_neither_episodes_nor_missing_steps():
    """Rows that lack a reward still lend their nudges to later ones."""
    logs = LOGS.assign(spend=LOGS.spend.mask(LOGS.index % 23 == 0))[LOGS.index % 17 != 0]
    used, pairs = logs.spend.notna().to_numpy(), PAIRS[logs.index]
    explained = projected(basis_by_hand(logs)[used], pairs[used])
    expected = np.linalg.solve(explained.T @ pairs[used], explained.T @ logs.spend[used])
    fit = iv.fit(logs.sample(frac=1, random_state=0), **WORLD.columns, missing="drop")
    assert_allclose(fit.coefficients().value, expected, rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["finite", "formula"])
def test_the_last_week_of_a_panel_counts_for_rewards_and_not_for_transitions(kind):
    basis, moved = basis_by_hand(LOGS), (LOGS.week < 4).to_numpy()
    later = np.roll(PAIRS.reshape(-1, 6, 2).sum(axis=2), -1, axis=0) * ~LOGS.churn.to_numpy()[:, None]
    rewards = np.linalg.lstsq(projected(basis, PAIRS), LOGS.spend, rcond=None)[0]
    moves = np.linalg.lstsq(projected(basis[moved], PAIRS[moved]), later[moved], rcond=None)[0]
    first = PAIRS[LOGS.week == 0].reshape(-1, 6, 2).sum(axis=2).mean(axis=0)
    expected = first @ np.linalg.solve(np.eye(6) - 0.9 * moves[1::2], rewards[1::2])

    roles = WORLD.columns | {"instrument": iv.randomized("push", probability="push_chance", markov=True)}
    if kind == "finite":
        fit = iv.fit(LOGS, **roles)
    else:
        del roles["state"]
        fit = iv.fit_formula(LOGS, features="C(tier) * C(habit) * C(use)", **roles)
    assert_allclose(fit.evaluate({"all": 1}, discount=0.9, start=iv.FIRST_STATES).value, expected, rtol=1e-7)


def test_chances_that_are_not_given_are_the_logged_shares():
    for given, groups in [(None, ["tier", "habit", "week"]), ("week", "week")]:
        assert_allclose(centred(given=given)[:, 0], LOGS.push - LOGS.groupby(groups).push.transform("mean"))


def test_a_nudge_with_several_levels():
    channel = np.random.default_rng(0).choice(["mail", "none", "text"], len(LOGS), p=[0.2, 0.5, 0.3])
    found = centred(LOGS.assign(channel=channel, c=0.3), "channel", probability={"mail": 0.2, "text": "c"})
    assert_allclose(found, np.column_stack([(channel == "mail") - 0.2, (channel == "text") - 0.3]))


def test_a_nudge_with_a_chance_for_each_of_many_levels_is_not_continuous():
    found = centred(LOGS.assign(push=LOGS.user % 25), probability=dict.fromkeys(range(1, 25), 0.04))
    assert_allclose(found, np.eye(25)[LOGS.user % 25, 1:] - 0.04)


def test_a_row_that_was_not_randomised_adds_nothing():
    forced = LOGS.user % 3 == 0
    found = centred(LOGS.assign(chance=LOGS.push_chance.mask(forced, LOGS.push)), probability="chance")
    assert_allclose(found[:, 0], (LOGS.push - LOGS.push_chance).mask(forced, 0))


def test_a_one_shot_experiment_whose_nudge_is_the_action():
    logs = LOGS.assign(arm=LOGS.push)
    fit = iv.fit(
        logs, state="habit", action="arm", reward="spend", instrument=iv.randomized("arm", probability=0.5)
    )
    assert_allclose(fit.coefficients().value, logs.groupby(["habit", "arm"]).spend.mean())


def test_a_continuous_nudge_whose_mean_follows_the_calendar():
    rng, shops = np.random.default_rng(0), 3000
    week, quality = np.tile(np.arange(4), shops), np.repeat(rng.normal(size=shops), 4)
    coupon = week + rng.normal(size=len(week))
    price = quality - coupon
    logs = {"shop": np.repeat(np.arange(shops), 4), "week": week, "coupon": coupon, "price": price}
    logs["sales"] = quality + week - 2 * price + rng.normal(size=len(week))
    roles = {"features": "price", "action": "price", "reward": "sales", "cluster": "shop"}
    slope = iv.fit_formula(logs, instrument=iv.randomized("coupon", given="week"), **roles).coefficients()
    surprise = coupon - pd.Series(coupon).groupby(week).transform("mean")
    variance = (surprise**2).groupby(week).transform("mean")
    surprise /= shops * variance + 10 * variance.mean()
    assert_allclose(slope.value[1], surprise @ logs["sales"] / (surprise @ price))
    assert abs(slope.value[1] + 2) < 2.5 * slope.std_error[1] < 0.1


@pytest.mark.slow
def test_the_bootstrap_and_learning_on_the_push_experiment():
    fit, setting = iv.fit(LOGS, **WORLD.columns), {"discount": 0.9, "start": iv.FIRST_STATES}
    result = fit.evaluate({"all": 1}, **setting)
    assert abs(result.value - WORLD.value(1, **setting)) < 2.5 * result.std_error
    assert_allclose(result.bootstrap(64).std_error, result.std_error, rtol=0.25)
    assert fit.optimize(**setting, cost={1: 12}, pessimism=0, steps=6).policy[..., 1].mean() < 0.2


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: iv.randomized("push", probability=1.2), "probability"),
        (lambda: iv.randomized("push", probability=0.5, given="week"), "not both"),
        (lambda: centred(LOGS.assign(percent=100 * LOGS.push_chance), probability="percent"), "divide perc"),
        (lambda: centred(column="habit", probability=0.5), "Map each level"),
        (lambda: centred(column="habit", probability={0: 0.8, 1: 0.4}), "sum to one"),
        (lambda: centred(given="push"), "No row of 'push' was randomised"),
        (lambda: centred(given=["user", "week"]), "most rows are alone"),
        (lambda: centred(LOGS.assign(push=(LOGS.user % 25).astype(str))), "25 levels.*Merge"),
        (
            lambda: iv.fit(LOGS, **WORLD.columns | {"instrument": ["tier", iv.randomized("push")]}),
            "the whole",
        ),
        (lambda: iv.fit([LOGS], **WORLD.columns), "one table.*Keep the columns 'tier', 'habit'.*concat"),
        (lambda: centred(LOGS[:0], probability=0.5), "no rows"),
        (
            lambda: centred(LOGS.assign(push=np.where(LOGS.index == 4, np.inf, LOGS.index)), given=[]),
            "infinite.*row 4",
        ),
        (lambda: centred(LOGS.assign(on=False), available="on"), "none as available"),
        (lambda: centred(available="habit"), "habit"),
        (lambda: iv.randomized("push", markov="yes"), "True or False"),
        (
            lambda: centred(LOGS.assign(habit=LOGS.user % 400 * 3 + LOGS.habit), probability=0.5),
            "limits are 4,096.*fewer labels",
        ),
        (lambda: iv.summarize(LOGS, **WORLD.columns), "no cell table"),
    ],
)
def test_what_cannot_work_is_refused(call, cause):
    with pytest.raises(iv.InputError, match=cause):
        call()


@pytest.mark.slow
def test_the_drink_less_trial():
    logs = reference_data("drinkless.csv")
    roles = {"state": "used_before_8pm", "action": "opened_evening", "episode": "user", "time": "day"}
    roles |= dict.fromkeys(["reward", "next_state"], "next_used_before_8pm") | {"missing": "drop"}

    def evaluate(instrument):
        fit = iv.fit(logs, **roles, instrument=instrument)
        return fit.evaluate({"open": 1, "never": 0}, discount=0.9, start=0)

    with pytest.warns(iv.IVOPEWarning, match=r"previous step predicts.*z = 5\.6.*iv\.randomized"):
        crossed = evaluate(["used_before_8pm", "notified"])
    assert_allclose(crossed.value, [4.11652067, 1.61853423], atol=1e-8)
    assert_allclose(crossed.contrast("open", "never").std_error, 1.28, atol=0.005)
