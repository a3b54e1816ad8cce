"""Named estimates with their sampling distribution: what every further analysis starts from."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..core.statistics.assessment import Assessment
from ..core.statistics.concentration import Concentration, ConcentrationBounds
from ..core.summaries.summary import Summary
from ..core.summaries.two_way import TwoWay
from ..data.arguments import checked_level
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..errors import InputError, listing
from ..runtime import programs
from ..runtime.batched import assess_in_batches
from ..runtime.covariance import covariance, floored_covariance
from ..runtime.quantities import Quantities
from ..runtime.scores import Answers, Scored, are_few
from .problem import Names, Problem
from .residual_tests import ResidualTests, residual_tests
from .value_range import Range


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
    # The estimates that these are contrasts of, if they are.
    parent: "Estimates | None" = None

    @cached_property
    def scored(self) -> Scored | None:
        """The terms with their scores, unless they are too many to hold."""
        if self.parent and self.parent.scored:
            return self.parent.scored
        engine = self.problem.engine
        return Scored.of(engine, self.quantities) if are_few(engine, self.quantities) else None

    @cached_property
    def assessment(self) -> Assessment:
        """The core's assessment of each row, with NumPy leaves."""
        if self.scored is None:
            return assess_in_batches(self.problem.engine, self.quantities)
        return self.scored.assess(self.quantities)

    @cached_property
    def _answers(self) -> Answers | Assessment:
        """Of few terms, these need none of the statistics that checks read."""
        return self.assessment if self.scored is None else self.scored.answers(self.quantities)

    def contrast(self, names: Names, rows: Sequence[int], baseline: int) -> "Estimates":
        return Estimates(self.problem, names, self.quantities.contrast(rows, baseline), self)

    def suspects(self, rule: Callable[[ConcentrationBounds], Mask | Array]) -> Mask:
        """Return the identified rows with a value, less any that a rule on their bounds clears."""
        known = self.assessment.concentration
        return (
            self.identified
            & np.isfinite(self.value)
            & np.asarray(isinstance(known, Concentration) or rule(known))
        )

    def concentration(self, wanted: Mask) -> Concentration:
        """Return that of at least the wanted rows, one or more. The others may be NaN."""
        if isinstance(self.assessment.concentration, Concentration):
            return self.assessment.concentration
        known = self._concentrations
        if missing := [row for row in np.flatnonzero(wanted) if row not in known]:
            engine, doubted = self.problem.engine, self.quantities.select(missing)
            if are_few(engine, doubted):
                found = Scored.of(engine, doubted).assess(doubted).concentration
            else:
                found = assess_in_batches(engine, doubted, by_cell=True).concentration
            known |= {row: jax.tree.map(itemgetter(place), found) for place, row in enumerate(missing)}
        blank = jax.tree.map(lambda leaf: np.nan * leaf, next(iter(known.values())))
        rows = (known.get(row, blank) for row in range(len(self.names)))
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    @cached_property
    def _concentrations(self) -> dict[Any, Any]:
        return {}

    @property
    def value(self) -> NDArray[np.float64]:
        return np.asarray(self._answers.value)

    @property
    def std_error(self) -> NDArray[np.float64]:
        return np.asarray(self._answers.std_error)

    @property
    def identified(self) -> Mask:
        """The rows that the logs determine without a ridge."""
        return np.asarray(self._answers.identified)

    @property
    def instrumented(self) -> bool:
        return self.problem.instrumented

    @cached_property
    def findings(self) -> dict[str, Any]:
        """What each check has found, by its name."""
        return {}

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

    @property
    def residual_tests(self) -> ResidualTests:
        """Those of the problem, under a policy that need not end."""
        discount, known = min(self.quantities.stand_in_discount, 0.99), self.problem.gross.residual_tests
        if discount not in known:
            known[discount] = residual_tests(self.problem.gross, discount)
        return known[discount]

    def owners(self, rows: Mask) -> NDArray[np.intp]:
        """Return the indices of the policies behind some rows."""
        return np.flatnonzero(np.bincount(self.quantities.owner[self.quantities.terms[rows]].ravel()))

    def worst_over_policies(self, statistic: Callable[..., Any], **static: Any) -> Floats:
        """Apply a core function of (model, policy, discount) to each row. A contrast gets its larger."""
        engine, quantities = self.problem.engine, self.quantities

        def compute(owner: int) -> Any:
            return engine.judge(
                statistic, engine.model, quantities.policies[owner], quantities.discount, **static
            )

        return for_each_distinct(quantities.owner[quantities.terms], compute).max(axis=1) + 0 * self.value

    def named(self, rows: Mask) -> str:
        """Quote some rows' names for a message."""
        return listing(self.names[row] for row in np.flatnonzero(rows))

    @cached_property
    def covariance(self) -> NDArray[np.float64]:
        engine, missing = self.problem.engine, ~np.isfinite(self.value)
        if self.scored is None:
            matrix = covariance(engine, self.quantities)
        else:
            matrix = programs.on_host(Summary.products, engine.source.summary, self._scores)
            matrix = (matrix + matrix.T) / 2
        matrix[missing] = matrix[:, missing] = np.nan
        return matrix

    @cached_property
    def joint_covariance(self) -> NDArray[np.float64]:
        """That for statements on all rows at once. Two-way clusters have a floor in every direction."""
        engine = self.problem.engine
        if not self.problem.two_way:
            return self.covariance
        if self.scored is None:
            return floored_covariance(engine, self.quantities)
        return programs.on_host(TwoWay.floored_covariance, engine.source.summary.ways, self._scores)

    @property
    def _scores(self) -> Floats:
        """Those of a row with no value are zero."""
        assert self.scored is not None
        return np.where(np.isfinite(self.value)[:, None], self.scored.scores(self.quantities), 0)

    @cached_property
    def naive(self) -> "Estimates":
        problem, quantities, starts = self.problem, self.quantities, self.quantities.logged_starts
        if not problem.instrumented:
            return self
        if starts and problem.features.finite and not (problem.engine.num_clusters or problem.weighted):
            # Its cells are others, and its instrument holds the state, which leaves the start uncorrelated.
            quantities = replace(quantities, logged_starts=replace(starts, shared=0))
        return Estimates(problem.naive, self.names, quantities)

    @cached_property
    def gross(self) -> "Estimates":
        """The same rows before any cost."""
        return Estimates(self.problem.gross, self.names, self.quantities) if self.problem.cost else self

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


def for_each_distinct(indices: NDArray[np.intp], compute: Callable[[int], Any]) -> Floats:
    """Compute something for each distinct index, and lay the results out like the indices."""
    distinct, place = np.unique(indices, return_inverse=True)
    return np.array([compute(index) for index in distinct])[place.reshape(indices.shape)]


def spread_over(indices: NDArray[np.intp], most: int) -> NDArray[np.intp]:
    """Return at most so many of some indices, evenly spaced from the first to the last."""
    return indices[np.linspace(0, len(indices) - 1, min(most, len(indices))).round().astype(np.intp)]
