"""The instrument for features that the user gives: crossed with the state functions that those contain."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ...core.features.per_row import PerRow
from ...data.formulas.choices import Choice
from ...data.formulas.expectations import RowFeatures
from ...data.formulas.frames import Frames
from ...data.formulas.variables import take
from ...data.matrices import layout
from ...data.matrices.conditioning import Conditioning, condition, orthonormalising
from ...data.matrices.padding import padded
from ...data.tables.columns import Floats
from ...data.tables.tables import located
from .coordinates import sample_cells
from .function import FunctionDesign
from .instruments import Instruments, Needs
from .powers import Powers
from .reading import Columns
from .sieve import MOST_DEGREE, Arrays

# A continuous action is tried at so many of its logged values.
TRIED_VALUES = MOST_DEGREE + 1
# A direction with less of the spread than this is round-off, even from single-precision weights.
NEGLIGIBLE = 1e-6


@dataclass(frozen=True, eq=False)
class StateSpan:
    """A basis for the functions s ↦ φⱼ(s, a), over all features j and some actions a.

    Attributes:
        parts: Actions, each with the columns of the features that add to the span there.
    """

    features: RowFeatures
    parts: tuple[tuple[Choice, Any], ...]
    change: Floats | None = None

    def __call__(self, states: pd.DataFrame) -> Floats:
        terms = [self.features.expected(states, (choice,))[:, columns] for choice, columns in self.parts]
        joined = np.hstack([np.ones((len(states), 1)), *terms])
        return joined if self.change is None else joined @ self.change


def given_arrays(
    function: Callable[..., Any], specification: Columns, frames: Frames, ridge: float
) -> Arrays:
    cells, actions = frames.cells, specification.actions
    sample = take(cells.frame, sample_cells(frames, specification))
    with located("features="):
        design = FunctionDesign.of(function, specification, frames)
        features, action = design.matrix(cells.frame), Powers.of(cells, actions)
    conditioning = Conditioning(None, {}) if ridge else _conditioning(features, cells.count, design.rule.x64)
    rows = RowFeatures(design=design, conditioning=conditioning, actions=actions, slots=None)
    # In the fit's own coordinates, or the instrument would lack what nearly collinear features differ in.
    with located("features=, tried with each logged action in every logged state"):
        span, logged, terms = _span(rows, _tried(action, sample, actions), cells.frame, cells.count)
    degree = max(-(-terms // len(action.levels)) - 1, 1) if action.continuous else 0
    needs = Needs(
        state=span,
        logged=padded(logged, "edge"),
        columns=specification.state,
        terms=terms,
        by_degree=[logged.shape[1]] * (1 + (degree and len(action.continuous) == 1) * degree),
        features=layout.to_core(conditioning.apply(features), None),
    )
    instrument, history = Instruments(specification, frames, sample).basis(needs)
    return Arrays(
        rows=rows,
        features=PerRow(rows=needs.features),
        instrument=instrument,
        history=history,
    )


def _conditioning(features: Floats, count: Floats, x64: bool) -> Conditioning:
    """In 32 bits, leave out the features that differ from the others by round-off alone."""
    order = np.arange(features.shape[1])
    whole = condition(features, count, order)
    if x64 or not (lost := {j: left for j, left in whole.unexplained.items() if left < NEGLIGIBLE}):
        return whole
    keeping = sparse.diags_array(1.0 * ~np.isin(order, list(lost)), format="csr")
    return Conditioning(condition(features @ keeping, count, order).apply(keeping), lost)


def _tried(action: Powers, sample: pd.DataFrame, names: tuple[str, ...]) -> list[Choice]:
    values = {x.name: np.sort(sample[x.name].to_numpy()) for x in action.continuous}
    count = TRIED_VALUES * len(values) or 1
    rng, places = np.random.default_rng(0), ((np.arange(count) + 0.5) / count * len(sample)).astype(int)
    spread = {name: rng.permutation(ordered[places]) for name, ordered in values.items()}
    return [
        Choice(
            {x: spread[x][[k]] if x in spread else action.levels[x].values[[level]] for x in names},
            np.ones(1),
        )
        for level in range(len(action.levels))
        for k in range(count)
    ]


def _span(
    features: RowFeatures, tried: list[Choice], frame: pd.DataFrame, count: Floats
) -> tuple[StateSpan, Floats, int]:
    """Return the span, its values in the cells, and the number of terms of the action.

    It stops at as many functions as there are features, which is enough to identify them.
    """
    found, parts, firsts = np.ones((len(frame), 1)), [], []
    for choice in tried:
        matrix = features.expected(frame, (choice,))
        firsts.append(matrix[np.linspace(0, len(frame) - 1, 64).astype(int)])
        if found.shape[1] < features.width:
            both = np.hstack([found, matrix])
            change = orthonormalising((both.T * count) @ both / count.sum())
            added = [np.flatnonzero(column)[-1] - found.shape[1] for column in change.T[found.shape[1] :]]
            parts += [(choice, np.array(added))] * bool(added)
            found = np.hstack([found, matrix[:, added]])
    change = orthonormalising((found.T * count) @ found / count.sum())
    by_action = np.stack(firsts) / np.maximum(np.abs(firsts).max(axis=(0, 1)), 1e-300)
    terms = np.linalg.matrix_rank(by_action.reshape(len(tried), -1), rtol=NEGLIGIBLE)
    return StateSpan(features, tuple(parts), change), found @ change, int(terms)
