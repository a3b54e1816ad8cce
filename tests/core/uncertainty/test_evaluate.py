"""`core.evaluate` against the estimator written out row by row."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import SIZES, A, S, closed_form, design, random_problem, random_rows

from ivope_jax import core
from ivope_jax.core.numerics import devices
from ivope_jax.core.uncertainty import linearisation

pytestmark = pytest.mark.usefixtures("x64")

ROWS, (FEATURES, _, START) = random_rows(), random_problem()
CLUSTER = np.random.default_rng(0).geometric(0.03, 3000) % 90
POLICIES = np.random.default_rng(0).dirichlet(np.ones(A), (19, S))
AT = {"discount": 0.9, "start": START}


def expected(cluster, policies=POLICIES):
    value, _, influence = map(
        np.array, zip(*(closed_form(ROWS, FEATURES, p, **AT) for p in policies), strict=True)
    )
    if cluster is None:
        return value, np.linalg.norm(influence, axis=1) / 3000
    sums, used = influence @ np.eye(100)[cluster], len(set(cluster))
    return value, np.linalg.norm(sums, axis=1) * np.sqrt(used / (used - 1)) / 3000


def summary_of(cluster):
    return core.summarize(replace(ROWS, cluster=cluster), **SIZES, num_clusters=100)


@pytest.fixture
def by_level(monkeypatch):
    """Take the routes of large jobs, and keep their programs from other tests."""
    monkeypatch.setattr(linearisation, "WORK_WORTH_TABLES", 0)
    jax.clear_caches()
    yield
    jax.clear_caches()


def test_uneven_batches():
    found = core.evaluate(summary_of(None), FEATURES, POLICIES, **AT, batch_size=4)
    assert_allclose([found.value, found.std_error], expected(None), rtol=1e-9)
    assert_array_equal(found.status, np.zeros(19))


@pytest.mark.parametrize("cluster", [None, CLUSTER], ids=["independent", "clustered"])
def test_the_tables_of_large_jobs(cluster, by_level):
    found = core.evaluate(summary_of(cluster), FEATURES, POLICIES, **AT)
    assert_allclose([found.value, found.std_error], expected(cluster), rtol=1e-9)


def test_margins_of_a_compacted_summary_with_cells_to_spare(by_level):
    summary = core.summarize(replace(ROWS, cluster=CLUSTER), **SIZES, num_clusters=100, max_cells=3500)
    found = core.evaluate(summary, FEATURES, POLICIES, **AT)
    assert_allclose([found.value, found.std_error], expected(CLUSTER), rtol=1e-9)


@pytest.mark.slow
def test_the_gradient_of_clustered_errors(by_level):
    direction = np.random.default_rng(1).normal(size=POLICIES.shape)
    errors = jax.grad(
        lambda p: core.evaluate(summary_of(CLUSTER), FEATURES, p, **AT, batch_size=10).std_error.sum()
    )
    above, below = (expected(CLUSTER, POLICIES + step * direction)[1].sum() for step in (1e-6, -1e-6))
    assert_allclose((errors(POLICIES) * direction).sum(), (above - below) / 2e-6, rtol=1e-6)


def test_the_sizes_of_an_accelerator_give_the_same(monkeypatch, by_level):
    monkeypatch.setattr(devices.jax, "default_backend", lambda: "gpu")
    rows = jax.tree.map(lambda column: np.tile(column, 16), ROWS)
    found = core.evaluate(core.summarize(rows, **SIZES), FEATURES, POLICIES, **AT)
    assert_allclose([found.value, 4 * found.std_error], expected(None), rtol=1e-9)


def test_per_row_policies_each_with_its_start():
    logged, _, dummies = design(ROWS, FEATURES, POLICIES[0])
    following = np.stack([design(ROWS, FEATURES, policy)[1] for policy in POLICIES[:3]])
    starts = np.einsum("s,psa,sad->pd", START, POLICIES[:3], FEATURES)
    summary = core.summarize_rows(instrument=dummies, reward=ROWS.reward)
    found = core.evaluate(summary, logged, following, discount=0.9, start=starts)
    assert_allclose([found.value, found.std_error], expected(None, POLICIES[:3]), rtol=1e-8)


def test_the_status_says_why():
    # The last action is never logged, and nothing ends.
    rows = replace(ROWS, action=ROWS.action % 2, next_state=ROWS.next_state % S)
    policies = np.stack([np.eye(A)[[0] * S], np.eye(A)[[2] * S], np.full((S, A), np.nan)])

    def status(rows, discount):
        found = core.evaluate(core.summarize(rows, **SIZES), None, policies, discount=discount, start=START)
        assert_array_equal(np.isnan([found.value, found.std_error]), [found.status != 0] * 2)
        return found.status.tolist()

    assert status(rows, 0.9) == [0, 1, 4]
    assert status(rows, 1.0)[0] == 2
    assert status(replace(rows, state=rows.state + 1), 0.9) == [4, 4, 4]
    assert status(replace(rows, next_state=None), 0.9) == [3, 3, 4]
    assert status(replace(rows, next_state=None), 0.0) == [0, 1, 4]


@pytest.mark.parametrize(
    ("policies", "discount", "message"),
    [
        (POLICIES[0], 0.9, "leading axis"),
        (POLICIES[None], 0.9, "horizon"),
        (POLICIES, np.ones(2), "one number"),
    ],
)
def test_wrong_shapes_are_named(policies, discount, message):
    with pytest.raises(AssertionError, match=message):
        core.evaluate(summary_of(None), FEATURES, policies, discount=discount, start=START)
