"""A corrected return with its scores. Beyond the logs' last step, the Markov model values the rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from ..methods.estimator import Estimator
from ..numerics.arithmetic import segment_sum
from ..numerics.backend import xp
from ..numerics.records import record
from ..summaries.two_way import TwoWay
from ..uncertainty.linearisation import Linearisation, linearise
from ..values.bellman import Solution
from ..values.horizon import Horizon, policy_at
from ..values.quantity import Quantity
from .correction import Inverses, Panel, Plan, corrected_return


@record
class Units:
    """The groups of episodes that are independent.

    Attributes:
        of_episode: Each episode's unit.
        scale: What turns the derivative in a unit's weight into its score.
        ways: For two-way clusters, whose crossing the units then are.
    """

    of_episode: Int[Array, " N"]
    scale: Float[Array, " units"]
    ways: TwoWay | None

    def variance(self, scores: Float[Array, " units"]) -> Array:
        return (scores**2).sum() if self.ways is None else self.ways.squares(scores)[0]


@record
class Tail:
    """The Markov model, which values each episode from the state that follows its last corrected row.

    Attributes:
        cell: That row's place among the model's cells.
        unit: The unit of each of those cells.
        horizon: The steps that remain.
    """

    estimator: Estimator
    cell: Int[Array, " N"]
    unit: Int[Array, " cells"]
    horizon: Horizon | None


@record
class Corrected:
    """One policy's estimate.

    Attributes:
        slopes: The value's derivative in each reward, apart from that through the Markov model.
        tail: The model's solution for its part of the value, with the offset and slope of its `Influence`.
    """

    value: Array
    scores: Float[Array, " units"]
    slopes: Float[Array, "T N"]
    tail: tuple[Solution, Array, Array] | None


@record
class Experiment:
    """All that the values of policies share. The panel's first `steps` steps count."""

    panel: Panel
    inverses: Inverses
    units: Units
    discount: Array
    steps: Int[Array, ""]
    tail: Tail | None

    def linearised_tail(self) -> Linearisation | None:
        return linearise(self.tail.estimator, self.discount, self.tail.horizon) if self.tail else None

    def estimate(self, linear: Linearisation | None, plan: Plan, later: Quantity | None) -> Corrected:
        """Value a policy, which in the tail is one term with any target."""
        panel, nothing = self.panel, jnp.zeros(self.panel.weight.shape[1])

        def value_of(change: Array, ending: Array, reward: Array) -> Array:
            rows = replace(panel, reward=reward)
            return corrected_return(rows, self.inverses, plan, self.discount, self.steps, ending, change)

        ending, retarget = (nothing, None) if later is None else self._ending(linear, later)
        value, (by_weight, by_ending, slopes) = jax.value_and_grad(value_of, (0, 1, 2))(
            nothing, ending, panel.reward
        )
        sums, tail = segment_sum(by_weight, self.units.of_episode, len(self.units.scale)), None
        if self.tail and linear and retarget:
            solutions, influence = linear.influence(retarget(by_ending))
            by_cell = linear.summary.count * influence.offset / linear.summary.num_rows
            sums += segment_sum(by_cell, self.tail.unit, len(sums))
            value += xp.where(solutions.usable[0], 0, xp.nan)
            tail = jax.tree.map(lambda terms: terms[0], solutions), influence.offset, influence.slope
        return Corrected(value=value, scores=self.units.scale * sums, slopes=slopes, tail=tail)

    def _ending(
        self, linear: Linearisation | None, later: Quantity
    ) -> tuple[Array, Callable[[Array], Quantity]]:
        """Return V̂(s') for each episode, and the map from weights on those to the term that is their sum."""
        assert self.tail and linear
        features, cell = linear.model.features, self.tail.cell
        entry = policy_at(jax.tree.map(lambda terms: terms[0], later.policies), 0)
        theta = later.solve(linear.model, self.discount, self.tail.horizon).coefficients[0]
        values, to_target = jax.vjp(partial(features.state_values, entry), theta)
        ending, to_states = jax.vjp(lambda by_state: linear.summary.at_next(by_state)[cell], values)

        def retarget(weights: Array) -> Quantity:
            (start,) = to_states(weights)
            opening = None if later.from_logged is None else start[None]
            return replace(later, targets=to_target(start)[0][None], opening=opening)

        return ending, retarget


def estimate(experiment: Experiment, plan: Plan, later: Quantity | None) -> Corrected:
    return experiment.estimate(experiment.linearised_tail(), plan, later)
