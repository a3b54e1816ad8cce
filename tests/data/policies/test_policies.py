"""Policies, start distributions and features, in every form that users write them."""

import pickle
from collections import defaultdict
from datetime import datetime

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

from ivope_jax import InputError
from ivope_jax.data.cells.features import feature_table
from ivope_jax.data.policies.policies import by_step, policy_tables
from ivope_jax.data.policies.start import FIRST_STATES, LOGGED_STATES, start_distribution

STATES, ACTIONS = ("mild", "moderate", "severe"), ("high", "low")
TABLE = np.array([[0, 1], [0.25, 0.75], [1, 0]])
RULE = {"severe": "high", "mild": "low", "moderate": {"low": 0.75, "high": 0.25}}
ALWAYS_LOW = np.array([[0.0, 1.0]] * 3)


def read(policy, states=STATES, actions=ACTIONS, horizon=None):
    return policy_tables({"mine": policy}, states, actions, horizon)[1][0]


@pytest.mark.parametrize(
    "policy",
    [
        RULE,
        RULE.get,
        TABLE,
        TABLE.tolist(),
        TABLE.astype(np.float32),
        dict(zip(STATES, TABLE, strict=True)),
        pd.Series(RULE),
        pd.DataFrame(TABLE, index=STATES, columns=ACTIONS).iloc[::-1, ::-1],
        pl.DataFrame(TABLE, schema=ACTIONS),
        defaultdict(lambda: "low", {state: RULE[state] for state in STATES[1:]}),
        RULE | {"mild": {"low": 1, "unlogged": 0}},
    ],
)
def test_every_form_of_a_policy_gives_the_same_table(policy):
    np.testing.assert_array_equal(read(policy), TABLE, strict=True)


def test_one_choice_serves_every_state():
    np.testing.assert_array_equal(read("low"), ALWAYS_LOW)
    np.testing.assert_array_equal(read({"low": 0.75, "high": 0.25}), TABLE[[1, 1, 1]])


@pytest.mark.parametrize("policy", [{"low": 0.75, "high": 0.25}, [0.25, 0.75], {None: TABLE[1]}])
def test_a_bandits_policy_needs_no_state(policy):
    np.testing.assert_array_equal(read(policy, states=(None,)), TABLE[[1]])


def test_a_tuple_is_a_label_even_when_it_looks_like_probabilities():
    np.testing.assert_array_equal(read((1, 0), states=(None,), actions=((0, 1), (1, 0))), [[0, 1]])


@pytest.mark.parametrize("action", [True, 1.0, np.int8(1), np.array(1), lambda state: jnp.array(1)])
def test_equal_labels_match_whatever_their_type(action):
    np.testing.assert_array_equal(read(action, actions=(0, 1)), ALWAYS_LOW)


def test_numpy_dates_match_python_dates():
    days = (datetime(2020, 1, 1), datetime(2020, 1, 2))
    np.testing.assert_array_equal(read(np.datetime64("2020-01-02", "ns"), actions=days), ALWAYS_LOW)


def test_arrays_are_named_by_position_and_never_shared_with_the_caller():
    stack = np.stack([TABLE, ALWAYS_LOW])
    names, tables = policy_tables(stack, STATES, ACTIONS, None)
    assert names == (0, 1)
    np.testing.assert_array_equal(tables, stack)
    assert not np.shares_memory(tables, stack)
    assert policy_tables(TABLE, STATES, ACTIONS, None)[1].shape == (1, 3, 2)


def test_rounding_error_is_removed():
    table = read(np.float32([[1 / 3, 2 / 3], [0.1, 0.9], [-1e-8, 1]]))
    np.testing.assert_allclose(table.sum(axis=1), 1, rtol=0, atol=3e-16)
    assert table.min() == 0


def test_fixed_policies_are_repeated_beside_one_that_changes_by_step():
    names, tables = policy_tables({"fixed": "low", "taper": by_step([RULE, "low"])}, STATES, ACTIONS, 2)
    assert names == ("fixed", "taper")
    np.testing.assert_array_equal(tables, [[ALWAYS_LOW, ALWAYS_LOW], [TABLE, ALWAYS_LOW]])


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("hgih", "unknown action 'hgih'.*'high', 'low'"),
        (RULE | {"mild": "Low"}, "in state 'mild' takes the unknown action 'Low'"),
        (RULE | {"midl": "low"}, "unknown states: 'midl'"),
        ({"mild": "low"}, "what to do in 'moderate', 'severe'"),
        (RULE | {"severe": {"high": 0.333, "low": 0.666}}, "in state 'severe'.*sum to 0.999"),
        (RULE | {"severe": {"high": 1.5, "low": -0.5}}, "in state 'severe'.*probability of -0.5"),
        (RULE | {"severe": {"high": np.nan, "low": 1}}, "probability of nan"),
        (RULE | {"severe": {"high": np.inf}}, "sum to inf"),
        (RULE | {"severe": {"high": "1"}}, "probability '1'"),
        (RULE | {"severe": [1, 0, 0]}, r"in state 'severe' gives an array of shape \(3,\)"),
        (lambda state: None, "unknown action None"),
        (lambda state: {}[state], "raised KeyError.*for state 'mild'"),
        (TABLE.T, r"shape \(2, 3\), but needs \(3, 2\)"),
        (["low", "low", "high"], "real numbers.*'low'"),
        (pl.DataFrame(TABLE, schema=ACTIONS[::-1]), "columns must be"),
        (by_step(["low", "high"]), "2 steps, but horizon=None"),
    ],
)
def test_a_faulty_policy_is_named_with_its_fault(policy, message):
    with pytest.raises(InputError, match=f"Policy 'mine'.*{message}"):
        read(policy)


