"""Several outcomes from one fit are those of a fit to each, or to the summed column."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.push()
LOGS = pd.DataFrame(WORLD.episodes(600, 4))
LOGS["visits"] = np.random.default_rng(0).poisson(1 + LOGS["use"]) + 0.5 * LOGS["spend"]
LOGS["net"], LOGS["share"] = LOGS["spend"] - 2 * LOGS["visits"], 1 + LOGS["user"] % 3
LOGS["site"] = LOGS["user"] % 12
BOTH, NET = ["spend", "visits"], {"spend": 1, "visits": -2}
PANEL = {"discount": 0.9, "horizon": 4, "start": iv.FIRST_STATES}
STEP = {"action": "use", "state": "tier", "instrument": ["tier", "push"]}
LEVELS = WORLD.columns | {"instrument": ["tier", "habit", "push"], "censored": "drop"}
FORMULA = {"features": "use + habit", "instrument": "push + habit", "action": "use"}
CONTINUOUS = {"state": "habit", "action": "use", "instrument": ["habit", "push"]}
KINDS = {
    "independent rows": (iv.fit, STEP, {"discount": 0}),
    "weights and counts": (iv.fit, STEP | {"weight": "share", "count": "share"}, {"discount": 0}),
    "no instrument": (iv.fit, STEP | {"instrument": None}, {"discount": 0}),
    "randomised": (iv.fit, WORLD.columns, PANEL),
    "formula": (iv.fit_formula, FORMULA | {"weight": "share"}, {"discount": 0}),
    "absorbed": (iv.fit_formula, FORMULA | {"absorb": "site", "cluster": "user"}, {"discount": 0}),
    "dropped rows": (iv.fit, LEVELS, PANEL),
    "shrunk": (iv.fit, STEP | {"method": "shrunk_jackknife"}, {"discount": 0}),
    "efficient": (
        iv.fit,
        STEP | {"instrument": ["tier", "habit", "push"], "method": "efficient"},
        {"discount": 0},
    ),
    "learned features": (iv.fit_continuous, CONTINUOUS, {"discount": 0}),
}
QUICK = ("independent rows", "weights and counts", "no instrument", "randomised")
POLICIES = {"all": 1, "none": 0}


@pytest.mark.parametrize(
    "kind", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in KINDS]
)
def test_an_outcome_or_a_weighted_sum_is_as_if_fitted_alone(kind):
    fit, roles, setting = KINDS[kind]
    together = fit(LOGS, **roles | {"reward": BOTH})
    side_by_side = together.evaluate(POLICIES, **setting).contrast("all", "none").summary()
    for outcome, column in ((NET, "net"), ("visits", "visits")):
        ours = together.evaluate(POLICIES, **setting, outcome=outcome)
        alone = fit(LOGS, **roles | {"reward": column}).evaluate(POLICIES, **setting)
        assert_allclose(ours.value, alone.value, rtol=1e-7)
        assert_allclose(ours.cov(), alone.cov(), rtol=1e-6, atol=1e-12)
        assert_allclose(ours.conf_int(), alone.conf_int(), rtol=1e-6)
    value, error, *_ = repr(alone.contrast("all", "none")).split("all - none")[1].split()
    assert f"{value} ({error})" in side_by_side


def test_a_cost_is_taken_from_the_chosen_outcome_alone():
    fit = iv.fit(LOGS, **WORLD.columns | {"reward": ["spend", "use"]})
    charged = fit.evaluate(POLICIES, **PANEL, cost={1: 2})
    plain = fit.evaluate(POLICIES, **PANEL)
    assert charged.value[0] < plain.value[0] - 3
    table = plain.summary().split("standard error")[-1]
    assert table in charged.summary() and "before costs" in charged.summary()


def test_the_other_outcomes_are_of_the_policy_as_it_was_and_survive_a_pickle():
    fit, action = iv.fit(LOGS, **STEP, reward=BOTH), [1]
    result, right = (fit.evaluate({"a": lambda _: action[0]}, discount=0) for _ in range(2))
    expected, action[0] = right.summary(), 0
    assert pickle.loads(pickle.dumps(result)).summary() == expected == result.summary()


def test_a_row_that_lacks_any_outcome_is_missing_for_all():
    logs = LOGS.assign(visits=LOGS["visits"].mask(LOGS.index < 7))
    with pytest.raises(iv.InputError, match="visits"):
        iv.fit(logs, **STEP, reward=BOTH)
    ours = iv.fit(pl.from_pandas(logs).lazy(), **STEP, reward=BOTH, missing="drop")
    alone = iv.fit(LOGS[7:], **STEP, reward="visits")
    assert_allclose(
        ours.evaluate(POLICIES, discount=0, outcome="visits").cov(),
        alone.evaluate(POLICIES, discount=0).cov(),
    )


@pytest.mark.parametrize(
    ("outcome", "said"),
    [
        ("net", "outcomes are 'spend', 'visits'"),
        (BOTH, "one name"),
        ({"spend": 0}, "no outcome"),
        ({"spend": np.nan}, "finite"),
    ],
)
def test_a_wrong_outcome_is_named(outcome, said):
    with pytest.raises(iv.InputError, match=said):
        iv.fit(LOGS, **STEP, reward=BOTH).evaluate(POLICIES, discount=0, outcome=outcome)


def test_what_holds_one_reward_refuses_several():
    for call in (
        lambda: iv.summarize(LOGS, **STEP, reward=BOTH),
        lambda: iv.fit([LOGS, LOGS], **STEP, reward=BOTH),
    ):
        with pytest.raises(iv.InputError, match="one table in memory"):
            call()
    with pytest.raises(iv.InputError, match="twice"):
        iv.fit(LOGS, **STEP, reward=["spend", "spend"])
