"""A number of steps that can change without compiling again."""

from typing import Any

import jax
from jax import Array

from ..numerics.records import record, static

# The lengths to which loops are padded. One step is a case apart, since it needs no transitions.
ROOMS = (1, 32, 128, 512, 1024)


@record
class Horizon:
    """The first `steps` rewards count. Loops have the length `room`, and idle in the steps beyond those."""

    steps: Any
    room: int = static()

    @staticmethod
    def exact(steps: int | None) -> "Horizon | None":
        return None if steps is None else Horizon(steps=steps, room=steps)

    @staticmethod
    def padded(steps: int) -> "Horizon":
        return Horizon(steps=steps, room=next((room for room in ROOMS if room >= steps), steps))


def single_step(horizon: Horizon | None) -> bool:
    return horizon is not None and horizon.room == 1


def policy_at(policy: Any, step: Array | int) -> Any:
    """Return what a policy, which may change by step, does at one step."""
    return jax.tree.map(lambda steps: steps[step], policy) if len(policy.shape) == 3 else policy
