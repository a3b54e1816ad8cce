"""Do limits hold, do the intervals behind a decision cover, and does a planned experiment have its power?

Run with `python -m benchmarks.decision_study STUDY [logs]`, for a study in `STUDIES`.
"""

import sys
import warnings
from collections.abc import Callable

import numpy as np

import ivope_jax as iv

from .harness import print_machine, timed
from .product import OUTCOMES, SETTING, Floats, Product

LIMITS = {"opt_out": 0.05, "messages": 4.0}
WEIGHTS = {"revenue": 1.0, "opt_out": -20.0, "messages": -0.1}
TODAY = np.full_like(Product.always("none"), 0.25)
POLICIES = {"push": "push", "none": "none", "today": iv.as_logged()}
WORLDS = {"plain": Product(), "skewed, with hidden fatigue": Product(skew=1.0, buyers=0.2, fatigue=0.15)}


def covers(result: iv.Evaluation, truth: float) -> bool:
    low, high = result.conf_int()[0]
    return bool(low <= truth <= high)


def limits(logs: int = 100, world: Product = WORLDS["plain"]) -> None:
    """20,000 people. The true outcomes of the policy that each log gives."""

    def learned(seed: int) -> Floats:
        fit = iv.fit(world.episodes(20_000, seed), **world.columns)
        return world.values(fit.optimize(**SETTING, at_most=LIMITS).policy)

    found = np.array([learned(seed) for seed in range(logs)])
    kept = found[:, 1:] <= list(LIMITS.values())
    print(
        f"{logs} logs keep {list(LIMITS)} in {kept.mean(axis=0)}, and both in {kept.all(axis=1).mean():.0%}"
    )
    print(f"{OUTCOMES}: mean {found.mean(axis=0).round(4)}, most {found.max(axis=0).round(4)}")
    print(f"today has {world.values(TODAY).round(4)}")


def coverage(logs: int = 400) -> None:
    """2,000 people. Each comparison is of always pushing with sending nothing."""
    for name, world in WORLDS.items():
        push, none = (
            np.array([world.values(world.always(arm), plan) for plan in (None, "free", "paid")])
            for arm in ("push", "none")
        )
        gain, found = push - none, []
        for seed in range(logs):
            fit = iv.fit(world.episodes(2000, seed), **world.columns)
            weighted = fit.evaluate(POLICIES, **SETTING, outcome=WEIGHTS).contrast("push", "none")
            lift = fit.evaluate(POLICIES, **SETTING).contrast("push", "none", relative=True)
            within = fit.evaluate(POLICIES, **SETTING, by="plan").contrast("push", "none")
            truths = gain[0] @ list(WEIGHTS.values()), gain[0, 0] / none[0, 0], gain[1, 0] - gain[2, 0]
            found.append(list(map(covers, (weighted, lift, within.contrast(*within.names)), truths)))
        print(f"{name}: a weighted outcome, a lift and a subgroup difference cover {np.mean(found, axis=0)}")


def offers(people: int, seed: int, worth: Floats) -> dict[str, Floats]:
    """One step. 70% follow a nudge towards one of three offers, and a hidden factor moves the others."""
    rng = np.random.default_rng(seed)
    segment, nudge, hidden = (
        rng.integers(4, size=people),
        rng.integers(3, size=people),
        rng.normal(size=people),
    )
    offer = np.where(rng.random(people) < 0.7, nudge, np.digitize(hidden, [-0.4307, 0.4307]))
    spend = worth[segment, offer] + hidden + rng.normal(size=people)
    return {"segment": segment, "nudge": nudge, "offer": offer, "spend": spend}


def folds(logs: int = 300) -> None:
    """Five folds of 3,000 people. The truth is the gain of the policy that is learned on all of them."""
    roles = {"state": "segment", "action": "offer", "instrument": ["segment", "nudge"], "reward": "spend"}
    for name, size in {"no offer matters": 0.0, "close choices": 0.15, "clear choices": 1.0}.items():
        worth, found = size * np.random.default_rng(0).normal(size=(4, 3)), []
        for seed in range(logs):
            learned = iv.fit(offers(3000, seed, worth), **roles).optimize(discount=0, folds=5, seed=seed)
            truth = ((learned.policy - 1 / 3) * worth).sum(axis=1).mean()
            gain = learned.held_out.contrast("learned", "today")
            found.append([covers(gain, truth), gain.value[0] - truth, gain.std_error[0]])
        covered, bias, error = np.mean(found, axis=0)
        spread = np.std(found, axis=0)[1]
        print(
            f"{name}: covers {covered:.1%}, bias {bias:.4f}, spread {spread:.4f}, standard error {error:.4f}"
        )


def panel_folds(logs: int = 100) -> None:
    """The same for three folds of 2,000 people in the product world."""
    world, found = WORLDS["plain"], []
    for seed in range(logs):
        fit = iv.fit(world.episodes(2000, seed), **world.columns | {"reward": "revenue"})
        learned = fit.optimize(**SETTING, folds=3, seed=seed)
        truth = (world.values(learned.policy) - world.values(TODAY))[0]
        gain = learned.held_out.contrast("learned", "today")
        found.append([covers(gain, truth), gain.value[0] - truth, gain.std_error[0]])
    print("covers {:.1%}, bias {:.3f}, standard error {:.3f}".format(*np.mean(found, axis=0)))


def power(logs: int = 400) -> None:
    """Logs have the sizes that 20 pilots of 2,000 people ask for, to detect what pushing truly gains."""
    world = WORLDS["plain"]
    effect = (world.values(world.always("push")) - world.values(world.always("none")))[0]

    def gain(people: int, seed: int) -> iv.Evaluation:
        fit = iv.fit(world.episodes(people, seed), **world.columns | {"reward": "revenue"})
        return fit.evaluate({"push": "push", "none": "none"}, **SETTING).contrast("push", "none")

    sizes = [int(gain(2000, logs + seed).plan(effect)[0]) for seed in range(20)]
    found = [gain(sizes[seed % len(sizes)], seed).p_value[0] < 0.05 for seed in range(logs)]
    print(
        f"{min(sizes):,} to {max(sizes):,} people, planned for 80%, detect the gain in {np.mean(found):.1%}"
    )


def cost() -> None:
    """From 20,000 people's logs to the summary of three policies. All outcomes share their programs."""
    world = WORLDS["plain"]
    logs = world.episodes(20_000, 0)

    def summary(reward: object) -> Callable[[], str]:
        return lambda: (
            iv.fit(logs, **world.columns | {"reward": reward}).evaluate(POLICIES, **SETTING).summary()
        )

    one, three = timed(summary("revenue"), 5), timed(summary(OUTCOMES), 5)
    assert all(row in three.answer for row in one.answer.splitlines()[-3:])
    print(f"One outcome takes {one.warm:.1f} s warm, and three {three.warm / one.warm:.2f} times as long")


STUDIES: dict[str, Callable[..., None]] = {
    "limits": limits,
    "hard_limits": lambda logs=40: limits(logs, WORLDS["skewed, with hidden fatigue"]),
    "coverage": coverage,
    "folds": folds,
    "panel_folds": panel_folds,
    "power": power,
    "cost": cost,
}

if __name__ == "__main__":
    print_machine()
    warnings.simplefilter("ignore", iv.IVOPEWarning)
    STUDIES[sys.argv[1]](*map(int, sys.argv[2:]))
