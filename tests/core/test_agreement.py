"""The core against independent implementations of the same mathematics."""

from dataclasses import replace

import numpy as np
import pytest
from linearmodels.iv import IV2SLS
from numpy.testing import assert_allclose
from reference import SIZES, A, L, S, closed_form, design, one_hot_features, random_problem, random_rows

from ivope_jax import core
from ivope_jax.core.instruments import levels
from ivope_jax.core.numerics import matrices

pytestmark = pytest.mark.usefixtures("x64")

ROWS = random_rows()
FEATURES, POLICY, START = random_problem()
AT = {"discount": 0.9, "start": START}
WIDE = FEATURES[:, :, :3] / FEATURES[:, :, :3].sum(axis=2, keepdims=True)


def dense(features):
    return one_hot_features() if features is None else features


def value_of(features, **options):
    return lambda summary: core.value(core.fit(summary, features), POLICY, **AT, **options)


@pytest.mark.parametrize("features", [None, FEATURES], ids=["tabular", "features"])
def test_coefficients_match_linearmodels(features):
    logged, following, dummies = design(ROWS, dense(features), POLICY)
    model = core.fit(core.summarize(ROWS, **SIZES), features)
    assert_allclose(
        core.reward_coefficients(model), IV2SLS(ROWS.reward, None, logged, dummies).fit().params, rtol=1e-8
    )
    explained = dummies @ np.linalg.lstsq(dummies, logged, rcond=None)[0]
    for discount in (0.0, 0.9, 1.0):
        peer = IV2SLS(ROWS.reward, None, logged - discount * following, explained).fit().params.to_numpy()
        assert_allclose(core.value_coefficients(model, POLICY, discount=discount), peer, rtol=1e-8)
    assert_allclose(core.action_values(model, POLICY, discount=1.0), dense(features) @ peer, rtol=1e-8)
    assert_allclose(
        core.state_values(model, POLICY, discount=1.0), (POLICY * (dense(features) @ peer)).sum(1), rtol=1e-8
    )


@pytest.mark.parametrize("discount", [0.0, 0.9])
def test_exactly_identified_errors_match_linearmodels(discount):
    rows = replace(ROWS, instrument=ROWS.instrument % A)
    logged, following, dummies = design(rows, one_hot_features(), POLICY)
    model = IV2SLS(rows.reward, None, logged - discount * following, dummies[:, dummies.any(axis=0)])
    target = (START[:, None] * POLICY).ravel()
    cluster = np.arange(len(logged)) % 40

    ours = core.std_error(core.summarize(rows, **SIZES), None, POLICY, discount=discount, start=START)
    assert_allclose(ours**2, target @ model.fit(cov_type="robust").cov @ target, rtol=1e-8)
    clustered = core.summarize(replace(rows, cluster=cluster), **SIZES)
    ours = core.std_error(clustered, None, POLICY, discount=discount, start=START)
    assert_allclose(
        ours**2, target @ model.fit(cov_type="clustered", clusters=cluster).cov @ target * 40 / 39, rtol=1e-8
    )


def test_the_pair_as_instrument_is_lstd_q():
    logged, following, _ = design(ROWS, FEATURES, POLICY)
    lstd = np.linalg.solve(logged.T @ (logged - 0.9 * following), logged.T @ ROWS.reward)
    model = core.fit(core.summarize(replace(ROWS, instrument=ROWS.action), **SIZES), FEATURES)
    assert_allclose(core.value_coefficients(model, POLICY, discount=0.9), lstd, rtol=1e-8)


