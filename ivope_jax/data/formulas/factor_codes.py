"""The factors that get no columns: those of `absorb=`, and terms of the instrument with many levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from numpy.typing import NDArray

from ...core.absorption.dummies import Dummies
from ...errors import InputError
from ..matrices.padding import padded, padded_size
from .specification import Specification
from .terms import Terms
from .variables import describe_row, determines, distinct_rows, stack, take

# A term of the instrument with more levels than this gets no columns.
MOST_DENSE_LEVELS = 64


@dataclass(frozen=True, eq=False)
class Factor:
    """The combinations of some columns' values.

    Attributes:
        codes: That of each cell, without gaps.
    """

    columns: tuple[str, ...]
    codes: NDArray[np.int32]
    levels: int

    @staticmethod
    def of(columns: Sequence[str], frame: pd.DataFrame) -> "Factor":
        examples, codes = distinct_rows((frame[name].values for name in columns), len(frame))
        return Factor(tuple(columns), codes.astype(np.int32), len(examples))

    @property
    def name(self) -> str:
        return ":".join(map(str, self.columns))

    def codes_of(self, states: pd.DataFrame, cells: pd.DataFrame) -> NDArray[np.int32]:
        """Return the levels of some states, given the cells' own table."""
        examples = np.empty(self.levels, np.intp)
        examples[self.codes] = np.arange(len(self.codes))
        both = stack(take(cells, examples, self.columns), states)
        codes = Factor.of(self.columns, both).codes[self.levels :]
        if (unseen := codes >= self.levels).any():
            raise InputError(
                f"No fitted row has {describe_row(states, int(unseen.argmax()), self.columns)}, so its "
                "effect in absorb= is unknown. Start from states whose levels have fitted rows."
            )
        return codes


def needed(factors: Sequence[Factor]) -> list[Factor]:
    """Return the factors from the most levels to the fewest, less those that a finer one determines."""
    kept: list[Factor] = []
    for factor in sorted(factors, key=lambda factor: -factor.levels):
        kept += [factor] * (not any(determines(finer.codes, factor.codes) for finer in kept))
    return kept


def to_core(factors: Sequence[Factor], codes: Sequence[Any] | None = None) -> Any:
    """Return the `Dummies` of the cells, or of other rows with these codes. None if there is no factor."""
    columns: Any = [padded(x, "edge") for x in codes or [factor.codes for factor in factors]]
    sizes = tuple(padded_size(factor.levels, 16) for factor in factors)
    return Dummies(codes=tuple(columns), sizes=sizes) if factors else None


def split_instrument(specification: Specification, cells: pd.DataFrame) -> tuple[Terms, list[Factor]]:
    """Return the instrument's terms that get columns, and the factors of the others."""
    terms, factors, others = specification.instrument, [], []
    labelled = {
        piece.name: piece.variables[0]
        for piece in terms.pieces
        if piece.use == "category" or (piece.use == "bare" and cells[piece.variables[0]].dtype != float)
    }
    for term in terms.formula:
        columns = [labelled.get(factor.expr) for factor in term.factors]
        excluded = None not in columns and term not in specification.features.formula
        if excluded and (factor := Factor.of(columns, cells)).levels > MOST_DENSE_LEVELS:  # type: ignore[arg-type]
            factors.append(factor)
        else:
            others.append(term)
    used = {factor.expr for term in others for factor in term.factors}
    pieces = tuple(piece for piece in terms.pieces if piece.name in used)
    return replace(terms, formula=SimpleFormula(others), pieces=pieces), factors
