"""Instruments, features and policies given as functions, against arrays and a closed form in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax import core
from ivope_jax.core.features import function
from ivope_jax.core.numerics import krylov, rows

pytestmark = pytest.mark.usefixtures("x64")

N, ACTIONS, RNG = 601, np.array([-1.0, 0.0, 1.0]), np.random.default_rng(0)
STATE, HIDDEN, NUDGE = RNG.uniform(-1, 1, N), RNG.normal(size=N), RNG.choice(ACTIONS, N)
ACTION = np.where(RNG.random(N) < 0.7, NUDGE, np.sign(HIDDEN))
REWARD, ENDED = STATE * ACTION + HIDDEN, RNG.random(N) < 0.1
NEXT = 0.5 * STATE + 0.2 * ACTION + 0.2 * RNG.normal(size=N)
WEIGHT, CLUSTER, STARTS = RNG.integers(3, size=N), np.arange(N) // 7, np.array([-0.5, 0.1, 0.3])
PARAMS = RNG.normal(size=(3, 2, 3))
GROUPED = {"weight": WEIGHT, "cluster": CLUSTER, "num_clusters": 90}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_ENTRIES", 64)


@pytest.fixture
def iterated(monkeypatch):
    monkeypatch.setattr(function, "WIDTH_PER_ACTION", 1)
    monkeypatch.setattr(function, "LEAST_POLICIES", 2)
    yield
    jax.clear_caches()


def phi(state, action):
    return jnp.stack([state**0, state, state**2, action, state * action], axis=1)


def psi(state, nudge):
    return jnp.column_stack([phi(state, nudge), nudge**2, state - nudge])  # The last is redundant.


def chances(params, states):
    return jax.nn.softmax(params[:1] + states[:, None] * params[1:])


def dose(params, states):
    return jnp.tanh(params[0, 0] + states * params[1, 0])


def mixed(apply, params, states):
    made = apply(params, states)
    if made.ndim == 1:
        return phi(states, made)
    return sum(made[:, [j]] * phi(states, 0 * states + action) for j, action in enumerate(ACTIONS))


def as_functions(apply, params, ended=ENDED, phi=phi, **options):
    """Return the summary, features, policy and start."""
    # Copies, since JAX remembers the float mode in which it first saw an array.
    state, nudge, action, reward, listed, starts = map(
        np.copy, (STATE, NUDGE, ACTION, REWARD, ACTIONS, STARTS)
    )
    options = jax.tree.map(lambda x: x.copy() if np.ndim(x) else x, options)
    summary = core.summarize_rows(instrument=core.by_rows(psi, state, nudge), reward=reward, **options)
    features = core.feature_function(
        phi,
        state=state,
        action=action,
        next_state=np.where(ended, np.nan, NEXT),
        ended=ended.copy(),
        actions=listed,
    )
    return summary, features, Partial(apply, params), starts


def as_arrays(apply, params, **options):
    summary = core.summarize_rows(instrument=psi(STATE, NUDGE), reward=REWARD, **options)
    following = ~ENDED[:, None] * mixed(apply, params, NEXT)
    return summary, phi(STATE, ACTION), following, mixed(apply, params, STARTS).mean(axis=0)


def closed_form(apply, params, discount=0.9):
    """Return the value, and its clustered error by complex-step derivatives in the clusters' weights."""
    basis, own = np.asarray(psi(STATE, NUDGE))[:, :-1], np.asarray(phi(STATE, ACTION))
    difference = own - discount * ~ENDED[:, None] * np.asarray(mixed(apply, params, NEXT))
    target = np.asarray(mixed(apply, params, STARTS)).mean(axis=0)

    def value(weight):
        zeta = basis @ np.linalg.solve(basis.T * weight @ basis, basis.T * weight @ own)
        fitted = zeta.T * weight
        return target @ np.linalg.solve(fitted @ difference, fitted @ REWARD)

    used = np.unique(CLUSTER[WEIGHT > 0])
    scores = np.array([value(WEIGHT * (1 + 1e-20j * (code == CLUSTER))).imag * 1e20 for code in used])
    return value(WEIGHT), np.sqrt(len(used) / (len(used) - 1) * (scores**2).sum())


def evaluate(summary, features, policies, start, discount=0.9, **options):
    return core.evaluate(summary, features, policies, discount=discount, start=start, **options)


@pytest.mark.parametrize(
    ("apply", "bits"),
    [(chances, 64), *(pytest.param(*case, marks=pytest.mark.slow) for case in ((dose, 64), (chances, 32)))],
)
def test_values_and_errors_equal_the_closed_form(apply, bits, iterated):
    expected = np.array([closed_form(apply, params) for params in PARAMS]).T
    with jax.enable_x64(bits == 64):
        found = evaluate(*as_functions(apply, PARAMS.copy(), **GROUPED))
    assert_allclose([found.value, found.std_error], expected, rtol=1e-7 if bits == 64 else 1e-3)


