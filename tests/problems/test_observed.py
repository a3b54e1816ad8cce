"""Corrected observed returns, against their definition, exact values and real trials."""

import pickle
import warnings

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from by_hand import for_each, push_table, with_a_tail
from numpy.testing import assert_allclose
from real_data import reference_data

import ivope_jax as iv

WORLD = iv.simulate.push(strength=0.9)
LOGS = pd.DataFrame(WORLD.episodes(1000, 4, seed=0))
WEEKS = {"discount": 0.9, "horizon": 4, "start": iv.FIRST_STATES}
BOTH = {"all": 1, "none": 0}
USE = {"today": iv.as_logged()} | BOTH
PANEL = {"action": "a", "reward": "r", "episode": "who", "time": "t", "censored": "keep"}
COIN = iv.randomized("a", probability=0.5)
quiet = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")


def push(logs=LOGS, **changes):
    return iv.fit(logs, **WORLD.columns | changes)


def formula(logs=LOGS, features="C(tier) * C(habit) * use", **changes):
    roles = {name: role for name, role in (WORLD.columns | changes).items() if name != "state"}
    return iv.fit_formula(logs, features=features, **roles)


def numbers(result):
    return np.array([result.value, result.std_error])


def long(**columns):
    """Lay out (people, steps) arrays as a table."""
    who, t = np.indices(columns["r"].shape)
    return pd.DataFrame(
        {name: np.broadcast_to(x, who.shape).ravel() for name, x in (columns | {"who": who, "t": t}).items()}
    )


def assert_near(result, truth, widest):
    assert (np.abs(result.value - truth) < 3 * result.std_error).all() and (result.std_error < widest).all()


def test_values_and_their_covariance_follow_the_definition():
    logs = pd.DataFrame(WORLD.episodes(1000, 3, seed=1))
    rule = {(tier, habit): int(habit == 1) for tier, habit in WORLD.states}
    result = push(logs).evaluate(USE | {"rule": rule}, **WEEKS | {"horizon": 3}, cost={1: 2})
    values, scores = for_each(*push_table(logs), (None, 1, 0, logs.habit == 1), 0.9, 3, cost=2)
    assert_allclose(result.value, values, rtol=1e-7)
    assert_allclose(result.cov(), scores @ scores.T, rtol=1e-5)


@quiet
def test_so_do_those_with_a_tail():
    logs = pd.DataFrame(iv.simulate.continuous(strength=2).episodes(1000, 6, seed=0))
    roles = {"action": "action", "reward": "reward", "episode": "episode", "time": "time", "censored": "keep"}
    fit = iv.fit_formula(
        logs, features="state + action", instrument=iv.randomized("nudge", given=[]), **roles
    )
    rules = {"flat": 0.5, "rule": lambda rows: 0.3 * rows["state"]}
    result, (values, scores) = fit.evaluate(rules, discount=0.8, start=iv.FIRST_STATES), with_a_tail(logs)
    assert_allclose(result.value, values, rtol=1e-6)
    assert_allclose(result.cov(), scores @ scores.T, rtol=1e-5)
    assert f"{0.8**5:.0%} of the discounted steps, after step 5" in str(result)


@pytest.mark.parametrize("start", [iv.FIRST_STATES, {"tier": "plus"}, {"habit": 2}])
def test_the_logging_policy_earns_what_the_people_in_the_start_earned(start):
    first = LOGS[LOGS.week == 0].set_index("user")
    inside = (
        first.index
        if start is iv.FIRST_STATES
        else first.index[first[[*start]].eq([*start.values()]).all(axis=1)]
    )
    earned = (0.9**LOGS.week * (LOGS.spend - 2 * LOGS.use)).groupby(LOGS.user).sum()[inside]
    result = push().evaluate({0: iv.as_logged()}, **WEEKS | {"start": start}, cost={1: 2})
    assert_allclose(numbers(result).ravel(), [earned.mean(), earned.sem()], rtol=1e-10)
    assert "the logged people in the logged periods" in str(result) and "placed" not in str(result)


