"""The further estimators against brute force in NumPy, linearmodels and published figures."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from linearmodels.iv import IVGMM
from numpy.testing import assert_allclose
from real_data import reference_data
from reference import SIZES, A, L, S, closed_form, design, one_hot_features, random_problem, random_rows

from ivope_jax import core
from ivope_jax.core.methods.jackknife import leave_out_levels
from ivope_jax.core.numerics.matrices import SparseRows
from ivope_jax.core.uncertainty.influence import differentiate, variance

pytestmark = pytest.mark.usefixtures("x64")

ROWS = random_rows()
FEATURES, POLICY, START = random_problem()
AT = {"discount": 0.9, "start": START}
# Features that span the state dummies, and features that do not even span a constant.
WITH_STATES = np.concatenate([np.repeat(np.eye(S)[:, None], A, axis=1), FEATURES[:, :, :2]], axis=2)
LOW_RANK = FEATURES**2


def thin_rows(clustered):
    """300 rows, with a one-row level and a level of three rows from one cluster."""
    rows = random_rows(300)
    nudge, state, cluster = rows.instrument % (L - 1), rows.state.copy(), np.arange(300) % 23
    nudge[[0, 1, 24, 47]], state[[0, 1, 24, 47]] = L - 1, [0, 1, 1, 1]
    return replace(rows, instrument=nudge, state=state, cluster=cluster if clustered else None)


def dense(features):
    return one_hot_features() if features is None else features


def target(features):
    return np.einsum("s,sa,sad->d", START, POLICY, dense(features))


def sparse(matrix):
    columns = np.argsort(matrix == 0, axis=1)[:, : (matrix != 0).sum(axis=1).max()]
    return SparseRows(columns=columns, entries=np.take_along_axis(matrix, columns, 1), width=matrix.shape[1])


def value_and_error(summary, features, policy=POLICY, start=START, discount=0.9, **options):
    return _value_and_error(summary, features, policy, start, discount, **options)


@jax.jit(static_argnames=("method", "transitions"))
def _value_and_error(summary, features, policy, start, discount, **options):
    def statistic(summary):
        return core.value(core.fit(summary, features, **options), policy, discount=discount, start=start)

    value, influence_of = differentiate(statistic, summary)
    return jnp.stack([value, jnp.sqrt(variance(influence_of(jnp.ones(()))))])


def per_row(rows, features, layout=np.asarray, **options):
    logged, following, dummies = design(rows, dense(features), POLICY)
    clusters = {} if rows.cluster is None else {"cluster": rows.cluster, "num_clusters": 23}
    summary = core.summarize_rows(instrument=layout(dummies), reward=rows.reward, **clusters)
    return value_and_error(summary, layout(logged), layout(following), target(features), **options)


def refitted(values, basis, unit):
    """Predict each unit's rows by least squares on all the other rows."""
    predicted = np.empty_like(values)
    for left_out in (unit == code for code in np.unique(unit)):
        predicted[left_out] = basis[left_out] @ np.linalg.lstsq(basis[~left_out], values[~left_out])[0]
    return predicted


def leave_out_instrument(logged, basis, exogenous, unit):
    zeta = refitted(logged, basis, unit)
    if exogenous is None:
        return zeta
    return zeta - refitted(logged, exogenous, unit) + exogenous @ np.linalg.lstsq(exogenous, logged)[0]


def brute_force(rows, features, exogenous_states):
    unit = np.arange(len(rows.reward)) if rows.cluster is None else rows.cluster
    level = rows.state * L + rows.instrument
    kept = np.array([len(set(unit[level == own])) > 1 for own in level])
    assert (~kept).sum() == (1 if rows.cluster is None else 4)
    logged, following, dummies = (part[kept] for part in design(rows, dense(features), POLICY))
    states = np.eye(S)[rows.state[kept]] if exogenous_states else None
    zeta = leave_out_instrument(logged, dummies, states, unit[kept])
    return target(features) @ np.linalg.solve(zeta.T @ (logged - 0.9 * following), zeta.T @ rows.reward[kept])


