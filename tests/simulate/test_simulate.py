"""The worlds judge the estimators, so here they are judged from their logs alone, with no estimator."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ivope_jax import InputError, simulate
from ivope_jax.data.policies.policies import by_step
from ivope_jax.data.policies.start import FIRST_STATES, LOGGED_STATES
from ivope_jax.simulate.process import Categorical

TROUBLE = {"transition_confounding": 0.4, "ending": 0.15, "shock": 0.5}
WORLDS = {
    "bandit": lambda **options: simulate.bandit(num_levels=6, noise=np.arange(6) / 3, **options),
    "tabular": lambda **options: simulate.tabular(**TROUBLE, **options),
    "binary": lambda **options: simulate.tabular(reward_rate=0.3, **TROUBLE, **options),
    "low_rank": lambda **options: simulate.low_rank(num_states=8, **TROUBLE, **options),
    "grouped": lambda **options: simulate.low_rank(num_states=8, num_groups=3, **TROUBLE, **options),
    "persistent": simulate.persistent_confounder,
}


def assert_mean_is(samples, expected):
    assert abs(np.mean(samples) - expected) < 4 * stats.sem(samples)


def returns(logs, discount, weights=1.0):
    return np.bincount(logs["episode"], weights * logs["reward"] * discount ** logs["time"])


def bellman_errors(world, logs, policy, discount=0.9):
    """Return r + γV(s′) − Q(s, a) under the exact values, with Q from a policy that deviates once."""
    values = np.array(
        [*(world.value(policy, discount=discount, start=s, horizon=5) for s in world.states), 0]
    )
    plans = [by_step([action] + [policy] * 5) for action in world.actions]
    q = np.array(
        [[world.value(p, discount=discount, start=s, horizon=6) for p in plans] for s in world.states]
    )
    return logs["reward"] + discount * values[logs["next_state"]] - q[logs["state"], logs["action"]]


def p_value_of_zero_means(errors, logs, columns):
    groups = pd.Series(errors).groupby([logs[name] for name in np.atleast_1d(columns)])
    return stats.chi2.sf(((groups.mean() / groups.sem()) ** 2).sum(), groups.ngroups)


@pytest.mark.parametrize("name", WORLDS)
def test_the_instrument_is_valid_and_the_action_is_confounded(name):
    world = WORLDS[name]()
    logs = world.sample(200_000, seed=1)
    errors = bellman_errors(world, logs, world.policies["last"])
    assert p_value_of_zero_means(errors, logs, world.columns["instrument"]) > 0.001
    assert p_value_of_zero_means(errors, logs, ["state", "action"]) < 1e-30


@pytest.mark.parametrize(("name", "valid"), [("tabular", True), ("persistent", False)])
def test_in_episodes_the_state_is_an_instrument_unless_the_confounder_persists(name, valid):
    world = WORLDS[name](**({"confounding": 2.0} if valid else {}))
    logs = pd.DataFrame(world.episodes(50_000, 4, seed=2)).query("time == 3")
    logs = {name: column.to_numpy() for name, column in logs.items()}
    errors = bellman_errors(world, logs, world.policies["first"])
    assert p_value_of_zero_means(errors, logs, world.columns["instrument"]) > 0.001
    assert (p_value_of_zero_means(errors, logs, ["state", "nudge"]) > 0.001) == valid


@pytest.mark.parametrize("name", WORLDS)
def test_exact_values_match_rollouts(name):
    # At full strength the logger acts at random, so importance weights give rollouts of any policy.
    world = WORLDS[name](strength=1.0)
    logs = world.episodes(100_000, 3, seed=3)
    shape = (3, len(world.states))
    plan = np.random.default_rng(0).dirichlet(np.full(len(world.actions), 0.5), shape)
    ratios = len(world.actions) * plan[logs["time"], logs["state"], logs["action"]]
    weights = pd.Series(ratios).groupby(logs["episode"]).cumprod().to_numpy()
    assert_mean_is(returns(logs, 0.8, weights), world.value(by_step(plan), discount=0.8, horizon=3))


def test_the_undiscounted_value_is_the_mean_total_of_whole_episodes():
    world = WORLDS["tabular"](strength=1.0)
    logs = world.episodes(50_000, 500, seed=4)
    assert logs["done"].sum() == 50_000
    assert_mean_is(returns(logs, 1.0), world.value(world.policies["random"], discount=1))


@pytest.mark.parametrize("name", WORLDS)
def test_a_long_horizon_gives_the_unlimited_value(name):
    world = WORLDS[name]()
    policy = world.policies["last"]
    assert world.value(policy, discount=0.9) == pytest.approx(world.value(policy, discount=0.9, horizon=300))


def test_no_deterministic_policy_beats_the_optimal_one():
    world = WORLDS["tabular"]()
    best = max(world.value(np.eye(2)[list(choices)], discount=0.9) for choices in np.ndindex(2, 2, 2, 2))
    assert world.value(world.optimal_policy(discount=0.9), discount=0.9) == pytest.approx(best, rel=1e-12)


@pytest.mark.parametrize("options", [{}, {"num_groups": 5, "reward_rate": 0.1, **TROUBLE}])
def test_action_values_lie_in_the_span_of_the_features(options):
    world = simulate.low_rank(**options)
    plans = [by_step([action, 0, 3]) for action in world.actions]
    q = [world.value(plan, discount=0.9, start=state, horizon=3) for state in world.states for plan in plans]
    _, residual, rank, _ = np.linalg.lstsq(world.features.reshape(80, 6), q)
    assert rank == 6
    assert residual[0] < 1e-20


def test_many_states_need_no_square_table():
    world = simulate.low_rank(num_states=100_000, num_actions=2, num_features=4, num_groups=50, strength=1.0)
    logs = world.episodes(20_000, 25, seed=5)
    assert len(set(zip(logs["group"].tolist(), logs["nudge"].tolist(), strict=True))) == 100
    assert_mean_is(returns(logs, 0.7), world.value(world.policies["random"], discount=0.7))


def test_strength_is_the_chance_of_following_the_nudge_in_each_state():
    strength = np.array([0, 0.2, 0.6, 1])
    logs = pd.DataFrame(simulate.tabular(strength=strength).sample(200_000))
    shares = logs.groupby(["state", "nudge"])["action"].mean().unstack()
    np.testing.assert_allclose(shares[1] - shares[0], strength, atol=0.015)


def test_noise_can_differ_by_level():
    logs = pd.DataFrame(simulate.bandit(strength=1.0, confounding=0, noise=[0.1, 1, 3]).sample(60_000))
    np.testing.assert_allclose(logs.groupby("nudge")["reward"].std(), [0.1, 1, 3], rtol=0.02)


def test_binary_rewards_have_the_rate_asked_for():
    rewards = simulate.tabular(reward_rate=0.02, strength=1.0).sample(200_000)["reward"]
    assert set(rewards) == {0, 1}
    assert_mean_is(rewards, 0.02)


def test_a_shock_is_shared_within_an_episode():
    rewards = simulate.bandit(shock=2.0).episodes(50_000, 2)["reward"].reshape(-1, 2)
    assert np.cov(rewards.T)[0, 1] == pytest.approx(4, rel=0.03)


@pytest.mark.parametrize("share", [0, 0.3])
def test_transitions_are_confounded_only_on_request(share):
    logs = pd.DataFrame(simulate.tabular(transition_confounding=share).sample(50_000))
    tables = [pd.crosstab(rows.nudge, rows.next_state) for _, rows in logs.groupby(["state", "action"])]
    p_value = stats.combine_pvalues([stats.chi2_contingency(table).pvalue for table in tables]).pvalue
    assert (p_value < 0.001) == (share > 0)


def test_episodes_are_chained_and_stop_at_an_ending():
    logs = pd.DataFrame(WORLDS["tabular"]().episodes(500, 6))
    following = logs.groupby("episode")["state"].shift(-1)
    assert (following.isna() == (logs.done | (logs.time == 5))).all()
    assert (following == logs.next_state)[following.notna()].all()
    assert (logs.time == logs.groupby("episode").cumcount()).all()
    assert ((logs.next_state == 4) == logs.done).all()


def test_the_previous_nudge_is_the_episodes_own():
    logs = pd.DataFrame(simulate.persistent_confounder().episodes(100, 4))
    assert (logs.previous_nudge == logs.groupby("episode")["nudge"].shift(fill_value=2)).all()


def test_seeds_fix_the_world_and_the_logs_separately():
    np.testing.assert_equal(simulate.low_rank().sample(1e2, seed=1), simulate.low_rank().sample(100, seed=1))
    world = simulate.tabular()
    assert world.sample(5, seed=1)["reward"][0] != world.sample(5, seed=2)["reward"][0]
    assert world.value(0, discount=0.9) != simulate.tabular(seed=1).value(0, discount=0.9)


@pytest.mark.parametrize("size", [1, 2, 5, 8, 13])
def test_categorical_draws_invert_the_distribution_function(size):
    chances = np.random.default_rng(size).dirichlet(np.ones(size), 3)
    chances[1, 1::2] = 0
    which = np.arange(3000) % 3
    uniform = np.random.default_rng(0).random(3000) * chances.sum(axis=1)[which]
    expected = (chances.cumsum(axis=1)[which] <= uniform[:, None]).sum(axis=1)
    np.testing.assert_array_equal(Categorical(chances).draw(np.random.default_rng(0), which), expected)


def test_the_clinics_logs_favour_the_worse_dose():
    clinic = simulate.clinic()
    relief = pd.DataFrame(clinic.sample(20_000)).groupby(["stage", "dose"])["relief"].mean().unstack()
    assert (relief["low"] > relief["high"]).all()
    assert clinic.value("high", discount=0.9) > clinic.value("low", discount=0.9)
    logs = simulate.clinic(strength=1.0).episodes(30_000, 100)
    totals = np.bincount(logs["patient"], logs["relief"] * 0.9 ** logs["visit"])
    assert_mean_is(totals, clinic.value({"high": 0.5, "low": 0.5}, discount=0.9, start=FIRST_STATES))


def roll_out_example(rules, discount, count=200_000):
    """Follow the equations in the docstring of `simulate.continuous`."""
    rng = np.random.default_rng(6)
    state, total = rng.choice([-1.0, 0.0, 1.0], count), 0
    for time, rule in enumerate(rules):
        action = rule({"state": state}) if callable(rule) else rule
        total += discount**time * (1 + action + 0.4 * state * action - 0.5 * action**2)
        state = 0.2 + 0.5 * state + 0.3 * action + 0.5 * rng.standard_normal(count)
    return total


def rule(rows):
    return 0.5 - 0.8 * rows["state"]


def test_the_continuous_worlds_values_match_rollouts():
    world = simulate.continuous()
    assert_mean_is(roll_out_example([rule] * 40, 0.7), world.value(rule, discount=0.7))
    assert_mean_is(roll_out_example([2.0] * 3, 0.9), world.value(2.0, discount=0.9, horizon=3))
    plan = [rule, -1.0, rule]
    assert_mean_is(roll_out_example(plan, 1.0), world.value(by_step(plan), discount=1, horizon=3))


def test_the_continuous_worlds_logs_follow_its_equations():
    logs = simulate.continuous(strength=2.0, confounding=-3.0, noise=0.25).episodes(10_000, 5)
    state, action, nudge = logs["state"], logs["action"], logs["nudge"]
    regressors = np.column_stack([state**0, state, action, state * action, action**2, action - nudge])
    fitted, squares, *_ = np.linalg.lstsq(regressors, np.column_stack([logs["reward"], logs["next_state"]]))
    np.testing.assert_allclose(fitted.T, [[1, 0, 1, 0.4, -0.5, -3], [0.2, 0.5, 0.3, 0, 0, 0]], atol=0.01)
    np.testing.assert_allclose([*np.sqrt(squares / len(state)), nudge.std()], [0.25, 0.5, 2], rtol=0.01)
    assert_mean_is(nudge * (action - nudge), 0)
    np.testing.assert_array_equal(state[logs["time"] > 0], logs["next_state"][logs["time"] < 4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate.bandit(strength=1.5), "strength must be"),
        (lambda: simulate.bandit(confounding=np.nan), "confounding must be"),
        (lambda: simulate.bandit(noise=[1, 2]), r"noise has shape \(2,\)"),
        (lambda: simulate.tabular(num_states=2.5), "num_states must be a whole number"),
        (lambda: simulate.tabular(num_states=100_000), "low_rank"),
        (lambda: simulate.low_rank(num_features=81), "num_features must be.*to 80"),
        (lambda: simulate.bandit().sample(0), "rows must be"),
        (lambda: simulate.bandit().value(0, discount=1.1), "discount must be"),
        (lambda: simulate.tabular().value(0, discount=1), "do not end"),
        (lambda: simulate.tabular().value(0, discount=0, start=LOGGED_STATES), "depend on the logs"),
        (lambda: simulate.continuous().value(lambda rows: abs(rows["state"]), discount=0.5), "linear"),
        (lambda: simulate.continuous().value(lambda rows: 3 * rows["state"], discount=0.9), "no finite sum"),
        (lambda: simulate.continuous().value(0, discount=0.5, start={"stock": [1]}), "'state' column"),
    ],
)
def test_faulty_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
