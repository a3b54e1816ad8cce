"""The feature map of states and actions that are rows of a table, as in a formula."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import jax
import numpy as np
from numpy.typing import NDArray

from ..core.absorption.hidden_noise import HiddenNoise
from ..core.features.contract import Features
from ..core.features.per_row import PerRow
from ..core.instruments.basis import Basis
from ..core.methods.contract import Method
from ..core.methods.estimator import Estimator
from ..core.statistics import f_statistics
from ..core.summaries.rows import RowSummary
from ..core.summaries.summary import Summary
from ..core.uncertainty.starts import LoggedStarts
from ..data.formulas.action_terms import RowTerms
from ..data.formulas.costs import formula_cost
from ..data.formulas.design import Design
from ..data.formulas.expectations import NextFeatures, RowFeatures, read_policies
from ..data.formulas.factor_codes import Factor
from ..data.formulas.fixed_effects import FixedEffects
from ..data.formulas.forced import Forced
from ..data.formulas.frames import DistinctRows, Frames
from ..data.formulas.region import LoggedRegion
from ..data.formulas.richer_instrument import RicherInstrument
from ..data.formulas.specification import Specification
from ..data.formulas.starts import read_subgroup, start_column, start_states, state_of_rows
from ..data.logs.logs import Logs
from ..data.matrices import layout
from ..data.matrices.conditioning import FEW_DIGITS, Conditioning, condition, conditioned_basis
from ..data.matrices.layout import HostMatrix
from ..data.matrices.padding import at_cells, padded_size
from ..data.policies.action_terms import ActionTerms
from ..data.policies.costs import Cost
from ..data.policies.logged import follows_logs
from ..data.policies.start import counted_rows, counts_first_states, is_counted
from ..data.rows.weights import for_each_cell
from ..data.tables.coding import Coded
from ..data.tables.tables import located
from ..errors import listing
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities, looks_ahead
from .problem import FeatureMap, Names, Problem, StrengthTable
from .unidentified_terms import explain_terms

# Beyond this, features that are mostly zeros are handed to the user in the core's sparse form.
MOST_DENSE_ENTRIES = 2**27


def formula_problem(
    specification: Specification, frames: Frames, method: Method, ridge: float, effects: Sequence[Factor] = ()
) -> Problem:
    """Any `effects` are yet to be absorbed, which leaves no zeros in the columns."""
    logs, cells, types = frames.logs, frames.cells.frame, frames.style.types
    with located("features="):
        # Censored rows take part, since their states are other rows' next states.
        design = Design.of(specification.features, types, frames.logged.frame, frames.logged.rows)
        features = design.matrix(cells)
    with located("instrument="):
        instrument = Design.of(specification.instrument, types, cells, frames.cells.rows)
        basis = instrument.matrix(cells) if logs.basis is None else logs.basis

    # Exogenous features come first, so that they stay exogenous.
    order = np.argsort([name not in instrument.names for name in design.names], kind="stable")
    conditioning = condition(features, logs.count, order)
    basis, basis_conditioning = conditioned_basis(basis, logs.count, dense=bool(effects))
    warnings = _few_digits(design, conditioning)
    warnings += _few_digits(instrument, basis_conditioning) if logs.basis is None else []
    if ridge:  # It penalises the coefficients as written, so the coordinates must stay.
        warnings += _ridge_warnings(design, conditioning)
        conditioning = Conditioning(None, {})
    features = conditioning.apply(features)
    slots = None if effects else layout.choose_slots(layout.slots_needed(features), features.shape[1])

    feature_map = FormulaMap(
        specification=specification,
        frames=frames,
        rows=RowFeatures(
            design=design, conditioning=conditioning, actions=specification.actions, slots=slots
        ),
        fixed_effects=FixedEffects.of(specification, frames, design, instrument, effects),
        region=logged_region(specification, frames),
    )
    logs = replace(logs, facts=logs.facts.with_warnings(warnings))
    return per_row_problem(
        logs, feature_map, PerRow(rows=layout.to_core(features, slots)), basis, method, ridge
    )


def per_row_problem(
    logs: Logs, feature_map: "FormulaMap", features: PerRow, basis: Any, method: Method, ridge: float
) -> Problem:
    """Fit the cells, given their features and their instrument in the core's form."""
    summary = RowSummary(instrument=Basis(rows=basis), **logs.moments())
    estimator = Estimator(summary=summary, features=features, ridge=np.float64(ridge), method=method)
    return Problem(engine=Engine(estimator, logs.num_clusters), logs=logs, feature_map=feature_map)