@pytest.mark.parametrize("clustered", [False, True], ids=["rows", "clusters"])
@pytest.mark.slow
def test_jackknife_is_brute_force_in_both_layouts(clustered):
    rows = thin_rows(clustered)
    finite = value_and_error(core.summarize(rows, **SIZES), None, method="jackknife")
    assert_allclose(finite[0], brute_force(rows, None, exogenous_states=True), rtol=1e-9)
    assert_allclose(per_row(rows, None, sparse, method="jackknife"), finite, rtol=1e-9)


@pytest.mark.parametrize("clustered", [False, True], ids=["rows", "clusters"])
def test_jackknife_finds_out_whether_the_states_are_exogenous(clustered):
    rows = thin_rows(clustered)
    by_hand = replace(rows, instrument=rows.state * L + rows.instrument)
    summary = core.summarize(by_hand, num_states=S, num_actions=A, num_instruments=S * L, max_cells=300)
    for features, exogenous in [(WITH_STATES, True), (LOW_RANK, False)]:
        ours = core.value(core.fit(summary, features, method="jackknife"), POLICY, **AT)
        assert_allclose(ours, brute_force(rows, features, exogenous), rtol=1e-9)


def test_jackknife_with_covariates_and_a_fixed_effect_for_each_cluster():
    rng = np.random.default_rng(3)
    cluster, covariate, nudges = np.arange(120) % 8, rng.normal(size=(120, 1)), rng.normal(size=(120, 5))
    hidden, effects = rng.normal(size=120), np.eye(8)[cluster]
    action = nudges.sum(axis=1) + hidden + cluster
    reward = action + covariate[:, 0] + hidden - cluster
    # The instrument holds the covariate only as a sum of two columns.
    basis = np.column_stack([effects, nudges[:, :1] + covariate, nudges])
    summary = core.summarize_rows(instrument=basis, reward=reward, cluster=cluster, num_clusters=8)
    model = core.fit(summary, np.column_stack([action, covariate, effects]), method="jackknife")

    logged, basis, reward = (
        values - effects @ np.linalg.lstsq(effects, values)[0]
        for values in (np.column_stack([action, covariate]), np.column_stack([covariate, nudges]), reward)
    )
    zeta = leave_out_instrument(logged, basis, logged[:, 1:], cluster)
    assert_allclose(
        model.reward_coefficients[:2], np.linalg.solve(zeta.T @ logged, zeta.T @ reward), rtol=1e-7
    )


def test_jackknife_does_not_mistake_its_own_rank_for_identification():
    # State 1 has one level for three actions. Its leave-out matrix has full rank, though Σ̂ has not.
    rows = thin_rows(False)
    rows = replace(rows, instrument=np.where(rows.state == 1, 0, rows.instrument))
    summary = core.summarize(rows, **SIZES)
    assert np.isnan(value_and_error(summary, None, method="jackknife")).all()


def test_efficient_is_linearmodels_gmm():
    summary = core.summarize(ROWS, **SIZES)
    logged, following, dummies = design(ROWS, one_hot_features(), POLICY)
    for discount in (0.0, 0.9, 1.0):
        peer = IVGMM(ROWS.reward, None, logged - discount * following, dummies).fit()
        value, error = value_and_error(summary, None, discount=discount, method="efficient")
        assert_allclose(value, target(None) @ peer.params, rtol=1e-8)
        # Ours also allows for the estimated first stage.
        assert_allclose(error, np.sqrt(target(None) @ peer.cov @ target(None)), rtol=0.02)


def test_guarded_efficient_is_the_same_in_both_layouts():
    rows = thin_rows(False)
    finite = value_and_error(core.summarize(rows, **SIZES), None, method="efficient")
    logged, following, dummies = design(rows, one_hot_features(), POLICY)
    model = core.fit(core.summarize_rows(instrument=dummies, reward=rows.reward), logged, method="efficient")
    assert_allclose(core.value(model, following, discount=0.9, start=target(None)), finite[0], rtol=1e-9)
    unguarded = IVGMM(rows.reward, None, logged - 0.9 * following, dummies[:, dummies.any(axis=0)]).fit()
    assert abs(finite[0] - target(None) @ unguarded.params) > 0.01


