"""Large state spaces. Each job runs in a process of its own, so that its peak memory is its own."""

import subprocess
import sys
from dataclasses import replace

import numpy as np

import ivope_jax as iv
from ivope_jax.data.policies.policies import policy_tables

from . import peers
from .harness import compare, peak_gigabytes, print_machine, timed


def sepsis() -> None:
    world = iv.datasets.icu_sepsis()
    logs = world.sample(5_000_000, seed=0)
    _, tables = policy_tables(world.policies, tuple(world.states), tuple(world.actions), None)

    def fit_and_evaluate() -> tuple[np.ndarray, np.ndarray]:
        result = iv.fit(logs, states=world.states, **world.columns, method="two_stage").evaluate(
            tables, discount=1, start=world.start
        )
        return result.value, result.std_error

    ours = timed(fit_and_evaluate, 3)
    print(f"Peak memory, the logs included: {peak_gigabytes():.2f} GB (target 2)")
    peer = timed(lambda: peers.sparse_tabular_values(logs, len(world.actions), tables, world.start), 3)
    compare(
        "ICU-Sepsis, 5e6 rows, 10 policies, beside SciPy's values alone",
        replace(ours, answer=ours.answer[0]),
        peer,
        0.5,
        1e-6,
    )


def low_rank() -> None:
    world = iv.simulate.low_rank(num_states=100_000, num_actions=10, num_features=64, num_groups=1000)
    logs, at = world.sample(10_000_000, seed=0), {"discount": 0.9, "start": world.start}
    labels = {"states": world.states, "features": world.features}
    ours = timed(lambda: iv.fit(logs, **labels, **world.columns).evaluate(world.policies, **at).to_frame(), 0)
    print(f"S=1e5, A=10, d=64, Z=1e4, 1e7 rows: {ours.first:.1f} s, compilation included")
    print(f"Peak memory, the logs and the world included: {peak_gigabytes():.2f} GB (target 4)")
    truth = [world.value(policy, **at) for policy in world.policies.values()]
    print(ours.answer.assign(truth=truth))
    assert (abs(ours.answer.value - truth) < 4 * ours.answer.std_error).all()


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (sepsis, low_rank)}
    if sys.argv[1:]:
        jobs[sys.argv[1]]()
    else:
        print_machine()
        for name in jobs:
            subprocess.run([sys.executable, "-m", "benchmarks.large", name], check=True)
