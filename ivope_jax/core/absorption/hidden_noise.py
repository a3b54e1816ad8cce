"""The noise in the fixed effects that a value holds, where no score of the fit can show it.

Residuals add up to zero within each level of an effect. So if a level lies within one cluster, that cluster's
score lacks the noise of the level's mean. A start that is counted from the logs shows it, in how its states'
values differ. For any other, it is taken from the single rows, as if only the effect made them dependent.
"""

from jax import Array
from jaxtyping import Bool

from .. import equations
from ..model import Model
from ..numerics.arithmetic import divide, safe_sqrt
from ..numerics.backend import vmap, xp
from ..numerics.records import record
from ..statistics.leverage import fits_itself
from ..summaries.summary import Summary
from ..uncertainty.starts import StartError
from ..uncertainty.theorem import adjoint_regressor
from ..values.bellman import Solution
from ..values.horizon import Horizon
from ..values.quantity import Quantity
from .dummies import Dummies


@record
class HiddenNoise(StartError):
    """It has two units for each cell, as the scores of independent rows do.

    Attributes:
        in_clusters: The factors whose levels each lie within one cluster, if any.
        exact: The cells that the effects fit exactly. They are given the other rows' mean noise.
    """

    in_clusters: Dummies | None
    exact: Bool[Array, " cells"]

    def scores_in(
        self,
        summary: Summary,
        model: Model,
        quantity: Quantity,
        theta: Array,
        discount: Array,
        horizon: Horizon | None,
    ) -> Array:
        count, squared, levels = summary.count, summary.squared, self.in_clusters
        leverage = summary.row_weight * levels.rough_leverage(count) if levels else 0 * count
        exact = self.exact | fits_itself(leverage)
        raised = xp.where(exact, 0, 1 / xp.sqrt(xp.where(exact, 1, 1 - leverage)))

        def of_term(solution: Solution, sign: Array) -> Array:
            weight = sign * equations.conditional_mean(summary, adjoint_regressor(summary, model, solution))
            between = levels.fitted(weight, count) if levels else 0 * weight
            residual = summary.mean + solution.next_values - model.features.at(summary, solution.coefficients)
            noise = raised[None] * xp.stack([safe_sqrt(squared.count) * residual, safe_sqrt(squared.ssd)])
            typical = safe_sqrt(squared.count * divide((noise**2).sum(), (squared.count * ~exact).sum()))
            return (between[None] * noise + xp.stack([exact * weight * typical, 0 * count])).ravel()

        return (
            vmap(of_term)(quantity.solve(model, discount, horizon), quantity.signs).sum(axis=0)
            / summary.num_rows
        )
