"""Products of tall matrices, one row per logged row, in memory that does not grow as rows × columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from .arithmetic import as_float, einsum, matmul, segment_sum
from .devices import widened
from .records import record, static

CHUNK_ENTRIES = 2**18


@record
class SparseRows:
    """A matrix given by the same number of (column, entry) slots in every row. Spare slots hold zero."""

    columns: Int[Array, "n slots"]
    entries: Float[Array, "n slots"]
    width: int = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.columns.shape[:-1], self.width)


Matrix: TypeAlias = Array | SparseRows


def as_matrix(values: Any) -> Matrix:
    """Convert to the caller's float mode, leaving sparse rows alone."""
    return values if isinstance(values, SparseRows) else as_float(values)


def one_hot_rows(codes: Array, width: int) -> SparseRows:
    """Return the matrix whose row i has a one in column codes[i]."""
    return SparseRows(columns=codes[:, None], entries=jnp.ones((len(codes), 1)), width=width)


def _fold(add: Callable[..., Array], initial: Array, rows: tuple[Array, ...], entries_per_row: int) -> Array:
    """Fold `add` over chunks of rows. The last is padded with zeros, so one of `rows` must be a weight."""
    length = max(widened(CHUNK_ENTRIES) // entries_per_row, 1)
    if len(rows[0]) <= length:
        return add(initial, *rows)

    def in_chunks(x: Array) -> Array:
        padding = [(0, -len(x) % length)] + [(0, 0)] * (x.ndim - 1)
        return jnp.pad(x, padding).reshape(-1, length, *x.shape[1:])

    # Without the checkpoint, a gradient would store every chunk's intermediate rows.
    step = jax.checkpoint(lambda total, chunk: (add(total, *chunk), None), prevent_cse=False)
    return lax.scan(step, initial, jax.tree.map(in_chunks, rows))[0]


def gather_sum(weight: Array, table: Array, source: Array, destination: Array, size: int) -> Array:
    """Return the matrix whose row j sums weight[i] × table[source[i]] over the i with destination[i] = j."""

    def add(total: Array, weight: Array, source: Array, destination: Array) -> Array:
        return total.at[destination].add(weight[:, None] * table[source])

    return _fold(add, jnp.zeros((size, table.shape[1])), (weight, source, destination), table.shape[1])


def times(matrix: Matrix, vector: Array) -> Array:
    """Return X v."""
    if isinstance(matrix, SparseRows):
        return (matrix.entries * vector[matrix.columns]).sum(axis=1)
    return matmul(matrix, vector)


def transposed_times(matrix: Matrix, vector: Array) -> Array:
    """Return Xᵀ v."""
    if isinstance(matrix, SparseRows):
        return segment_sum((matrix.entries * vector[:, None]).ravel(), matrix.columns.ravel(), matrix.width)
    return matmul(vector, matrix)


def squared(matrix: Matrix) -> Matrix:
    """Square every entry."""
    if isinstance(matrix, SparseRows):
        return SparseRows(columns=matrix.columns, entries=matrix.entries**2, width=matrix.width)
    return matrix**2


def column_squares(matrix: Matrix, weight: Array) -> Array:
    """Return each column's weighted sum of squares."""
    return transposed_times(squared(matrix), weight)


def scaled_columns(matrix: Matrix, scale: Array) -> Matrix:
    """Return X diag(scale)."""
    if isinstance(matrix, SparseRows):
        return replace(matrix, entries=matrix.entries * scale[matrix.columns])
    return matrix * scale[None, :]


def row_products(matrix: Matrix, table: Array, codes: Any) -> Array:
    """Return the product of each row i with table[codes[i]]."""
    if isinstance(matrix, SparseRows):
        return (matrix.entries * table[codes[:, None], matrix.columns]).sum(axis=1)
    return (matrix * table[codes]).sum(axis=1)


def cross(left: Matrix, weight: Array, right: Matrix) -> Array:
    """Return Lᵀ diag(weight) R."""
    if not isinstance(left, SparseRows):
        if isinstance(right, SparseRows):
            return cross(right, weight, left).T
        return matmul(left.T, weight[:, None] * right)

    def add_dense(total: Array, columns: Array, entries: Array, dense: Array) -> Array:
        return total.at[columns].add(entries[:, :, None] * dense[:, None, :])

    def add_sparse(
        total: Array, columns: Array, entries: Array, other_columns: Array, others: Array
    ) -> Array:
        return total.at[columns[:, :, None], other_columns[:, None, :]].add(
            entries[:, :, None] * others[:, None, :]
        )

    other = (right.columns, right.entries) if isinstance(right, SparseRows) else (right,)
    return _fold(
        add_sparse if isinstance(right, SparseRows) else add_dense,
        jnp.zeros((left.width, right.shape[1])),
        (left.columns, left.entries * weight[:, None], *other),
        left.columns.shape[1] * other[0].shape[1],
    )


def quadratic_forms(matrix: Matrix, middle: Array) -> Array:
    """Return xᵀ M x for every row x."""
    if not isinstance(matrix, SparseRows):
        return (matmul(matrix, middle) * matrix).sum(axis=1)

    def form(row: SparseRows) -> Array:
        return einsum(
            "j,jk,k->", row.entries, middle[row.columns[:, None], row.columns[None, :]], row.entries
        )

    return lax.map(form, matrix, batch_size=max(widened(CHUNK_ENTRIES) // matrix.columns.shape[1] ** 2, 1))