@quiet
@pytest.mark.parametrize("people", [1000, 120])
@pytest.mark.parametrize("horizon", [4, pytest.param(None, marks=pytest.mark.slow)])
def test_a_saturated_formula_is_the_finite_fit_however_thin_the_states(people, horizon):
    logs, setting = LOGS[LOGS.user < people], WEEKS | {"horizon": horizon, "cost": {1: 2}}
    policies = {"all": 1, "half": {0: 0.5, 1: 0.5}}
    plans = {
        "plan": iv.by_step([1, iv.as_logged(), 0, 1]),
        "flip": iv.as_logged(lambda rows: 1 - rows["use"]),
    }
    for asked in (policies, plans)[: 2 if horizon else 1]:
        given = {name: np.full((6, 2), 0.5) if name == "half" else x for name, x in asked.items()}
        assert_allclose(
            numbers(formula(logs).evaluate(asked, **setting)),
            numbers(push(logs).evaluate(given, **setting)),
            rtol=1e-5,
        )


@quiet
def test_weights_counts_order_and_origin_do_what_they_should():
    times = 1 + LOGS.user % 3
    copies = LOGS.loc[LOGS.index.repeat(times)]
    copies = copies.assign(family=copies.user, user=3 * copies.user + copies.groupby(level=0).cumcount())
    expected = numbers(push(copies, cluster="family").evaluate(USE, **WEEKS))
    assert_allclose(
        numbers(push(LOGS.assign(n=times), count="n").evaluate(USE, **WEEKS)), expected, rtol=1e-7
    )
    # Weights add no rows, so they leave a little more to the ridges.
    assert_allclose(
        numbers(push(LOGS.assign(n=times / 7), weight="n").evaluate(USE, **WEEKS)), expected, rtol=0.02
    )

    staying = LOGS.groupby("user").filter(lambda rows: len(rows) == 4).assign(churn=False)
    plain = numbers(push(staying).evaluate(USE, **WEEKS))
    moved = pl.from_pandas(staying.assign(spend=staying.spend + 1e8).sample(frac=1, random_state=0)).lazy()
    offset = [[1e8 * (0.9 ** np.arange(4)).sum()], [0]]
    assert_allclose(numbers(push(moved).evaluate(USE, **WEEKS)) - offset, plain, rtol=1e-5)


@quiet
def test_an_episode_is_never_split_between_clusters():
    logs = LOGS.assign(site=LOGS.user % 40, cohort=LOGS.user % 31)
    by_user, by_site = (push(logs, cluster=x).evaluate(USE, **WEEKS) for x in (None, "site"))
    for cluster in ("week", ["user", "week"]):
        assert_allclose(push(logs, cluster=cluster).evaluate(USE, **WEEKS).std_error, by_user.std_error)
    assert_allclose(push(logs, cluster=False).evaluate(USE, **WEEKS).std_error, by_user.std_error, rtol=1e-3)
    earned = (0.9**logs.week * logs.spend).groupby(logs.user).sum()
    site, cohort, both = (
        ((earned - earned.mean()).groupby(earned.index % x).sum() ** 2).sum() / 1e6 for x in (40, 31, 1240)
    )
    assert_allclose(by_site.std_error[0] ** 2, site * 40 / 39)
    two_way = push(logs, cluster=["site", "cohort"]).evaluate(USE, **WEEKS)
    assert_allclose(two_way.cov()[0, 0], max(site + cohort - both, site / 2, cohort / 2) * 31 / 30)


def retention(rng, people=1000, steps=6):
    """An offer keeps only light spenders. Return the logs, and the values of always and never making it."""
    heavy, a = rng.random((people, 1)) < 0.5, rng.integers(2, size=(people, steps))
    leaves = rng.random(a.shape) < np.where(heavy, 0.02, 0.3 - 0.2 * a)
    logs = long(a=a, r=np.where(heavy, 5, 1) + rng.normal(size=a.shape), leaves=leaves)
    life = ((1 - np.array([[0.02], [0.1], [0.3]])) ** np.arange(steps)).sum(axis=1)
    return logs[(leaves.cumsum(axis=1) == leaves).ravel()], (5 * life[0] + life[1:]) / 2


