"""The bootstrap against resampling rows in NumPy, and joint inference on 1,000 policies.

python -m benchmarks.bootstrap [rows] [clusters] [joint]
"""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

import ivope_jax as iv
from benchmarks.harness import Timing, compare, peak_gigabytes, print_machine, timed

Floats = NDArray[np.float64]
Logs = dict[str, NDArray]

S, A, LEVELS, D = 100, 4, 8, 32
DISCOUNT, REPLICATES, PEER_REPLICATES = 0.9, 1000, 8
WORLD = iv.simulate.low_rank(num_states=S, num_actions=A, num_levels=LEVELS, num_features=D)
POLICIES = np.random.default_rng(0).dirichlet(np.full(A, 0.5), (1000, S))


def numpy_refit(logs: Logs, policies: Floats) -> Callable[[NDArray], Floats]:
    """Return the peer: a function from each row's weight to the values. Its keys are computed once."""
    level = logs["state"].astype(np.intp) * LEVELS + logs["nudge"]
    cell = (level * A + logs["action"]) * (S + 1) + logs["next_state"]
    policy_features = np.einsum("psa,sad->psd", policies, WORLD.features)

    def values(weight: NDArray) -> Floats:
        count = np.bincount(cell, weight, S * LEVELS * A * (S + 1)).reshape(S, LEVELS, A, S + 1)
        rewards = np.bincount(level, weight * logs["reward"], S * LEVELS)
        sums = (count.sum(axis=3) @ WORLD.features).reshape(-1, D)
        explained = sums / count.sum(axis=(2, 3)).reshape(-1, 1)
        arrivals = explained.T @ count.sum(axis=2).reshape(-1, S + 1)[:, :S]
        systems = explained.T @ sums - DISCOUNT * arrivals @ policy_features
        theta = np.linalg.solve(systems, explained.T @ rewards)
        return np.einsum("s,psd,pd->p", WORLD.start, policy_features, theta)

    return values


def against_numpy(name: str, logs: Logs, cluster: str | None, replicates: int, target: float | None) -> None:
    """Time `replicates` of ours and a few of the peer's, and scale both to 1,000."""
    fit = iv.fit(logs, features=WORLD.features, cluster=cluster, **WORLD.columns, method="two_stage")
    result = fit.evaluate(POLICIES[:10], discount=DISCOUNT, start=WORLD.start)
    refit, rng = numpy_refit(logs, POLICIES[:10]), np.random.default_rng(0)
    units = int(logs[cluster].max()) + 1 if cluster else fit.num_rows

    def peer_replicate() -> Floats:
        weight = np.bincount(rng.integers(units, size=units), minlength=units).astype(float)
        return refit(weight[logs[cluster]] if cluster else weight)

    peer = timed(peer_replicate, PEER_REPLICATES)
    tenth = timed(lambda: result.bootstrap(replicates // 10), 3)
    ours = timed(lambda: result.bootstrap(replicates), 1)
    # The draws are random, so the checks are on the peer's estimate and on the spread of our draws.
    np.testing.assert_allclose(ours.answer.std_error, result.std_error, rtol=3.5 / np.sqrt(2 * replicates))
    scale, compiling = REPLICATES / replicates, tenth.first - tenth.warm
    compare(
        f"{name}: {REPLICATES:,} replicates x 10 policies (ours scaled from {replicates:,} replicates, "
        f"the peer from the median of {PEER_REPLICATES})",
        Timing(ours.warm * scale + compiling, ours.warm * scale, result.value),
        replace(peer, warm=peer.warm * REPLICATES, answer=refit(np.ones(fit.num_rows))),
        target,
    )
    print(f"  ten times the replicates took {ours.warm / tenth.warm:.1f} times as long (at most 11)")


def joint() -> None:
    fit = iv.fit(WORLD.sample(1_000_000), features=WORLD.features, **WORLD.columns)
    covariance = timed(lambda: fit.evaluate(POLICIES, discount=DISCOUNT, start=WORLD.start).cov(), 1)
    result = fit.evaluate(POLICIES, discount=DISCOUNT, start=WORLD.start)
    np.testing.assert_allclose(np.diag(result.cov()), result.std_error**2, rtol=1e-8)
    print("1,000 policies, 1e6 rows")
    print(f"  evaluate and cov() {covariance.warm:.2f} s warm, {covariance.first:.2f} s first")
    print(f"  then a simultaneous band {timed(lambda: result.conf_int(simultaneous=True), 1).warm:.2f} s")
    print(f"  then best() {timed(result.best, 1).warm:.2f} s")
    print(f"  100 bootstrap replicates {timed(lambda: result.bootstrap(100), 1).warm:.2f} s")


JOBS = {
    "rows": lambda: against_numpy("1e7 rows", WORLD.sample(10_000_000), None, 1000, 100),
    "clusters": lambda: against_numpy(
        "1e5 episodes of 10 steps", WORLD.episodes(100_000, 10), "episode", 1000, 6
    ),
    "joint": joint,
}

if __name__ == "__main__":
    print_machine()
    for job in sys.argv[1:] or JOBS:
        JOBS[job]()
    print(f"peak memory {peak_gigabytes():.1f} GB")
