"""Which lazy engines are taken, how exact they are, and the names and types that they carry."""

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fitted_cells import cells_of_table

import ivope_jax as iv
from ivope_jax.data.sources import lazy
from ivope_jax.data.tables.orders import declared_order
from ivope_jax.data.tables.selecting import select_columns
from ivope_jax.data.tables.tables import as_lazy, collected, python_values

pytestmark = pytest.mark.filterwarnings("ignore:Dask support is moving")

ROLES = {"action": "d", "instrument": "z", "reward": "y"}
ENGINES = {"polars": pl.LazyFrame, "duckdb": lambda columns: duckdb.from_arrow(pa.table(columns))}


def trial(rows=400):
    rng = np.random.default_rng(0)
    z, u = rng.integers(2, size=rows), rng.normal(size=rows)
    d = (2 * z + u > 1).astype(int)
    return {"z": z, "d": d, "y": 2 * d + u, "unit": np.arange(rows) // 4}


def wald(logs):
    z, d, y = (logs[name] - logs[name].mean() for name in "zdy")
    effect = z @ y / (z @ d)
    return effect, np.linalg.norm(z * (y - effect * d)) / (z @ d)


def effect_of(fit):
    contrast = fit.evaluate({"on": 1, "off": 0}, discount=0).contrast("on", "off")
    return contrast.value[0], contrast.std_error[0]


@pytest.mark.parametrize(
    "call",
    [
        lambda frame: iv.fit(frame, **ROLES),
        lambda frame: iv.fit(iter(frame.partitions), **ROLES),
        lambda frame: iv.summarize(frame, **ROLES),
        lambda frame: iv.summarize([frame], **ROLES),
        lambda frame: iv.fit_formula(frame, **ROLES, features="d"),
        lambda frame: iv.split(frame, by="unit"),
        iv.fit_cells,
    ],
)
def test_dask_is_refused_before_anything_is_computed(call):
    table = pd.DataFrame(trial())
    frame = dd.from_pandas(table, npartitions=2).map_partitions(lambda _: 1 / 0, meta=table[:0])
    with pytest.raises(iv.InputError, match=r"lazy dask frame.*\.compute\(\)"):
        call(frame)


def test_the_cures_for_dask_give_the_right_error():
    logs = trial()
    frame = dd.from_pandas(pd.DataFrame(logs | {"y": logs["y"] + 1e8}), npartitions=3)
    for cured in (frame.compute(), (part.compute() for part in frame.partitions)):
        np.testing.assert_allclose(effect_of(iv.fit(cured, **ROLES)), wald(logs), rtol=5e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_large_rewards_keep_their_digits_beside_small_ones(engine):
    logs = trial(400_000)
    offset = 1e8 * logs["d"]
    reward = offset + np.where(np.arange(400_000) % 20, 0.1, 0.8)
    cells = pa.table(iv.summarize(ENGINES[engine](logs | {"y": reward}), **ROLES)).to_pandas()
    cells = cells.sort_values(["instrument", "action"])
    groups = pd.Series(reward - offset).groupby([logs["z"], logs["d"]])
    means = cells["reward_mean"] - 1e8 * cells["action"]
    np.testing.assert_allclose(means, groups.mean(), rtol=0, atol=3e-8)
    np.testing.assert_allclose(means[::2], groups.mean()[::2], rtol=1e-10)
    np.testing.assert_allclose(cells["reward_variance"], groups.var(ddof=0), rtol=1e-5)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["*", "^z$", "a.b", 'a "b"', "reward"])
def test_names_are_taken_as_written(engine, name):
    logs = trial()
    expected = pd.DataFrame(logs).groupby(["z", "d"])["y"].mean()
    cases = [("instrument", logs["z"] + 0.5), ("instrument", logs["z"].astype(str)), ("reward", logs["y"])]
    for role, column in cases:
        frame = ENGINES[engine](
            logs | {"z": 0 * logs["z"] if role == "instrument" else logs["z"], name: column}
        )
        for options in ({}, {"cluster": "unit", "cluster_buckets": 2}):
            cells = pa.table(iv.summarize(frame, **ROLES | {role: name}, **options)).to_pandas()
            sums = cells.assign(total=cells["reward_mean"] * cells["count"]).groupby(["instrument", "action"])
            np.testing.assert_allclose(sums["total"].sum() / sums["count"].sum(), expected)


def test_columns_that_differ_in_case_or_repeat_are_not_confused():
    frame = as_lazy(duckdb.sql('select 1 as "Z", 2 as z, 3 as twice, 4 as twice'))
    assert collected(select_columns(frame, ["z", "Z", "z"])).native.to_pydict() == {"z": [2], "Z": [1]}
    with pytest.raises(iv.InputError, match="2 columns named 'twice'"):
        select_columns(frame, ["twice"])


def test_an_enum_leaves_the_engine_in_its_order(monkeypatch):
    seen, tally_table = [], lazy.tally_table
    monkeypatch.setattr(lazy, "tally_table", lambda *x, **y: seen.append(x[0]) or tally_table(*x, **y))
    risk = "(case when unit % 2 = 0 then 'low' else 'high' end)::enum('low', 'medium', 'high') as risk"
    iv.summarize(ENGINES["duckdb"](trial()).project(f"*, {risk}"), **ROLES, state="risk", cluster="unit")
    assert declared_order(seen[0].column("risk")) == ("low", "medium", "high")


@pytest.mark.parametrize("least", [2**63, -(10**20), 2**127 - 200])
@pytest.mark.parametrize("library", ["duckdb", "polars", "pandas"])
def test_integers_beyond_64_bits_stay_exact_in_a_cell_table(library, least):
    logs = trial()
    ids = [least + unit for unit in logs["unit"].tolist()]
    if library == "duckdb":
        table = ENGINES["duckdb"](logs).project(f"z, d, y, unit + '{least}'::hugeint as unit")
    elif library == "polars":
        table = pl.LazyFrame(logs | {"unit": pl.Series(ids, dtype=pl.Int128)})
    else:
        table = pd.DataFrame(logs | {"unit": pd.Series(ids, dtype=object)})
    cells = iv.summarize(table, **ROLES, cluster="unit")
    assert set(map(int, python_values(cells["cluster"]))) == set(ids)
    assert cells_of_table(cells).num_clusters == len(set(ids))
