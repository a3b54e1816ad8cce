"""The paper's Example 2.2: continuous states and actions, linear dynamics and a quadratic reward."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.policies.policies import ByStep
from ..data.policies.probabilities import as_numbers
from ..errors import InputError
from .checks import whole, within
from .process import Floats, Table

# The paper's c₀ to c₂ and r₀ to r₃, and the standard deviation of its ζ.
C0, C1, C2 = 0.2, 0.5, 0.3
R0, R1, R2, R3 = 1.0, 1.0, 0.4, -0.5
STATE_NOISE = 0.5

PROBES = np.sinh(np.linspace(-6, 6, 241))


def continuous(*, strength: float = 1.0, confounding: float = 1.0, noise: float = 1.0) -> "ContinuousWorld":
    """Return Example 2.2 of the paper, for `iv.fit_formula`.

    The action is a logged random nudge plus a hidden standard normal u, which also adds to the reward:

        reward = 1 + action + 0.4 state·action − 0.5 action² + confounding·u + noise
        next_state = 0.2 + 0.5 state + 0.3 action + a normal term with standard deviation 0.5

    Args:
        strength: The standard deviation of the nudge.
        confounding: The reward gains this times u.
        noise: The standard deviation of the reward's noise.
    """
    return ContinuousWorld(
        _strength=float(within("strength", strength, 0)),
        _confounding=float(within("confounding", confounding)),
        _noise=float(within("noise", noise, 0)),
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class ContinuousWorld:
    """A confounded process with one continuous state and action. Get one from `iv.simulate.continuous`."""

    _strength: float
    _confounding: float
    _noise: float

    @property
    def features(self) -> str:
        """The formula in which the action value of every linear policy is linear."""
        return "state + I(state**2) + action + state:action + I(action**2)"

    @property
    def columns(self) -> dict[str, Any]:
        """The other options, as in `iv.fit_formula(logs, features=world.features, **world.columns)`."""
        return {
            "instrument": self.features.replace("action", "nudge"),
            "action": "action",
            "reward": "reward",
            "next_state": {"state": "next_state"},
        }

    @property
    def start(self) -> Table:
        """A table of the equally likely states in which episodes begin."""
        return {"state": np.array([-1.0, 0.0, 1.0])}

    def sample(self, rows: int, *, seed: int = 0) -> Table:
        """Return independent rows of `state` (standard normal), `nudge`, `action`, `reward`, `next_state`."""
        rng = np.random.default_rng(seed)
        return self._step(rng, rng.standard_normal(whole("rows", rows)))

    def episodes(self, count: int, steps: int, *, seed: int = 0) -> Table:
        """Return `count` episodes of `steps` rows, with the further columns `episode` and `time`."""
        rng, count, steps = np.random.default_rng(seed), whole("count", count), whole("steps", steps)
        blocks = [self._step(rng, rng.choice(self.start["state"], count))]
        while len(blocks) < steps:
            blocks.append(self._step(rng, blocks[-1]["next_state"]))
        episode, time = np.divmod(np.arange(count * steps), steps)
        logs = {name: np.column_stack([block[name] for block in blocks]).ravel() for name in blocks[0]}
        return {"episode": episode, "time": time} | logs

    def value(self, policy: Any, *, discount: float, start: Any = None, horizon: int | None = None) -> float:
        """Return the exact expected sum of discounted rewards under a linear policy.

        Args:
            policy: A constant action, a linear function such as `lambda rows: 1 - rows["state"] / 2`,
                or `iv.by_step` of those.
            discount: From 0 to 1.
            start: A table with a `state` column, or a number. By default, the world's `start`.
            horizon: The number of steps. By default there is no limit.
        """
        discount = float(within("discount", discount, 0, 1))
        moments = _moments(self.start if start is None else start)
        horizon = None if horizon is None else whole("horizon", horizon)
        if isinstance(policy, ByStep):
            if horizon != len(policy._steps):
                raise InputError(f"The policy has {len(policy._steps)} steps, but horizon={horizon}.")
            steps = [_moment_model(step) for step in policy._steps]
        else:
            steps = [_moment_model(policy)] * (horizon or 1)
        if horizon is None:
            reward, motion = steps[0]
            if discount * np.abs(np.diag(motion)).max() >= 1:
                raise InputError(
                    "This policy's rewards have no finite sum. Lower the discount, or set a horizon."
                )
            return float(reward @ np.linalg.solve(np.eye(3) - discount * motion, moments))
        total = 0.0
        for reward, motion in steps:
            total += float(reward @ moments)
            moments = discount * motion @ moments
        return total

    def _step(self, rng: np.random.Generator, state: Floats) -> Table:
        nudge, hidden, noise, drift = rng.standard_normal((4, len(state)))
        nudge = self._strength * nudge
        action = nudge + hidden
        reward = R0 + R1 * action + R2 * state * action + R3 * action**2
        return {
            "state": state,
            "nudge": nudge,
            "action": action,
            "reward": reward + self._confounding * hidden + self._noise * noise,
            "next_state": C0 + C1 * state + C2 * action + STATE_NOISE * drift,
        }

    def __repr__(self) -> str:
        return "<ContinuousWorld: one state variable, one action variable>"


def _moments(start: Any) -> Floats:
    """Return the means of 1, s and s², which are all that a value depends on."""
    try:
        states = as_numbers(start if np.isscalar(start) else start["state"], "The states in start")
    except (TypeError, LookupError) as error:
        raise InputError("start must be a number, or a table with a 'state' column.") from error
    if not states.size or not np.isfinite(states).all():
        raise InputError("start must hold at least one state, and only finite ones.")
    return np.array([1, states.mean(), np.mean(states**2)])


def _moment_model(policy: Any) -> tuple[Floats, Floats]:
    """Return the mean reward and the next step's moments, as linear maps of this step's moments."""
    chosen = policy({"state": PROBES.copy()}) if callable(policy) else policy
    actions = within("The policy's action", chosen, shape=PROBES.shape if callable(policy) else ())
    actions = np.broadcast_to(actions, PROBES.shape)
    base, slope = np.polynomial.polynomial.polyfit(PROBES, actions, 1)
    if not np.allclose(actions, base + slope * PROBES, rtol=1e-9, atol=1e-9):
        raise InputError("The exact value is known only for policies that are linear in the state.")
    reward = [
        R0 + R1 * base + R3 * base**2,
        R1 * slope + R2 * base + 2 * R3 * base * slope,
        R2 * slope + R3 * slope**2,
    ]
    shift, gain = C0 + C2 * base, C1 + C2 * slope
    motion = [[1, 0, 0], [shift, gain, 0], [shift**2 + STATE_NOISE**2, 2 * shift * gain, gain**2]]
    return np.array(reward), np.array(motion)
