"""Problems with finitely many states, actions and instrument levels."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import NDArray

from ..core.assessment import Estimator
from ..logs.cells import Cells
from ..logs.policies import policy_tables
from ..logs.start import start_distribution
from ..logs.to_core import to_summary, without_instrument
from .blame import blame
from .engine import Engine
from .problem import Names, Problem, refuse_a_future
from .quantities import Quantities


@dataclass(frozen=True, eq=False, kw_only=True)
class FiniteProblem(Problem):
    """Policies are (S, A) or (H, S, A) tables, and a start is an (S,) array."""

    cells: Cells

    @staticmethod
    def of(
        cells: Cells,
        features: NDArray[np.float64] | None,
        *,
        ridge: float,
        method: str,
        transitions: str,
        instrumented: bool = True,
        mesh: Mesh | None = None,
    ) -> "FiniteProblem":
        summary = to_summary(cells, None if features is None else features.shape[-1])
        with jax.enable_x64(True):
            # On a CPU the host's arrays and the device's are then one and the same.
            summary = jax.device_get(jax.device_put(summary))
        estimator = Estimator(
            summary=summary,
            features=features,
            ridge=np.float64(ridge),
            method=method,
            transitions=transitions,
        )
        return FiniteProblem(
            cells=cells,
            engine=Engine(estimator, None if cells.cluster is None else cells.num_clusters, mesh),
            instrumented=instrumented,
            reward_range=cells.reward_range,
            left_out=cells.left_out,
            concerns=cells.concerns,
            instrument_fixed=cells.instrument_fixed,
        )

    @property
    def features(self) -> NDArray[np.float64] | None:
        return self.engine.source.features

    @property
    def kept_censored(self) -> int:
        cells = self.cells
        return (
            0 if cells.next_state is None else round(cells.count[cells.next_state > len(cells.states)].sum())
        )

    @property
    def pair_names(self) -> Names:
        cells = self.cells
        return cells.actions if cells.states == (None,) else tuple(product(cells.states, cells.actions))

    @property
    def feature_names(self) -> Names:
        return self.pair_names if self.features is None else tuple(range(self.features.shape[-1]))

    @property
    def num_levels(self) -> int:
        """The number of instrument levels in use, counting each state's apart if they are crossed."""
        cells = self.cells
        return len(np.unique(cells.level + cells.crossed * len(cells.levels) * cells.state.astype(np.int64)))

    @property
    def facts(self) -> dict[str, object]:
        sizes = f"{len(self.cells.states):,} × {len(self.cells.actions):,}"
        features = "one per state and action" if self.features is None else f"{self.features.shape[-1]:,}"
        levels = {"Instrument levels": f"{self.num_levels:,}"} if self.instrumented else {}
        return {"States × actions": sizes, "Features": features, **levels}

    def without_instrument(self) -> "FiniteProblem":
        return FiniteProblem.of(
            without_instrument(self.cells),
            self.features,
            ridge=self.engine.source.ridge,
            method="two_stage",
            transitions="instrumented",
            instrumented=False,
            mesh=self.engine.mesh,
        )

    def any_policy(self) -> NDArray[np.float64]:
        return np.full((len(self.cells.states), len(self.cells.actions)), 1 / len(self.cells.actions))

    def start(self, start: Any, discount: float, horizon: int | None) -> NDArray[np.float64]:
        """Read the user's start, after checking that the logs can speak of a future at all."""
        cells = self.cells
        if cells.next_state is None:
            refuse_a_future(discount, horizon)
        counts: dict[str, Any] = {"logged_states": cells.logged_states, "first_states": cells.first_states}
        return start_distribution(start, cells.states, discount=discount, **counts)

    def values(
        self, policies: Any, discount: float, start: Any, horizon: int | None
    ) -> tuple[Names, Quantities]:
        names, tables = policy_tables(policies, self.cells.states, self.cells.actions, horizon)
        start = self.start(start, discount, horizon)
        first = tables[:, 0] if tables.ndim == 4 else tables

        def targets(terms: NDArray[np.intp]) -> NDArray[np.float64]:
            mass = (first[terms] * start[:, None]).reshape(len(terms), -1)
            # einsum, since a threaded BLAS call would spin against the batch that is running.
            features = self.features
            return (
                mass
                if features is None
                else np.einsum("pk,kd->pd", mass, features.reshape(mass.shape[1], -1))
            )

        setting = {"discount": discount, "horizon": horizon, "start": start}
        owner = np.arange(len(names))
        return names, Quantities.single(
            kind="policy", policies=tables, owner=owner, targets=targets, **setting
        )

    def state_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        policy = quantities.policy(row)
        first = policy[0] if policy.ndim == 3 else policy

        def targets(states: NDArray[np.intp]) -> NDArray[np.float64]:
            if self.features is not None:
                return np.einsum("sa,sad->sd", first[states], self.features[states])
            return ((states[:, None] == np.arange(len(first)))[:, :, None] * first).reshape(len(states), -1)

        return self.cells.states, quantities.of_policy(row, "state", len(first), targets)

    def action_values(self, quantities: Quantities, row: int) -> tuple[Names, Quantities]:
        names, features = self.pair_names, self.features
        targets = self.unit_targets if features is None else features.reshape(len(names), -1).__getitem__
        return names, quantities.of_policy(row, "action", len(names), targets)

    def explain(self, quantities: Quantities, row: int) -> str:
        steps = 1 if quantities.discount == 0 else quantities.horizon
        return blame(
            self.engine, self.cells, quantities.policy(row), quantities.start, steps, self.num_levels
        )
