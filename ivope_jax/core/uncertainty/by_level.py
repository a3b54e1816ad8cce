"""Theorem 4.2 for many policies, from tables by instrument level that no policy enters into.

With x = adjointᵀφ, Q = θ̂ᵀφ and y = r + γV̂(s'), a level adds (Σx / Σ1)(Σy − ΣQ) to the estimate. The gradient
of that in the four sums is a few numbers for each level, and those generate the scores of all its rows.
Policies lie in lanes, on the last axis. A level is (B, L): its stratum, and its place in that.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from ..instruments.levels import levels_of
from ..methods.estimator import Estimator
from ..model import Model
from ..numerics.arithmetic import divide, einsum, matmul
from ..numerics.devices import stored
from ..numerics.lanes import SHORT, add_up, blockwise, greatest
from ..numerics.records import record
from ..numerics.strips import Strips, StripShape, look_up
from ..summaries.finite import CellList, FiniteSummary
from ..values.bellman import Steps
from .influence import score_scale

# Up to so many terms, a cell looks each one up. Beyond, one table of their sum costs less.
MOST_LOOKED_UP = 2


@record
class LevelInfluence:
    """The influence functions h = offset(z, s, a) + Σⱼ slopeⱼ(z) (r + Vⱼ(s')), over J terms and steps."""

    offset: Float[Array, "B L pairs P"]
    slopes: Float[Array, "J Z P"]
    next_values: Float[Array, "J S+1 P"]

    @property
    def slope(self) -> Float[Array, "Z P"]:
        return add_up(self.slopes)

    @property
    def by_next_state(self) -> Float[Array, "Z S+1 P"]:
        """Σⱼ slopeⱼ(z) Vⱼ(s')."""
        if len(self.slopes) > SHORT:
            return einsum("jzp,jtp->ztp", self.slopes, self.next_values)
        return add_up(self.slopes[:, :, None] * self.next_values[:, None])


@record
class IndependentRows:
    """The second moments of rows without clusters, under the squares of their weights.

    Attributes:
        count: The rows of each group, whose mean reward is `mean`.
        moves: The share of those that went to each next state.
        arrivals: Each level's rows by next state.
        deviations: Likewise, the sums of their rewards less their groups' means.
        ssd: The squares of those in each level.
        reach: The furthest that a cell's mean reward lies from that of its group.
        heaviest: The greatest weight.
    """

    count: Float[Array, "Z pairs"]
    mean: Float[Array, "Z pairs"]
    moves: Float[Array, "Z pairs S+1"]
    arrivals: Float[Array, "Z S+1"]
    deviations: Float[Array, "Z S+1"]
    ssd: Float[Array, " Z"]
    reach: Array
    heaviest: Array

    @staticmethod
    def of(summary: FiniteSummary) -> "IndependentRows":
        cells, total, ssd = summary.squared.on_grid()
        count = cells.sum(axis=2)
        mean = divide(total.sum(axis=2), count)
        deviations = total - cells * mean[:, :, None]
        by_cell = divide(deviations, cells)
        return IndependentRows(
            count=count,
            mean=mean,
            moves=divide(cells, count[:, :, None]),
            arrivals=cells.sum(axis=1),
            deviations=deviations.sum(axis=1),
            ssd=(ssd + deviations * by_cell).sum(axis=(1, 2)),
            reach=jnp.abs(by_cell).max(),
            heaviest=jnp.max(summary.row_weight),
        )

    def squares(self, h: LevelInfluence) -> tuple[Array, Array]:
        """Return Σh², between and within the groups, and a bound on h² at any cell's mean reward."""
        slope, offset, (levels, pairs, _) = h.slope, stored(h.offset), self.moves.shape
        if len(h.slopes) == 1:  # Each sum over the next states is then one matrix product for all policies.
            values = h.next_values[0]
            later = slope[:, None] * matmul(self.moves.reshape(levels * pairs, -1), values).reshape(
                levels, pairs, -1
            )
            moments = matmul(
                jnp.hstack([2 * self.deviations, self.arrivals]), jnp.vstack([values, values**2])
            )
            within = slope**2 * (self.ssd[:, None] + moments)
        else:  # Terms are added before they are squared, so that a small contrast does not cancel.
            arrival = h.by_next_state
            later = matmul(self.moves, arrival)
            moments = arrival * (
                2 * self.deviations[:, :, None] * slope[:, None] + self.arrivals[:, :, None] * arrival
            )
            within = slope**2 * self.ssd[:, None] + moments.sum(axis=1)
        means = offset.reshape(later.shape) + slope[:, None] * self.mean[:, :, None] + later
        count = self.count[:, :, None]
        squares = within + add_up(count * (means**2 - later**2), axis=1)
        reach = (self.reach + jnp.ptp(h.next_values, axis=1))[:, None] * jnp.abs(h.slopes)
        furthest = greatest(jnp.where(count > 0, jnp.abs(means), 0), axis=1) + add_up(reach)
        return squares.sum(axis=0), (self.heaviest * furthest.max(axis=0)) ** 2


@record
class ClusteredRows:
    """The cells of each cluster: their group, level and next state, and their count and total as scores."""

    strips: Strips

    @staticmethod
    def of(cells: CellList, shape: StripShape | None) -> "ClusteredRows":
        assert cells.cluster is not None
        columns = (
            cells.group_on_grid,
            levels_of(cells.instrument).codes,
            cells.next_state,
            score_scale(cells) * cells.count,
            score_scale(cells) * cells.total,
        )
        shape = shape or StripShape.bounding(len(cells.count), cells.num_clusters)
        return ClusteredRows(strips=Strips.of(columns, cells.cluster, cells.num_clusters, shape))

    def scores(self, h: LevelInfluence) -> Float[Array, "clusters P"]:
        terms, next_states, lanes = h.next_values.shape

        def by_term(cell: list[Array], offset: Array, *tables: Array) -> Array:
            group, level, next_state, count, total = cell
            pairs = zip(tables[:terms], tables[terms:], strict=True)
            each = (look_up(slope, level) * (total + count * look_up(v, next_state)) for slope, v in pairs)
            return sum(each, count * look_up(offset, group))

        def together(cell: list[Array], offset: Array, slope: Array, arrival: Array) -> Array:
            group, level, next_state, count, total = cell
            fixed = look_up(offset, group) + look_up(arrival, level * next_states + next_state)
            return count * fixed + total * look_up(slope, level)

        if terms <= MOST_LOOKED_UP:
            return self.strips.sums(by_term, h.offset.reshape(-1, lanes), *h.slopes, *h.next_values)
        return self.strips.sums(
            together, h.offset.reshape(-1, lanes), h.slope, h.by_next_state.reshape(-1, lanes)
        )


@record
class Margins:
    """All that the two-stage fit reads of each level: its rows by pair and by next state, and its rewards."""

    count: Float[Array, "B L pairs"]
    arrivals: Float[Array, "Z S+1"]
    rewards: Float[Array, " Z"]

    @staticmethod
    def of(summary: FiniteSummary) -> "Margins":
        count = summary.by_level_and_pair(summary.group_count)
        return Margins(
            count=count.reshape(summary.instrument.num_strata, -1, summary.pairs_per_level),
            arrivals=summary.by_level_and_next(summary.count),
            rewards=summary.by_level(summary.total),
        )

    def influence(
        self,
        regressors: Float[Array, "J B pairs P"],
        fitted: Float[Array, "J B pairs P"],
        values: Float[Array, "J S+1 P"],
    ) -> LevelInfluence:
        """Return the influence of a sum of J terms, given the x, Q and γV̂ of each."""
        # Values far from zero would cancel in their squares. No residual changes if Q moves with them.
        centre = einsum("t,jtp->jp", self.arrivals.sum(axis=0) / self.count.sum(), values)
        regressors, fitted, values = stored(
            (regressors, fitted - centre[:, None, None], values - centre[:, None])
        )
        sums = blockwise(self.count, regressors), blockwise(self.count, fitted)
        outcomes = self.rewards[None, :, None] + einsum("zt,jtp->jzp", self.arrivals, values)
        rows = jnp.broadcast_to(self.count.sum(axis=2)[None, :, :, None], sums[0].shape)

        def f(rows: Array, x: Array, q: Array, y: Array) -> tuple[Array, Array]:
            each = divide(x, rows) * (y - q)
            return each.sum(), stored(each).sum(axis=(0, 1, 2))

        # A row adds 1, x, Q and y to these sums. The first two parts are the theorem's term in ∇ρ.
        gradient = jax.grad(f, (0, 1, 2, 3), has_aux=True)(rows, *sums, outcomes.reshape(rows.shape))
        (by_row, by_x, by_q, by_y), total = stored(gradient)
        offsets = (
            by_row[:, :, :, None]
            + by_x[:, :, :, None] * regressors[:, :, None]
            + by_q[:, :, :, None] * fitted[:, :, None]
        )
        mean = total / self.count.sum()  # It is zero but for a ridge.
        return LevelInfluence(
            offset=add_up(offsets) - mean[None, None, None],
            slopes=by_y.reshape(outcomes.shape),
            next_values=values,
        )


@record
class LevelTables:
    """What generates the scores of any two-stage estimate on some logs."""

    margins: Margins
    rows: IndependentRows | ClusteredRows

    @staticmethod
    def of(summary: FiniteSummary, shape: StripShape | None = None) -> "LevelTables":
        rows = (
            IndependentRows.of(summary)
            if summary.cluster is None
            else ClusteredRows.of(summary.as_list(), shape)
        )
        return LevelTables(margins=Margins.of(summary), rows=rows)

    @staticmethod
    def suit(estimator: Estimator) -> bool:
        """Say whether they hold for a fit, and are no larger than its cells. Only shapes are read."""
        summary, starts = estimator.summary, estimator.starts
        if not (isinstance(summary, FiniteSummary) and summary.discrete and estimator.follows_theorem(None)):
            return False
        levels, pairs, next_states = summary.grid_shape
        if summary.cluster is not None:
            return levels * (pairs + next_states) <= summary.count.size
        return levels * pairs * next_states <= 4 * summary.count.size and not (starts and starts.shared)


def in_lanes(
    model: Model, summary: FiniteSummary, signs: Float[Array, "P K"], steps: Steps
) -> tuple[Array, Array, Array]:
    """Return the signed adjoint, θ̂ and γV̂ of each term and step, as (J, d, P) and (J, S + 1, P)."""
    signed = steps._replace(occupancy=signs[:, :, None, None] * steps.occupancy)
    occupancy, theta, values = (jnp.moveaxis(x.reshape(len(x), -1, x.shape[-1]), 0, -1) for x in signed)
    values = jnp.pad(values, ((0, 0), (0, 1), (0, 0))) if summary.has_next else 0 * values[:, :1]
    occupancy, theta, values = stored(
        (occupancy.reshape(len(theta), *model.span.scale.shape, -1), theta, values)
    )
    return stored(blockwise(model.response.mT, occupancy).reshape(theta.shape)), theta, values


def by_pair(
    model: Model, summary: FiniteSummary, coefficients: Float[Array, "J d P"]
) -> Float[Array, "J B pairs P"]:
    """Return φᵀ coefficients for the pairs that each stratum can have."""
    tables = jax.vmap(model.features.action_values)(coefficients)
    return tables.reshape(len(tables), summary.instrument.num_strata, summary.pairs_per_level, -1)
