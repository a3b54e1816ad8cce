import itertools
import pickle

import numpy as np
import optax
import pandas as pd
import pytest

import ivope_jax as iv
from ivope_jax.data.policies.allowed import allowed_table

# Nearly all fits have the clinic's shape, so that they share one compiled search.
CLINIC = iv.simulate.clinic()
SETTING = {"discount": 0.9, "start": CLINIC.start}
STAGES, DOSES = CLINIC.states, CLINIC.actions


def fit_to(logs, **options):
    return iv.fit(logs, **CLINIC.columns | {"states": STAGES, "actions": DOSES} | options)


def choices(learned):
    return [max(row, key=row.get) for row in learned.by_state.values()]


def scripted(course, blind=()):
    """Logs in which `course[stage, dose]` is (relief, next stage), and the nudge is ignored where `blind`."""
    rows = [
        {"stage": stage, "nudge": nudge, "dose": dose, "relief": relief + noise, "next_stage": after}
        for (stage, dose), (relief, after) in course.items()
        for nudge in DOSES
        for noise in [-0.1, 0.1] * (100 if nudge == dose and stage not in blind else 20)
    ]
    return pd.DataFrame(rows).assign(done=lambda logs: logs["next_stage"] == "home")


TEMPTING = {
    ("mild", "high"): (5, "moderate"),
    ("mild", "low"): (1, "home"),
    ("moderate", "high"): (5, "severe"),
    ("moderate", "low"): (4, "severe"),
    ("severe", "high"): (5, "home"),
    ("severe", "low"): (4, "home"),
}


@pytest.fixture(scope="module")
def logs():
    return CLINIC.sample(40_000)


@pytest.fixture(scope="module")
def fit(logs):
    return fit_to(logs)


@pytest.fixture(scope="module")
def learned(fit):
    return fit.optimize(**SETTING)


def policy_iteration(logs, discount):
    """Solve the fitted MDP. With as many nudges as actions, each state's model solves one square system."""
    cell = (logs["state"], logs["nudge"])
    taken, outcomes = np.zeros((3, 2, 2)), np.zeros((3, 2, 5))
    np.add.at(taken, (*cell, logs["action"]), 1)
    np.add.at(outcomes, (*cell, logs["next_state"]), 1)
    np.add.at(outcomes, (*cell, 4), logs["reward"])
    model = np.linalg.solve(taken, outcomes)
    moves, rewards, choice = model[:, :, :3], model[:, :, 4], np.zeros(3, int)
    for _ in range(10):
        values = np.linalg.solve(np.eye(3) - discount * moves[range(3), choice], rewards[range(3), choice])
        choice = (rewards + discount * moves @ values).argmax(axis=1)
    return np.eye(2)[choice]


@pytest.mark.parametrize("discount", [0, 0.9, 0.99, 1])
def test_without_pessimism_it_agrees_with_policy_iteration_on_the_fitted_model(discount):
    for seed in range(6):
        world = iv.simulate.tabular(num_states=3, ending=0.15, seed=seed)
        logs = world.sample(20_000)
        learned = iv.fit(logs, **world.columns).optimize(discount=discount, start=world.start, pessimism=0)
        assert learned.converged
        np.testing.assert_array_equal(learned.policy, policy_iteration(logs, discount))


def test_the_instrument_finds_the_best_policy_and_the_naive_fit_does_not(fit, learned):
    np.testing.assert_array_equal(learned.policy, CLINIC.optimal_policy(discount=0.9))
    assert choices(fit.naive().optimize(**SETTING)) == ["low"] * 3 != choices(learned)


def test_the_curve_ends_at_the_pessimistic_value(fit, learned):
    result = fit.evaluate({"learned": learned}, **SETTING)
    np.testing.assert_allclose(learned.curve[-1], result.value - result.std_error, atol=1e-3)
    assert learned.converged and learned.curve[0] < learned.curve[-1] - 1


