"""The true regret of learned policies, and the coverage of their intervals, over repeated logs."""

import time
import warnings
from dataclasses import dataclass, replace

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray
from tabulate import tabulate

import ivope_jax as iv
from ivope_jax import core, simulate

STATES, ACTIONS, DISCOUNT = 6, 3, 0.9
START = np.full(STATES, 1 / STATES)


def world(strength: float | list[float]) -> simulate.World:
    return simulate.tabular(num_states=STATES, num_actions=ACTIONS, strength=strength)


STRONG, PARTLY_WEAK = world(0.5), world([0.6, 0.6, 0.6, 0.1, 0.1, 0.1])


@dataclass(frozen=True)
class Logs:
    """Independent logs of one size, along a first axis."""

    summaries: core.Summary
    logging_logits: NDArray[np.float64]


def sample(world: simulate.World, rows: int, repeats: int, seed: int, naive: bool = False) -> Logs:
    columns = {name: x.reshape(repeats, rows) for name, x in world.sample(repeats * rows, seed=seed).items()}
    names = ("state", "action", "reward", "next_state")
    logs = core.Transitions(instrument=columns["nudge"], **{name: columns[name] for name in names})
    logs = replace(logs, instrument=logs.action) if naive else logs
    sizes = {"num_states": STATES, "num_actions": ACTIONS, "num_instruments": ACTIONS, "crossed": True}
    counts = np.full((repeats, STATES, ACTIONS), 1 / ACTIONS)
    np.add.at(counts, (np.arange(repeats)[:, None], columns["state"], columns["action"]), 1)
    return Logs(jax.vmap(lambda rows: core.summarize(rows, **sizes))(logs), np.log(counts))


@jax.jit
def _learn(summaries: core.Summary, logits: Array, pessimism: float) -> core.Ascent:
    setting = {"discount": DISCOUNT, "start": START, "pessimism": pessimism}
    # One at a time, since then each search stops as soon as it has converged.
    return jax.lax.map(
        lambda one: core.optimize(one[0], None, jax.nn.softmax, one[1], **setting), (summaries, logits)
    )


def learn(logs: Logs, pessimism: float) -> tuple[NDArray[np.float64], core.Ascent]:
    ascent = _learn(logs.summaries, logs.logging_logits, pessimism)
    # A weak first stage is now and then exactly singular. Nothing is learned, so the logging policy stays.
    logits = np.where(np.isnan(ascent.params), logs.logging_logits, ascent.params)
    return np.asarray(jax.nn.softmax(logits)), ascent


def true_values(world: simulate.World, policies: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array([world.value(policy, discount=DISCOUNT) for policy in policies])


def regrets(world: simulate.World, policies: NDArray[np.float64]) -> NDArray[np.float64]:
    best = world.value(world.optimal_policy(discount=DISCOUNT), discount=DISCOUNT)
    return best - true_values(world, policies)


@jax.jit
@jax.vmap
def evaluate(summary: core.Summary, policy: Array) -> tuple[Array, Array]:
    setting = {"discount": DISCOUNT, "start": START}
    return core.value(core.fit(summary), policy, **setting), core.std_error(summary, None, policy, **setting)


def judge(logs: Logs, policies: NDArray[np.float64], truth: NDArray[np.float64]) -> tuple[float, float]:
    """Return the coverage of the 95% intervals, where having none is a miss, and the median error."""
    value, error = map(np.asarray, evaluate(logs.summaries, policies))
    return float(np.mean(np.abs(value - truth) <= 1.959964 * error)), float(np.nanmedian(value - truth))


def main(repeats: int = 1000) -> None:
    table = []
    for name, where, rows, runs in [
        ("strong", STRONG, 20_000, [("naive", 1.0), ("two-stage", 0.0), ("two-stage", 1.0)]),
        ("strong", STRONG, 2_000, [("two-stage", 0.0), ("two-stage", 1.0)]),
        ("partly weak", PARTLY_WEAK, 2_000, [("two-stage", 0.0), ("two-stage", 1.0), ("two-stage", 2.0)]),
    ]:
        for estimator, pessimism in runs:
            training, held_out = (sample(where, rows, repeats, seed, estimator == "naive") for seed in (1, 2))
            policies, ascent = learn(training, pessimism)
            regret, truth = regrets(where, policies), true_values(where, policies)
            outcome = [
                regret.mean(),
                np.quantile(regret, 0.9),
                ascent.blocked.mean(),
                np.isnan(ascent.objective).mean(),
            ]
            intervals = [*judge(training, policies, truth), *judge(held_out, policies, truth)]
            table.append([name, rows, estimator, pessimism, *outcome, *intervals])
        logged = np.asarray(jax.nn.softmax(training.logging_logits))
        print(f"{name}, {rows:,} rows: the logging policy's regret is {regrets(where, logged).mean():.3f}")
    header = [
        "instrument",
        "rows",
        "fit",
        "pessimism",
        "mean regret",
        "90th percentile",
        "blocked",
        "no answer",
    ]
    header += ["training coverage", "its median error", "held-out coverage", "its median error"]
    print(tabulate(table, header, "github", floatfmt=".3f"))


def sepsis(rows: int = 2_000_000) -> None:
    """Learn on ICU-Sepsis, where there are 17,900 probabilities to fit noise with."""
    icu = iv.datasets.icu_sepsis()
    setting = {"discount": 1, "start": icu.start}
    training, held_out = (
        iv.fit(icu.sample(rows, seed=seed), states=icu.states, **icu.columns) for seed in (0, 1)
    )
    print({name: round(icu.value(icu.policies[name], **setting), 4) for name in ("expert", "optimal")})
    table = []
    for pessimism in (1, 40):
        began = time.process_time()
        learned = training.optimize(**setting, pessimism=pessimism)
        search = [pessimism, len(learned.curve) - 1, learned.converged, time.process_time() - began]
        seen, unseen = (fit.evaluate({"learned": learned}, **setting) for fit in (training, held_out))
        table.append([*search, icu.value(learned, **setting), *seen.value, *unseen.value, *unseen.std_error])
    header = ["pessimism", "steps", "converged", "CPU seconds", "truth", "training", "held out", "its error"]
    print(tabulate(table, header, "github", floatfmt=".4f"))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    main()
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    sepsis()
