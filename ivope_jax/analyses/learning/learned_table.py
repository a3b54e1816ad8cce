"""A learned policy for finitely many states and actions."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...data.arguments import PROBABILITY_TOLERANCE
from ...data.logs.logs import Labels
from ...data.policies.by_state import ByState
from ...data.policies.labels import LabelColumns
from ...data.policies.new_rows import state_codes
from ...data.policies.probabilities import code_of
from ...data.policies.stored.file import Document
from ...data.policies.stored.labels import read_distinct, write_labels
from ...errors import InputError, listing, warn
from ...problems.estimates import Estimates
from ...report import plots
from ..descriptions import axis_label
from .acting import act
from .learned import LearnedPolicy
from .report import describe_actions, describe_loaded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedTable(LearnedPolicy):
    """It finds its state and action columns in another fit by name."""

    _states: Labels
    _actions: Labels
    _columns: LabelColumns = LabelColumns()
    _action_columns: LabelColumns = LabelColumns("action")
    _policy: NDArray[np.float64]
    # The code of the action for states that the fit did not have; None if `allowed` might forbid it.
    _usual: int | None
    _gains: Callable[[], tuple[NDArray[np.intp], Estimates]] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_gains": None}  # It holds the logs.

    @property
    def params(self) -> NDArray[np.float64]:
        return self.policy

    @property
    def policy(self) -> NDArray[np.float64]:
        return self._policy.copy()

    @property
    def by_state(self) -> dict[Hashable, dict[Hashable, float]]:
        return ByState(zip(self._states, map(self._choice, self._policy), strict=True), self._learned_on)

    @property
    def _learned_on(self) -> tuple[LabelColumns, LabelColumns]:
        return self._columns, self._action_columns

    def __call__(self, state: Any = None) -> dict[Hashable, float]:
        if hasattr(state, "__len__") and not isinstance(state, str | bytes | tuple):
            raise InputError("A learned policy takes one state's label, so it does not suit a formula fit.")
        state, names = self._columns.read(state), self._columns.names
        if (code := code_of(state, self._codes)) is not None:
            return self._choice(self._policy[code])
        if len(names) > 1 and self._columns.parts(state) is not state:
            raise InputError(
                f"The policy was learned on the state columns {listing(names, 20)}, and the state {state!r} "
                "does not give them all. Put them in state=, or learn a policy without them."
            )
        unseen = f"The policy was learned without the state {state!r}"
        remedy = "Declare it with states= in iv.fit, or choose: lambda s: learned.by_state.get(s, action)."
        if self._usual is None:
            raise InputError(f"{unseen}, and does not know what is allowed there. {remedy}")
        warn(f"{unseen}. There it takes the most logged action, {self._actions[self._usual]!r}. {remedy}")
        return {self._actions[self._usual]: 1.0}

    def _predict(self, table: Any, rng: np.random.Generator | None) -> NDArray[Any]:
        return act([(self._policy, state_codes(table, self._columns, self._codes))], self._actions, rng)

    def _chances(self, table: Any) -> tuple[Labels, NDArray[np.float64]]:
        return self._actions, self._policy[state_codes(table, self._columns, self._codes)]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        def named(state: Hashable) -> str:
            parts = zip(self._columns.names, self._columns.parts(state), strict=True)
            return ", ".join(f"{name} = {part}" for name, part in parts) or "all"

        if self._gains is None:
            names = list(map(named, self._states))
            return plots.first_stage(names, self._actions, self._policy, label="chance of each action", ax=ax)
        shown, gains = self._gains()
        label = f"{axis_label(gains)}, if only this state changes from today (optimistic)"
        names, interval = [named(self._states[state]) for state in shown], gains.interval(0.95)
        return plots.choices(
            names, self._actions, self._policy[shown], gains.value, interval, label=label, ax=ax
        )

    def _stored(self) -> Document:
        return {
            "kind": "table",
            "state_columns": _written(self._columns),
            "action_columns": _written(self._action_columns),
            "states": write_labels(self._states, "The state"),
            "actions": write_labels(self._actions, "The action"),
            "choices": [[[int(a), float(row[a])] for a in np.flatnonzero(row)] for row in self._policy],
            "usual_action": self._usual,
        }

    @staticmethod
    def _restored(document: Document) -> "LearnedTable":
        of_state, of_action = (_read(role, document[f"{role}_columns"]) for role in ("state", "action"))
        states = of_state.shown(read_distinct(document["states"]))
        actions = of_action.shown(read_distinct(document["actions"]))
        places = {place: place for place in range(len(actions))}  # Unlike an array, it refuses -1.
        policy, usual = np.zeros((len(states), len(actions))), document["usual_action"]
        for row, choice in zip(policy, document["choices"], strict=True):
            for action, chance in choice:
                row[places[action]] = chance
        if not (policy.min() >= 0 and np.abs(policy.sum(axis=1) - 1).max() <= PROBABILITY_TOLERANCE):
            raise ValueError("a state's choices are not probabilities")
        converged = bool(document["converged"])
        return LearnedTable(
            converged=converged,
            _states=states,
            _actions=actions,
            _columns=of_state,
            _action_columns=of_action,
            _policy=policy,
            _usual=None if usual is None else places[usual],
            _curve=np.zeros(0),
            _report=(
                describe_loaded(
                    converged, {"State columns": of_state.names, "Action columns": of_action.names}
                ),
                describe_actions(states, actions, policy, of_state, of_action),
            ),
        )

    def _choice(self, chances: NDArray[np.float64]) -> dict[Hashable, float]:
        return {self._actions[action]: float(chances[action]) for action in np.flatnonzero(chances)}

    @cached_property
    def _codes(self) -> dict[Hashable, int]:
        return {state: code for code, state in enumerate(self._states)}


def _written(columns: LabelColumns) -> Document:
    return {
        "names": write_labels(columns.names, "The column name"),
        "named": columns.named,
        "width": columns.width,
        "source": columns.source,
        "alike": columns.alike,
    }


def _read(role: str, entry: Document) -> LabelColumns:
    names, named, alike = read_distinct(entry["names"]), bool(entry["named"]), bool(entry["alike"])
    return LabelColumns(role, names, named, int(entry["width"]), int(entry["source"]), alike)
