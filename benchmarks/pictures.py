"""Draw the pictures of the README and of the page on speed. Name one to draw only that."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import ivope_jax as iv

from .estimation import AT, WORLD, random_policies
from .harness import timed

DOCS = Path(__file__).parents[1] / "docs"


def push() -> None:
    world = iv.simulate.push()
    logs = world.episodes(20_000, 8, seed=0)
    at = {"discount": 0.9, "horizon": 8, "start": iv.FIRST_STATES, "cost": {1: 2.3}}
    fit = iv.fit(logs, **world.columns)
    fits = {
        "iv.randomized": fit,
        "state × push (warns)": iv.fit(logs, **world.columns | {"instrument": ["tier", "habit", "push"]}),
        "no instrument": fit.naive(),
    }
    figure, ax = plt.subplots(figsize=(6.4, 2.0), layout="constrained")
    for row, each in enumerate(fits.values()):
        gain = each.evaluate(world.policies, **at).contrast("always", "never")
        half_width = gain.conf_int()[0, 1] - gain.value
        ax.errorbar(gain.value, row, xerr=half_width, fmt="o", color="grey" if row else "C0")
    ax.axvline(world.value(1, **at) - world.value(0, **at), color="black", linestyle=":", label="truth")
    ax.axvline(0, color="lightgrey", zorder=0)
    ax.set(yticks=range(3), yticklabels=fits, ylim=(2.5, -0.5))
    ax.set_xlabel("gain for each user if everyone uses it, against no one")
    ax.legend(frameon=False)
    figure.savefig(DOCS / "push.png", dpi=130)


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
    pictures = {picture.__name__: picture for picture in (push, rows)}
    for name in sys.argv[1:] or pictures:
        pictures[name]()
