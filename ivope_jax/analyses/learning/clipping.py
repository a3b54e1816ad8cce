"""Bring back a rule whose actions are clipped nearly everywhere, and which therefore has no gradient."""

import jax
import numpy as np
import pandas as pd

from ...core.learning.rules import enter_range
from ...data.policies.parametric import Parametric
from ...runtime import programs
from .action_set import ActionSet

MOSTLY_CLIPPED, BISECTIONS = 0.95, 16


def moved_into_range(policy: Parametric, choices: ActionSet, states: pd.DataFrame) -> Parametric:
    assert choices.encoding.bounds is not None
    rule = choices.outputs(policy, states)
    entry = programs.run(enter_range, rule, *choices.encoding.bounds, policy._free)
    return policy._with(entry.params) if np.isfinite(entry.objective) else policy


def edge_of_range(
    inside: Parametric, outside: Parametric, choices: ActionSet, states: pd.DataFrame
) -> Parametric:
    """Return the last policy on the line between two that is not mostly clipped."""
    for _ in range(BISECTIONS):
        middle = inside._with(jax.tree.map(lambda a, b: (a + b) / 2, inside._free, outside._free))
        inside, outside = (
            (inside, middle) if choices.clipped(middle, states) > MOSTLY_CLIPPED else (middle, outside)
        )
    return inside
