"""f: what was known of each row before its nudge was drawn, and may change what the action does."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.returns import design
from ...core.returns.shrinkage import TRACE
from ...data.matrices.conditioning import condition, orthonormalising
from ...data.rows.history import History
from ...data.rows.nudges import Nudges
from ...data.rows.weights import ratio
from ...data.tables.columns import Floats
from ...runtime import programs
from .episodes import Episodes

# Beyond this many earlier nudges, their number gets no dummies.
MOST_COUNTED = 12


@dataclass(frozen=True, eq=False)
class Modifiers:
    """The `whitener` turns the matrix into coordinates where one row in each state gives the identity."""

    matrix: sparse.csr_array
    whitener: Floats

    @staticmethod
    def of_state(terms: sparse.csr_array) -> "Modifiers":
        """Put a constant first."""
        length, width = terms.shape
        conditioned = condition(terms, np.ones(length), np.arange(width)).apply(terms)
        terms = sparse.csr_array(
            sparse.hstack([np.ones((length, 1)), sparse.csr_array(conditioned)], format="csr")
        )
        mixed = terms @ np.random.default_rng(0).normal(size=1 + width)
        distinct = terms[np.unique(mixed, return_index=True)[1]]
        change = orthonormalising((distinct.T @ distinct).toarray() / distinct.shape[0])
        return Modifiers(terms, change / np.sqrt(change.shape[1]))

    def beside(self, *columns: Floats) -> "Modifiers":
        """Add dummies, or columns of unit spread."""
        more = np.column_stack([np.empty((self.matrix.shape[0], 0)), *columns])
        matrix = sparse.csr_array(sparse.hstack([self.matrix, sparse.csr_array(more)], format="csr"))
        return Modifiers(matrix, linalg.block_diag(self.whitener, np.eye(more.shape[1])))

    def fitted(self, values: Floats, weight: Floats, ridge: float, rows: slice = slice(None)) -> Floats:
        """Regress some columns on f in some rows, with a ridge of so many rows in each state."""
        matrix, whitener = self.matrix[rows], self.whitener
        weighted = sparse.diags_array(weight[rows]) @ matrix
        gram = whitener.T @ (weighted.T @ matrix).toarray() @ whitener + ridge * np.eye(whitener.shape[1])
        return np.asarray(
            matrix @ (whitener @ np.linalg.solve(gram, whitener.T @ (weighted.T @ values[rows])))
        )


def chance_terms(nudges: Nudges, rows: NDArray[np.intp], randomised: Floats) -> Floats:
    terms = programs.on_host(design.chance_terms, nudges.chances[rows], randomised, stated=nudges.stated)
    return np.asarray(terms[:, terms.any(axis=0)])


def before(episodes: Episodes, values: Floats) -> list[Floats]:
    """Apply `design.before` to the columns that are not zero."""
    present, values = episodes.rows >= 0, values[:, values.any(axis=0)]
    by_step = np.zeros((*present.shape, values.shape[1]))
    by_step[present] = values
    return [part[present] for part in programs.on_host(design.before, by_step)]


def count_dummies(episodes: Episodes, nudges: Nudges, rows: NDArray[np.intp]) -> Floats:
    """Return dummies for the number of earlier nudges off the first level, if there are levels."""
    nudged = (nudges.centred[rows] > 0).any(axis=1, keepdims=True) & bool(nudges.chances.size)
    count = np.add(*before(episodes, nudged.astype(float))).sum(axis=1, keepdims=True)
    return np.asarray(1.0 * (count == np.arange(min(count.max(), MOST_COUNTED) + 1)))


def forecast(history: History, rows: NDArray[np.intp], known: Modifiers, weight: Floats) -> Floats:
    """The past reaches back before the rows that the start leads to."""
    rewards = history.reward[history.rows]
    standard = ratio(history.reward - rewards.mean(), rewards.std())
    each = np.column_stack([standard, np.zeros_like(standard), np.ones_like(standard)])
    each[rows, 1:2] = known.fitted(standard[rows, None], weight, TRACE)
    sums, fitted = history.sums_so_far(each)[rows], partial(known.fitted, ridge=TRACE)
    return np.asarray(programs.on_host(design.forecast, sums, standard[rows], weight, fitted=fitted))
