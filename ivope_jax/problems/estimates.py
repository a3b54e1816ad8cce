"""Named estimates with their sampling distribution: what every further analysis starts from."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.summaries.two_way import TwoWay
from ..data.arguments import checked_level
from ..data.rows.outcomes import Mix
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..errors import InputError, listing
from ..runtime import programs
from ..runtime.covariance import require_few_rows
from ..runtime.quantities import Quantities
from .intervals import SamplingLaw
from .problem import Names, Problem
from .rare_events import event_size, lost_to_an_ending, relative_weight
from .value_range import Range


def upper_quantile(tail: float, degrees_of_freedom: int | None) -> float:
    """Return the point that t, or with None the normal law, exceeds with this chance."""
    from scipy.special import ndtri, stdtrit

    return -float(ndtri(tail) if degrees_of_freedom is None else stdtrit(degrees_of_freedom, tail))


@dataclass(frozen=True, eq=False)
class Estimates(ABC):
    """The rows of an evaluation. Those without an answer are NaN throughout."""

    problem: Problem
    names: Names
    quantities: Quantities

    @property
    @abstractmethod
    def value(self) -> Floats: ...

    @property
    @abstractmethod
    def std_error(self) -> Floats: ...

    @property
    @abstractmethod
    def law(self) -> SamplingLaw: ...

    @property
    @abstractmethod
    def one_event(self) -> Floats:
        """As in `SamplingLaw`."""

    @property
    @abstractmethod
    def identified(self) -> Mask:
        """The rows that the logs determine without a ridge."""

    @property
    def _scores(self) -> Floats:
        return self.scores(np.arange(len(self.names)))

    @cached_property
    def covariance(self) -> Floats:
        require_few_rows(len(self.names))
        scores, ways = self._scores, self.ways
        matrix = scores @ scores.T if ways is None else programs.on_host(TwoWay.covariance, ways, scores)
        return np.asarray((matrix + matrix.T) / 2 + 0 * np.add.outer(self.std_error, self.std_error))

    @cached_property
    def joint_covariance(self) -> Floats:
        """That for statements on all rows at once. Two-way clusters have a floor in every direction."""
        if self.ways is None:
            return self.covariance
        return np.asarray(programs.on_host(TwoWay.floored_covariance, self.ways, self._scores))

    @property
    @abstractmethod
    def num_clusters(self) -> int | None:
        """None for independent rows. Of two ways, the number in that which has fewer."""

    @property
    @abstractmethod
    def gross(self) -> "Estimates":
        """The same rows before any cost."""

    @property
    @abstractmethod
    def beside(self) -> "tuple[str, Estimates] | None":
        """Other estimates of the same rows, which reports show under this heading."""

    @property
    @abstractmethod
    def facts(self) -> dict[str, object]:
        """Lines for reports, on how they were estimated."""

    @property
    @abstractmethod
    def refitted(self) -> bool:
        """Whether bootstrap replicates are fitted again, or else perturb the scores."""

    @property
    @abstractmethod
    def units(self) -> Floats | float:
        """The clusters, or else independent rows, that each row rests on."""

    @property
    @abstractmethod
    def ways(self) -> TwoWay | None:
        """Those of two-way clusters, whose crossing the `scores` are of."""

    @abstractmethod
    def scores(self, rows: NDArray[np.intp]) -> Floats:
        """Return each of some rows' derivative in the weight of each unit. It is zero if it has no value."""

    @abstractmethod
    def powers(self, scores: Floats) -> Floats:
        """Return the `score_powers` of any sums of its scores."""

    @abstractmethod
    def contrast(self, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> "Estimates": ...

    @abstractmethod
    def earning(self, outcome: Mix) -> "Estimates":
        """Return the same rows of another outcome, before any cost. Learned features do not carry over."""

    @abstractmethod
    def draws(self, replicates: int, seed: int) -> Floats:
        """Return the (replicates, P) bootstrap draws."""

    @abstractmethod
    def bias_per_delta(self) -> Floats:
        """Return each row's largest bias if each level of the instrument may shift the mean reward by one."""

    @abstractmethod
    def explain(self, row: int) -> str:
        """Say why a policy has no value, and what to do about it."""

    @property
    def two_way(self) -> bool:
        return self.ways is not None

    @property
    def is_round_off(self) -> Mask:
        """The rows that are exactly zero but for that, as the messages are of a policy that sends none."""
        return np.abs(self.value) + self.std_error <= 1e-12 * np.abs(self.problem.facts.reward_range).max()

    @property
    def logged(self) -> tuple[int, int | None]:
        """The rows and the clusters of all the logs, whatever part of them the start stands for."""
        return self.problem.num_rows, self.problem.engine.num_clusters

    def source(self, row: int) -> "tuple[Solved, int] | None":
        """Return the estimates that worked a row out, and its place among them, unless it combines rows."""
        return None

    def expand(self, name: Hashable) -> list[Hashable]:
        """Return the names of the rows that a name stands for."""
        return [name]

    @property
    def instrumented(self) -> bool:
        return self.problem.instrumented

    @cached_property
    def findings(self) -> dict[str, Any]:
        """What each check has found, by its name."""
        return {}

    def named(self, rows: Mask) -> str:
        """Quote some rows' names for a message."""
        return listing(self.names[row] for row in np.flatnonzero(rows))

    @property
    def degrees_of_freedom(self) -> int | None:
        """Those of even clusters with normal noise; None for independent rows."""
        return None if self.num_clusters is None else self.num_clusters - 1

    def quantile(self, level: float) -> float:
        """Return the multiple of a standard error that would then give a two-sided interval."""
        return upper_quantile((1 - checked_level(level)) / 2, self.degrees_of_freedom)

    def interval(self, level: float) -> Floats:
        """Return each row's (low, high)."""
        return self.law.interval((1 - checked_level(level)) / 2)

    @cached_property
    def _rows(self) -> dict[Hashable, int]:
        return {name: row for row, name in enumerate(self.names)}

    def row(self, name: Any) -> int:
        try:
            return self._rows[name]
        except (KeyError, TypeError):
            raise InputError(f"No row is named {name!r}. The names are {listing(self.names)}.") from None


@dataclass(frozen=True, eq=False)
class Solved(Estimates):
    """Estimates that one estimator gives for the terms of their `quantities`, from one start."""

    @property
    @abstractmethod
    def by_model(self) -> "Solved | None":
        """The part of the rows that comes from the fitted model, if any does."""

    @abstractmethod
    def largest_weight(self) -> Floats:
        """Return how far one logged reward can move each row, for each unit. It may be zero if negligible."""

    @cached_property
    def one_event(self) -> Floats:  # type: ignore[override]
        moves, sides = np.zeros((len(self.names), 2)), np.array([-1, 1])
        if size := event_size(self.problem):
            moves += size * relative_weight(self.problem) * self.largest_weight()[:, None]
            if (allowed := self.allowed_range) and allowed[0] < allowed[1]:
                moves = np.clip((allowed - self.value[:, None]) * sides, 0, moves)
        if self.by_model and (share := lost_to_an_ending(self.problem, self.quantities)):
            moves = np.maximum(moves, -share * self.by_model.value[:, None] * sides)
        return np.abs(moves)

    @cached_property
    def allowed_range(self) -> Range | None:
        """The range that every row must lie in, or None if the rows are not values."""
        problem, quantities = self.problem, self.quantities
        if not problem.features.tabular and "coefficient" in (quantities.kind, quantities.term_kind):
            return None
        low, high = problem.facts.reward_range
        if quantities.looks_ahead:
            low, high = problem.step_rewards.total(quantities.discount, quantities.horizon)
        width = (high - low) * quantities.terms.shape[1] / 2
        return (-width, width) if quantities.kind == "contrast" else (low, high)

    @abstractmethod
    def selected(self, names: Names) -> Self:
        """Return its first rows, under these names."""

    @abstractmethod
    def earning(self, outcome: Mix) -> Self: ...

    def source(self, row: int) -> tuple[Self, int]:
        return self, row


def spread_over(indices: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """Return at most so many of some indices, evenly spaced from the first to the last."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(np.intp)]
