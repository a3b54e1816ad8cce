"""Default settings in worlds that played no part in choosing them.

Run with `python -m benchmarks.later_worlds`. In each, the action adds one to the reward, and a hidden factor
moves both. The estimates are the value of acting, and its contrast with not acting.
"""

import argparse
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

import ivope_jax as iv
from ivope_jax.checks.contract import standing_warnings

ROLES = {"action": "action", "reward": "reward"}
# A world gives its fit for some options, how to evaluate that, and the true value and contrast.
Drawn = tuple[Callable[..., iv.Fit], dict[str, Any], tuple[float, float]]
ONE_STEP = {"discount": 0}


def finite(logs: dict[str, Any], **roles: Any) -> Callable[..., iv.Fit]:
    return lambda **options: iv.fit(logs, **ROLES | roles | options)


def formula(logs: dict[str, Any], **roles: Any) -> Callable[..., iv.Fit]:
    return lambda **options: iv.fit_formula(logs, **ROLES | roles | options)


def uneven_caseloads(rng: Generator) -> Drawn:
    """200 judges with Zipf caseloads, the busiest of them noisiest."""
    share = 1 / np.arange(3, 203)
    judge = np.r_[np.arange(200), rng.choice(200, 2800, p=share / share.sum())]
    hidden, noise = rng.normal(size=(2, 3000))
    action = 1 * (0.4 * rng.normal(size=200)[judge] + hidden > 0)
    logs = {"judge": judge, "action": action, "reward": action + hidden + noise * (1 + 10 * share[judge])}
    return finite(logs, instrument="judge"), ONE_STEP, (1, 1)


