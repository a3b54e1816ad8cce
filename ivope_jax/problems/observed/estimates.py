"""Rows whose values are corrected observed returns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, cast

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...core.uncertainty.influence import Influence, scores
from ...data.rows.outcomes import Mix
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...runtime import programs
from ...runtime.progress import in_progress
from ...runtime.scores import Scored
from ..cures import coarsen
from ..estimates import Estimates, Solved
from ..intervals import SamplingLaw
from ..model_estimates import ModelEstimates
from ..problem import Names
from .judging import Judged, judge

if TYPE_CHECKING:  # Other fits are spared SciPy's import.
    from .corrections import Corrections, Linear, Study

# Bootstrap weights are drawn for so many replicates × units at a time.
DRAWN_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class ObservedReturns(Solved):
    """`markov` is the same rows by the Markov model, which are worked out only if they are asked for."""

    corrections: "Corrections"
    markov: ModelEstimates

    @property
    def study(self) -> "Study":
        return self.corrections.study

    def row_results(self, rows: NDArray[np.intp] | slice = slice(None)) -> Iterator["Linear"]:
        """Yield the sum of each row's terms."""
        for terms, signs in zip(self.quantities.terms[rows], self.quantities.signs[rows], strict=True):
            yield self.corrections.signed_sum(terms, signs)

    @cached_property
    def judged(self) -> Judged:
        found = []
        for place in in_progress("Evaluating", range(len(self.names))):
            policies, signs = self.quantities.terms[place], self.quantities.signs[place]
            row, tails = (
                self.corrections.signed_sum(policies, signs),
                (self.corrections[x].tail for x in policies.tolist()),
            )
            found.append(judge(self.study, row, all(tail.identified for tail in tails if tail)))
        return Judged(*map(np.array, zip(*found, strict=True)))

    @property
    def value(self) -> Floats:
        return self.judged.value

    @property
    def std_error(self) -> Floats:
        return self.judged.std_error

    @property
    def law(self) -> SamplingLaw:
        return SamplingLaw.of(self.value, self.std_error, self.judged.powers.T, self.units, self.one_event)

    @property
    def units(self) -> float:
        assert self.problem.history is not None
        return self.num_clusters or float(self.problem.history.count[self.study.episodes.rows[0]].sum())

    @property
    def identified(self) -> Mask:
        return self.judged.identified

    @property
    def num_clusters(self) -> int | None:
        return self.study.clustering.count

    @property
    def ways(self) -> TwoWay | None:
        return self.study.clustering.units.ways

    def scores(self, rows: NDArray[np.intp]) -> Floats:
        return np.array([np.where(np.isfinite(row.value), row.scores, 0) for row in self.row_results(rows)])

    def powers(self, scores: Floats) -> Floats:
        return self.study.clustering.powers(scores)

    def contrast(self, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> "ObservedReturns":
        markov = self.markov.contrast(names, rows, baselines)
        return replace(self, names=names, quantities=self.quantities.contrast(rows, baselines), markov=markov)

    def selected(self, names: Names) -> "ObservedReturns":
        quantities = self.quantities.select(slice(len(names)))
        return replace(self, names=names, quantities=quantities, markov=self.markov.selected(names))

    def earning(self, outcome: Mix) -> "ObservedReturns":
        markov = self.markov.earning(outcome)
        corrections = replace(self.corrections, study=self.study.earning(markov.problem))
        return replace(self, problem=markov.problem, corrections=corrections, markov=markov)

    @cached_property
    def gross(self) -> "ObservedReturns":  # type: ignore[override]
        if not self.problem.cost:
            return self
        study = replace(
            self.study, problem=self.problem.gross, design=replace(self.study.design, charged=False)
        )
        corrections = replace(self.corrections, study=study)
        return replace(self, problem=study.problem, corrections=corrections, markov=self.markov.gross)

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
        facts.pop("Chosen since", None)  # That is of the Markov model.
        count = f"{history.count[episodes.rows[0]].sum():,.0f} {'rows' if episodes.pooled else 'episodes'}"
        if self.problem.facts.dropped:
            facts["Rows left out of the Markov model"] = facts.pop("Rows left out")
        if self.num_clusters not in (self.problem.engine.num_clusters, episodes.rows.shape[1]):
            count += f", in {self.num_clusters:,} clusters"
        facts["Values are for"] = f"the logged people in the logged periods: {count}"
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
        return facts | {"Assumes": ";\n    ".join(assumed)} | self.problem.feature_map.learned_features

    @property
    def refitted(self) -> bool:
        return False

    def draws(self, replicates: int, seed: int) -> Floats:
        """Give each cluster, or each independent row, a Poisson count."""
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

    def largest_weight(self) -> Floats:
        assert self.problem.history is not None
        places = self.study.design.places
        count = self.problem.history.count[self.study.episodes.rows[places]]
        return np.array([np.abs(row.slopes[places] / count).max() for row in self.row_results()])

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
            "led to the action there, or never varied. Change the policy there, "
            f"{coarsen(self.problem)}, or mark rows where nothing can be changed with available= in "
            "iv.randomized."
        )
