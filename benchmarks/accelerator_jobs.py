"""The jobs that `benchmarks.accelerator` runs on two devices. Each builds its own seeded logs."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

import ivope_jax as iv
from ivope_jax import core

from .absorb import applications, customers, price_effects
from .estimation import ACTIONS, AT, NUDGES, STATES, WORLD, random_policies

Answer = dict[str, NDArray[np.float64]]
Job = Callable[[], Answer]

PANEL = iv.simulate.tabular(num_states=4, num_actions=2, num_levels=4, ending=0.15, shock=0.3)
SHOP = iv.simulate.continuous()


def estimates(result: iv.Evaluation) -> Answer:
    return {"value": result.value, "std_error": result.std_error}


def panel_values(**options: str) -> iv.Evaluation:
    fit = iv.fit(PANEL.episodes(2000, 8, seed=0), **PANEL.columns, cluster="episode", **options)
    return fit.evaluate(PANEL.policies, discount=0.9, start=PANEL.start)


def clusters() -> Answer:
    """The README's example."""
    app = iv.simulate.push()
    nudge = iv.randomized("push", probability="push_chance")
    fit = iv.fit(app.episodes(5000, 8, seed=0), **app.columns | {"instrument": nudge})
    policies = {"today": iv.as_logged(), "everyone": 1, "no one": 0}
    result = fit.evaluate(policies, discount=0.9, horizon=8, start=iv.FIRST_STATES, cost={1: 2.3})
    return estimates(result.contrast(["everyone", "no one"], "today"))


def weights_and_two_ways() -> Answer:
    logs = PANEL.episodes(2000, 8, seed=0)
    logs |= {"site": logs["episode"] % 50, "week": logs["episode"] % 41 + logs["time"]}
    logs["weight"] = 0.9 ** logs["time"]
    fit = iv.fit(logs, **PANEL.columns, cluster=["site", "week"], weight="weight")
    return estimates(fit.evaluate(PANEL.policies, discount=0.9, start=PANEL.start))


def bootstrap() -> Answer:
    return {"draws": panel_values().bootstrap(200).draws}


def jackknife() -> Answer:
    return estimates(panel_values(method="jackknife"))


def absorbed_effects() -> Answer:
    design = {"features": "approved", "instrument": "C(examiner)", "absorb": ["office", "year"]}
    fit = iv.fit_formula(
        applications(0, varied=True), **design, action="approved", reward="outcome", method="jackknife"
    )
    return estimates(fit.coefficients())


def float32_network() -> Answer:
    """Its products are wide enough for a GPU's matrix units, which round to ten bits unless told not to."""
    rng = np.random.default_rng(0)
    shapes = [(1, 64), (64, 64), (64, 1)]
    layers = [rng.normal(size=(8, *shape)).astype(np.float32) / shape[0] ** 0.5 for shape in shapes]

    def network(layers: list[Array], states: Array) -> Array:
        for layer in layers:
            states = jnp.tanh(states.astype(jnp.float32) @ layer.astype(jnp.float32))
        return states[:, 0]

    fit = iv.fit_formula(SHOP.sample(2000), features=SHOP.features, **SHOP.columns)
    return estimates(
        fit.evaluate(iv.parametric(network, layers, stacked=True), discount=0.8, start=SHOP.start)
    )


def learning_a_table() -> Answer:
    clinic, setting = iv.simulate.clinic(), {"discount": 0.9, "start": "moderate"}
    fit = iv.fit(clinic.sample(5000), **clinic.columns)
    return {"objective": fit.optimize(**setting).curve.max()}


def learning_a_rule() -> Answer:
    fit = iv.fit_formula(SHOP.sample(2000), features=SHOP.features, **SHOP.columns)
    line = iv.parametric(lambda line, states: line[0] + line[1] * states[:, 0], np.zeros(2))
    return {"objective": fit.optimize(policy=line, discount=0.8, start=SHOP.start).curve.max()}


# How far each job's answers may differ, as a share of the largest. Float64 sums differ only in their order.
TOLERANCES: dict[Job, float] = {
    clusters: 1e-9,
    weights_and_two_ways: 1e-9,
    bootstrap: 1e-9,
    jackknife: 1e-9,
    absorbed_effects: 1e-7,  # The projection is iterative.
    float32_network: 1e-6,
    learning_a_table: 1e-6,
    learning_a_rule: 1e-6,
}


def independent_policies(scale: float) -> Job:
    logs, tables = WORLD.sample(int(1e6 * scale)), random_policies(int(1e4 * scale))
    return lambda: estimates(iv.fit(logs, features=WORLD.features, **WORLD.columns).evaluate(tables, **AT))


def tabular_policies(scale: float) -> Job:
    world = iv.simulate.tabular(num_states=20, num_actions=4, num_levels=4)
    fit = iv.fit(world.sample(int(1e6 * scale)), **world.columns)
    tables = np.random.default_rng(0).dirichlet(np.ones(4), size=(int(1e5 * scale), 20))
    return lambda: estimates(fit.evaluate(tables, discount=0.9, start=world.start))


def clustered_fit(scale: float) -> iv.Fit:
    logs = WORLD.episodes(int(1e5 * scale), 10)
    return iv.fit(logs, features=WORLD.features, cluster="episode", **WORLD.columns)


def clustered_policies(scale: float) -> Job:
    fit, tables = clustered_fit(scale), random_policies(int(1e3 * scale))
    return lambda: estimates(fit.evaluate(tables, **AT))


def clustered_bootstrap(scale: float) -> Job:
    result = clustered_fit(scale).evaluate(random_policies(10), **AT)
    return lambda: {"draws": result.bootstrap(int(1e3 * scale)).draws}


def summing_on_the_device(scale: float) -> Job:
    logs = WORLD.sample(int(1e7 * scale))
    shared = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
    sizes = {"num_states": STATES, "num_actions": ACTIONS, "num_instruments": NUDGES, "crossed": True}
    with jax.enable_x64(True):
        rows = jax.device_put(core.Transitions(instrument=logs["nudge"], **shared))

    def summarize() -> Answer:
        with jax.enable_x64(True):
            summary = core.summarize(rows, **sizes)
            return jax.device_get({"count": summary.count, "total": summary.total})

    return summarize


def summing_from_the_host(scale: float) -> Job:
    logs = WORLD.sample(int(1e7 * scale))

    def fit() -> Answer:
        summary, _ = iv.fit(logs, features=WORLD.features, **WORLD.columns).to_core()
        return {"count": summary.count, "total": summary.total}

    return fit


def absorbing(scale: float) -> Job:
    effects = partial(price_effects, customers(int(1e6 * scale)))
    return lambda: dict(zip(("value", "std_error"), effects(), strict=True))


# Each takes a share of the size in its name, prepares what is not timed, and returns the job.
TIMED: dict[str, Callable[[float], Job]] = {
    "Fit 1e6 independent rows and evaluate 10,000 policies": independent_policies,
    "Evaluate 100,000 tabular policies, S=20, A=4": tabular_policies,
    "Evaluate 1,000 policies on 1e6 rows in 1e5 episodes": clustered_policies,
    "1,000 bootstrap replicates of 10 policies on those episodes": clustered_bootstrap,
    "core.summarize, 1e7 rows that are on the device": summing_on_the_device,
    "iv.fit, 1e7 rows from NumPy": summing_from_the_host,
    "Absorb 100,000 and 100 levels from 1e6 rows": absorbing,
}
