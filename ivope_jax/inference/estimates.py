"""Named estimates with their sampling distribution: what every further analysis starts from."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.assessment import Assessment
from ..errors import InputError, listing
from .arguments import checked_level
from .covariances import covariance
from .problem import Names, Problem
from .quantities import Quantities


def upper_quantile(tail: float, degrees_of_freedom: int | None) -> float:
    """Return the point that t, or with None the normal law, exceeds with this chance."""
    from scipy.special import ndtri, stdtrit

    return -float(ndtri(tail) if degrees_of_freedom is None else stdtrit(degrees_of_freedom, tail))


@dataclass(frozen=True, eq=False)
class Estimates:
    """The rows of an evaluation. Those without an answer are NaN throughout."""

    problem: Problem
    names: Names
    quantities: Quantities

    @cached_property
    def assessment(self) -> Assessment:
        """The core's assessment of each row, with NumPy leaves."""
        return self.problem.engine.assess(self.quantities)

    @property
    def value(self) -> NDArray[np.float64]:
        return np.asarray(self.assessment.value)

    @property
    def std_error(self) -> NDArray[np.float64]:
        return np.asarray(self.assessment.std_error)

    @cached_property
    def covariance(self) -> NDArray[np.float64]:
        missing = 0 * self.value
        return covariance(self.problem.engine, self.quantities) + missing + missing[:, None]

    @cached_property
    def naive(self) -> "Estimates":
        return (
            Estimates(self.problem.naive, self.names, self.quantities) if self.problem.instrumented else self
        )

    @property
    def degrees_of_freedom(self) -> int | None:
        """Those of the t distribution that intervals use; None for the normal."""
        clusters = self.problem.engine.num_clusters
        return None if clusters is None else clusters - 1

    def quantile(self, level: float) -> float:
        """Return the multiple of a standard error that gives a two-sided interval."""
        return upper_quantile((1 - checked_level(level)) / 2, self.degrees_of_freedom)

    def interval(self, multiple: float) -> NDArray[np.float64]:
        return self.value[:, None] + multiple * self.std_error[:, None] * np.array([-1.0, 1.0])

    @cached_property
    def _rows(self) -> dict[Hashable, int]:
        return {name: row for row, name in enumerate(self.names)}

    def row(self, name: Any) -> int:
        try:
            return self._rows[name]
        except (KeyError, TypeError):
            raise InputError(f"No row is named {name!r}. The names are {listing(self.names)}.") from None
