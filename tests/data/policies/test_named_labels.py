"""The user's functions get states that know their columns, and categories that know their order."""

import copy
import json
import pickle
import warnings
from dataclasses import replace
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ivope_jax as iv
from ivope_jax.data.cells.features import finite_features
from ivope_jax.data.cells.options import Options
from ivope_jax.data.tables.coding import objects
from ivope_jax.problems.finite import finite_problem

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

RISKS, DOSES = ("low", "medium", "high"), ("none", "full")
RNG = np.random.default_rng(0)
LEVEL, (PAID, NUDGE), NOISE = (
    RNG.integers(3, size=3000),
    RNG.integers(2, size=(2, 3000)),
    RNG.normal(size=3000),
)
TREATED = (2 * NUDGE - 1 + NOISE > 0).astype(int)
LOGS = pd.DataFrame(
    {
        "risk": np.array(RISKS)[LEVEL],
        "paid": PAID,
        "nudge": NUDGE,
        "dose": np.array(DOSES)[TREATED],
        "gain": TREATED * (LEVEL + 2 * PAID - 1.5) + NOISE,
    }
)


def fitted(state=("risk", "paid"), logs=LOGS, features=None, **changes):
    """Fit the logs, with any changes to the cells that they are read into."""
    roles = {"action": "dose", "reward": "gain", "instrument": [*np.atleast_1d(state).tolist(), "nudge"]}
    problem = iv.fit(logs, state=state, **roles)._problem
    cells, action = problem.logs, problem.logs.keys["action"]
    if "actions" in changes:
        changes["keys"] = {**cells.keys, "action": replace(action, labels=objects(changes.pop("actions")))}
    cells = replace(cells, **changes)
    return iv.Fit(
        finite_problem(
            cells, finite_features(features, cells, Options(state=state, **roles)), problem.method, 0, None
        )
    )


def by_hand(treat):
    """Return the mean gain if some rows are treated, from the Wald estimate within each state."""
    means = LOGS.assign(treated=TREATED).groupby(["risk", "paid", "nudge"])[["gain", "treated"]].mean()
    steps = means.xs(1, level="nudge") - means.xs(0, level="nudge")
    effect = LOGS.join((steps.gain / steps.treated).rename("effect"), on=["risk", "paid"]).effect
    return np.mean(LOGS.gain + effect * (treat - TREATED))


def value(fit, policy, **options):
    return fit.evaluate({"policy": policy}, discount=0, **options).value[0]


@pytest.fixture(scope="module")
def fit():
    return fitted(orders={"risk": RISKS, "dose": DOSES})


def test_a_state_passes_for_the_plain_tuple(fit):
    plain = tuple(product(sorted(RISKS), (0, 1)))
    assert fit.states == plain and fit.actions == ("full", "none")
    assert (hash(fit.states), repr(fit.states)) == (hash(plain), repr(plain))
    assert json.dumps(fit.states) == json.dumps(plain)
    for state in (fit.states[1], pickle.loads(pickle.dumps(fit.states[1])), copy.deepcopy(fit.states[1])):
        assert (state["risk"], state.paid, state[np.int64(-1)], state[:1]) == ("high", 1, 1, ("high",))
        assert state.risk < "medium"


def test_awkward_names_are_read_as_keys_and_integers_stay_positions():
    state = fitted(state_columns=(1, "count")).states[0]
    assert (state[1], state["count"], state.count("high")) == (0, 0, 1)
    state = fitted(state_columns=("shape", "ndim")).states[0]
    assert (state["shape"], np.shape(state), np.ndim(state)) == ("high", (2,), 1)


def test_array_libraries_take_a_state():
    state = fitted(logs=LOGS.assign(risk=LEVEL)).states[-1]
    assert np.arange(6).reshape(3, 2)[state] == 5
    assert_array_equal(jnp.array(state), [2, 1])
    assert jax.jit(lambda state: 10 * state[0] + state["paid"])(state) == 21


@pytest.mark.parametrize(
    ("changes", "policy", "message"),
    [
        ({}, lambda state: state["tier"], "no column 'tier'. Its columns are 'risk', 'paid'"),
        ({}, lambda state: state.tier, "no column 'tier'"),
        ({"named": False}, lambda state: state["risk"], "does not record its columns' names"),
        ({"orders": {"risk": RISKS}}, lambda state: state.risk > "mid", "mid.* has no place among"),
    ],
)
def test_a_wrong_name_or_label_is_refused(changes, policy, message):
    with pytest.raises(iv.InputError, match=message):
        value(fitted(**changes), policy)


@pytest.mark.parametrize(
    "treats",
    [
        lambda state: state["risk"] >= "medium",
        lambda state: not state.risk < "medium",
        lambda state: "low" < state[0],  # noqa: SIM300
        lambda state: not state[0] <= "low",
    ],
)
def test_policies_follow_the_declared_order(fit, treats):
    assert_allclose(value(fit, lambda state: DOSES[treats(state)]), by_hand(LEVEL > 0))


