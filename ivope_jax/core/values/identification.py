"""Which values the logs determine. This is the one place that decides which states have no value.

Fitted transition probabilities can be negative, and are slightly off zero even for moves that never happen.
We call that ν̂'s leak. So the logged transitions, and not ν̂, say which states a policy reaches.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from jax import Array
from jaxtyping import Bool, Float

from ..features.contract import Features
from ..model import Model, Path, Support, Valueless
from ..numerics.arithmetic import as_float, divide, tolerance
from ..numerics.backend import lax, vmap, xp
from ..numerics.linalg import Span
from ..numerics.matrices import squared, times
from ..numerics.records import record
from ..summaries.finite import FiniteSummary
from ..summaries.summary import Summary
from .horizon import Horizon, policy_at


@record
class FullSupport(Support):
    """That of logs which have been found to determine every value. Programs for them need judge nothing."""

    @property
    def all_followed(self) -> Array:
        return xp.asarray(True)

    def limited(self, features: Any, rewards: Span, transitions: Span) -> Support:
        return self

    def identifies(self, model: Model, path: Path, valueless: Valueless, myopic: Array) -> Array:
        return xp.asarray(True)

    def ends(self, model: Model, path: Path, valueless: Valueless, policy: Any, discount: Array) -> Array:
        return xp.asarray(True)


@record
class SharedSupport(Support):
    """With shared features, a lack of identification belongs to directions of φ and not to states.

    Attributes:
        followed: Whether the rows that transitions were fitted on show all that the others do.
        may_end: Pairs seen to end and, if there are any, the pairs never logged. None for per-row logs.
    """

    followed: Bool[Array, ""]
    may_end: Bool[Array, "S A"] | None

    @property
    def all_followed(self) -> Array:
        return self.followed

    @staticmethod
    def of(summary: FiniteSummary) -> "SharedSupport":
        endings, unlogged = summary.endings(), summary.by_pair(summary.group_count) == 0
        return SharedSupport(followed=xp.asarray(True), may_end=endings | (unlogged & endings.any()))

    def limited(self, features: Any, rewards: Span, transitions: Span) -> Support:
        return replace(self, followed=transitions.rank >= rewards.rank)

    def identifies(self, model: Model, path: Path, valueless: Valueless, myopic: Array) -> Array:
        return model.span.contains_each(path.occupancies).all() & (myopic | self.followed)

    def ends(self, model: Model, path: Path, valueless: Valueless, policy: Any, discount: Array) -> Array:
        # Without endings, features that miss the constant could still give a finite undiscounted sum.
        def may_end() -> Array:
            vanishes = (times(squared(model.features.under(policy)), xp.ones_like(path.target)) == 0).any()
            return vanishes | (self.may_end is not None and (self.may_end & (policy != 0)).any())

        return lax.cond(discount < 1, lambda: xp.asarray(True), may_end)


@record
class TabularSupport(Support):
    """The graph of the logged transitions.

    Attributes:
        successors: The next states seen after each pair. The last is the ending.
        unfollowed: Pairs whose rewards are identified, and whose next states are not.
        state_count: Rows in each state.
    """

    successors: Bool[Array, "S A S+1"]
    unfollowed: Bool[Array, "S A"]
    state_count: Float[Array, " S"]

    @staticmethod
    def of(summary: FiniteSummary) -> "TabularSupport":
        count = summary.by_pair(summary.group_count)
        successors = summary.successors() if summary.has_next else xp.zeros((*count.shape, 1), bool)
        return TabularSupport(
            successors=successors, unfollowed=xp.zeros(count.shape, bool), state_count=count.sum(axis=1)
        )

    @property
    def all_followed(self) -> Array:
        return ~self.unfollowed.any()

    def limited(self, features: Any, rewards: Span, transitions: Span) -> Support:
        return replace(self, unfollowed=(transitions.rank < rewards.rank) & ~features.identified(transitions))

    def moves(self, weights: Array) -> Bool[Array, "S S+1"]:
        """Say which next states, the ending included, were logged after the pairs that have any weight."""
        return ((weights != 0).reshape(*self.unfollowed.shape, 1) & self.successors).any(axis=1)

    def leads_to(self, weights: Array, states: Bool[Array, " S"]) -> Bool[Array, " S"]:
        """Say from which states those pairs were seen to move into some given states."""
        return (self.moves(weights)[:, :-1] & states[None, :]).any(axis=1)

    def unknown(self, model: Model, policy: Array, is_last: Any = False) -> Bool[Array, " S"]:
        """Say where the logs do not determine an action's reward or, before the last step, its next state."""
        unfollowed = ((policy != 0) & self.unfollowed).any(axis=1) & xp.logical_not(is_last)
        return ~model.span.contains_pieces(policy) | unfollowed

    def stand_in(self, sound: Bool[Array, " S"]) -> Float[Array, " S"]:
        count = xp.where(sound, self.state_count, 0)
        return as_float(divide(count, count.sum()))

    def valueless(self, model: Model, policy: Array, discount: Array) -> Valueless:
        logged, unknown = self.moves(policy), self.unknown(model, policy)
        endless = ~leading_to(logged[:, :-1], logged[:, -1] | unknown | (discount < 1))
        before = vmap(partial(leading_to, logged[:, :-1]))(xp.stack([unknown, endless]))
        return Valueless(
            unknown=unknown,
            endless=endless,
            before_unknown=before[0],
            before_endless=before[1],
            omitted=endless | (unknown & ~model.regularised),
            stand_in=self.stand_in(~before.any(axis=0)),
        )

    def valueless_by_step(self, model: Model, policy: Array, horizon: Horizon) -> Valueless:
        none = Valueless.none(len(self.state_count))

        def back(later: Array, step: Array) -> tuple[Array, Valueless]:
            current, counts = policy_at(policy, step), step < horizon.steps
            unknown = counts & self.unknown(model, current, step == horizon.steps - 1)
            before = unknown | self.leads_to(current, later)
            omitted, stand_in = unknown & ~model.regularised, self.stand_in(~before)
            return before, replace(
                none, unknown=unknown, before_unknown=before, omitted=omitted, stand_in=stand_in
            )

        return lax.scan(back, none.unknown, xp.arange(1, horizon.room), reverse=True)[1]

    def identifies(self, model: Model, path: Path, valueless: Valueless, myopic: Array) -> Array:
        lost = self.leads_to(path.target, valueless.before_unknown).any()
        lost = lost | ((path.target != 0) & self.unfollowed.ravel()).any()
        future_known = ~lost & self._only_leaks(model, path, valueless.unknown)
        return model.span.contains(path.target) & (myopic | future_known)

    def ends(self, model: Model, path: Path, valueless: Valueless, policy: Array, discount: Array) -> Array:
        trapped = self.leads_to(path.target, valueless.before_endless).any()
        return ~trapped & self._only_leaks(model, path, valueless.endless)

    def _only_leaks(self, model: Model, path: Path, states: Bool[Array, " S"]) -> Bool[Array, ""]:
        """Say whether the fitted visits to some states are within four standard errors of none.

        With confounded transitions, the rows that never take an action can show where it leads, though no row
        that took it went there. The visits estimate an outcome of 0 or 1, whose standard deviation is at most
        ½.
        """
        blocks, occupancy = len(model.inverse), path.occupancies.sum(axis=0)
        feeds = (self.successors[:, :, :-1] & states[None, None, :]).reshape(blocks, -1).any(axis=1)
        spread = (occupancy * model.precondition(occupancy)).reshape(blocks, -1).sum(axis=1)
        largest_error = xp.sqrt(xp.abs(xp.where(feeds, spread, 0).sum()) / self.state_count.sum()) / 2
        arrivals = xp.where(states, path.visits, 0)
        round_off = tolerance(0.5) * xp.abs(path.visits).sum()
        largest = xp.maximum(xp.abs(arrivals.sum()), xp.abs(arrivals).max())
        return ~states.any() | (largest <= 4 * largest_error + round_off)


def support_of(summary: Summary, features: Features) -> Support:
    """Return what the logs showed, by which values are judged to be identified or not."""
    if not isinstance(summary, FiniteSummary):
        return SharedSupport(followed=xp.asarray(True), may_end=None)
    return (TabularSupport if features.tabular else SharedSupport).of(lax.stop_gradient(summary))


def leading_to(edges: Bool[Array, "S S"], goal: Bool[Array, " S"]) -> Bool[Array, " S"]:
    """Say which states are in the goal or have a path to it."""

    def grow(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        wider = carry[0] | (edges & carry[0][None, :]).any(axis=1)
        return wider, (wider != carry[0]).any()

    return lax.while_loop(lambda carry: carry[1], grow, (goal, goal.any() & ~goal.all()))[0]
