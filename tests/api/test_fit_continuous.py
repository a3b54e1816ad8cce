"""Learned and given features, against exact values and against fits by formula."""

import pickle
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ivope_jax as iv
from ivope_jax.core.features import product
from ivope_jax.core.numerics import krylov
from ivope_jax.runtime import programs
from ivope_jax.runtime.batched import assess_in_batches

pytestmark = pytest.mark.filterwarnings("error::ivope_jax.IVOPEWarning")
slow = pytest.mark.slow

LINEAR = iv.simulate.continuous()
ROLES = {"state": "state", "next_state": "next_state", "action": "action", "reward": "reward"}
RULES = {"still": 0.0, "rule": lambda rows: 0.5 - 0.3 * rows["state"]}
BANDIT = {"action": "dose", "reward": "reward"}


def gain(x, group):
    return np.sin(2 * x) * np.where(group == "old", 2, -1)


def bandit(rows, seed=0):
    """The dose's effect bends with x and differs by group. Three further columns are noise."""
    rng = np.random.default_rng(seed)
    x, group, nudge = rng.uniform(-2, 2, rows), rng.choice(["old", "young"], rows), rng.integers(2, size=rows)
    hidden = rng.normal(size=rows)
    dose = np.where(hidden + 3 * nudge > 1.5, "high", "low")
    reward = x + (dose == "high") * gain(x, group) + hidden
    noise = {f"noise_{k}": rng.normal(size=rows) for k in range(3)}
    return pd.DataFrame({"x": x, "group": group, **noise, "nudge": nudge, "dose": dose, "reward": reward})


def fit_bandit(logs, state=("x", "group", "noise_0", "noise_1", "noise_2"), **options):
    return iv.fit_continuous(logs, state=list(state), **BANDIT | {"instrument": ["nudge", *state]} | options)


def targeted(rows):
    return np.where(gain(np.asarray(rows["x"]), np.asarray(rows["group"])) > 0, "high", "low")


def true_gain(logs):
    return np.maximum(gain(logs["x"], logs["group"]), 0).mean()


def gain_of(fit):
    return fit.evaluate({"targeted": targeted, "low": "low"}, discount=0).contrast("targeted", "low")


