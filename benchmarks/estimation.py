"""Fitting and evaluating beside other tools. Name jobs to run only those."""

import compileall
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np

import ivope_jax as iv
from ivope_jax import core

from . import peers
from .harness import compare, print_machine, timed

STATES, ACTIONS, NUDGES = 100, 4, 8
WORLD = iv.simulate.low_rank(num_states=STATES, num_actions=ACTIONS, num_levels=NUDGES, num_features=32)
AT = {"discount": 0.9, "start": WORLD.start}
# The peers are two-stage, and by default this world gets the shrunk jackknife.
ROLES = WORLD.columns | {"features": WORLD.features, "method": "two_stage"}
# The usual robust error lacks Theorem 4.2's term for over-identification, which vanishes as rows grow.
ROBUST_RTOL = 1e-3


def random_policies(count: int) -> np.ndarray:
    return np.random.default_rng(0).dirichlet(np.ones(ACTIONS), size=(count, STATES))


def estimates(result: iv.Evaluation) -> tuple[np.ndarray, np.ndarray]:
    return result.value, result.std_error


def bandit() -> None:
    from linearmodels.iv import IV2SLS

    world = iv.simulate.bandit(num_actions=4, num_levels=30)
    logs = world.sample(1_000_000, seed=0)
    columns = {"action": "action", "instrument": "nudge", "reward": "reward"}
    ours = timed(lambda: estimates(iv.fit(logs, **columns).evaluate(np.eye(4)[:, None], discount=0)), 25)
    actions, levels = np.eye(4)[logs["action"]], np.eye(30)[logs["nudge"]]

    def linearmodels() -> tuple[np.ndarray, np.ndarray]:
        fit = IV2SLS(logs["reward"], None, actions, levels).fit(cov_type="robust")
        return fit.params.to_numpy(), fit.std_errors.to_numpy()

    peer = timed(linearmodels, 1)
    np.testing.assert_allclose(ours.answer[0], peer.answer[0], rtol=1e-8)
    compare("Bandit, 1e6 rows, beside linearmodels", ours, peer, 200, ROBUST_RTOL)


def binary() -> None:
    import pandas as pd
    import pyfixest

    logs = pd.DataFrame(iv.simulate.bandit(num_actions=2, num_levels=30).sample(1_000_000, seed=0))

    def effect() -> tuple[np.ndarray, np.ndarray]:
        fit = iv.fit(logs, action="action", instrument="nudge", reward="reward")
        return estimates(fit.evaluate({"on": 1, "off": 0}, discount=0).contrast("on", "off"))

    def feols() -> tuple[float, float]:
        fit = pyfixest.feols("reward ~ 1 | action ~ C(nudge)", logs, vcov="hetero")
        return fit.coef()["action"], fit.se()["action"]

    compare("Binary action, 1e6 rows, beside pyfixest", timed(effect, 25), timed(feols, 1), rtol=ROBUST_RTOL)


def policies() -> None:
    logs, tables, sampled = WORLD.sample(1_000_000, seed=0), random_policies(1000), 5

    def fit_and_evaluate() -> tuple[np.ndarray, np.ndarray]:
        return estimates(iv.fit(logs, **ROLES).evaluate(tables, **AT))

    def refit() -> tuple[np.ndarray, ...]:
        return tuple(
            np.transpose(
                [peers.refit_from_rows(logs, WORLD.features, NUDGES, p, **AT) for p in tables[:sampled]]
            )
        )

    ours, peer = timed(fit_and_evaluate), timed(refit, 1)
    compare(
        f"1,000 policies, beside a NumPy refit for each (timed on {sampled}, and scaled)",
        replace(ours, answer=tuple(column[:sampled] for column in ours.answer)),
        replace(peer, warm=peer.warm * len(tables) / sampled),
        2000,
    )
    fit = iv.fit(logs, **ROLES)
    alone = timed(lambda: fit.evaluate(tables, **AT).value).warm
    print(f"  evaluate alone: {alone:.4f} s, ratio {peer.warm * len(tables) / sampled / alone:,.0f}x")


