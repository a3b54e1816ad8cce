"""The feature map of finitely many states and actions."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ..core.features.contract import Features, FiniteFeatures
from ..core.features.reading import read_features
from ..core.methods.contract import Method
from ..core.methods.estimator import Estimator
from ..core.methods.two_stage import TWO_STAGE
from ..core.statistics import f_statistics
from ..core.statistics.f_statistics import FStatistics
from ..core.summaries.summary import Summary
from ..core.values.horizon import policy_at
from ..data.cells.to_core import placed_in, to_summary, without_instrument
from ..data.logs.logs import Labels, Logs
from ..data.policies.action_terms import ActionTerms, TableTerms
from ..data.policies.costs import Cost, finite_cost
from ..data.policies.labels import action_columns, shown_labels, state_columns
from ..data.policies.logged import follows_logs, keeping_forced, logged_shares, tabulate_logged
from ..data.policies.policies import policy_tables
from ..data.policies.start import (
    Subgroup,
    counted_rows,
    counts_first_states,
    is_counted,
    read_subgroup,
    start_distribution,
)
from ..data.tables.coding import Coded, objects, rank
from ..data.tables.columns import Floats
from ..errors import InputError
from ..runtime import programs
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities
from .problem import FeatureMap, Names, Problem, StrengthTable
from .unidentified_pairs import explain_pairs


def finite_problem(
    logs: Logs, features: FiniteFeatures, method: Method, ridge: float, mesh: Mesh | None
) -> Problem:
    summary = programs.shared_with_device(to_summary(logs, features))
    estimator = Estimator(summary=summary, features=features, ridge=np.float64(ridge), method=method)
    return Problem(
        engine=Engine(estimator, logs.num_clusters, mesh), logs=logs, feature_map=FiniteMap(logs, features)
    )


def finite_map(problem: Problem, refusal: str) -> "FiniteMap":
    """Return the problem's feature map if it is finite, and otherwise refuse."""
    if not isinstance(problem.feature_map, FiniteMap):
        raise InputError(refusal)
    return problem.feature_map


