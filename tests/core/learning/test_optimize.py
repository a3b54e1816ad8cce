import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.tree_util import Partial
from scipy.optimize import minimize

from ivope_jax import core, simulate
from ivope_jax.core.learning.ascent import ascend
from ivope_jax.core.statistics.stability import amplification

pytestmark = pytest.mark.usefixtures("x64")
S, A = 4, 2
START, EVEN = np.full(S, 1 / S), np.zeros((S, A))


def summarize(logs, naive=False):
    columns = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
    rows = core.Transitions(instrument=logs["action" if naive else "nudge"], **columns)
    return core.summarize(rows, num_states=S, num_actions=A, num_instruments=A, crossed=True)


def fitted_chain(logs, policy):
    """With as many nudges as actions, each state's transitions solve one square system."""
    taken, arrived = np.zeros((S, A, A)), np.zeros((S, A, S + 1))
    np.add.at(taken, (logs["state"], logs["nudge"], logs["action"]), 1)
    np.add.at(arrived, (logs["state"], logs["nudge"], logs["next_state"]), 1)
    return np.einsum("sa,sat->st", policy, np.linalg.solve(taken, arrived))[:, :S]


def norm(logs, policy):
    return 0.1 * np.linalg.norm(np.linalg.inv(np.eye(S) - 0.9 * fitted_chain(logs, policy)), np.inf)


TRACES = []


def tempered(temperature, logits):
    TRACES.append(1)
    return jax.nn.softmax(logits / temperature)


def learn(summary, logits=EVEN, pessimism=1.0, discount=0.9, temperature=1.0):
    apply = Partial(tempered, temperature)
    return core.optimize(summary, None, apply, logits, discount=discount, start=START, pessimism=pessimism)


def objective(summary, policy, pessimism, horizon=None, **estimator):
    setting = {"discount": 0.9, "start": START, "horizon": horizon}
    value = core.value(core.fit(summary, **estimator), policy, **setting)
    return value - pessimism * core.std_error(summary, None, policy, **setting, **estimator)


@pytest.fixture(scope="module")
def logs():
    return simulate.tabular(strength=[0.5, 0.5, 0.2, 0.2]).sample(2000)


def test_the_pessimistic_optimum_is_the_one_that_a_search_without_gradients_finds(logs):
    summary = summarize(logs)
    found = learn(summary, pessimism=3.0)
    peer = minimize(
        lambda first: -objective(summary, np.column_stack([first, 1 - first]), 3.0),
        np.full(S, 0.5),
        method="L-BFGS-B",
        bounds=[(0, 1)] * S,
    )
    assert found.converged and not found.blocked and ((peer.x > 0.05) & (peer.x < 0.95)).any()
    np.testing.assert_allclose(found.objective, -peer.fun, atol=1e-3)
    np.testing.assert_allclose(jax.nn.softmax(found.params)[:, 0], peer.x, atol=0.02)
    np.testing.assert_allclose(found.curve[0], objective(summary, np.full((S, A), 0.5), 3.0), rtol=1e-10)
    assert found.curve.shape == (301,) and found.objective == found.curve.max()


def test_new_numbers_do_not_compile_again(logs):
    learn(summarize(logs))
    before = len(TRACES)
    learn(summarize(logs, naive=True), EVEN + 1, pessimism=2.0, discount=0.5, temperature=2.0)
    assert len(TRACES) == before


def test_the_search_stops_short_of_a_nearly_singular_process():
    world, reached = simulate.tabular(strength=0.08), []
    for seed in range(20):
        logs = world.sample(2000, seed=seed)
        counts = np.zeros((S, A))
        np.add.at(counts, (logs["state"], logs["action"]), 1)
        found = learn(summarize(logs), np.log(counts), pessimism=0.0)
        reached.append(norm(logs, np.asarray(jax.nn.softmax(found.params))))
        assert not found.blocked or (reached[-1] > 1.9 and not found.converged)
    assert max(reached) < 2 and sum(size > 1.9 for size in reached) >= 5


