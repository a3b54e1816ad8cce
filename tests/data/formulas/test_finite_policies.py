"""Policies written for `iv.fit` are refused by formula fits, and not misread."""

import warnings

import pytest

import ivope_jax as iv
from ivope_jax.analyses.learning.learned_table import LearnedTable


@pytest.fixture(scope="module")
def fit():
    columns = {
        "action": "dose",
        "reward": "relief",
        "next_state": {"stage": "next_stage"},
        "terminal": "done",
    }
    logs = iv.simulate.clinic().sample(2000)
    return iv.fit_formula(logs, features="C(stage) * C(dose)", instrument="C(stage) * C(nudge)", **columns)


def test_a_mapping_from_state_to_action_is_refused(fit):
    with pytest.raises(iv.InputError, match="state: action"):
        fit.evaluate({"rule": {0: 1, 1: 0}}, discount=0)


def test_a_learned_policy_is_refused(fit):
    learned = LearnedTable(
        converged=True, _states=(), _actions=("low",), _policy=None, _curve=None, _usual=0, _report=()
    )
    with pytest.raises(iv.InputError, match="does not suit a formula fit"):
        fit.evaluate({"learned": learned}, discount=0)


def test_a_label_that_only_endings_have_is_harmless(fit):
    with warnings.catch_warnings(action="error"):
        _, quantities = fit._problem.values({"high": "high"}, 0.9, iv.LOGGED_STATES, None)
        assert quantities.batch().targets.shape == (1, 1, 6)
