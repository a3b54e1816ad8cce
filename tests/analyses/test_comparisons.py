"""Subgroups, lifts and the size of the next experiment, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

POLICIES = {"all": 1, "none": 0}
WORLD = iv.simulate.push()
PANEL = {"discount": 0.9, "horizon": 4, "start": iv.FIRST_STATES}


def trial(rows=2000, base=3.0, seed=0):
    """Each site shifts everyone's reward, which correlates the regions."""
    rng = np.random.default_rng(seed)
    site, region, old, took = (rng.integers(n, size=rows) for n in (100, 2, 2, 2))
    gain = base + took * (1 + region) + old + rng.normal(size=100)[site] + rng.normal(size=rows)
    return pd.DataFrame(
        {"site": site, "region": np.array(["north", "south"])[region], "old": old, "took": took, "gain": gain}
    )


ROLES = {"action": "took", "reward": "gain", "instrument": None}


def test_subgroups_have_the_covariance_of_clustered_means():
    logs = trial()
    fit = iv.fit(logs, **ROLES, state="region", cluster="site")
    result = fit.evaluate(POLICIES, discount=0, by="region")
    assert list(result.names) == ["all: north", "all: south", "none: north", "none: south"]
    cells = [
        (logs["took"] == took) & (logs["region"] == region)
        for took in (1, 0)
        for region in ("north", "south")
    ]
    means = [logs["gain"][cell].mean() for cell in cells]
    scores = np.array(
        [
            np.bincount(logs["site"], x * (logs["gain"] - m) / x.sum())
            for x, m in zip(cells, means, strict=True)
        ]
    )
    covariance = scores @ scores.T * 100 / 99
    assert_allclose(result.value, means)
    assert_allclose(result.cov(), covariance)
    within = result.contrast("all", "none")
    assert list(within.names) == ["all: north - none: north", "all: south - none: south"]
    assert list(result.contrast(pd.Series(["all", "none"]), "none").names[:2]) == list(within.names)
    between, signs = within.contrast(*within.names), np.array([1, -1, -1, 1])
    assert_allclose(
        [*between.value, *between.std_error], [signs @ means, np.sqrt(signs @ covariance @ signs)]
    )
    assert_allclose(between.bootstrap(2000).std_error, between.std_error, rtol=0.08)
    assert result.best() == ["all: south"]
    with pytest.raises(iv.InputError, match="from one start"):
        between.robust_set()


@pytest.mark.parametrize("kind", ["finite", pytest.param("formula", marks=pytest.mark.slow), "randomised"])
def test_each_subgroup_is_as_from_its_own_start_and_they_add_up(kind):
    logs, column, setting = trial(), "region", {"discount": 0}
    if kind == "randomised":
        logs, column, setting = pd.DataFrame(WORLD.episodes(600, 4)), "tier", PANEL
        fit = iv.fit(logs, **WORLD.columns)
    elif kind == "formula":
        fit = iv.fit_formula(logs, **ROLES, features="took * region + old")
    else:
        fit = iv.fit(logs, **ROLES, state=["region", "old"])
    result = fit.evaluate(POLICIES, **setting, by=column)
    result = pickle.loads(pickle.dumps(result))
    for label in logs[column].unique():
        alone = fit.evaluate(POLICIES, **setting | {"start": {column: label}})
        rows = [list(result.names).index(f"{name}: {label}") for name in POLICIES]
        assert_allclose(result.conf_int()[rows], alone.conf_int())
        assert_allclose(result.cov()[np.ix_(rows, rows)], alone.cov())
        assert_allclose(result.diagnostics().first_stage_f[rows], alone.diagnostics().first_stage_f)
    assert f"by {column}" in result.summary()


def test_a_subgroup_too_small_for_the_observed_returns_has_no_value():
    logs = pd.DataFrame(WORLD.episodes(600, 4))
    logs.loc[logs["user"] == 0, ["tier", "use"]] = "staff", 0
    fit = iv.fit(logs, **WORLD.columns)
    with pytest.raises(iv.NotIdentifiedError, match=r"'staff'.*unidentified='nan'"):
        fit.evaluate(POLICIES, **PANEL, by="tier")
    result = fit.evaluate(POLICIES, **PANEL, by="tier", unidentified="nan").contrast("all", "none")
    assert np.array_equal(np.isnan(result.value), ["staff" in name for name in result.names])
    assert np.array_equal(np.isnan(np.diag(result.cov())), np.isnan(result.value))
    assert "staff" in result.summary()


