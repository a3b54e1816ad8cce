"""Draw the pictures of the README and of the page on speed. Name one to draw only that."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import ivope_jax as iv

from .estimation import AT, WORLD, random_policies
from .harness import timed

DOCS = Path(__file__).parents[1] / "docs"


def clinic() -> None:
    world = iv.simulate.clinic()
    logs, at = world.sample(20_000, seed=0), {"discount": 0.9, "start": "moderate"}
    policies = {"high": "high", "low": "low"}
    figure, ax = plt.subplots(figsize=(6.4, 2.3), layout="constrained")
    iv.fit(logs, **world.columns).evaluate(policies, **at).plot(ax=ax)
    truth = [world.value(policy, **at) for policy in policies.values()]
    marks = ax.plot(truth, ax.get_yticks(), "k*", markersize=10)
    legend = ax.get_legend()
    labels = [*(text.get_text() for text in legend.get_texts()), "truth"]
    above = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    ax.legend([*legend.legend_handles, *marks], labels, ncols=3, frameon=False, **above)
    figure.savefig(DOCS / "clinic.png", dpi=130)


def rows() -> None:
    sizes, tables = [10**5, 3 * 10**5, 10**6, 3 * 10**6, 10**7], random_policies(10)

    def seconds(size: int) -> list[float]:
        logs = WORLD.sample(size, seed=0)
        fit = iv.fit(logs, features=WORLD.features, **WORLD.columns)
        return [
            timed(lambda: iv.fit(logs, features=WORLD.features, **WORLD.columns), 5).warm,
            timed(lambda: fit.evaluate(tables, **AT).value, 5).warm,
        ]

    figure, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    labels = ["iv.fit", "then evaluate, 10 policies"]
    ax.loglog(sizes, [seconds(size) for size in sizes], "o-", label=labels)
    ax.set(xlabel="rows", ylabel="seconds, warm")
    ax.legend(frameon=False)
    figure.savefig(DOCS / "rows.png", dpi=130)


if __name__ == "__main__":
    pictures = {picture.__name__: picture for picture in (clinic, rows)}
    for name in sys.argv[1:] or pictures:
        pictures[name]()
