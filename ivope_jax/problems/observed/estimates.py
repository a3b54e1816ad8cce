"""Rows whose values are corrected observed returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import jax
import numpy as np
from jax import Array

from ...core.returns.experiment import Units
from ...core.statistics.concentration import TAIL
from ...core.summaries.two_way import TwoWay
from ...core.uncertainty.influence import Influence, scores
from ...data.rows.weights import ratio
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...runtime import programs
from ...runtime.progress import in_progress
from ...runtime.scores import Scored
from ..estimates import Estimates
from ..model_estimates import ModelEstimates
from ..problem import Names
from .corrections import Corrections, Linear, Study

# Bootstrap weights are drawn for so many replicates × units at a time.
DRAWN_AT_ONCE = 2**22


class Judged(NamedTuple):
    """Each row's estimate, and the numbers by which to judge it.

    Attributes:
        identified: Whether any tail needs no ridge.
        strength: The first-stage F of the combination of effects that it rests on.
        leverage: The mean share that a unit has of its step's squared weights, and `largest_share` the most
            that one has of all.
        lopsidedness: The skewness of the units' weights, times √n: 0 for an even contrast.
        skewness: That of the scores, and `extremes` their greatest sizes over the standard error.
    """

    value: Floats
    std_error: Floats
    identified: Mask
    strength: Floats
    leverage: Floats
    largest_share: Floats
    lopsidedness: Floats
    skewness: Floats
    extremes: Floats


@dataclass(frozen=True, eq=False)
class ObservedReturns(Estimates):
    """Attributes:
    markov: The same rows by the Markov model, which are worked out only if they are asked for.
    """

    corrections: Corrections
    markov: ModelEstimates

    @property
    def study(self) -> Study:
        return self.corrections.study

    def row_results(self) -> Iterator[Linear]:
        """Yield the sum of each row's terms."""
        for terms, signs in zip(self.quantities.terms, self.quantities.signs, strict=True):
            yield self.corrections.signed_sum(terms, signs)

    @cached_property
    def judged(self) -> Judged:
        pairs = zip(
            in_progress("Evaluating", self.quantities.terms.tolist()), self.row_results(), strict=True
        )
        return Judged(*map(np.array, zip(*(self._judge(*pair) for pair in pairs), strict=True)))

    def _judge(self, terms: Sequence[int], found: Linear) -> tuple[object, ...]:
        design, units, missing = self.study.design, self.study.clustering.units, 0 * found.value
        error = np.sqrt(programs.on_host(Units.variance, units, found.scores)) + missing
        tails = (self.corrections[int(term)].tail for term in terms)
        identified = np.isfinite(found.value) and all(tail.identified for tail in tails if tail)

        lean = np.vstack(
            [design.modifiers[rows] @ x.T for rows, x in zip(design.by_step, found.adjoint, strict=True)]
        )
        moved = design.weight * (lean * design.nudge).sum(axis=1) * (lean * design.action).sum(axis=1)
        assert self.problem.history is not None
        count = self.problem.history.count[self.study.episodes.rows[design.places]]
        exact = self.problem.history.nudge_is_action or not moved.any()
        strength = np.inf if exact else moved.sum() ** 2 / (moved**2 / count).sum()

        unit, size = np.asarray(units.of_episode), len(units.scale)
        each = np.ones(size) if self.num_clusters else np.asarray(units.scale) ** 2
        squares = np.array([np.bincount(unit, step**2, size) for step in found.slopes]) * each
        leverage = ratio(ratio(squares**2 @ each, squares.sum(axis=1)).sum(), squares.sum())
        weights = np.bincount(unit, found.slopes.sum(axis=0), size)
        lopsidedness = (ratio(weights, np.linalg.norm(weights)) ** 3).sum() * np.sqrt(
            np.count_nonzero(weights)
        )
        sizes = ratio(found.scores, np.linalg.norm(found.scores)) * np.sqrt(each)
        extremes = -np.sort(np.partition(-np.abs(sizes), TAIL)[:TAIL])
        largest = ratio((squares.sum(axis=0) * each).max(), squares.sum())
        shape = leverage, largest, lopsidedness, (sizes**3 / each).sum(), extremes
        return found.value, error, identified, strength + missing, *shape

    @property
    def value(self) -> Floats:
        return self.judged.value

    @property
    def std_error(self) -> Floats:
        return self.judged.std_error

    @property
    def identified(self) -> Mask:
        return self.judged.identified

    @property
    def num_clusters(self) -> int | None:
        return self.study.clustering.count

    @property
    def two_way(self) -> bool:
        return self.study.clustering.units.ways is not None

    @property
    def _scores(self) -> Floats:
        """Those of a row with no value are zero."""
        return np.array([np.where(np.isfinite(row.value), row.scores, 0) for row in self.row_results()])

    @cached_property
    def covariance(self) -> Floats:  # type: ignore[override]
        matrix = programs.on_host(Units.products, self.study.clustering.units, self._scores)
        return np.asarray((matrix + matrix.T) / 2 + 0 * np.add.outer(self.value, self.value))

    @cached_property
    def joint_covariance(self) -> Floats:  # type: ignore[override]
        if (ways := self.study.clustering.units.ways) is None:
            return self.covariance
        return np.asarray(programs.on_host(TwoWay.floored_covariance, ways, self._scores))

    def contrast(self, names: Names, rows: Sequence[int], baseline: int) -> "ObservedReturns":
        quantities, markov = (
            self.quantities.contrast(rows, baseline),
            self.markov.contrast(names, rows, baseline),
        )
        return replace(self, names=names, quantities=quantities, markov=markov)

    @cached_property
    def gross(self) -> "ObservedReturns":  # type: ignore[override]
        if not self.problem.cost:
            return self
        design, problem = self.study.design, self.problem.gross
        study = replace(self.study, problem=problem, design=replace(design, charged=False))
        corrections = Corrections(study, self.corrections.quantities, self.corrections.choices)
        return replace(self, problem=problem, corrections=corrections, markov=self.markov.gross)

    @cached_property
    def by_model(self) -> ModelEstimates | None:  # type: ignore[override]
        """Its policies are the whole ones, and so is its horizon."""
        if not self.study.episodes.has_tail:
            return None
        engine, terms = self.problem.engine, np.unique(self.quantities.terms)
        solutions, of_fit = [], []
        for term in terms.tolist():
            found, solution = self.corrections[term]
            solutions.append(solution)
            influence = Influence(
                summary=engine.source.summary,
                offset=cast(Array, found.offset),
                slope=cast(Array, found.slope),
            )
            of_fit.append(programs.on_host(scores, influence))
        stacked = jax.tree.map(lambda *leaves: np.array(leaves), *solutions)
        return replace(self.markov, held=Scored(engine, terms, stacked, np.array(of_fit), None))

    @property
    def beside(self) -> tuple[str, Estimates]:
        return "Markov model", self.markov

    @property
    def facts(self) -> dict[str, object]:
        study, history, facts = self.study, self.problem.history, self.problem.description
        assert history is not None
        episodes, assumed = study.episodes, ["the nudge was randomised as stated"]
        facts["Estimator"] = "observed returns, corrected for each action that the policy would change"
        count = f"{history.count[episodes.rows[0]].sum():,.0f} {'rows' if episodes.pooled else 'episodes'}"
        if self.problem.facts.dropped:
            facts["Rows left out of the Markov model"] = facts.pop("Rows left out")
        facts["Values are for"] = f"the logged people in the logged periods: {count}"
        if self.num_clusters != self.problem.engine.num_clusters:
            facts["Values are for"] += f", in {self.num_clusters:,} clusters"  # type: ignore[operator]
        if not history.nudge_is_action:
            assumed.append("it acts through the action alone")
            assumed.append("those who ignore it would gain as much as those who follow it")
        if study.steps > 2:
            through = "number" if study.design.by_count else "sum, linearly"
            assumed.append(
                f"earlier nudges change an effect through the state, the last one and their {through}"
            )
        if study.design.spare.any():
            assumed.append("the action acts as the features say")
        if lost := int((episodes.going & ~episodes.followed).sum()):
            assumed.append(f"the {lost:,} episodes that are cut off would have gone on as the others did")
        if episodes.has_tail:
            facts["Left to the Markov model"] = (
                f"{study.shares[1]:.0%} of the discounted steps, after step {study.steps:,}"
            )
            assumed.append(
                "in that part, people in a state respond alike and the state carries all later effects"
            )
        return facts | {"Assumes": "; ".join(assumed)} | self.problem.feature_map.learned_features

    @property
    def refitted(self) -> bool:
        return False

    def draws(self, replicates: int, seed: int) -> Floats:
        """Give each unit a Poisson count, or for many independent rows the normal law of their sum."""
        rng, each, units = np.random.default_rng(seed), self._scores, self.study.clustering.units
        rows = np.ones(each.shape[1]) if self.num_clusters else np.asarray(units.scale) ** -2.0
        size, parts = max(DRAWN_AT_ONCE // len(rows), 1), []
        for first in range(0, replicates, size):
            counts = rng.poisson(rows, (min(size, replicates - first), len(rows)))
            parts.append((counts - rows) / np.sqrt(rows) @ each.T)
        return np.vstack(parts) + self.value

    def bias_per_delta(self) -> Floats:
        """A level is a nudge in one state, at one step."""
        problem, study, nudges = self.problem, self.study, self.problem.nudges
        assert problem.history is not None and nudges is not None and nudges.terms is not None
        links, summary, logs = problem.history.links, problem.engine.source.summary, problem.logs
        state = nudges.terms @ np.random.default_rng(0).normal(size=nudges.terms.shape[1])
        step = 0 * state if links is None or study.episodes.pooled else links.step
        level = np.unique([state, step, nudges.drawn.codes], axis=1, return_inverse=True)[1].ravel()
        places, cells, found = study.design.places, logs.keys["level"].labels[logs.level], []
        for row in self.row_results():
            pull = np.bincount(level[study.episodes.rows[places]], row.slopes[places], len(level))
            by_cell = (
                np.asarray(summary.count)[: len(cells)]
                * np.resize(row.slope, len(cells))
                / problem.effective_rows
            )
            pull += np.bincount(level[cells], by_cell, len(level))
            found.append(np.abs(pull).sum())
        return np.array(found) + 0 * self.value

    def explain(self, row: int) -> str:
        study, policy = self.study, int(self.quantities.terms[row, 0])
        opening = f"The value of policy {self.names[row]!r} is not identified: "
        if (gap := self.corrections.gap(self.corrections.choices[policy]())) is None:
            assert self.by_model is not None
            rest = replace(
                self.by_model,
                names=self.names,
                markov_since=f"the horizon outruns the {study.steps:,} steps that the logs follow",
            )
            return f"{rest.explain(row)} horizon={study.steps} needs no such model."
        terms = study.design.terms
        where = [terms.describe(gap), f"step {terms.step[gap]}" * (study.steps > 1)]
        example = f", as in {' at '.join(filter(None, where))}" * any(where)
        return (
            f"{opening}it takes actions where the logs do not show their effect{example}. The nudge never "
            "led to the action there, or never varied. Change the policy there, merge rare states or "
            "actions, or mark rows where nothing can be changed with available= in iv.randomized."
        )
