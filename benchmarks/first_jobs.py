"""An analyst's first questions, for `first_answers` to run in a fresh process under any release.

Each job builds its logs, yields once when that is done, and then yields each step's name, answers and
standard errors.
"""

import json
import resource
import sys
import time
import warnings
from collections.abc import Iterator
from importlib import import_module

import numpy as np

import ivope_jax as iv

Numbers = tuple[list[float], list[float]]
Steps = Iterator[tuple[str, Numbers]]
NOTHING: Numbers = [], []
IMPORTED_LATE = ("formulaic", "optax", "scipy.linalg", "scipy.sparse", "scipy.special", "tabulate", "tqdm")


def numbers(result: iv.Evaluation) -> Numbers:
    return [*result.value], [*result.std_error]


def push() -> Steps:
    logs = iv.simulate.push().episodes(5000, 8, seed=0)
    yield "", NOTHING
    fit = iv.fit(
        logs,
        state=["tier", "habit"],
        action="use",
        instrument=iv.randomized("push", probability="push_chance"),
        reward="spend",
        episode="user",
        time="week",
        terminal="churn",
        censored="keep",
    )
    policies = {"today": iv.as_logged(), "everyone": 1, "no one": 0}
    setting = {"discount": 0.9, "start": iv.FIRST_STATES, "cost": {1: 2.3}}
    gains = fit.evaluate(policies, horizon=8, **setting).contrast(["everyone", "no one"], "today")
    str(gains.summary())
    yield "The README's example", numbers(gains)
    yield "then no horizon", numbers(fit.evaluate(policies, **setting))
    fit.diagnostics(), gains.diagnostics()
    yield "then both diagnostics", NOTHING
    gains.bootstrap()
    yield "then the bootstrap", NOTHING
    middles = [sum(found.intervals[0]) / 2 for found in gains.robust_set().values()]
    yield "then robust sets", (middles, [*gains.std_error])
    yield "then optimize", ([fit.optimize(horizon=8, **setting).curve.max()], [*gains.std_error])


def formula() -> Steps:
    world = iv.simulate.continuous()
    logs = world.episodes(2000, 10, seed=0)
    yield "", NOTHING
    fit = iv.fit_formula(logs, features=world.features, **world.columns, episode="episode", time="time")
    rules = {"flat": 0.5, "rule": lambda rows: 0.3 * rows["state"]}
    gain = fit.evaluate(rules, discount=0.8, start=iv.FIRST_STATES).contrast("rule", "flat")
    str(gain.summary())
    yield "A formula fit, a contrast and its summary", numbers(gain)


def absorbed() -> Steps:
    rng, (shop, week) = np.random.default_rng(0), np.divmod(np.arange(20_000), 20)
    effect, (tax, demand, stock) = rng.normal(size=1000)[shop] + np.sin(week), rng.normal(size=(3, 20_000))
    price = 5 + tax + demand + effect
    logs = {"shop": shop, "week": week, "tax": tax, "price": price, "stock": stock}
    logs["sales"] = 20 - price + stock + 2 * demand + effect
    yield "", NOTHING
    design = {"features": "price + stock", "instrument": "tax + stock", "absorb": ["shop", "week"]}
    fit = iv.fit_formula(logs, **design, action="price", reward="sales", cluster="shop")
    gain = fit.evaluate({"dear": 6, "cheap": 4}, discount=0).contrast("dear", "cheap")
    str(gain.summary())
    yield "The same with absorbed effects", numbers(gain)


def randomized() -> Steps:
    world = iv.simulate.tabular(num_states=100)
    logs = world.episodes(100_000, 10, seed=0)
    yield "", NOTHING
    roles = {"instrument": iv.randomized("nudge", probability=0.5), "episode": "episode", "time": "time"}
    result = iv.fit(logs, **world.columns | roles).evaluate({1: 1, 0: 0}, discount=0.8, start=iv.FIRST_STATES)
    yield "iv.randomized, S=100, 1e6 rows in 1e5 episodes", numbers(result.contrast(1, 0))


JOBS = {job.__name__: job for job in (push, formula, absorbed, randomized)}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in IMPORTED_LATE:
        import_module(name)
    steps, found = JOBS[sys.argv[1]](), {}
    next(steps)
    last = time.perf_counter()
    for name, (answers, errors) in steps:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
        found[name] = {
            "seconds": time.perf_counter() - last,
            "gigabytes": peak,
            "answers": answers,
            "errors": errors,
        }
        last = time.perf_counter()
    print(json.dumps(found))