@pytest.mark.parametrize(
    ("policies", "message"),
    [
        (RULE, "looks like one policy"),
        (pd.Series(RULE), "looks like one policy"),
        ("low", "For a single policy"),
        (RULE.get, "For a single policy"),
        ({}, "empty"),
        (["high", "low"], "'name': policy"),
        (np.stack([TABLE, TABLE / 2]), "Policy 1 in state 'mild'.*sum to 0.5"),
        (np.zeros((0, 3, 2)), "has shape"),
    ],
)
def test_a_faulty_collection_of_policies_is_refused(policies, message):
    with pytest.raises(InputError, match=message):
        policy_tables(policies, STATES, ACTIONS, None)


def test_whole_tables_may_be_named_like_the_states():
    assert policy_tables(dict.fromkeys(range(3), TABLE), (0, 1, 2), ACTIONS, None)[0] == (0, 1, 2)


@pytest.mark.parametrize("steps", ["low", [], RULE, 3, [by_step(["low"])]])
def test_by_step_takes_only_a_flat_sequence(steps):
    with pytest.raises(InputError, match="by_step"):
        by_step(steps)


def begin(start, states=STATES, discount=0.9, first_states=None):
    logged = np.array([5.0, 3.0, 2.0])[: len(states)]
    return start_distribution(
        start, states, discount=discount, logged_states=logged, first_states=first_states
    )


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("severe", [0, 0, 1]),
        ({"severe": 0.75, "mild": 0.25}, [0.25, 0, 0.75]),
        (pd.Series({"severe": 0.5, "moderate": 0.25, "mild": 0.25}), [0.25, 0.25, 0.5]),
        ([0.25, 0, 0.75], [0.25, 0, 0.75]),
        (LOGGED_STATES, [0.5, 0.3, 0.2]),
        (FIRST_STATES, [0.75, 0.25, 0]),
        (pickle.loads(pickle.dumps(FIRST_STATES)), [0.75, 0.25, 0]),
    ],
)
def test_every_form_of_a_start(start, expected):
    np.testing.assert_array_equal(begin(start, first_states=np.array([3.0, 1.0, 0.0])), expected)


def test_start_is_optional_only_where_it_cannot_surprise():
    np.testing.assert_array_equal(begin(None, discount=0), [0.5, 0.3, 0.2])
    np.testing.assert_array_equal(begin(None, states=(None,)), [1])
    with pytest.raises(InputError, match="pass start="):
        begin(None)


def test_a_tuple_starts_in_that_state():
    np.testing.assert_array_equal(begin((1, 0), states=((0, 1), (1, 0))), [0, 1])


@pytest.mark.parametrize(
    ("start", "message"),
    [
        ("Mild", "unknown state 'Mild'"),
        ({"mild": 3, "severe": 1}, "sum to 4"),
        ({"mild": 2, "severe": -1}, "probability of -1"),
        ({}, "sum to 0"),
        ([0.5, 0.5], r"needs \(3,\)"),
        (["mild", "severe"], "real numbers"),
        (FIRST_STATES, "episode="),
    ],
)
def test_a_faulty_start_is_refused(start, message):
    with pytest.raises(InputError, match=message):
        begin(start)


FEATURES = np.arange(24.0).reshape(3, 2, 4)


def tabulate(features, states=STATES, actions=ACTIONS, declared=False):
    return feature_table(features, states, actions, states_declared=declared, actions_declared=declared)


def test_a_feature_function_sees_labels():
    table = tabulate(lambda state, action: (len(state), action == "low"))
    np.testing.assert_array_equal(table, [[[4, 0], [4, 1]], [[8, 0], [8, 1]], [[6, 0], [6, 1]]])
    assert tabulate(None) is None


def test_a_feature_array_in_order_is_not_copied():
    assert tabulate(FEATURES, declared=True) is FEATURES
    assert tabulate(FEATURES, states=(0, 1, 2), actions=(False, True)) is FEATURES


def test_undeclared_labels_index_the_array_and_declared_ones_give_its_order():
    np.testing.assert_array_equal(tabulate(FEATURES, states=(0, 2), actions=(1,)), FEATURES[[0, 2]][:, [1]])
    np.testing.assert_array_equal(tabulate(FEATURES, (2, 0, 1), (1, 0), declared=True), FEATURES)
    np.testing.assert_array_equal(tabulate(FEATURES[0], states=(None,), actions=(0, 1)), FEATURES[:1])


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        (FEATURES, {}, "'mild'.*not indices.*states="),
        (FEATURES, {"states": (1, 2, 3), "actions": (0, 1)}, "states 3 are not indices"),
        (FEATURES, {"states": (0, 1, 2), "actions": (-1, 1)}, "actions -1 are not indices"),
        (FEATURES[:2], {"declared": True}, "2 states along axis 0, but there are 3"),
        (FEATURES.reshape(6, 4), {"declared": True}, r"shape \(6, 4\)"),
        (np.where(FEATURES == 13, np.nan, FEATURES), {"declared": True}, "1 is nan.*'moderate'.*'low'"),
        (lambda state, action: [1.0] * len(state), {}, "same length"),
        (lambda state, action: [state], {}, "real numbers"),
        (lambda state, action: [], {}, "empty"),
        (lambda state: [1], {}, "raised TypeError"),
        ("state + action", {}, "not a str"),
    ],
)
def test_faulty_features_are_refused(features, options, message):
    with pytest.raises(InputError, match=message):
        tabulate(features, **options)
