"""A formula that has been fitted to the logs, and turns any rows into the same columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import FormulaicError
from scipy import sparse

from ...errors import InputError
from ..matrices.layout import HostMatrix
from ..tables.columns import Floats
from .column_types import ColumnType
from .factors import Evaluated, Factor, agree
from .syntax import check_width
from .terms import Terms
from .training import train
from .variables import columns_of, distinct_rows, frame_of, sum_by, take

CHUNK_ROWS = 2**17
ALWAYS_DENSE = 32
MOST_PROBES = 1024


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """A trained formula.

    Attributes:
        probes: A few logged rows, with the values there of the factors that run the caller's code.
    """

    terms: Terms
    factors: tuple[Factor, ...]
    spec: ModelSpec
    probes: tuple[pd.DataFrame, dict[Factor, Any]]

    @staticmethod
    def of(terms: Terms, types: Mapping[str, ColumnType], frame: pd.DataFrame, count: Floats) -> "Design":
        """Learn the categories and the state of each transform from all the rows."""
        factors, widths, examples = [], {}, [np.zeros(1, np.intp)]
        for piece in terms.pieces:
            rows, kinds = np.arange(len(frame)), np.arange(len(frame))
            if piece.use == "category":
                rows, kinds = distinct_rows(columns_of(frame[list(piece.variables)]), len(frame))
            trained = train(piece, types, take(frame, rows, piece.variables), sum_by(kinds, count))
            factors.append(trained.factor)
            if isinstance(values := trained.values, pd.Categorical):
                examples.append(rows[distinct_rows([values], len(values))[0]])
                widths[piece.name] = len(examples[-1]), len(examples[-1]) - 1
            else:
                widths[piece.name] = values.shape[1], values.shape[1]
        _check_widths(terms, widths)

        # One row of each category is enough for formulaic to lay out the columns.
        sample = take(frame, np.unique(np.concatenate(examples)), terms.variables)
        evaluated = {factor.name: factor.evaluate(sample) for factor in factors}
        blank = ModelSpec(formula=terms.formula, na_action="ignore", output="sparse")
        spec = _lay_out(blank, evaluated, len(sample)).model_spec
        check_width(len(spec.column_names), "the formula")
        borrowing = [factor for factor in factors if factor.expression and factor.expression.borrowed]
        few = take(frame, _telling_rows(frame, borrowing), terms.variables)
        seen = {factor: factor.evaluate(few).values for factor in borrowing}
        return Design(
            terms=terms,
            factors=tuple(factors),
            spec=spec.update(output="numpy" if len(spec.column_names) <= ALWAYS_DENSE else "sparse"),
            probes=(few, seen),
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.spec.column_names)

    def levels(self, factor: Factor) -> list[Any] | None:
        """Return a factor's categories, or None if it has numbers."""
        return self.spec.encoder_state.get(factor.name, (None, {}))[1].get("categories")

    def matrix(self, frame: pd.DataFrame) -> HostMatrix:
        """Return the formula's columns for some rows, a chunk at a time and sparse if there are many."""
        self._check_probes()
        firsts = range(0, len(frame), CHUNK_ROWS)
        chunks = [
            self._chunk(frame.iloc[first : first + CHUNK_ROWS].reset_index(drop=True)) for first in firsts
        ]
        if self.spec.output == "numpy":
            return np.concatenate(chunks)
        matrix = sparse.vstack(chunks, format="csr")
        matrix.eliminate_zeros()
        return matrix

    def _chunk(self, frame: pd.DataFrame) -> HostMatrix:
        evaluated = {factor.name: factor.evaluate(frame) for factor in self.factors}
        for factor in self.factors:
            factor.check(frame, evaluated[factor.name].values, self.levels(factor))
        raw = _lay_out(self.spec, evaluated, len(frame)).__wrapped__
        return (
            sparse.csr_array(raw, dtype=np.float64) if sparse.issparse(raw) else np.asarray(raw, np.float64)
        )

    def _check_probes(self) -> None:
        few, seen = self.probes
        for factor, values in seen.items():
            if not agree(factor.evaluate(few).values, values):
                raise InputError(
                    f"{factor.name} in {self.terms.role}= no longer gives the values that it gave when the "
                    "logs were fitted. Something that it reads has changed, so fit again."
                )


def _telling_rows(frame: pd.DataFrame, factors: list[Factor]) -> Any:
    """Return a row for each value of the factors' variables, or for a spread of them if there are many."""
    each = (distinct_rows([frame[name].values], len(frame))[0] for x in factors for name in x.types)
    return np.unique(np.concatenate([[0], *(rows[:: len(rows) // MOST_PROBES + 1] for rows in each)]))


def _lay_out(spec: ModelSpec, evaluated: Mapping[str, Evaluated], rows: int) -> Any:
    """Have formulaic encode the categories and multiply the factors out."""
    context = {name: found.labelled for name, found in evaluated.items()}
    try:
        with np.errstate(all="ignore"):
            return spec.get_model_matrix(frame_of({}, rows), context=context)
    except (FormulaicError, ValueError, TypeError) as error:
        raise InputError(f"The formula cannot be evaluated: {error}") from error


def _check_widths(terms: Terms, widths: Mapping[str, tuple[int, int]]) -> None:
    """Refuse before any product is formed, given each factor's columns with and without its baseline."""
    least = 0
    for term in terms.formula:
        full, reduced = zip(*(widths.get(factor.expr, (1, 1)) for factor in term.factors), strict=True)
        check_width(math.prod(full), str(term))
        least += math.prod(reduced)
    check_width(least, "the formula")
