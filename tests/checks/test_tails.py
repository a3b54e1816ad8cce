"""Intervals that rest on a few rows, clusters or endings draw a warning, and sound ones do not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from benchmarks.tails_study import churn, one_large_site, spend, spenders, study
from ivope_jax.checks.heavy_tails import falls_slowly
from ivope_jax.data.rows.tails import Tails

ROLES = {"state": "state", "action": "action", "instrument": ["state", "nudge"], "reward": "reward"}
HEAVY = "A few extreme rows"


def drawn(world, seed=0):
    return world.draw(np.random.default_rng(seed))


def said(fit, discount=0, start=0):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = fit.evaluate({"act": 1}, discount=discount, start=start)
    return result, " ".join(str(warning.message) for warning in caught)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("failing", "sound"),
    [
        (spend(3, 2000), spend(1, 4000, 0.3)),
        (spend(2, 8000, levels=20, method="efficient"), spend(0.5, 8000, levels=20, method="efficient")),
        (churn(2), churn(40)),
    ],
    ids=["tails", "efficient", "endings"],
)
def test_values_cover_or_warn(failing, sound):
    (covers, warns, _), _ = study(failing, 30)
    assert covers < 0.85 and warns >= 0.9
    assert not study(sound, 15)[:, 1].any()


def test_an_even_contrast_is_spared():
    (_, value_warns, _), (covers, warns, _) = study(spend(2.5, 2000), 20)
    assert value_warns >= 0.6 and covers >= 0.9 and warns <= 0.1


@pytest.mark.parametrize("change", [lambda r: r, lambda r: 1e6 - r, lambda r: 1e120 * r])
def test_tails_count_whatever_their_side_origin_or_unit(change):
    logs = drawn(spend(3, 2000))
    assert HEAVY in said(iv.fit(logs | {"reward": change(logs["reward"])}, **ROLES))[1]


def test_rare_amounts_count_beside_other_noise():
    logs = drawn(spend(0.3, 2000, 0.003))
    assert HEAVY in said(iv.fit(logs | {"reward": logs["reward"] + logs["hidden"] / 500}, **ROLES))[1]


def test_chunks_cells_and_formulas_see_the_tail():
    logs = pd.DataFrame(drawn(spend(3, 2000)))
    logs.loc[logs.reward.idxmax(), "reward"] *= 3
    chunks = (logs[first : first + 500] for first in range(0, 2000, 500))
    assert HEAVY in said(iv.fit(chunks, **ROLES))[1]
    assert HEAVY in said(iv.fit_cells(iv.summarize(logs, **ROLES)))[1]
    formulas = {"features": "C(action)", "instrument": "C(nudge)", "action": "action", "reward": "reward"}
    assert HEAVY in said(iv.fit_formula(logs.astype({"action": int}), **formulas), start=None)[1]


def test_a_tail_matters_only_to_values_that_rest_on_it():
    logs = drawn(spend(3, 4000))
    state = np.arange(4000) % 2
    fit = iv.fit(logs | {"state": state, "reward": np.where(state, logs["reward"], logs["hidden"])}, **ROLES)
    assert said(fit, start=0)[1] == "" and HEAVY in said(fit, start=1)[1]


def test_clusters_are_judged_by_their_sums():
    logs = drawn(spenders(3, 300))
    result, text = said(iv.fit(logs, **ROLES, cluster="user"))
    z, x = (np.column_stack([np.ones(3000), logs[name]]) for name in ("nudge", "action"))
    solver = np.linalg.solve(z.T @ x, z.T)
    sums = np.bincount(logs["user"], solver.sum(axis=0) * (logs["reward"] - x @ solver @ logs["reward"]))
    sums /= np.linalg.norm(sums)
    shape = result._estimates.assessment.concentration
    assert_allclose(shape.skewness[0], (sums**3).sum())
    assert_allclose(shape.cluster_tail[0], np.sort(np.abs(sums))[::-1][:30], rtol=1e-5)
    assert "A few extreme clusters" in text


def test_one_dominant_cluster():
    text = said(iv.fit(drawn(one_large_site(0.3)), **ROLES, cluster="site"))[1]
    assert float(text.partition("One cluster holds ")[2].partition("%")[0]) == pytest.approx(30, abs=2)
    assert said(iv.fit(drawn(one_large_site(0.05)), **ROLES, cluster="site"))[1] == ""


def test_no_ending_is_doubted_only_if_there_could_be_one():
    logs, roles = drawn(churn(0)), ROLES | {"next_state": "later"}
    fit = iv.fit(logs, **roles, terminal="done")
    assert "show no ending" in said(fit, discount=0.999)[1]
    assert said(fit, discount=0.9)[1] == said(iv.fit(logs, **roles), discount=0.999)[1] == ""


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