def repeat_cases(rng: Generator) -> Drawn:
    """150 judges in 15 absorbed courts. People return to one judge, and are sampled unevenly."""
    person = np.sort(np.r_[np.arange(1500), rng.integers(1500, size=1500)])
    judge, hidden = rng.permutation(np.arange(1500) % 150)[person], rng.normal(size=1500)[person]
    action = 1 * (0.5 * rng.normal(size=150)[judge] + hidden + 0.5 * rng.normal(size=3000) > 0)
    logs = {"person": person, "judge": judge, "court": judge // 10, "action": action}
    logs |= {"weight": rng.gamma(4, size=1500)[person]}
    logs |= {"reward": action + hidden + (judge // 10 - 7) / 5 + rng.normal(size=3000)}
    roles = {"features": "action", "instrument": "C(judge)", "absorb": "court", "weight": "weight"}
    return formula(logs, **roles, cluster="person"), ONE_STEP, (1, 1)


def two_weak_regressors(rng: Generator) -> Drawn:
    """20 instruments for the action and a second confounded column, with t₄ noise."""
    nudges, hidden = rng.normal(size=(20, 1500)), rng.standard_t(4, 1500)
    action = nudges[:10].sum(axis=0) / 16 + hidden
    other = nudges[5:].sum(axis=0) / 12 - hidden / 2 + rng.normal(size=1500)
    logs = {f"z{j}": z for j, z in enumerate(nudges)} | {"action": action, "other": other}
    logs["reward"] = action + other + hidden + rng.standard_t(4, 1500) / 2
    terms = {"features": "action + other", "instrument": " + ".join(f"z{j}" for j in range(20))}
    return formula(logs, **terms), ONE_STEP, (1, 1)


def short_episodes(rng: Generator) -> Drawn:
    """Four steps with 25 nudges, cut off and kept. Acting leads to the state that pays two."""
    state, steps, lean = rng.integers(2, size=600), [], np.linspace(-0.6, 0.6, 25)
    for time in range(4):
        nudge, hidden = rng.integers(25, size=600), rng.normal(size=600)
        action = 1 * (lean[nudge] + hidden > 0)
        reward = action + 2 * state + 2 * hidden + rng.normal(size=600)
        steps.append([np.arange(600), np.full(600, time), state, nudge, action, reward])
        state = 1 * (rng.random(600) < 0.3 + 0.4 * action + 0.2 * np.sign(hidden))
    *labels, reward = map(np.concatenate, zip(*steps, strict=True))
    logs = dict(zip(("episode", "time", "state", "nudge", "action"), labels, strict=True)) | {
        "reward": reward
    }
    roles = {"state": "state", "instrument": ["state", "nudge"], "episode": "episode", "time": "time"}
    setting = {"discount": 1, "horizon": 4, "start": 0}
    return finite(logs, **roles, censored="keep"), setting, (4 + 3 * 2 * 0.7, 4 + 3 * 2 * 0.4)


def firms_and_years(rng: Generator) -> Drawn:
    """80 auditors, in two-way clusters of 100 firms and 30 years that both carry the confounder."""
    (firm, year), auditor = np.divmod(np.arange(3000), 30), rng.permutation(np.arange(3000) % 80)
    hidden = rng.normal(size=3000) + (rng.normal(size=100)[firm] + rng.normal(size=30)[year]) / 2
    action = 1 * (0.35 * rng.normal(size=80)[auditor] + hidden > 0)
    logs = {"firm": firm, "year": year, "auditor": auditor, "action": action, "reward": action + hidden}
    return finite(logs, instrument="auditor", cluster=["firm", "year"]), ONE_STEP, (1, 1)


def uneven_accounts(rng: Generator) -> Drawn:
    """200 accounts of Pareto sizes, whose revenue is mostly zero, and else has the account's own scale."""
    account = np.repeat(np.arange(200), np.ceil(4 * (np.arange(0.5, 200) / 200) ** -0.8).astype(int))
    nudge, hidden = rng.integers(2, size=len(account)), rng.normal(size=len(account))
    action = np.where(rng.random(len(account)) < 0.5, nudge, hidden > 0)
    amount = rng.gamma(1, 1, 200)[account] * rng.gamma(0.7, 20 / 0.7, len(account))
    logs = {"account": account, "nudge": nudge, "action": action}
    logs["reward"] = action + hidden + amount * (rng.random(len(account)) < 0.1)
    return finite(logs, instrument="nudge", cluster="account"), ONE_STEP, (3, 1)


def twins(rng: Generator) -> Drawn:
    """Absorbed pairs among single rows, with one instrument whose F is about 6."""
    family = np.r_[np.arange(600) // 2, 300 + np.arange(400)]
    (nudge, hidden, noise), effect = rng.normal(size=(3, 1000)), rng.normal(size=700)[family]
    action = nudge / 7 + hidden + effect
    logs = {"family": family, "nudge": nudge, "action": action, "reward": action + hidden + noise + effect}
    return formula(logs, features="action", instrument="nudge", absorb="family"), ONE_STEP, (1, 1)


def a_rare_state(rng: Generator) -> Drawn:
    """A state with about 40 of 5,000 rows, and exponential noise."""
    state, nudge = 1 * (rng.random(5000) < 0.008), rng.integers(3, size=5000)
    hidden = rng.exponential(size=5000) - 1
    action = np.where(rng.random(5000) < 0.7, nudge > 0, hidden > 0)
    logs = {"state": state, "nudge": nudge, "action": action, "reward": action + 2 * hidden}
    return finite(logs, state="state", instrument=["state", "nudge"]), ONE_STEP | {"start": 1}, (1, 1)


WORLDS = (
    *(uneven_caseloads, repeat_cases, two_weak_regressors, short_episodes),
    *(firms_and_years, uneven_accounts, twins, a_rare_state),
)


def judged(world: Callable[[Generator], Drawn], seed: int, **options: str) -> list[list[float]]:
    """Return whether the value and the contrast cover and warn, and their errors."""
    fit, setting, truths = world(np.random.default_rng(seed))
    values, found = fit(**options).evaluate({"act": 1, "rest": 0}, **setting, unidentified="nan"), []
    for result, truth in zip((values, values.contrast("act", "rest")), truths, strict=True):
        (low, high), warned = result.conf_int()[0], bool(standing_warnings(result._estimates))
        found.append([low <= truth <= high, warned, abs(result.value[0] - truth)])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400, help="logs for each world; two-stage gets a quarter")
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    print("| World | Value | Contrast | Warns | Two-stage: contrast | Median error over two-stage's |")
    for world in WORLDS:
        ours = np.array([judged(world, seed) for seed in range(runs)])
        papers = np.array([judged(world, seed, method="two_stage") for seed in range(runs // 4)])
        shares = (*ours[:, :, 0].mean(axis=0), ours[:, 1, 1].mean(), papers[:, 1, 0].mean())
        ratio = np.nanmedian(ours[: len(papers), 1, 2]) / np.nanmedian(papers[:, 1, 2])
        cells = " | ".join(f"{100 * share:.1f}" for share in shares)
        print(f"| {(world.__doc__ or '').rstrip('.')} | {cells} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
