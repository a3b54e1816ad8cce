"""g(a) for a per-row fit: its own features, with the state held at a few logged values."""

from collections.abc import Callable, Mapping, Sequence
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
from .variables import describe_row, stack, take

# The features are tried on so many actions, and a change of the logged action on so many.
TRIED_ACTIONS, TYPICAL_ACTIONS = 64, 8


@dataclass(frozen=True, eq=False, kw_only=True)
class RowTerms(ActionTerms):
    """For states and actions that are rows of a table.

    Attributes:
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
        with located("features=, tried with the logged actions in other logged states"):
            held = _spanning_states(features, frame)
        return RowTerms(step=step, features=features, frames=frames, frame=frame, held=held, cost=cost)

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

    def _typical(self, policy: object, rows: slice, who: str) -> list[tuple[float, Answers, Answers]]:
        """Return what a change of the logged action makes of some typical ones, with their shares."""
        if not isinstance(policy, AsLogged) or policy._change is None:
            return []
        names, states, found = self.features.actions, self.distinct_states(rows), []
        actions = DistinctRows.of(self.frame[list(names)], np.ones(len(self.frame)))
        tried, shares = np.arange(len(actions.count)), actions.count / actions.count.sum()
        if len(tried) > 2 * TYPICAL_ACTIONS:
            order = actions.frame.sort_values(list(names)).index.to_numpy()
            middles = (np.arange(TYPICAL_ACTIONS) + 0.5) / TYPICAL_ACTIONS
            tried, shares = (
                order[np.searchsorted(shares[order].cumsum(), middles)],
                0 * middles + 1 / TYPICAL_ACTIONS,
            )
        for action, share in zip(tried.tolist(), shares, strict=True):
            frame = states.frame.join(_repeated(actions.frame, action, len(states.frame)))
            both = self._chooser.as_logged(policy, frame, who), Choice.logged(frame, names)
            found.append(
                (share, Answers(frame, both[0], states.kinds), Answers(frame, both[1], states.kinds))
            )
        return found

    def ask(self, policies: Mapping[object, object], quantities: Quantities) -> list[Callable[[], Chosen]]:
        steps, found = self.step[-1] + 1, list[Callable[[], Chosen]]()
        for name, policy in unstacked(policies).items():
            each, who = steps_of(policy)[:steps], f"Policy {name!r}"
            cuts = [*np.searchsorted(self.step, range(len(each))), len(self.step)]
            parts = [(current, slice(*cuts[step : step + 2]), who) for step, current in enumerate(each)]
            answers = [(self._answers(*part), self._typical(*part)) for part in parts]
            reacts = np.resize([isinstance(current, AsLogged) for current in each], steps)
            found.append(partial(self._chosen, answers, reacts, who))
        return found

    def _chosen(
        self, answers: list[tuple[Answers, list[tuple[float, Answers, Answers]]]], reacts: Mask, who: str
    ) -> Chosen:
        def terms(given: Answers) -> Floats:
            return self.under(given.states, given.choices)[given.place]

        chosen, shifts = [], []
        with located(who):
            for own, typical in answers:
                chosen.append(terms(own))
                shifts.append(
                    sum((share * (terms(new) - terms(old)) for share, new, old in typical), 0 * chosen[-1])
                )
        return Chosen(np.vstack(chosen), reacts, np.vstack(shifts))

    def describe(self, row: int) -> str:
        state = [name for name in self.frame if name not in self.features.actions]
        return describe_row(self.frame, row, state[:4]) if state else ""


def _spanning_states(features: RowFeatures, frame: pd.DataFrame) -> tuple[tuple[int, NDArray[np.intp]], ...]:
    """Try each feature in the state where the action moves it most, and keep those that add to the span."""
    names, other = features.actions, np.random.default_rng(0).permutation(len(frame))
    own, swapped = (features.expected(frame, Choice.logged(x, names)) for x in (frame, take(frame, other)))
    rows = np.unique(abs(own - swapped).argmax(axis=0))
    # A rare action shows in those rows too.
    parts = _distinct_actions(frame, np.r_[rows, other[rows]], names), _distinct_actions(frame, other, names)
    tried = stack(*parts)
    pairs = np.tile(np.arange(len(tried)), len(rows))
    matrix = features.expected(take(frame, rows.repeat(len(tried))), Choice.logged(take(tried, pairs), names))
    found, held = np.empty((len(tried), 0)), []
    for place, row in enumerate(rows.tolist()):
        block = dense(matrix[place * len(tried) : (place + 1) * len(tried)])
        varying = np.flatnonzero(np.ptp(block, axis=0) > 1e-12 * np.abs(block).max(axis=0))
        both = np.hstack([found, ratio_to_largest(block - block[0])[:, varying]])
        if _rank(both) > _rank(found):
            found = both
            held.append((row, varying))
    return tuple(held)


def _distinct_actions(frame: pd.DataFrame, rows: NDArray[np.intp], names: tuple[str, ...]) -> pd.DataFrame:
    actions = DistinctRows.of(take(frame, rows, names), np.ones(len(rows))).frame
    return take(actions, np.linspace(0, len(actions) - 1, min(TRIED_ACTIONS, len(actions))).astype(np.intp))


def _repeated(frame: pd.DataFrame, row: int, times: int) -> pd.DataFrame:
    return take(frame, np.full(times, row))


def _rank(matrix: Floats) -> int:
    return int(np.linalg.matrix_rank(matrix, rtol=NEGLIGIBLE)) if matrix.size else 0
