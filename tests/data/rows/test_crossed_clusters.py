"""A tuple in cluster= crosses its columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ivope_jax as iv

RNG = np.random.default_rng(0)
SIZES = {"firm": 50, "region": 5, "year": 8, "z": 2}
LOGS = pd.DataFrame({name: RNG.integers(size, size=1500) for name, size in SIZES.items()})
LOGS = LOGS.assign(a=LOGS.z, both=8 * LOGS.region + LOGS.year, r=LOGS.z + RNG.normal(size=1500))
ROLES = {"action": "a", "instrument": "z", "reward": "r"}
ROUTES = {
    "table": lambda **options: iv.fit(LOGS, **options),
    "lazy": lambda **options: iv.fit(pl.from_pandas(LOGS).lazy(), **options),
    "stream": lambda **options: iv.fit(iter([LOGS[:700], LOGS[700:]]), **options),
    "cells": lambda **options: iv.fit_cells(iv.summarize(pl.from_pandas(LOGS), **options)),
    "formula": lambda **options: iv.fit_formula(LOGS, features="a", **options),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("ways", [["both"], ["firm", "both"], ["both", "firm"]])
def test_crossed_columns_cluster_as_their_joined_column(route, ways):
    crossed = [("region", "year") if way == "both" else way for way in ways]
    fits = ROUTES[route](**ROLES, cluster=crossed), iv.fit(LOGS, **ROLES, cluster=ways)
    np.testing.assert_allclose(*(fit.evaluate({"on": 1}, discount=0).std_error for fit in fits))


def test_a_crossing_names_columns():
    with pytest.raises(iv.InputError, match="crossed column of cluster="):
        iv.fit(LOGS, **ROLES, cluster=["firm", ("region", 1.5)])
