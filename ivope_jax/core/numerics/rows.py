"""Tall matrices, with a row for each logged row, that are never held as rows × columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
from jax import Array
from jaxtyping import Float, Int

from .arithmetic import matmul
from .backend import add_at, lax, on_host, xp
from .devices import when_ready, widened
from .records import record

CHUNK_ENTRIES = 2**18
MANY_CHUNKS = 16


@record
class Rows(ABC):
    """A matrix X that can write out any of its rows.

    The concrete methods do that a chunk at a time. A kind of matrix overrides those that it can do faster.
    """

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """(n, width), after any axes of policies or steps."""

    @abstractmethod
    def block(self, rows: Int[Array, " m"]) -> Float[Array, "m width"]:
        """Return some of the rows."""

    def times(self, vector: Array) -> Array:
        return map_rows(lambda rows: matmul(self.block(rows), vector), self.shape[0], narrowed(self.shape[1]))

    def transposed_times(self, vector: Array) -> Array:
        def add(total: Array, rows: Array, weight: Array) -> Array:
            return total + matmul(weight, self.block(rows))

        return fold_rows(add, xp.zeros(self.shape[1]), vector, narrowed(self.shape[1]))

    def cross(self, weight: Array, right: "Matrix") -> Array:
        def add(total: Array, rows: Array, weight: Array) -> Array:
            return total + matmul((weight[:, None] * self.block(rows)).T, block(right, rows))

        shape = self.shape[1], right.shape[1]
        return fold_rows(add, xp.zeros(shape), weight, max(shape))

    def scattered(self, columns: Int[Array, "n slots"], entries: Float[Array, "n slots"], size: int) -> Array:
        """Return Sᵀ X, for a sparse S with so many columns."""

        def add(total: Array, rows: Array, present: Array) -> Array:
            weights = present[:, None] * entries[rows]
            return add_at(total, (columns[rows],), weights[:, :, None] * self.block(rows)[:, None, :])

        length, width = self.shape
        return fold_rows(add, xp.zeros((size, width)), xp.ones(length), columns.shape[1] * width)

    def quadratic_forms(self, middle: Array) -> Array:
        def forms(rows: Array) -> Array:
            return (matmul(chunk := self.block(rows), middle) * chunk).sum(axis=1)

        return map_rows(forms, *self.shape)

    def row_products(self, table: Array, codes: Array) -> Array:
        return map_rows(lambda rows: (self.block(rows) * table[codes[rows]]).sum(axis=1), *self.shape)

    def squared(self) -> "Rows":
        return _Squared(matrix=self)

    def scaled_columns(self, scale: Array) -> "Rows":
        return _Scaled(matrix=self, scale=scale)


Matrix: TypeAlias = Array | Rows


@record
class _Squared(Rows):
    matrix: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def block(self, rows: Array) -> Array:
        return self.matrix.block(rows) ** 2


@record
class _Scaled(Rows):
    matrix: Rows
    scale: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    def block(self, rows: Array) -> Array:
        return self.matrix.block(rows) * self.scale[None, :]


def block(matrix: Matrix, rows: Array) -> Array:
    """Write out some rows of any matrix."""
    return matrix.block(rows) if isinstance(matrix, Rows) else matrix[rows]


def narrowed(width: int) -> int:
    """Return the entries to count for a row in a product with a vector, which is faster in longer chunks."""
    return -(-width // 4)


def chunk_length(num_rows: int, entries_per_row: int) -> int:
    return min(max(widened(CHUNK_ENTRIES) // entries_per_row, 1), num_rows)


def _chunks(num_rows: int, entries_per_row: int) -> Int[Array, "chunks length"]:
    """Return the rows of each chunk. Those of the last run past the end."""
    length = chunk_length(num_rows, entries_per_row)
    return xp.arange(num_rows + -num_rows % length).reshape(-1, length)


def _scan(step: Callable[[Any, Any], Any], initial: Any, chunks: Any) -> Any:
    """Scan so that no derivative stores every chunk's rows.

    A gradient uses up one checkpoint. Without a second, a loop around this one, such as one over policies,
    would then hoist the rows out of itself, all at once.
    """
    if on_host():
        return lax.scan(step, initial, chunks)
    loop = partial(lax.scan, jax.checkpoint(step, prevent_cse=False))
    return jax.checkpoint(loop, prevent_cse=False)(initial, chunks)


def fold(add: Callable[..., Any], initial: Any, *chunks: Array) -> Any:
    """Fold `add` along the first axis of some arrays."""
    return _scan(lambda total, chunk: (add(total, *chunk), None), initial, chunks)[0]


def fold_rows(add: Callable[..., Any], initial: Any, weight: Array, entries_per_row: int) -> Any:
    """Fold `add(total, rows, their weights)` over chunks. Rows that only fill the last have no weight."""
    length = chunk_length(len(weight), entries_per_row)
    # A second derivative stores the total once for each turn, so many chunks go in runs of about their root.
    runs = math.isqrt(len(weight) // length) if len(weight) > MANY_CHUNKS * length else 1
    turns = -(-len(weight) // (runs * length))
    rows = xp.arange(runs * turns * -(-len(weight) // (runs * turns))).reshape(runs, turns, -1)

    # The weights are looked up run by run, since cutting them all into chunks would copy them.
    def add_run(total: Any, rows: Array) -> Any:
        within = xp.minimum(rows, len(weight) - 1)
        return fold(add, total, within, xp.where(rows == within, weight[within], 0))

    weight = xp.asarray(weight)
    # The derivative in `weight` is as long as it, so that too should wait for its inputs.
    return add_run(initial, rows[0]) if runs == 1 else when_ready(lambda: fold(add_run, initial, rows))


def map_rows(function: Callable[[Array], Array], num_rows: int, entries_per_row: int) -> Array:
    """Join the results of `function(rows)` over chunks."""
    rows = xp.minimum(_chunks(num_rows, entries_per_row), num_rows - 1)

    def joined() -> Array:
        results = _scan(lambda _, chunk: (None, function(chunk)), None, rows)[1]
        return results.reshape(-1, *results.shape[2:])[:num_rows]

    return when_ready(joined) if len(rows) > MANY_CHUNKS else joined()
