"""Many policies with standard errors, beside hand-tuned NumPy on the same summaries.

Name jobs to run only those. Each is timed through `Fit.evaluate`, which also runs every check, and through
`core.evaluate`, which like the peer runs none.
"""

import sys
from typing import Any

import jax
import numpy as np

import ivope_jax as iv
from ivope_jax import core

from . import peers
from .estimation import ACTIONS, AT, NUDGES, ROLES, STATES, WORLD, estimates, random_policies
from .harness import best_threaded, compare, print_machine, timed

SHAPE = (STATES, NUDGES, ACTIONS, STATES + 1)


def in_core(*arguments: Any, **setting: Any) -> tuple[jax.Array, jax.Array]:
    result = core.evaluate(*arguments, **setting)
    return result.value, result.std_error


def clustered() -> None:
    logs, tables = WORLD.episodes(100_000, 10, seed=0), random_policies(200)
    fit = iv.fit(logs, **ROLES, cluster="episode")
    summaries = peers.clustered_cells(logs, SHAPE)
    peer = best_threaded(lambda: peers.tuned_clustered(summaries, WORLD.features, tables, **AT), 5)
    ours = timed(lambda: estimates(fit.evaluate(tables, **AT)), 5)
    compare("200 policies, 1e6 rows in 1e5 episodes: Fit.evaluate", ours, peer, 3.5)
    with jax.enable_x64(True):
        arrays = jax.device_put((*fit.to_core(), tables))
        compare("The same: core.evaluate, fit included", timed(lambda: in_core(*arrays, **AT), 5), peer)

    result = fit.evaluate(tables, **AT)
    jobs = {
        "199 contrasts": lambda: result.contrast(range(1, 200), 0).value,
        "evaluate and cov()": lambda: fit.evaluate(tables, **AT).cov(),
        "A horizon of 20": lambda: fit.evaluate(tables, **AT, horizon=20).value,
        "A new fit, and its first evaluation": lambda: (
            iv.fit(logs, **ROLES, cluster="episode").evaluate(tables, **AT).value
        ),
    }
    for name, job in jobs.items():
        timing = timed(job, 1)
        print(f"  {name}: {timing.warm:.2f} s warm, {timing.first:.2f} s first", flush=True)


def weighted() -> None:
    logs, tables = WORLD.episodes(100_000, 10, seed=0), random_policies(200)
    logs["weight"] = np.random.default_rng(0).lognormal(0, 0.5, len(logs["reward"]))
    fit = iv.fit(logs, **ROLES, cluster="episode", weight="weight")
    summaries = peers.clustered_cells(logs, SHAPE)
    peer = best_threaded(lambda: peers.tuned_clustered(summaries, WORLD.features, tables, **AT), 5)
    ours = timed(lambda: estimates(fit.evaluate(tables, **AT)), 5)
    compare("200 policies, the same episodes with weights: Fit.evaluate", ours, peer, 2.5)


def independent() -> None:
    logs, tables = WORLD.sample(1_000_000, seed=0), random_policies(1000)
    peer = best_threaded(
        lambda: peers.tuned_from_cells(peers.cell_sums(logs, SHAPE), WORLD.features, tables, **AT)
    )
    ours = timed(lambda: estimates(iv.fit(logs, **ROLES).evaluate(tables, **AT)))
    compare("1,000 policies, 1e6 independent rows, fit included: iv.fit and Fit.evaluate", ours, peer, 1.5)
    sizes = {"num_states": STATES, "num_actions": ACTIONS, "num_instruments": NUDGES, "crossed": True}
    shared = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
    rows = core.Transitions(instrument=logs["nudge"], **shared)
    with jax.enable_x64(True):
        bare = timed(lambda: in_core(core.summarize(rows, **sizes), WORLD.features, tables, **AT))
    compare("The same: core.summarize and core.evaluate", bare, peer)


def tabular() -> None:
    world = iv.simulate.tabular(num_states=20, num_actions=4, num_levels=4)
    logs, at = world.sample(1_000_000, seed=0), {"discount": 0.9, "start": world.start}
    tables = np.random.default_rng(0).dirichlet(np.ones(4), size=(100_000, 20))
    fit, cells = iv.fit(logs, **world.columns, method="two_stage"), peers.cell_sums(logs, (20, 4, 4, 21))
    peer = best_threaded(lambda: peers.tuned_from_cells(cells, None, tables, **at), 3)
    ours = timed(lambda: estimates(fit.evaluate(tables, **at)), 3)
    compare("1e5 tabular policies, S=20, A=4: Fit.evaluate", ours, peer, 3)
    with jax.enable_x64(True):
        arrays = jax.device_put((*fit.to_core(), tables))
        compare("The same: core.evaluate", timed(lambda: in_core(*arrays, **at), 3), peer)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (clustered, weighted, independent, tabular)}
    print_machine()
    for name in sys.argv[1:] or jobs:
        jobs[name]()
