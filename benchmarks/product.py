"""A product's messaging experiment with four arms and three outcomes, whose values are known exactly.

Each week a person is sent nothing, an email, a push or both. That moves their revenue, their engagement and
their chance of opting out, which ends the episode. A hidden, lasting type changes all three.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

import ivope_jax as iv

Floats = NDArray[np.float64]
ARMS, PLANS, LEVELS = ("both", "email", "none", "push"), ("free", "paid"), 3
OUTCOMES = ["revenue", "opt_out", "messages"]
MESSAGES = np.array([2.0, 1.0, 0.0, 1.0])
WEEKS = 6
SETTING = {"discount": 1.0, "horizon": WEEKS, "start": iv.FIRST_STATES}


@dataclass(frozen=True, kw_only=True)
class Product:
    """Arrays run over the hidden type, the plan, the engagement and the arm.

    Attributes:
        effect: A factor on all that the arms do to revenue and engagement.
        skew: The standard deviation of the logarithm of a factor on revenue.
        buyers: The share of weeks that have any revenue.
        fatigue: How much each earlier message raises the odds of opting out, which the state does not show.
    """

    effect: float = 1.0
    skew: float = 0.5
    buyers: float = 1.0
    fatigue: float = 0.0

    states = tuple(product(PLANS, range(LEVELS)))

    @property
    def columns(self) -> dict[str, Any]:
        roles = {"state": ["plan", "engagement"], "action": "arm", "episode": "person", "time": "week"}
        instrument = iv.randomized("arm", probability=dict.fromkeys(ARMS, 0.25))
        return roles | {
            "instrument": instrument,
            "reward": OUTCOMES,
            "terminal": "opt_out",
            "censored": "keep",
        }

    @property
    def _laws(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Return the first states' chances, and the mean revenue and the chances of leaving and of rising."""
        keen, paid, level, arm = np.indices((2, 2, LEVELS, len(ARMS)))
        email, push = np.isin(arm, (0, 1)), np.isin(arm, (0, 3))
        lift = email * (0.5 - 0.2 * level + 0.2 * paid) + push * (0.1 + 0.3 * level) - 0.25 * email * push
        revenue = 1 + 2 * keen + paid + 0.5 * level + self.effect * lift * (0.7 + 0.6 * keen)
        leaves = (0.003 + 0.004 * email + push * (0.022 - 0.006 * level)) * (1.4 - 0.8 * keen)
        rises = 0.35 + 0.2 * keen + self.effect * 0.08 * (email | push)
        first = np.array([0.5, 0.3, 0.2])[np.where(keen, 2 - level, level)] * (0.65 - 0.3 * paid) / 2
        return first[..., 0], revenue, leaves, rises

    def episodes(self, count: int, seed: int) -> dict[str, NDArray[Any]]:
        rng, (first, revenue, leaves, rises) = np.random.default_rng(seed), self._laws
        keen, paid, level = np.unravel_index(rng.choice(first.size, count, p=first.ravel()), first.shape)
        present, sent, weeks = np.ones(count, bool), np.zeros(count), []
        for week in range(WEEKS):
            at = keen, paid, level, (arm := rng.integers(len(ARMS), size=count))
            noise = rng.lognormal(-(self.skew**2) / 2, self.skew, count) * (rng.random(count) < self.buyers)
            gone = rng.random(count) < leaves[at] * (1 + self.fatigue * sent)
            rows = {"person": np.arange(count), "week": np.full(count, week), "plan": np.array(PLANS)[paid]}
            rows |= {"engagement": level, "arm": np.array(ARMS)[arm], "messages": MESSAGES[arm]}
            rows |= {"revenue": revenue[at] * noise / self.buyers, "opt_out": gone}
            weeks.append({name: column[present] for name, column in rows.items()})
            level = np.clip(level + np.where(rng.random(count) < rises[at], 1, -1), 0, LEVELS - 1)
            present, sent = present & ~gone, sent + MESSAGES[arm]
        return {name: np.concatenate([rows[name] for rows in weeks]) for name in weeks[0]}

    def values(self, policy: Floats, plan: str | None = None) -> Floats:
        """Return the three outcomes of (S, A) probabilities, for everyone or for those on one plan."""
        first, revenue, leaves, rises = self._laws
        first = first * np.array([plan in (None, each) for each in PLANS])[:, None]
        # The last axis counts the messages so far.
        mass, total = np.zeros((*first.shape, 2 * WEEKS + 1)), np.zeros(3)
        mass[..., 0] = first / first.sum()
        leaves = leaves[..., None] * (1 + self.fatigue * np.arange(2 * WEEKS + 1))
        for _ in range(WEEKS):
            acting = mass[..., None, :] * np.reshape(policy, (2, LEVELS, len(ARMS), 1))
            total += [(acting * x).sum() for x in (revenue[..., None], leaves, MESSAGES[:, None])]
            mass = np.zeros_like(mass)
            for level, arm in product(range(LEVELS), range(len(ARMS))):
                stays = np.roll((acting * (1 - leaves))[:, :, level, arm], int(MESSAGES[arm]), axis=-1)
                mass[:, :, min(level + 1, LEVELS - 1)] += stays * rises[:, :, level, arm, None]
                mass[:, :, max(level - 1, 0)] += stays * (1 - rises[:, :, level, arm, None])
        return total

    @staticmethod
    def always(arm: str) -> Floats:
        return np.tile(np.array(ARMS) == arm, (2 * LEVELS, 1)).astype(float)
