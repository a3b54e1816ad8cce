"""A job for test_devices.py, since devices must be set up before JAX starts. It prints its results as JSON.

With no arguments it is one process with four devices; with a port and an index, one of two with two each.
"""

import json
import re
import sys

import jax
import numpy as np
import pytest
from reference import SIZES, S, random_problem, random_rows

import ivope_jax as iv

ROWS = random_rows()
FEATURES, POLICY, START = random_problem()
LOGS = {name: column for name, column in vars(ROWS).items() if column is not None} | {
    "done": ROWS.next_state == S
}
COLUMNS = {name: name for name in ("state", "action", "reward", "next_state")}
COLUMNS |= {"instrument": ["state", "instrument"], "terminal": "done"}


def results(logs, mesh):
    fit = iv.fit(logs, **COLUMNS, mesh=mesh)
    result = fit.evaluate({"mixed": POLICY, "first": 0, "last": 2}, discount=0.9, start=START)
    draws = result.bootstrap(replicates=10).draws
    return np.concatenate([[fit.num_rows], result.value, result.std_error, draws.ravel()]).tolist()


def within_set_mesh(logs, mesh):
    """Return the results with and without `mesh=` inside a mesh, of automatic and then of explicit axes."""
    found = []
    for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
        with jax.set_mesh(jax.make_mesh((2, 2), ("x", "y"), (kind,) * 2)):
            found += [results(logs, mesh), results(LOGS, None)]
    return found


def core_results(mesh):
    def sharded(tree):
        return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(mesh.axis_names)))

    with jax.enable_x64(True):
        rows = sharded(ROWS)
        program = jax.jit(lambda rows: iv.core.summarize(rows, **SIZES)).lower(rows).compile().as_text()
        model = iv.core.fit(iv.core.summarize(rows, **SIZES), FEATURES)
        sweep = jax.jit(jax.vmap(lambda policy: iv.core.value(model, policy, discount=0.9, start=START)))
        values = sweep(sharded(np.stack([POLICY] * 4)))
        collectives = sorted(set(re.findall(r"all-gather|all-reduce", program)))
        return {
            "values": values.tolist(),
            "shard": values.addressable_shards[0].data.size,
            "uses": collectives,
        }


def one_of_two_processes(port, index):
    address = f"127.0.0.1:{port}"
    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        address,
        2,
        index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=120,
    )
    mesh = jax.make_mesh((4,), ("rows",))
    # The shards differ in size, and the first lacks the first state.
    mine = ((np.arange(len(ROWS.reward)) < 900) & (ROWS.state > 0)) == (index == 0)
    logs = {name: column[mine] for name, column in LOGS.items()}

    def failing_stream():
        yield logs
        if index:
            raise OSError("The disk is gone.")

    with pytest.raises(RuntimeError, match=r"In process 1: OSError\('The disk is gone"):
        iv.fit(failing_stream(), **COLUMNS, mesh=mesh)
    try:
        iv.fit(logs | {"reward": logs["reward"] * (np.nan if index else 1)}, **COLUMNS, mesh=mesh)
    except iv.InputError as error:
        return {"fit": results(logs, mesh), "within": within_set_mesh(logs, mesh), "error": str(error)}
    raise AssertionError("The second process's bad rewards went unnoticed.")


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1:] else 4)
    if sys.argv[1:]:
        print(json.dumps(one_of_two_processes(int(sys.argv[1]), int(sys.argv[2]))))
    else:
        mesh = jax.make_mesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)
        report = {"fit": results(LOGS, mesh), "within": within_set_mesh(LOGS, mesh)}
        print(json.dumps(report | {"core": core_results(mesh)}))