def test_efficient_ignores_a_state_that_is_neither_identified_nor_reached():
    rows = replace(
        ROWS,
        instrument=np.where(ROWS.state == 0, 0, ROWS.instrument),
        next_state=np.where(ROWS.next_state == 0, 1, ROWS.next_state),
    )
    summary = core.summarize(rows, **SIZES)
    assert np.isnan(value_and_error(summary, None, method="efficient")).all()

    logged, following, dummies = (part[rows.state > 0] for part in design(rows, one_hot_features(), POLICY))
    peer = IVGMM(rows.reward[rows.state > 0], None, (logged - 0.9 * following)[:, A:], dummies[:, L:]).fit()
    ours = value_and_error(summary, None, start=np.eye(S)[1], method="efficient")[0]
    assert_allclose(ours, POLICY[1] @ peer.params[:A], rtol=1e-8)


def test_exactly_identified_efficient_is_two_stage_with_its_standard_error():
    rows = replace(ROWS, instrument=ROWS.instrument % A)
    value, _, h = closed_form(rows, one_hot_features(), POLICY, **AT)
    ours = value_and_error(core.summarize(rows, **SIZES), None, method="efficient")
    assert_allclose(ours, [value, np.linalg.norm(h) / len(h)], rtol=1e-9)


def test_direct_transitions_and_their_error_match_the_closed_form():
    logged, following, dummies = design(ROWS, FEATURES, POLICY)
    explained = dummies @ np.linalg.lstsq(dummies, logged)[0]
    reward = np.linalg.lstsq(explained, ROWS.reward)[0]
    bellman = np.eye(len(reward)) - 0.9 * np.linalg.lstsq(logged, following)[0]
    theta, occupancy = np.linalg.solve(bellman, reward), np.linalg.solve(bellman.T, target(FEATURES))
    residual = ROWS.reward - logged @ reward
    level_residual = dummies @ np.linalg.lstsq(dummies, residual)[0]
    by_reward = explained * residual[:, None] + (logged - explained) * level_residual[:, None]
    by_transition = logged * (0.9 * following @ theta - logged @ (theta - reward))[:, None]
    h = by_reward @ np.linalg.solve(explained.T @ explained, occupancy)
    h += by_transition @ np.linalg.solve(logged.T @ logged, occupancy)

    expected = [target(FEATURES) @ theta, np.linalg.norm(h)]
    assert_allclose(value_and_error(core.summarize(ROWS, **SIZES), FEATURES, transitions="direct"), expected)
    assert_allclose(per_row(ROWS, FEATURES, transitions="direct"), expected)


def test_angrist_krueger(monkeypatch):
    men = reference_data("ak91.csv.gz")
    year, quarter = (np.unique(men[name], return_inverse=True)[1] for name in ("yob", "qob"))
    rows = core.Transitions(
        state=year, action=men["educ"].to_numpy(int), instrument=quarter, reward=men["lwage"].to_numpy()
    )
    summary = core.summarize(rows, num_states=10, num_actions=21, num_instruments=4, crossed=True)
    features = np.array([[[*one_hot, school] for school in range(21)] for one_hot in np.eye(10)])

    def return_to_school():
        jax.clear_caches()
        return core.reward_coefficients(core.fit(summary, features, method="jackknife"))[-1]

    assert_allclose(return_to_school(), 0.0937522, atol=5e-8)
    monkeypatch.setattr(leave_out_levels, "states_are_exogenous", lambda *_: jnp.asarray(False))
    assert_allclose(return_to_school(), 0.0958755, atol=5e-8)
    jax.clear_caches()


def test_a_dense_basis_loses_the_column_of_a_one_row_level():
    rows = thin_rows(False)
    logged, following, dummies = design(rows, LOW_RANK, POLICY)
    model = core.fit(core.summarize_rows(instrument=dummies, reward=rows.reward), logged, method="jackknife")
    ours = core.value(model, following, discount=0.9, start=target(LOW_RANK))
    assert_allclose(ours, brute_force(rows, LOW_RANK, exogenous_states=False), rtol=1e-9)
