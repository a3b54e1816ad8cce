"""Intervals that rest on a few rows, clusters or endings draw a warning, and sound ones do not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax.checks.tails import falls_slowly
from ivope_jax.data.rows.tails import Tails

ROLES = {"state": "state", "action": "action", "instrument": ["state", "nudge"], "reward": "reward"}
HEAVY = "A few extreme rows"


def trial(rows, reward, seed=0, levels=2):
    """A nudge decides six actions in ten, and a hidden factor the rest. `reward` draws from the generator."""
    rng = np.random.default_rng(seed)
    drawn, nudge, hidden = reward(rng), rng.integers(levels, size=rows), rng.normal(size=rows)
    action = np.where(rng.random(rows) < 0.6, nudge % 2, hidden > 0)
    return {"state": 0 * nudge, "nudge": nudge, "action": action, "hidden": hidden, "reward": drawn}


def spend(sigma, rows, rate=1, **options):
    return trial(rows, lambda rng: rng.lognormal(0, sigma, rows) * (rng.random(rows) < rate), **options)


def said(fit, discount=0, start=0):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = fit.evaluate({"act": 1}, discount=discount, start=start)
    return result, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(("sigma", "least", "most"), [(3, 18, 20), (1, 0, 0)])
def test_how_often_lognormal_rewards_are_doubted(sigma, least, most):
    texts = [said(iv.fit(spend(sigma, 2000, seed=seed), **ROLES))[1] for seed in range(20)]
    assert least <= sum(HEAVY in text for text in texts) <= most


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [2, 0.5])
def test_skewed_rewards_bias_efficient_weights(sigma):
    fit = iv.fit(spend(sigma, 8000, levels=20), **ROLES, method="efficient")
    assert ("too skewed for this method" in said(fit)[1]) == (sigma == 2)


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_an_even_contrast_is_spared():
    fits = (iv.fit(spend(2.5, 2000, seed=seed), **ROLES) for seed in range(20))
    results = [fit.evaluate({"act": 1, "rest": 0}, discount=0) for fit in fits]
    assert sum(HEAVY in str(result) for result in results) >= 12
    assert sum(HEAVY in str(result.contrast("act", "rest")) for result in results) <= 2


@pytest.mark.parametrize("change", [lambda r: r, lambda r: 1e6 - r, lambda r: 1e120 * r])
def test_tails_count_whatever_their_side_origin_or_unit(change):
    logs = spend(3, 2000)
    assert HEAVY in said(iv.fit(logs | {"reward": change(logs["reward"])}, **ROLES))[1]


def test_rare_amounts_count_beside_other_noise():
    logs = spend(0.3, 2000, 0.003)
    assert HEAVY in said(iv.fit(logs | {"reward": logs["reward"] + logs["hidden"] / 500}, **ROLES))[1]


def test_chunks_cells_and_formulas_see_the_tail():
    logs = pd.DataFrame(spend(3, 2000))
    logs.loc[logs.reward.idxmax(), "reward"] *= 3
    chunks = (logs[first : first + 500] for first in range(0, 2000, 500))
    assert HEAVY in said(iv.fit(chunks, **ROLES))[1]
    assert HEAVY in said(iv.fit_cells(iv.summarize(logs, **ROLES)))[1]
    formulas = {"features": "C(action)", "instrument": "C(nudge)", "action": "action", "reward": "reward"}
    assert HEAVY in said(iv.fit_formula(logs.astype({"action": int}), **formulas), start=None)[1]


def test_a_tail_matters_only_to_values_that_rest_on_it():
    logs = spend(3, 4000)
    state = np.arange(4000) % 2
    fit = iv.fit(logs | {"state": state, "reward": np.where(state, logs["reward"], logs["hidden"])}, **ROLES)
    assert said(fit, start=0)[1] == "" and HEAVY in said(fit, start=1)[1]


def test_clusters_are_judged_by_their_sums():
    user = np.arange(3000) // 10
    logs = trial(3000, lambda rng: rng.lognormal(0, 3, 300)[user] * rng.lognormal(0, 0.5, 3000)) | {
        "user": user
    }
    result, text = said(iv.fit(logs, **ROLES, cluster="user"))
    z, x = (np.column_stack([np.ones(3000), logs[name]]) for name in ("nudge", "action"))
    solver = np.linalg.solve(z.T @ x, z.T)
    sums = np.bincount(logs["user"], solver.sum(axis=0) * (logs["reward"] - x @ solver @ logs["reward"]))
    sums /= np.linalg.norm(sums)
    shape = result._estimates.assessment.concentration
    assert_allclose(result._estimates.law.skewness[0], (sums**3).sum())
    assert_allclose(shape.cluster_tail[0], np.sort(np.abs(sums))[::-1][:30], rtol=1e-5)
    assert "A few extreme clusters" in text


def test_no_ending_widens_an_interval_only_if_there_could_be_one():
    logs = trial(4000, lambda rng: rng.normal(1, 0.1, 4000)) | {"later": np.zeros(4000, int)}
    logs["done"], roles = np.zeros(4000, bool), ROLES | {"next_state": "later"}
    fit = iv.fit(logs, **roles, terminal="done")
    cases = (fit, 0.999), (fit, 0.9), (iv.fit(logs, **roles), 0.999)
    reach = [said(each, discount=discount)[0]._estimates.one_event.any() for each, discount in cases]
    assert reach == [True, False, False]


def test_tails_are_the_furthest_rows_with_their_counts():
    rng = np.random.default_rng(0)
    reward, count = rng.standard_t(2, 301), rng.integers(1, 4, 301)
    for rows, tails in (
        (reward, Tails.read(reward, None)),
        (np.repeat(reward, count), Tails.read(reward, count)),
    ):
        ordered = np.sort(rows) - np.quantile(rows, 0.5, method="inverted_cdf")
        assert_allclose([tails.low, tails.high], [-ordered[:30], ordered[::-1][:30]])


def test_hills_index_on_pareto_quantiles():
    tails = ((np.arange(30) + 0.5) / 2000) ** -np.array([[0.5], [0.7], [0.9]])
    assert falls_slowly(tails, 2000).tolist() == [False, False, True]