def test_one_column_follows_it_too():
    fit = fitted("risk", orders={"risk": RISKS})
    assert fit.states == ("high", "low", "medium") == tuple(sorted(fit.states))
    result = fit.evaluate({"rule": lambda state: DOSES[state >= "medium"]}, discount=0)
    assert result.value == value(fit, {"low": "none", "medium": "full", "high": "full"})
    assert sorted(result.state_values("rule").names) == ["high", "low", "medium"]


def test_features_costs_and_allowed_actions_see_names_and_orders(fit):
    def flag(state, action):
        return 1.0 * (state["risk"] >= "medium" and action > "none")

    assert_allclose(value(fit, "full", cost=flag), by_hand(1) - np.mean(LEVEL > 0))
    table = fitted(features=lambda *pair: [1, flag(*pair)], orders={"risk": RISKS, "dose": DOSES}).to_core()[
        1
    ]
    assert_array_equal(table[:, :, 1].T, [[1, 1, 0, 0, 1, 1], [0] * 6])
    learned = fit.optimize(discount=0, allowed=lambda state: DOSES[state.risk >= "medium"])
    assert_array_equal(learned.policy[:, 0], [1, 1, 0, 0, 1, 1])


def test_a_change_to_the_logged_actions_follows_the_orders(fit):
    def change(rows):
        return np.where((rows["risk"] >= "high") | (rows["dose"] > "none"), "full", "none")

    assert_allclose(value(fit, iv.as_logged(change)), by_hand(TREATED | (LEVEL == 2)))


def with_two_action_columns(names=("pill", "price")):
    actions = [{"pill": 1, "price": 110}, {"pill": 0, "price": 100}]
    return fitted(actions=tuple(tuple(map(parts.get, names)) for parts in actions), action_columns=names)


@pytest.mark.parametrize(
    ("change", "treat"),
    [
        (lambda rows: (rows["pill"], rows["price"]), TREATED),
        (lambda rows: list(zip(1 - rows["pill"], 210 - rows["price"], strict=True)), 1 - TREATED),
        (lambda rows: (1, np.where(rows["pill"], 1, 1.1) * rows["price"]), 1),
        (lambda rows: {(1, 110): rows["paid"] / 2, (0, 100): 1 - rows["paid"] / 2}, PAID / 2),
    ],
)
def test_a_change_reads_and_gives_several_action_columns(change, treat):
    assert_allclose(value(with_two_action_columns(), iv.as_logged(change)), by_hand(treat))


def test_a_change_in_another_shape_is_told_the_right_one():
    with pytest.raises(iv.InputError, match="a tuple with one such array for each column"):
        value(with_two_action_columns(), iv.as_logged(lambda rows: [rows["pill"], rows["price"]]))


FORMS = {
    "itself": lambda learned: learned,
    "wrapped": lambda learned: lambda state: learned(state),
    "by_step": lambda learned: iv.by_step([learned]),
    "by_state": lambda learned: learned.by_state,
    "index": lambda learned: lambda state: learned.by_state[state],
    "get": lambda learned: lambda state: (learned.by_state.copy() | {}).get(state, "unknown"),
    "in": lambda learned: lambda state: learned(state) if state in learned.by_state else "unknown",
    "pickled": lambda learned: pickle.loads(pickle.dumps(learned.by_state)),
}
# Both columns hold 0 and 1, so a mix-up would raise nothing.
BINARY = LOGS.assign(risk=1 * (LEVEL == 2), other=PAID, extra=np.arange(3000) % 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learned_on", "state"),
    [
        (["paid", "risk"], ["risk", "paid"]),
        (["paid", "risk"], ["risk", "extra", "paid"]),
        ("paid", ["risk", "paid"]),
        ("paid", ["paid"]),
        (["paid"], "paid"),
    ],
)
def test_a_learned_policy_finds_its_columns(learned_on, state):
    learned = fitted(learned_on, BINARY).optimize(discount=0, allowed=lambda own: DOSES[np.ravel(own)[0]])
    fit, place = fitted(state, BINARY), list(np.atleast_1d(state)).index("paid")
    policies = {name: form(learned) for name, form in FORMS.items()}
    policies["right"] = np.array([np.eye(2)[1 - np.ravel(label)[place]] for label in fit.states])
    found = fit.evaluate(policies, discount=0, horizon=1).value
    assert_allclose(found, found[-1])


def test_the_labels_of_one_fit_keep_their_meaning_in_another(fit):
    other = fitted(["paid", "risk"])
    rule = {state: DOSES[state.paid] for state in other.states}
    assert_allclose(value(fit, rule), by_hand(PAID))
    assert other.states[1] == (0, "low")
    assert value(fit, "full", start=other.states[1]) == value(fit, "full", start=("low", 0))


def test_without_names_positions_count():
    learned = fitted(["paid", "risk"], BINARY).optimize(discount=0, allowed=lambda state: DOSES[state.paid])
    unnamed = fitted(["risk", "paid"], BINARY, named=False)
    assert value(unnamed, learned) == value(unnamed, lambda state: DOSES[state[0]])


