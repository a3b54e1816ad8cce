"""From policies as users write them to tables of probabilities."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError, listing
from ..logs.logs import Labels
from ..tables.grouping import in_threads_if_long
from ..tables.tables import located
from .by_state import key_columns
from .labels import LabelColumns, columns_of
from .parametric import parametric_of
from .probabilities import action_codes, as_numbers, code_of, is_array, normalize, unwrap

# Policies are copied and checked in blocks that stay in the cache.
BLOCK_ENTRIES = 2**16


@dataclass(frozen=True, eq=False)
class ByStep:
    """A policy that changes with the step. Make one with `by_step`."""

    _steps: tuple[Any, ...]

    def over(self, horizon: int | None, who: str) -> tuple[Any, ...]:
        """Return the policy of each step, if there is one for each."""
        if horizon != len(self._steps):
            raise InputError(
                f"{who} has {len(self._steps)} steps, but horizon={horizon}. "
                f"Pass horizon={len(self._steps)}, or give by_step one policy for each step."
            )
        return self._steps


def by_step(policies: Iterable[Any]) -> ByStep:
    """Make a policy that follows `policies[t]` at step t, counted from the start of the evaluation.

    Args:
        policies: One policy for each step of the horizon, in any form that `Fit.evaluate` takes.

    Example:
        `fit.evaluate({"taper": iv.by_step(["high", "high", "low"])}, horizon=3, discount=1, start="mild")`
    """
    if isinstance(policies, str | Mapping | set | frozenset) or not isinstance(policies, Iterable):
        raise InputError(f"by_step takes a list with one policy per step, not a {type(policies).__name__}.")
    steps = tuple(policies)
    if not steps:
        raise InputError("by_step was given no policies. Give one for each step of the horizon.")
    if any(isinstance(step, ByStep) for step in steps):
        raise InputError("by_step cannot be nested. Give one flat list with a policy for each step.")
    return ByStep(steps)


def policy_tables(
    policies: Any, states: Labels, actions: Labels, horizon: int | None, columns: Sequence[LabelColumns] = ()
) -> tuple[Labels, NDArray[np.float64]]:
    """Return the policies' names and a new table: (P, S, A), or (P, H, S, A) if any changes by step.

    Given the `columns` of the states and of the actions, a learned policy must find its own among them.
    """
    reader = _Reader(states, actions, columns)
    _refuse_parametric(policies, "The policy")
    if hasattr(policies, "columns"):
        return (0,), reader.table(policies, "Policy 0")[None]
    policies = unwrap(policies)
    if is_array(policies):
        tables = reader.stack(policies)
        return tuple(range(len(tables))), tables
    _check_names(policies, states)
    each = [reader.steps(policy, f"Policy {name!r}", horizon) for name, policy in policies.items()]
    return tuple(policies), np.stack(np.broadcast_arrays(*each))


def _refuse_parametric(policy: Any, who: str) -> None:
    if parametric_of(policy) is not None:
        raise InputError(
            f"{who} is parametric, which suits formula and continuous fits only. Here, call its function on "
            "fit.states yourself, and pass the (S, A) or (P, S, A) array of probabilities."
        )


def _check_names(policies: Any, states: Labels) -> None:
    if not isinstance(policies, Mapping):
        raise InputError(
            f"policies must map names to policies or be an array, not a {type(policies).__name__}. "
            "For a single policy, write {'name': policy}."
        )
    if not policies:
        raise InputError("policies is empty. Give at least one, as {'name': policy}.")
    if len(policies) == len(states) and set(policies) == set(states):
        whole = (callable(p) or isinstance(p, ByStep) or getattr(p, "ndim", 0) > 1 for p in policies.values())
        if not all(whole):
            raise InputError(
                f"The policies' names are exactly the states ({listing(states)}), so this looks like one "
                "policy. Write {'name': policy}, or rename the policies if there really are several."
            )


@dataclass(frozen=True)
class _Reader:
    """Reads policies against one set of labels. `who` opens each message, as in "Policy 'always'"."""

    states: Labels
    actions: Labels
    columns: Sequence[LabelColumns] = ()

    @cached_property
    def state_codes(self) -> dict[Hashable, int]:
        return {state: code for code, state in enumerate(self.states)}

    @cached_property
    def action_codes(self) -> dict[Hashable, int]:
        return action_codes(self.actions)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.states), len(self.actions)

    def place(self, who: str, state: int) -> str:
        return who if self.states == (None,) else f"{who} in state {self.states[state]!r}"

    def stack(self, policies: Any) -> NDArray[np.float64]:
        tables = as_numbers(policies, "Policies not given as {'name': policy}", copy=False)
        if tables.ndim not in (2, 3) or tables.shape[-2:] != self.shape or not tables.size:
            raise self.wrong_shape("The array of policies", tables.shape, ", or a stack of such tables")
        given, step = tables.reshape(-1, *self.shape), max(BLOCK_ENTRIES // math.prod(self.shape), 1)
        tables = np.empty(given.shape)

        def read(first: int) -> None:
            block = tables[first : first + step]
            block[:] = given[first : first + step]
            normalize(block, lambda policy, state: self.place(f"Policy {first + policy}", state))

        list(in_threads_if_long(read, range(0, len(given), step), given.size))
        return tables

    def steps(self, policy: Any, who: str, horizon: int | None) -> NDArray[np.float64]:
        if not isinstance(policy, ByStep):
            return self.table(policy, who)
        steps = enumerate(policy.over(horizon, who))
        return np.stack([self.table(current, f"{who} at step {step}") for step, current in steps])

    def table(self, policy: Any, who: str) -> NDArray[np.float64]:
        _refuse_parametric(policy, who)
        with located(who):  # The labels of a single column do not say which it is.
            for own, given in zip(getattr(policy, "_learned_on", ()), self.columns, strict=False):
                own.require_among(given)
        policy = unwrap(policy)
        if is_array(policy):
            table = self.array(policy, who)
        elif isinstance(policy, Mapping) and not (keyed := self.keyed_as(policy, who)).is_mixture(policy):
            table = self.rows(keyed.look_up(policy, who), who)
        elif callable(policy) and code_of(policy, self.action_codes) is None:
            table = self.rows(self.call(policy, who), who)
        else:
            table = np.tile(self.row(policy, who), (len(self.states), 1))
        return normalize(table, lambda state: self.place(who, state))

    def keyed_as(self, policy: Mapping[Any, Any], who: str) -> "_Reader":
        """Return the reader whose states are written like the keys of a mapping from another fit."""
        columns = key_columns(policy)
        if columns is None or columns == columns_of(self.states[0]):
            return self
        try:
            return _Reader(tuple(map(columns.read, self.states)), self.actions)
        except InputError as error:
            raise InputError(f"{who} was written for other states. {error}") from None

    def is_mixture(self, policy: Mapping[Any, Any]) -> bool:
        """Whether the keys can only be actions, as in a bandit's {action: probability}."""
        return all(code_of(key, self.state_codes) is None for key in policy) and (
            self.states == (None,) or any(code_of(key, self.action_codes) is not None for key in policy)
        )

    def array(self, policy: Any, who: str) -> NDArray[np.float64]:
        if hasattr(policy, "columns") and list(policy.columns) != [str(action) for action in self.actions]:
            raise InputError(f"{who} is a table whose columns must be, in order, {listing(self.actions)}.")
        table = as_numbers(policy, f"{who} is a list or an array, so its probabilities")
        if len(self.states) == 1:
            table = np.atleast_2d(table)
        if table.shape != self.shape:
            advice = ". Or use a mapping from state to action, or iv.by_step for a policy that changes"
            raise self.wrong_shape(who, table.shape, advice)
        return table

    def wrong_shape(self, who: str, shape: tuple[int, ...], advice: str) -> InputError:
        return InputError(
            f"{who} has shape {shape}, but needs {self.shape}: a row for each of fit.states and a column "
            f"for each of fit.actions{advice}. Labels that the logs lack can be declared with states= and "
            "actions= in iv.fit."
        )

    def look_up(self, policy: Mapping[Any, Any], who: str) -> list[Any]:
        given = {}
        for state, choice in policy.items():
            code = code_of(state, self.state_codes)
            given[unwrap(state) if code is None else self.states[code]] = choice
        if unknown := [state for state in given if state not in self.state_codes]:
            raise InputError(
                f"{who} names unknown states: {listing(unknown)}. The states are {listing(self.states)}. "
                "Correct the labels, or declare them with states= in iv.fit."
            )
        absent = [state for state in self.states if state not in given]
        if absent and getattr(policy, "default_factory", None) is None:
            raise InputError(
                f"{who} does not say what to do in {listing(absent)}. Give every state a choice."
            )
        given |= {state: policy.default_factory() for state in absent}  # type: ignore[attr-defined]
        return [given[state] for state in self.states]

    def call(self, policy: Any, who: str) -> list[Any]:
        choices = []
        for state in self.states:
            try:
                choices.append(policy(state))
            except Exception as error:
                raise InputError(
                    f"{who} raised {error!r} for state {state!r}. It is called with one state label at a "
                    "time, and must return an action or {action: probability}."
                    + " To pick a row and a column in pandas, write table.loc[tuple(state)]."
                    * (isinstance(error, KeyError) and isinstance(state, tuple))
                ) from error
        return choices

    def rows(self, choices: list[Any], who: str) -> NDArray[np.float64]:
        table = np.zeros(self.shape)
        for state, choice in enumerate(choices):
            action = code_of(choice, self.action_codes)
            if action is None:
                table[state] = self.row(unwrap(choice), self.place(who, state))
            else:
                table[state, action] = 1
        return table

    def row(self, choice: Any, who: str) -> NDArray[np.float64]:
        """Read an action, {action: probability} or a vector of probabilities."""
        row = np.zeros(len(self.actions))
        if is_array(choice):
            vector = as_numbers(choice, f"{who} gives a list or an array, so its probabilities")
            if vector.shape != row.shape:
                raise InputError(
                    f"{who} gives an array of shape {vector.shape}. Give an action, {{action: probability}}, "
                    f"or a probability for each of {listing(self.actions)}."
                )
            return vector
        for label, chance in choice.items() if isinstance(choice, Mapping) else [(choice, 1)]:
            if (
                isinstance(chance, str)
                or not hasattr(unwrap(chance), "__float__")
                or is_array(unwrap(chance))
            ):
                raise InputError(f"{who} gives {label!r} the probability {chance!r}. Give a number.")
            action = code_of(label, self.action_codes)
            if action is not None:
                row[action] = chance
            elif chance != 0:
                raise InputError(
                    f"{who} takes the unknown action {label!r}. The actions are {listing(self.actions)}. "
                    "Correct the label, or declare it with actions= in iv.fit."
                )
        return row
