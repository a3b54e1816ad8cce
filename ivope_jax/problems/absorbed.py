"""Formula problems whose fixed effects are projected out."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from ..core.absorption.features import AbsorbedFeatures
from ..core.absorption.projection import Absorption
from ..core.absorption.restart import restarted
from ..core.absorption.starts import AbsorbedStarts
from ..core.features.contract import Features
from ..core.instruments.basis import Basis
from ..core.methods.contract import Method
from ..core.methods.two_stage import TWO_STAGE
from ..core.summaries.summary import Summary
from ..core.uncertainty.starts import LoggedStarts
from ..data.formulas import factor_codes
from ..data.formulas.factor_codes import Factor
from ..data.formulas.logs import FormulaLogs, Weighted
from ..data.formulas.specification import Specification
from ..data.formulas.starts import start_states
from ..data.formulas.variables import determines, distinct_rows, stack, take
from ..data.matrices.padding import padded
from ..data.policies.costs import Cost
from ..data.rows.two_way import each_way
from ..data.tables.tables import located
from ..errors import InputError, NotIdentifiedError, listing
from ..runtime.absorbing import absorbing
from ..runtime.quantities import Quantities, looks_ahead
from .formula import FormulaProblem
from .problem import Names, Problem

AS_TERMS = "write the effects as C(column) in both formulas"


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedProblem(FormulaProblem):
    """Its intercept stands for the mean of the effects in the logged rows, or at one evaluation's start.

    Attributes:
        effects: Those that no other determines, in the core's order.
    """

    effects: tuple[Factor, ...]

    @staticmethod
    def absorbing(
        specification: Specification, logs: FormulaLogs, method: Method, ridge: float
    ) -> "AbsorbedProblem":
        _require_expressible(logs, ridge)
        cells, terms, levels = logs.cells.frame, specification.instrument, list[Factor]()
        if logs.basis is None:
            terms, levels = factor_codes.split_instrument(specification, cells)
        named = [Factor.of(columns, cells) for columns in specification.absorbed]
        plain = FormulaProblem.of(
            replace(specification, instrument=terms), logs, TWO_STAGE, ridge, effects=named
        )
        effects = factor_codes.needed(named)
        ways = each_way(logs.cluster, logs.ways)
        nested = [x for x in effects if any(determines(x.codes, way) for way in ways)]
        dummies = map(factor_codes.to_core, (effects, factor_codes.needed(levels), nested[:1]))
        source = plain.engine.source
        summary = replace(source.summary, has_next=logs.arrivals is not None)
        source = replace(source, summary=summary, method=method)
        engine = replace(plain.engine, source=absorbing(source, *dummies))
        fields: Any = vars(plain) | {"specification": specification, "engine": engine}
        return AbsorbedProblem(**fields, effects=tuple(effects))

    @property
    def features(self) -> AbsorbedFeatures:
        return cast(AbsorbedFeatures, self.engine.source.features)

    @property
    def logged_cells(self) -> Summary:
        summary: Any = self.engine.source.summary
        return replace(summary, total=summary.total + summary.count * summary.absorbed.reward)

    @property
    def feature_names(self) -> Names:
        return super().feature_names[1:]

    def coefficient_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        return super().coefficient_targets(terms + 1)

    @property
    def sizes(self) -> dict[str, object]:
        absorbed = "; ".join(f"{factor.name}, {factor.levels:,} levels" for factor in self.effects)
        sizes = super().sizes | {"Absorbed": absorbed}
        instrument: Any = self.engine.source.summary.instrument
        if self.instrumented and not instrument.has_gram:
            sizes["Instrument columns"] = f"{self.num_levels:,} or so, beyond the effects"
        return sizes

    @property
    def relevant_columns(self) -> tuple[str, ...]:
        return tuple(
            name for name in self.specification.state if name not in self.specification.features.carried
        )

    def to_core(self) -> tuple[Summary, Any]:
        raise InputError(
            f"to_core does not apply with absorb=, since every policy and start must be projected too. To "
            f"work in the core, {AS_TERMS}."
        )

    def net_of(self, cost: Cost) -> Self:
        net, features = super().net_of(cost), self.features
        summary: Any = net.engine.source.summary
        taken = (features.logged - features.rows) @ cost.coefficients
        summary = replace(summary, absorbed=replace(summary.absorbed, reward=summary.absorbed.reward - taken))
        return replace(net, engine=replace(net.engine, source=replace(net.engine.source, summary=summary)))

    def next_features(self, policy: Any) -> Any:
        return self.engine.judge(AbsorbedFeatures.under, self.engine.estimator.features, policy)

    def by_row(self) -> tuple[Summary, Features, Any]:
        summary, features, policy = super().by_row()
        absorbed: Any = self.engine.source.summary.absorbed
        effects = padded(absorbed.reward[self.logs.history_cells])
        return replace(summary, total=summary.total - summary.count * effects), features, policy

    def nudge_basis(self, crossed: Any, count: Any) -> Basis:
        basis, cells = super().nudge_basis(crossed, count), self.logs.history_cells
        dummies = factor_codes.to_core(self.effects, [x.codes[cells] for x in self.effects])
        weights: Any = padded(count), padded(np.asarray(self.features.absorption.start_weight)[cells], "edge")
        by_row = Absorption(dummies=dummies, count=weights[0], start_weight=weights[1])
        return Basis(rows=self.engine.judge(Absorption.of_columns, by_row, basis.rows))

    def require_evaluable(self, discount: float, horizon: int | None) -> None:
        super().require_evaluable(discount, horizon)
        if not looks_ahead(discount, horizon):
            return
        if self.endings.rows:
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
        logs, columns = self.logs, dict.fromkeys(name for x in self.specification.absorbed for name in x)
        assert logs.arrivals is not None
        steps = stack(logs.cells.frame[list(columns)], take(logs.arrivals, logs.successor, columns))
        kinds = {name: distinct_rows([steps[name].values], len(steps))[1] for name in columns}
        return [name for name, codes in kinds.items() if np.not_equal(*np.split(codes, 2)).any()]

    def sized_for(self, policies: Any, discount: float, start: Any, horizon: int | None) -> Problem:
        self.require_evaluable(discount, horizon)
        states = start_states(start, self.logs, self.specification.state, discount, False)
        count, sizes = self.logs.cells.count, self.features.absorption.dummies.sizes

        def shares(codes: list[Any], weight: Any) -> Any:
            return np.concatenate(
                [np.bincount(x, weight / weight.sum(), n) for x, n in zip(codes, sizes, strict=True)]
            )

        wanted = shares(self._levels_of(states), states.count)
        if np.allclose(wanted, shares([x.codes for x in self.effects], count), rtol=1e-12, atol=0):
            return self
        source = self.engine.judge(restarted, self.engine.estimator, wanted, instrumented=self.instrumented)
        if np.isnan(source.summary.total).any():
            raise NotIdentifiedError(
                "No value from this start is identified: it combines levels of "
                f"{listing(x.name for x in self.effects)} that no chain of logged rows links, so the sum of "
                "their effects is unknown. Start from combinations that were logged."
            )
        moved = replace(self, engine=replace(self.engine, source=source))
        vars(moved).update(findings=self.findings, residual_tests=self.residual_tests, region=self.region)
        return moved

    def _levels_of(self, states: Weighted) -> list[Any]:
        """A state that the start gives no weight may have any level."""
        rows = np.where(states.count > 0, np.arange(len(states.count)), states.count.argmax())
        with located("start"):
            frame = take(states.frame, rows)
            return [factor.codes_of(frame, self.logs.cells.frame) for factor in self.effects]

    def _logged_starts(self, states: Weighted, start: Any) -> LoggedStarts | None:
        counted = super()._logged_starts(states, start)
        levels = factor_codes.to_core(self.effects, self._levels_of(states))
        return counted and AbsorbedStarts(**vars(counted), levels=levels)

    def explain(self, quantities: Quantities, row: int) -> str:
        return (
            f"{super().explain(quantities, row)} A column that is constant within the levels of absorb= has "
            "no effect of its own, and is no instrument."
        )


def _require_expressible(logs: FormulaLogs, ridge: float) -> None:
    if ridge:
        raise InputError(f"ridge= would not shrink the effects in absorb=. Leave it out, or {AS_TERMS}.")
    if logs.followed is not None:
        raise InputError(
            "censored='keep' does not apply with absorb=, since rewards and next states would be projected "
            f"on different rows. Pass censored='drop', or {AS_TERMS}."
        )
