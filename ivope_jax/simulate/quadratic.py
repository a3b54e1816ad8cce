"""The paper's Example 2.2: continuous states and actions, linear dynamics and a quadratic reward."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from ..core.numerics import lapack
from ..core.numerics.arithmetic import as_float
from ..core.numerics.backend import in_numpy, lax, xp
from ..data.arguments import Seed
from ..data.policies.policies import ByStep
from ..data.policies.probabilities import as_numbers
from ..errors import InputError
from .checks import checked_discount, checked_table, generator, whole, within
from .keys import Arrays, KeyGenerator
from .process import Floats, Generator, Table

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

    def sample(self, rows: int, *, seed: Seed = 0) -> Table:
        """Return independent rows of `state` (standard normal), `nudge`, `action`, `reward`, `next_state`."""
        rng = generator(seed)
        return self._step(rng, rng.standard_normal(whole("rows", rows)))

    def episodes(self, count: int, steps: int, *, seed: Seed = 0) -> Table:
        """Return `count` episodes of `steps` rows, with the further columns `episode` and `time`."""
        rng, count, steps = generator(seed), whole("count", count), whole("steps", steps)
        blocks = [self._step(rng, rng.choice(self.start["state"], count))]
        while len(blocks) < steps:
            blocks.append(self._step(rng, blocks[-1]["next_state"]))
        episode, time = np.divmod(np.arange(count * steps), steps)
        logs = {name: np.column_stack([block[name] for block in blocks]).ravel() for name in blocks[0]}
        return {"episode": episode, "time": time} | logs

    def draw(self, key: Array, count: int, steps: int | None = None) -> Arrays:
        """Draw the columns of `sample` in JAX: independent rows, or episodes of the shape (count, steps)."""
        rng, count = KeyGenerator(key), whole("count", count)
        if steps is None:
            return self._step(rng, rng.standard_normal(count))

        def advance(rng: KeyGenerator, _: Array, state: Array) -> tuple[Array, Arrays]:
            rows = self._step(rng, state)
            return rows["next_state"], rows

        first = jax.random.choice(rng.split(), as_float(self.start["state"]), (count,))
        return rng.roll_out(advance, first, whole("steps", steps))

    @jax.default_matmul_precision("highest")
    def exact_value(
        self,
        policy: ArrayLike,
        *,
        discount: ArrayLike,
        start: ArrayLike | None = None,
        horizon: int | None = None,
    ) -> Array:
        """Return `value` as a JAX function, to differentiate or `vmap`. An endless sum is NaN.

        The policy is the array (intercept, slope), or one such for each step of the horizon. A start is an
        array of equally likely states.
        """
        states = as_float(self.start["state"] if start is None else start)
        return _value(checked_table(policy, (2,), horizon), states, checked_discount(discount), horizon)

    @in_numpy()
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
        states = _states(self.start if start is None else start)
        horizon = None if horizon is None else whole("horizon", horizon)
        if isinstance(policy, ByStep) and horizon != len(policy._steps):
            raise InputError(f"The policy has {len(policy._steps)} steps, but horizon={horizon}.")
        lines = np.array(list(map(_line, policy._steps))) if isinstance(policy, ByStep) else _line(policy)
        if np.isnan(value := float(_value(lines, states, discount, horizon))):
            raise InputError(
                "This policy's rewards have no finite sum. Lower the discount, or set a horizon."
            )
        return value

    def _step(self, rng: Generator, state: Any) -> dict[str, Any]:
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


def _states(start: Any) -> Floats:
    try:
        states = as_numbers(start if np.isscalar(start) else start["state"], "The states in start")
    except (TypeError, LookupError) as error:
        raise InputError("start must be a number, or a table with a 'state' column.") from error
    if not states.size or not np.isfinite(states).all():
        raise InputError("start must hold at least one state, and only finite ones.")
    return states


def _line(policy: Any) -> Floats:
    """Return a policy's intercept and slope."""
    chosen = policy({"state": PROBES.copy()}) if callable(policy) else policy
    actions = within("The policy's action", chosen, shape=PROBES.shape if callable(policy) else ())
    actions = np.broadcast_to(actions, PROBES.shape)
    base, slope = np.polynomial.polynomial.polyfit(PROBES, actions, 1)
    if not np.allclose(actions, base + slope * PROBES, rtol=1e-9, atol=1e-9):
        raise InputError("The exact value is known only for policies that are linear in the state.")
    return np.array([base, slope])


def _value(lines: Any, states: Any, discount: Any, horizon: int | None) -> Any:
    """The means of 1, s and s² are all that it depends on."""
    moments = xp.array([1, states.mean(), (states**2).mean()])
    if horizon is None:
        reward, motion = _moment_model(lines)
        endless = discount * xp.abs(xp.diag(motion)).max() >= 1
        total = reward @ lapack.solve(xp.eye(3) - discount * motion, moments[:, None])[:, 0]
        return total * xp.where(endless, xp.nan, 1)

    def advance(moments: Any, line: Any) -> tuple[Any, Any]:
        reward, motion = _moment_model(line)
        return discount * motion @ moments, reward @ moments

    return lax.scan(advance, moments, xp.broadcast_to(lines, (horizon, 2)))[1].sum()


def _moment_model(line: Any) -> tuple[Any, Any]:
    """Return the mean reward and the next step's moments, as linear maps of this step's moments."""
    base, slope = line
    reward = [
        R0 + R1 * base + R3 * base**2,
        R1 * slope + R2 * base + 2 * R3 * base * slope,
        R2 * slope + R3 * slope**2,
    ]
    shift, gain = C0 + C2 * base, C1 + C2 * slope
    motion = [[1, 0, 0], [shift, gain, 0], [shift**2 + STATE_NOISE**2, 2 * shift * gain, gain**2]]
    return xp.array(reward), xp.array(motion)
