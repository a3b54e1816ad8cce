"""The function that is evaluated is the one that its owner runs."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose
from scipy import stats

import ivope_jax as iv
from ivope_jax import core

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
WORLD = iv.simulate.continuous(strength=2)
LOGS = WORLD.sample(1000)
AT = {"discount": 0.8, "start": iv.LOGGED_STATES}


@pytest.fixture(scope="module")
def fit():
    return iv.fit_formula(LOGS, features=WORLD.features, **WORLD.columns)


def as_its_owner_runs_it(apply, params):
    return lambda rows: np.ravel(apply(params, jnp.asarray(rows["state"])[:, None]))


def random_features(weights, states):
    return jnp.tanh(states @ jax.random.normal(jax.random.key(3), (1, 3))) @ weights


@pytest.mark.parametrize("x64", [False, True])
def test_a_key_draws_what_it_does_for_its_owner(fit, x64):
    with jax.enable_x64(x64):
        policy = iv.parametric(random_features, weights := np.full((3, 1), 0.5, np.float32))
        expected = fit.evaluate({"own": as_its_owner_runs_it(random_features, weights)}, **AT).value
    with jax.enable_x64(not x64):
        assert_allclose(
            fit.evaluate({"p": pickle.loads(pickle.dumps(policy))}, **AT).value, expected, rtol=1e-6
        )


def test_it_is_learned_and_shipped_in_that_mode_too(fit, tmp_path):
    centre = np.array([[0.1]])

    def apply(weights, states):
        assert (weights.dtype, states.dtype) == (jnp.float32, jnp.float32)
        return 1 + random_features(weights, states - centre)

    learned = fit.optimize(policy=iv.parametric(apply, np.zeros(3)), **AT)
    own = jax.jit(apply)(learned.params, jnp.array([[0.5]]))
    assert learned.curve[-1] > learned.curve[0] + 0.1
    learned.save(tmp_path / "rule.json")
    with jax.enable_x64(True):
        assert_allclose(iv.load_policy(tmp_path / "rule.json", apply).predict({"state": 0.5}), own, rtol=1e-6)


def test_a_threshold_rounds_as_it_does_for_its_owner(fit):
    policy = iv.parametric(lambda cut, states: 1.0 * (states[:, 0] >= cut), np.float32(0.1))
    assert_allclose(*fit.evaluate({"p": policy, "one": 1}, discount=0, start={"state": [0.1]}).value)


def test_an_action_in_32_bits_is_the_logged_one():
    logs = {"dose": np.tile([0.1, 0.7], 50), "reward": np.tile([0.0, 1.0], 50)}
    fit = iv.fit_formula(logs, features="I(dose >= 0.7)", instrument=None, action="dose", reward="reward")
    policy = iv.parametric(lambda dose, states: jnp.full(len(states), dose), 0.7)
    assert_allclose(fit.evaluate({"high": policy}, discount=0).value, 1)


def test_features_run_in_their_owners_mode():
    def features(state, action):
        # The last three are collinear, but for round-off in 32 bits.
        shares = jax.nn.softmax(state[0] * jax.random.normal(jax.random.key(0), (3,)))
        return jnp.concatenate([jnp.array([1, action, state[0] * action, action**2]), shares])

    roles = {"state": "state", "action": "action", "reward": "reward", "instrument": ["nudge", "state"]}
    with pytest.warns(iv.IVOPEWarning, match="32 bits, where the other features give 'f6'"):
        fit = iv.fit_continuous(LOGS, **roles, features=features)
    result = fit.evaluate({1: 1}, discount=0, start={"state": [0.5]})
    own = jax.vmap(features)(jnp.asarray(LOGS["state"])[:, None], jnp.asarray(LOGS["action"]))
    assert_allclose(result.to_core()[1], own, atol=1e-5)
    fewer = iv.fit_continuous(LOGS, **roles, features=lambda state, action: features(state, action)[:-1])
    assert_allclose(fewer.evaluate({1: 1}, discount=0, start={"state": [0.5]}).value, result.value, 1e-5)
    assert abs(result.value[0] - 1.7) < 3 * result.std_error[0] < 0.5


def in_nnx(key):
    from flax import nnx  # Flax lags the newest JAX, under which this file is collected too.

    return each_row, nnx.Linear(1, 1, rngs=nnx.Rngs(key))


def in_linen(key):
    from flax import linen

    return linen.Dense(1).apply, linen.Dense(1).init(key, jnp.ones((1, 1)))


def each_row(module, states):
    return jax.vmap(module)(states)


MODULES = {
    "equinox": lambda key: (each_row, eqx.nn.MLP(1, 1, 4, 1, jnp.tanh, key=key)),
    "nnx": in_nnx,
    "linen": in_linen,
}


def quadratic(states, actions):
    state = states[:, 0]
    return jnp.stack([state**0, state, state**2, actions, state * actions, actions**2], axis=1)


@pytest.mark.parametrize(
    "library", ["equinox", *(pytest.param(x, marks=pytest.mark.slow) for x in ("nnx", "linen"))]
)
def test_modules_work_in_the_core_as_in_a_fit(fit, library):
    (apply, first), (_, second) = (MODULES[library](jax.random.key(seed)) for seed in (0, 1))
    states = LOGS["state"][:, None]
    summary = core.summarize_rows(
        instrument=core.by_rows(quadratic, states, LOGS["nudge"]), reward=LOGS["reward"]
    )
    features = core.feature_function(
        quadratic, state=states, action=LOGS["action"], next_state=LOGS["next_state"][:, None]
    )
    both = jax.tree.map(lambda a, b: jnp.stack([a, b]) if eqx.is_array(a) else a, first, second)
    expected = fit.evaluate(iv.parametric(apply, both, stacked=True), **AT).value
    setting = {"discount": 0.8, "start": states}
    assert_allclose(
        core.evaluate(summary, features, Partial(apply, both), **setting).value, expected, rtol=1e-3
    )
    ascent = core.optimize(
        summary, features, lambda x: Partial(apply, x), first, steps=10, pessimism=0, **setting
    )
    assert jax.tree.structure(ascent.params) == jax.tree.structure(first) and ascent.objective > expected[0]
    assert_allclose(
        core.value(core.fit(summary, features), Partial(apply, ascent.params), **setting),
        ascent.objective,
        1e-4,
    )


@pytest.mark.slow
@pytest.mark.parametrize("width", [8, 16])
def test_a_network_does_not_climb_negative_visits(width):
    fit = iv.fit_formula(WORLD.sample(2000), features=WORLD.features, **WORLD.columns)
    for seed in range(3):
        network = eqx.nn.MLP(1, "scalar", width, 1, jnp.tanh, key=jax.random.key(seed))
        learned, rng = fit.optimize(policy=iv.parametric(each_row, network), **AT), np.random.default_rng(0)
        state, earned = rng.normal(size=2000), 0
        for step in range(30):
            action = learned.predict({"state": state})
            earned += 0.8**step * np.mean(1 + action + 0.4 * state * action - 0.5 * action**2)
            state = 0.2 + 0.5 * state + 0.3 * action + 0.5 * rng.normal(size=2000)
        assert earned > 9 and learned.curve[-1] < 11, seed


def normal(params, states):
    return params[0] + params[1] * states, jnp.exp(params[2])


def test_a_gaussian_policy_has_the_moments_of_its_law(fit):
    policies = iv.gaussian(normal, np.array([[1.0, 0.2, np.log(0.7)], [0.5, 0.0, -30.0]]), stacked=True)
    # Two points with the same mean and variance are the same to quadratic features.
    two_points = iv.gaussian(normal, np.array([0.5, 0.0, np.log(0.7)]))
    assert_allclose(
        *fit.evaluate({"normal": two_points, "two": {-0.2: 0.5, 1.2: 0.5}}, **AT).value, rtol=1e-6
    )
    assert_allclose(fit.evaluate(policies, **AT).value[1], fit.evaluate({"flat": 0.5}, **AT).value[0])


@pytest.mark.parametrize("start", [{"state": [0.3]}, iv.LOGGED_STATES])
def test_a_gaussian_policy_meets_a_jump_in_the_features(start):
    logs = LOGS | {"reward": 1.0 * (LOGS["action"] > 0.4)}
    fit = iv.fit_formula(
        logs, features="state + I(action > 0.4)", instrument=None, action="action", reward="reward"
    )
    result = fit.evaluate({"p": iv.gaussian(normal, np.zeros(3))}, discount=0, start=start)
    assert_allclose(result.value, stats.norm.sf(0.4), atol=5e-3)


def test_a_gaussian_policy_is_learned_saved_and_drawn_from(fit, tmp_path):
    def apply(line, states):
        return line[0] + line[1] * states[:, 0], 0.5

    learned = fit.optimize(policy=iv.gaussian(apply, np.zeros(2)), discount=0, start=iv.LOGGED_STATES)
    assert_allclose(learned.params, [1, 0.4], atol=0.1)
    learned.save(tmp_path / "rule.json")
    loaded, states = iv.load_policy(tmp_path / "rule.json", apply), {"state": np.ones(4000)}
    drawn = loaded.predict(states, seed=jax.random.key(0))
    assert stats.kstest(drawn, stats.norm(learned.params.sum(), 0.5).cdf).pvalue > 0.01
    with pytest.warns(iv.IVOPEWarning, match="took its mean"):
        assert_allclose(loaded.predict(states), loaded(states)[0])
    assert_allclose(
        *fit.evaluate({"loaded": loaded, "given": iv.gaussian(apply, learned.params)}, **AT).value, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("apply", "cause"), [(lambda _, s: s[:, 0], "tuple"), (lambda _, s: (s, -1.0), "is not negative")]
)
def test_a_gaussian_policy_is_checked(fit, apply, cause):
    with pytest.raises(iv.InputError, match=cause):
        fit.evaluate({"p": iv.gaussian(apply, ())}, **AT)


def test_a_gaussian_policy_needs_a_continuous_action():
    logs = LOGS | {"action": 1 * (LOGS["action"] > 0)}
    fit = iv.fit_formula(logs, features="action + state", instrument=None, action="action", reward="reward")
    with pytest.raises(iv.InputError, match="over two values"):
        fit.evaluate({"p": iv.gaussian(normal, np.zeros(3))}, discount=0)
