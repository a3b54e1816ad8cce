"""f: what was known of each row before its nudge was drawn, and may change what the action does."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from ...core.returns.shrinkage import TRACE
from ...data.matrices.conditioning import condition, orthonormalising
from ...data.rows.history import History
from ...data.rows.nudges import Nudges
from ...data.rows.weights import ratio
from ...data.tables.columns import Floats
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


def standardised(columns: Floats, weight: Floats) -> Floats:
    """Keep the columns that vary among the rows of any weight. The other rows get zero."""
    columns = (columns - ratio(weight @ columns, weight.sum())) * (weight > 0)[:, None]
    spread = np.sqrt(ratio(weight @ columns**2, weight.sum()))
    return np.asarray(columns[:, spread > 1e-9] / spread[spread > 1e-9])


def chance_terms(nudges: Nudges, rows: NDArray[np.intp], randomised: Floats) -> Floats:
    """Chances may tell who gains more. Which stated ones are zero tells who never gets an arm."""
    chances = nudges.chances[rows]
    possible = np.column_stack([chances, 1 - chances.sum(axis=1)]) > 1e-9
    return standardised(np.hstack([chances, possible]) if nudges.stated else chances, randomised)


def prompted_part(surprise: Floats, centred: Floats, weight: Floats) -> Floats:
    """Return the part of g's surprise that the centred nudges explain, scaled by how far it can be trusted.

    A policy's effect through it is extrapolated from a share R² of the action, at every step again. So with a
    spread of R³ it is shrunk away until the logs are large enough for that noise not to build up.
    """
    prompted = centred @ np.linalg.lstsq(centred, surprise)[0]
    explained = ratio(weight @ (prompted**2).sum(axis=1), weight @ (surprise**2).sum(axis=1))
    return np.asarray(standardised(prompted, weight) * explained**1.5)


def before(episodes: Episodes, values: Floats) -> tuple[Floats, Floats]:
    """Return some columns at each row's last step, and their sums over the steps before that."""
    present = episodes.rows >= 0
    by_step = np.zeros((2 + len(present), present.shape[1], values.shape[1]))
    by_step[2:][present] = values
    return by_step[1:-1][present], by_step[:-2].cumsum(axis=0)[present]


def count_dummies(episodes: Episodes, nudges: Nudges, rows: NDArray[np.intp]) -> Floats:
    """Return dummies for the number of earlier nudges off the first level, if there are levels."""
    nudged = (nudges.centred[rows] > 0).any(axis=1, keepdims=True) & bool(nudges.chances.size)
    count = np.add(*before(episodes, nudged.astype(float)))
    return np.asarray(1.0 * (count == np.arange(min(count.max(), MOST_COUNTED) + 1)))


def forecast(history: History, rows: NDArray[np.intp], known: Modifiers, weight: Floats) -> Floats:
    """Return what a person's past adds to the state's forecast of the reward, with unit spread.

    It is a regression on two means so far: of the rewards, and of what their states led one to expect.
    """
    rewards = history.reward[history.rows]
    standard = ratio(history.reward - rewards.mean(), rewards.std())
    each = np.column_stack([standard, np.zeros_like(standard), np.ones_like(standard)])
    each[rows, 1:2] = known.fitted(standard[rows, None], weight, TRACE)
    sums = history.sums_so_far(each)[rows]
    past, weight = ratio(sums[:, :2], sums[:, 2:]), weight * (sums[:, 2] > 0)
    news = past - known.fitted(past, weight, TRACE)
    combined = past @ np.linalg.lstsq(news.T * weight @ news, news.T * weight @ standard[rows], rcond=1e-9)[0]
    return ratio(combined, combined.std())
