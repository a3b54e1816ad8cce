"""Sampling weights in the core, against the weighted estimator written out row by row."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from reference import SIZES, design, random_problem, random_rows

from ivope_jax import core

pytestmark = pytest.mark.usefixtures("x64")

FEATURES, POLICY, START = random_problem()
SETTING = {"discount": 0.8, "start": START}
PLAIN = random_rows()
# They depend on the reward, so that the rows of one cell differ in a way that matters.
WEIGHT = np.exp(0.3 * PLAIN.reward + np.random.default_rng(2).normal(size=3000) / 2)
ROWS = replace(PLAIN, sample_weight=WEIGHT)
LOGGED, FOLLOWING, DUMMIES = design(PLAIN, FEATURES, POLICY)
TARGET = np.einsum("s,sa,sad->d", START, POLICY, FEATURES)


def by_hand(weight=WEIGHT):
    """Return the value, and each row's term w h / Σw."""

    def level_mean(values):
        return DUMMIES @ np.linalg.solve((weight * DUMMIES.T) @ DUMMIES, (weight * DUMMIES.T) @ values)

    explained, regressors = level_mean(LOGGED), LOGGED - 0.8 * FOLLOWING
    system = (weight * explained.T) @ regressors
    theta = np.linalg.solve(system, (weight * explained.T) @ PLAIN.reward)
    adjoint, residual = np.linalg.solve(system.T, TARGET), PLAIN.reward - regressors @ theta
    terms = explained @ adjoint * residual + (LOGGED - explained) @ adjoint * level_mean(residual)
    return TARGET @ theta, weight * terms


def estimated(summary, **options):
    found = core.evaluate(summary, FEATURES, POLICY[None], **SETTING, **options)
    return np.array([found.value[0], found.std_error[0]])


def part(rows, chosen):
    return jax.tree.map(lambda column: column[chosen], rows)


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_cells_keep_all_that_the_rows_say(scale):
    value, terms = by_hand()
    summary = core.summarize(replace(PLAIN, sample_weight=scale * WEIGHT), **SIZES)
    np.testing.assert_allclose(estimated(summary), [value, np.linalg.norm(terms)], rtol=1e-9)


def test_chunks_with_weights_of_other_sizes_merge_and_stay_small():
    light = np.median(WEIGHT) > WEIGHT
    halves = [core.summarize(part(ROWS, chosen), **SIZES) for chosen in (light, ~light)]
    merged = core.merge(*halves)
    assert merged.count.size == halves[0].count.size
    np.testing.assert_allclose(estimated(merged), estimated(core.summarize(ROWS, **SIZES)), rtol=1e-9)
    with pytest.raises(AssertionError, match="weights"):
        core.merge(halves[0], core.summarize(PLAIN, **SIZES))


def test_counts_repeat_weighted_rows_and_clusters_add_them_up():
    times = np.arange(3000) % 3
    counted = core.summarize(replace(ROWS, weight=times), **SIZES)
    repeated = core.summarize(part(ROWS, np.repeat(np.arange(3000), times)), **SIZES)
    np.testing.assert_allclose(estimated(counted), estimated(repeated), rtol=1e-9)

    cluster, (value, terms) = np.arange(3000) % 40, by_hand()
    clustered = core.summarize(replace(ROWS, cluster=cluster), **SIZES, max_cells=2900)
    error = np.linalg.norm(np.bincount(cluster, terms)) * np.sqrt(40 / 39)
    np.testing.assert_allclose(estimated(clustered), [value, error], rtol=1e-9)


def test_per_row_summaries_and_their_merges_agree_too():
    value, terms = by_hand()
    order = np.argsort(WEIGHT)
    chunks = (
        core.summarize_rows(instrument=DUMMIES[rows], reward=PLAIN.reward[rows], sample_weight=WEIGHT[rows])
        for rows in np.split(order, 2)
    )
    policies = FOLLOWING[order][None]
    found = core.evaluate(core.merge(*chunks), LOGGED[order], policies, discount=0.8, start=TARGET)
    np.testing.assert_allclose([found.value[0], found.std_error[0]], [value, np.linalg.norm(terms)], 1e-8)


def test_the_bootstrap_has_the_same_spread():
    summary = core.summarize(ROWS, **SIZES)
    draws = core.bootstrap(
        lambda logs: logs.total.sum() / logs.count.sum(), summary, jax.random.key(0), replicates=4000
    )
    terms = WEIGHT * (PLAIN.reward - np.average(PLAIN.reward, weights=WEIGHT)) / WEIGHT.sum()
    assert draws.std() == pytest.approx(np.linalg.norm(terms), rel=0.04)


def test_the_jackknife_leaves_out_each_rows_own_weight():
    sums, size = DUMMIES @ ((WEIGHT * DUMMIES.T) @ LOGGED), DUMMIES @ (WEIGHT @ DUMMIES)
    zeta = WEIGHT * ((sums - WEIGHT[:, None] * LOGGED) / (size - WEIGHT)[:, None]).T
    value = TARGET @ np.linalg.solve(zeta @ (LOGGED - 0.8 * FOLLOWING), zeta @ PLAIN.reward)
    # Clusters keep each row a cell of its own. Without them, cells pool rows of several weights.
    rows = replace(core.summarize(replace(ROWS, cluster=np.arange(3000)), **SIZES), cluster=None)
    assert estimated(rows, method="jackknife")[0] == pytest.approx(value, rel=1e-8)
    pooled, error = estimated(core.summarize(ROWS, **SIZES), method="jackknife")
    assert pooled == pytest.approx(value, abs=0.01 * error)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_a_bad_weight_gives_nan(bad):
    summary = core.summarize(replace(PLAIN, sample_weight=np.append(WEIGHT[1:], bad)), **SIZES)
    assert np.isnan(estimated(summary)).all()