@pytest.mark.slow
@quiet
def test_intervals_cover_with_selective_endings_and_staggered_entry():
    rng, errors = np.random.default_rng(0), []
    for _ in range(300):
        logs, truth = retention(rng)
        logs = logs.assign(t=logs.t + logs.who % 3).query("t < 6")
        fit = iv.fit(logs, **PANEL, terminal="leaves", instrument=COIN)
        result = fit.evaluate(BOTH, discount=1, horizon=6, start=iv.FIRST_STATES)
        value, error = np.hstack([numbers(result), numbers(result.contrast("all", "none"))])
        errors.append((value - [*truth, truth[0] - truth[1]]) / error)
    assert np.abs(np.mean(errors, axis=0)).max() < 0.17
    assert_allclose(np.std(errors, axis=0), 1, atol=0.1)


def tiring(rng, people, steps=8):
    """Each earlier action lowers the reward, and the next one's effect. Always acting earns 8 − 0.4 × 28."""
    a = rng.integers(2, size=(people, steps))
    earlier = a.cumsum(axis=1) - a
    return long(a=a, r=a - 0.2 * earlier * (1 + a) + 0.3 * rng.normal(size=a.shape))


def test_hidden_fatigue_biases_only_the_markov_model_which_says_so():
    logs, setting = tiring(np.random.default_rng(0), 1000), {"discount": 1, "horizon": 8}
    with warnings.catch_warnings(action="error"):
        result = iv.fit(logs, **PANEL, instrument=COIN).evaluate(BOTH, **setting)
    assert_near(result, [8 - 0.4 * 28, 0], 0.4)
    assert "Markov model" in result.summary() and "no instrument" not in result.summary()
    fit = iv.fit(logs, **PANEL, instrument=iv.randomized("a", probability=0.5, markov=True, lags=0))
    with pytest.warns(iv.IVOPEWarning, match="Earlier nudges affect rewards.*without markov=True"):
        trusting = fit.evaluate({1: 1}, **setting)
    assert (
        trusting.value > 0
        and "the Markov model" in str(trusting)
        and "no instrument" not in trusting.summary()
    )


def test_a_wear_out_that_sets_in_late_is_found():
    rng = np.random.default_rng(0)
    a = rng.integers(2, size=(8000, 5))
    logs = long(a=a, r=a * np.where(a.cumsum(axis=1) > 3, -3, 1) + rng.normal(size=a.shape))
    result = iv.fit(logs, **PANEL, instrument=COIN).evaluate(BOTH, discount=1, horizon=5)
    assert_near(result, [3 - 6, 0], 0.3)
    assert "their number" in " ".join(str(result).split())


def test_those_who_always_act_do_not_pass_for_fatigue():
    rng, shape = np.random.default_rng(0), (8000, 6)
    keen, z = rng.integers(2, size=(8000, 1)), rng.integers(2, size=shape)
    a = np.where(rng.random(shape) < 0.6, z, keen)
    logs = long(z=z, a=a, r=a * keen + 0.1 * rng.normal(size=shape))
    result = iv.fit(logs, **PANEL, instrument=iv.randomized("z", probability=0.5)).evaluate(
        BOTH, discount=1, horizon=6
    )
    # Each step is off by the covariance of the action and its effect, which no instrument can show.
    assert_near(result, np.array([3, 0]) + 6 * 0.4 * 0.25, 0.2)


def one_shot(features, reward, levels=2, **more):
    rng = np.random.default_rng(0)
    logs = pd.DataFrame({"z": rng.integers(levels, size=4000), "x": rng.normal(size=4000)})
    logs = logs.assign(a=logs.z % 2 if more else logs.z, **more).assign(r=reward)
    logs["r"] += 0.1 * rng.normal(size=4000)
    roles = {"action": ["a", "b"] if more else "a", "reward": "r", "instrument": iv.randomized("z", given=[])}
    return iv.fit_formula(logs, features=features, **roles)


