"""Features that are the user's own JAX function."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from ...data.formulas.encoding import Encoding
from ...data.formulas.frames import Frames
from ...data.formulas.specification import Specification
from ...data.formulas.variables import MOST_COLUMNS, describe_row, stack, take
from ...data.matrices.layout import check_size
from ...data.policies.parametric import UsersFunction
from ...data.tables.columns import Floats
from ...errors import InputError
from ...runtime import programs

CHUNK_ROWS, WITNESSES = 4096, 8


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionDesign:
    """φ(s, a), always worked out one row at a time, so that it cannot depend on other rows.

    Attributes:
        batched: Whether the function wants a leading axis of rows.
        probes: A few logged rows, and the features that they had when the logs were fitted.
    """

    rule: UsersFunction
    batched: bool
    state: Encoding
    action: Encoding
    names: tuple[str, ...]
    probes: tuple[pd.DataFrame, Floats] | None = None

    @staticmethod
    def of(function: Callable[..., Any], specification: Specification, frames: Frames) -> "FunctionDesign":
        state, action = (
            Encoding.of(frames, others) for others in (specification.actions, specification.state)
        )
        rule = UsersFunction(function)
        few, errors = take(frames.logged.frame, np.arange(len(frames.logged.frame))[:WITNESSES]), []
        for batched in (False, True):
            design = FunctionDesign(rule=rule, batched=batched, state=state, action=action, names=())
            try:
                found = design._run(few)
            except Exception as error:  # The user's code may raise anything.
                errors.append(error)
                continue
            if found.ndim == 2 + batched and found.shape[1:-1] == (1,) * batched and found.size:
                if (width := found.shape[-1]) > MOST_COLUMNS:
                    raise InputError(f"it gives {width:,} features, and the limit is {MOST_COLUMNS:,}.")
                names = tuple(f"f{column}" for column in range(width))
                return replace(design, names=names, probes=(few, found.reshape(len(few), -1)))
        outcome = f"raised {errors[0]!r}" if len(errors) == 2 else "returned another shape"
        raise InputError(
            f"it {outcome}. It is called as features(state, action), with the state's {len(state.state)} "
            "columns in one JAX array, and must return a vector. A function of (n, k) states and (n,) "
            "actions that returns (n, d) will do too."
        ) from next(iter(errors), None)

    def matrix(self, frame: pd.DataFrame) -> Floats:
        assert self.probes is not None
        few, seen = self.probes
        check_size(len(frame) * len(self.names), "One matrix of rows by features")
        again, found = np.split(self._run(stack(few, frame)).reshape(-1, len(self.names)), [len(few)])
        if not (finite := np.isfinite(found).all(axis=1)).all():
            row = describe_row(frame, int(finite.argmin()), few.columns[:8])
            raise InputError(f"the features are missing or infinite at {row}.")
        if not np.allclose(again, seen, rtol=1e-5, atol=1e-6 * np.abs(seen).max()):
            raise InputError(
                "features= no longer gives the values that it gave when the logs were fitted. Something that "
                "it reads has changed, so fit again."
            )
        return found

    def _run(self, frame: pd.DataFrame) -> Floats:
        states, actions = self.state.array(frame), self.action.array(frame)
        actions, last = actions[:, 0] if actions.shape[1] == 1 else actions, len(frame) - 1
        chunks = (
            np.minimum(np.arange(CHUNK_ROWS) + first, last) for first in range(0, len(frame), CHUNK_ROWS)
        )
        options: dict[str, Any] = {"rule": self.rule, "batched": self.batched}
        found = [programs.run(_by_row, states[rows], actions[rows], **options) for rows in chunks]
        return np.concatenate(found)[: len(frame)].astype(np.float64)


def _by_row(states: Array, actions: Array, rule: UsersFunction, batched: bool) -> Array:
    states, actions = (rule.own(x[:, None] if batched else x) for x in (states, actions))
    return jax.vmap(lambda state, action: jnp.asarray(rule(state, action)))(states, actions)
