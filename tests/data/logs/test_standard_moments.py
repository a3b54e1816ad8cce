"""Each cell's third and fourth moments, by every route, against NumPy on the rows."""

import duckdb
import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from fitted_cells import cells_of_logs, cells_of_table

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ROLES = {"state": "s", "action": "a", "instrument": ["s", "z"], "reward": "r"}
KEYS = ["s", "z", "a"]
REWARDS = {
    "skewed": lambda noise, s: noise,
    "far": lambda noise, s: 1e8 + noise,
    "huge": lambda noise, s: 1e140 * noise / noise.max(),
    "tiny": lambda noise, s: 1e-100 * noise,
    "one narrow state": lambda noise, s: np.where(s == 2, 5 + 1e-6 * noise, noise),
    "one constant state": lambda noise, s: np.where(s == 2, 0.1, noise),
}


def make(reward="skewed"):
    rng = np.random.default_rng(3)
    table = pd.DataFrame(rng.integers([3, 2, 2], size=(900, 3)), columns=KEYS)
    table.loc[:2, KEYS] = [[3, 0, 0], [3, 1, 1], [3, 1, 1]]
    return table.assign(
        r=REWARDS[reward](rng.lognormal(size=900), table["s"]),
        w=1e30 * rng.lognormal(size=900),
        n=rng.integers(1, 4, size=900),
    )


def of_rows(reward, weight):
    deviation = reward - reward[0]
    v = weight / weight.max() * (deviation - np.average(deviation, weights=weight**2))
    u, v = (x / np.linalg.norm(x) if x.any() else x for x in (weight, v))
    return [np.sum(u ** (p - j) * v**j) for p in (3, 4) for j in range(p + 1)]


def expected(table, weight=None, count=None):
    table = table.loc[table.index.repeat(table[count])] if count else table
    table = table if weight else table.assign(w=1.0)
    return np.transpose([of_rows(x["r"].to_numpy(), x["w"].to_numpy()) for _, x in table.groupby(KEYS)])


def parts(table):
    return [table[:1], table[1:1], table[1:400], table[400:]]


def summaries(table, **roles):
    return [iv.summarize(part, **roles) for part in parts(table) if len(part)]


ROUTES = {
    "eager": cells_of_logs,
    "mesh": lambda x, **roles: iv.fit(x, **roles, mesh=jax.make_mesh((1,), ("i",)))._problem.logs,
    "stream": lambda x, **roles: cells_of_logs(parts(x), **roles),
    "polars": lambda x, **roles: cells_of_logs(pl.from_pandas(x).lazy(), **roles),
    "duckdb": lambda x, **roles: cells_of_logs(duckdb.from_df(x), **roles),
    "cells": lambda x, **roles: cells_of_table(pd.concat(summaries(x, **roles))),
}


@pytest.mark.parametrize(
    "options", [{}, {"count": "n"}, {"weight": "w"}, {"weight": "w", "count": "n"}], ids="-".join
)
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_the_moments_of_the_rows(route, options):
    for reward in REWARDS:
        table = make(reward)
        found = np.vstack(ROUTES[route](table, **ROLES, **options).standard_moments)
        # A stored mean has only the digits that its size leaves.
        tolerance = 1e-6 if reward in ("far", "one narrow state") else 1e-11
        np.testing.assert_allclose(found, expected(table, **options), atol=tolerance, rtol=0, err_msg=reward)


def test_many_rows_span_blocks_and_threads():
    table = pd.concat([make("one narrow state")] * 400, ignore_index=True)
    table["r"] += np.random.default_rng(0).exponential(1e-6, len(table))
    for options in ({}, {"weight": "w"}):
        found = np.vstack(cells_of_logs(table, **ROLES, **options).standard_moments)
        np.testing.assert_allclose(found, expected(table, **options), atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"weight": "w", "count": "n"}])
def test_a_formula_fit_has_the_moments_of_each_cell(options):
    table = make().assign(w=lambda x: np.where(x["w"] > 1e30, 3.0, 1.0))
    roles = {"features": "a + s", "instrument": "z + s", "action": "a", "reward": "r"}
    logs = iv.fit_formula(table, **roles, **options)._problem.logs
    by_cell = table.assign(s=logs.cell_of_row, z=0, a=0)
    np.testing.assert_allclose(np.vstack(logs.standard_moments), expected(by_cell, **options), atol=1e-12)


def test_cells_without_the_columns_have_normal_noise():
    table = make().query("s < 3")
    new = iv.summarize(table, **ROLES)
    old = new.drop(columns=["reward_skewness", "reward_kurtosis"])
    third, fourth = cells_of_table(pd.concat([old[:5], new[5:]])).standard_moments
    np.testing.assert_allclose(np.vstack([third, fourth])[:, 5:], expected(table)[:, 5:], atol=1e-12)
    np.testing.assert_allclose(third[:, :5] * np.sqrt(new["count"][:5].to_numpy()), [[1] * 5, [0] * 5] * 2)
    np.testing.assert_allclose(fourth[4, :5], 3 / new["count"][:5])
    np.testing.assert_allclose(cells_of_table(old).standard_moments[1][4], 3 / new["count"])


def test_weighted_cells_without_the_columns_count_their_effective_rows():
    new = iv.summarize(make().query("s < 3"), **ROLES, weight="w")
    fourth = cells_of_table(new.drop(columns=new.filter(like="moment_").columns)).standard_moments[1]
    np.testing.assert_allclose(fourth, np.outer([1, 0, 1, 0, 3], 1 / new["effective_rows"]))


def test_an_excess_kurtosis_is_refused():
    cells = iv.summarize(make(), **ROLES)
    with pytest.raises(iv.InputError, match="'reward_kurtosis'.*not the excess"):
        cells_of_table(cells.assign(reward_kurtosis=cells["reward_kurtosis"] - 3))


def test_clustered_rows_go_without():
    assert cells_of_logs(make(), **ROLES, cluster="n").shape is None
    assert "reward_skewness" not in iv.summarize(make(), **ROLES, cluster="n")