@pytest.mark.parametrize("form", ["itself", "by_state"])
@pytest.mark.parametrize(
    ("state", "message"),
    [
        (["risk", "other"], "which lack 'paid'"),
        (["other", "risk"], "which lack 'paid'"),
        (["paid"], "which lack 'risk'"),
        ("paid", "which lack 'risk'"),
    ],
)
def test_columns_that_cannot_be_matched_are_refused(form, state, message):
    learned = fitted(["paid", "risk"], BINARY).optimize(discount=0)
    with pytest.raises(iv.InputError, match=message):
        value(fitted(state, BINARY), FORMS[form](learned))


@pytest.mark.parametrize("form", ["itself", "by_state"])
def test_a_learned_policy_finds_its_action_columns(form):
    def fit_with(*names):
        return fitted(
            actions=((0, 1), (1, 0)) if names[0] == "rest" else ((1, 0), (0, 1)), action_columns=names
        )

    learned = fit_with("pill", "rest").optimize(
        discount=0, allowed=lambda state: (state.paid, 1 - state.paid)
    )
    assert_allclose(value(fit_with("rest", "pill"), FORMS[form](learned)), by_hand(PAID))
    with pytest.raises(iv.InputError, match="action columns .* which lack 'pill'"):
        value(fit_with("drug", "rest"), FORMS[form](learned))


@pytest.mark.parametrize("form", ["itself", "by_state", "by_step", "pickled"])
def test_a_policy_learned_on_one_column_refuses_another(form):
    policy = FORMS[form](fitted("paid", BINARY).optimize(discount=0))
    with pytest.raises(iv.InputError, match="state columns 'paid', but here those are 'other'"):
        value(fitted("other", BINARY), policy, horizon=1)
    with pytest.raises(iv.InputError, match="action columns 'dose', but here those are 'diet'"):
        value(fitted("paid", BINARY, action_columns=("diet",)), policy, horizon=1)


def test_one_state_is_predicted_as_a_row():
    learned = fitted().optimize(discount=0, allowed=lambda state: DOSES[state.paid])
    assert learned.predict({"risk": "low", "paid": np.int64(1)}).tolist() == ["full"]
    assert learned.predict({"risk": "low", "paid": [0, 1]}).tolist() == ["none", "full"]
    assert learned.predict(LOGS.iloc[0]).tolist() == [DOSES[PAID[0]]]


def test_a_list_of_one_action_column_agrees_with_the_column():
    fits = fitted(), fitted(actions=(("full",), ("none",)))
    for first, second in (fits, fits[::-1]):
        learned = first.optimize(discount=0, allowed=lambda state, fit=first: [fit.actions[1 - state.paid]])
        assert_allclose(value(second, learned), by_hand(PAID))


@pytest.mark.slow
def test_a_policy_learned_without_a_state_acts_alike_in_all(fit):
    bandit = iv.fit(LOGS, action="dose", instrument="nudge", reward="gain")
    learned = bandit.optimize(discount=0, allowed=["none"])
    assert_allclose([value(fit, learned), value(fit, learned.by_state)], by_hand(0))


def test_a_state_as_a_plain_tuple_picks_a_row_and_a_column_of_a_pandas_table():
    world = iv.simulate.push()
    tiers, habits = (sorted(set(part)) for part in zip(*world.states, strict=True))
    table = pd.DataFrame([[int(tier == "plus")] * len(habits) for tier in tiers], tiers, habits)
    policies = [lambda state: table.loc[tuple(state)], lambda state: int(state["tier"] == "plus")]
    by_table, by_name = (world.value(policy, discount=0.9) for policy in policies)
    assert by_table == by_name != world.value(0, discount=0.9)
    with pytest.raises(iv.InputError, match=r"table.loc\[tuple\(state\)\]"):
        world.value(lambda state: table.loc[state], discount=0.9)


def test_a_named_index_is_read_by_name():
    fit = fitted(["paid", "risk"], BINARY)
    groups = BINARY.groupby(["risk", "paid"])
    by_paid = groups.paid.first().map(DOSES.__getitem__)
    assert value(fit, by_paid) == value(fit, lambda state: DOSES[state.paid])
    assert_allclose(value(fit, "full", start=groups.size() / len(BINARY)), value(fit, "full"))


def test_a_cell_table_without_its_names_draws_a_warning():
    def from_cells(logs, state):
        roles = {"action": "dose", "reward": "gain", "instrument": [*state, "nudge"]}
        return iv.fit_cells(iv.summarize(logs, state=state, **roles).drop(columns="cells_schema"))

    with pytest.warns(iv.IVOPEWarning, match="compared by the alphabet"):
        value(from_cells(LOGS, ["risk", "paid"]), lambda state: DOSES[state[0] >= "medium"])
    own = from_cells(BINARY, ["paid", "risk"])
    learned = own.optimize(discount=0, allowed=lambda state: DOSES[state[0]])
    with warnings.catch_warnings(action="error", category=iv.IVOPEWarning):
        value(own, learned)
    with pytest.warns(iv.IVOPEWarning, match="by position"):
        value(from_cells(BINARY, ["risk", "paid"]), learned)
    assert jax.tree.map(lambda chance: 2 * chance, learned.by_state)[1, 0] == {"full": 2}
