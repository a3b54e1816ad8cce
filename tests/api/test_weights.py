"""weight= in every kind of fit, against linearmodels and against logs that need no weights."""

import warnings

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from linearmodels.iv import IV2SLS
from scipy import stats

import ivope_jax as iv
from ivope_jax import InputError, IVOPEWarning
from ivope_jax.analyses.logged_return import Returns

WORLD = iv.simulate.tabular(num_states=3, ending=0.2)
FINITE = dict(WORLD.columns)
LINKED = FINITE | {"next_state": None, "episode": "episode", "time": "time", "censored": "keep"}
FORMULA = {"features": "action", "instrument": "nudge", "action": "action", "reward": "reward"}
BANDIT = {"instrument": "nudge", "action": "action", "reward": "reward"}


def _logs():
    """The weights depend on the reward and the state, so the rows of a cell differ in a way that matters."""
    logs, rng = pd.DataFrame(WORLD.episodes(300, 4)), np.random.default_rng(0)
    weight = np.exp(0.2 * logs["reward"] + 0.2 * logs["state"] + rng.normal(size=len(logs)) / 3)
    return logs.assign(w=weight, row=np.arange(len(logs)), site=logs["episode"] % 40)


LOGS = _logs()
ROWS = len(LOGS)


def estimates(fit, start=iv.LOGGED_STATES):
    result = fit.evaluate({"first": 0, "logged": iv.as_logged()}, discount=0.8, start=start)
    return np.array([result.value, result.std_error])


def effect(fit):
    return fit.evaluate({"on": 1, "off": 0}, discount=0).contrast("on", "off")


def said(work):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", IVOPEWarning)
        return work(), [str(each.message) for each in caught if each.category is IVOPEWarning]


@pytest.mark.parametrize("cluster", [None, "site"])
def test_coefficients_and_errors_are_those_of_linearmodels(cluster):
    model = IV2SLS.from_formula("reward ~ 1 + [action ~ nudge]", LOGS, weights=LOGS["w"])
    theirs = (
        model.fit(cov_type="clustered", clusters=LOGS["site"]) if cluster else model.fit(cov_type="robust")
    )
    expected = np.array([theirs.params, theirs.std_errors * np.sqrt(40 / 39 if cluster else 1)])
    found = iv.fit_formula(LOGS, **FORMULA, weight="w", cluster=cluster).coefficients()
    np.testing.assert_allclose([found.value, found.std_error], expected, rtol=1e-9)
    found = effect(iv.fit(LOGS, **BANDIT, weight="w", cluster=cluster))
    np.testing.assert_allclose([found.value, found.std_error], expected[:, 1:], rtol=1e-9)


@pytest.mark.slow
def test_few_cells_keep_all_that_the_rows_say_of_a_logged_start_and_policy():
    fit = iv.fit(LOGS, **FINITE, weight="w")
    by_row = estimates(iv.fit(LOGS, **FINITE, weight="w", cluster="row"))
    np.testing.assert_allclose(estimates(fit), by_row * [[1], [np.sqrt(1 - 1 / ROWS)]], rtol=1e-9)
    shares = LOGS.groupby("state")["w"].sum() / LOGS["w"].sum()
    np.testing.assert_allclose(estimates(fit)[0], estimates(fit, shares.to_dict())[0], rtol=1e-9)
    assert len(fit._problem.logs.count) <= 3 * 2 * 2 * 4 and fit.num_rows == ROWS
    assert f"{LOGS['w'].sum() ** 2 / (LOGS['w'] ** 2).sum():,.0f}" in str(fit).split("Effective rows")[1][:40]


@pytest.mark.slow
def test_rows_split_into_lighter_copies_are_the_rows():
    copies = 1 + LOGS["row"] % 3
    split = LOGS.assign(w=1 / copies, n=copies)
    expected = estimates(iv.fit(LOGS, **FINITE, cluster="row"))
    for logs, count in ((split, "n"), (split.loc[split.index.repeat(copies)], None)):
        fit = iv.fit(logs, **FINITE, cluster="row", weight="w", count=count)
        np.testing.assert_allclose(estimates(fit), expected, rtol=1e-9)
        assert fit.num_rows == copies.sum()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scale_changes_nothing_by_any_route(scale):
    def found(data, fit=lambda data, **options: iv.fit(data, **FINITE, weight="w", **options)):
        return said(lambda: estimates(fit(data, ridge=0.01)))

    logs = LOGS.assign(w=scale * LOGS["w"]).sort_values("w")
    chunks = [logs[:300], logs[300:], logs[:5].assign(w=0.0)]
    table = pd.concat([iv.summarize(chunk, **FINITE, weight="w") for chunk in chunks[:2]])
    expected, warned = found(LOGS)
    routes = [found(data) for data in (logs, chunks, pl.from_pandas(logs).lazy(), duckdb.from_df(logs))]
    for values, warnings_given in [*routes, found(table, iv.fit_cells)]:
        np.testing.assert_allclose(values, expected, rtol=1e-9)
        assert warnings_given == warned


