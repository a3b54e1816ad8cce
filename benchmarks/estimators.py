"""Error and coverage of each estimator, in worlds that favour each of them and in worlds that do not.

Run `python -m benchmarks.estimators [replicates]`. It prints its table in docs/evidence.md.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats
from tabulate import tabulate

from ivope_jax import core, simulate
from ivope_jax.checks.transitions import transition_gap
from ivope_jax.core.features.reading import read_features
from ivope_jax.core.methods.estimator import Estimator, choose_method
from ivope_jax.core.uncertainty.influence import differentiate, variance
from ivope_jax.core.values.quantity import Quantity
from ivope_jax.runtime import programs

DISCOUNT = 0.9
ESTIMATORS = {
    "two-stage": ("two_stage", "instrumented"),
    "shrunk": ("shrunk_jackknife", "instrumented"),
    "jackknife": ("jackknife", "instrumented"),
    "efficient": ("efficient", "instrumented"),
    "direct": ("two_stage", "direct"),
}
Change = Callable[[core.Transitions, np.random.Generator], core.Transitions]


@dataclass(frozen=True)
class Study:
    """The value of always taking the first action, from logs of a tabular world."""

    world: simulate.World
    levels: int
    rows: int
    change: Change = lambda rows, _: rows

    @staticmethod
    def of(rows: int, change: Change = lambda rows, _: rows, *, num_levels: int, **dials: object) -> "Study":
        return Study(simulate.tabular(num_levels=num_levels, **dials), num_levels, rows, change)

    @property
    def policy(self) -> np.ndarray:
        return np.eye(len(self.world.actions))[np.zeros(len(self.world.states), int)]

    def summaries(self, replicates: int) -> list[core.Summary]:
        with jax.enable_x64(True):
            return [self._summary(seed) for seed in range(replicates)]

    def _summary(self, seed: int) -> core.Summary:
        logs = self.world.sample(self.rows, seed=seed)
        columns = {name: logs[name] for name in ("state", "action", "reward", "next_state")}
        rows = self.change(
            core.Transitions(instrument=logs["nudge"], **columns), np.random.default_rng([1, seed])
        )
        states, actions = self.policy.shape
        return core.summarize(
            rows, num_states=states, num_actions=actions, num_instruments=self.levels, crossed=True
        )

    def errors(self, estimator: str, summaries: list[core.Summary]) -> tuple[np.ndarray, np.ndarray]:
        """Return each replicate's error, and whether its 95% interval covers."""
        with jax.enable_x64(True):
            setting = (self.policy, self.world.start, *ESTIMATORS[estimator])
            value, std_error = np.transpose([_estimate(summary, *setting) for summary in summaries])
        error = value - self.world.value(self.policy, discount=DISCOUNT)
        return error, np.abs(error) <= stats.norm.ppf(0.975) * std_error

    def rejections(self, summaries: list[core.Summary]) -> float:
        """Return how often the test of the transitions rejects at 5%."""
        target = (self.world.start[:, None] * self.policy).ravel()
        batch = Quantity(policies=self.policy[None, None], targets=target[None, None], signs=np.ones((1, 1)))
        direct = choose_method("two_stage", "direct")
        estimators = (
            Estimator(summary=s, features=read_features(s, None), ridge=0.0, method=direct) for s in summaries
        )
        gaps = np.array(
            [
                programs.run(transition_gap, estimator, batch, DISCOUNT, horizon=None)
                for estimator in estimators
            ]
        )
        return np.mean(np.abs(gaps[:, 0]) > stats.norm.ppf(0.975) * gaps[:, 1])


@jax.jit(static_argnums=(3, 4))
def _estimate(
    summary: core.Summary, policy: jax.Array, start: jax.Array, method: str, transitions: str
) -> jax.Array:
    def statistic(summary: core.Summary) -> jax.Array:
        model = core.fit(summary, method=method, transitions=transitions)
        return core.value(model, policy, discount=DISCOUNT, start=start)

    value, influence_of = differentiate(statistic, summary)
    return jnp.stack([value, jnp.sqrt(variance(influence_of(jnp.ones(()))))])


def repeated(rows: core.Transitions, rng: np.random.Generator) -> core.Transitions:
    """Log each unit twice, with the same nudge and confounder, so that leaving one row out is not enough."""
    twice = jax.tree.map(lambda column: np.repeat(column, 2), rows)
    size = len(twice.reward)
    return replace(twice, reward=twice.reward + rng.normal(size=size), cluster=np.arange(size) // 2)


def skewed(rows: core.Transitions, rng: np.random.Generator) -> core.Transitions:
    """Add exponential noise, which the weights of the efficient estimator cannot see to be skewed."""
    return replace(rows, reward=rows.reward + 3 * (rng.exponential(size=len(rows.reward)) - 1))


UNEVEN = {"num_levels": 4, "confounding": 0.5, "noise": [0.5, 0.5, 4, 4]}
SPARSE = {
    "num_states": 20,
    "num_actions": 3,
    "num_levels": 3,
    "confounding": 0.2,
    "noise": 0.1,
    "ending": 0.1,
}
STUDIES = {
    "plain": Study.of(4000, num_levels=4),
    "thin levels": Study.of(4000, num_levels=100),
    "thin levels, clusters": Study.of(2000, repeated, num_levels=100),
    "uneven noise": Study.of(4000, **UNEVEN),
    "uneven noise, clusters": Study.of(2000, repeated, **UNEVEN),
    "rare 0/1 rewards": Study.of(4000, num_levels=4, reward_rate=0.02),
    "skewed noise": Study.of(4000, skewed, num_levels=4),
    # Just enough rows in each level to switch the guard off: the worst case for efficient weighting.
    "skewed noise, 48 levels": Study.of(8000, skewed, num_levels=12),
    "sparse coverage": Study.of(4000, strength=0.3, **SPARSE),
    "confounded transitions": Study.of(
        4000, num_levels=4, transition_confounding=0.8, confounding=0.3, noise=0.3
    ),
}


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def main(replicates: int = 500) -> None:
    table = []
    for name, study in STUDIES.items():
        summaries = study.summaries(replicates)
        results = [study.errors(estimator, summaries) for estimator in ESTIMATORS]
        cells = [f"{rmse(errors):.3g} / {covered.mean():.1%}" for errors, covered in results]
        table.append([name, *cells, f"{study.rejections(summaries):.1%}"])
    print(f"RMSE / coverage of the 95% interval, over {replicates:,} replicates")
    print(tabulate(table, ["World", *ESTIMATORS, "Transition test rejects"], "github"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
