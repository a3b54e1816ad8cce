"""cluster=[a, b], against pyfixest and against the formula written out row by row."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ivope_jax as iv
from ivope_jax import InputError, IVOPEWarning
from ivope_jax.problems import misfit

WAYS = ["firm", "year"]
BANDIT = {"instrument": "offered", "action": "took", "reward": "gain"}
FORMULA = BANDIT | {"features": "took"}


def _logs():
    rng, size = np.random.default_rng(0), 1000
    firm, year, state = (rng.integers(levels, size=size) for levels in (50, 32, 3))

    def noise():
        return rng.normal(size=50)[firm] + rng.normal(size=32)[year] + rng.normal(size=size)

    offered, hidden = 1 * (noise() > 0), noise()
    took = 1 * (4 * offered + hidden > 2)
    columns = {"firm": firm, "year": year, "state": state, "offered": offered, "took": took}
    later = np.where(year == 31, np.nan, rng.integers(3, size=size))
    return pd.DataFrame(
        columns | {"gain": took + state + hidden, "next": later, "w": rng.uniform(1, 4, size)}
    )


LOGS = _logs()


def values(fit):
    return fit.evaluate({"on": 1, "off": 0}, discount=0)


def by_hand(logs, weight=1.0):
    """Return the covariance of the intercept and the effect by firm, by year, and by their crossing."""
    z, x = (np.column_stack([np.ones(len(logs)), logs[name]]) for name in ("offered", "took"))
    solver = np.linalg.solve(weight * z.T @ x, weight * z.T)
    terms = pd.DataFrame((solver * (logs["gain"].to_numpy() - x @ solver @ logs["gain"])).T)
    sums = (
        terms.groupby([logs[name] for name in names]).sum().to_numpy() for names in (WAYS[:1], WAYS[1:], WAYS)
    )
    fewest = logs[WAYS].nunique().min()
    return [each.T @ each * fewest / (fewest - 1) for each in sums]


def test_the_variance_is_that_of_both_ways_less_their_crossing():
    first, second, crossed = by_hand(LOGS, LOGS["w"].to_numpy())
    expected, options = first + second - crossed, {"cluster": WAYS, "weight": "w", "method": "two_stage"}
    found = iv.fit_formula(LOGS, **FORMULA, **options).coefficients()
    np.testing.assert_allclose(found.cov(), expected, rtol=1e-9)
    assert (np.abs(found.conf_int().T - found.value) > 2.0395 * found.std_error).all()  # t(31)
    for data in (LOGS, [LOGS[:400], LOGS[400:]], pl.from_pandas(LOGS).lazy()):
        fit = iv.fit(data, **BANDIT, **options)
        assert values(fit).contrast("on", "off").std_error ** 2 == pytest.approx(expected[1, 1], rel=1e-9)
    assert "1,000, in 50 × 32 clusters" in str(fit)


@pytest.mark.slow
@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.usefixtures("two_stages")
def test_errors_are_those_of_pyfixest(weight):
    pyfixest = pytest.importorskip("pyfixest")
    factors = pyfixest.ssc(k_adj=False, G_adj=True, G_df="min")
    theirs = pyfixest.feols(
        "gain ~ state | took ~ offered", LOGS, vcov={"CRV1": "firm+year"}, ssc=factors, weights=weight
    )
    roles = BANDIT | {"features": "state + took", "instrument": "state + offered"}
    ours = iv.fit_formula(LOGS, **roles, cluster=WAYS, weight=weight).coefficients()
    np.testing.assert_allclose(ours.value, theirs.coef()[ours.names], rtol=1e-8)
    np.testing.assert_allclose(ours.std_error, theirs.se()[ours.names], rtol=1e-8)
    # The side that the skewness does not point to is the textbook one.
    assert np.abs(ours.conf_int() - theirs.confint().loc[ours.names].to_numpy()).min(axis=1).max() < 1e-7


def test_a_variance_that_would_be_negative_is_half_the_larger_way():
    # Errors that alternate like a chessboard's squares nearly cancel in every firm and in every year.
    firm, year = np.divmod(np.arange(1024), 32)
    offered, noise = (firm // 2 + year // 2) % 2, np.random.default_rng(0).normal(size=1024) / 10
    gain = offered + (-1) ** (firm + year) + noise
    logs = pd.DataFrame({"firm": firm, "year": year, "offered": offered, "took": offered, "gain": gain})
    first, second, crossed = map(np.diag, by_hand(logs))
    assert (first + second - crossed < 0).all()
    found = iv.fit_formula(logs, **FORMULA, cluster=WAYS).coefficients()
    np.testing.assert_allclose(
        [found.std_error**2, np.diag(found.cov())], [np.maximum(first, second) / 2] * 2
    )
    assert np.linalg.eigvalsh(found.cov()).min() > -1e-15
    assert np.isfinite(found.conf_int(simultaneous=True)).all() and found.best() == ["took"]


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [["firm"], ["firm", "plant"], ["plant", "firm"], ["firm", "firm"]])
def test_nested_ways_are_the_coarser_way(cluster):
    logs = LOGS.assign(plant=LOGS["firm"] * 2 + LOGS["year"] % 2)
    for fit, roles in ((iv.fit, BANDIT), (iv.fit_formula, FORMULA)):
        nested, coarse = (values(fit(logs, **roles, cluster=each)) for each in (cluster, "firm"))
        np.testing.assert_allclose(nested.conf_int(), coarse.conf_int(), rtol=1e-10)


def test_what_does_not_apply_is_refused_by_name_and_never_advised():
    weak = LOGS.assign(offered=LOGS.index % 2)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", IVOPEWarning)
        result = values(iv.fit(weak, **BANDIT, cluster=WAYS))
    warning = " ".join(str(each.message) for each in caught)
    assert "is weak" in warning and "robust_set" not in warning
    for refused in (
        result.bootstrap,
        result.robust_set,
        lambda: iv.fit(LOGS, **BANDIT, cluster=WAYS, method="jackknife"),
        lambda: iv.fit(LOGS, **BANDIT, cluster=WAYS, cluster_buckets=50),
    ):
        with pytest.raises(InputError, match="two-way clusters"):
            refused()
    with pytest.warns(IVOPEWarning, match="only 8 clusters in one of the two ways"):
        iv.fit(LOGS.assign(year=LOGS["year"] % 8), **BANDIT, cluster=WAYS)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["finite", "formula"])
@pytest.mark.usefixtures("two_stages")
def test_a_logged_start_shares_both_ways_with_the_fit_even_in_dropped_rows(kind):
    logs = LOGS.assign(
        next=LOGS["next"].fillna(0).mask(LOGS.index % 30 == 0), both=LOGS["firm"] * 32 + LOGS["year"]
    )
    roles = BANDIT | {"state": "state", "next_state": "next", "instrument": ["state", "offered"]}
    if kind == "formula":
        roles = BANDIT | {
            "features": "state + took",
            "instrument": "state + offered",
            "next_state": {"state": "next"},
        }

    def variance(cluster):
        fit = (iv.fit if kind == "finite" else iv.fit_formula)(
            logs, **roles, cluster=cluster, censored="drop"
        )
        result, clusters = (
            fit.evaluate({"on": 1}, discount=0.5, start=iv.LOGGED_STATES),
            fit._problem.engine.num_clusters,
        )
        assert result.cov()[0, 0] == pytest.approx(result.std_error[0] ** 2)
        return result.std_error[0] ** 2 * (clusters - 1) / clusters

    assert variance(WAYS) == pytest.approx(variance("firm") + variance("year") - variance("both"), rel=1e-9)


@pytest.mark.slow
def test_a_sample_of_large_logs_keeps_its_weights_and_ways(monkeypatch):
    monkeypatch.setattr(misfit, "MOST_CELLS", 1500)
    world, rng = iv.simulate.continuous(), np.random.default_rng(0)
    logs = world.episodes(60, 40) | {"w": rng.uniform(1, 4, 2400)}
    for features, too_few in ((world.features, False), ("state + action", True)):
        roles = world.columns | {"features": features, "instrument": features.replace("action", "nudge")}
        fit = iv.fit_formula(logs, **roles, cluster=["episode", "time"], weight="w")
        result = fit.evaluate({"one": 1}, discount=0.5, start=world.start)
        assert (misfit.misfit(result._estimates).p_value < misfit.LEVEL) == too_few


@pytest.mark.parametrize("weight", [None, "size"])
def test_cell_tables_and_streams_keep_both_ways(weight):
    logs, roles = LOGS.assign(size=1 + LOGS.index % 3), BANDIT | {"cluster": WAYS, "weight": weight}
    parts, whole = [logs[::2], logs[1::2]], values(iv.fit(logs, **roles))
    table = pd.concat([iv.summarize(part, **roles) for part in parts])
    assert set(table["cells_version"]) == {3}
    for fit in (
        iv.fit_cells(table),
        iv.fit_cells(iv.summarize(iter(parts), **roles)),
        iv.fit(iter(parts), **roles),
    ):
        np.testing.assert_allclose(values(fit).cov(), whole.cov(), rtol=1e-9)
    with pytest.raises(InputError, match="second_cluster"):
        iv.fit_cells(table.drop(columns="second_cluster"))
