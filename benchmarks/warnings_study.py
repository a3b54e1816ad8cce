"""Do the warnings come when the usual 95% interval fails, and stay away when it does not?

Run with `python -m benchmarks.warnings_study`. A case is one estimate in one simulated world. Its data sets
are vmapped through the core, and judged by the rules that `evaluate` applies.
"""

import argparse
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy import stats
from tabulate import tabulate

from ivope_jax import core, simulate
from ivope_jax.checks import impossible_value, small_samples, strength, tails
from ivope_jax.core.methods.contract import METHODS
from ivope_jax.core.methods.estimator import Estimator
from ivope_jax.core.statistics import f_statistics
from ivope_jax.core.statistics.assessment import assess
from ivope_jax.core.statistics.leverage import Leverage
from ivope_jax.core.values.quantity import Quantity
from ivope_jax.data.rows.tails import Tails
from ivope_jax.problems.reward_shape import RewardShape

ROWS, BATCH = 4000, 50
STRENGTHS = (0.0, 0.05, 0.1, 0.2, 0.35, 0.6, 0.9)


@dataclass(frozen=True)
class Design:
    """A way to draw logs. Designs of one family and `width`, a bound on the levels, share a program."""

    family: str
    world: simulate.World
    levels: int
    width: int
    rows: int = ROWS
    cluster_size: int = 0
    assigned_by_cluster: bool = False
    method: str = "two_stage"

    @property
    def discount(self) -> float:
        return 0.9 * (len(self.world.states) > 1)

    def draw(self, runs: int, seed: int) -> core.Transitions:
        """Return data sets along the first axis, padded with rows of weight zero."""
        size, total = self.cluster_size, runs * self.rows
        if self.assigned_by_cluster:
            # A cluster shares its nudge, action and confounder, and its rows differ only by noise.
            units = self.world.sample(total // size, seed=seed)
            logs = {name: np.repeat(column, size) for name, column in units.items()}
            logs["reward"] += np.random.default_rng(seed + 1).standard_normal(total)
        elif size:
            logs = self.world.episodes(total // size, size, seed=seed)
        else:
            logs = self.world.sample(total, seed=seed)
        order = np.lexsort((logs["nudge"], logs["state"], np.arange(total) // size)) if size else slice(None)
        rows = core.Transitions(
            **{name: logs[name][order] for name in ("state", "action", "reward")},
            instrument=logs["nudge"][order],
            next_state=logs["next_state"][order] if self.discount else None,
            cluster=np.arange(total) % self.rows // size if size else None,
        )
        padding = ((0, 0), (0, ROWS - self.rows))
        rows = jax.tree.map(lambda column: np.pad(column.reshape(runs, -1), padding, mode="edge"), rows)
        return replace(rows, weight=np.pad(np.ones((runs, self.rows)), padding))


@partial(jax.jit, static_argnames=("width", "method"))
def analyse(rows: Any, features: Any, quantities: Quantity, discount: Any, width: int, method: str) -> Any:
    states, actions = quantities.policies.shape[-2:]

    def one(rows: core.Transitions) -> Any:
        summary: Any = core.summarize(
            rows, num_states=states, num_actions=actions, num_instruments=width, crossed=True
        )
        if rows.cluster is not None:
            summary = replace(summary, instrument=replace(summary.instrument, ordered=True))
        estimator = Estimator.of(summary, features, 0.0, METHODS[method])
        model = estimator.fit(estimator.summary)
        leverage = Leverage.of(estimator.summary, model)
        surplus = ((summary.group_count * leverage.first).sum() - model.span.rank) / len(model.inverse)
        by_state = f_statistics.by_state(summary, estimator.features).robust
        return assess(estimator, model, leverage, quantities, discount, None), by_state, surplus

    return jax.vmap(one)(rows)


@dataclass(frozen=True)
class Case:
    """Shares of the runs. `weakest_f` is the least, over states, of the median first-stage F."""

    design: Design
    coverage: float
    warned: float
    weakest_f: float

    @property
    def fails(self) -> bool:
        return self.coverage < 0.85

    @property
    def sound(self) -> bool:
        return self.coverage >= 0.93 and self.weakest_f >= 30


def _warned(design: Design, assessment: Any, rewards: Any, surplus: Any, contrast: bool) -> Any:
    low, high = rewards.min(), rewards.max()
    allowed = np.array([low - high, high - low] if contrast else [low, high]) / (1 - design.discount)
    features = design.world.features
    size = len(design.world.states) * len(design.world.actions) if features is None else features.shape[-1]
    events = small_samples.count_events(np.ones_like(rewards), rewards, 0, (low, high), size)
    method, clusters = METHODS[design.method], design.cluster_size and design.rows // design.cluster_size
    shape = RewardShape.of(np.ones_like(rewards), rewards, 0, (low, high), Tails.read(rewards, None))
    return (
        np.isnan(assessment.value)  # A value that is not identified raises an error, which is warning enough.
        | strength.is_weak(assessment.strength, method, max(surplus, 0))
        | strength.is_biased(assessment, method)
        | (assessment.mean_leverage > small_samples.MOST_LEVERAGE)
        | small_samples.has_few_events(assessment, events, tuple(allowed), (low, high))
        | tails.is_heavy(assessment, assessment.concentration, shape, clusters)
        | tails.is_pulled(assessment, assessment.concentration, shape)
        | (assessment.concentration.largest_cluster > small_samples.MOST_SHARE)
        | impossible_value.is_impossible(assessment, tuple(allowed), (low, high))
    )


def study(design: Design, runs: int, seed: int) -> list[Case]:
    """Return the cases of a policy's value and of a contrast."""
    world, discount = design.world, design.discount
    policies = np.stack([world.policies["first"], world.policies["last"]])
    targets = (policies * world.start[None, :, None]).reshape(2, -1)
    if world.features is not None:
        targets = targets @ world.features.reshape(targets.shape[1], -1)
    signs = np.array([[1.0, 0.0], [-1.0, 1.0]])
    quantities = Quantity(policies=np.stack([policies] * 2), targets=np.stack([targets] * 2), signs=signs)
    truth = signs @ [world.value(policy, discount=discount, start=world.start) for policy in policies]

    rows = design.draw(runs, seed)
    with jax.enable_x64(True):
        batches = (jax.tree.map(lambda x, at=at: x[at : at + BATCH], rows) for at in range(0, runs, BATCH))
        parts = [
            analyse(b, world.features, quantities, discount, design.width, design.method) for b in batches
        ]
        assessment, by_state, surplus = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    freedom = design.rows // design.cluster_size - 1 if design.cluster_size else np.inf
    covered = np.abs(assessment.value - truth) <= stats.t.ppf(0.975, freedom) * assessment.std_error
    answered = np.maximum(np.isfinite(assessment.value).sum(axis=0), 1)
    weakest_f = np.median(np.nan_to_num(by_state, nan=0, posinf=1e9), axis=0).min()
    cases = []
    for row in range(2):
        each_run = (jax.tree.map(lambda x, at=(run, [row]): x[at], assessment) for run in range(runs))
        warned = list(
            map(partial(_warned, design, contrast=row == 1), each_run, rows.reward[:, : design.rows], surplus)
        )
        cases.append(Case(design, covered[:, row].sum() / answered[row], np.mean(warned), weakest_f))
    return cases


def designs() -> Iterator[Design]:
    for pull, confounding in itertools.product(STRENGTHS, (0.7, 2.0)):
        dials = {"strength": pull, "confounding": confounding}
        for levels in (3, 12, 60, 240, 999):
            world = simulate.bandit(num_levels=levels, noise=np.linspace(0.5, 1.5, levels), **dials)
            yield Design("bandit", world, levels, 12 if levels <= 12 else 999)
        for levels in (2, 8, 60):
            world = simulate.tabular(num_levels=levels, transition_confounding=0.2, **dials)
            yield Design("tabular", world, levels, 8 if levels <= 8 else 60)
        for levels in (4, 24):
            yield Design(
                "shared features", simulate.low_rank(num_states=10, num_levels=levels, **dials), levels, 24
            )
    for pull, levels in itertools.product(STRENGTHS, (2, 8, 30)):
        world = simulate.tabular(num_levels=levels, strength=pull, confounding=2.0, shock=1.0)
        yield Design("episodes", world, levels, 30, cluster_size=100 if levels == 8 else 8)
        yield Design("assigned by cluster", world, levels, 30, cluster_size=5, assigned_by_cluster=True)
    for pull, levels in itertools.product(STRENGTHS, (3, 12, 60, 240)):
        world = simulate.bandit(num_levels=levels, strength=pull, confounding=2.0)
        yield Design("jackknife", world, levels, 240, method="jackknife")
    for pull, rows in itertools.product((0.35, 0.6, 0.9), (30, 60, 200, 600)):
        yield Design("few rows", simulate.tabular(strength=pull), 2, 8, rows=rows)
    for pull, rate in itertools.product((0.35, 0.9), (0.0005, 0.002, 0.006, 0.02, 0.2)):
        yield Design("binary rewards", simulate.bandit(strength=pull, reward_rate=rate), 3, 12)


def table(cases: list[Case]) -> str:
    def line(name: str, chosen: list[Case]) -> list[Any]:
        failing, sound = (
            [case.warned for case in chosen if getattr(case, kind)] for kind in ("fails", "sound")
        )
        least, mean = f"{min(failing):.1%}" if failing else "", f"{np.mean(sound):.1%}" if sound else ""
        return [name, len(chosen), len(failing), least, sum(np.less(failing, 0.9)), len(sound), mean]

    families = dict.fromkeys(case.design.family for case in cases)
    lines = [line(name, [case for case in cases if case.design.family == name]) for name in families]
    header = ["Worlds", "Cases", "Failing", "Least warned", "Warned under 90%", "Sound", "Warned on average"]
    return tabulate([*lines, line("all", cases)], header, tablefmt="github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--runs", type=int, default=4 * BATCH, help=f"data sets per world, a multiple of {BATCH}"
    )
    runs = parser.parse_args().runs
    cases = [case for seed, design in enumerate(designs()) for case in study(design, runs, 2 * seed)]
    print(table(cases))
    for index, case in enumerate(cases):
        if (case.fails and case.warned < 0.9) or (case.sound and case.warned > 0.1):
            design = case.design
            print(
                f"{design.family}, {('value', 'contrast')[index % 2]}, {design.levels} levels, "
                f"{design.rows} rows, F {case.weakest_f:.3g}: "
                f"covers {case.coverage:.1%}, warns {case.warned:.1%}"
            )


if __name__ == "__main__":
    main()
