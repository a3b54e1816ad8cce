"""g(a) for a per-row fit: its own features, with the state held at a few logged values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...runtime.quantities import Quantities
from ..matrices.layout import dense
from ..policies.action_terms import NEGLIGIBLE, ActionTerms, Chosen, ratio_to_largest
from ..policies.costs import Cost
from ..policies.logged import AsLogged, steps_of
from ..policies.parametric import unstacked
from ..tables.coding import Mask
from ..tables.columns import Floats
from ..tables.tables import located
from .choices import Answers, Choice, Chooser
from .expectations import RowFeatures
from .frames import DistinctRows, Frames
from .variables import describe_row, take

# The states and the actions at which the features are tried.
TRIED_STATES, TRIED_ACTIONS = 8, 128


@dataclass(frozen=True, eq=False, kw_only=True)
class RowTerms(ActionTerms):
    """Attributes:
    frame: The rows' states and actions.
    held: Rows whose state is held, each with the features that vary with the action there.
    """

    features: RowFeatures
    frames: Frames
    frame: pd.DataFrame
    held: tuple[tuple[int, NDArray[np.intp]], ...]
    cost: Cost | None

    @staticmethod
    def of(
        features: RowFeatures,
        frames: Frames,
        rows: NDArray[np.intp],
        step: NDArray[np.intp],
        cost: Cost | None,
    ) -> "RowTerms":
        assert frames.whole is not None
        frame = take(frames.whole, rows, frames.logged.frame.columns)
        tried = _spread(
            DistinctRows.of(frame[list(features.actions)], np.ones(len(rows))).frame, TRIED_ACTIONS
        )
        choices, found, held = Choice.logged(tried, features.actions), np.empty((len(tried), 0)), []
        for row in np.linspace(0, len(rows) - 1, TRIED_STATES).astype(int).tolist():
            with located("features=, tried with the logged actions in other logged states"):
                matrix = dense(features.expected(_repeated(frame, row, len(tried)), choices))
            varying = np.flatnonzero(np.ptp(matrix, axis=0) > 1e-12 * np.abs(matrix).max(axis=0))
            both = np.hstack([found, ratio_to_largest(matrix - matrix[0])[:, varying]])
            if _rank(both) > _rank(found):
                found = both
                held.append((row, varying))
        return RowTerms(step=step, features=features, frames=frames, frame=frame, held=tuple(held), cost=cost)

    def under(self, states: pd.DataFrame, choices: Sequence[Choice]) -> Floats:
        """Return the mean g and cost of some choices."""
        expected, cost = self.features.expected, np.zeros(len(states))
        terms = [
            dense(expected(_repeated(self.frame, row, len(states)), choices)[:, x]) for row, x in self.held
        ]
        if self.cost:
            cost = expected(states, choices) @ self.cost.coefficients
        return np.column_stack([*terms, cost])

    @cached_property
    def logged(self) -> Floats:  # type: ignore[override]
        answers = self._answers(AsLogged(None), slice(None), "")
        return self.under(answers.states, answers.choices)[answers.place]

    def distinct_states(self, rows: slice = slice(None), with_actions: bool = False) -> DistinctRows:
        columns = [name for name in self.frame if with_actions or name not in self.features.actions]
        frame = take(self.frame, np.arange(len(self.frame))[rows], columns)
        return DistinctRows.of(frame, np.ones(len(frame)))

    @cached_property
    def _chooser(self) -> Chooser:
        return Chooser(self.frames, self.features.actions)

    def _answers(self, policy: object, rows: slice, who: str) -> Answers:
        states = self.distinct_states(rows, with_actions=isinstance(policy, AsLogged))
        if isinstance(policy, AsLogged):
            return Answers(states.frame, self._chooser.as_logged(policy, states.frame, who), states.kinds)
        return Answers(states.frame, self._chooser.ask(policy, states.frame, who), states.kinds)

    def ask(self, policies: Mapping[object, object], quantities: Quantities) -> list[Chosen]:
        steps, found = self.step[-1] + 1, list[Chosen]()
        for name, policy in unstacked(policies).items():
            each = steps_of(policy)[:steps]
            cuts = [*np.searchsorted(self.step, range(len(each))), len(self.step)]
            answers = [
                self._answers(current, slice(*cuts[step : step + 2]), f"Policy {name!r}")
                for step, current in enumerate(each)
            ]
            reacts = np.resize([isinstance(current, AsLogged) for current in each], steps)
            found.append(partial(self._chosen, answers, reacts, f"Policy {name!r}"))
        return found

    def _chosen(self, answers: list[Answers], reacts: Mask, who: str) -> tuple[Floats, Mask]:
        with located(who):
            return np.vstack([self.under(x.states, x.choices)[x.place] for x in answers]), reacts

    def describe(self, row: int) -> str:
        state = [name for name in self.frame if name not in self.features.actions]
        return describe_row(self.frame, row, state[:4]) if state else ""


def _spread(frame: pd.DataFrame, most: int) -> pd.DataFrame:
    return take(frame, np.linspace(0, len(frame) - 1, min(most, len(frame))).astype(np.intp))


def _repeated(frame: pd.DataFrame, row: int, times: int) -> pd.DataFrame:
    return take(frame, np.full(times, row))


def _rank(matrix: Floats) -> int:
    return int(np.linalg.matrix_rank(matrix, rtol=NEGLIGIBLE)) if matrix.size else 0
