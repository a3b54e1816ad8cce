"""Differences and ratios of any two rows.

A lift a / b − 1 has the scores (gₐ − (a / b) g_b) / b. Its interval is Fieller's: the lifts r at which
a − (1 + r) b cannot be told from zero. That is unbounded if b itself cannot be.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from ...data.rows.two_way import variances
from ...data.rows.weights import ratio
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...errors import InputError
from ...runtime.quantities import Kind
from ..estimates import Estimates
from ..intervals import FiellerLaw
from ..problem import Names
from .derived import Derived, inflation_of


@dataclass(frozen=True, eq=False)
class Difference(Derived):
    """Each of `pairs` is a row of the one part, and its baseline."""

    kind: ClassVar[Kind] = "contrast"

    pairs: NDArray[np.intp]

    @classmethod
    def of(cls, base: Estimates, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> Estimates:
        quantities = replace(base.quantities, kind=cls.kind)
        return cls(base.problem, names, quantities, (base,), np.column_stack([rows, baselines]))

    @property
    def base(self) -> Estimates:
        return self.parts[0]

    def compare(self, row: Floats, baseline: Floats) -> Floats:
        return row - baseline

    @property
    def slopes(self) -> Floats:
        """The derivatives of each row in its pair."""
        return np.tile([1.0, -1.0], (len(self.names), 1))

    @cached_property
    def value(self) -> Floats:  # type: ignore[override]
        return self.compare(*self.base.value[self.pairs].T)

    @property
    def std_error(self) -> Floats:
        return np.asarray(super().std_error + 0 * self.base.std_error[self.pairs].sum(axis=1))

    def scores(self, rows: NDArray[np.intp]) -> Floats:
        return self._summed(self.slopes, rows)

    def _summed(self, slopes: Floats, rows: NDArray[np.intp]) -> Floats:
        slopes = np.where(np.isfinite(self.value[rows, None]), slopes[rows], 0)
        own, baseline = map(self.base.scores, self.pairs[rows].T)
        return np.asarray(slopes[:, :1] * own + slopes[:, 1:] * baseline)

    @property
    def inflation(self) -> Floats:
        return np.asarray(inflation_of(self.base)[self.pairs].max(axis=1))

    @property
    def units(self) -> Floats:
        return np.asarray(np.broadcast_to(self.base.units, len(self.base.names))[self.pairs].min(axis=1))

    @property
    def identified(self) -> Mask:
        return np.asarray(self.base.identified[self.pairs].all(axis=1))

    @cached_property
    def one_event(self) -> Floats:  # type: ignore[override]
        own, baseline = self.base.one_event[self.pairs.T]
        return np.asarray(np.maximum(own, baseline[:, ::-1]))

    def contrast(self, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> Estimates:
        return Difference.of(self, names, rows, baselines)

    def draws(self, replicates: int, seed: int) -> Floats:
        draws = self.base.draws(replicates, seed)
        return self.compare(*(draws[:, rows] for rows in self.pairs.T))

    def bias_per_delta(self) -> Floats:
        return np.asarray((np.abs(self.slopes) * self.base.bias_per_delta()[self.pairs]).sum(axis=1))

    def explain(self, row: int) -> str:
        return self.base.explain(int(self.pairs[row, np.isnan(self.base.value[self.pairs[row]]).argmax()]))


@dataclass(frozen=True, eq=False)
class Lift(Difference):
    kind: ClassVar[Kind] = "lift"

    def compare(self, row: Floats, baseline: Floats) -> Floats:
        return row / np.where(self.lacks_baseline | (baseline == 0), np.nan, baseline) - 1

    @property
    def lacks_baseline(self) -> Mask:
        return np.asarray((self.base.is_round_off | (self.base.value == 0))[self.pairs[:, 1]])

    @property
    def is_round_off(self) -> Mask:
        return np.abs(self.value) + self.std_error <= 1e-12

    @property
    def baseline(self) -> Floats:
        return self.base.value[self.pairs[:, 1]] + 0 * self.value

    @property
    def slopes(self) -> Floats:
        return np.column_stack([np.ones(len(self.names)), -1 - self.value]) / self.baseline[:, None]

    @cached_property
    def _difference(self) -> Estimates:
        return self.base.contrast(self.names, *self.pairs.T.tolist())

    @property
    def doubted(self) -> Sequence[tuple[str, Estimates]]:
        return ("", self.base), ("", self._difference)

    @cached_property
    def one_event(self) -> Floats:  # type: ignore[override]
        moves, baseline = self._difference.one_event, self.baseline[:, None]
        return np.asarray(np.where(baseline > 0, moves, moves[:, ::-1]) / np.abs(baseline))

    @cached_property
    def law(self) -> FiellerLaw:  # type: ignore[override]
        own, spread = self.std_error, self.base.std_error[self.pairs[:, 1]] / np.abs(self.baseline)
        of_sum = map(partial(self._summed, self.slopes + np.outer(1 / self.baseline, [0, 1])), self.pieces)
        both = np.concatenate([variances(scores, self.ways) for scores in of_sum])
        correlation = np.clip(ratio(both - own**2 - spread**2, 2 * own * spread), -1, 1)
        return FiellerLaw(**vars(super().law), spread=self.inflation * spread, correlation=correlation)

    def bias_per_delta(self) -> Floats:
        raise InputError(
            "A bias in its baseline could move a lift without limit. Ask this of the difference."
        )