def test_a_term_of_the_action_that_only_a_rare_state_has():
    more = {"b": lambda rows: rows.z // 2, "rare": lambda rows: 1 * (rows.index % 20 == 7)}
    fit = one_shot("a + rare + b:rare", lambda rows: 10 * rows.b * rows.rare, 4, **more)
    assert_near(fit.evaluate({"b": (0, 1), "neither": (0, 0)}, discount=0), [0.5, 0], 0.05)


def test_policies_that_read_what_the_formula_lacks_are_still_right():
    fit = one_shot("a * x", lambda rows: rows.a * rows.x**2)
    policies = {
        "far": lambda rows: 1 * (abs(rows.x) > 1),
        "also": iv.as_logged(lambda rows: np.maximum(rows.a, abs(rows.x) > 1)),
    }
    assert_near(fit.evaluate(policies, discount=0), [0.801, 0.901], 0.04)


def test_a_curve_that_the_formula_lacks_draws_a_warning():
    with pytest.warns(iv.IVOPEWarning, match="levels disagree"):
        slope = (
            one_shot("a", lambda rows: -((rows.a - 1) ** 2), 3)
            .evaluate(BOTH, discount=0)
            .contrast("all", "none")
        )
    assert_near(slope, 0, 0.02)
    with warnings.catch_warnings(action="error"):
        assert_near(one_shot("a", lambda rows: rows.a, 3).evaluate(BOTH, discount=0), [1, 0], 0.02)


def test_an_arm_that_some_people_could_never_get_has_no_value():
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.2, 0.5, 1000) * (rng.random(1000) < 0.6)
    a = np.where(rng.random(1000) < chance, 2, rng.integers(2, size=1000))
    logs = {"a": a, "r": a + rng.normal(size=1000), "two": chance, "one": (1 - chance) / 2}
    fit = iv.fit(
        logs, action="a", reward="r", instrument=iv.randomized("a", probability={1: "one", 2: "two"})
    )
    assert_near(fit.evaluate(BOTH, discount=0), [1, 0], 0.1)
    with pytest.raises(iv.NotIdentifiedError, match="do not show their effect"):
        fit.evaluate({"two": 2}, discount=0)


def test_a_group_that_was_never_available_earns_what_it_earned():
    nudge = iv.randomized("push", probability="push_chance", available="on")
    result = push(LOGS.assign(on=LOGS.tier == "basic"), instrument=nudge).evaluate(
        USE, **WEEKS | {"start": {"tier": "plus"}}
    )
    earned = (0.9**LOGS.week * LOGS.spend)[LOGS.tier == "plus"].groupby(LOGS.user).sum()
    assert_allclose(numbers(result).T, [[earned.mean(), earned.sem()]] * 3)


def test_dropped_censoring_and_clusters_by_period_concern_the_markov_model_alone():
    with warnings.catch_warnings(action="error"):
        fit = push(censored="drop")
        assert_allclose(numbers(fit.evaluate(USE, **WEEKS)), numbers(push().evaluate(USE, **WEEKS)))
    with pytest.warns(iv.IVOPEWarning) as caught:
        fit.evaluate(USE, **WEEKS | {"start": iv.LOGGED_STATES})
        push(cluster="week").evaluate(USE, **WEEKS)
    said = " ".join(str(each.message) for each in caught)
    assert "censored='drop' left out" in said and "Most episodes cross" in said


def test_the_markov_model_warns_of_selective_endings_wherever_it_is_used():
    fit = iv.fit(retention(np.random.default_rng(0))[0], **PANEL, terminal="leaves", instrument=COIN)
    with pytest.warns(iv.IVOPEWarning) as caught:
        result = fit.evaluate(BOTH, discount=0.9).contrast("all", "none")
    assert any(
        "After step 5, the Markov model" in (text := str(x.message)) and "Endings depend" in text
        for x in caught
    )
    assert "% of the discounted steps, after step 5" in str(result) and "even contrasts" in " ".join(
        str(result).split()
    )