def logged_region(specification: Specification, frames: Frames) -> LoggedRegion:
    state = tuple(name for name in specification.state if name not in frames.carried)
    return LoggedRegion(frames.logged, state, specification.actions)


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaMap(FeatureMap):
    """A policy is its expected features at each row's next state, and a start is its mean features."""

    more_features = "add curves or products to features= and to the instrument, or use iv.fit_continuous"

    specification: Specification
    frames: Frames
    rows: RowFeatures
    region: LoggedRegion
    fixed_effects: FixedEffects | None = None

    @property
    def names(self) -> Names:
        return self.rows.design.names

    @property
    def unconfounded(self) -> bool:
        return self.specification.unconfounded

    @property
    def relevant_columns(self) -> tuple[str, ...]:
        """The state columns that the features depend on."""
        return tuple(name for name in self.specification.state if name not in self.frames.carried)

    def coefficient_targets(self, terms: NDArray[np.intp]) -> NDArray[np.float64]:
        return np.asarray(self.rows.conditioning.apply(1.0 * (terms[:, None] == np.arange(self.rows.width))))

    def sizes(self, problem: Problem) -> dict[str, object]:
        specification, logged = self.specification, self.frames.cells.frame
        sizes: dict[str, object] = {
            "Action": "; ".join(f"{name}, logged {_extent(logged[name])}" for name in specification.actions),
            "State": ", ".join(map(str, specification.state)) or "none",
            "Features": f"{len(self.names):,}",
        }
        if specification.held:
            sizes["Held fixed from step to step"] = ", ".join(map(str, specification.held))
        if problem.instrumented:
            sizes["Instrument columns"] = f"{problem.engine.source.summary.instrument.width:,}"
        return sizes

    def to_core(self, problem: Problem) -> tuple[Summary, Any]:
        """Undo the pooling, the padding and the conditioning, which a hand-built policy knows nothing of."""
        frames, summary = self.frames, problem.engine.source.summary
        cell, matrix = frames.cells.kinds, self.rows.design.matrix(frames.cells.frame)
        too_large = self.rows.slots is not None and len(cell) * matrix.shape[1] > MOST_DENSE_ENTRIES
        features = layout.to_core(matrix, layout.slots_needed(matrix) if too_large else None)
        by_row, features = jax.tree.map(
            lambda leaf: leaf[cell], (replace(summary, weights=None, ways=None), features)
        )
        weights: Any = for_each_cell(summary.weights, lambda values: values[cell])
        count: Any = frames.count * (weights.typical if weights else 1)
        by_row = replace(by_row, weights=weights and replace(weights, spread=0 * count), ways=summary.ways)
        return replace(by_row, count=count, total=count * frames.reward, ssd=0 * count), features

    def any_policy(self) -> Any:
        return NextFeatures(
            features=self.rows, rows=self.frames, names=(None,), plans=((None,),), steps=None
        )[0]

    def read_start(self, start: object) -> object:
        return read_subgroup(start, self.frames, self.specification.state)

    def start_column(self, name: Hashable) -> Coded:
        return start_column(cast(str, name), self.frames)

    def earning(self, problem: Problem, logs: Logs) -> Problem:
        engine = problem.engine.with_rewards(self._with_rewards(problem, logs))
        return replace(
            problem, engine=engine, logs=logs, feature_map=replace(self, frames=self.frames.earning(logs))
        )

    def _with_rewards(self, problem: Problem, logs: Logs) -> Summary:
        return replace(problem.engine.source.summary, **logs.moments())

    def start_states(self, start: object, discount: float, with_actions: bool = False) -> DistinctRows:
        return start_states(start, self.frames, self.specification.state, discount, with_actions)

    def opening(
        self, start: object, discount: float, with_actions: bool
    ) -> tuple[DistinctRows, Forced | None]:
        """Return the start's states, and where a policy has no say in them."""
        with_actions |= self.frames.logs.forced is not None and is_counted(start)
        states = self.start_states(start, discount, with_actions)
        return states, Forced.at_start(self.frames, self.specification.actions, states, start)

    def action_terms(self, rows: NDArray[np.intp], step: NDArray[np.intp], cost: Cost | None) -> ActionTerms:
        return RowTerms.of(self.rows, self.frames, rows, step, cost)

    def read_policies(
        self, problem: Problem, policies: Any, discount: float, start: object, horizon: int | None
    ) -> tuple[Names, Quantities]:
        states, forced = self.opening(start, discount, follows_logs(policies, first_step=True))
        following, at_start, targets = read_policies(
            policies, self.rows, self.frames, states, horizon, looks_ahead(discount, horizon), forced
        )
        logged = (
            self._logged_starts(problem.engine.source.summary, states, start) if is_counted(start) else None
        )
        return following.names, Quantities.single(
            kind="policy",
            policies=following,
            owner=np.arange(len(targets)),
            targets=targets.__getitem__,
            discount=discount,
            horizon=horizon,
            start=targets,
            logged_starts=logged or self._hidden_noise(problem.engine.source.summary, states),
            start_policies=at_start if logged else None,
        )

    def _logged_starts(self, summary: Summary, states: DistinctRows, start: object) -> LoggedStarts | None:
        rows, state = (
            counted_rows(start, self.frames.logs.start_rows),
            state_of_rows(states, self.frames, start),
        )
        return rows.to_core(summary, state, padded_size(len(states.count)), counts_first_states(start))

    def _hidden_noise(self, summary: Summary, states: DistinctRows) -> HiddenNoise | None:
        in_clusters = self.fixed_effects.in_clusters if self.fixed_effects else None
        exact: Any = summary.absorbed.exact if summary.absorbed else np.zeros(len(summary.count), bool)
        if in_clusters is None and not exact.any():
            return None
        chance: Any = states.count / states.count.sum()
        return HiddenNoise(
            chance=chance, shared=0, num_units=2 * len(exact), in_clusters=in_clusters, exact=exact
        )

    def read_cost(self, cost: object, quantities: Quantities | None) -> Cost:
        assert quantities is not None and isinstance(quantities.policies, NextFeatures)
        return formula_cost(cost, quantities.policies)

    def by_transition(self, problem: Problem) -> tuple[Summary, Features, Any]:
        logs, cells, source = (
            problem.logs.by_transition(),
            problem.logs.transition_cells,
            problem.engine.source,
        )
        logged, columns = self.frames.cells.frame, self.specification.actions
        middle = _typical_row(logged[columns[0]])
        typical = tuple(logged[name].iloc[middle] for name in columns)
        start = DistinctRows.of(logged[list(self.specification.state)][:1], np.ones(1))
        policy = read_policies({"typical": typical}, self.rows, self.frames, start, None, True)[0][0]

        instrument, policy = at_cells((source.summary.instrument, self.next_features(problem, policy)), cells)
        features = source.features.row_by_row().of_rows(partial(at_cells, cells=cells))
        if logs.basis is not None:
            instrument = self._nudge_basis(problem, logs.basis[logs.level], logs.count)
        return RowSummary(instrument=instrument, **logs.moments()), features, policy

    def _nudge_basis(self, problem: Problem, crossed: HostMatrix, count: NDArray[np.float64]) -> Basis:
        """Return the instrument of `by_transition` for `iv.randomized`."""
        return Basis(rows=conditioned_basis(crossed, count, dense=bool(self.specification.absorbed))[0])

    def first_stages(self, problem: Problem) -> StrengthTable:
        joint, each = problem.engine.judge(f_statistics.by_features, *problem.first_stage_rows(), each=True)
        endogenous = np.flatnonzero(~np.isinf(each.classical))
        names = tuple(self.rows.design.names[column] for column in endogenous)
        return StrengthTable(names, jax.tree.map(lambda values: values[endogenous], each), joint)

    def explain(self, problem: Problem, quantities: Quantities, row: int) -> str:
        return explain_terms(problem, self.specification, self.rows, quantities, row)

    def richer_instrument(self, cells: NDArray[np.intp]) -> RicherInstrument:
        return RicherInstrument.of(self.specification, self.frames, cells, self.relevant_columns)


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
