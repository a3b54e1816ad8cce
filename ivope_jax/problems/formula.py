"""Problems whose features and instrument are given by formulas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.features.contract import Features
from ..core.features.per_row import PerRow
from ..core.instruments.basis import Basis
from ..core.methods.contract import Method
from ..core.methods.estimator import Estimator
from ..core.statistics import f_statistics
from ..core.summaries.rows import RowSummary
from ..core.summaries.summary import Summary
from ..core.uncertainty.starts import LoggedStarts
from ..data.formulas.costs import formula_cost
from ..data.formulas.design import Design
from ..data.formulas.expectations import FeatureMap, NextFeatures, read_policies
from ..data.formulas.factor_codes import Factor
from ..data.formulas.fixed_effects import FixedEffects
from ..data.formulas.logs import FormulaLogs, Weighted
from ..data.formulas.region import LoggedRegion
from ..data.formulas.richer_instrument import RicherInstrument
from ..data.formulas.specification import Specification
from ..data.formulas.starts import read_subgroup, start_states, state_of_rows
from ..data.matrices import layout
from ..data.matrices.conditioning import FEW_DIGITS, Conditioning, condition, conditioned_basis
from ..data.matrices.padding import padded, padded_moments, padded_size
from ..data.policies.costs import Cost
from ..data.policies.logged import follows_logs
from ..data.policies.start import counted_rows, counts_first_states, is_counted
from ..data.rows.two_way import count_clusters
from ..data.rows.weights import RowCount, for_each_cell
from ..data.tables.tables import located
from ..errors import listing
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities, looks_ahead
from .departures import Departure, find_departures
from .estimates import Estimates
from .problem import Names, Problem, StrengthTable
from .unidentified_terms import explain_terms

# Beyond this, features that are mostly zeros are handed to the user in the core's sparse form.
MOST_DENSE_ENTRIES = 2**27


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaProblem(Problem):
    """A policy is its expected features at each row's next state, and a start is its mean features."""

    first_stage_unit = "feature"

    specification: Specification
    logs: FormulaLogs
    feature_map: FeatureMap

    @staticmethod
    def of(
        specification: Specification,
        logs: FormulaLogs,
        method: Method,
        ridge: float,
        effects: Sequence[Factor] = (),
    ) -> "FormulaProblem":
        """Any `effects` are yet to be absorbed, which leaves no zeros in the columns."""
        cells, count, types = logs.cells.frame, logs.cells.count, logs.style.types
        with located("features="):
            # Censored rows take part, since their states are other rows' next states.
            design = Design.of(specification.features, types, logs.logged.frame, logs.logged.rows)
            features = design.matrix(cells)
        with located("instrument="):
            instrument = Design.of(specification.instrument, types, cells, logs.cells.rows)
            basis = instrument.matrix(cells) if logs.basis is None else logs.basis

        # Exogenous features come first, so that they stay exogenous.
        order = np.argsort([name not in instrument.names for name in design.names], kind="stable")
        conditioning = condition(features, count, order)
        basis, basis_conditioning = conditioned_basis(basis, count, dense=bool(effects))
        warnings = [*design.warnings, *instrument.warnings, *_few_digits(design, conditioning)]
        warnings += _few_digits(instrument, basis_conditioning) if logs.basis is None else []
        if ridge:  # It penalises the coefficients as written, so the coordinates must stay.
            warnings += _ridge_warnings(design, conditioning)
            conditioning = Conditioning(None, {})

        features = conditioning.apply(features)
        slots = None if effects else layout.choose_slots(layout.slots_needed(features), features.shape[1])
        return FormulaProblem(
            specification=specification,
            logs=logs,
            feature_map=FeatureMap(
                design=design, conditioning=conditioning, actions=specification.actions, slots=slots
            ),
            history=logs.history,
            fixed_effects=FixedEffects.of(specification, logs, design, instrument, effects),
            engine=per_row_engine(logs, PerRow(rows=layout.to_core(features, slots)), basis, method, ridge),
            facts=logs.facts.with_warnings(warnings),
        )

    @property
    def has_next_states(self) -> bool:
        return self.logs.arrivals is not None

    @property
    def kept_censored(self) -> int:
        return self.logs.kept_censored

    @property
    def endings(self) -> RowCount:
        return self.logs.endings

    @property
    def feature_names(self) -> Names:
        return self.feature_map.design.names

    @property
    def sizes(self) -> dict[str, object]:
        specification, logged = self.specification, self.logs.cells.frame
        sizes: dict[str, object] = {
            "Action": "; ".join(f"{name}, logged {_extent(logged[name])}" for name in specification.actions),
            "State": ", ".join(map(str, specification.state)) or "none",
            "Features": f"{len(self.feature_names):,}",
        }
        if specification.held:
            sizes["Held fixed from step to step"] = ", ".join(map(str, specification.held))
        return sizes | (
            {"Instrument columns": f"{self.engine.source.summary.instrument.width:,}"}
            if self.instrumented
            else {}
        )

    def without_instrument(self) -> "FormulaProblem":
        engine = replace(self.engine, source=layout.uninstrumented(self.engine.source))
        return replace(self, engine=engine, instrumented=False)

    def to_core(self) -> tuple[Summary, Any]:
        """Undo the pooling, the padding and the conditioning, which a hand-built policy knows nothing of."""
        logs, summary = self.logs, self.engine.source.summary
        cell, matrix = logs.cells.kinds, self.feature_map.design.matrix(logs.cells.frame)
        too_large = self.feature_map.slots is not None and len(cell) * matrix.shape[1] > MOST_DENSE_ENTRIES
        features = layout.to_core(matrix, layout.slots_needed(matrix) if too_large else None)
        by_cell = replace(summary, weights=None, ways=None), features
        by_row, features = jax.tree.map(lambda leaf: leaf[cell], by_cell)
        weights: Any = for_each_cell(summary.weights, lambda values: values[cell])
        by_row = replace(by_row, weights=weights and replace(weights, spread=0 * logs.count), ways=logs.ways)
        return replace(by_row, count=logs.count, total=logs.count * logs.reward, ssd=0 * logs.count), features

    def require_formula(self, refusal: str) -> "FormulaProblem":
        return self

    def any_policy(self) -> Any:
        return NextFeatures(
            features=self.feature_map, rows=self.logs, names=(None,), plans=((None,),), steps=None
        )[0]

    def coefficient_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.asarray(self.feature_map.conditioning.apply(super().coefficient_targets(terms)))

    def values(
        self, policies: Any, discount: float, start: Any, horizon: int | None
    ) -> tuple[Names, Quantities]:
        future = looks_ahead(discount, horizon)
        self.require_evaluable(discount, horizon)
        opens_as_logged = follows_logs(policies, first_step=True)
        states = start_states(start, self.logs, self.specification.state, discount, opens_as_logged)
        following, at_start, targets = read_policies(
            policies, self.feature_map, self.logs, states, horizon, future
        )
        logged = self._logged_starts(states, start) if is_counted(start) else None
        return following.names, Quantities.single(
            kind="policy",
            policies=following,
            owner=np.arange(len(targets)),
            targets=targets.__getitem__,
            discount=discount,
            horizon=horizon,
            start=targets,
            logged_starts=logged,
            start_policies=at_start if logged else None,
        )

    def read_cost(self, cost: Any, quantities: Quantities | None) -> Cost:
        assert quantities is not None and isinstance(quantities.policies, NextFeatures)
        return formula_cost(cost, quantities.policies)

    def read_start(self, start: Any) -> Any:
        return read_subgroup(start, self.logs, self.specification.state)

    def _logged_starts(self, states: Weighted, start: Any) -> LoggedStarts | None:
        rows, state = counted_rows(start, self.logs.start_rows), state_of_rows(states, self.logs, start)
        size = padded_size(len(states.count))
        return rows.to_core(self.engine.source.summary, state, size, counts_first_states(start))

    def by_row(self) -> tuple[Summary, Features, Any]:
        history = self.history and self.history.transitions
        cells, source = self.logs.history_cells, self.engine.source
        assert history is not None and history.unit is not None and cells is not None
        rows, logged, columns = history.rows, self.logs.cells.frame, self.specification.actions
        middle = _typical_row(logged[columns[0]])
        typical = tuple(logged[name].iloc[middle] for name in columns)
        start = Weighted.of(self.logs.cells.frame[list(self.specification.state)][:1], np.ones(1))
        policy = read_policies({"typical": typical}, self.feature_map, self.logs, start, None, True)[0][0]
        by_cell = source.summary.instrument, source.features.row_by_row(), self.next_features(policy)
        instrument, features, policy = jax.tree.map(lambda leaf: padded(leaf[cells], "edge"), by_cell)
        count, others = history.mass[rows], (history.unit[rows], history.weights, history.ways)
        if history.nudges:
            instrument = self.nudge_basis(history.nudges.crossed[rows], count)
        moments = padded_moments(count, count * history.reward[rows], 0 * count, *others)
        return RowSummary(instrument=instrument, **moments), features, policy

    def nudge_basis(self, crossed: Any, count: Any) -> Basis:
        """Return the instrument of `by_row` for `iv.randomized`."""
        return Basis(rows=conditioned_basis(crossed, count, dense=bool(self.specification.absorbed))[0])

    def first_stage_f(self) -> StrengthTable:
        joint, each = self.engine.judge(f_statistics.by_features, *self.first_stage_rows(), each=True)
        endogenous = np.flatnonzero(~np.isinf(each.classical))
        names = tuple(self.feature_map.design.names[column] for column in endogenous)
        return StrengthTable(names, jax.tree.map(lambda values: values[endogenous], each), joint)

    def explain(self, quantities: Quantities, row: int) -> str:
        return explain_terms(self, quantities, row)

    @property
    def relevant_columns(self) -> tuple[str, ...]:
        """The state columns that the features depend on."""
        return self.specification.state

    @property
    def more_features(self) -> str:
        return "add curves or products to features= and to the instrument, or use iv.fit_continuous"

    def richer_instrument(self, cells: NDArray[np.intp]) -> RicherInstrument:
        return RicherInstrument.of(self.specification, self.logs, cells, self.relevant_columns)

    @cached_property
    def region(self) -> LoggedRegion:
        return LoggedRegion(self.logs.logged, self.relevant_columns, self.specification.actions)

    def departures(self, estimates: Estimates) -> list[Departure]:
        return find_departures(estimates, self.logs, self.region)


