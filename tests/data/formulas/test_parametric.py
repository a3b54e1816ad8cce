"""Parametric policies give the features of the same policies written for tables."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import ivope_jax as iv
from ivope_jax.core.methods.two_stage import TWO_STAGE
from ivope_jax.data.formulas import outputs
from ivope_jax.data.formulas.reading import read_formula_logs
from ivope_jax.data.formulas.sources import open_logs
from ivope_jax.data.formulas.specification import Specification
from ivope_jax.problems.formula import formula_problem

RNG, ROWS = np.random.default_rng(0), 2500
LOGS = pd.DataFrame(
    {
        "x": RNG.normal(size=ROWS),
        "next_x": RNG.normal(size=ROWS),
        "town": RNG.choice(["c", "a", "b"], ROWS),
        "size": pd.Categorical(RNG.choice(["small", "big"], ROWS), ["none", "small", "big"]),
        "week": RNG.choice([5, 9], ROWS),
        "dose": RNG.choice([10, -2, 3], ROWS),
        "offer": pd.Categorical(RNG.choice(["low", "high"], ROWS), ["low", "mid", "high"]),
        "z": RNG.normal(size=ROWS),
        "r": RNG.normal(size=ROWS),
    }
)


def problem_of(features, action):
    """Read the logs without fitting them, which would take most of the time."""
    names, load = open_logs(LOGS)
    roles = {"instrument": "z", "action": action, "reward": "r", "next_state": {"x": "next_x"}}
    specification = Specification.of(names, {}, features=features, **roles)
    return formula_problem(specification, read_formula_logs(load(names), specification), TWO_STAGE, 0.0)


@pytest.fixture(scope="module")
def doses():
    return problem_of("x * dose + I(dose**2)", "dose")


def read(problem, policies, horizon=None):
    return problem.values(policies, 0.9, iv.LOGGED_STATES, horizon)[1]


def assert_alike(left, right, atol=1e-12):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=atol), left.batch(), right.batch())


def linear(weights, states):
    return jax.nn.softmax(states @ weights)


def by_hand(weights):
    return lambda rows: dict(zip((-2, 3, 10), softmax(rows[["x"]].values @ weights, axis=1).T, strict=True))


def test_columns_and_actions_come_in_the_documented_order(x64):
    problem = problem_of("C(offer) * (town + x + size + C(week))", "offer")
    weights = RNG.normal(size=(4, 2)) / 3

    def rule(rows):
        states = [rows["town"].map({"a": 0, "b": 1, "c": 2}), rows["x"], rows["size"].cat.codes, rows["week"]]
        return dict(zip(("low", "high"), softmax(np.column_stack(states) @ weights, axis=1).T, strict=True))

    given = {0: iv.parametric(linear, weights), 1: iv.parametric(lambda _, s: s[:, 1] > 0, None)}
    expected = {0: rule, 1: lambda rows: np.where(rows["x"] > 0, "high", "low")}
    assert_alike(read(problem, given), read(problem, expected))


def test_several_action_columns_take_probabilities_of_their_combinations():
    problem, chances = problem_of("x + C(offer) * C(dose)", ["offer", "dose"]), np.arange(6) / 15
    pairs = [(offer, dose) for offer in ("low", "high") for dose in (-2, 3, 10)]
    policy = iv.parametric(lambda p, s: jnp.tile(p, (len(s), 1)), chances)
    assert_alike(read(problem, {0: policy}), read(problem, {0: dict(zip(pairs, chances, strict=True))}))
    with pytest.raises(iv.InputError, match=r"must return \(n, 6\) probabilities"):
        read(problem, {0: iv.parametric(lambda p, s: s[:, 0], ())})


def test_float32_products_ask_for_full_precision(doses):
    programs = []

    def apply(_, states):
        programs.append(str(jax.make_jaxpr(jnp.matmul)(*np.ones((2, 3, 3), np.float32))))
        return states[:, 0]

    read(doses, {0: iv.parametric(apply, ())})
    assert programs and all("HIGHEST" in program for program in programs)


class Module(NamedTuple):
    weights: Any
    activation: Any
    repeats: int
    key: Any


def test_any_pytree_works_in_any_step(doses):
    def apply(module, states):
        hidden = module.activation(jax.lax.mul(states, module.weights["scale"]))
        return sum(hidden[:, 0] for _ in range(module.repeats))

    policy = iv.parametric(apply, Module({"scale": np.float32(0.5)}, jnp.tanh, 3, jax.random.key(0)))
    assert policy.params.weights["scale"].dtype == np.float32

    def rule(rows):
        return 3 * np.tanh(rows["x"] / 2)

    given, expected = ({0: iv.by_step([each, 3, each])} for each in (policy, rule))
    assert_alike(read(doses, given, 3), read(doses, expected, 3), atol=1e-5)


def test_a_large_stack_is_traced_once_and_computed_late_from_a_copy(doses, monkeypatch, x64):
    monkeypatch.setattr(outputs, "KEPT_ENTRIES", 0)
    monkeypatch.setattr(outputs, "MOST_POLICIES", 2)
    weights, traces, scale = RNG.normal(size=(13, 1, 3)), [], [1.0]
    expected = read(doses, {row: by_hand(each) for row, each in enumerate(weights)})

    def apply(weights, states):
        traces.append(1)
        return linear(scale[0] * weights, states)

    found = read(doses, iv.parametric(apply, weights, stacked=True))
    weights[:] = 0
    with ThreadPoolExecutor(4) as pool:
        late = list(pool.map(found.policies.__getitem__, range(13)))
    np.testing.assert_allclose(late, list(expected.policies), atol=1e-12)
    assert len(traces) == 1 and found.policies.names == tuple(range(13))
    assert len(pickle.dumps(found.policies.plans)) < len(pickle.dumps(expected.policies.plans))
    assert_alike(pickle.loads(pickle.dumps(found)), expected)
    scale[0] = 2.0
    with pytest.raises(iv.InputError, match="has changed"):
        pickle.loads(pickle.dumps(found)).batch()


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda p, s: s * jnp.ones((1, 3)), "add jax.nn.softmax"),
        (lambda p, s: jnp.ones((len(s), 2)) / 2, r"\(n, 3\) probabilities of the actions -2, 3, 10"),
        (lambda p, s: s[:, :, None], r"or \(n,\) actions"),
        (lambda p, s: jnp.log(s[:, 0]), "returns nan at x=-"),
        (lambda p, s: s[:, 0] - s[:, 0].mean(), "looks at other rows"),
        (lambda p, s: jax.random.normal(jax.random.key(0), (len(s),)), "random"),
        (lambda p, s: (s * jnp.arange(3)[None]).argmax(axis=1), "as argmax does"),
        (lambda p, s: np.tanh(s[:, 0]), "Write it with jax.numpy"),
    ],
)
def test_a_wrong_function_is_refused(doses, apply, message):
    with pytest.raises(iv.InputError, match=f"(?s)Policy 'mine'.*{message}"):
        read(doses, {"mine": iv.parametric(apply, {})})


def test_a_wrong_stack_is_refused(doses):
    with pytest.raises(iv.InputError, match="same leading axis"):
        iv.parametric(linear, [np.ones(2), np.ones(3)], stacked=True)
    centred = iv.parametric(lambda p, s: p * (s[:, 0] - s.mean()), np.arange(20.0) // 19, stacked=True)
    with pytest.raises(iv.InputError, match="looks at other rows"):
        read(doses, centred)
    with pytest.raises(iv.InputError, match="in place of the mapping"):
        read(doses, {"all": centred})
    with pytest.raises(iv.InputError, match="formula and continuous fits only"):
        iv.simulate.bandit().value(iv.parametric(linear, np.ones((1, 2))), discount=0)


def test_places_among_many_actions_are_not_taken_for_actions():
    rng = np.random.default_rng(0)
    nudge = 2.0 * rng.integers(25, size=500)
    logs = {"x": rng.normal(size=500), "nudge": nudge, "dose": nudge, "gain": rng.normal(size=500)}
    fit = iv.fit_formula(logs, features="dose + x", instrument="nudge + x", action="dose", reward="gain")
    with pytest.raises(iv.InputError, match="as argmax does"):
        fit.evaluate({"rule": iv.parametric(lambda p, s: jnp.full(len(s), 23), np.zeros(1))}, discount=0)
