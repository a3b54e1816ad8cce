"""Problems with finitely many states and actions."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ..core.features.contract import Features, FiniteFeatures
from ..core.methods.contract import Method
from ..core.methods.estimator import Estimator
from ..core.methods.two_stage import TWO_STAGE
from ..core.statistics import f_statistics
from ..core.statistics.assessment import identified_pairs
from ..core.statistics.f_statistics import FStatistics
from ..core.summaries.summary import Summary
from ..core.uncertainty.starts import LoggedStarts
from ..core.values.horizon import policy_at
from ..data.cells.cells import Cells, Labels
from ..data.cells.to_core import one_cell_for_each_row, placed_in, to_summary, without_instrument
from ..data.policies.costs import Cost, finite_cost
from ..data.policies.labels import shown_labels
from ..data.policies.logged import follows_logs, logged_shares, tabulate_logged
from ..data.policies.policies import policy_tables
from ..data.policies.start import Subgroup, counted_rows, counts_first_states, is_counted, start_distribution
from ..data.policies.subgroups import read_subgroup
from ..data.rows.weights import RowCount
from ..data.tables.coding import Mask
from ..data.tables.columns import Floats
from ..errors import InputError
from ..runtime import programs
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities
from .problem import Names, Problem, StrengthTable
from .unidentified_pairs import explain_pairs
from .value_range import StepRewards


@dataclass(frozen=True, eq=False, kw_only=True)
class FiniteProblem(Problem):
    """Policies are (S, A) or (H, S, A) tables, and a start is an (S,) array."""

    first_stage_unit = "state"

    cells: Cells

    @staticmethod
    def of(
        cells: Cells, features: FiniteFeatures, method: Method, ridge: float, mesh: Mesh | None
    ) -> "FiniteProblem":
        summary = programs.shared_with_device(to_summary(cells, features))
        estimator = Estimator(summary=summary, features=features, ridge=np.float64(ridge), method=method)
        engine = Engine(estimator, None if cells.cluster is None else cells.num_clusters, mesh)
        return FiniteProblem(cells=cells, engine=engine, facts=cells.facts, history=cells.history)

    def require_finite(self, refusal: str) -> "FiniteProblem":
        return self

    @cached_property
    def labels(self) -> tuple[Labels, Labels]:
        """The states and the actions, as the user's functions get them."""
        return shown_labels(self.cells)

    @cached_property
    def listed_labels(self) -> tuple[Labels, Labels]:
        """The same for results, whose text must sort as any text does."""
        return shown_labels(self.cells, ranked=False)

    @property
    def has_next_states(self) -> bool:
        return self.cells.next_state is not None

    @property
    def endings(self) -> RowCount:
        cells = self.cells
        return RowCount.of(cells.count, cells.weights, cells.next_state == np.int32(len(cells.states)))

    @property
    def kept_censored(self) -> int:
        cells = self.cells
        censored = slice(0) if cells.next_state is None else cells.next_state > len(cells.states)
        return RowCount.of(cells.count, cells.weights, censored).rows

    @property
    def pair_names(self) -> Names:
        cells = self.cells
        return cells.actions if cells.states == (None,) else tuple(product(cells.states, cells.actions))

    @property
    def feature_names(self) -> Names:
        return self.pair_names if self.features.tabular else tuple(range(self.features.width))

    @cached_property
    def num_levels(self) -> int:
        return super().num_levels if self.cells.basis is not None else _distinct(self.cells.full_level)

    def logged_step_rewards(self) -> StepRewards:
        return StepRewards.of(self.cells, self.features.tabular)

    @property
    def sizes(self) -> dict[str, object]:
        sizes: dict[str, object] = {
            "States × actions": f"{len(self.cells.states):,} × {len(self.cells.actions):,}",
            "Features": "one per state and action" if self.features.tabular else f"{self.features.width:,}",
        }
        if self.cells.basis is not None and self.instrumented:
            return sizes | {"Instrument columns": f"{self.cells.basis.shape[1]:,}"}
        return sizes | ({"Instrument levels": f"{self.num_levels:,}"} if self.instrumented else {})

    def without_instrument(self) -> "FiniteProblem":
        features: Any = self.features
        instrument = self.engine.source.summary.instrument
        if self.cells.basis is not None:
            from ..data.matrices.layout import uninstrumented  # Plain fits are spared SciPy's import.

            return replace(
                self,
                engine=replace(self.engine, source=uninstrumented(self.engine.source)),
                instrumented=False,
            )
        by_state = instrument.num_strata == len(self.cells.states)
        cells = without_instrument(self.cells, by_state * instrument.width // instrument.num_strata)
        plain = FiniteProblem.of(cells, features, TWO_STAGE, self.engine.source.ridge, self.engine.mesh)
        return replace(plain, instrumented=False)

    def any_policy(self) -> NDArray[np.float64]:
        return np.full(self.features.policy_shape, 1 / len(self.cells.actions))

    def read_start(self, start: Any) -> Any:
        return read_subgroup(start, self.cells, self.labels[0])

    def start(self, start: Any, discount: float, horizon: int | None) -> NDArray[np.float64]:
        """Read the user's start, after checking that the logs can speak of a future at all."""
        self.require_evaluable(discount, horizon)
        if isinstance(start, Subgroup):
            count = np.bincount(self.cells.start_row_state, start.weight, len(self.cells.states))
            return count / count.sum()
        counts: dict[str, Any] = {
            "logged_states": self.cells.logged_states,
            "first_states": self.cells.first_states,
        }
        return start_distribution(start, self.labels[0], discount=discount, **counts)

    def _logged_starts(self, start: Any) -> LoggedStarts | None:
        if not is_counted(start):
            return None
        cells, first = self.cells, counts_first_states(start)
        summary = self.engine.source.summary
        rows = placed_in(summary, counted_rows(start, cells.start_rows), cells, self.features.tabular)
        return rows.to_core(summary, cells.start_row_state, len(cells.states), first)

    def values(
        self, policies: Any, discount: float, start: Any, horizon: int | None
    ) -> tuple[Names, Quantities]:
        policies, changes = (
            tabulate_logged(policies, self.cells) if follows_logs(policies) else (policies, [])
        )
        names, tables = policy_tables(policies, *self.labels, horizon)
        from_logged = [np.broadcast_to(x, tables.shape[1:] + tables.shape[-1:]) for x in changes] or None
        logged, start = self._logged_starts(start), self.start(start, discount, horizon)
        first = tables[:, 0] if tables.ndim == 4 else tables
        targets = partial(_targets_from, self.features.array, start, first)
        setting = {"discount": discount, "horizon": horizon, "start": start, "logged_starts": logged}
        setting |= {"from_logged": from_logged}
        return names, Quantities.single(
            kind="policy", policies=tables, owner=np.arange(len(names)), targets=targets, **setting
        )

    def read_cost(self, cost: Any, quantities: Quantities | None) -> Cost:
        return finite_cost(cost, *self.labels, self.features.array)

    def state_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        first = policy_at(quantities.policy(row), 0)
        targets = partial(_state_targets, self.features.array, first)
        return self.listed_labels[0], quantities.of_policy(row, "state", len(first), targets)

    def action_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        names = self.pair_names
        targets = partial(_pair_targets, self.features.array, len(names))
        return names, quantities.of_policy(row, "action", len(names), targets)

    def by_row(self) -> tuple[Summary, Features, Any]:
        cells = one_cell_for_each_row(self.cells)
        return to_summary(cells, self.features, in_order=True), self.features, logged_shares(cells)

    def identified_pairs(self) -> tuple[Mask, Mask]:
        """Say for which (s, a) the logs determine the mean reward, and for which they lack the next state."""
        return self.engine.judge(identified_pairs, self.engine.estimator.summary, self.engine.model)

    def first_stage_f(self) -> StrengthTable:
        engine, states, estimator = self.engine, self.cells.states, self.engine.estimator
        by_state, skipped = self._levels_by_state()
        unknown: Any = np.full(len(states), np.nan)
        each = FStatistics(classical=unknown, robust=unknown)
        if not skipped:
            each = engine.judge(f_statistics.by_state, by_state, estimator.features)
        if not skipped and self.features.num_blocks(estimator.summary) == len(states):
            # Σ̂ has a block for each state, so the weakest combination of all lies within one.
            return StrengthTable(states, each, jax.tree.map(np.fmin.reduce, each))
        joint, _ = engine.judge(f_statistics.by_features, *self.first_stage_rows(), each=False)
        return StrengthTable(states, each, joint, skipped)

    def _levels_by_state(self) -> tuple[Summary | None, str | None]:
        """Return the logs with the state in the instrument, or the reason why that cannot be."""
        summary = self.engine.estimator.summary
        if self.cells.basis is not None:
            return None, "the instrument is a basis that the states share"
        if summary.instrument.num_strata == len(self.cells.states):
            return summary, None
        try:
            return to_summary(
                replace(self.cells, crossed=True, next_state=None), summary.read_features(None)
            ), None
        except InputError:
            return None, "the table of levels by states and actions would be too large"

    def explain(self, quantities: Quantities, row: int) -> str:
        return explain_pairs(
            self, quantities.policy(row), quantities.start, quantities.horizon if quantities.discount else 1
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


def _distinct(codes: NDArray[Any]) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(codes))))
