"""Sums within segments for many policies or replicates at once, by look-ups in place of scatters.

The entries of each segment are laid out in strips of one width, and the tables that they look up have the
batch on their last axis, in *lanes*. A strip's sum is then one short loop over whole vector registers.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from .arithmetic import sorting_order
from .devices import stored
from .records import record

# The loop over a strip is unrolled, so wider ones take long to compile.
WIDEST = 16
# The cost of adding a further strip to its segment's first, in look-ups.
SCATTER_COST = 8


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

    first: tuple[Array, ...]
    further: tuple[Array, ...]
    owner: Int[Array, " further"]

    @staticmethod
    def of(columns: tuple[Array, ...], segment: Array, segments: int, shape: StripShape) -> "Strips":
        order = sorting_order(segment)
        length = jnp.bincount(segment, length=segments)
        begins = jnp.cumsum(length) - length

        def laid_out(owner: Array, strip: Array) -> tuple[Array, ...]:
            place = shape.width * strip[None, :] + jnp.arange(shape.width)[:, None]
            entry, used = order[begins[owner][None, :] + place], place < length[owner][None, :]
            return tuple(jnp.where(used, jnp.asarray(column)[entry], 0) for column in columns)

        further = jnp.maximum(length - 1, 0) // shape.width
        owner = jnp.repeat(jnp.arange(segments), further, total_repeat_length=shape.further)
        strip = 1 + jnp.arange(shape.further) - (jnp.cumsum(further) - further)[owner]
        return Strips(
            first=laid_out(jnp.arange(segments), jnp.zeros(segments, int)),
            further=laid_out(owner, strip),
            owner=owner,
        )

    def sums(self, term: Callable[..., Array], *tables: Array) -> Float[Array, "segments lanes"]:
        """Add up `term(entries, *tables)` within each segment. It must be zero for entries that are all zero.

        `term` gets each column with a last axis of length one, and reads the tables by `look_up`.
        """

        def within(strips: tuple[Array, ...]) -> Array:
            each = ([column[slot, :, None] for column in strips] for slot in range(len(strips[0])))
            return reduce(operator.add, (term(entries, *written) for entries in each))

        written = stored(tables)
        return within(self.first).at[self.owner].add(within(self.further), mode="promise_in_bounds")


def look_up(table: Float[Array, "size lanes"], codes: Int[Array, "strips 1"]) -> Float[Array, "strips lanes"]:
    # Wrapping negative codes would keep XLA from fusing the look-ups into one loop.
    return table.at[codes[:, 0]].get(mode="promise_in_bounds", wrap_negative_indices=False)
