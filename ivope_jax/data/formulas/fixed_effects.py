"""The fixed effects in a fit's formulas, and how they lie among its clusters and episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...core.absorption.dummies import Dummies
from ..rows.two_way import each_way
from .design import Design
from .factor_codes import Factor, needed, to_core
from .frames import Frames
from .specification import Specification
from .variables import determines, distinct_rows, stack, take

Codes = NDArray[np.integer]

# Logs grouped by a discrete state have fewer distinct states than this, as a share of their cells.
MOST_DISTINCT_STATES = 0.75


@dataclass(frozen=True, eq=False)
class FixedEffects:
    """The terms that are made of categories alone, and those that are absorbed.

    Attributes:
        in_clusters: The effects in the features whose levels each lie within one cluster, if any.
        in_instrument: For each such term of the instrument that reads only the state: the columns that it
            reads, and the group of every cell.
        state: The state columns that the instrument reads, now or at a lag.
    """

    frames: Frames
    in_clusters: Dummies | None
    in_instrument: dict[str, tuple[set[str], Codes]]
    state: tuple[str, ...]

    @staticmethod
    def of(
        specification: Specification,
        frames: Frames,
        features: Design,
        instrument: Design,
        absorbed: Sequence[Factor],
    ) -> "FixedEffects":
        state, own = set(specification.state), []
        in_both = [(f"absorb={x.name!r}", (set(x.columns), x.codes)) for x in absorbed]
        if clusters := each_way(frames.logs.cluster, frames.logs.ways):
            effects = chain(in_both, _categorical_terms(features, frames, state))
            own = [
                Factor(tuple(columns), groups.astype(np.int32), int(groups.max()) + 1)
                for _, (columns, groups) in effects
                if any(determines(groups, way) for way in clusters)
            ]
        used = () if specification.randomized else specification.roles.instrument_columns
        used += tuple(name for factor in absorbed for name in factor.columns)
        terms = (
            dict(chain(in_both, _categorical_terms(instrument, frames, state)))
            if (frames.successor >= 0).any()
            else {}
        )
        return FixedEffects(
            frames, to_core(needed(own)), terms, tuple(name for name in specification.state if name in used)
        )

    @property
    def steps(self) -> float:
        """The number of steps with shocks of their own, which `count=` does not multiply if it is a weight.

        A count is taken for one if its row is a step of a named episode, or has a state that hardly recurs.
        """
        cells = self.frames.cells
        steps = min(float(cells.rows.sum()), np.inf if self.frames.first is None else len(cells.kinds))
        if steps > len(cells.count) and self.state and self.in_instrument:
            states = _kinds(*(cells.frame[name].values for name in self.state))
            return len(cells.count) if states > MOST_DISTINCT_STATES * len(cells.count) else steps
        return steps

    def of_episodes(self, more_than: float) -> tuple[str, int, list[str]] | None:
        """Find a term of the instrument whose many groups hold whole episodes, beside a moving state.

        Returns:
            The term, its number of groups, and the state columns of the instrument that move at random.
        """
        frames, many = (
            self.frames,
            {term: x for term, x in self.in_instrument.items() if x[1].max() > more_than},
        )
        if not many or frames.arrivals is None:
            return None
        continuing = np.flatnonzero(frames.successor >= 0)
        steps = stack(
            take(frames.cells.frame, continuing, self.state),
            take(frames.arrivals, frames.successor[continuing]),
        )
        pairs = {name: _halves(steps[name].values) for name in self.state}
        held = {name for name, (now, later) in pairs.items() if (now == later).all()}
        moving = [name for name, pair in pairs.items() if name not in held and not _is_clock(*pair)]
        for term, (columns, groups) in many.items():
            if (
                moving
                and columns <= held
                and _holds_episodes(groups, frames, continuing, [pairs[name] for name in moving])
            ):
                return term, int(groups.max()) + 1, moving
        return None


def _kinds(*columns: Any) -> int:
    return len(distinct_rows(columns, len(columns[0]))[0])


def _determines(known: Any, other: Any) -> bool:
    return _kinds(known, other) == _kinds(known)


def _categorical_terms(
    design: Design, frames: Frames, state: set[str]
) -> Iterator[tuple[str, tuple[set[str], Codes]]]:
    frame, categories, reads = (
        frames.cells.frame,
        {},
        {piece.name: piece.variables for piece in design.terms.pieces},
    )
    for factor in design.factors:
        if design.levels(factor) is not None and state.issuperset(factor.piece.variables):
            categories[factor.name] = factor.evaluate(frame).values
    for term in design.terms.formula:
        names = [factor.expr for factor in term.factors]
        if categories.keys() >= set(names):
            groups = distinct_rows((categories[name] for name in names), len(frame))[1]
            yield str(term), ({column for name in names for column in reads[name]}, groups)


def _halves(values: Any) -> list[NDArray[Any]]:
    """Split a column into the values before and after each step, in a form that can be compared."""
    return np.split(values.codes if isinstance(values, pd.Categorical) else values, 2)


def _is_clock(now: NDArray[Any], later: NDArray[Any]) -> bool:
    """Say whether a variable moves as a date does, with no shock."""
    return 2 * _kinds(now) <= len(now) and _determines(now, later)


def _holds_episodes(groups: Codes, rows: Frames, continuing: Codes, moving: list[list[NDArray[Any]]]) -> bool:
    """Say whether a row's next step is in its own group, as with shops and not with years."""
    cluster = rows.logs.cluster
    if any(_determines(groups, way) or _determines(way, groups) for way in each_way(cluster, rows.logs.ways)):
        return True
    own = groups[continuing]

    def share_found_in(other: Codes) -> float:
        columns = (np.concatenate(pair) for pair in ([own, other], *moving))
        logged, reached = np.split(distinct_rows(columns, 2 * len(own))[1], 2)
        return float(np.isin(reached, logged).mean())

    # A state with few values is found in any group. Where clusters speak against episodes, allow for that.
    by_chance = 0 if cluster is None else share_found_in((own + 1) % (groups.max() + 1))
    return share_found_in(own) - by_chance > 0.25