LAYOUTS = {
    "grid": lambda: core.summarize(ROWS, **SIZES),
    "list": lambda: core.summarize(ROWS, **SIZES, max_cells=400),
    "uncrossed": lambda: core.summarize(
        replace(ROWS, instrument=ROWS.state * L + ROWS.instrument),
        num_states=S,
        num_actions=A,
        num_instruments=S * L,
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("features", [None, FEATURES, WIDE], ids=["tabular", "d>S", "d<S"])
def test_value_and_error_match_the_closed_form(features, layout):
    summary = LAYOUTS[layout]()
    value, _, h = closed_form(ROWS, dense(features), POLICY, **AT)
    assert_allclose(value_of(features)(summary), value, rtol=1e-10)
    assert_allclose(core.std_error(summary, features, POLICY, **AT), np.linalg.norm(h) / len(h), rtol=1e-9)


@pytest.mark.parametrize(
    ("features", "layout"), [(None, "list"), (FEATURES, "grid")], ids=["tabular", "features"]
)
def test_influence_and_its_parts_match_the_closed_form(features, layout):
    summary = LAYOUTS[layout]()
    _, f, h = closed_form(ROWS, dense(features), POLICY, **AT)
    assert_allclose(core.influence(value_of(features), summary).at(ROWS), h, atol=1e-8)
    known_rho, first_stage = core.influence_parts(summary, features, POLICY, **AT)
    assert_allclose(known_rho.at(ROWS), f, atol=1e-8)
    assert_allclose(first_stage.at(ROWS), h - f, atol=1e-8)


@pytest.mark.slow
def test_the_routes_for_large_problems_give_the_same_answer(monkeypatch):
    monkeypatch.setattr("ivope_jax.core.uncertainty.linearisation.SMALL_GRID", 0)
    monkeypatch.setattr(levels, "LARGEST_TABLE", 0)
    monkeypatch.setattr("ivope_jax.core.numerics.rows.CHUNK_ENTRIES", 512)
    # Sizes that no other test uses, so that nothing compiled before the patches is reused.
    sizes = SIZES | {"num_instruments": L + 1}
    for features, options in [(FEATURES, {}), (FEATURES, {"max_cells": 400}), (None, {"max_cells": 400})]:
        summary = core.summarize(ROWS, **sizes, **options)
        h = closed_form(ROWS, dense(features), POLICY, **AT)[2]
        assert_allclose(
            core.std_error(summary, features, POLICY, **AT), np.linalg.norm(h) / len(h), rtol=1e-9
        )
    assert_allclose(core.covariance(value_of(None), summary), h @ h / len(h) ** 2, rtol=1e-9)


def test_joint_covariance_of_state_values():
    summary = core.summarize(ROWS, **SIZES)
    h = np.stack([closed_form(ROWS, FEATURES, POLICY, 0.9, start)[2] for start in np.eye(S)])
    ours = core.covariance(lambda s: core.state_values(core.fit(s, FEATURES), POLICY, discount=0.9), summary)
    assert_allclose(ours, h @ h.T / h.shape[1] ** 2, rtol=1e-8)


@pytest.mark.parametrize("features", [None, FEATURES], ids=["tabular", "features"])
def test_the_papers_quantities_and_the_ridge(features):
    summary = core.summarize(ROWS, **SIZES)
    logged, following, dummies = design(ROWS, dense(features), POLICY)
    n, d = logged.shape
    pairs = np.eye(S * A)[ROWS.state * A + ROWS.action]
    rho = (dummies.T @ pairs / dummies.sum(axis=0)[:, None]).reshape(-1, S, A)
    explained = dummies @ np.einsum("zsa,sad->zd", rho, dense(features))
    sigma, tau, b = (explained.T @ other / n for other in (explained, ROWS.reward, following))

    assert_allclose(core.rho(summary), rho, atol=1e-14)
    assert_allclose(
        dummies @ core.conditional_features(core.rho(summary), dense(features)), explained, atol=1e-14
    )
    assert_allclose(core.feature_moment(summary, features), sigma, atol=1e-14)
    assert_allclose(core.reward_moment(summary, features), tau, atol=1e-14)
    assert_allclose(core.transition_moment(summary, features, POLICY), b, atol=1e-14)
    for ridge in (0.0, 0.01):
        model = core.fit(summary, features, ridge=ridge)
        assert_allclose(
            core.transition_matrix(model, POLICY), np.linalg.solve(sigma + ridge * np.eye(d), b), atol=1e-10
        )
        theta = np.linalg.solve(sigma + ridge * np.eye(d) - 0.9 * b, tau)
        assert_allclose(core.value_coefficients(model, POLICY, discount=0.9), theta, rtol=1e-8)
    general = core.covariance(lambda s: core.value(core.fit(s, features, ridge=0.01), POLICY, **AT), summary)
    assert_allclose(core.std_error(summary, features, POLICY, **AT, ridge=0.01) ** 2, general, rtol=1e-9)


@pytest.mark.parametrize("features", [None, FEATURES], ids=["tabular", "features"])
def test_horizons_are_backward_steps(features):
    summary = core.summarize(ROWS, **SIZES)
    steps = np.random.default_rng(2).dirichlet(np.ones(A), size=(3, S))
    model = core.fit(summary, features)
    theta = reward = np.asarray(core.reward_coefficients(model))
    for policy in steps[:0:-1]:
        theta = reward + 0.9 * core.transition_matrix(model, policy) @ theta
    expected = np.einsum("s,sa,sad,d", START, steps[0], dense(features), theta)
    assert_allclose(core.value(model, steps, **AT, horizon=3), expected, rtol=1e-10)
    h = closed_form(ROWS, dense(features), POLICY, **AT)[2]
    assert_allclose(
        core.std_error(summary, features, POLICY, **AT, horizon=250), np.linalg.norm(h) / len(h), rtol=1e-8
    )


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
def test_per_row_arrays_with_dummies_are_the_finite_estimator(sparse):
    logged, following, dummies = design(ROWS, FEATURES, POLICY)
    if sparse:
        dummies = matrices.SparseRows(
            columns=dummies.argmax(axis=1)[:, None], entries=np.ones((len(logged), 1)), width=S * L
        )
        columns = np.tile(np.arange(logged.shape[1]), (len(logged), 1))
        logged = matrices.SparseRows(columns=columns, entries=logged, width=logged.shape[1])
    summary = core.summarize_rows(instrument=dummies, reward=ROWS.reward)
    at = {"discount": 0.9, "start": np.einsum("s,sa,sad->d", START, POLICY, FEATURES)}
    value, _, h = closed_form(ROWS, FEATURES, POLICY, **AT)
    assert_allclose(core.value(core.fit(summary, logged), following, **at), value, rtol=1e-10)
    assert_allclose(core.std_error(summary, logged, following, **at), np.linalg.norm(h) / len(h), rtol=1e-9)
    influence = core.influence(lambda s: core.value(core.fit(s, logged), following, **at), summary)
    assert_allclose(influence.at(), h, atol=1e-8)