@pytest.mark.parametrize("markov", [False, True])
def test_effects_are_averaged_over_the_rows_whatever_their_chances(markov):
    rng = np.random.default_rng(0)
    lapsed = rng.random(20_000) < 0.3
    chance = np.where(lapsed, 0.5, 0.05)
    a = 1 * (rng.random(len(chance)) < chance)
    logs = {"a": a, "chance": chance, "r": 5 + a * np.where(lapsed, 2, -1.5) + rng.normal(size=len(a))}
    fit = iv.fit(
        logs, action="a", reward="r", instrument=iv.randomized("a", probability="chance", markov=markov)
    )
    result = fit.evaluate(BOTH, discount=0)
    assert_near(result.contrast("all", "none"), -0.45, 0.05)
    assert markov or np.abs(result.value - [4.55, 5]).max() < 3 * result.std_error[0]


def sometimes_away(people=1000, steps=4):
    """The action adds 1, and in state 1 two thirds of the rows cannot have it. States are drawn afresh."""
    rng, shape = np.random.default_rng(0), (people, steps)
    s = rng.integers(2, size=shape)
    on = (s == 0) | (rng.random(shape) < 1 / 3)
    a = on * rng.integers(2, size=shape)
    return long(s=s, on=on, a=a, chance=np.where(on, 0.5, np.nan), r=a + 0.1 * rng.normal(size=shape))


@pytest.mark.parametrize("markov", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["finite", "formula"])
def test_no_policy_acts_where_the_nudge_was_not_available(kind, markov):
    nudge = iv.randomized("a", probability="chance", available="on", markov=markov)
    design = {"state": "s"} if kind == "finite" else {"features": "s * a"}
    fit = (iv.fit if kind == "finite" else iv.fit_formula)(
        sometimes_away(), **PANEL, **design, instrument=nudge
    )
    with warnings.catch_warnings(action="ignore" if markov else "error"):  # Nothing moves the state.
        result = fit.evaluate(BOTH, discount=1, horizon=4, start=iv.FIRST_STATES, cost={1: 0.25})
    assert_near(result, [4 * 0.75 * 2 / 3, 0], 0.2 if markov else 0.05)
    assert markov or result.std_error[0] > 0.75 * np.sqrt(4 * 2 / 9 / 1000)


def test_the_markov_model_allows_for_the_error_in_the_share_that_is_available():
    logs = sometimes_away(steps=1).assign(r=lambda rows: 1.0 * rows.a)
    nudge = iv.randomized("a", probability="chance", available="on", markov=True)
    result = iv.fit(logs, action="a", reward="r", instrument=nudge).evaluate({1: 1}, discount=0)
    assert_allclose(numbers(result).ravel(), [logs.on.mean(), logs.on.std(ddof=0) / np.sqrt(1000)])


@pytest.mark.parametrize("chances", [{"probability": "chance"}, {"given": "on"}])
def test_a_certain_nudge_is_kept_too_with_a_warning(chances):
    logs = sometimes_away().fillna(0)
    with pytest.warns(
        iv.IVOPEWarning, match=f"In {(~logs.on).sum():,} rows the nudge was certain.*available="
    ):
        fit = iv.fit(logs, **PANEL, instrument=iv.randomized("a", **chances))
    assert_near(fit.evaluate({1: 1}, discount=0), 2 / 3, 0.02)


def two_stage_trial(arms_for_responders):
    rng, people = np.random.default_rng(0), 1000
    first, second = rng.integers(2, size=(2, people))
    responded = rng.random(people) < 0.3 + 0.4 * first
    second = np.where(responded, second + 2, second) if arms_for_responders else second
    state = np.column_stack([np.full(people, "start"), np.where(responded, "better", "no better")])
    outcome = first + responded + second % 2 * (1 + responded) + rng.normal(size=people)
    columns = {"a": np.column_stack([first, second]), "r": np.outer(outcome, [0, 1])}
    return long(**columns, state=state, done=[False, True])


def test_a_two_stage_trial_from_its_one_first_state():
    fit = iv.fit(two_stage_trial(False), **PANEL, state="state", terminal="done", instrument=COIN)
    assert_near(fit.evaluate({"both": 1, "neither": 0}, discount=1, start="start"), [3.4, 0.3], 0.1)