@pytest.mark.slow
def test_an_iteration_that_stops_short_gives_no_number(iterated, monkeypatch):
    monkeypatch.setattr(krylov, "MOST_STEPS", 1)
    params = np.concatenate([PARAMS[:2], np.nan * PARAMS[2:]])
    found = evaluate(*as_functions(chances, params))
    assert found.status.tolist() == [5, 5, 4] and np.isnan([found.value, found.std_error]).all()


@pytest.mark.slow
def test_iteration_has_derivatives_with_redundant_features_and_no_discount(iterated):
    def redundant(state, action):
        return jnp.column_stack([phi(state, action), state + action])

    def total(step, summary, features):
        found = evaluate(summary, features, Partial(chances, PARAMS * (1 + step)), STARTS, 1 - step / 10)
        return (found.value - found.std_error).sum(), found.status

    both = jax.jit(jax.value_and_grad(total, has_aux=True))
    ending, endless = (
        as_functions(chances, PARAMS, ended, redundant)[:2] for ended in (ENDED, np.zeros(N, bool))
    )
    up, down = (both(step, *ending)[0][0] for step in (1e-4, -1e-4))
    assert np.isfinite(up)
    assert_allclose(both(0.0, *ending)[1], (up - down) / 2e-4, rtol=1e-5)
    assert both(0.0, *endless)[0][1].tolist() == [2, 2, 2]


def value(summary, features, policy, start, horizon=None, **options):
    return core.value(
        core.fit(summary, features, **options), policy, discount=0.9, start=start, horizon=horizon
    )


def search(summary, features, policy, start):
    arrays = not callable(policy)
    apply = (lambda p: as_arrays(chances, p)[2]) if arrays else (lambda p: Partial(chances, p))
    first = (lambda p: as_arrays(chances, p)[3]) if arrays else start
    return core.optimize(summary, features, apply, PARAMS[0], discount=0.9, start=first, steps=3).curve


JOBS = {
    "value_coefficients": lambda s, f, p, _: core.value_coefficients(core.fit(s, f), p, discount=0.9),
    "horizon": lambda s, f, p, start: core.std_error(s, f, p, discount=0.9, start=start, horizon=3),
    "influence": lambda s, *given: core.influence(lambda logs: value(logs, *given), s).at(),
    "direct": lambda s, *given: core.covariance(lambda logs: value(logs, *given, transitions="direct"), s),
    "bootstrap": lambda s, *given: core.bootstrap(
        lambda logs: value(logs, *given), s, jax.random.key(0), replicates=2
    ),
    "efficient": lambda *given: value(*given, method="efficient"),
    "jackknife": lambda *given: value(*given, method="jackknife"),
    "optimize": search,
}


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_functions_give_what_arrays_give(job):
    options = {"weight": WEIGHT} if job == "jackknife" else GROUPED
    ours, dense = (JOBS[job](*given(chances, PARAMS[0], **options)) for given in (as_functions, as_arrays))
    assert np.isfinite(dense).all()
    assert_allclose(ours, dense, rtol=1e-7, atol=1e-9)


@pytest.mark.slow
def test_gradients_reach_what_the_functions_read():
    def bent(bend, state, action):
        return phi(jnp.tanh(bend * state), action)

    def objective(bend):
        summary = core.summarize_rows(
            instrument=core.by_rows(Partial(bent, bend**2), STATE, NUDGE), reward=REWARD
        )
        features = core.feature_function(Partial(bent, bend), state=STATE, action=ACTION, next_state=NEXT)
        return value(summary, features, Partial(dose, bend * PARAMS[0]), STARTS)

    both = jax.jit(jax.value_and_grad(objective))
    assert_allclose(both(0.8)[1], (both(0.8 + 1e-5)[0] - both(0.8 - 1e-5)[0]) / 2e-5, rtol=1e-6)


def test_only_the_span_of_a_computed_basis_matters():
    def awkward(state, nudge):
        return psi(state + 300, 1e6 * nudge)

    def sigma(basis):
        return core.feature_moment(core.summarize_rows(instrument=basis, reward=REWARD), phi(STATE, ACTION))

    basis, own = np.asarray(psi(STATE, NUDGE)), np.asarray(phi(STATE, ACTION))
    expected = own.T @ basis @ np.linalg.lstsq(basis, own)[0] / N
    assert_allclose(sigma(core.by_rows(awkward, STATE, NUDGE)), expected, atol=1e-8)
    assert np.isnan(sigma(core.by_rows(awkward, np.where(ENDED, np.nan, STATE), NUDGE))).all()


