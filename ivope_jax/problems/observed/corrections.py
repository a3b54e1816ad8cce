"""An experiment, prepared for one start, discount and horizon, and the policies that it has valued."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from numpy.typing import NDArray

from ...core.returns.correction import Panel, Plan
from ...core.returns.experiment import Experiment, Tail, estimate
from ...core.returns.shrinkage import Penalties, inverses, penalties
from ...core.values.bellman import Solution
from ...core.values.quantity import Quantity
from ...data.matrices.padding import padded
from ...data.policies.action_terms import Chosen
from ...data.tables.columns import Floats
from ...runtime import programs, threads
from ...runtime.engine import NARROW, Engine
from ...runtime.quantities import Quantities
from ..problem import Problem
from .design import Design
from .episodes import Episodes, MarkovNeeded
from .support import Support
from .units import Clustering

# Policies' results are kept for their contrasts, up to so many places in the panel.
KEPT_PLACES = 2**24


class Linear(NamedTuple):
    """What is linear in the policies, and so adds up to a contrast's. The first three are as in `Corrected`.

    Attributes:
        adjoint: For each step, the combination of effects that the value rests on.
        offset: That of the tail's `Influence`, and `slope` likewise. Zero without a tail.
    """

    value: float
    scores: Floats
    slopes: Floats
    adjoint: Floats
    offset: Floats | float
    slope: Floats | float


class Valued(NamedTuple):
    """One policy's result, whose value is NaN if it has none, and the solution of any tail."""

    linear: Linear
    tail: Solution | None


@dataclass(frozen=True, eq=False)
class Study:
    """All that does not depend on the policy."""

    problem: Problem
    design: Design
    discount: float
    horizon: int | None

    @staticmethod
    def of(problem: Problem, start: object, quantities: Quantities) -> "Study":
        """Raises `MarkovNeeded`."""
        assert problem.history is not None
        episodes = Episodes.of(problem, start, quantities)
        if episodes.has_tail and problem.engine.source.summary.absorbed is not None:
            raise MarkovNeeded("the horizon outruns the logs, in a fit with absorbed effects")
        step, _ = places = np.nonzero(episodes.rows >= 0)
        terms = problem.feature_map.action_terms(episodes.rows[places], step, problem.cost)
        design = Design.of(problem.history, episodes, terms)
        return Study(problem, design, quantities.discount, quantities.horizon)

    def earning(self, problem: Problem) -> "Study":
        """Return that of the same logs with another outcome, and no cost."""
        assert problem.history is not None
        study = replace(
            self, problem=problem, design=replace(self.design, charged=False).earning(problem.history)
        )
        vars(study).update(clustering=self.clustering, shares=self.shares)
        if study.design.by_count == self.design.by_count:
            vars(study).update(support=self.support)
        return study

    def __getstate__(self) -> dict[str, object]:
        # Device arrays would come back from a pickle as float32.
        return {name: value for name, value in vars(self).items() if name != "experiment"}

    @property
    def episodes(self) -> Episodes:
        return self.design.episodes

    @property
    def steps(self) -> int:
        return len(self.episodes.rows)

    @property
    def steps_left(self) -> int | None:
        return self.horizon and self.horizon - self.steps

    @cached_property
    def shares(self) -> tuple[Floats, float]:
        """As `Episodes.shares` gives them."""
        assert self.problem.history is not None
        return self.episodes.shares(self.problem.history.mass, self.discount, self.horizon)

    @cached_property
    def clustering(self) -> Clustering:
        return Clustering.of(self.problem, self.episodes, self.design.shape[1])

    @cached_property
    def spare_p_value(self) -> float:
        return self.design.spare_p_value(np.asarray(self.clustering.units.of_episode))

    @cached_property
    def support(self) -> Support:
        return Support.of(self.design)

    @cached_property
    def experiment(self) -> Experiment:
        """It lives on the device."""
        panel, engine = self.design.panel, self.problem.engine
        return cast(Experiment, engine.place(self.on(panel, None, engine)))

    def penalties(self, panel: Panel) -> Penalties:
        with threads.one_blas_thread(len(self.design.whitener) <= NARROW):
            return programs.on_host(penalties, panel, self.design.whitener)  # type: ignore[no-any-return]

    def on(self, panel: Panel, added: Penalties | None, engine: Engine) -> Experiment:
        """Return the experiment on a panel and an engine, which may have other weights than the logs."""
        with threads.one_blas_thread(len(self.design.whitener) <= NARROW):
            inverted = programs.on_host(inverses, panel, self.design.whitener, added)
        numbers: dict[str, Any] = {"discount": np.float64(self.discount), "steps": np.int64(self.steps)}
        tail = self._tail(engine) if self.episodes.has_tail else None
        return Experiment(panel=panel, inverses=inverted, units=self.clustering.units, tail=tail, **numbers)

    def adjoint(self, plan: Plan) -> Floats:
        """Return the (steps, k, q) combinations of effects that a policy's value rests on."""
        design, inverse, found = self.design, np.asarray(self.experiment.inverses.effects), []
        shift = np.moveaxis(np.asarray(plan.shift), 1, 2)[design.places] * design.weight[:, None]
        for step, (rows, share) in enumerate(zip(design.by_step, self.shares[0], strict=True)):
            target = (design.modifiers[rows].T @ shift[rows]).T * share / design.weight[rows].sum()
            size = target.shape[1]
            found.append((target.ravel() @ inverse[step, size:, size:]).reshape(target.shape))
        return np.array(found)

    @property
    def unit_of_cell(self) -> Any:
        logs = self.problem.logs
        return padded(self.clustering.of_row[logs.keys["level"].labels[logs.level]])

    def _tail(self, engine: Engine) -> Tail:
        assert self.problem.logs.cell_of_row is not None
        cell: Any = padded(np.maximum(self.problem.logs.cell_of_row[self.episodes.rows[-1]], 0))
        estimator, horizon = engine.factored(self.discount, self.steps_left), engine.loop(self.steps_left, 4)
        return Tail(estimator=estimator, cell=cell, unit=self.unit_of_cell, horizon=horizon)


