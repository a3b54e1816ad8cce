"""Project fixed effects out of a formula problem."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..core.absorption.features import AbsorbedFeatures
from ..core.absorption.projection import Absorption
from ..core.absorption.starts import AbsorbedStarts, restarted
from ..core.features.contract import Features
from ..core.instruments.basis import Basis
from ..core.methods.contract import Method
from ..core.methods.jackknife.absorbed import MOST_CROSSED_LEVELS
from ..core.methods.shrunk import Shrunk
from ..core.methods.two_stage import TWO_STAGE
from ..core.summaries.summary import Summary
from ..core.uncertainty.starts import LoggedStarts
from ..data.formulas import factor_codes
from ..data.formulas.factor_codes import Factor
from ..data.formulas.frames import DistinctRows, Frames
from ..data.formulas.specification import Specification
from ..data.formulas.variables import distinct_rows, stack, take
from ..data.logs.logs import Logs
from ..data.matrices.layout import HostMatrix
from ..data.matrices.padding import padded
from ..data.rows.two_way import clusters_among
from ..data.rows.weights import ratio
from ..data.tables.tables import located
from ..errors import InputError, NotIdentifiedError, listing
from ..runtime.absorbing import absorbing, is_cheap, with_leverages
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities
from .choice import with_chosen_method
from .formula import FormulaMap, formula_problem
from .problem import Names, Problem

AS_TERMS = "write the effects as C(column) in both formulas"


def absorbed_problem(specification: Specification, frames: Frames, method: Method, ridge: float) -> Problem:
    logs, cells, terms, levels = frames.logs, frames.cells.frame, specification.instrument, list[Factor]()
    _require_expressible(logs, ridge)
    if logs.basis is None:
        terms, levels = factor_codes.split_instrument(specification, cells)
    named = [Factor.of(columns, cells) for columns in specification.absorbed]
    plain = formula_problem(replace(specification, instrument=terms), frames, TWO_STAGE, ridge, effects=named)
    effects = factor_codes.needed(named)
    instruments = factor_codes.needed(levels)
    fields: dict[str, Any] = vars(plain.feature_map) | {"specification": specification}
    feature_map = AbsorbedMap(**fields, effects=tuple(effects))
    assert feature_map.fixed_effects is not None
    of_effects, of_levels = factor_codes.to_core(effects), factor_codes.to_core(instruments)
    in_clusters = feature_map.fixed_effects.in_clusters
    crossed = sum(sorted(factor.levels for factor in (*effects, *instruments))[:-1])
    source = plain.engine.source
    source = replace(source, summary=replace(source.summary, has_next=plain.has_next_states), method=method)
    projected = absorbing(source, of_effects, of_levels, crossed)

    def engine(method: Method, exactly: bool) -> Engine:
        found = with_leverages(replace(projected, method=method), of_effects, in_clusters, exactly)
        assert found.summary.absorbed is not None
        informative = ~np.asarray(found.summary.absorbed.exact)[: len(logs.count)]
        if not informative.any():
            raise InputError(
                "The effects in absorb= fit every row exactly, as when each level has one row, and leave "
                "nothing to estimate from. Absorb coarser columns."
            )
        return Engine(
            found, None if logs.cluster is None else clusters_among(logs.cluster[informative], logs.ways)
        )

    # Rough leverages serve to choose the method. One that takes rows' own parts out then needs exact ones.
    leaves_out = not method.biased_by_thin_levels and not isinstance(
        method.with_instrumented_transitions(), Shrunk
    )
    first = engine(projected.method, leaves_out)
    problem = with_chosen_method(replace(plain, engine=first, feature_map=feature_map))
    if leaves_out or problem.method.biased_by_thin_levels or not instruments or crossed > MOST_CROSSED_LEVELS:
        return problem
    exact_already = is_cheap(of_effects.beside(of_levels))
    return problem if exact_already else replace(problem, engine=engine(problem.method, True))


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedMap(FormulaMap):
    """Its intercept stands for the mean of the effects in the logged rows, or at one evaluation's start.

    Attributes:
        effects: Those that no other determines, in the core's order.
    """

    effects: tuple[Factor, ...]

    @property
    def names(self) -> Names:
        return super().names[1:]

    def coefficient_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        return super().coefficient_targets(terms + 1)

    def sizes(self, problem: Problem) -> dict[str, object]:
        absorbed = "; ".join(f"{factor.name}, {factor.levels:,} levels" for factor in self.effects)
        sizes = super().sizes(problem) | {"Absorbed": absorbed}
        instrument: Any = problem.engine.source.summary.instrument
        if problem.instrumented and not instrument.has_gram:
            sizes["Instrument columns"] = f"{problem.num_levels:,} or so, beyond the effects"
        return sizes

    def to_core(self, problem: Problem) -> tuple[Summary, Any]:
        raise InputError(
            f"to_core does not apply with absorb=, since every policy and start must be projected too. To "
            f"work in the core, {AS_TERMS}."
        )

    def _with_rewards(self, problem: Problem, logs: Logs) -> Summary:
        logged, features = super()._with_rewards(problem, logs), cast(AbsorbedFeatures, problem.features)
        assert logged.absorbed is not None
        reward = ratio(logged.total, logged.count)
        own = problem.engine.judge(Absorption.of, features.absorption, reward)
        return replace(
            logged, total=logged.count * own, absorbed=replace(logged.absorbed, reward=reward - own)
        )

    def next_features(self, problem: Problem, policy: Any) -> Any:
        return problem.engine.judge(AbsorbedFeatures.under, problem.engine.estimator.features, policy)

    def by_transition(self, problem: Problem) -> tuple[Summary, Features, Any]:
        summary, features, policy = super().by_transition(problem)
        absorbed: Any = problem.engine.source.summary.absorbed
        effects = padded(absorbed.reward[problem.logs.transition_cells])
        return replace(summary, total=summary.total - summary.count * effects), features, policy

    def _nudge_basis(self, problem: Problem, crossed: HostMatrix, count: NDArray[np.float64]) -> Basis:
        basis, cells = super()._nudge_basis(problem, crossed, count), problem.logs.transition_cells
        dummies = factor_codes.to_core(self.effects, [x.codes[cells] for x in self.effects])
        weights: Any = (
            padded(count),
            padded(
                np.asarray(cast(AbsorbedFeatures, problem.features).absorption.start_weight)[cells], "edge"
            ),
        )
        by_row = Absorption(dummies=dummies, count=weights[0], start_weight=weights[1])
        return Basis(rows=problem.engine.judge(Absorption.of_columns, by_row, basis.rows))

    def require_future(self) -> None:
        if self.frames.logs.endings.rows:
            raise InputError(
                "With absorb=, values that look ahead cannot have endings: an effect would count for as long "
                f"as its episode lasts, which no projection expresses. Use discount=0, or {AS_TERMS}."
            )
        if self._moving:
            raise InputError(
                f"The effects of {listing(self._moving)} in absorb= change from a row to its next state, so "
                "a value that looks ahead would need each of them. Hold them fixed, by a next_state= that "
                f"lists only the other columns; or use discount=0; or {AS_TERMS}."
            )

    @cached_property
    def _moving(self) -> list[str]:
        frames, columns = self.frames, dict.fromkeys(name for x in self.specification.absorbed for name in x)
        assert frames.arrivals is not None
        steps = stack(frames.cells.frame[list(columns)], take(frames.arrivals, frames.successor, columns))
        kinds = {name: distinct_rows([steps[name].values], len(steps))[1] for name in columns}
        return [name for name, codes in kinds.items() if np.not_equal(*np.split(codes, 2)).any()]

    def adapted(
        self, problem: Problem, policies: Any, discount: float, start: object, horizon: int | None
    ) -> Problem:
        problem.require_evaluable(discount, horizon)
        states = self.start_states(start, discount)
        count, sizes = (
            self.frames.cells.count,
            cast(AbsorbedFeatures, problem.features).absorption.dummies.sizes,
        )

        def shares(codes: list[Any], weight: Any) -> Any:
            return np.concatenate(
                [np.bincount(x, weight / weight.sum(), n) for x, n in zip(codes, sizes, strict=True)]
            )

        wanted = shares(self._levels_of(states), states.count)
        if np.allclose(wanted, shares([x.codes for x in self.effects], count), rtol=1e-12, atol=0):
            return problem
        source = problem.engine.judge(
            restarted, problem.engine.estimator, wanted, instrumented=problem.instrumented
        )
        if np.isnan(source.summary.total).any():
            raise NotIdentifiedError(
                "No value from this start is identified: it combines levels of "
                f"{listing(x.name for x in self.effects)} that no chain of logged rows links, so the sum of "
                "their effects is unknown. Start from combinations that were logged."
            )
        moved = replace(problem, engine=replace(problem.engine, source=source))
        vars(moved).update(findings=problem.findings, residual_tests=problem.residual_tests)
        return moved

    def _levels_of(self, states: DistinctRows) -> list[Any]:
        """A state that the start gives no weight may have any level."""
        rows = np.where(states.count > 0, np.arange(len(states.count)), states.count.argmax())
        with located("start"):
            frame = take(states.frame, rows)
            return [factor.codes_of(frame, self.frames.cells.frame) for factor in self.effects]

    def _logged_starts(self, summary: Summary, states: DistinctRows, start: object) -> LoggedStarts | None:
        counted = super()._logged_starts(summary, states, start)
        levels = factor_codes.to_core(self.effects, self._levels_of(states))
        return counted and AbsorbedStarts(**vars(counted), levels=levels)

    def explain(self, problem: Problem, quantities: Quantities, row: int) -> str:
        return (
            f"{super().explain(problem, quantities, row)} A column that is constant within the levels of "
            "absorb= has no effect of its own, and is no instrument."
        )


def _require_expressible(logs: Logs, ridge: float) -> None:
    if ridge:
        raise InputError(f"ridge= would not shrink the effects in absorb=. Leave it out, or {AS_TERMS}.")
    if logs.followed is not None:
        raise InputError(
            "censored='keep' does not apply with absorb=, since rewards and next states would be projected "
            f"on different rows. Pass censored='drop', or {AS_TERMS}."
        )