def test_an_arm_that_a_state_never_gets_has_no_value_there():
    fit = iv.fit(
        two_stage_trial(True), **PANEL, state="state", terminal="done", instrument=iv.randomized("a")
    )
    plan = {"start": 1, "no better": 1, "better": 3}
    assert_near(fit.evaluate({"plan": plan}, discount=1, start="start"), 3.4, 0.1)
    with pytest.raises(
        iv.NotIdentifiedError, match="do not show their effect, as in state 'better' at step 1"
    ):
        fit.evaluate({"same": 1}, discount=1, start="start")
    assert fit.optimize(discount=1, start="start").by_state == {
        state: {arm: 1} for state, arm in plan.items()
    }


def test_arms_may_be_numbered_however_many_they_are():
    rng = np.random.default_rng(0)
    logs = pd.DataFrame({"item": rng.integers(24, size=3000)}).assign(
        r=lambda x: x.item % 5 + rng.normal(size=3000)
    )
    fit = iv.fit(logs, action="item", reward="r", instrument=iv.randomized("item"))
    result = fit.evaluate({3: 3, 7: 7}, discount=0)
    assert_allclose(result.value, logs.groupby("item").r.mean()[[3, 7]], rtol=1e-7)
    assert_allclose(result.std_error, logs.groupby("item").r.sem()[[3, 7]], rtol=0.01)


def test_thin_states_do_not_bias_a_policy_that_picks_among_them():
    rng, shape = np.random.default_rng(0), (1000, 4)
    s, a = rng.integers(100, size=shape), rng.integers(2, size=shape)
    logs = long(s=s, a=a, r=a * (2 * (s % 2) - 1) + 0.3 * rng.normal(size=shape))
    fit = iv.fit(logs, **PANEL, state="s", instrument=COIN)
    assert_near(fit.evaluate({"odd": lambda s: s % 2}, discount=1, horizon=4, start=iv.FIRST_STATES), 2, 0.1)


@quiet
@pytest.mark.parametrize("kind", ["formula", pytest.param("continuous", marks=pytest.mark.slow)])
def test_continuous_states_actions_and_nudges(kind):
    world = iv.simulate.continuous(strength=2)
    logs, rules = world.episodes(1000, 4, seed=0), {"flat": 0.5, "rule": lambda rows: 0.3 * rows["state"]}
    roles = {"action": "action", "reward": "reward", "episode": "episode", "time": "time", "censored": "keep"}
    fit, design = (
        (iv.fit_formula, {"features": world.features})
        if kind == "formula"
        else (iv.fit_continuous, {"state": "state"})
    )
    result = fit(logs, **roles, **design, instrument=iv.randomized("nudge", given=[])).evaluate(
        rules, **WEEKS
    )
    truth = [world.value(rule, discount=0.9, horizon=4, start=world.start) for rule in rules.values()]
    assert "observed returns" in str(result)
    assert_near(result, truth, 0.5)