@pytest.mark.parametrize("scale, shift", [(1e-9, 0), (1e9, 0), (1, 1e6)])
def test_a_mixed_policy_does_not_depend_on_the_units_of_the_rewards(scale, shift):
    world = iv.simulate.tabular(num_states=3, strength=0.3)
    logs = world.sample(3000)
    plain, changed = (
        iv.fit(logs | {"reward": reward}, **world.columns).optimize(discount=0.9, start=0, pessimism=4).policy
        for reward in (logs["reward"], scale * logs["reward"] + shift)
    )
    assert ((plain > 0.05) & (plain < 0.95)).any()
    np.testing.assert_allclose(changed, plain, atol=0.02)


def test_it_goes_into_a_fit_with_other_labels(logs, learned):
    reordered = fit_to(logs, states=STAGES[::-1], actions=DOSES[::-1])
    ours, expected = reordered.evaluate(
        {
            "learned": pickle.loads(pickle.dumps(learned)),
            "same": dict(zip(STAGES, choices(learned), strict=True)),
        },
        discount=0.9,
        start="severe",
    ).value
    assert ours == expected

    renamed = pd.DataFrame(logs).replace("severe", "critical")
    with pytest.warns(iv.IVOPEWarning, match="without the state 'critical'.*most logged action"):
        result = fit_to(renamed, states=None).evaluate({"learned": learned}, discount=0.9, start="mild")
    assert np.isfinite(result.value).all()


def test_forbidden_actions_are_never_taken(fit, learned):
    restricted = fit.optimize(**SETTING, allowed={"severe": ["low"]})
    assert learned("severe") == {"high": 1.0} and restricted("severe") == {"low": 1.0}
    assert restricted("moderate") == {"high": 1.0}
    with pytest.raises(iv.InputError, match="does not know what is allowed"):
        restricted("critical")


@pytest.mark.parametrize(
    "allowed",
    [
        {"b": [1]},
        {"a": {0, 1}, "b": 1},
        {"b": [False, True]},
        lambda state: range(state == "b", 2),
        np.array([[True, True], [False, True]]),
        [[1, 1], [0, 1]],
        pd.DataFrame({1: [True, True], 0: [False, True]}, index=["b", "a"]),
    ],
)
def test_every_way_to_write_allowed_means_the_same(allowed):
    np.testing.assert_array_equal(allowed_table(allowed, ("a", "b"), (0, 1)), [[True, True], [False, True]])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"allowed": {"mild": []}}, "no action in 'mild'"),
        ({"allowed": {"mlid": ["low"]}}, "unknown states: 'mlid'"),
        ({"allowed": ["lo"]}, "unknown actions: 'lo'"),
        ({"allowed": np.ones((2, 3), bool)}, r"shape \(3, 2\)"),
        ({"allowed": np.full((3, 2), 0.5)}, "only True and False"),
        ({"allowed": lambda stage: 1 / 0}, "for state 'mild'"),
        ({"optimizer": optax.adam}, "such as optax.adam"),
        ({"pessimism": -1}, "pessimism"),
        ({"steps": 0}, "steps"),
        ({"seed": 0.5}, "seed"),
        ({"discount": 1.5}, "discount"),
        ({"start": None}, "pass start="),
    ],
)
def test_bad_arguments_are_named(fit, options, message):
    with pytest.raises(iv.InputError, match=message):
        fit.optimize(**SETTING | options)


def test_actions_that_lead_to_a_state_without_an_identified_action_are_masked():
    assert fit_to(scripted(TEMPTING)).optimize(discount=1, start="mild")("mild") == {"high": 1.0}
    fit = fit_to(scripted(TEMPTING, blind=["severe"]))
    learned = fit.optimize(discount=1, start="mild")
    assert learned("mild") == {"low": 1.0}
    assert "('mild', 'high')" in learned.summary() and "'moderate', 'severe'" in learned.summary()
    np.testing.assert_allclose(fit.evaluate({"learned": learned}, discount=1, start="mild").value, 1)

    with pytest.raises(iv.NotIdentifiedError, match=r"from 'mild'.*no identified action \('severe'\)"):
        fit.optimize(discount=1, start="mild", allowed={"mild": "high"})
    with pytest.raises(iv.NotIdentifiedError, match="no allowed action is identified in 'severe'"):
        fit.optimize(discount=1, start="severe")


