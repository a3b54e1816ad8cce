"""Sums within segments for many policies or replicates at once, by look-ups in place of scatters.

The entries of each segment are laid out in strips of one width, and the tables that they look up have the
batch on their last axis, in *lanes*. A strip's sum is then one short loop over whole vector registers.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import custom_vmap
from jaxtyping import Float, Int

from .arithmetic import sorting_order
from .devices import stored
from .records import record

# The loop over a strip is unrolled, so wider ones take long to compile.
WIDEST = 16
# The cost of adding a further strip to its segment's first, in look-ups.
SCATTER_COST = 8
FOLDS = 8


class StripShape(NamedTuple):
    """The entries in a strip, and room for the strips beyond each segment's first."""

    width: int
    further: int

    @staticmethod
    def bounding(entries: int, segments: int) -> "StripShape":
        """Return a shape that holds the entries however they are spread."""
        width = min(math.ceil(entries / segments), WIDEST)
        return StripShape(width, entries // width)

    @staticmethod
    def fitting(segment: Any, segments: int) -> "StripShape":
        """Return the cheapest shape for codes that are on the host."""
        lengths, repeats = np.unique(np.bincount(segment), return_counts=True)
        widths = np.arange(1, WIDEST + 1)
        further = np.maximum(-(-lengths // widths[:, None]) - 1, 0) @ repeats
        best = np.argmin(widths * segments + (widths + SCATTER_COST) * further)
        # Rounded up, so that similar logs share a program.
        step = 2 ** max(int(segments + further[best]).bit_length() - 5, 0)
        return StripShape(int(widths[best]), int(further[best] // step + 1) * step)


@record
class Strips:
    """Columns of entries, each in the shape (width, strips). Spare slots hold zero.

    Attributes:
        first: The first strip of every segment.
        further: The other strips.
        owner: The segment of each of those.
    """

    first: Any
    further: Any
    owner: Int[Array, " further"]

    @staticmethod
    def of(columns: Any, segment: Array, segments: int, shape: StripShape) -> "Strips":
        """Lay out a pytree of columns."""
        order = sorting_order(segment)
        length = jnp.bincount(segment, length=segments)
        begins = jnp.cumsum(length) - length

        def laid_out(owner: Array, strip: Array) -> Any:
            place = shape.width * strip[None, :] + jnp.arange(shape.width)[:, None]
            entry, used = order[begins[owner][None, :] + place], place < length[owner][None, :]
            return jax.tree.map(lambda column: jnp.where(used, jnp.asarray(column)[entry], 0), columns)

        further = jnp.maximum(length - 1, 0) // shape.width
        owner = jnp.repeat(jnp.arange(segments), further, total_repeat_length=shape.further)
        strip = 1 + jnp.arange(shape.further) - (jnp.cumsum(further) - further)[owner]
        return Strips(
            first=laid_out(jnp.arange(segments), jnp.zeros(segments, int)),
            further=laid_out(owner, strip),
            owner=owner,
        )

    def sums(self, term: Callable[[Any, Any], Array], tables: Any) -> Float[Array, " segments"]:
        """Add up `term(entries, tables)` within each segment. It must be zero for entries that are all zero.

        `term` gets each column with a last axis of length one, and reads `tables` by `look_up`.
        """

        def within(strips: Any, tables: Any) -> Array:
            slots = range(len(jax.tree.leaves(strips)[0]))
            each = (jax.tree.map(operator.itemgetter((slot, ..., None)), strips) for slot in slots)
            return reduce(operator.add, (term(entries, tables) for entries in each))

        def add(strips: Strips, tables: Any) -> Array:
            tables = stored(tables)
            first, further = within(strips.first, tables), within(strips.further, tables)
            return first.at[strips.owner].add(further, mode="promise_in_bounds")

        return in_lanes(add, self, tables)


def look_up(table: Float[Array, "size lanes"], codes: Int[Array, "strips 1"]) -> Float[Array, "strips lanes"]:
    # Wrapping negative codes would keep XLA from fusing the look-ups into one loop.
    return table.at[codes[:, 0]].get(mode="promise_in_bounds", wrap_negative_indices=False)


def in_lanes(function: Callable[[Any, Any], Any], shared: Any, vectors: Any) -> Any:
    """Apply `function(shared, vectors)` with a last axis on the vectors, along which `vmap` will batch them.

    `vmap` would put the batch first, where a look-up strides across the whole table.
    """

    @custom_vmap
    def mapped(shared: Any, lanes: Any) -> Any:
        return function(shared, lanes)

    @mapped.def_vmap
    def widen(size: int, batched: list[Any], shared: Any, lanes: Any) -> tuple[Any, Any]:
        def joined(x: Array, is_batched: bool) -> Array:
            x = jnp.moveaxis(x if is_batched else jnp.broadcast_to(x, (size, *x.shape)), 0, -2)
            return x.reshape(*x.shape[:-2], -1)

        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            results = jax.vmap(function, axes)(shared, lanes)
        else:
            wide = mapped(shared, jax.tree.map(joined, lanes, batched[1]))
            results = jax.tree.map(lambda x: jnp.moveaxis(x.reshape(*x.shape[:-1], size, -1), -2, 0), wide)
        return results, jax.tree.map(lambda _: True, results)

    # A custom batching rule has no reverse derivative, so derivatives take the plain route.
    smooth = jax.custom_jvp(mapped)
    smooth.defjvp(lambda primals, tangents: jax.jvp(function, primals, tangents))
    results = smooth(shared, jax.tree.map(lambda x: x[..., None], vectors))
    return jax.tree.map(lambda x: x[..., 0], results)


def folded_squares(values: Float[Array, " n"]) -> tuple[Array, Array]:
    """Return the sum of squares, and a bound on each: the greatest sum of a few of them."""

    def add(_: None, lanes: Array) -> tuple[Array, Array]:
        # Folding first spares XLA from writing out every square.
        folds = jnp.pad(lanes, ((0, -len(lanes) % FOLDS), (0, 0))).reshape(FOLDS, -1, lanes.shape[1])
        parts = reduce(operator.add, (fold**2 for fold in folds))
        return parts.sum(axis=0), parts.max(axis=0)

    return in_lanes(add, None, values)