@pytest.mark.parametrize("column, bad", [("reward", np.nan), ("nudge", 0)])
def test_logs_without_an_answer_give_nan(logs, column, bad):
    found = learn(summarize(logs | {column: np.full_like(logs[column], bad)}))
    assert np.isnan(found.params).all() and np.isnan(found.curve).all() and not found.converged


def test_amplification_is_the_stated_norm_and_is_one_for_a_true_mdp():
    policy = np.eye(A)[[0, 1, 1, 0]]
    weak = simulate.tabular(strength=0.03).sample(2000)
    assert norm(weak, policy) > 1.1
    np.testing.assert_allclose(
        amplification(core.fit(summarize(weak)), policy, 0.9, None), norm(weak, policy)
    )
    true_mdp = core.fit(summarize(simulate.tabular(ending=0.1).sample(2000), naive=True))
    for discount in (0.9, 1.0):
        np.testing.assert_allclose(amplification(true_mdp, policy, discount, None), 1)


@pytest.mark.slow
def test_restarts_under_vmap_with_a_horizon_and_another_estimator_maximise_the_public_objective(logs):
    summary, setting = summarize(logs), {"horizon": 3, "ridge": 1e-3, "transitions": "direct"}
    firsts = np.random.default_rng(0).normal(size=(3, 3, S, A))
    found = jax.vmap(
        lambda first: core.optimize(
            summary, None, jax.nn.softmax, first, discount=0.9, start=START, **setting
        )
    )(firsts)
    assert found.converged.all() and np.ptp(found.objective) < 2e-3 < np.ptp(found.curve[:, 0])
    policy = jax.nn.softmax(found.params[0])
    np.testing.assert_allclose(found.objective[0], objective(summary, policy, 1.0, **setting), rtol=1e-10)


@pytest.mark.parametrize(
    "optimizer",
    [optax.lbfgs(), optax.adam(0.1), optax.sgd(optax.constant_schedule(0.2))],
    ids=["lbfgs", "adam", "sgd"],
)
def test_other_optimisers_find_a_known_summit_in_32_bits(optimizer):
    def height(params):
        return -jnp.square(params["x"] - 1).sum() - jnp.square(params["y"] + 2)

    with jax.enable_x64(False):
        first = {"x": jnp.zeros(2), "y": jnp.zeros(())}
        found = ascend(height, lambda p: p["y"], lambda _: jnp.ones(()), first, optimizer, 300, jnp.ones(()))
    assert found.converged and found.objective.dtype == np.float32
    np.testing.assert_allclose([*found.params["x"], found.params["y"]], [1, 1, -2], atol=0.02)


def basis(state, action):
    return jnp.stack([jnp.ones_like(state), state, state**2, action, state * action, action**2], axis=1)


def linear(states, params):
    return basis(states, params["base"] + params["slope"] * states)


@pytest.mark.slow
def test_a_linear_policy_for_continuous_actions_comes_close_to_the_best_one():
    world = simulate.continuous()
    logs = world.sample(20_000)
    summary = core.summarize_rows(instrument=basis(logs["state"], logs["nudge"]), reward=logs["reward"])
    features, apply = basis(logs["state"], logs["action"]), Partial(linear, logs["next_state"])
    found = core.optimize(
        summary,
        features,
        apply,
        {"base": 0.0, "slope": 0.0},
        discount=0.8,
        start=lambda params: linear(world.start["state"], params).mean(axis=0),
    )

    def truth(line):
        return world.value(lambda rows: line[0] + line[1] * rows["state"], discount=0.8)

    best = -minimize(lambda line: -truth(line), [1, 0.3], method="Nelder-Mead").fun
    learned = truth([float(found.params["base"]), float(found.params["slope"])])
    assert found.converged and best - learned < 0.01 * (best - truth([0, 0]))

    model, policy = core.fit(summary, features), apply(found.params)
    radius = np.abs(np.linalg.eigvals(core.transition_matrix(model, policy))).max()
    np.testing.assert_allclose(amplification(model, policy, 0.8, None), 0.2 / (1 - 0.8 * radius), rtol=1e-3)
