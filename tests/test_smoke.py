"""One pass through every dependency, for `make test-lowest`. It imports nothing that only tests need."""

import re
import tomllib
from decimal import Decimal
from pathlib import Path

import duckdb
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ivope_jax as iv

pytestmark = [pytest.mark.release, pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")]

LIBRARIES = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "lazy polars": pl.LazyFrame,
    "duckdb": lambda columns: duckdb.from_arrow(pa.table(columns)),
}
ROLES = {"action": "d", "instrument": "z", "reward": "y"}
CLINIC = iv.simulate.clinic()
SETTING = {"discount": 0.9, "start": "moderate"}


@pytest.fixture(scope="module")
def fit():
    return iv.fit(CLINIC.sample(40_000, seed=0), **CLINIC.columns)


@pytest.fixture(scope="module")
def result(fit):
    return fit.evaluate({"high": "high", "low": "low"}, **SETTING)


@pytest.fixture(scope="module")
def learned(fit):
    return fit.optimize(**SETTING)


@pytest.fixture(scope="module")
def logs():
    rng = np.random.default_rng(0)
    z, (u, x) = rng.integers(2, size=2000), rng.normal(size=(2, 2000))
    d = (2 * z + u > 1).astype(int)
    return {"z": z, "d": d, "x": x, "y": 2 * d + x + u, "unit": np.arange(2000) // 4}


def assert_wald(fit, logs, clusters):
    z, d, y = (logs[name] - logs[name].mean() for name in "zdy")
    effect, scores = z @ y / (z @ d), pd.Series(z * (y - z @ y / (z @ d) * d)).groupby(clusters).sum()
    contrast = fit.evaluate({"on": 1, "off": 0}, discount=0).contrast("on", "off")
    np.testing.assert_allclose(contrast.value, effect, rtol=1e-9)
    np.testing.assert_allclose(contrast.std_error, np.linalg.norm(scores) / (z @ d), rtol=0.02)


def test_all_that_users_install_has_a_floor():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = [
        wanted for name, wanted in project["optional-dependencies"].items() if name not in ("test", "dev")
    ]
    assert [x for x in sum(extras, project["dependencies"]) if not re.match(r"[\w.-]+>=\d", x)] == []


def test_values_are_near_the_exact_ones(result):
    truth = np.array([CLINIC.value(name, **SETTING) for name in result.names])
    assert (abs(result.value - truth) < 3 * result.std_error).all()
    assert 6 * result.std_error.max() < np.ptp(truth)
    assert "high" in str(result.summary())
    np.testing.assert_array_equal(result.to_frame()["value"], result.value)


def test_the_bootstrap_agrees_with_the_standard_errors(result):
    np.testing.assert_allclose(result.bootstrap(400).std_error, result.std_error, rtol=0.15)


def test_the_learned_policy_is_the_best(learned):
    best = CLINIC.value(CLINIC.optimal_policy(discount=0.9), **SETTING)
    assert CLINIC.value(learned.policy, **SETTING) == pytest.approx(best, rel=0.01)


def test_every_plot_is_drawn(fit, result, learned):
    matplotlib.use("agg")
    subjects = [result, learned, fit, fit.diagnostics(), result.bootstrap(400), result.sensitivity(0.1)]
    axes = [subject.plot() for subject in subjects]
    for ax in axes:
        ax.figure.canvas.draw()
        assert ax.has_data()
    matplotlib.pyplot.close("all")
    np.testing.assert_array_equal(axes[0].lines[0].get_xdata(), result.value)
    assert np.isfinite(axes[1].lines[0].get_xdata()).sum() == len(learned.policy)


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_formula_with_a_function_policy(logs, library):
    fit = iv.fit_formula(LIBRARIES[library](logs), **ROLES | {"instrument": "z + x"}, features="d + x")
    rule = {"rule": lambda rows: (np.asarray(rows["x"]) > 0).astype(int)}
    features, basis = (np.column_stack([np.ones(2000), logs[name], logs["x"]]) for name in "dz")
    slopes = np.linalg.solve(basis.T @ features, basis.T @ logs["y"])
    expected = slopes @ [1, np.mean(logs["x"] > 0), logs["x"].mean()]
    np.testing.assert_allclose(fit.evaluate(rule, discount=0, start=iv.LOGGED_STATES).value, expected)


@pytest.mark.parametrize("library", LIBRARIES)
def test_cell_tables_and_buckets(logs, library):
    table = LIBRARIES[library](logs)
    assert_wald(iv.fit_cells(iv.summarize(table, **ROLES, cluster="unit")), logs, logs["unit"])
    options = {"cluster": "unit", "cluster_buckets": 100}
    by_unit = iv.summarize(logs, **ROLES | {"instrument": "unit"}, **options)
    bucket = dict(zip(by_unit["instrument"], by_unit["cluster"], strict=True))
    assert_wald(iv.fit(table, **ROLES, **options), logs, [bucket[unit] for unit in logs["unit"]])


@pytest.mark.parametrize("library", ["pandas", "arrow"])
@pytest.mark.parametrize("kind", [lambda unit: Decimal(unit) / 100, lambda unit: Decimal(unit + 10**20)])
def test_decimal_labels(logs, library, kind):
    table = LIBRARIES[library](logs | {"unit": list(map(kind, logs["unit"].tolist()))})
    assert_wald(iv.fit_cells(iv.summarize(table, **ROLES, cluster="unit")), logs, logs["unit"])


def test_string_views(logs):
    table = pa.table(logs | {"unit": pa.array(list(map(str, logs["unit"])), pa.string_view())})
    assert_wald(iv.fit(table, **ROLES, cluster="unit"), logs, logs["unit"])


def test_the_data_sets_load():
    assert len(set(iv.datasets.star()["school"])) == 79
    # ICU-Sepsis is published with a survival rate of 0.78 under the clinicians' policy.
    world = iv.datasets.icu_sepsis()
    assert world.value(world.policies["expert"], discount=1) == pytest.approx(0.78, abs=0.01)
