"""What all estimates share that are made of others: their errors and intervals come from their scores."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter, methodcaller
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...data.rows.outcomes import Mix
from ...data.rows.two_way import variances
from ...data.rows.weights import ratio
from ...data.tables.columns import Floats
from ...errors import InputError
from ...runtime.covariance import require_few_rows
from ..estimates import Estimates
from ..intervals import SamplingLaw
from ..model_estimates import SCORES_AT_ONCE

# Of rows × units, whose scores are held at once for a covariance: 2 GB.
MOST_SCORES = 2**28


@dataclass(frozen=True, eq=False)
class Derived(Estimates):
    """Of its `quantities`, only the kind of row and the setting apply. The terms are in its `parts`."""

    parts: tuple[Estimates, ...]

    @property
    def doubted(self) -> Sequence[tuple[str, Estimates]]:
        """The estimates whose warnings hold for it too, each with the words that introduce those."""
        return [("", part) for part in self.parts]

    @property
    @abstractmethod
    def inflation(self) -> Floats:
        """The scale of each row's interval over its standard error."""

    def mapped(self, change: Callable[[Estimates], Estimates]) -> Self:
        """Return the same rows, made of changed parts."""
        parts = tuple(map(change, self.parts))
        return replace(self, problem=parts[0].problem, parts=parts)

    @property
    def pieces(self) -> list[NDArray[np.intp]]:
        """The rows, in runs whose scores can be held at once."""
        rows = len(self.names)
        return np.array_split(
            np.arange(rows), min(rows * self.problem.engine.score_entries // SCORES_AT_ONCE + 1, rows)
        )

    @cached_property
    def _shape(self) -> Floats:
        """Each row's variance and score powers."""
        each = map(self.scores, self.pieces)
        return np.hstack([np.vstack([variances(x, self.ways), self.powers(x)]) for x in each])

    @property
    def std_error(self) -> Floats:
        return np.asarray(np.sqrt(self._shape[0]) + 0 * self.value)

    @property
    def law(self) -> SamplingLaw:
        scale = self.std_error * self.inflation
        return SamplingLaw.of(self.value, scale, self._shape[1:], self.units, self.one_event)

    @property
    def _scores(self) -> Floats:
        if (size := len(self.names) * self.problem.engine.score_entries) > MOST_SCORES:
            raise InputError(
                f"The covariance of these {len(self.names):,} rows would take {size:,} scores, and the limit "
                f"is {MOST_SCORES:,}. Evaluate fewer policies or subgroups at a time."
            )
        require_few_rows(len(self.names))
        return super()._scores

    @property
    def ways(self) -> TwoWay | None:
        return self.parts[0].ways

    @property
    def num_clusters(self) -> int | None:
        return min(filter(None, (part.num_clusters for part in self.parts)), default=None)

    @property
    def logged(self) -> tuple[int, int | None]:
        return self.parts[0].logged

    def powers(self, scores: Floats) -> Floats:
        return self.parts[0].powers(scores)

    @property
    def gross(self) -> Estimates:
        return self.mapped(attrgetter("gross")) if self.problem.cost else self

    def earning(self, outcome: Mix) -> Estimates:
        return self.mapped(methodcaller("earning", outcome))

    @cached_property
    def beside(self) -> tuple[str, Estimates] | None:  # type: ignore[override]
        others = {part: part.beside for part in self.parts}
        if len(headings := {other and other[0] for other in others.values()}) > 1 or None in headings:
            return None
        return str(headings.pop()), self.mapped(lambda part: others[part][1])  # type: ignore[index]

    @property
    def facts(self) -> dict[str, object]:
        return self.parts[0].facts

    @property
    def refitted(self) -> bool:
        return all(part.refitted for part in self.parts)


def inflation_of(estimates: Estimates) -> Floats:
    return np.asarray(np.fmax(ratio(estimates.law.scale, estimates.std_error), 1))