@dataclass(frozen=True, eq=False)
class Corrections:
    """Policies, as the Markov model reads them and as they choose in the study's rows."""

    study: Study
    quantities: Quantities
    choices: list[Callable[[], Chosen]]
    _found: dict[int, Valued] = field(default_factory=dict, init=False)

    def arguments(self, policy: int) -> tuple[Plan, Quantity | None]:
        """Return what `estimate` takes of a policy."""
        return self.study.design.plan(self.choices[policy]()), self._later(policy)

    def _later(self, policy: int) -> Quantity | None:
        if not self.study.episodes.has_tail:
            return None
        term = jax.tree.map(itemgetter(0), replace(self.quantities, start_policies=None).batch([policy]))
        if len(term.policies.shape) == 3:
            return term  # type: ignore[no-any-return]
        policies, changes = jax.tree.map(
            lambda x: x[:, self.study.steps :], (term.policies, term.from_logged)
        )
        return replace(term, policies=policies, from_logged=changes)  # type: ignore[no-any-return]

    def gap(self, chosen: Chosen) -> int | None:
        return self.study.support.gap(chosen.terms, self.study.shares[0])

    def __getitem__(self, policy: int) -> Valued:
        study, kept = self.study, self._found.pop(policy, None)
        if kept is None:
            chosen = self.choices[policy]()
            plan = study.design.plan(chosen)
            found = study.problem.engine.run(estimate, study.experiment, plan, self._later(policy))
            solution, *through_model = found.tail or (None, 0.0, 0.0)
            value = found.value if self.gap(chosen) is None else np.nan
            kept = Valued(
                Linear(value, found.scores, found.slopes, study.adjoint(plan), *through_model), solution
            )
        self._found[policy] = kept
        if len(self._found) > max(KEPT_PLACES // kept.linear.slopes.size, 2):
            del self._found[next(iter(self._found))]
        return kept

    def signed_sum(self, policies: NDArray[np.intp], signs: Floats) -> Linear:
        parts = (self[policy].linear for policy in policies.tolist())
        return Linear._make(sum(map(np.multiply, signs, each)) for each in zip(*parts, strict=True))
