"""A confounded pendulum: continuous states, three torques, and values that no short formula gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..data.arguments import Seed, checked_count
from ..data.policies.logged import AsLogged
from ..data.policies.parametric import Parametric, parametric, unstacked
from ..data.policies.policies import ByStep
from ..data.policies.start import is_counted
from ..errors import InputError
from .checks import generator, whole, within
from .pendulum_grid import SPEED_NOISE, TICK, TOP_SPEED, PendulumGrid, Step, mean_reward, mean_speed, wrapped
from .process import Floats, Table

if TYPE_CHECKING:
    from ..data.formulas.choices import Chooser
    from ..data.formulas.frames import Frames

TORQUES = np.array([-2.0, 0.0, 2.0])
PERSISTENCE, HIDDEN_UNITS = 0.9, 16
GRID = PendulumGrid()


def pendulum(*, irrelevant: int = 0, confounding: float = 0.5, compliance: float = 0.5) -> "PendulumWorld":
    """Return a noisy pendulum that is to be kept upright, for `iv.fit_continuous`.

    The nudge and the torque are −2, 0 or 2. The logger follows a uniform nudge, or else draws a torque with
    odds exp(u·torque), where u is a hidden standard normal, new at each step:

        reward = −(angle² + 0.1 speed² + 0.001 torque²) / 4 + confounding·u
        next_speed = speed + 0.75 sin(angle) + 0.15 torque + a normal term with standard deviation 0.3
        next_angle = angle + 0.05 next_speed

    Speeds are clipped to ±8, and angles wrapped to ±π. Logs begin at a uniform angle and a speed in ±5.

    Args:
        irrelevant: The number of further state columns, `noise_0` and so on, on which nothing depends. Each
            is standard normal, with a correlation of 0.9 from step to step.
        confounding: The reward gains this times u.
        compliance: The chance that the nudge is followed.
    """
    return PendulumWorld(
        _irrelevant=checked_count("irrelevant", irrelevant, low=0),
        _confounding=float(within("confounding", confounding)),
        _compliance=float(within("compliance", compliance, 0, 1)),
    )


@dataclass(frozen=True, repr=False, kw_only=True)
class PendulumWorld:
    """A confounded process with a continuous angle and speed. Get one from `iv.simulate.pendulum`."""

    _irrelevant: int
    _confounding: float
    _compliance: float

    @property
    def columns(self) -> dict[str, Any]:
        """The options, as in `iv.fit_continuous(logs, **world.columns)`."""
        return {
            "state": self._state,
            "next_state": [f"next_{name}" for name in self._state],
            "action": "torque",
            "instrument": ["nudge", *self._state],
            "reward": "reward",
            "episode": "episode",
            "time": "time",
        }

    @property
    def start(self) -> Table:
        """A table of 500 equally likely states, spread evenly over all angles and the speeds in ±1."""
        place = np.arange(500) + 0.5
        # A golden-ratio lattice has no two states with the same angle or speed.
        angle, speed = 2 * np.pi * place / len(place) - np.pi, 2 * (place * (5**0.5 - 1) / 2 % 1) - 1
        noise = np.random.default_rng(0).standard_normal((self._irrelevant, len(place)))
        return dict(zip(self._state, [angle, speed, *noise], strict=True))

    def episodes(self, count: int, steps: int, *, seed: Seed = 0) -> Table:
        """Return `count` episodes of `steps` rows. Irrelevant columns leave the others as they are."""
        count, steps = whole("count", count), whole("steps", steps)
        rng, apart = generator(seed).spawn(2)
        states = np.empty((len(self._state), count, steps + 1))
        states[:2, :, 0] = rng.uniform(-np.pi, np.pi, count), rng.uniform(-5, 5, count)
        states[2:] = apart.standard_normal(states[2:].shape)
        nudge, hidden = rng.choice(TORQUES, (count, steps)), rng.standard_normal((count, steps))
        habit = TORQUES[(hidden[..., None] * TORQUES + rng.gumbel(size=(count, steps, 3))).argmax(axis=2)]
        torque = np.where(rng.random((count, steps)) < self._compliance, nudge, habit)
        for step in range(steps):
            now, after = states[..., step], states[..., step + 1]
            speed = mean_speed(now[0], now[1], torque[:, step]) + SPEED_NOISE * rng.standard_normal(count)
            after[1] = np.clip(speed, -TOP_SPEED, TOP_SPEED)
            after[0] = wrapped(now[0] + TICK * after[1])
            after[2:] = PERSISTENCE * now[2:] + np.sqrt(1 - PERSISTENCE**2) * after[2:]
        reward = mean_reward(states[0, :, :-1], states[1, :, :-1], torque) + self._confounding * hidden
        episode, time = np.divmod(np.arange(count * steps), steps)
        logs = {"episode": episode, "time": time} | dict(zip(self._state, states[..., :-1], strict=True))
        logs |= {"nudge": nudge, "torque": torque, "reward": reward}
        logs |= dict(zip(self.columns["next_state"], states[..., 1:], strict=True))
        return {name: column.flatten() for name, column in logs.items()}

    def networks(self, count: int, *, seed: Seed = 0) -> Parametric:
        """Return a stack of random policies, as `iv.parametric` does, with `.apply` and `.params`.

        Each has one tanh layer of 16 units on cos(angle), sin(angle) and speed / 4, and then a softmax. Its
        weights are standard normal and its biases zero. The first of them do not depend on `count`.
        """
        weights = generator(seed).standard_normal((whole("count", count), 2, 3, HIDDEN_UNITS))
        params = {
            "hidden": {"weights": weights[:, 0], "bias": np.zeros((len(weights), HIDDEN_UNITS))},
            "output": {"weights": weights[:, 1].swapaxes(1, 2), "bias": np.zeros((len(weights), 3))},
        }
        return parametric(_network, params, stacked=True)

    def value(self, policy: Any, *, discount: float, start: Any = None, horizon: int | None = None) -> Any:
        """Return the true expected sum of discounted rewards, by dynamic programming on a grid.

        At discount 0.9 the error is under 0.005 for smooth policies, and may reach 0.02 for one that jumps.

        Args:
            policy: Any that a formula fit takes, if it does not read the irrelevant columns. A stack of
                parametric policies gives an array.
            discount: From 0 to 1.
            start: A table of states. By default, the world's `start`.
            horizon: The number of steps. By default there is no limit.
        """
        from ..data.formulas.choices import Chooser

        discount = float(within("discount", discount, 0, 1))
        horizon = None if horizon is None else whole("horizon", horizon)
        if discount == 1 and horizon is None:
            raise InputError("The pendulum never stops, so set a horizon or a discount below 1.")
        chooser, first = Chooser(self._logs, ("torque",)), self._start_states(start)
        grid, probes = self._frame(*GRID.states), self._probes()

        def step(policy: Any, states: Any) -> Step:
            choices = self._choices(chooser, policy, states)
            return GRID.step(states["angle"].values, states["speed"].values, choices)

        def value_of(policy: Any) -> float:
            plan = policy.over(horizon, "The policy") if isinstance(policy, ByStep) else (policy,)
            distinct = {id(each): each for each in plan}
            for each in distinct.values() if self._irrelevant else ():
                _require_blind(step(each, probes))
            on_grid = {key: step(each, grid) for key, each in distinct.items()}
            if horizon is None:
                later = GRID.for_ever(on_grid[id(policy)], discount)
            else:
                later = GRID.over([on_grid[id(plan[t % len(plan)])] for t in range(1, horizon)], discount)
            return float(GRID.back_up(step(plan[0], first), later, discount).mean())

        rows = unstacked(policy)
        return value_of(policy) if rows is policy else np.array([value_of(row) for row in rows.values()])

    @property
    def _state(self) -> list[str]:
        return ["angle", "speed", *(f"noise_{column}" for column in range(self._irrelevant))]

    @cached_property
    def _logs(self) -> "Frames":
        """A few rows as a fit holds them, so that policies are read here just as they are there."""
        from ..data.formulas.reading import read_formula_logs
        from ..data.formulas.sources import open_logs
        from ..data.formulas.specification import Specification

        names, load = open_logs(self.episodes(1, 60) | {"torque": np.tile(TORQUES, 20)})
        formulas = {"features": " + ".join([*self._state, "torque"]), "instrument": "nudge"}
        roles: dict[str, Any] = {"action": "torque", "reward": "reward", "next_state": None}
        specification = Specification.of(names, {}, **formulas, **roles)
        return read_formula_logs(load(specification.columns), specification)

    def _frame(self, angle: Floats, speed: Floats, noise: Floats | None = None) -> Any:
        from ..data.formulas.variables import frame_of

        noise = np.zeros((self._irrelevant, len(angle))) if noise is None else noise
        return frame_of(dict(zip(self._state, [angle, speed, *noise], strict=True)), len(angle))

    def _start_states(self, start: Any) -> Any:
        from ..data.formulas.starts import start_states

        if start is not None and is_counted(start):
            raise InputError("The logged states depend on the logs. Give a table of them as start=.")
        given = start_states(self.start if start is None else start, self._logs, ("angle", "speed"), 1, False)
        return self._frame(
            wrapped(given.frame["angle"].values[given.kinds]), given.frame["speed"].values[given.kinds]
        )

    def _probes(self) -> Any:
        """Return some states twice: without noise, and with it."""
        rng = np.random.default_rng(0)
        angle, speed = np.tile(rng.uniform(-1, 1, (2, 1024)) * [[np.pi], [TOP_SPEED]], 2)
        return self._frame(angle, speed, rng.normal(0, 2, (self._irrelevant, 2048)) * np.repeat([0, 1], 1024))

    def _choices(self, chooser: "Chooser", policy: Any, states: Any) -> Sequence[tuple[Floats, Floats]]:
        if not isinstance(policy, AsLogged):
            return [(x.action["torque"], x.chance) for x in chooser.ask(policy, states, "The policy")]
        hidden, weights = np.polynomial.hermite_e.hermegauss(101)
        odds = np.exp(hidden[:, None] * TORQUES)
        habit = weights @ (odds / odds.sum(axis=1, keepdims=True)) / weights.sum()
        return [
            (choice.action["torque"], share * choice.chance)
            for torque, share in zip(
                TORQUES, self._compliance / 3 + (1 - self._compliance) * habit, strict=True
            )
            for choice in chooser.as_logged(policy, states.assign(torque=torque), "The policy")
        ]

    def __repr__(self) -> str:
        return f"<PendulumWorld: an angle, a speed and {self._irrelevant} irrelevant state columns>"


def _require_blind(probed: Step) -> None:
    ahead, half = probed[1], len(probed[0]) // 2
    if abs(ahead[:half] - ahead[half:]).max() > 1e-6:
        raise InputError(
            "The policy reads the noise columns, and the true value is known only for policies of the angle "
            "and the speed. Leave the others out, as in states[:, :2]."
        )


def _network(params: Any, states: Array) -> Array:
    angle, speed = states[:, 0], states[:, 1]
    hidden, output = params["hidden"], params["output"]
    inputs = jnp.stack([jnp.cos(angle), jnp.sin(angle), speed / 4], axis=1)
    units = jnp.tanh(inputs @ hidden["weights"] + hidden["bias"][None, :])
    return jax.nn.softmax(units @ output["weights"] + output["bias"][None, :])
