"""A formula that has been fitted to the logs, and turns any rows into the same columns."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from numpy.typing import NDArray
from scipy import sparse

from ...errors import InputError
from ..matrices.layout import HostMatrix
from . import factors
from .terms import Terms
from .variables import MOST_COLUMNS, columns_of, distinct_rows, sum_by, take

CHUNK_ROWS = 2**17
ALWAYS_DENSE = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class Design:
    """A trained formula.

    Attributes:
        witnesses: A few logged rows, with the values there of the factors that run the caller's code.
    """

    terms: Terms
    spec: ModelSpec
    witnesses: tuple[pd.DataFrame, dict[str, Any]]

    @staticmethod
    def of(terms: Terms, frame: pd.DataFrame, count: NDArray[np.float64]) -> "Design":
        """Learn the categories and the state of each transform from all the rows."""
        state: dict[str, Any] = {}
        widths, examples = {}, [np.zeros(1, np.intp)]
        for piece in terms.pieces:
            rows, kinds = np.arange(len(frame)), np.arange(len(frame))
            if piece.use == "category":
                rows, kinds = distinct_rows(columns_of(frame[list(piece.variables)]), len(frame))
            learned, values = factors.train(piece, take(frame, rows, piece.variables), sum_by(kinds, count))
            state |= learned
            if isinstance(values, pd.Categorical):
                examples.append(rows[distinct_rows([values], len(values))[0]])
            widths[piece.name] = len(examples[-1]) if isinstance(values, pd.Categorical) else values.shape[1]
        for term in terms.formula:
            _check_width(math.prod(widths.get(factor.expr, 1) for factor in term.factors), str(term))

        # One row of each category is enough for formulaic to lay out the columns.
        sample = take(frame, np.unique(np.concatenate(examples)), terms.variables)
        for name in sample.select_dtypes("category"):
            sample[name] = sample[name].cat.remove_unused_categories()
        blank = ModelSpec(formula=terms.formula, transform_state=state, na_action="ignore", output="sparse")
        spec = _materialize(terms, blank, sample).model_spec
        _check_width(len(spec.column_names), "the formula")
        few = take(frame, np.linspace(0, len(frame) - 1, 8).astype(np.intp), terms.variables)
        seen = {piece.name: factors.evaluate(piece, few, state) for piece in terms.pieces if piece.borrowed}
        output = "numpy" if len(spec.column_names) <= ALWAYS_DENSE else "sparse"
        return Design(terms=terms, spec=spec.update(output=output), witnesses=(few, seen))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.spec.column_names)

    def matrix(self, frame: pd.DataFrame) -> HostMatrix:
        """Return the formula's columns for some rows, a chunk at a time and sparse if there are many."""
        self._check_witnesses()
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
        for piece in self.terms.pieces:
            values = factors.evaluate(piece, frame, self.spec.transform_state)
            levels = self.spec.encoder_state.get(piece.name, (None, {}))[1].get("categories")
            factors.check_values(piece, frame, values, levels)
        raw = _materialize(self.terms, self.spec, frame).__wrapped__
        return (
            sparse.csr_array(raw, dtype=np.float64) if sparse.issparse(raw) else np.asarray(raw, np.float64)
        )

    def _check_witnesses(self) -> None:
        few, seen = self.witnesses
        for piece in self.terms.pieces:
            if piece.name in seen and not factors.agree(
                factors.evaluate(piece, few, self.spec.transform_state), seen[piece.name], 0.0
            ):
                raise InputError(
                    f"{piece.name} in {self.terms.role}= no longer gives the values that it gave when the "
                    "logs were fitted. Something that it reads has changed, so fit again."
                )


def _materialize(terms: Terms, spec: ModelSpec, frame: pd.DataFrame) -> Any:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            data = factors.for_formulaic(frame, terms.pieces)
            if spec.structure is not None:
                # pandas objects to categories that training never saw, such as an ending's, even if unused.
                for name in data.select_dtypes("category"):
                    data[name] = data[name].cat.remove_unused_categories()
            return spec.get_model_matrix(data, context=terms.context)
        except DataMismatchWarning as error:
            unlisted = str(error).partition("): ")[2].partition(". They")[0]
            raise InputError(f"The levels= of a C() term must list {unlisted} too.") from None
        except (FormulaicError, ValueError, TypeError) as error:
            raise InputError(f"The formula cannot be evaluated: {error}") from error


def _check_width(width: int, what: str) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{what} would make about {width:,} columns, and the limit is {MOST_COLUMNS:,}. Merge rare "
            "categories, or enter a continuous column as a number or through bs()."
        )