def per_row_engine(logs: FormulaLogs, features: PerRow, basis: Any, method: Method, ridge: float) -> Engine:
    """Return the engine for the cells, given their features and their instrument in the core's form."""
    followed: Any = None if logs.followed is None else padded(logs.followed)
    moments = padded_moments(logs.cells.count, logs.total, logs.ssd, logs.cluster, logs.weights, logs.ways)
    summary = RowSummary(instrument=Basis(rows=basis), followed=followed, **moments)
    estimator = Estimator(summary=summary, features=features, ridge=np.float64(ridge), method=method)
    return Engine(estimator, count_clusters(logs.cluster, logs.ways))


def _extent(action: Any) -> str:
    numeric = action.dtype == float
    return f"from {action.min():.6g} to {action.max():.6g}" if numeric else f"at {action.nunique():,} levels"


def _typical_row(action: Any) -> int:
    if action.dtype == float and action.nunique() > 2:
        return int((action - action.median()).abs().argmin())
    return int((action == action.mode()[0]).argmax())


def _unexplained_below(design: Design, conditioning: Conditioning, size: float) -> str:
    return listing(design.names[column] for column, left in conditioning.unexplained.items() if left < size)


def _few_digits(design: Design, conditioning: Conditioning) -> list[str]:
    if not (names := _unexplained_below(design, conditioning, FEW_DIGITS)):
        return []
    return [
        f"In {design.terms.role}=, the other columns give {names} to ten digits or more, so what is left may "
        "be round-off, and results may be inaccurate. Remove what is redundant, or centre the variables, as "
        "center() and poly() do."
    ]


def _ridge_warnings(design: Design, conditioning: Conditioning) -> list[str]:
    if not (names := _unexplained_below(design, conditioning, 1e-5)):
        return []
    return [
        f"In features=, {names} is nearly a combination of other columns. With a ridge the columns are used "
        "as written, so results may be inaccurate. Centre the variables, as center() and poly() do."
    ]
