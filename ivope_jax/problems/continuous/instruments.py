"""The instrument's basis for features that no formula describes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ...core.numerics.rows import Matrix
from ...data.formulas.frames import Frames
from ...data.formulas.variables import take
from ...data.matrices import layout
from ...data.matrices.conditioning import conditioned_basis
from ...data.rows.history import History, moves_at_random
from ...data.rows.variables import Variable
from ...data.tables.columns import Floats
from ...errors import InputError, listing
from .bumps import Bumps
from .coordinates import Coordinate
from .powers import Powers
from .products import in_core
from .reading import Columns

MOST_COLUMNS = 2048
# A power of the instrument meets this many times the state functions that the same power of the action does.
SURPLUS = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Needs:
    """What an instrument must identify.

    Attributes:
        state: The functions of the state, and `logged` their padded values in the cells.
        columns: The state columns that those read.
        terms: The number of terms of the action.
        by_degree: For each degree of those terms, how many of the state's functions it multiplies.
        features: Φ, in the core's form.
    """

    state: Callable[[pd.DataFrame], Floats]
    logged: Floats
    columns: Sequence[str]
    terms: int
    by_degree: Sequence[int]
    features: Matrix


@dataclass(frozen=True, eq=False)
class Instruments:
    """The variables that the instrument is trusted with, and a sample of the cells."""

    specification: Columns
    frames: Frames
    sample: pd.DataFrame

    def trusts(self, name: str) -> bool:
        return not self.specification.randomized and name in self.specification.instrument.variables

    @property
    def most_terms(self) -> float:
        """How many terms of the action it can tell apart within one state."""
        if history := self.specification.randomized and self.frames.logs.history:
            assert history.nudges is not None
            return 1 + history.nudges.centred.shape[1]
        excluded = self._excluded
        return np.inf if excluded.continuous else len(excluded.levels)

    @cached_property
    def _excluded(self) -> Powers:
        return Powers.of(self.frames.cells, self.specification.excluded)

    def basis(self, needs: Needs) -> tuple[Any, History | None]:
        """Return Ψ in the core's form, and the history that goes with it."""
        if self.specification.randomized:
            return self._randomized(needs)
        if self.specification.unconfounded:
            return needs.features, self.frames.logs.history
        build = self._crossed if all(map(self.trusts, needs.columns)) else self._on_its_own
        return build(needs), self.frames.logs.history

    def _crossed(self, needs: Needs) -> Any:
        """With a trusted state: terms of the excluded instruments, times the features' state functions."""
        excluded, full = self._excluded, needs.logged.shape[1]
        degree = len(needs.by_degree) - 1 if excluded.continuous else 0
        least = max(needs.terms, 2 * len(excluded.levels))
        while excluded.continuous and len(excluded.degrees(degree)) < least:
            degree += 1
        degrees = excluded.degrees(degree)
        powers_only = needs.terms == len(needs.by_degree) > 1
        sizes = [full] * len(degrees)
        if powers_only:
            by_degree = [
                min(SURPLUS * needs.by_degree[min(k, needs.terms - 1)], full) for k in range(degree + 2)
            ]
            sizes[1:] = [by_degree[max(k, 1)] for k in degrees[1:]]
        self._require_few(sum(sizes), len(degrees))
        left = excluded(self.frames.cells.frame, degree)
        if sizes[-1] < full:  # The first term is then the constant, with the other levels as contrasts.
            left[:, 0] = 1
        return in_core(left, needs.logged, sizes)

    def _on_its_own(self, needs: Needs) -> Any:
        """With a state that is not trusted: functions of all the instrument's variables together."""
        self._require_few(columns := 2 * needs.features.shape[1], 0)
        basis = self._bumps(self.specification.instrument.variables, columns)[1]
        return layout.to_core(basis, None)

    def _randomized(self, needs: Needs) -> tuple[Any, History]:
        frames, randomized, history = self.frames, self.specification.randomized, self.frames.logs.history
        assert randomized and history and history.nudges and frames.whole is not None
        frame, kept = frames.whole, frames.logs.keys["level"].labels
        nudges, full = history.nudges, needs.logged.shape[1]
        lags = randomized.lags * (history.links is not None)
        self._require_few(columns := full * (1 + nudges.centred.shape[1] * (1 + lags)), 0)
        layout.check_size(4 * columns * len(frame), "The instrument, while it is built,")
        known = np.flatnonzero(
            frame[list(needs.columns)].notna().to_numpy(bool).all(axis=1) & (history.count > 0)
        )

        def everywhere(functions: Callable[[pd.DataFrame], Floats]) -> Any:
            placed = sparse.eye_array(len(frame), format="csc")[:, known]
            return sparse.csr_array(placed @ functions(take(frame, known, needs.columns)))

        steady = [
            x for x in needs.columns if not moves_at_random(Variable.of(frame[x].values), history.links)
        ]
        terms = everywhere(needs.state)
        constant = (
            terms if len(steady) == len(needs.columns) else everywhere(self._bumps(steady, full // 2)[0])
        )
        basis, nudges = randomized.crossed(nudges, history.links, history.reward, terms, constant)
        return conditioned_basis(basis[kept].toarray(), frames.cells.count)[0], replace(
            history, nudges=nudges
        )

    def _bumps(self, names: Sequence[str], count: int) -> tuple[Bumps, Floats]:
        coordinates = [Coordinate.of(self.frames.cells, name) for name in names]
        return Bumps.of(coordinates, [1.0] * len(names), [], count, self.frames.cells, self.sample)

    def _require_few(self, columns: int, terms: int) -> None:
        if columns > MOST_COLUMNS:
            excluded = listing(self.specification.excluded)
            cure = f"Its {terms:,} terms in {excluded} each meet every function of the state. " * bool(terms)
            raise InputError(
                f"The instrument would have {columns:,} columns, and the limit is {MOST_COLUMNS:,}. {cure}"
                "Describe it by fewer levels or by one number, such as a judge's rate in other cases; or use "
                "fewer features, or iv.fit_formula."
            )