def test_equal_weights_are_no_weights():
    for fit, roles in ((iv.fit, LINKED), (iv.fit_formula, FORMULA)):
        plain, equal = (fit(LOGS.assign(w=0.3), **roles, weight=weight) for weight in (None, "w"))
        assert str(plain) == str(equal) and equal._problem.engine.source.summary.weights is None


def test_a_row_of_weight_zero_is_only_a_next_state():
    idle = LOGS["row"] % 5 == 1
    logs = LOGS.assign(w=LOGS["w"].mask(idle, 0), reward=LOGS["reward"].mask(idle))
    last = logs["time"] == 3
    known = logs.assign(next_state=logs["next_state"].mask(last & ~logs["done"]))[~idle]
    fit = iv.fit(logs, **LINKED, weight="w")
    expected = iv.fit(known, **FINITE, cluster="episode", censored="keep", weight="w")
    for ours, theirs in zip(fit.to_core()[0].moments, expected.to_core()[0].moments, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    np.testing.assert_array_equal(fit._problem.logs.next_state, expected._problem.logs.next_state)
    assert fit.num_rows == (~idle).sum() and f"{idle.sum()} of weight zero" in str(fit)


@pytest.mark.parametrize(
    ("bad", "message"),
    [(-1, "holds the weight -1"), (np.inf, "holds the weight inf"), (np.nan, "lacks a weight in 1 row")],
)
def test_a_bad_weight_is_an_error_that_names_its_place(bad, message):
    logs = LOGS.assign(w=LOGS["w"].mask(LOGS["row"] == 7, bad))
    for fit, roles in ((iv.fit, FINITE), (iv.summarize, FINITE), (iv.fit_formula, FORMULA)):
        with pytest.raises(InputError, match=f"'w' {message}, first in row 7"):
            fit(logs, **roles, weight="w", missing="drop")
        with pytest.raises(InputError, match=f"weight= is zero in all {ROWS:,} rows"):
            fit(logs.assign(w=0), **roles, weight="w")


def test_lost_rows_are_counted_as_rows_and_judged_by_weight():
    lost = LOGS["row"] % 25 == 0
    logs = LOGS.assign(w=np.where(lost, 5.0, 1 + LOGS["row"] % 2), reward=LOGS["reward"].mask(lost))
    share = logs["w"][lost].sum() / logs["w"].sum()
    for fit, roles in ((iv.fit, BANDIT), (iv.fit_formula, FORMULA)):
        with pytest.warns(IVOPEWarning, match=rf"left out {lost.sum()} rows \({share:.1%} of the weight\)"):
            fit(logs, **roles, weight="w", missing="drop")


def test_oversampled_events_are_not_rare_and_lopsided_ones_are():
    event = LOGS["row"] % 4 == 0
    for weight, rare in (
        (np.where(event, 0.01, 1), False),
        (np.where(event, LOGS["row"] < 16, 1) + 1e-3, True),
    ):
        fit = iv.fit(LOGS.assign(reward=1 * event, w=weight), **BANDIT, weight="w")
        gain = effect(fit)
        assert (gain._estimates.one_event.max() > gain.std_error[0] / 3) == rare


def test_chances_are_estimated_under_the_weights_and_in_weeks_without_any():
    logs = LOGS.assign(w=LOGS["w"] * (1 + LOGS["nudge"]) * (LOGS["time"] > 0))
    instrument = iv.randomized("nudge", given="time")
    history = iv.fit(logs, **LINKED | {"instrument": instrument}, weight="w")._problem.history
    centred = history.nudges.centred[:, 0] * logs["w"].mask(logs["time"] == 0, 1)
    np.testing.assert_allclose(centred.groupby(logs["time"]).sum(), 0, atol=1e-9)


def test_the_observed_return_is_the_weighted_mean_of_the_episodes():
    logs = LOGS.assign(w=LOGS.groupby("episode")["w"].transform("first"))
    each = (logs["reward"] * 0.9 ** logs["time"]).groupby(logs["episode"]).sum()
    weight = logs.groupby("episode")["w"].first()
    found = Returns.of(iv.fit(logs, **LINKED, weight="w")._problem.history, 0.9)
    error = np.linalg.norm(weight * (each - found.mean)) / weight.sum() * np.sqrt(300 / 299)
    np.testing.assert_allclose([found.mean, found.std_error], [np.average(each, weights=weight), error])


@pytest.mark.parametrize(
    ("weight", "warning"),
    [
        (lambda rng: (5000 / (10 + rng.permutation(5000))) ** 0.6, "tail looks too heavy"),
        (lambda rng: np.where(np.arange(5000) < 4, 300, 1), "rest on about 4 rows"),
        (lambda rng: rng.lognormal(size=5000), None),
        (lambda rng: rng.pareto(1.2, 5000).clip(max=20) + 1, None),
        (lambda rng: np.where(np.arange(5000) < 60, 50, 1), None),
        (lambda rng: 0.8 ** (np.arange(5000) // 100), None),
    ],
    ids=["heavy tail", "a few", "mild", "capped", "strata", "forgetting"],
)
def test_uneven_weights_warn_from_rows_and_from_cells(weight, warning):
    logs = WORLD.sample(5000) | {"w": weight(np.random.default_rng(1))}
    parts = [iv.summarize(pd.DataFrame(logs)[half::2], **BANDIT, weight="w") for half in (0, 1)]
    _, warned = said(lambda: iv.fit(logs, **BANDIT, weight="w"))
    assert [warning in text for text in warned] == [True] * bool(warning)
    assert said(lambda: iv.fit_cells(pd.concat(parts)))[1] == warned


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: pd.concat([table, iv.summarize(LOGS, **BANDIT)]), "some have weights"),
        (lambda table: table.drop(columns="effective_rows"), "effective_rows"),
        (lambda table: table.assign(effective_rows=1e6), "between 1 and 'count'"),
        (lambda table: table.assign(heaviest_weights="many"), "JSON lists"),
    ],
)
def test_a_damaged_weighted_table_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        iv.fit_cells(change(iv.summarize(LOGS, **BANDIT, weight="w")))


