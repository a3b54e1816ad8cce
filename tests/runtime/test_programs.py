"""Programs are shared where they can be, and freed; the process that runs them is guarded."""

import gc
import multiprocessing
import subprocess
import sys
import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import ivope_jax as iv
from ivope_jax import core
from ivope_jax.core.values.horizon import Horizon
from ivope_jax.runtime import programs

WORLD = iv.simulate.tabular(num_states=3, ending=0.1)
LOGS = WORLD.sample(4000, seed=0)
POLICIES = np.random.default_rng(0).dirichlet([1, 1], (2, 3))


@pytest.fixture(scope="module")
def fit():
    return iv.fit(LOGS, **WORLD.columns)


def compiled():
    return programs._program.cache_info().misses


def test_horizons_to_a_thousand_have_five_lengths():
    loops = [Horizon.padded(steps) for steps in range(1, 1001)]
    assert len({loop.room for loop in loops}) == 5
    assert all(loop.steps <= loop.room for loop in loops)


@pytest.mark.slow
def test_the_next_horizon_compiles_nothing_and_agrees_with_an_unpadded_loop(fit, x64):
    fit.evaluate(POLICIES, discount=0.9, start=0, horizon=2)
    before, (summary, _) = compiled(), fit.to_core()
    for horizon, discount, state in ((3, 1.0, 1), (8, 0.5, 2)):
        result = fit.evaluate(POLICIES, discount=discount, start=state, horizon=horizon)
        at = {"discount": discount, "start": np.eye(3)[state], "horizon": horizon}
        assert_allclose(result.value[0], core.value(core.fit(summary), POLICIES[0], **at), rtol=1e-12)
        assert_allclose(result.std_error[0], core.std_error(summary, None, POLICIES[0], **at), rtol=1e-10)
    assert compiled() == before


def double(x):
    return 2 * x


@pytest.mark.slow
def test_old_programs_are_freed():
    def live_after(lengths):
        for length in lengths:
            assert_allclose(programs.run(double, np.ones(length)), 2)
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    most = programs.MOST_PROGRAMS
    full = live_after(range(1, most + 1))
    assert live_after(range(most + 1, 2 * most)) <= full


def fit_and_evaluate():
    return iv.fit(LOGS, **WORLD.columns).evaluate(POLICIES, discount=0.9, start=0).value


def test_a_forked_worker_is_told_to_spawn(fit):
    with warnings.catch_warnings(action="ignore"):
        pool = multiprocessing.get_context("fork").Pool(1)
    with pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(fit_and_evaluate).get(60)


@pytest.mark.slow
def test_a_fork_after_any_use_of_jax_is_noticed_and_the_start_method_stays_open():
    program = """
import multiprocessing, os, jax, ivope_jax as iv
from ivope_jax.runtime.progress import progress
with progress("Waiting"):
    multiprocessing.set_start_method("spawn")
jax.numpy.ones(3).block_until_ready()
if not os.fork():
    try:
        iv.fit({"z": [0, 1] * 50, "r": [0.0, 1.0] * 50}, action="z", instrument="z", reward="r")
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert "spawn" in subprocess.check_output([sys.executable, "-c", program], text=True, timeout=60)


def test_a_horizon_that_would_not_fit_in_memory_is_refused():
    state, nudge = np.divmod(np.arange(8000) // 2, 2)
    logs = {"s": state, "z": nudge, "r": np.sin(np.arange(8000)), "next": state[::-1]}
    wide = iv.fit(logs, state="s", action="z", instrument=["s", "z"], reward="r", next_state="next")
    before = compiled()
    with pytest.raises(iv.InputError, match="allow 59,652 steps"):
        wide.evaluate({"one": 1}, discount=0.9, start=0, horizon=100_000)
    assert compiled() == before


@pytest.mark.slow
def test_the_next_question_compiles_nothing():
    def ask(episodes, policies, discount, start):
        fit = iv.fit(WORLD.episodes(episodes, 8), **WORLD.columns, episode="episode", time="time")
        return fit.evaluate(policies, discount=discount, start=start)

    ask(600, POLICIES, 0.9, 0)
    before = compiled()
    result = ask(625, POLICIES[[0, 1, 1]], 0.5, 1)
    assert_allclose(result.contrast(0, 1).value, result.value[0] - result.value[1])
    assert compiled() == before


@pytest.mark.filterwarnings("ignore::ivope_jax.IVOPEWarning")
def test_one_program_for_each_estimate_serves_the_readmes_example_and_all_that_is_read_from_it():
    world, compilations = iv.simulate.push(), []
    logs, policies = world.episodes(700, 8, seed=0), {"today": iv.as_logged(), "everyone": 1, "no one": 0}

    def note(event, seconds, **details):
        compilations.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    programs._program.cache_clear()
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        fit = iv.fit(logs, **world.columns)
        result = fit.evaluate(policies, discount=0.9, horizon=8, start=iv.FIRST_STATES, cost={1: 2.3})
        gains = result.contrast(["everyone", "no one"], "today")
        result.cov(), result.best(), result.sensitivity(0.1), result.bootstrap(20), gains.robust_set()
        (
            fit.diagnostics(),
            gains.diagnostics(),
            fit.evaluate({1: 1}, discount=0.5, horizon=6, start=iv.FIRST_STATES),
        )
        assert len(compilations) == 1
        gains.summary(), result.summary()
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert len(compilations) == 2


def test_a_program_runs_outside_the_callers_mesh_even_within_a_transformation():
    def axes(x):
        return x + len(jax.sharding.get_abstract_mesh().axis_names)

    with jax.set_mesh(jax.make_mesh((1,), ("x",))):
        assert jax.grad(lambda x: x * float(programs.run(axes, 2.0)))(1.0) == 2
