"""Gradient ascent with an optax optimiser, kept inside a region by halving the steps that would leave it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from ..numerics.records import record

MOST_HALVINGS = 8
# Danger has up to so many measures. None may grow more than this in a step, which could leap a valley.
DANGERS, MOST_LEAP = 2, 2.0
# The search is at rest once the objective's range over this many steps is below this share of its gain.
WINDOW, TOLERANCE = 10, 1e-4
# It has then converged, unless a step along the gradient adds this share of its gain and this many units.
MOST_LEFT, NEGLIGIBLE = 1e-2, 1e-5


@record
class Ascent:
    """The result of `optimize`. A pytree.

    Attributes:
        params: The best parameters met.
        objective: Their objective.
        curve: The objective at the first parameters and after each step. It is flat once the search stops.
        steps: The number of steps taken.
        converged: Whether the search stopped because the objective no longer changed, and a step along its
            gradient gained next to nothing.
        blocked: Whether it stopped because a step, however often halved, led to an unsound policy.
    """

    params: Any
    objective: Float[Array, ""]
    curve: Float[Array, " steps+1"]
    steps: Int[Array, ""]
    converged: Bool[Array, ""]
    blocked: Bool[Array, ""]


@record
class _Search:
    """Where the search stands, and the update that it will try next unless it is `probing`."""

    params: Any
    update: Any
    optimizer_state: Any
    halvings: Array
    recent: Float[Array, " window"]
    first: Array
    limit: Array
    risk: Array
    best: Array
    best_params: Any
    best_grad: Any
    tries: Array
    probing: Array
    converged: Array

    @property
    def round_off(self) -> Array:
        return 16 * jnp.finfo(self.best.dtype).eps * jnp.abs(self.best)

    @property
    def at_rest(self) -> Array:
        return jnp.ptp(self.recent) <= TOLERANCE * (self.best - self.first) + self.round_off

    def probe(self, unit: Array) -> tuple[Any, Array]:
        """Return a point uphill of the best one, and a height that it passes only if much is left to gain.

        Its slope promises twice that gain, which a parabola then gives if its summit does, at any scale.
        """
        gain = MOST_LEFT * (self.best - self.first) + NEGLIGIBLE * unit + 16 * self.round_off
        length = 2 * gain / unit / sum(jnp.square(part).sum() for part in jax.tree.leaves(self.best_grad))
        point = jax.tree.map(lambda part, slope: part - length * slope, self.best_params, self.best_grad)
        return point, self.best + gain

    @property
    def blocked(self) -> Array:
        return self.halvings > MOST_HALVINGS


def _either(condition: Array, this: Any, that: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), this, that)


def ascend(
    objective: Callable[[Any], Array],
    danger: Callable[[Any], Array],
    limit: Callable[[Array], Array],
    params: Any,
    optimizer: Any,
    steps: int,
    unit: Array,
) -> Ascent:
    """Climb where the objective and its gradient are finite, and `danger` < `limit`(the first danger).

    Each step tries one point, so its cost is fixed and a batch of searches keeps in time under `vmap`.
    An optimiser also rests while it warms up, gathers gradients or has stalled, so a step that ends at rest
    is followed by a probe, which only decides whether to stop.
    """
    import optax

    optimizer = optax.with_extra_args_support(optimizer)

    def loss(params: Any) -> Array:
        return -objective(params) / unit

    def advance(search: _Search) -> _Search:
        probe, to_pass = search.probe(unit)
        trial = _either(search.probing, probe, optax.apply_updates(search.params, search.update))
        value, grad = jax.value_and_grad(loss)(trial)
        height, risk, is_first = -value * unit, danger(trial) + jnp.zeros(DANGERS), search.tries == 0
        first, bound = _either(is_first, (height, limit(risk)), (search.first, search.limit))
        search = replace(search, first=first, limit=bound, tries=search.tries + ~search.probing)

        def accept() -> _Search:
            update, state = optimizer.update(
                grad, search.optimizer_state, trial, value=value, grad=grad, value_fn=loss
            )
            best, best_params, best_grad = _either(
                search.best >= height,
                (search.best, search.best_params, search.best_grad),
                (height, trial, grad),
            )
            moved = replace(
                search,
                params=trial,
                risk=risk,
                # No halving mends such an update, and the policies are not to blame for it.
                update=jax.tree.map(lambda part: jnp.where(jnp.isfinite(part), part, 0), update),
                optimizer_state=state,
                halvings=jnp.zeros((), int),
                recent=jnp.append(search.recent[1:], height),
                best=best,
                best_params=best_params,
                best_grad=best_grad,
            )
            return replace(moved, probing=moved.at_rest)

        def halve() -> _Search:
            update = jax.tree.map(lambda part: part / 2, search.update)
            return replace(search, update=update, halvings=search.halvings + 1)

        finite = jnp.stack([jnp.isfinite(part).all() for part in jax.tree.leaves((value, grad))]).all()
        sound = finite & ((risk < bound) & (risk <= MOST_LEAP * jnp.maximum(search.risk, 1))).all()
        judged = replace(search, probing=jnp.zeros((), bool), converged=~(sound & (height > to_pass)))
        return _either(search.probing, judged, lax.cond(sound & ~search.probing, accept, halve))

    def step(search: _Search, _: None) -> tuple[_Search, Array]:
        def is_due(now: _Search) -> Array:
            return ((now.tries == search.tries) | now.probing) & ~now.converged & ~now.blocked

        # One turn and any probe. Unlike `cond`, this skips the work under `vmap` too, once all have stopped.
        search = lax.while_loop(is_due, advance, search)
        return search, search.recent[-1]

    # The first update is zero, so that the objective is compiled only once.
    unknown = jnp.full((), jnp.nan, float)
    search = _Search(
        params=params,
        update=jax.tree.map(jnp.zeros_like, params),
        optimizer_state=optimizer.init(params),
        halvings=jnp.full((), MOST_HALVINGS, int),
        recent=jnp.full(WINDOW, unknown),
        first=unknown,
        limit=jnp.full(DANGERS, unknown),
        risk=jnp.full(DANGERS, jnp.inf, float),
        best=unknown,
        best_params=jax.tree.map(lambda part: part * unknown, params),
        best_grad=jax.tree.map(jnp.zeros_like, params),
        tries=jnp.zeros((), int),
        probing=jnp.zeros((), bool),
        converged=jnp.zeros((), bool),
    )
    search, curve = lax.scan(step, search, length=steps + 1)
    return Ascent(
        params=search.best_params,
        objective=search.best,
        curve=curve,
        steps=search.tries - 1,
        converged=search.converged,
        blocked=search.blocked,
    )
