"""The coverage of robust sets from useless to strong instruments, and their width when it is strong."""

import argparse
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from scipy.special import chdtri

import ivope_jax as iv
from ivope_jax import simulate
from ivope_jax.analyses.robust import accepts
from ivope_jax.analyses.robust.allowance import bias_allowance, biased_quantile
from ivope_jax.checks.strength import WEAK_F

USELESS, WEAK, STRONG = 0.0, 0.15, 0.6
ALL = (USELESS, WEAK, STRONG)
# Finding a set's ends can take a second, so widths come from the first few logs only.
WIDTH_REPEATS = 10
POLICIES = {"first": 0, "last": 1}
PANEL = {"next_state": None, "episode": "episode", "time": "time", "censored": "keep"}


@dataclass(frozen=True)
class Case:
    """A family of worlds, and how to log, fit and evaluate it.

    Attributes:
        episodes: The number of episodes that the rows come in, if they are clustered.
        skewed: Add centred exponential noise to the rewards.
        options: Those of the fit, beyond the world's own.
    """

    world: Callable[..., Any]
    rows: int
    discount: float
    horizon: int | None = None
    episodes: int | None = None
    skewed: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    fit: Callable[..., iv.Fit] = iv.fit
    strengths: tuple[float, ...] = (WEAK, STRONG)

    def setting(self, world: Any) -> dict[str, Any]:
        return {"discount": self.discount, "horizon": self.horizon, "start": world.start}

    def results(self, world: Any, seed: int) -> list[iv.Evaluation]:
        """Return two policies' values, and their contrast."""
        if self.episodes is None:
            logs, cluster = world.sample(self.rows, seed=seed), None
        else:
            logs, cluster = world.episodes(self.episodes, self.rows // self.episodes, seed=seed), "episode"
        if self.skewed:
            logs["reward"] = logs["reward"] + 5 * (
                np.random.default_rng([seed, 1]).exponential(size=self.rows) - 1
            )
        fit = self.fit(logs, **{"cluster": cluster, **world.columns, **self.options})
        values = fit.evaluate(POLICIES, **self.setting(world), unidentified="nan")
        return [values, values.contrast("last", "first")]

    def truths(self, world: Any) -> list[list[float]]:
        first, last = (world.value(policy, **self.setting(world)) for policy in POLICIES.values())
        return [[first, last], [last - first]]

    def holds(self, result: iv.Evaluation, truths: list[float]) -> Any:
        return accepts(result._estimates, truths)


class Push(Case):
    """Use for all against use as logged, at a cost. The start and that policy are counted from the logs."""

    def setting(self, world: Any) -> dict[str, Any]:
        return {
            "discount": self.discount,
            "horizon": self.horizon,
            "start": iv.FIRST_STATES,
            "cost": {1: 2.3},
        }

    def results(self, world: Any, seed: int) -> list[iv.Evaluation]:
        fit = iv.fit(world.episodes(self.rows // 8, 8, seed=seed), **world.columns)
        values = fit.evaluate({"today": iv.as_logged(), "all": 1}, **self.setting(world), unidentified="nan")
        return [values, values.contrast("all", "today")]

    def truths(self, world: Any) -> list[list[float]]:
        logs = world.episodes(500_000, 8, seed=10**6)
        use = [
            logs["use"][(logs["tier"] == tier) & (logs["habit"] == habit)].mean()
            for tier, habit in world.states
        ]
        today, everyone = (
            world.value(policy, **self.setting(world)) for policy in (np.c_[1 - np.array(use), use], 1)
        )
        return [[today, everyone], [everyone - today]]

    def holds(self, result: iv.Evaluation, truths: list[float]) -> Any:
        return np.array(
            [truth in found for truth, found in zip(truths, result.robust_set().values(), strict=True)]
        )


@dataclass(frozen=True)
class Linear:
    """The hard case for many instruments: the action's noise is almost all confounder."""

    strength: float
    instruments: int
    correlation: float = 0.95
    start: None = None

    @property
    def columns(self) -> dict[str, str]:
        instrument = " + ".join(f"z{column}" for column in range(self.instruments))
        return {"features": "action", "instrument": instrument, "action": "action", "reward": "reward"}

    def sample(self, rows: int, seed: int) -> dict[str, Any]:
        confounder, noise, *nudges = np.random.default_rng(seed).normal(size=(self.instruments + 2, rows))
        action = self.strength * np.sum(nudges, axis=0) / np.sqrt(self.instruments) + confounder
        reward = action + self.correlation * confounder + np.sqrt(1 - self.correlation**2) * noise
        return {"action": action, "reward": reward} | {f"z{column}": z for column, z in enumerate(nudges)}

    def value(self, action: float, **_: Any) -> float:
        return action


def one_poor_state(strength: float, **options: Any) -> simulate.World:
    """Return a world whose instrument is strong in three states, and has this strength in the fourth."""
    return simulate.tabular(strength=[STRONG, STRONG, STRONG, strength], confounding=3.0, **options)


TWO_STATES = partial(simulate.tabular, num_states=2, confounding=3.0, transition_confounding=0.3)
EIGHT_LEVELS = partial(TWO_STATES, num_levels=8)
SHOCKS = partial(TWO_STATES, shock=2.0)
THIN_LEVELS = partial(simulate.bandit, num_actions=2, num_levels=64)
CONTINUOUS = {"features": simulate.continuous().features}
CASES = {
    "equal noise": Case(TWO_STATES, 1000, 0.9, strengths=ALL),
    "unequal noise, discount 1": Case(
        partial(TWO_STATES, confounding=1.0, noise=[0.3, 4.0], ending=0.3), 1000, 1
    ),
    "50 clusters": Case(SHOCKS, 1000, 0.9, episodes=50),
    "8 levels": Case(EIGHT_LEVELS, 4000, 0.9, strengths=(USELESS, 0.1, 0.2, 0.3, STRONG)),
    "8 levels, one poor state": Case(partial(one_poor_state, num_levels=8), 16_000, 0.9, strengths=(0, WEAK)),
    "8 levels, 20 states": Case(partial(EIGHT_LEVELS, num_states=20), 40_000, 0.9, strengths=(STRONG,)),
    "4 levels, 50 clusters": Case(partial(SHOCKS, num_levels=4), 2000, 0.9, episodes=50),
    "64 levels, 2% binary": Case(partial(THIN_LEVELS, reward_rate=0.02), 2000, 0),
    "64 levels, skewed": Case(THIN_LEVELS, 2000, 0, skewed=True),
    "64 levels, 20,000 rows": Case(THIN_LEVELS, 20_000, 0),
    "3 instruments, formula": Case(
        partial(Linear, instruments=3), 2000, 0, fit=iv.fit_formula, strengths=(0.05, 0.12, STRONG)
    ),
    "30 instruments, formula": Case(
        partial(Linear, instruments=30), 2000, 0, fit=iv.fit_formula, strengths=(WEAK, 0.37, 1.3)
    ),
    "horizon 5": Case(TWO_STATES, 1000, 1, horizon=5, strengths=ALL),
    "horizon 5, one poor state": Case(one_poor_state, 4000, 1, horizon=5, strengths=(0, WEAK)),
    "horizon 5, 8 levels": Case(EIGHT_LEVELS, 4000, 1, horizon=5, strengths=(USELESS, WEAK, 0.3, STRONG)),
    "horizon 5, 12 clusters": Case(SHOCKS, 1200, 1, horizon=5, episodes=12),
    "kept rows": Case(partial(TWO_STATES, ending=0.2), 1800, 0.9, episodes=600, options=PANEL, strengths=ALL),
    "kept rows, formula": Case(
        simulate.continuous, 1800, 0.8, episodes=600, options=PANEL | CONTINUOUS, fit=iv.fit_formula
    ),
    "push, 2,000 users": Push(simulate.push, 16_000, 0.9, horizon=8, strengths=(USELESS, WEAK, 0.3, STRONG)),
    "push, 2,000 users, no horizon": Push(simulate.push, 16_000, 0.9, strengths=(0.3, STRONG)),
}


def width_ratios(result: iv.Evaluation) -> Any:
    widths = [sum(high - low for low, high in found.intervals) for found in result.robust_set().values()]
    return widths / np.diff(result.conf_int())[:, 0]


def study(case: Case, strength: float, repeats: int) -> list[str]:
    """Return the contrast's median F, the percentages covered, and the ratios of widths."""
    world = case.world(strength=strength)
    truths, hits, strengths, ratios = case.truths(world), np.zeros((2, 2)), [], []
    for seed in range(repeats):
        for kind, (result, truth) in enumerate(zip(case.results(world, seed), truths, strict=True)):
            low, high = result.conf_int().T
            hits[kind] += ((low <= truth) & (truth <= high)).mean(), case.holds(result, truth).mean()
            if seed < WIDTH_REPEATS:
                ratios.extend(zip(width_ratios(result), result.diagnostics().first_stage_f, strict=True))
        strengths.append(result.diagnostics().first_stage_f[0])
    ratio, own_f = np.array(ratios).T
    return [
        f"{np.nanmedian(strengths):.3g}",
        *(f"{share:.1f}" for share in 100 * hits.ravel() / repeats),
        f"{np.nanmedian(ratio):.2f}".replace("inf", "∞"),
        f"{ratio[own_f > 100].max():.2f}".replace("inf", "∞") if (own_f > 100).any() else "",
    ]


def coverage_in_the_limit(
    instruments: int, correlation: float, strength: float, draws: int, regression: bool = True
) -> float:
    """Return the coverage for one regressor whose first-stage F averages `strength`, if all sums are normal.

    Reweighting then moves the whitened sums within a ball. The sums whose two-stage estimate is the truth
    form a cone, and the distance to it has a closed form. A row that is one `regression` falls back on the
    Anderson-Rubin test, and any other on the whole line.
    """
    residual, other = np.random.default_rng(0).normal(size=(2, draws, instruments))
    spread = np.sqrt(1 - correlation**2)
    action = correlation * residual + spread * other + np.sqrt(strength - 1)
    distance = np.linalg.norm(action + residual, axis=1) - np.linalg.norm(action - residual, axis=1)
    signal = (action**2).sum(axis=1)
    error, own_f = (action * residual).sum(axis=1) / signal, signal / instruments
    fitted_correlation = (correlation - error) / np.sqrt(1 - 2 * correlation * error + error**2)
    shown = fitted_correlation * (instruments - 1) / np.sqrt(signal)
    bias = bias_allowance(instruments - 1, own_f, shown, own_f * regression, 0.95)
    reached = abs(distance) / 2 <= biased_quantile(bias, 0.95)
    if regression:
        tested = (residual**2).sum(axis=1) <= chdtri(instruments, 0.05)
        return np.where(own_f >= WEAK_F, reached, tested).mean()
    return (reached | (own_f < chdtri(1, 0.05))).mean()


def print_limit() -> None:
    print("| Instruments | Least coverage: one regression | other rows |\n|---|---|---|")
    grid = list(product((0, 0.5, 0.9, 0.99), (1, 2, 4, 7, 9, 10, 11, 15, 30, 100, 1000)))
    for instruments in (2, 5, 30, 200):
        least = (
            min(coverage_in_the_limit(instruments, *point, 20_000, regression) for point in grid)
            for regression in (True, False)
        )
        print(f"| {instruments} | {' | '.join(f'{100 * share:.1f}' for share in least)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", help="run only the worlds whose names start with one of these")
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--limit", action="store_true", help="study normal sums in place of the worlds")
    arguments = parser.parse_args()
    if arguments.limit:
        print_limit()
        return
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    print("| World | Strength | F | Values: usual | robust | Contrast: usual | robust | Width | Widest |")
    print("|---" * 9 + "|")
    for name, case in CASES.items():
        if name.startswith(tuple(arguments.worlds) or ""):
            for strength in case.strengths:
                cells = [name, f"{strength:g}", *study(case, strength, arguments.repeats)]
                print(f"| {' | '.join(cells)} |", flush=True)
            jax.clear_caches()  # Linux limits the memory maps that compiled programs hold.


if __name__ == "__main__":
    main()
