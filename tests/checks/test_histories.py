"""The checks that read the order of the steps, a randomisation, or the rows that were lost."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from unchecked import unchecked

import ivope_jax as iv
from ivope_jax.checks.randomisation import _endings_are_selective, selective_endings
from ivope_jax.checks.validity import lasting_confounder

ROLES = iv.simulate.push().columns
CROSSED = {"instrument": ["tier", "habit", "push"]}


def logs_of(users=4000, **world):
    return pd.DataFrame(iv.simulate.push(**world).episodes(users, 8, seed=0))


def fitted(logs, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = iv.fit(logs, **ROLES | options)
    return fit, " ".join(str(each.message) for each in caught)


def evaluated(logs, start=iv.FIRST_STATES, **options):
    fit, said = fitted(logs, **options)
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = fit.evaluate({"all": 1, "none": 0}, discount=0.8, start=start)
    return result, said + " ".join(str(each.message) for each in caught)


@pytest.mark.slow
def test_a_lasting_confounder_is_found_and_the_cure_works():
    result, said = evaluated(logs_of(), **CROSSED)
    assert "previous step predicts" in said and "iv.randomized" in said
    assert "previous step predicts" in str(result.summary())
    assert evaluated(logs_of())[1] == ""


@pytest.mark.slow
def test_a_lasting_shock_to_rewards_alone_passes():
    logs = logs_of(redraw=1)
    shock = 5 * np.random.default_rng(0).normal(size=4000)[logs.user]
    assert evaluated(logs.assign(spend=logs.spend + shock), **CROSSED)[1] == ""


@pytest.mark.slow
def test_a_state_that_is_not_markov_is_found():
    logs = logs_of(redraw=1)
    delayed = 2 * logs.groupby("user").use.shift(fill_value=0)
    assert "add what it lacks" in evaluated(logs.assign(spend=logs.spend + delayed), **CROSSED)[1]


@pytest.mark.slow
@pytest.mark.parametrize(("rollout", "trend"), [(0.3, 0.3), (0.3, 0), (0, 0.3)])
def test_drift_needs_both_the_nudge_and_the_rewards_to_move(rollout, trend):
    logs = logs_of(redraw=1, rollout=rollout, trend=trend)
    logs = logs if rollout else logs.assign(push=np.random.default_rng(0).permutation(logs.push))
    assert ("staged roll-out" in evaluated(logs, **CROSSED)[1]) == bool(rollout and trend)


def test_a_summary_says_when_the_logs_did_not_allow_the_checks():
    world = iv.simulate.tabular()
    fit = iv.fit(world.sample(2000), **world.columns)
    for discount in (0.9, 0):
        text = str(fit.evaluate({"a": 0}, discount=discount, start=0).summary())
        assert "Not checked: whether the instrument's rate drifts" in text
        assert ("Not checked: whether a confounder lasts" in text) == (discount > 0)


@pytest.mark.slow
def test_a_nudge_aimed_by_the_last_reward_is_found():
    logs = logs_of()
    lapsed = logs.groupby("user").spend.shift() == 0
    aimed = logs.push.mask(lapsed & (logs.index % 3 == 0), 1)
    said = evaluated(logs.assign(push=aimed), instrument=iv.randomized("push"))[1]
    assert "not randomised afresh" in said


def test_stated_chances_are_checked():
    logs = logs_of()
    # One half is about right on average, and wrong in each week.
    assert "disagree with their stated" in fitted(logs, instrument=iv.randomized("push", probability=0.5))[1]
    never = logs.push_chance.mask(logs.index == logs.push.idxmax(), 0)
    assert "In 1 row, the logged nudge had a stated chance of 0" in fitted(logs.assign(push_chance=never))[1]


@pytest.mark.parametrize("week", [4, 7])
@pytest.mark.parametrize(
    ("options", "cure"), [({"probability": 0.4}, "Correct"), ({"given": []}, "Add those")]
)
def test_one_week_with_a_chance_of_its_own_is_found_even_if_it_is_the_last(week, options, cure):
    logs = logs_of()
    chance = np.random.default_rng(0).random(len(logs))
    for extra in (0, 0.1):
        pushed = logs.assign(push=chance < 0.4 + extra * (logs.week == week))
        assert (cure in fitted(pushed, instrument=iv.randomized("push", **options))[1]) == (extra > 0)


@pytest.mark.slow
def test_episodes_of_one_row_cannot_vouch_for_the_state():
    logs = logs_of()
    logs = logs.assign(later=logs.groupby("user").habit.shift(-1))[logs.week == 3]
    assert "no earlier nudges" in evaluated(logs, next_state=["tier", "later"])[1]


@pytest.mark.slow
def test_direct_transitions_give_up_the_randomisation():
    fit = fitted(logs_of(), transitions="direct")[0]
    assert (
        "Direct transitions do not use"
        in lasting_confounder(unchecked(fit, 0.8, iv.FIRST_STATES)).warnings[0]
    )


@pytest.mark.slow
def test_selective_churn_draws_a_warning_on_the_markov_models_levels_and_contrasts():
    levels = unchecked(fitted(logs_of(4300, selective_churn=0.05))[0], 0.8, iv.FIRST_STATES)
    assert "even contrasts" in selective_endings(levels).warnings[0]
    contrast = replace(levels, names=("b - a",), quantities=levels.quantities.contrast([1], [0]))
    assert selective_endings(contrast).warnings


@pytest.mark.parametrize("selective_churn", [0, 0.02])
def test_churn_that_differs_only_by_tier_is_not_selective(selective_churn):
    history = fitted(logs_of(40_000, selective_churn=selective_churn))[0]._problem.history
    assert _endings_are_selective(history) == (selective_churn > 0)


def test_a_start_on_a_moving_column_says_whom_it_describes():
    fit = fitted(logs_of())[0]
    for start, placed in [(("plus", 0), True), (iv.FIRST_STATES, False)]:
        remarks = selective_endings(unchecked(fit, 0.8, start)).remarks
        assert ("average logged person" in "".join(remarks)) == placed


@pytest.mark.slow
def test_a_nudge_that_hardly_moves_the_action_is_weak():
    assert "hardly moves the action" in evaluated(logs_of(strength=0.02))[1]


@pytest.mark.parametrize("options", [{}, CROSSED])
def test_rows_lost_unevenly_or_in_bulk(options):
    logs = logs_of()

    def said(lost):
        return fitted(logs.assign(spend=logs.spend.mask(lost)), missing="drop", **options)[1]

    chance = np.random.default_rng(0).random(len(logs))
    assert "more often at some values of the instrument" in said(chance < 0.02 + 0.03 * logs.push)
    assert "missing='drop' left out" in said(chance < 0.3)
    assert said(chance < 0.03) == ""