def test_an_action_that_was_never_logged_is_masked():
    losses = {pair: (-relief, after) for pair, (relief, after) in TEMPTING.items() if pair != ("mild", "low")}
    learned = fit_to(scripted(losses)).optimize(discount=1, start="mild")
    assert learned("mild") == {"high": 1.0} and choices(learned) == ["high", "low", "low"]


@pytest.mark.slow
def test_what_lies_beyond_the_horizon_masks_nothing():
    learned = fit_to(scripted(TEMPTING, blind=["severe"])).optimize(discount=1, start="mild", horizon=2)
    assert learned("mild") == learned("moderate") == {"high": 1.0}
    assert "stationary" in learned.summary()


@pytest.mark.slow
def test_with_a_horizon_no_stationary_choice_of_actions_does_better(fit):
    learned = fit.optimize(**SETTING, horizon=2, pessimism=0)
    rivals = np.eye(2)[list(itertools.product(range(2), repeat=3))]
    values = fit.evaluate(np.concatenate([learned.policy[None], rivals]), **SETTING, horizon=2).value
    assert values[0] == pytest.approx(values[1:].max())


def test_at_discount_one_traps_are_avoided_and_endless_gains_are_refused():
    trap = TEMPTING | {("severe", dose): (5, "severe") for dose in DOSES}
    assert fit_to(scripted(trap)).optimize(discount=1, start="mild")("mild") == {"low": 1.0}
    with pytest.raises(iv.NotIdentifiedError, match="every policy.*never end"):
        fit_to(scripted(trap)).optimize(discount=1, start="moderate")
    with pytest.raises(iv.NotIdentifiedError, match="best policy.*never end"):
        fit_to(scripted(TEMPTING | {("severe", "high"): (5, "severe")})).optimize(discount=1, start="mild")


def test_a_search_that_is_held_back_says_so():
    fit = fit_to(iv.simulate.clinic(strength=0.02).sample(1000, seed=1))
    with pytest.warns(iv.IVOPEWarning) as caught:
        learned = fit.optimize(**SETTING, pessimism=0)
    assert not learned.converged and "nearly singular" in str(caught[0].message)


def test_a_bandit_with_too_few_steps_of_another_optimiser_warns():
    world = iv.simulate.bandit()
    with pytest.warns(iv.IVOPEWarning, match="not converged after 12 steps"):
        learned = iv.fit(world.sample(20_000), **world.columns).optimize(
            discount=0, optimizer=optax.adam(0.1), steps=12, allowed=[0, 2]
        )
    assert not learned.converged and len(learned.curve) == 13
    assert learned() == {2: 1.0}


@pytest.mark.slow
def test_shared_features_and_clusters():
    world = iv.simulate.low_rank(num_states=12, num_actions=3, num_features=4)
    fit = iv.fit(world.episodes(100, 200), features=world.features, cluster="episode", **world.columns)
    learned = fit.optimize(discount=0.8, start=world.start)
    rivals = {"truly best": world.optimal_policy(discount=0.8), **world.policies}
    result = fit.evaluate({"learned": learned, **rivals}, discount=0.8, start=world.start)
    objective = result.value - result.std_error
    assert learned.converged and objective.argmax() == 0
    np.testing.assert_allclose(learned.curve[-1], objective[0], atol=1e-3)


def test_the_report_calls_the_value_optimistic_and_keeps_labels_as_text(logs):
    marked = pd.DataFrame(logs).replace("high", "<b>$high$</b>")
    learned = fit_to(marked, actions=None).optimize(**SETTING)
    html = learned._repr_html_()
    assert "optimistic" in html and "folds=" in repr(learned) and repr(learned) == learned.summary()
    assert "<b>$high$</b>" in repr(learned) and "&lt;b&gt;" in html and "$" not in html
