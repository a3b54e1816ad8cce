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
# The search has converged once the objective's range over this many steps is below this share of its gain.
WINDOW, TOLERANCE = 10, 1e-4


@record
class Ascent:
    """The result of `optimize`. A pytree.

    Attributes:
        params: The best parameters met.
        objective: Their objective.
        curve: The objective at the first parameters and after each step. It is flat once the search stops.
        steps: The number of steps taken.
        converged: Whether the search stopped because the objective no longer changed.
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
    """Where the search stands, and the update that it will try next."""

    params: Any
    update: Any
    optimizer_state: Any
    halvings: Array
    recent: Float[Array, " window"]
    first: Array
    limit: Array
    best: Array
    best_params: Any
    tries: Array

    @property
    def converged(self) -> Array:
        round_off = 16 * jnp.finfo(self.best.dtype).eps * jnp.abs(self.best)
        return jnp.ptp(self.recent) <= TOLERANCE * (self.best - self.first) + round_off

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
    """
    import optax

    optimizer = optax.with_extra_args_support(optimizer)

    def loss(params: Any) -> Array:
        return -objective(params) / unit

    def advance(search: _Search) -> _Search:
        trial = optax.apply_updates(search.params, search.update)
        value, grad = jax.value_and_grad(loss)(trial)
        height, risk, is_first = -value * unit, danger(trial), search.tries == 0
        first, bound = _either(is_first, (height, limit(risk)), (search.first, search.limit))
        search = replace(search, first=first, limit=bound, tries=search.tries + 1)

        def accept() -> _Search:
            update, state = optimizer.update(
                grad, search.optimizer_state, trial, value=value, grad=grad, value_fn=loss
            )
            best, best_params = _either(
                search.best >= height, (search.best, search.best_params), (height, trial)
            )
            return replace(
                search,
                params=trial,
                update=update,
                optimizer_state=state,
                halvings=jnp.zeros((), int),
                recent=jnp.append(search.recent[1:], height),
                best=best,
                best_params=best_params,
            )

        def halve() -> _Search:
            update = jax.tree.map(lambda part: part / 2, search.update)
            return replace(search, update=update, halvings=search.halvings + 1)

        finite = jnp.stack([jnp.isfinite(part).all() for part in jax.tree.leaves((value, grad))]).all()
        return lax.cond(finite & (risk < bound), accept, halve)

    def step(search: _Search, _: None) -> tuple[_Search, Array]:
        def is_due(now: _Search) -> Array:
            return (now.tries == search.tries) & ~now.converged & ~now.blocked

        # At most one turn. Unlike `cond`, this skips the work under `vmap` too, once all have stopped.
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
        limit=unknown,
        best=unknown,
        best_params=jax.tree.map(lambda part: part * unknown, params),
        tries=jnp.zeros((), int),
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
