"""Fits and results leave the process, and go on working in float64."""

import copy
import io
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor
from operator import methodcaller

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import ivope_jax as iv

pytestmark = pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")

WORLD = iv.simulate.push()
LOGS = WORLD.episodes(600, 4)
LEVELS = WORLD.columns | {"instrument": ["tier", "habit", "push"], "censored": "drop"}
FITS = {
    "tabular": lambda: iv.fit(LOGS, **LEVELS),
    "features": lambda: iv.fit(LOGS, **LEVELS, features=lambda state, use: [1, state.habit, use]),
    "randomized": lambda: iv.fit(LOGS, **WORLD.columns),
    "cells": lambda: iv.fit_cells(iv.summarize(LOGS, **LEVELS | {"cluster": False})),
    "jackknife": lambda: iv.fit(LOGS, **LEVELS, method="jackknife"),
    "efficient": lambda: iv.fit(LOGS, **LEVELS, method="efficient"),
    "direct": lambda: iv.fit(LOGS, **LEVELS, transitions="direct"),
}
PLAIN = {"policies": {"a": lambda state: 1, "b": 0}, "discount": 0.8, "start": iv.FIRST_STATES}
ELABORATE = PLAIN | {
    "policies": {"a": iv.by_step([lambda state: 1, 0]), "b": iv.as_logged(lambda rows: 0 * rows["use"])},
    "start": {"tier": "plus"},
    "horizon": 2,
    "cost": lambda state, use: 0.1 * use,
}


class HostOnly(pickle.Pickler):
    def reducer_override(self, item):
        assert not isinstance(item, jax.Array), "A device array would come back as float32."
        return NotImplemented


def copies(thing):
    HostOnly(stream := io.BytesIO()).dump(thing)
    return pickle.loads(stream.getvalue()), copy.deepcopy(thing)


def shown(thing):
    """Return its text and all its public attributes."""
    members = (getattr(thing, name) for name in dir(thing) if not name.startswith("_"))
    return [repr(thing), *(member for member in members if not callable(member))]


def assert_survives(thing, *uses):
    """Copy it before and after the uses have filled its caches, and use the copies alike."""
    uses, before = (lambda same: same, *uses), copies(thing)
    expected = [shown(use(thing)) for use in uses]
    twins = (*before, *copies(thing))
    for use, right in zip(uses, expected, strict=True):
        for twin in twins:
            assert_equal(shown(use(twin)), right)


@pytest.mark.slow
@pytest.mark.parametrize("kind", FITS)
def test_every_kind_of_fit_survives(kind):
    assert_survives(FITS[kind](), methodcaller("evaluate", **PLAIN))


@pytest.mark.slow
def test_functions_in_policies_starts_and_costs_survive():
    assert_survives(FITS["randomized"]().evaluate(**ELABORATE), methodcaller("contrast", "a", "b"))


@pytest.mark.slow
def test_every_result_survives():
    fit = FITS["tabular"]()
    result = fit.evaluate(**PLAIN)
    uses = [methodcaller(name, "a") for name in ("state_values", "action_values", "coefficients")]
    uses += [methodcaller("contrast", "a", "b"), methodcaller("bootstrap", 32)]
    uses += [methodcaller("sensitivity", 0.1), iv.Evaluation.diagnostics, iv.Evaluation.summary]
    uses += [lambda rows: rows.robust_set()["a"], methodcaller("bounds", (0, 50))]
    assert_survives(result, *uses)
    for thing in (fit.naive(), fit.diagnostics(), fit.coefficients(), *(use(result) for use in uses)):
        assert_survives(thing)
    assert {twin._repr_html_() for twin in copies(result.summary())} == {result.summary()._repr_html_()}


@pytest.mark.slow
def test_a_learned_policy_survives():
    fit = FITS["tabular"]()
    learned = fit.optimize(discount=0.8, start={"tier": "plus"}, cost={1: 2}, allowed=lambda state: [0, 1])
    assert_survives(learned, lambda policy: fit.evaluate(**PLAIN | {"policies": {"learned": policy}}))


@pytest.mark.parametrize(
    "make", [getattr(iv.simulate, name) for name in iv.simulate.__all__ if name.islower()]
)
def test_worlds_survive(make):
    world = make()
    logs = world.episodes(5, 3)
    for twin in copies(world):
        assert_equal(twin.episodes(5, 3), logs)
        assert twin.columns == world.columns


@pytest.mark.slow
def test_results_return_from_a_spawned_worker():
    fit, setting = FITS["tabular"](), PLAIN | {"policies": {"a": 1, "b": 0}}
    result = fit.evaluate(**setting)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        returned = pool.submit(fit.evaluate, **setting).result()
        bootstrap = pool.submit(result.contrast("a", "b").bootstrap, 32).result()
    assert_allclose(returned.contrast("a", "b").cov(), result.contrast("a", "b").cov(), rtol=1e-12)
    assert_allclose(bootstrap.draws, -np.diff(result.bootstrap(32).draws), rtol=1e-10)