def quietly(job, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", iv.IVOPEWarning)
        return job(*arguments, **options)


def assert_covers(found, truth, errors=3):
    np.testing.assert_array_less(np.abs(found.value - truth), errors * found.std_error)


@slow
def test_it_finds_the_columns_that_matter_and_removes_the_confounding():
    logs = bandit(4000)
    fit = fit_bandit(logs)
    assert set(fit._problem.feature_map.relevant_columns) == {"x", "group"}
    assert "Columns taken as linear at most: 'noise_0', 'noise_1', 'noise_2'" in repr(fit)
    found = gain_of(fit)
    assert_covers(found, true_gain(logs))
    assert found.std_error[0] < 0.05 and "The features grew through" in repr(found)


@slow
def test_row_order_units_and_the_library_change_nothing():
    import polars as pl

    logs = bandit(4000)
    other = logs.sample(frac=1, random_state=0).assign(noise_0=lambda rows: 1e3 * rows["noise_0"] + 1e6)
    ours, theirs = (quietly(gain_of, fit_bandit(x)) for x in (logs, pl.DataFrame(other.to_dict("list"))))
    np.testing.assert_allclose([ours.value, ours.std_error], [theirs.value, theirs.std_error], rtol=1e-6)


@slow
def test_the_usual_analyses_work_and_a_fit_survives_a_pickle():
    logs = bandit(1000)
    fit = fit_bandit(logs, ("x", "group"))
    found = quietly(gain_of, fit)
    np.testing.assert_array_equal(quietly(gain_of, pickle.loads(pickle.dumps(fit))).value, found.value)
    assert quietly(gain_of, fit.naive()).value[0] > true_gain(logs) + 3 * found.std_error[0]
    assert quietly(fit.diagnostics).num_levels == fit._problem.rank
    assert "features" in str(quietly(found.diagnostics)).lower()
    priced = quietly(fit.evaluate, {"high": "high"}, discount=0, cost={"high": 2.0})
    np.testing.assert_allclose(priced.value + 2, quietly(fit.evaluate, {"high": "high"}, discount=0).value)
    draws = quietly(found.bootstrap, 100)
    assert 0.7 < draws.std_error[0] / found.std_error[0] < 1.6


@slow
def test_the_jackknife():
    logs = bandit(2000).query("group == 'old'")
    assert_covers(quietly(gain_of, fit_bandit(logs, ("x", "group"), method="jackknife")), true_gain(logs))


@slow
def test_a_state_that_is_not_trusted_is_not_identified_by_a_coin():
    with pytest.raises(iv.NotIdentifiedError, match="lacks the state's 'x'"):
        gain_of(fit_bandit(bandit(1000), ("x", "group"), instrument=["nudge", "group"]))


@slow
def test_continuous_actions_over_time():
    logs = LINEAR.episodes(1000, 8)
    fit = iv.fit_continuous(logs, **ROLES, instrument=["nudge", "state"], episode="episode", time="time")
    found = quietly(fit.evaluate, RULES, start=iv.FIRST_STATES, discount=1, horizon=4)
    assert_covers(found, [LINEAR.value(rule, discount=1, horizon=4) for rule in RULES.values()])
    assert found.std_error.max() < 0.4


@slow
def test_a_two_level_nudge_warns_that_a_curve_cannot_be_seen():
    logs = LINEAR.sample(500)
    with pytest.warns(iv.IVOPEWarning, match="taken as linear"):
        iv.fit_continuous(logs | {"nudge": logs["nudge"] > 0}, **ROLES, instrument=["nudge", "state"])


@slow
def test_values_that_the_features_cannot_follow_draw_a_warning():
    logs = bandit(600).assign(reward=lambda rows: np.sin(16 * rows["x"]) + rows["noise_0"] / 100)
    with pytest.warns(iv.IVOPEWarning) as caught:
        fit_bandit(logs, ("x",)).evaluate({"low": "low"}, discount=0, start={"x": [0.09, 0.1]})
    assert any("have not settled" in str(one.message) for one in caught)


def quadratic(state, action):
    return jnp.array([1, state[0], state[0] ** 2, action, state[0] * action, action**2])


def in_batches(states, actions):
    return jnp.column_stack([states[:, 0] ** i * actions**j for i in range(3) for j in range(3 - i)])


@slow
@pytest.mark.parametrize("features", [quadratic, in_batches])
@pytest.mark.usefixtures("two_stages")
def test_a_function_gives_what_the_same_formulas_do(features):
    logs, setting = LINEAR.sample(2000), {"discount": 0.8, "start": LINEAR.start}
    fit = iv.fit_continuous(logs, **ROLES, instrument=["nudge", "state"], features=features)
    columns = LINEAR.columns | {"instrument": "(state + I(state**2)) * (nudge + I(nudge**2))"}
    ours, theirs = (
        x.evaluate(RULES, **setting) for x in (fit, iv.fit_formula(logs, features=LINEAR.features, **columns))
    )
    np.testing.assert_allclose([ours.value, ours.std_error], [theirs.value, theirs.std_error], rtol=1e-7)


@slow
def test_a_stack_is_solved_alike_by_iteration_and_directly_even_if_that_stalls(monkeypatch):
    world = iv.simulate.pendulum()
    problem = iv.fit_continuous(world.episodes(200, 20), **world.columns)._problem
    quantities = problem.values(world.networks(17), 0.9, world.start, None)[1]
    direct = assess_in_batches(problem.engine, quantities)
    monkeypatch.setattr(product, "LEAST_WIDTH", 1)
    monkeypatch.setattr(product, "LEAST_ROWS_PER_FEATURE", 1)
    for steps, exact in ((100, False), (1, True)):
        monkeypatch.setattr(krylov, "MOST_STEPS", steps)
        programs._program.cache_clear()
        found = assess_in_batches(problem.engine, quantities)
        np.testing.assert_allclose(
            [found.value, found.std_error], [direct.value, direct.std_error], rtol=1e-4
        )
        assert (np.abs(found.value / direct.value - 1).max() < 1e-11) == exact
    programs._program.cache_clear()


@slow
def test_a_learned_network_beats_the_random_ones():
    world = iv.simulate.pendulum()
    stack, setting = world.networks(5), {"discount": 0.9, "start": world.start}
    fit = iv.fit_continuous(world.episodes(200, 20), **world.columns)
    first = iv.parametric(stack.apply, jax.tree.map(lambda leaf: 0.3 * leaf[0], stack.params))
    learned = quietly(fit.optimize, policy=first, steps=15, **setting)
    assert world.value(learned, **setting) > world.value(stack, **setting).max()


@slow
def test_a_faint_column_still_counts_when_the_nudge_or_a_policy_depends_on_it():
    rng = np.random.default_rng(0)
    (x, w, hidden, noise), site = rng.normal(size=(4, 1000)), rng.integers(4, size=1000)
    z = rng.normal(size=1000) + 2 * (site >= 2)
    price = z + hidden / 2
    reward = 2 * x + price * (1 + 0.06 * w) + 0.4 * (site >= 2) + hidden / 2 + noise
    logs = {"x": x, "w": w, "site": pd.Categorical(site), "z": z, "price": price, "reward": reward}
    state = ["x", "w", "site"]
    fit = iv.fit_continuous(logs, state=state, action="price", instrument=["z", *state], reward="reward")
    policies = {"with": lambda rows: np.sign(rows["w"]), "against": lambda rows: -np.sign(rows["w"])}
    found = quietly(fit.evaluate, policies, discount=0)
    assert "w" not in fit._problem.feature_map.relevant_columns
    assert_covers(quietly(found.contrast, "with", "against"), 0.12 * np.abs(w).mean())


@slow
def test_a_next_state_that_no_row_began_in_has_no_value():
    logs = LINEAR.sample(500) | {"broken": np.zeros(500), "next_broken": 1.0 * (np.arange(500) % 12 == 0)}
    roles = ROLES | {"state": ["state", "broken"], "next_state": ["next_state", "next_broken"]}
    fit = iv.fit_continuous(logs, **roles, instrument=["nudge", "state", "broken"])
    with pytest.raises(iv.NotIdentifiedError, match="where no logged row does"):
        fit.evaluate(RULES, discount=0.5, start=iv.LOGGED_STATES)


@slow
def test_a_randomised_nudge_covers_or_warns_when_the_confounder_lasts():
    rng, people, steps = np.random.default_rng(0), 1000, 8
    keen, (nudge, shock) = rng.normal(size=(people, 1)), rng.normal(size=(2, people, steps))
    action, state = nudge + keen, np.tile(keen, steps + 1)
    for step in range(steps):
        state[:, step + 1] = 0.5 * state[:, step] + action[:, step] + 0.3 * shock[:, step]
    columns = {"state": state[:, :-1], "next_state": state[:, 1:], "nudge": nudge, "action": action}
    columns["reward"] = state[:, :-1] + action + 2 * keen
    logs = {name: column.ravel() for name, column in columns.items()}
    logs["person"], logs["week"] = np.divmod(np.arange(people * steps), steps)
    fit = iv.fit_continuous(
        logs, **ROLES, instrument=iv.randomized("nudge", given=[]), episode="person", time="week"
    )
    found = quietly(fit.evaluate, {"up": 0.5, "down": -0.5}, discount=0.5, start=iv.FIRST_STATES)
    gap = quietly(found.contrast, "up", "down")
    error = abs(gap.value[0] - (1 + 0.5 / (1 - 0.25)) / (1 - 0.5))
    assert error < 0.25 and (
        error < 2 * gap.std_error[0] or "towards the confounded" in " ".join(repr(gap).split())
    )


@slow
def test_damping_under_a_weak_nudge_covers_or_warns():
    for seed in range(3):
        logs = bandit(1000, seed)
        kept = np.random.default_rng(seed).random(1000) < 0.15
        logs["nudge"] = np.where(kept, logs["nudge"], np.roll(logs["nudge"], 1))
        found = quietly(gain_of, fit_bandit(logs, ("x", "group")))
        covers = abs(found.value[0] - true_gain(logs)) < 2 * found.std_error[0]
        assert covers or "instrument is weak" in repr(found)


@slow
def test_nearly_collinear_features_get_an_instrument_of_their_full_rank(x64):
    def flat(state, dose):
        return jnp.outer(dose == jnp.arange(2), jnp.exp(state[0] * jnp.arange(6) / 20)).ravel()

    problem = fit_bandit(bandit(1000), ("x",), features=flat)._problem
    assert problem.rank == problem.naive.rank == 12