@dataclass(frozen=True, eq=False)
class FiniteMap(FeatureMap):
    """Policies are (S, A) or (H, S, A) tables, and a start is an (S,) array."""

    first_stage_unit = "state"

    logs: Logs
    features: FiniteFeatures

    @cached_property
    def labels(self) -> tuple[Labels, Labels]:
        """The states and the actions, as the user's functions get them."""
        return shown_labels(self.logs)

    @cached_property
    def listed_labels(self) -> tuple[Labels, Labels]:
        """The same for results, whose text must sort as any text does."""
        return shown_labels(self.logs, ranked=False)

    @property
    def pair_names(self) -> Names:
        logs = self.logs
        return logs.actions if logs.states == (None,) else tuple(product(logs.states, logs.actions))

    @property
    def names(self) -> Names:
        return self.pair_names if self.features.tabular else tuple(range(self.features.width))

    def coefficient_targets(self, terms: NDArray[np.intp]) -> Floats:
        return _pair_targets(None, self.features.width, terms)

    def sizes(self, problem: Problem) -> dict[str, object]:
        sizes: dict[str, object] = {
            "States × actions": f"{len(self.logs.states):,} × {len(self.logs.actions):,}",
            "Features": "one per state and action" if self.features.tabular else f"{self.features.width:,}",
        }
        if self.logs.basis is not None and problem.instrumented:
            return sizes | {"Instrument columns": f"{self.logs.basis.shape[1]:,}"}
        return sizes | ({"Instrument levels": f"{problem.num_levels:,}"} if problem.instrumented else {})

    def uninstrumented(self, problem: Problem) -> Problem:
        if self.logs.basis is not None:
            return super().uninstrumented(problem)
        engine, instrument = problem.engine, problem.engine.source.summary.instrument
        by_state = instrument.num_strata == len(self.logs.states)
        logs = without_instrument(self.logs, by_state * instrument.width // instrument.num_strata)
        return finite_problem(logs, self.features, TWO_STAGE, engine.source.ridge, engine.mesh)

    def any_policy(self) -> Floats:
        return np.full(self.features.policy_shape, 1 / len(self.logs.actions))

    def read_start(self, start: object) -> object:
        return read_subgroup(start, self.logs, self.labels[0])

    def start_column(self, name: Hashable) -> Coded:
        columns = state_columns(self.logs)
        parts = [columns.parts(state)[columns.names.index(name)] for state in self.logs.states]
        order = list(
            dict.fromkeys(
                [*self.logs.orders.get(name, ()), *(rank(parts).values() if columns.joined else parts)]
            )
        )
        places = {label: place for place, label in enumerate(order)}
        return Coded(
            np.array([places[x] for x in parts])[self.logs.start_keys["state"].codes], objects(order)
        )

    def earning(self, problem: Problem, logs: Logs) -> Problem:
        summary = problem.engine.source.summary
        summary = (
            to_summary(logs, self.features) if logs.basis is None else replace(summary, **logs.moments())
        )
        engine = problem.engine.with_rewards(programs.shared_with_device(summary))
        return replace(problem, engine=engine, logs=logs, feature_map=replace(self, logs=logs))

    def start_chances(self, start: object, discount: float) -> Floats:
        """Return the chance of starting in each state."""
        rows, state = counted_rows(start, self.logs.start_rows), self.logs.start_keys["state"].codes

        def count(weight: Floats) -> Floats:
            return np.asarray(np.bincount(state, weight, len(self.logs.states)), float)

        first = None if rows.first is None else count(rows.first)
        source = start.source if isinstance(start, Subgroup) else start
        return start_distribution(
            source, self.labels[0], discount=discount, logged_states=count(rows.count), first_states=first
        )

    def read_policies(
        self, problem: Problem, policies: Any, discount: float, start: object, horizon: int | None
    ) -> tuple[Names, Quantities]:
        logs, summary, logged = self.logs, problem.engine.source.summary, None
        policies, changes = tabulate_logged(policies, logs) if follows_logs(policies) else (policies, [])
        names, tables = policy_tables(
            policies, *self.labels, horizon, (state_columns(logs), action_columns(logs))
        )
        changes = [np.broadcast_to(x, tables.shape[1:] + tables.shape[-1:]) for x in changes]
        if logs.forced is not None:
            tables, changes = keeping_forced(tables, changes, logs)
        chances, first = self.start_chances(start, discount), tables[:, 0] if tables.ndim == 4 else tables
        if is_counted(start):
            rows = placed_in(summary, counted_rows(start, logs.start_rows), logs, self.features.tabular)
            logged = rows.to_core(
                summary, logs.start_keys["state"].codes, len(chances), counts_first_states(start)
            )
        return names, Quantities.single(
            kind="policy",
            policies=tables,
            owner=np.arange(len(names)),
            targets=partial(_targets_from, self.features.array, chances, first),
            discount=discount,
            horizon=horizon,
            start=chances,
            logged_starts=logged,
            from_logged=changes or None,
        )

    def read_cost(self, cost: object, quantities: Quantities | None) -> Cost:
        return finite_cost(cost, *self.labels, self.features.array)

    def action_terms(self, rows: NDArray[np.intp], step: NDArray[np.intp], cost: Cost | None) -> ActionTerms:
        return TableTerms.of(self.logs, self.features.array, rows, step, cost)

    def state_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        first = policy_at(quantities.policy(row), 0)
        targets = partial(_state_targets, self.features.array, first)
        return self.listed_labels[0], quantities.of_policy(row, "state", len(first), targets)

    def action_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        names = self.pair_names
        targets = partial(_pair_targets, self.features.array, len(names))
        return names, quantities.of_policy(row, "action", len(names), targets)

    def by_transition(self, problem: Problem) -> tuple[Summary, Features, Floats]:
        logs = problem.logs.by_transition()
        return to_summary(logs, self.features, in_order=True), self.features, logged_shares(logs)

    def first_stages(self, problem: Problem) -> StrengthTable:
        engine, states, estimator = problem.engine, self.logs.states, problem.engine.estimator
        by_state, skipped = self._levels_by_state(estimator.summary)
        unknown: Any = np.full(len(states), np.nan)
        each = FStatistics(classical=unknown, robust=unknown)
        if not skipped:
            each = engine.judge(f_statistics.by_state, by_state, estimator.features)
        if not skipped and self.features.num_blocks(estimator.summary) == len(states):
            # Σ̂ has a block for each state, so the weakest combination of all lies within one.
            return StrengthTable(states, each, jax.tree.map(np.fmin.reduce, each))
        joint, _ = engine.judge(f_statistics.by_features, *problem.first_stage_rows(), each=False)
        return StrengthTable(states, each, joint, skipped)

    def _levels_by_state(self, summary: Summary) -> tuple[Summary | None, str | None]:
        """Return the logs with the state in the instrument, or the reason why that cannot be."""
        logs = self.logs
        if logs.basis is not None:
            return None, "the instrument is a basis that the states share"
        if summary.instrument.num_strata == len(logs.states):
            return summary, None
        keys = {role: key for role, key in logs.keys.items() if role != "next_state"}
        try:
            return to_summary(
                replace(logs, keys=keys, crossed=True, followed=None), read_features(summary, None)
            ), None
        except InputError:
            return None, "the table of levels by states and actions would be too large"

    def explain(self, problem: Problem, quantities: Quantities, row: int) -> str:
        return explain_pairs(
            problem,
            quantities.policy(row),
            quantities.start,
            quantities.horizon if quantities.discount else 1,
        )


def _targets_from(table: Floats | None, start: Floats, first: Floats, terms: NDArray[np.intp]) -> Floats:
    """Return Σ start(s) π(a|s) φ(s, a) for some policies. The `table` of φ is None if it is one-hot."""
    mass = first[terms].reshape(len(terms), -1) * np.repeat(start, first.shape[2])
    return mass if table is None else mass @ table.reshape(-1, table.shape[2])


def _state_targets(table: Floats | None, first: Floats, states: NDArray[np.intp]) -> Floats:
    """Return Σₐ π(a|s) φ(s, a) for some states."""
    if table is None:
        own_state = states[:, None] == np.arange(len(first))
        return (own_state[:, :, None] * first[states, None, :]).reshape(len(states), -1)
    return np.einsum("sa,sad->sd", first[states], table[states])


def _pair_targets(table: Floats | None, num_pairs: int, pairs: NDArray[np.intp]) -> Floats:
    """Return φ(s, a) for some pairs."""
    if table is None:
        return 1.0 * (pairs[:, None] == np.arange(num_pairs))
    return table[np.divmod(pairs, table.shape[1])]
