"""The actions among which a parametric policy is learned."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jax.tree_util import Partial

from ...core.learning import rules
from ...data.formulas.encoding import Encoding
from ...data.formulas.frames import DistinctRows
from ...data.formulas.outputs import Outputs
from ...data.formulas.parametric_answers import ParametricAnswers
from ...data.policies.parametric import Parametric, is_float, parametric_of
from ...data.policies.probabilities import as_numbers
from ...data.tables.columns import Floats
from ...data.tables.labels import plain
from ...data.tables.tables import located
from ...errors import InputError
from ...problems.formula import FormulaMap

KNOTS = 17


@dataclass(frozen=True, eq=False)
class ActionSet:
    """K actions, on which a policy puts weights.

    Attributes:
        encoding: That which the policy keeps.
        knots: The actions as numbers, if the policy returns actions and not probabilities.
    """

    encoding: Encoding
    labels: tuple[Any, ...]
    knots: Floats | None

    @staticmethod
    def of(formula: FormulaMap, policy: Parametric, actions: Any, states: pd.DataFrame) -> "ActionSet":
        given = None if actions is None else _listed(actions)
        with located("policy="):
            encoding = ParametricAnswers(formula.frames, formula.rows.actions).encoding_of(policy)
            encoding = replace(encoding, levels=given or encoding.levels)
            output = Outputs(policy, encoding, states, len(states))[0]
        if output.ndim == 2 and not encoding.gaussian:
            return ActionSet(encoding, encoding.levels, None)
        logged = formula.frames.logged.frame[encoding.action[0]]
        if logged.dtype != float or output.dtype.kind != "f":
            raise InputError(
                "policy= returns one of a few actions, so it has no gradient to follow. Have it return "
                "(n, A) probabilities, as jax.nn.softmax gives."
            )
        low, high = encoding.bounds or _rounded_range(formula.frames.logged, encoding.action[0])
        knots = np.unique([low, high] if given is None else as_numbers(given, "actions="))
        if len(knots) < 2 or not np.isfinite(knots).all():
            raise InputError("The policy's actions need a range. Give actions= two or more finite numbers.")
        knots = knots if len(knots) >= KNOTS else _filled(knots[0], knots[-1], logged.to_numpy())
        return ActionSet(replace(encoding, bounds=(knots[0], knots[-1])), tuple(knots.tolist()), knots)

    def outputs(self, policy: Parametric, states: pd.DataFrame) -> Partial:
        """Return a policy's outputs in some states, as a JAX function of its free parameters."""
        fixed = [None if is_float(array) else array for array in policy._arrays]
        return Partial(rules.outputs, Partial(policy._rule), fixed, self.encoding.array(states))

    def clipped(self, policy: Parametric, states: pd.DataFrame) -> float:
        """Return the share of the states in which a policy's action is at or beyond an end of the range."""
        if self.knots is None:
            return 0.0
        actions = rules.centres(Outputs(policy, self.encoding, states, len(states))[0])
        return float(np.mean((actions <= self.knots[0]) | (actions >= self.knots[-1])))


def _rounded_range(logged: DistinctRows, action: str) -> tuple[float, float]:
    """Return the logged range, rounded inwards so that a policy file gives away no row's action.

    Each end keeps two digits of its distance from the median. A round end that rows share, such as 0, stays.
    """
    values = logged.frame[action].to_numpy()
    middle = float(np.median(np.unique(values)))

    def inwards(end: float) -> float:
        if end == middle:
            return end
        digits, sign = 1 - math.floor(math.log10(abs(end - middle))), math.copysign(1, middle - end)
        near = round(end, digits)
        fits = logged.rows[values == end].sum() > 1 if near == end else sign * (near - end) > 0
        return near if fits else round(near + sign * 10.0**-digits, digits)

    return inwards(float(values.min())), inwards(float(values.max()))


def _filled(low: float, high: float, logged: Floats) -> Floats:
    """Return knots that follow the logged actions where those crowd, and leave no wide gap elsewhere."""
    inside = np.sort([low, high, *np.unique(logged[(low < logged) & (logged < high)])])
    share = (np.linspace(0, 1, len(inside)) + (inside - low) / (high - low)) / 2
    return np.asarray(np.interp(np.linspace(0, 1, KNOTS), share, inside))


def first_policy(policy: Any) -> Parametric:
    if (first := parametric_of(policy)) is None:
        raise InputError(
            f"policy= must come from iv.parametric(apply, params), not be a {type(policy).__name__}."
        )
    if first._count is not None:
        raise InputError(
            "policy= must be one policy, not a stack. Take the first with "
            "iv.parametric(stack.apply, jax.tree.map(lambda leaf: leaf[0], stack.params))."
        )
    return first


def _listed(actions: Any) -> tuple[Any, ...]:
    if isinstance(actions, str | Mapping | set | frozenset) or not isinstance(actions, Iterable):
        raise InputError(f"actions= must be a list of actions, not a {type(actions).__name__}.")
    listed = actions.tolist() if hasattr(actions, "tolist") else actions
    labels = tuple(plain(tuple(action) if isinstance(action, list) else action) for action in listed)
    if not labels or len(set(labels)) < len(labels):
        raise InputError("actions= must list one or more actions, each of them once.")
    return labels