def scaling() -> None:
    for rows, counts in ((1_000_000, (1000, 10_000)), (10_000_000, (1000,))):
        fit = iv.fit(WORLD.sample(rows, seed=0), **ROLES)
        for tables in map(random_policies, counts):
            seconds = timed(lambda fit=fit, tables=tables: fit.evaluate(tables, **AT).value, 5).warm
            print(f"Evaluating {len(tables):,} policies on {rows:,} rows: {seconds:.4f} s", flush=True)


def summarize() -> None:
    logs, shape = WORLD.sample(10_000_000, seed=0), (STATES, NUDGES, ACTIONS, STATES + 1)
    key = np.ravel_multi_index([logs[name] for name in ("state", "nudge", "action", "next_state")], shape)
    squares = logs["reward"] ** 2
    with jax.enable_x64(True):
        shared = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
        rows = jax.device_put(core.Transitions(instrument=logs["nudge"], **shared))
        sizes = {"num_states": STATES, "num_actions": ACTIONS, "num_instruments": NUDGES, "crossed": True}
        ours = timed(lambda: core.summarize(rows, **sizes))
    count, total, ssd = (np.asarray(table).ravel() for table in jax.tree.leaves(ours.answer))
    ours = replace(ours, answer=[count, total + 1, ssd + total**2 / np.maximum(count, 1) + 1])
    peer = timed(lambda: [np.bincount(key, weight, len(count)) for weight in (None, logs["reward"], squares)])
    peer = replace(peer, answer=[peer.answer[0], peer.answer[1] + 1, peer.answer[2] + 1])
    compare("core.summarize, 1e7 rows, beside three np.bincount calls on a ready key", ours, peer)
    keyed = timed(lambda: peers.cell_sums(logs, shape))
    compare(
        "The same, with NumPy making its key and squares too",
        replace(ours, answer=count),
        replace(keyed, answer=keyed.answer[0].ravel()),
        2.5,
    )


STAR_OURS = """
import ivope_jax as iv, pandas as pd, sys
fit = iv.fit(pd.read_csv(sys.argv[1]), state="state", action="small", instrument=["state", "assigned_small"],
             reward="score", next_state="next_state", terminal="done", censored="drop", method="two_stage")
result = fit.evaluate({"always": 1}, discount=1, start="g0")
print(result.value[0], result.std_error[0])
"""
STAR_PEER = """
import numpy as np, pandas as pd, sys
from linearmodels.iv import IV2SLS
logs = pd.read_csv(sys.argv[1]).query("done or next_state.notna()")
states = pd.Index(sorted(logs.state.unique()))
now, then = states.get_indexer(logs.state), states.get_indexer(logs.next_state)
dummies = np.eye(2 * len(states))
regressors = dummies[2 * now + logs.small] - (then >= 0)[:, None] * dummies[2 * then + 1]
fit = IV2SLS(logs.score, None, regressors, dummies[2 * now + logs.assigned_small]).fit()
print(fit.params.iloc[1], fit.std_errors.iloc[1])
"""


def fresh() -> None:
    import tempfile

    import pandas as pd

    # An installed package has its bytecode, as the peer does.
    compileall.compile_dir(Path(iv.__file__).parent, quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        pd.DataFrame(iv.datasets.star()).to_csv(f"{folder}/star.csv", index=False)

        def run(program: str) -> list[float]:
            command = [sys.executable, "-W", "ignore", "-c", program, f"{folder}/star.csv"]
            return [float(word) for word in subprocess.check_output(command).split()]

        ours, peer = timed(lambda: run(STAR_OURS), 3), timed(lambda: run(STAR_PEER), 3)
    compare("STAR in a fresh process, compilation included, beside linearmodels", ours, peer, 0.5)


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (bandit, binary, policies, scaling, summarize, fresh)}
    print_machine()
    for name in sys.argv[1:] or jobs:
        jobs[name]()