@quiet
@pytest.mark.parametrize(
    ("logs", "setting", "reason"),
    [
        (LOGS, {"start": iv.LOGGED_STATES}, "the start is not the logged first states"),
        (LOGS, {"start": ("plus", 1)}, "the start is not the logged first states"),
        (
            LOGS.assign(user=LOGS.index // 400, week=LOGS.index % 400, churn=False),
            {"horizon": 9},
            "are too few for their length",
        ),
    ],
)
def test_the_summary_says_why_the_markov_model_was_used(logs, setting, reason):
    result = push(logs).evaluate({1: 1}, **WEEKS | setting)
    assert "Estimator: the Markov model" in str(result) and reason in str(result)
    markov = push(logs, instrument=iv.randomized("push", probability="push_chance", markov=True))
    assert_allclose(numbers(result), numbers(markov.evaluate({1: 1}, **WEEKS | setting)))


@quiet
def test_logs_with_no_next_state_have_values_at_discount_zero_only():
    fit, alone = push(LOGS[LOGS.week == 0]), dict.fromkeys(("episode", "time", "terminal"))
    assert_allclose(
        *(x.evaluate({1: 1}, discount=0).value for x in (fit, push(LOGS[LOGS.week == 0], **alone)))
    )
    weeks = pd.Categorical.from_codes(2 * LOGS.week, [f"w{99 - n}" for n in range(90)], ordered=True)
    with pytest.raises(iv.InputError, match="every row is censored.*the rest are gaps"):
        push(LOGS.assign(week=weeks)).evaluate({1: 1}, **WEEKS)


def test_too_many_coefficients_are_refused_at_once():
    rng, shape = np.random.default_rng(0), (1000, 60)
    logs = long(s=rng.integers(600, size=shape), a=rng.integers(2, size=shape), r=rng.normal(size=shape))
    fit = iv.fit(logs, **PANEL, state="s", instrument=iv.randomized("a", probability=0.5, lags=0))
    with pytest.raises(iv.InputError, match="1,200 coefficients.*60 steps.*markov=True"):
        fit.evaluate({1: 1}, discount=1, horizon=60, start=iv.FIRST_STATES)


def test_the_bootstrap_robust_sets_and_pickles_agree_with_the_scores():
    result = push().evaluate(USE, **WEEKS)
    gain = pickle.loads(pickle.dumps(result)).contrast("all", "none")
    assert_allclose(gain.std_error**2, [0, 1, -1] @ result.cov() @ [0, 1, -1])
    assert_allclose(gain.bootstrap(2000).std_error, gain.std_error, rtol=0.05)
    assert_allclose(gain.bootstrap(50).draws.ravel(), result.bootstrap(50).draws @ [0, 1, -1])
    assert_allclose(gain.robust_set()["all - none"].intervals, gain.conf_int(), atol=0.1 * gain.std_error[0])


@pytest.mark.parametrize("strength", [0.0, 0.13])
def test_a_robust_set_of_one_step_is_fiellers(strength):
    rng = np.random.default_rng(1)
    z, hidden = rng.integers(2, size=1000), rng.normal(size=1000)
    a = np.where(rng.random(1000) < strength, z, hidden > 0)
    logs = {"z": z, "a": a, "r": a + hidden}
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = iv.fit(logs, action="a", reward="r", instrument=iv.randomized("z", probability=0.5))
        ((low, high),) = (
            fit.evaluate(BOTH, discount=0).contrast("all", "none").robust_set()["all - none"].intervals
        )
    if not strength:
        assert (low, high) == (-np.inf, np.inf) and "instrument is weak" in str(caught[0].message)
        return
    for end in (low, high):
        terms = (z - z.mean()) * (logs["r"] - end * a - np.mean(logs["r"] - end * a))
        assert_allclose(abs(terms.sum()) / np.linalg.norm(terms), 1.96, rtol=0.04)


def test_sensitivity_is_the_shift_that_the_worst_direct_effect_causes():
    logs = LOGS[LOGS.week == 0][["push", "use", "spend"]]

    def gain(table):
        fit = iv.fit(table, action="use", reward="spend", instrument=iv.randomized("push"))
        return fit.evaluate(BOTH, discount=0).contrast("all", "none")

    shifted = gain(logs.assign(spend=logs.spend + 2 * logs.push - 1))
    assert_allclose(gain(logs).sensitivity(1).bias_per_delta, shifted.value - gain(logs).value, rtol=1e-6)


def test_a_tiny_chance_or_subgroup_or_a_heavy_tail_draws_a_warning():
    rng = np.random.default_rng(0)
    a, group = 1 * (np.arange(1000) < 4), np.arange(1000) % 125 == 0
    fit = iv.fit({"a": a, "r": rng.normal(size=1000)}, action="a", reward="r", instrument=iv.randomized("a"))
    with pytest.warns(iv.IVOPEWarning, match="only a handful of rows"):
        fit.evaluate({1: 1}, discount=0)
    logs = long(a=rng.integers(2, size=(1000, 2)), r=rng.pareto(1.1, (1000, 2)), group=group[:, None])
    fit = iv.fit(logs, **PANEL, state="group", instrument=COIN)
    with pytest.warns(iv.IVOPEWarning, match="only 8 clusters"):
        fit.evaluate({1: 1}, discount=1, horizon=2, start={"group": True})
    with pytest.warns(iv.IVOPEWarning, match="A few extreme returns"):
        fit.evaluate({1: 1}, discount=1, horizon=2, start=iv.FIRST_STATES)


@pytest.mark.slow
@quiet
@pytest.mark.parametrize(
    ("kind", "horizon", "markov"),
    [
        ("table", 4, False),
        ("table", None, False),
        ("rule", 4, False),
        ("rule", None, False),
        ("table", 4, True),
        ("rule", 4, True),
    ],
)
def test_optimize_maximises_what_evaluate_reports(kind, horizon, markov):
    logs = LOGS.assign(on=LOGS.index % 5 > 0)
    nudge = iv.randomized("push", probability="push_chance", available="on", markov=markov)
    setting = WEEKS | {"horizon": horizon, "cost": {1: 1.5}}
    rule = iv.parametric(lambda p, s: jax.nn.softmax((p[0] + p[1] * s[:, :1]) * np.eye(2)[1:]), np.zeros(2))
    fit = push(logs, instrument=nudge) if kind == "table" else formula(logs, "habit * use", instrument=nudge)
    pessimism = float(not markov)  # The model's search leaves out the start's error.
    learned = fit.optimize(**setting, pessimism=pessimism, policy=None if kind == "table" else rule, steps=60)
    found = fit.evaluate({"learned": learned, "all": 1, "none": 0}, **setting)
    objective = found.value - pessimism * found.std_error
    assert_allclose(learned.curve.max(), objective[0], atol=0.02 * found.std_error[0])
    assert objective[0] > objective[1:].max() - 0.02 * found.std_error[0]


def test_the_first_stage_is_plotted_by_state_and_nudge():
    from matplotlib.figure import Figure

    labels = [label.get_text() for label in push().plot(Figure().subplots()).get_yticklabels()]
    assert len(labels) == 12 and labels[1] == "('basic', 0), 1"


@quiet
def test_drink_less_whose_effect_fades(monkeypatch):
    roles = {
        "state": "used_before_8pm",
        "action": "notified",
        "episode": "user",
        "time": "day",
        "missing": "drop",
    }
    roles |= {"reward": "opened_evening", "next_state": "next_used_before_8pm"}
    fit = iv.fit(
        reference_data("drinkless.csv"), **roles, instrument=iv.randomized("notified", probability=0.6)
    )
    month = {"discount": 0.9, "horizon": 29, "start": iv.FIRST_STATES}
    gain = fit.evaluate(BOTH, **month).contrast("all", "none")
    assert abs(gain.value - 1.83) < 0.39 and "their number" in str(gain.summary())
    # The reference does not let the effect depend on the number of earlier notifications, as these logs ask.
    monkeypatch.setattr("ivope_jax.problems.observed.design.COUNT_LEVEL", 0)
    gain = fit.evaluate(BOTH, **month).contrast("all", "none")
    assert abs(gain.value - 1.83) < 0.39 and abs(gain.std_error - 0.39) < 0.05
    first_day = fit.evaluate(BOTH, discount=0, start=iv.FIRST_STATES).contrast("all", "none")
    assert_allclose(first_day.value, 0.22, atol=0.02)


@quiet
def test_the_heartsteps_effect_of_mrtanalysis():
    logs = reference_data("mimic_heartsteps.csv")
    nudge = iv.randomized("intervention", probability=0.6, available="avail")
    roles = {"action": "intervention", "reward": "logstep_30min", "cluster": "userid"}
    fit = iv.fit_formula(logs, features="intervention + logstep_pre30min", instrument=nudge, **roles)
    gain = fit.evaluate(BOTH, discount=0).contrast("all", "none")
    assert_allclose(numbers(gain).ravel() / logs.avail.mean(), [0.1574444, 0.0622], atol=0.003)
