"""Robust sets against ivmodels, brute force and simulation."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from ivmodels.tests import anderson_rubin_test
from scipy import stats

import ivope_jax as iv
from ivope_jax.analyses.robust import ConfidenceSet, accepts, search, variance
from ivope_jax.analyses.robust.canonical import canonical_form
from ivope_jax.analyses.robust.regression import regression_of, targets_by_policy
from ivope_jax.core.statistics.anderson_rubin import LEAST_VARIANCE, Descent, Moments

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

LINE = [(-math.inf, math.inf)]
POLICIES = {"first": 0, "last": 1}


def world(strength=0.6, **options):
    return iv.simulate.tabular(num_states=2, strength=strength, **options)


def evaluate(logs, discount=0.9, policies=POLICIES, **options):
    fit = iv.fit(logs, **(world().columns | options))
    return fit.evaluate(policies, discount=discount, start=0, unidentified="nan")


def pieces(result, **options):
    return next(iter(result.robust_set(**options).values())).intervals


def assert_same(left, right, **tolerance):
    assert len(left) == len(right)
    np.testing.assert_allclose(left, right, **({"rtol": 1e-5} | tolerance))


def test_the_derivatives_are_those_of_the_statistic(x64):
    random = np.random.default_rng(0)
    sums, scores, point = (
        random.normal(size=(3, 2, 4)),
        random.normal(size=(3, 9, 2, 4)),
        random.normal(size=4),
    )
    spread = np.einsum("bikp,bilq->bklpq", scores, scores)

    def statistic(point):
        residuals, moments = scores @ point, sums @ point
        omega = residuals.swapaxes(1, 2) @ residuals + LEAST_VARIANCE * jnp.eye(2)[None]
        return (moments * jnp.linalg.solve(omega, moments[..., None])[..., 0]).sum()

    found = jax.jit(Moments.expand)(Moments(sums=sums, spread=(spread + spread.swapaxes(3, 4)) / 2), point)
    expected = jax.jit(lambda b: (statistic(b), jax.grad(statistic)(b), jax.hessian(statistic)(b)))(point)
    for ours, theirs in zip((found.statistic, found.gradient, found.hessian), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


@pytest.mark.slow
def test_the_classical_set_is_that_of_ivmodels_and_the_search_finds_it():
    shapes = set()
    for seed, strength in enumerate([0.0, 0.6, 0.2, *np.linspace(0.08, 0.14, 12)]):
        logs = world(strength).sample(1000, seed=seed)
        result = evaluate(logs, policies={"first": 0})
        # The value from state 0 is the coefficient of the first pair.
        x = np.eye(4)[2 * logs["state"] + logs["action"]] - 0.9 * np.eye(4)[2 * logs["next_state"]]
        z = np.eye(4)[2 * logs["state"] + logs["nudge"]]
        classical = pieces(result, homoskedastic=True)
        ends = [end for piece in classical for end in piece if math.isfinite(end)]
        for value in [*ends, -1e4, -30, 0, 3, 6, 30, 1e4]:
            _, chance = anderson_rubin_test(
                z, x[:, :1], logs["reward"], np.array([value]), W=x[:, 1:], fit_intercept=False
            )
            if value in ends:
                assert chance == pytest.approx(0.05, rel=1e-6)
            else:
                assert (value in ConfidenceSet(classical)) == (chance > 0.05)
        shapes.add((len(classical), math.isinf(classical[0][0])))

        estimates = result._estimates
        regression = regression_of(
            estimates.problem, *targets_by_policy(estimates.quantities, 0), 0.9, whole=True
        )
        form = canonical_form(regression, partial_out=False)
        # The same test, with its variance not centred and its critical value to match.
        pooled, critical = np.tile(np.eye(5), (4, 1, 1, 1, 1)), 1000 / (1 + 996 / stats.chi2.ppf(0.95, 1))
        found = search.Search(form, (form.sums[:, None], pooled), critical).pieces([])
        assert_same(found, classical, rtol=1e-4)
    assert shapes == {(1, True), (2, True), (1, False)}


@pytest.mark.parametrize("cluster", [None, "episode"])
@pytest.mark.parametrize("strength", [0.04, 0.1])
def test_the_robust_set_is_that_of_brute_force(cluster, strength):
    logs = world(strength, noise=[0.5, 3.0], shock=0.5).episodes(50, 400, seed=1)
    result = evaluate(logs, discount=0, policies={"first": 0}, cluster=cluster)
    rows = pd.DataFrame(logs).query("state == 0")
    columns = np.column_stack([rows.reward, np.eye(2)[rows.action]])
    scores = (np.eye(2)[rows.nudge][:, :, None] * columns[:, None]).reshape(-1, 6)
    scores = (
        scores if cluster is None else pd.DataFrame(scores).groupby(rows.episode.to_numpy()).sum().to_numpy()
    )
    sums, products = scores.sum(axis=0).reshape(2, 3), (scores.T @ scores).reshape(2, 3, 2, 3)
    critical = stats.chi2.ppf(0.95, 1) if cluster is None else 50 * stats.beta.ppf(0.95, 0.5, 24.5)

    def least(value):
        others = np.tan(np.linspace(-1.5707, 1.5707, 8000))
        points = np.column_stack([np.ones_like(others), np.full_like(others, -value), others])
        moments, omega = points @ sums.T, np.einsum("ip,zpyq,iq->izy", points, products, points)
        return (moments * np.linalg.solve(omega, moments[..., None])[..., 0]).sum(axis=1).min()

    found = result.robust_set()["first"]
    ends = [end for piece in found.intervals for end in piece if math.isfinite(end)]
    assert ends
    np.testing.assert_allclose([least(end) for end in ends], critical, rtol=0.02)
    for value in np.tan(np.linspace(-1.5, 1.5, 15)):
        assert (value in found) == (least(value) <= critical) == accepts(result._estimates, value)[0]


@pytest.mark.slow
def test_contrasts_are_covered_under_a_weak_instrument():
    weak = world(0.05, confounding=3.0, transition_confounding=0.3)
    truth = np.diff([weak.value(action, discount=0.9, start=0) for action in POLICIES.values()])
    gains = (evaluate(weak.sample(1000, seed=seed)).contrast("last", "first") for seed in range(60))
    assert np.mean([accepts(gain._estimates, truth) for gain in gains]) >= 0.93


@pytest.mark.slow
def test_size_and_power_under_a_strong_instrument():
    strong = world(noise=[0.3, 3.0])
    truth, hits = strong.value(0, discount=0.9, start=0), []
    for seed in range(150):
        result = evaluate(strong.sample(1000, seed=seed), policies={"first": 0})
        far = truth + 4 * result.std_error
        hits.append([accepts(result._estimates, truth, 0.8)[0], accepts(result._estimates, far)[0]])
    covered, missed = np.mean(hits, axis=0)
    assert 0.73 < covered < 0.88
    assert missed < 0.1


@pytest.mark.slow
def test_a_strong_instrument_gives_the_usual_interval():
    result = evaluate(world(noise=[0.2, 3.0], shock=1.0).episodes(50, 400, seed=0), cluster="episode")
    states = result.state_values("last")
    for rows in (
        result,
        result.contrast("last", "first"),
        states.contrast(0, 1),
        result.coefficients("last"),
    ):
        for found, usual in zip(rows.robust_set().values(), rows.conf_int(), strict=True):
            assert_same(found.intervals, [usual], atol=0.05 * np.ptp(usual))


@pytest.mark.slow
def test_shifted_rewards_counts_unused_labels_and_estimators_change_nothing():
    logs = pd.DataFrame(world(0.4).sample(1000, seed=0))
    expected = np.array(pieces(evaluate(logs)))
    assert_same(np.array(pieces(evaluate(logs.assign(reward=logs.reward + 1e6)))) - 1e7, expected)
    assert_same(pieces(evaluate(logs, states=[0, 1, 9], actions=[0, 1, 9])), expected)
    assert_same(pieces(evaluate(logs, ridge=0.01)), expected)
    assert_same(pieces(evaluate(logs.assign(n=2), count="n")), pieces(evaluate(pd.concat([logs, logs]))))


def test_rows_that_are_not_identified_get_the_whole_line_and_spoil_no_others():
    logs = pd.DataFrame(world().sample(1000, seed=0))
    # The last action can lead to a third state, in which the instrument never varies.
    stuck = logs.head(100).assign(state=2, nudge=0)
    logs.loc[logs.query("action == 1").index[:50], "next_state"] = 2
    result = evaluate(pd.concat([logs, stuck]))
    with pytest.warns(iv.IVOPEWarning, match="'last': the instrument does not determine"):
        sets = result.robust_set()
    assert sets["last"].intervals == LINE
    assert_same(sets["first"].intervals, result.conf_int()[:1], atol=0.3 * result.std_error[0])


def test_rewards_without_noise_give_a_point():
    logs = world().sample(1000, seed=0)
    assert_same(pieces(evaluate(logs | {"reward": 1.0 + logs["action"]})), [(10, 10)])
    assert pieces(evaluate(logs, policies={"a": 0, "b": 0}).contrast("a", "b")) == [(0, 0)]


@pytest.mark.slow
def test_an_invalid_instrument_empties_the_set():
    logs = world(num_levels=8).sample(1000, seed=0)
    result = evaluate(logs | {"reward": logs["reward"] + logs["nudge"]})
    for homoskedastic in (False, True):
        with pytest.warns(iv.IVOPEWarning, match="the set is empty"):
            assert pieces(result, homoskedastic=homoskedastic) == []


def test_a_search_that_does_not_settle_rejects_nothing(monkeypatch):
    result = evaluate(world().sample(1000, seed=0))
    monkeypatch.setattr(
        search, "descend", lambda _, start, *__: Descent(point=start, statistic=99.0, settled=False)
    )
    assert pieces(result) == LINE


def test_a_state_too_small_to_show_a_rare_reward_is_warned_about():
    logs = world().sample(1000, seed=0)
    result = evaluate(logs | {"reward": 1.0 * (np.arange(1000) < 4)})
    with pytest.warns(iv.IVOPEWarning, match="rare events"):
        result.robust_set()


def test_too_few_clusters_are_named():
    logs = world().sample(1000, seed=0)
    with pytest.raises(iv.InputError, match="too few clusters for robust_set: 3,"):
        evaluate(logs | {"site": np.arange(1000) % 3}, cluster="site").robust_set()
    result = evaluate(logs | {"site": np.arange(1000) % 8}, cluster="site")
    with pytest.warns(iv.IVOPEWarning, match="8 clusters are few"):
        result.robust_set()
    with pytest.warns(iv.IVOPEWarning, match="ignores the clusters"):
        result.robust_set(homoskedastic=True)


@pytest.mark.slow
def test_what_is_not_covered_is_refused_with_the_reason(monkeypatch):
    logs = pd.DataFrame(world().sample(1000, seed=0))
    result, fit = evaluate(logs), iv.fit(logs, **world().columns)
    with pytest.raises(iv.InputError, match="level"):
        result.robust_set(95)
    with pytest.raises(iv.InputError, match="only at discount=0"):
        result.contrast("last", "first").robust_set(homoskedastic=True)
    with pytest.raises(iv.InputError, match="horizon"):
        fit.evaluate(POLICIES, discount=1, start=0, horizon=2).robust_set(homoskedastic=True)
    censored = logs.assign(next_state=logs.next_state.mask(logs.index < 9))
    with pytest.raises(iv.InputError, match="censored"):
        evaluate(censored, censored="keep").robust_set(homoskedastic=True)
    assert_same(pieces(evaluate(censored, 0, censored="keep")), pieces(evaluate(logs, 0)))
    monkeypatch.setattr(variance, "MOST_VARIANCE_ENTRIES", 99)
    with pytest.raises(iv.InputError, match="too large for robust_set: it has 100 "):
        result.robust_set()


def test_a_set_reads_plainly():
    rays = ConfidenceSet(((-math.inf, -0.67764), (0.05214, math.inf)))
    assert repr(rays) == "ConfidenceSet((-inf, -0.6776] or [0.0521, inf))"
    assert 1 in rays and 0 not in rays and math.nan not in rays
    assert repr(ConfidenceSet(((1e6 + 0.25, 1e6 + 0.5),))) == "ConfidenceSet([1000000.250, 1000000.500])"
    assert repr(ConfidenceSet(())) == "ConfidenceSet(empty)"