@pytest.mark.parametrize("lazily", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_merged_chunks_give_the_closed_form(lazily):
    # Sorted, so that the basis has less rank in each chunk than in all, and clusters span the chunks.
    order = np.argsort(NUDGE)

    def summarize(part, weight):
        basis = core.by_rows(psi, STATE[part], NUDGE[part]) if lazily else psi(STATE[part], NUDGE[part])
        options = {"weight": weight, "cluster": CLUSTER[part], "num_clusters": 90}
        return core.summarize_rows(instrument=basis, reward=REWARD[part], **options)

    parts = np.append(order, np.zeros(203, int)).reshape(4, -1)  # The last holds only padding.
    weights = np.append(WEIGHT[order], np.zeros(203, int)).reshape(4, -1)
    merged = core.merge(*map(summarize, parts, weights))
    _, own, following, start = as_arrays(dose, PARAMS[0])
    found = evaluate(merged, own[parts.ravel()], following[None, parts.ravel()], start)
    assert_allclose([found.value[0], found.std_error[0]], closed_form(dose, PARAMS[0]), rtol=1e-8)


def test_merged_functions_that_read_different_data_give_nan():
    def part(shift):
        basis = core.by_rows(Partial(jnp.add, shift), STATE[:, None])
        return core.summarize_rows(instrument=basis, reward=REWARD)

    own = np.ones((2 * N, 1))
    same, other = (core.feature_moment(core.merge(part(1.0), part(shift)), own) for shift in (1.0, 2.0))
    assert np.isfinite(same) and np.isnan(other)


def test_a_mean_takes_computed_rows():
    summary = core.summarize_rows(instrument=STATE[:, None], reward=REWARD, weight=WEIGHT)
    found = core.mean(summary, {"phi": core.by_rows(phi, STATE, ACTION)})
    assert_allclose(found["phi"], np.average(phi(STATE, ACTION), axis=0, weights=WEIGHT), atol=1e-6)


def wide(state, action):
    bumps = jnp.exp(-((state[:, None] - jnp.linspace(-1, 1, 128)[None, :]) ** 2))
    return jnp.hstack([bumps, action[:, None] * bumps])


def on_stack(summary, features, policy, start, **options):
    return evaluate(summary, features, jax.tree.map(lambda x: jnp.stack([x] * 8), policy), start, **options)


def in_a_loop(summary, features, policy, start):
    stack = jax.tree.map(lambda x: jnp.stack([x] * 2), policy)
    return jax.lax.map(lambda each: value(summary, features, each, start), stack).sum()


LARGE = {
    "evaluate": on_stack,
    "gradient": jax.grad(in_a_loop, argnums=2),
    "horizon": jax.grad(JOBS["horizon"], argnums=2),
}


@pytest.mark.slow
@pytest.mark.parametrize(("job", "share"), [("evaluate", 0.5), ("gradient", 0.2), ("horizon", 0.3)])
def test_memory_is_far_below_rows_by_features(job, share, monkeypatch):
    monkeypatch.setattr(rows, "CHUNK_ENTRIES", 2**18)

    def run(column, params):
        summary = core.summarize_rows(instrument=core.by_rows(wide, column, -column), reward=column)
        features = core.feature_function(
            wide, state=column, action=column, next_state=column, actions=ACTIONS
        )
        return LARGE[job](summary, features, Partial(chances, params), STARTS)

    compiled = jax.jit(run).lower(jax.ShapeDtypeStruct((2**21,), float), PARAMS[0]).compile()
    one_matrix = 2**21 * 256 * 8
    assert compiled.memory_analysis().temp_size_in_bytes < one_matrix * share


def test_what_cannot_be_done_is_refused_by_name():
    summary, features, policy, _ = as_functions(chances, PARAMS[0], **GROUPED)
    dense = core.summarize_rows(instrument=psi(STATE, NUDGE), reward=REWARD, **GROUPED)
    other = core.summarize_rows(instrument=core.by_rows(phi, STATE, NUDGE), reward=REWARD, **GROUPED)
    unlisted = core.feature_function(phi, state=STATE, action=ACTION, next_state=NEXT)
    calls = {
        "method='jackknife' needs a table": lambda: core.fit(summary, features, method="jackknife"),
        "a policy is a function": lambda: value(summary, features, np.ones((N, 5)), STARTS),
        "give feature_function its actions": lambda: value(summary, unlisted, policy, STARTS),
        r"start needs the shape \(m,\)": lambda: value(summary, features, policy, np.ones((2, 2))),
        "same leading axis": lambda: evaluate(summary, features, Partial(dose, (PARAMS, PARAMS[1:])), STARTS),
        "a row for each row": lambda: core.by_rows(lambda x: x.T, np.ones((N, 2))),
        r"arrays\[1\] needs": lambda: core.by_rows(phi, STATE, NUDGE[1:]),
        "all arrays or all by_rows": lambda: core.merge(summary, dense),
        "one function object": lambda: core.merge(summary, other),
        "no cells to pool": lambda: core.merge(dense, dense, max_cells=5),
    }
    for message, call in calls.items():
        with pytest.raises((AssertionError, iv.InputError), match=message):
            jax.eval_shape(call)
