"""Estimates that come from solving the fitted model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..core.statistics.assessment import Assessment
from ..core.statistics.concentration import BOUNDS_MARGIN, Concentration, ConcentrationBounds
from ..core.summaries.summary import Summary
from ..core.summaries.two_way import TwoWay
from ..core.uncertainty.influence import bias_per_delta, largest_weight
from ..data.rows.outcomes import Mix
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..runtime import programs
from ..runtime.batched import assess_in_batches, scores_in_batches
from ..runtime.covariance import covariance, floored_covariance
from ..runtime.replicates import draw_replicates
from ..runtime.scores import Answers, Scored, are_few, read_influences
from . import score_powers
from .cures import end_the_process, explain_unusable, uses_no_row
from .estimates import Estimates, Solved
from .intervals import SamplingLaw
from .problem import Names
from .residual_tests import ResidualTests, residual_tests

# No interval is widened by more than this share of hidden variance would ask.
HIDDEN_CAP = 0.9
# A unit's largest share of the variance bounds the skewness. Below this, no interval would move by over 1%.
NEGLIGIBLE_SHARE = 1e-3
SCORES_AT_ONCE = 2**23


@dataclass(frozen=True, eq=False)
class ModelEstimates(Solved):
    """Each row is a sum of terms cᵀθ̂.

    Attributes:
        held: The terms with their scores, if those have been found already.
        markov_since: With `iv.randomized`, why these are not observed returns, if they might have been.
    """

    held: Scored | None = None
    markov_since: str | None = None

    @cached_property
    def scored(self) -> Scored | None:
        """The terms with their scores, unless they are too many to hold."""
        if self.held:
            return self.held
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

    def contrast(self, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> "ModelEstimates":
        held = vars(self).get("scored", self.held)
        return replace(self, names=names, quantities=self.quantities.contrast(rows, baselines), held=held)

    def selected(self, names: Names) -> "ModelEstimates":
        held = vars(self).get("scored", self.held)
        return replace(self, names=names, quantities=self.quantities.select(slice(len(names))), held=held)

    def earning(self, outcome: Mix) -> "ModelEstimates":
        return replace(self, problem=self.problem.earning(outcome), held=None)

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
        return np.asarray(self._answers.identified)

    @cached_property
    def law(self) -> SamplingLaw:  # type: ignore[override]
        # Intervals allow already for what two coefficients hide.
        hidden = np.clip(self.hidden_share - 2 / self.units, 0, HIDDEN_CAP)
        scale = self.std_error / np.sqrt(1 - hidden)
        return SamplingLaw.of(self.value, scale, self._score_powers(), self.units, self.one_event)

    @property
    def units(self) -> float:
        return self.num_clusters or self.problem.num_rows

    def scores(self, rows: NDArray[np.intp]) -> Floats:
        chosen = self.quantities.select(rows)
        found = self.scored.scores(chosen) if self.scored else scores_in_batches(self.problem.engine, chosen)
        return np.where(np.isfinite(self.value)[rows, None], found, 0)

    def powers(self, scores: Floats) -> Floats:
        return score_powers.of_fit(self.problem, scores)

    @property
    def hidden_share(self) -> Floats:
        """The share of the variance that neither the residuals nor the start's scores show."""
        effects, quantities = self.problem.feature_map.fixed_effects, self.quantities
        shown = effects and effects.in_clusters and quantities.logged_starts and quantities.kind == "policy"
        return np.asarray(self.assessment.mean_leverage) * (not shown)

    @cached_property
    def _uneven_rows(self) -> NDArray[np.intp]:
        """Those in which one cluster, or one row's reward, may have enough of the variance to matter."""
        known, furthest = self.assessment.concentration, self.problem.reward_shape.furthest
        cleared = (np.asarray(known.largest_share) < NEGLIGIBLE_SHARE) & (
            BOUNDS_MARGIN * furthest**2 < NEGLIGIBLE_SHARE * np.asarray(known.residual_squares)
        )
        return np.flatnonzero(~cleared & np.isfinite(self.value))

    def _score_powers(self) -> Floats:
        """Of many terms, they are left at zero where they cannot matter."""
        if self.scored is not None:
            return self.powers(self._scores)
        rows, powers = self._uneven_rows, np.zeros((2, len(self.names)))
        length = max(SCORES_AT_ONCE // self.problem.engine.score_entries, 1)
        for some in (rows[first : first + length] for first in range(0, len(rows), length)):
            powers[:, some] = self.powers(self.scores(some))
        return powers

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
        engine = self.problem.engine
        if not self.problem.two_way:
            return self.covariance
        if self.scored is None:
            return floored_covariance(engine, self.quantities)
        return programs.on_host(TwoWay.floored_covariance, engine.source.summary.ways, self._scores)

    @cached_property
    def naive(self) -> "ModelEstimates":
        problem, quantities, starts = self.problem, self.quantities, self.quantities.logged_starts
        if not problem.instrumented:
            return self
        if starts and problem.features.finite and not (problem.engine.num_clusters or problem.weighted):
            # Its cells are others, and its instrument holds the state, which leaves the start uncorrelated.
            quantities = replace(quantities, logged_starts=replace(starts, shared=0))
        return ModelEstimates(problem.naive, self.names, quantities)

    @cached_property
    def gross(self) -> "ModelEstimates":
        return ModelEstimates(self.problem.gross, self.names, self.quantities) if self.problem.cost else self

    @property
    def num_clusters(self) -> int | None:
        return self.problem.engine.num_clusters

    @property
    def ways(self) -> TwoWay | None:
        return self.problem.engine.source.summary.ways

    @property
    def by_model(self) -> "ModelEstimates":
        return self

    @property
    def beside(self) -> tuple[str, Estimates] | None:
        """An action that was itself randomised has no confounding to show."""
        history = self.problem.history
        randomised = history is not None and history.nudge_is_action
        return ("no instrument", self.naive) if self.instrumented and not randomised else None

    @property
    def facts(self) -> dict[str, object]:
        problem, facts = self.problem, self.problem.description
        if problem.nudges and self.instrumented:
            since = f", since {self.markov_since}" if self.markov_since else ""
            facts["Estimator"] = f"the Markov model, {facts['Estimator']}{since}"
            later = ", and the state carries all of an action's later effects" * self.quantities.looks_ahead
            facts["Assumes"] = f"the nudge was randomised as stated, people in a state respond alike{later}"
        return facts | problem.feature_map.learned_features

    @property
    def refitted(self) -> bool:
        return self.problem.engine.refits(self.quantities)

    def draws(self, replicates: int, seed: int) -> Floats:
        return draw_replicates(self.problem.engine, self.quantities, self.value, replicates, seed)

    def bias_per_delta(self) -> Floats:
        return read_influences(self.problem.engine, self.quantities, bias_per_delta) + 0 * self.value

    def largest_weight(self) -> Floats:
        found, rows = np.zeros(len(self.names)), self._uneven_rows
        if len(rows):
            found[rows] = read_influences(self.problem.engine, self.quantities.select(rows), largest_weight)
        return found

    def explain(self, row: int) -> str:
        problem, quantities, name = self.problem, self.quantities, self.names[row]
        if uses_no_row(problem):
            return f"No policy's value is identified. {explain_unusable(problem)}"
        if quantities.looks_ahead and not self.assessment.ends[row] and problem.features.covering:
            return (
                f"Under policy {name!r} the fitted process does not contract, so its value could be "
                "anything. Lower the discount, keep the policy nearer the logged states, or log more rows. "
                "If it was one of many, evaluate it by itself, so that the features are chosen for it."
            )
        if quantities.looks_ahead and not self.assessment.ends[row]:
            return (
                f"Under policy {name!r} the fitted process never ends, so its rewards have no finite sum at "
                f"discount={quantities.discount:g}. {end_the_process(problem)}"
            )
        cause = f"{problem.explain(quantities, row)} {explain_unusable(problem)}".rstrip()
        since = f" The Markov model was needed, since {self.markov_since}." * bool(self.markov_since)
        return f"The value of policy {name!r} is not identified: {cause}{since}"


def for_each_distinct(indices: NDArray[np.intp], compute: Callable[[int], Any]) -> Floats:
    """Compute something for each distinct index, and lay the results out like the indices."""
    distinct, place = np.unique(indices, return_inverse=True)
    return np.array([compute(index) for index in distinct])[place.reshape(indices.shape)]
