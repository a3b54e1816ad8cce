"""Whether the instrument is strong enough for one particular estimate.

An estimate cᵀθ̂ rests on the first stage of one regressor, x = adjointᵀφ. With P the projection on the
instrument, its signal is xᵀPx. A row's own part in P (with clusters, its cluster's) adds noise to that
signal, and carries the row's confounder into the estimate.
"""

from collections.abc import Callable
from typing import NamedTuple

from jax import Array

from .. import equations
from ..features.contract import Features
from ..numerics.arithmetic import divide, total
from ..numerics.backend import xp
from ..summaries.summary import Summary
from ..values.bellman import Solution
from .leverage import Leverage, fits_itself

# Rows beyond each level's first that must agree before the instrument is believed to determine a regressor.
CONVINCING_ROWS = 20


def _residual(regressor: Array, fitted: Array, leverage: Leverage) -> Array:
    """A row that fits itself cannot show any of its regressor to be signal, so all of it counts as noise."""
    return regressor - xp.where(fits_itself(leverage.whole), 0, fitted)


def _inflation(leverage: Leverage) -> Array:
    """Undo the shrinkage of products of residuals."""
    return 1 / xp.where(fits_itself(leverage.whole), 1, 1 - leverage.whole)


class SumsOfSquares(NamedTuple):
    """Those of one regressor's first stage. Each is a quadratic form in the regressor.

    Attributes:
        signal: xᵀPx, and `unexplained` the rest of xᵀx.
        noise: What the instrument, beyond the exogenous features, would explain of residuals like these.
        cluster_noise: The same, with the pairs of rows in one cluster.
        hidden: The variance that stage two takes out of Σ fitted × noise, for noise of variance one.
    """

    signal: Array
    unexplained: Array
    noise: Array
    cluster_noise: Array
    hidden: Array

    @staticmethod
    def of(
        summary: Summary, regressor: Array, leverage: Leverage, add: Callable[[Array], Array] = total
    ) -> "SumsOfSquares":
        """`add` sums an array over all groups, or over those of each state."""
        count, fitted = summary.group_count, equations.conditional_mean(summary, regressor)
        residual, excluded = (
            _residual(regressor, fitted, leverage),
            xp.maximum(leverage.first - leverage.exogenous, 0),
        )
        return SumsOfSquares(
            signal=add(count * fitted**2),
            unexplained=add(count * (regressor - fitted) ** 2),
            noise=add(count * excluded * _inflation(leverage) * residual**2),
            cluster_noise=add(leverage.clusters.noise(summary, count * residual)),
            hidden=leverage.clusters.hidden(summary, fitted, leverage.second),
        )

    def first_stage_f(self, spare_rows: Array) -> Array:
        """Return the effective F statistic, signal over noise; infinite if the instrument fixes x.

        With clusters the noise is never less than without, as levels inside one cluster would show none.
        """
        noise, nothing = xp.maximum(self.noise, self.cluster_noise), 1e-16 * self.signal
        determined = ((spare_rows >= CONVINCING_ROWS) & (self.unexplained <= nothing)) | (noise <= nothing)
        return xp.where(determined, xp.inf, divide(self.signal, noise))

    @property
    def mean_leverage(self) -> Array:
        """The share of the estimate's variance that residuals hide, since rows help to fit themselves.

        It is about one over the number of rows, or clusters, behind each coefficient that matters. What comes
        of columns for the clusters' own effects is hidden entirely.
        """
        return divide(self.hidden, self.signal)


def spare_rows(summary: Summary, leverage: Leverage) -> Array:
    """Count the rows beyond those that the first stage uses up."""
    return (summary.group_count / summary.row_weight * (1 - leverage.whole)).sum()


def bias_of_errors(error_sums: Array, summary: Summary, regressor: Array, leverage: Leverage) -> Array:
    """Return the part of xᵀPe that pairs a row with itself or its cluster, given each group's sum of e."""
    residual = _residual(regressor, equations.conditional_mean(summary, regressor), leverage)
    by_rows = (leverage.first - leverage.second) * _inflation(leverage) * residual * error_sums
    return leverage.clusters.bias(summary, summary.group_count * residual, error_sums, by_rows)


def own_row_bias(
    summary: Summary, features: Features, solution: Solution, regressor: Array, leverage: Leverage
) -> Array:
    """Return the bias that comes of each row's part, or each cluster's, in its own first stage."""
    fitted = summary.group_count * features.at(summary, solution.coefficients)
    error_sums = summary.outcome_sums(solution.next_values) - fitted
    error_sums = error_sums if summary.followed is None else error_sums * summary.followed
    return bias_of_errors(error_sums, summary, regressor, leverage) / summary.num_rows
