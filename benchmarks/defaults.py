"""What `method="auto"` costs, beside `method="two_stage"`. Each job runs from the logs to its intervals."""

import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import ivope_jax as iv

from .absorb import customers
from .estimation import AT, WORLD, random_policies
from .harness import print_machine, timed

Job = Callable[..., iv.Evaluation]


def standard(logs: object, policies: int, **options: object) -> iv.Evaluation:
    fit = iv.fit(logs, features=WORLD.features, **WORLD.columns, **options)
    return fit.evaluate(random_policies(policies), **AT)


def resampled(result: iv.Evaluation) -> iv.Evaluation:
    result.bootstrap(1000)
    return result


def jobs() -> Iterator[tuple[str, Job]]:
    rows, episodes = WORLD.sample(10**6, seed=0), WORLD.episodes(10**5, 10, seed=0)
    yield "1,000 policies, 1e6 independent rows", partial(standard, rows, 1000)
    yield "200 policies, 1e5 episodes", partial(standard, episodes, 200, cluster="episode")
    yield "10 policies, 1e6 rows, and the bootstrap", lambda **how: resampled(standard(rows, 10, **how))

    world = iv.simulate.tabular(num_states=20, num_actions=4, num_levels=4)
    logs, tables = world.sample(10**6, seed=0), np.random.default_rng(0).dirichlet(np.ones(4), (10**5, 20))
    setting = {"discount": 0.9, "start": world.start}
    yield (
        "1e5 tabular policies",
        lambda **how: iv.fit(logs, **world.columns, **how).evaluate(tables, **setting),
    )

    sepsis = iv.datasets.icu_sepsis()
    stays = partial(iv.fit, sepsis.sample(5 * 10**6, seed=0), states=sepsis.states, **sepsis.columns)
    yield "ICU-Sepsis", lambda **how: stays(**how).evaluate(sepsis.policies, discount=1, start=sepsis.start)

    terms = {"features": "price + stock", "instrument": "tax + stock", "absorb": ["customer", "week"]}
    sales = partial(
        iv.fit_formula, customers(10**6), **terms, action="price", reward="sales", cluster="customer"
    )
    yield "Absorbed effects, 1e6 rows", lambda **how: sales(**how).coefficients()


def main() -> None:
    print("| Job | Choice | Warm | First | Two-stage: warm | Ratio |")
    for name, job in jobs():
        if not name.startswith(tuple(sys.argv[1:]) or ""):
            continue

        def run(job: Job = job, **how: str) -> iv.Evaluation:
            (result := job(**how)).conf_int()
            return result

        ours, papers = timed(run, 3), timed(partial(run, method="two_stage"), 3)
        assert (np.abs(ours.answer.value - papers.answer.value) < 2 * ours.answer.std_error).all()
        times = " | ".join(f"{seconds:.2f} s" for seconds in (ours.warm, ours.first, papers.warm))
        choice = ours.answer._estimates.problem.method.label
        print(f"| {name} | {choice} | {times} | {papers.warm / ours.warm:.2f} |", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    print_machine()
    main()