@pytest.mark.slow
@pytest.mark.parametrize(("fit", "roles"), [(iv.fit, BANDIT), (iv.fit_formula, FORMULA)])
def test_the_robust_set_inverts_the_weighted_moment(fit, roles):
    result = effect(fit(LOGS, **roles, weight="w"))
    ((low, high),) = result.robust_set()["on - off"].intervals

    def centred(values):
        return values - np.average(values, weights=LOGS["w"])

    for end in (low, high):
        terms = LOGS["w"] * centred(LOGS["nudge"]) * centred(LOGS["reward"] - end * LOGS["action"])
        assert terms.sum() ** 2 / (terms**2).sum() == pytest.approx(stats.chi2.ppf(0.95, 1), rel=0.025)
    assert result.bootstrap(2000).std_error == pytest.approx(result.std_error, rel=0.06)
    with pytest.raises(InputError, match="does not cover weight="):
        result.robust_set(homoskedastic=True)


@pytest.mark.slow
def test_nearly_equal_weights_give_the_plain_report_of_a_randomised_panel():
    app = iv.simulate.push()
    logs = pd.DataFrame(app.episodes(400, 5))
    logs["w"] = 1 + 1e-9 * np.random.default_rng(0).random(len(logs))
    roles = app.columns | {"instrument": iv.randomized("push")}
    del roles["state"]

    def report(weight):
        fit = iv.fit_formula(logs, features="C(tier) + habit + use", **roles, weight=weight)
        policies = {"always": 1, "today": iv.as_logged()}
        result = fit.evaluate(policies, discount=0.8, start={"tier": "plus"}, cost={1: 0.5})
        text = f"{result}\n{fit.diagnostics()}".replace(" of the weight", "")
        return [line.split() for line in text.splitlines() if "Effective" not in line and "--" not in line]

    assert said(lambda: report("w")) == said(lambda: report(None))


@pytest.mark.slow
def test_a_continuous_fit_finds_the_weighted_population():
    world, rng = iv.simulate.continuous(), np.random.default_rng(1)
    logs, trait = world.sample(4000), rng.normal(size=4000)
    logs |= {"reward": logs["reward"] + 3 * trait, "w": np.exp(trait / 2)}
    roles = world.columns | {"state": "state", "instrument": ["state", "nudge"]}
    result = iv.fit_continuous(logs, **roles, weight="w").evaluate({"one": 1}, discount=0, start=world.start)
    assert abs(result.value - world.value(1, discount=0) - 1.5) < 3 * result.std_error < 1
