"""The paper's equations are what runs, and any instrument goes with any features."""

import inspect
from dataclasses import replace
from unittest.mock import Mock

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import SIZES, L, S, closed_form, design, one_hot_features, random_problem, random_rows

from ivope_jax import core
from ivope_jax.core import equations
from ivope_jax.core.instruments.basis import Basis
from ivope_jax.core.instruments.levels import Levels

pytestmark = pytest.mark.usefixtures("x64")

ROWS = random_rows()
TABLE, POLICY, START = random_problem()


def test_a_standard_error_calls_every_equation(monkeypatch):
    spies = {
        name: Mock(wraps=function)
        for name, function in inspect.getmembers(equations, inspect.isfunction)
        if function.__module__ == equations.__name__
    }
    for name, spy in spies.items():
        monkeypatch.setattr(equations, name, spy)
    jax.clear_caches()
    summary = core.summarize(ROWS, **SIZES)
    # With more features than states the Bellman equation is solved by state, and otherwise by feature.
    for features in (None, TABLE[:, :, : S - 1]):
        jax.eval_shape(lambda f=features: core.std_error(summary, f, POLICY, discount=0.9, start=START))
    assert len(spies) >= 10 and [name for name, spy in spies.items() if not spy.called] == []


@pytest.mark.parametrize("features", ["one-hot", "table", "per row"])
@pytest.mark.parametrize("instrument", ["levels", "basis"])
@pytest.mark.slow
def test_instrument_and_features_are_independent_choices(instrument, features):
    table = one_hot_features() if features == "one-hot" else TABLE
    logged, following, dummies = design(ROWS, table, POLICY)
    if features == "per row":
        summary = core.summarize_rows(instrument=dummies, reward=ROWS.reward)
        given, policy, start = logged, following, np.einsum("s,sa,sad->d", START, POLICY, table)
    else:
        summary = core.summarize(replace(ROWS, cluster=np.arange(len(logged))), **SIZES)
        summary = replace(summary, cluster=None, num_clusters=0)
        given, policy, start = None if features == "one-hot" else table, POLICY, START
    mixed = dummies @ np.random.default_rng(0).normal(size=(S * L, S * L))
    levels = Levels(codes=jax.numpy.asarray(dummies.argmax(axis=1)), per_stratum=S * L)
    summary = replace(summary, instrument=levels if instrument == "levels" else Basis(rows=mixed))

    value, _, h = closed_form(ROWS, table, POLICY, 0.9, START)
    assert_allclose(core.value(core.fit(summary, given), policy, discount=0.9, start=start), value, rtol=1e-8)
    found = core.std_error(summary, given, policy, discount=0.9, start=start)
    assert_allclose(found, np.linalg.norm(h) / len(h), rtol=1e-8)
