"""What parametric policies return in some states: a batch of policies and a chunk of rows at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from ...core.learning.normal import LEAST_NODES
from ...errors import InputError, listing
from ...runtime import programs
from ..arguments import PROBABILITY_TOLERANCE
from ..policies.parametric import Parametric, Rule
from ..tables.columns import Floats
from .encoding import Encoding
from .variables import describe_row

# Every call has this many rows, so that one program serves any states.
CHUNK_ROWS = 2048
MOST_POLICIES, MOST_PARAMETERS, BATCH_ENTRIES = 16, 2**18, 2**21
# One for each of the engine's threads, and one for a contrast's baseline.
CACHED_BATCHES = 5
KEPT_ENTRIES = 2**23


def _each(arrays: Any, states: Array, *, rule: Rule) -> Array:
    return jax.vmap(rule, (0, None), axis_size=len(arrays[0]) if arrays else 1)(arrays, states)


@contextmanager
def _calling(encoding: Encoding) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"apply raised {error!r}. It is traced by JAX as apply(params, states), with the parameters of "
            f"one policy and an (n, {len(encoding.state)}) array of the columns "
            f"{listing(encoding.state, 20) or '(none)'}. Write it with jax.numpy."
        ) from error


def raw_outputs(policy: Parametric, encoding: Encoding, states: Floats) -> Any:
    """Return what one policy gives for up to a chunk of encoded states, whether or not that is valid."""
    arrays = programs.to_device([array[None] for array in policy._arrays])
    chunk = states[np.minimum(np.arange(CHUNK_ROWS), len(states) - 1)]
    return _on_chunk(policy._rule, encoding, arrays, chunk)[0, : len(states)]


def _on_chunk(rule: Rule, encoding: Encoding, arrays: Any, states: Floats) -> Any:
    with _calling(encoding):
        output = programs.run(_each, arrays, states, rule=rule)
    encoding.require_shape(output.shape[1:], CHUNK_ROWS)
    return output


@dataclass(frozen=True, eq=False)
class Outputs:
    """The outputs of a stack, or of one policy. Those of a large stack are computed again when asked for.

    Attributes:
        most_rows: The most states that the policy is asked about in this job, which sets the batch size.
        totals: A checksum of each batch that has been checked.
    """

    policy: Parametric
    encoding: Encoding
    states: pd.DataFrame
    most_rows: int
    totals: dict[int, float] = field(default_factory=dict)

    def __getitem__(self, row: int) -> Any:
        """Return one policy's (n, A) probabilities or (n,) actions."""
        return self._batch(row // self._size)[row % self._size]

    @property
    def large(self) -> bool:
        return self._count > 1 and self._count * len(self.states) * self._width > KEPT_ENTRIES

    @property
    def _count(self) -> int:
        return self.policy._count or 1

    @property
    def _width(self) -> int:
        return 2 * LEAST_NODES if self.encoding.gaussian else max(len(self.encoding.levels), 1)

    @cached_property
    def _size(self) -> int:
        # The number of parameters stands for the unknown size of the function's own arrays.
        parameters = sum(array.size for array in self.policy._arrays) // self._count + 1
        fitting = min(BATCH_ENTRIES // (self.most_rows * self._width), MOST_PARAMETERS // parameters)
        return max(min(self._count, MOST_POLICIES, fitting), 1)

    @cached_property
    def _array(self) -> Floats:
        return self.encoding.array(self.states)

    @cached_property
    def _batch(self) -> Callable[[int], Any]:
        return lru_cache(CACHED_BATCHES)(self._compute)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_batch", "_array")}

    def _compute(self, batch: int) -> Any:
        policy, states = self.policy, self._array
        rows = np.minimum(batch * self._size + np.arange(self._size), self._count - 1)
        arrays = programs.to_device([x[None] if policy._count is None else x[rows] for x in policy._arrays])

        def at(places: Any) -> Any:
            return _on_chunk(policy._rule, self.encoding, arrays, states[places])

        places = np.minimum(np.arange(len(states) + -len(states) % CHUNK_ROWS), len(states) - 1)
        output = np.concatenate([at(chunk) for chunk in places.reshape(-1, CHUNK_ROWS)], axis=1)
        output = output[:, : len(states)]
        total = float(np.square(output, dtype=float).sum())
        if batch not in self.totals:
            self._require_valid(output, rows)
            self._require_state_by_state(output, at)
            self.totals[batch] = total
        elif not np.isclose(total, self.totals[batch], 1e-6, 0):
            raise InputError(
                "apply no longer returns what it did when these policies were evaluated. Something that it "
                "reads has changed, so evaluate them again."
            )
        return output

    def _require_valid(self, output: Any, rows: Any) -> None:
        def refuse(wrong: Any, cure: str) -> None:
            if wrong.any():
                policy, state = np.argwhere(wrong)[0][:2]
                which = "" if self.policy._count is None else f" for row {rows[policy]} of the stack"
                raise InputError(
                    f"apply returns {np.array2string(output[policy, state], precision=4)}{which} at "
                    f"{describe_row(self.states, state)}. {cure}"
                )

        refuse(
            ~np.isfinite(output) | np.iscomplexobj(output),
            "It must be real and finite: check the parameters, and any logarithm or division.",
        )
        if self.encoding.gaussian:
            refuse(output[..., 1] < 0, "A standard deviation is not negative. If it is a logarithm, add exp.")
        elif output.ndim == 3:
            cure = "Probabilities are from 0 to 1 and sum to one. If those are logits, add jax.nn.softmax."
            refuse(output < -PROBABILITY_TOLERANCE, cure)
            refuse(np.abs(output @ np.ones(output.shape[2]) - 1) > PROBABILITY_TOLERANCE, cure)

    def _require_state_by_state(self, output: Any, at: Callable[[Any], Any]) -> None:
        """Ask again about copies of a state: the last one, and those with the extreme answers."""
        by_state = output.reshape(*output.shape[:2], -1)[..., 0].sum(axis=0)
        slack = 1e-5 * np.abs(output, dtype=float).max(axis=1, keepdims=True) + 1e-7 * (output.ndim == 3)
        for row in {int(by_state.argmin()), int(by_state.argmax()), len(by_state) - 1}:
            again = at(np.full(CHUNK_ROWS, row)).astype(float)
            if not (np.abs(again - output[:, row : row + 1]) <= slack).all():
                raise InputError(
                    f"apply answers differently when asked again about {describe_row(self.states, row)}, so "
                    "it is random or looks at other rows, as a mean, batch normalisation or a softmax over "
                    "axis 0 does. A policy may depend on its own state only. Put statistics in params."
                )
