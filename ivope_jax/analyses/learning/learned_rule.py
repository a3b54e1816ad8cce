"""A learned policy that is a function of parameters."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...data.formulas.encoding import Encoding
from ...data.formulas.new_states import read_states
from ...data.formulas.outputs import CHUNK_ROWS, Outputs
from ...data.formulas.probe_states import ProbeStates
from ...data.policies.parametric import Parametric, UsersFunction, policy_of
from ...data.policies.stored.file import Document
from ...data.policies.stored.labels import read_distinct, write_labels
from ...data.policies.stored.params import read_array, read_params, write_array, write_params
from ...data.tables.tables import located
from ...errors import InputError
from .acting import act, draw_normal
from .learned import LearnedPolicy
from .report import describe_loaded, describe_parameters

# The most probabilities that `predict` holds at a time.
BLOCK_ENTRIES = 2**22


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LearnedRule(LearnedPolicy):
    """Fits ask its `_parametric`, which keeps the columns, codes and actions that it was learned with."""

    _learned: Parametric
    _probes: ProbeStates

    @property
    def _encoding(self) -> Encoding:
        assert self._learned._encoding is not None
        return self._learned._encoding

    @property
    def _parametric(self) -> Parametric:
        return self._learned

    @property
    def params(self) -> Any:
        return self._learned.params

    @property
    def policy(self) -> NDArray[np.float64]:
        _no_table()

    @property
    def by_state(self) -> dict[Hashable, dict[Hashable, float]]:
        _no_table()

    def __call__(self, state: Any = None) -> Any:
        with located("The learned policy"):
            states = read_states({} if state is None else state, self._encoding)
            if not len(states):
                raise InputError("it needs at least one state.")
            return self._encoding.answer(self._outputs(states))

    def _outputs(self, states: pd.DataFrame) -> Any:
        return Outputs(self._learned, self._encoding, states, len(states))[0]

    def _states(self, table: Any) -> pd.DataFrame:
        states = read_states(table, self._encoding)
        if cause := self._probes.disagreement(self._learned, self._encoding):
            raise InputError(
                f"apply is no longer the function that it was learned with. {cause} Something that it reads "
                "has changed: restore that, or learn the policy again."
            )
        return states

    def _chances(self, table: Any) -> tuple[Sequence[Hashable], NDArray[np.float64]]:
        if self._encoding.bounds is not None:
            raise InputError(
                "a continuous action has no chances. Log what learned(table) returns: the actions or, for "
                "iv.gaussian, their means and standard deviations."
            )
        states, levels = self._states(table), self._encoding.levels
        return levels, self._outputs(states) if len(states) else np.zeros((0, len(levels)))

    def _predict(self, table: Any, rng: np.random.Generator | None) -> NDArray[Any]:
        encoding, states = self._encoding, self._states(table)
        if encoding.bounds is not None:
            outputs = self._outputs(states) if len(states) else np.zeros(0)
            return encoding.clipped(outputs if outputs.ndim == 1 else draw_normal(outputs, rng))

        def blocks() -> Iterator[tuple[Any, Any]]:
            step = CHUNK_ROWS * max(BLOCK_ENTRIES // (CHUNK_ROWS * len(encoding.levels)), 1)
            for begin in range(0, len(states), step):
                chances = self._outputs(states.iloc[begin : begin + step])
                yield chances, np.arange(len(chances))

        return act(blocks(), encoding.levels, rng)

    def _stored(self) -> Document:
        encoding, probes = self._encoding, self._probes
        if not len(probes.states):
            raise InputError(
                "apply cannot be vouched for in a file, since it is not finite at any of the made-up states "
                "by which load_policy would know it. Make it finite throughout the range of each column."
            )
        return {
            "kind": "parametric",
            "apply": _name(self._learned.apply),
            "state_columns": write_labels(encoding.state, "The column name"),
            "categories": [
                write_labels(encoding.categories[name], f"In column {name!r}, the label")
                if name in encoding.categories
                else None
                for name in encoding.state
            ],
            "action_columns": write_labels(encoding.action, "The column name"),
            "numeric_action": encoding.numeric,
            # A rule that returns actions has no use for the logged ones.
            "actions": [] if encoding.bounds else write_labels(encoding.levels, "The action"),
            "bounds": encoding.bounds and [float(end) for end in encoding.bounds],
            "gaussian": encoding.gaussian,
            "x64": self._learned._rule.apply.x64,
            "params": write_params(self.params),
            "witness_states": write_array(probes.states, "The made-up states"),
            "witness_outputs": write_array(probes.outputs, "The outputs of apply"),
        }

    @staticmethod
    def _restored(document: Document, apply: Any, like: Any) -> "LearnedRule":
        encoding, saved = _read_encoding(document), document["apply"]
        probes = ProbeStates(read_array(document["witness_states"]), read_array(document["witness_outputs"]))
        rows, width = probes.states.shape
        expected = (rows, *[2] * encoding.gaussian) if encoding.bounds else (rows, len(encoding.levels))
        if not rows or width != len(encoding.state) or probes.outputs.shape != expected:
            raise ValueError("its witnesses do not suit its columns and actions")
        if not callable(apply):
            raise InputError(
                "This policy is parametric, and a policy file holds no code. Pass apply=, the function "
                f"{saved!r} that was given to iv.parametric."
            )
        function, params = UsersFunction(apply, bool(document["x64"])), read_params(document["params"], like)
        learned = replace(policy_of(function, params, False, encoding.gaussian), _encoding=encoding)
        if cause := probes.disagreement(learned, encoding):
            raise InputError(
                f"apply={_name(apply)} does not act as the function {saved!r} did when the policy was "
                f"learned. {cause} Pass that function, with the same constants and, if the parameters had "
                "classes of your own, like=."
            )
        converged = bool(document["converged"])
        return LearnedRule(
            converged=converged,
            _learned=learned,
            _probes=probes,
            _curve=np.zeros(0),
            _report=(
                describe_loaded(converged, {"Action columns": encoding.action}),
                describe_parameters(learned, None, []),
            ),
        )


def _read_encoding(document: Document) -> Encoding:
    state, bounds = read_distinct(document["state_columns"]), document["bounds"]
    if bounds is not None and not (len(bounds) == 2 and bounds[0] < bounds[1]):
        raise ValueError("its bounds are not a range")
    categories = zip(state, document["categories"], strict=True)
    return Encoding(
        state=state,
        categories={name: read_distinct(labels) for name, labels in categories if labels is not None},
        action=read_distinct(document["action_columns"]),
        levels=read_distinct(document["actions"]),
        numeric=bool(document["numeric_action"]),
        bounds=bounds and (float(bounds[0]), float(bounds[1])),
        gaussian=bool(document["gaussian"]),
    )


def _name(apply: Any) -> str:
    return str(getattr(apply, "__name__", type(apply).__name__))


def _no_table() -> NoReturn:
    raise InputError(
        "A parametric policy has no table of states. Read .params, or call it on a table of states."
    )
