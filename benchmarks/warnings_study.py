"""With default settings, does the 95% interval cover, from useless to strong instruments?

Run with `python -m benchmarks.warnings_study`. A case is a value or a contrast in one simulated world. Among
so many, some fall short by chance, so each world that does is run again on five times as many new logs.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from tabulate import tabulate

import ivope_jax as iv
from ivope_jax import simulate
from ivope_jax.checks.contract import standing_warnings

STRENGTHS = (0.0, 0.05, 0.1, 0.2, 0.35, 0.6, 0.9)
# The logs from which a world's median first-stage F is taken.
F_RUNS = 10


@dataclass(frozen=True)
class Design:
    """A way to draw logs."""

    family: str
    dials: str
    world: simulate.World
    rows: int = 4000
    cluster_size: int = 0
    assigned_by_cluster: bool = False

    @property
    def setting(self) -> dict[str, Any]:
        return {"discount": 0.9 * (len(self.world.states) > 1), "start": self.world.start}

    def draw(self, seed: int) -> dict[str, Any]:
        size = self.cluster_size
        if not self.assigned_by_cluster:
            world = self.world
            return (
                world.episodes(self.rows // size, size, seed=seed)
                if size
                else world.sample(self.rows, seed=seed)
            )
        # A cluster shares its nudge, action and confounder, and its rows differ only by noise.
        logs = {
            name: np.repeat(x, size) for name, x in self.world.sample(self.rows // size, seed=seed).items()
        }
        logs["reward"] += np.random.default_rng([seed, 1]).standard_normal(self.rows)
        return logs | {"episode": np.arange(self.rows) // size}

    def fit(self, logs: dict[str, Any], **options: Any) -> iv.Fit:
        world, cluster = self.world, "episode" if self.cluster_size else None
        labels = {"states": world.states} if len(world.states) > 1 else {}
        labels |= {"actions": world.actions, "features": world.features}
        return iv.fit(logs, **world.columns | labels | {"cluster": cluster} | options)

    def results(self, fit: iv.Fit) -> list[iv.Evaluation]:
        """Their first rows are a value and a contrast."""
        policies = {name: self.world.policies[name] for name in ("first", "last")}
        values = fit.evaluate(policies, **self.setting, unidentified="nan")
        return [values, values.contrast("last", "first")]


@dataclass(frozen=True)
class Case:
    """Shares of the runs that gave an answer.

    Attributes:
        weakest_f: The least, over states, of the median first-stage F.
        two_stage: The coverage of the paper's estimator. It is only run where that F is 30 or more.
        rmse: Over the paper's, as is the median `width`.
    """

    design: Design
    name: str
    weakest_f: float
    covers: float
    warns: float
    two_stage: float
    rmse: float
    width: float

    @property
    def is_sound(self) -> bool:
        return self.two_stage >= 0.93 and self.weakest_f >= 30

    @property
    def falls_short(self) -> bool:
        return self.covers < (0.93 if self.weakest_f >= 10 else 0.9)


def study(design: Design, seeds: range) -> list[Case]:
    first, last = (design.world.value(design.world.policies[x], **design.setting) for x in ("first", "last"))
    strengths = [design.fit(design.draw(seed)).diagnostics().first_stage_f for seed in seeds[:F_RUNS]]
    weakest_f = np.median(np.nan_to_num(strengths, nan=0, posinf=1e9), axis=0).min()

    def judged(fit: iv.Fit) -> list[list[float]]:
        found = []
        for result, truth in zip(design.results(fit), (first, last - first), strict=True):
            (low, high), warned = result.conf_int()[0], bool(standing_warnings(result._estimates))
            found.append([result.value[0] - truth, high - low, low <= truth <= high, warned])
        return found

    runs = []
    for seed in seeds:
        ours = judged(fit := design.fit(logs := design.draw(seed)))
        same = weakest_f < 30 or fit._problem.method.biased_by_thin_levels
        runs.append([ours, ours if same else judged(design.fit(logs, method="two_stage"))])
    cases = []
    for name, each in zip(("value", "contrast"), np.moveaxis(runs, 2, 0), strict=True):
        (error, width, covers, warns), paper = each[np.isfinite(each[:, 0, 0])].transpose(1, 2, 0)
        ratios = np.linalg.norm(error) / np.linalg.norm(paper[0]), np.nanmedian(width / paper[1])
        cases.append(Case(design, name, weakest_f, covers.mean(), warns.mean(), paper[2].mean(), *ratios))
    return cases


def designs() -> Iterator[Design]:
    pulls = list(itertools.product(STRENGTHS, (0.7, 2.0)))
    for levels, (pull, confounding) in itertools.product((3, 12, 60, 240, 999), pulls):
        noise = np.linspace(0.5, 1.5, levels)
        world = simulate.bandit(num_levels=levels, noise=noise, strength=pull, confounding=confounding)
        yield Design("bandit", f"{levels} levels, strength {pull}, confounding {confounding}", world)
    for levels, (pull, confounding) in itertools.product((2, 8, 60), pulls):
        world = simulate.tabular(
            num_levels=levels, transition_confounding=0.2, strength=pull, confounding=confounding
        )
        yield Design("tabular", f"{levels} levels, strength {pull}, confounding {confounding}", world)
    for levels, (pull, confounding) in itertools.product((4, 24), pulls):
        world = simulate.low_rank(num_states=10, num_levels=levels, strength=pull, confounding=confounding)
        yield Design("shared features", f"{levels} levels, strength {pull}, confounding {confounding}", world)
    for levels, pull in itertools.product((2, 8, 30), STRENGTHS):
        world = simulate.tabular(num_levels=levels, strength=pull, confounding=2.0, shock=1.0)
        dials = f"{levels} levels, strength {pull}"
        yield Design("episodes", dials, world, cluster_size=100 if levels == 8 else 8)
        yield Design("assigned by cluster", dials, world, cluster_size=5, assigned_by_cluster=True)
    for levels, pull in itertools.product((3, 12, 60, 240), STRENGTHS):
        world = simulate.bandit(num_levels=levels, strength=pull, confounding=2.0)
        yield Design("bandit, equal noise", f"{levels} levels, strength {pull}", world)
    for pull, rows in itertools.product((0.35, 0.6, 0.9), (30, 60, 200, 600)):
        yield Design("few rows", f"{rows} rows, strength {pull}", simulate.tabular(strength=pull), rows=rows)
    for pull, rate in itertools.product((0.35, 0.9), (0.0005, 0.002, 0.006, 0.02, 0.2)):
        yield Design(
            "binary rewards",
            f"rate {rate}, strength {pull}",
            simulate.bandit(strength=pull, reward_rate=rate),
        )


def table(cases: list[Case]) -> str:
    def line(name: str, chosen: list[Case]) -> list[Any]:
        strong, sound = [x for x in chosen if x.weakest_f >= 10], [x for x in chosen if x.is_sound]
        least = (
            min(x.covers for x in chosen),
            min(x.covers for x in strong),
        )
        ratios = (
            (f"{max(x.rmse for x in sound):.3f}", f"{max(x.width for x in sound):.3f}") if sound else ("", "")
        )
        warns = f"{100 * np.mean([x.warns for x in sound]):.1f}" if sound else ""
        return [name, len(chosen), *(f"{100 * share:.1f}" for share in least), len(sound), *ratios, warns]

    families = dict.fromkeys(case.design.family for case in cases)
    lines = [line(name, [case for case in cases if case.design.family == name]) for name in families]
    header = [
        "Worlds",
        "Cases",
        "Least coverage",
        "if F ≥ 10",
        "Sound",
        "RMSE",
        "Width",
        "Warns",
    ]
    return tabulate(lines, header, tablefmt="github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="run only those whose names start with one of these")
    parser.add_argument("--runs", type=int, default=200, help="logs for each world")
    options, cases = parser.parse_args(), []
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    for design in (x for x in designs() if x.family.startswith(tuple(options.families) or "")):
        found = study(design, range(options.runs))
        if any(case.falls_short for case in found):
            found = study(design, range(options.runs, 6 * options.runs))
        cases += found
        for case in (x for x in found if x.falls_short or (x.is_sound and max(x.rmse, x.width) > 1.02)):
            print(
                f"{design.family}, {design.dials}, {case.name}: F {case.weakest_f:.3g}, "
                f"covers {case.covers:.1%}, warns {case.warns:.0%}, "
                f"RMSE {case.rmse:.3f}, width {case.width:.3f}",
                flush=True,
            )
    print(table(cases))


if __name__ == "__main__":
    main()