@pytest.mark.parametrize(
    ("options", "said"),
    [({"by": "site"}, "state's columns"), ({"by": "region", "start": "north"}, "logged people")],
)
def test_by_names_what_it_cannot_divide(options, said):
    with pytest.raises(iv.InputError, match=said):
        iv.fit(trial(), **ROLES, state="region").evaluate(POLICIES, discount=0, **options)


@pytest.mark.parametrize("base", [3.0, -0.2, -2.0])
def test_a_lift_has_fiellers_interval(base):
    result = iv.fit(trial(4000, base), **ROLES).evaluate(POLICIES, discount=0)
    lift, (a, b), covariance = result.contrast("all", "none", relative=True), result.value, result.cov()

    def excess(r):
        return (a - (1 + r) * b) ** 2 - stats.norm.ppf(0.975) ** 2 * ([1, -1 - r] @ covariance @ [1, -1 - r])

    slopes, ((low, high),) = np.array([1 / b, -a / b**2]), lift.conf_int()
    assert_allclose([*lift.value, *lift.std_error], [a / b - 1, np.sqrt(slopes @ covariance @ slopes)])
    ends = [optimize.brentq(excess, a / b - 1, far) for far in (-1e3, 1e3)]
    assert_allclose([low, high] - lift.value, ends - lift.value, rtol=0.02)


@pytest.mark.parametrize("base", [-0.5, -0.4, -0.2, 1])
def test_a_lifts_p_value_agrees_with_its_interval(base):
    lift = (
        iv.fit(trial(100, base), **ROLES)
        .evaluate(POLICIES, discount=0)
        .contrast("all", "none", relative=True)
    )
    for factor in (0.98, 1.02):
        ((low, high),) = lift.conf_int(1 - factor * lift.p_value[0])
        assert (low <= 0 <= high) == (factor < 1)


def test_a_lift_is_unbounded_over_a_baseline_that_may_be_zero():
    logs = trial()
    logs["gain"] -= logs["gain"][logs["took"] == 0].mean() - 0.01
    lift = iv.fit(logs, **ROLES).evaluate(POLICIES, discount=0).contrast("all", "none", relative=True)
    assert lift.conf_int().tolist() == [[-np.inf, np.inf]]


def test_lists_are_paired():
    result = iv.fit(trial(), **ROLES).evaluate(POLICIES | {"half": {0: 0.5, 1: 0.5}}, discount=0)
    paired = result.contrast(["all", "half"], ["half", "none"])
    assert_allclose(paired.value, [result.contrast("all", "none").value[0] / 2] * 2)
    with pytest.raises(iv.InputError, match="2 and 3"):
        result.contrast(["all", "half"], list(result.names))


@pytest.mark.parametrize("cluster", [None, "site"])
def test_the_planned_size_has_the_power_of_a_t_test(cluster):
    gain = iv.fit(trial(), **ROLES, cluster=cluster).evaluate(POLICIES, discount=0).contrast("all", "none")
    logged, (size,) = 100 if cluster else 2000, gain.plan(-0.4, power=0.9, level=0.9)
    shift = 0.4 / gain.std_error[0] * np.sqrt(size / logged)
    assert stats.nct.sf(stats.t.ppf(0.95, size - 1), size - 1, shift) == pytest.approx(0.905, abs=0.01)
    for wrong in ({"effect": 0}, {"effect": 1, "power": 80}, {"effect": 1, "power": 1}):
        with pytest.raises(iv.InputError):
            gain.plan(**wrong)


def test_axes_name_the_outcome_and_the_rate_waits_to_be_asked_for():
    levels = WORLD.columns | {"instrument": ["tier", "habit", "push"], "censored": "drop"}
    result = iv.fit(WORLD.episodes(600, 4), **levels).evaluate(POLICIES, **PANEL)
    label = result.contrast("all", "none").plot(Figure().subplots()).get_xlabel()
    assert label == "difference in spend over 4 steps, discounted by 0.9"
    usual, asked = repr(result.diagnostics()), repr(result.diagnostics(rate=True))
    assert "Theorem" not in usual and asked.startswith(usual) and "Theorem" in asked


def test_there_is_no_lift_over_a_baseline_of_round_off():
    fit = iv.fit(WORLD.episodes(3000, 4), **WORLD.columns | {"reward": ["spend", "use"]})
    uses = fit.evaluate(POLICIES, **PANEL, outcome="use")
    assert "0 (0)" in uses.summary()
    with pytest.warns(iv.IVOPEWarning, match="no lift"):
        assert np.isnan(uses.contrast("all", "none", relative=True).value)


def test_a_negative_baseline_is_pointed_out():
    result = iv.fit(trial(base=-5), **ROLES).evaluate(POLICIES, discount=0)
    with pytest.warns(iv.IVOPEWarning, match="is negative"):
        result.contrast("all", "none", relative=True)
