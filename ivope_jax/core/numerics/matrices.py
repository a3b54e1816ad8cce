"""Products of tall matrices, one row per logged row, in memory that does not grow as rows × columns."""

import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from jax import Array
from jaxtyping import Float, Int

from .arithmetic import as_float, matmul, segment_sum
from .backend import add_at, on_host, xp
from .records import record, static
from .rows import Matrix as Matrix
from .rows import Rows as Rows
from .rows import chunk_length, fold, map_rows

if TYPE_CHECKING:
    from scipy.sparse import csr_array

GROUPS_AT_ONCE = 2**13


@record
class SparseRows(Rows):
    """A matrix given by the same number of (column, entry) slots in every row. Spare slots hold zero."""

    columns: Int[Array, "n slots"]
    entries: Float[Array, "n slots"]
    width: int = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.columns.shape[:-1], self.width)

    def block(self, rows: Array) -> Array:
        places = xp.arange(len(rows))[:, None], self.columns[rows]
        return add_at(xp.zeros((len(rows), self.width)), places, self.entries[rows])

    def times(self, vector: Array) -> Array:
        return self.in_scipy() @ vector if on_host() else (self.entries * vector[self.columns]).sum(axis=1)

    def transposed_times(self, vector: Array) -> Array:
        if on_host():
            return self.in_scipy().T @ vector
        return segment_sum((self.entries * vector[:, None]).ravel(), self.columns.ravel(), self.width)

    def cross(self, weight: Array, right: Matrix) -> Array:
        entries = self.entries * weight[:, None]
        if on_host() and not isinstance(right, Rows):
            return replace(self, entries=entries).in_scipy().T @ right
        if isinstance(right, Rows):
            return right.scattered(self.columns, entries, self.width)

        def add(total: Array, columns: Array, entries: Array, dense: Array) -> Array:
            return add_at(total, (columns,), entries[:, :, None] * dense[:, None, :])

        initial = xp.zeros((self.width, right.shape[1]))
        return _fold(add, initial, (self.columns, entries, right), entries.shape[1] * right.shape[1])

    def scattered(self, columns: Array, entries: Array, size: int) -> Array:
        if on_host() and self.columns.shape[1] == 1:
            places, terms = columns.astype(int) * self.width + self.columns, entries * self.entries
            return segment_sum(terms.ravel(), places.ravel(), size * self.width).reshape(size, -1)
        if on_host():
            left = SparseRows(columns=columns, entries=entries, width=size)
            return (left.in_scipy().T @ self.in_scipy()).toarray()

        def add(total: Array, columns: Array, entries: Array, own_columns: Array, own: Array) -> Array:
            places = columns[:, :, None], own_columns[:, None, :]
            return add_at(total, places, entries[:, :, None] * own[:, None, :])

        rows = columns, entries, self.columns, self.entries
        return _fold(add, xp.zeros((size, self.width)), rows, columns.shape[1] * self.columns.shape[1])

    def quadratic_forms(self, middle: Array) -> Array:
        def forms(rows: Array) -> Array:
            # With the rows on the last axis, no loop is as short as the slots.
            columns, entries = (xp.take(x, rows, axis=0).T.copy() for x in (self.columns, self.entries))
            pairs = xp.take(middle, columns[:, None] * self.width + columns[None])
            return ((pairs * entries[None]).sum(axis=1) * entries).sum(axis=0)

        return map_rows(forms, len(self.columns), self.columns.shape[1] ** 2)

    def in_scipy(self) -> "csr_array":
        """Return the same matrix, which must be on the host."""
        from scipy.sparse import csr_array

        starts = xp.arange(0, self.columns.size + 1, self.columns.shape[1], dtype=self.columns.dtype)
        return csr_array((self.entries.ravel(), self.columns.ravel(), starts), self.shape)

    def row_products(self, table: Array, codes: Array) -> Array:
        return (self.entries * table[codes[:, None], self.columns]).sum(axis=1)

    def squared(self) -> Rows:
        return replace(self, entries=self.entries**2)

    def scaled_columns(self, scale: Array) -> Rows:
        return replace(self, entries=self.entries * scale[self.columns])


def as_matrix(values: Any) -> Matrix:
    """Convert an array to the caller's float mode."""
    return values if isinstance(values, Rows) else as_float(values)


def one_hot_rows(codes: Array, width: int) -> SparseRows:
    """Return the matrix whose row i has a one in column codes[i]."""
    return SparseRows(columns=codes[:, None], entries=xp.ones((len(codes), 1)), width=width)


def _fold(add: Callable[..., Array], initial: Array, rows: tuple[Array, ...], entries_per_row: int) -> Array:
    """Fold `add` over chunks of arrays. The last is padded with zeros, so one of them must be a weight."""
    length = chunk_length(len(rows[0]), entries_per_row)
    if len(rows[0]) <= length:
        return add(initial, *rows)

    def in_chunks(x: Array) -> Array:
        padding = [(0, -len(x) % length)] + [(0, 0)] * (x.ndim - 1)
        return xp.pad(x, padding).reshape(-1, length, *x.shape[1:])

    return fold(add, initial, *map(in_chunks, rows))


def gather_sum(weight: Array, table: Array, source: Array, destination: Array, size: int) -> Array:
    """Return the matrix whose row j sums weight[i] × table[source[i]] over the i with destination[i] = j."""

    def add(total: Array, weight: Array, source: Array, destination: Array) -> Array:
        return add_at(total, (destination,), weight[:, None] * table[source])

    return _fold(add, xp.zeros((size, table.shape[1])), (weight, source, destination), table.shape[1])


def times(matrix: Matrix, vector: Array) -> Array:
    """Return X v."""
    return matrix.times(vector) if isinstance(matrix, Rows) else matmul(matrix, vector)


def transposed_times(matrix: Matrix, vector: Array) -> Array:
    """Return Xᵀ v."""
    return matrix.transposed_times(vector) if isinstance(matrix, Rows) else matmul(vector, matrix)


def squared(matrix: Matrix) -> Matrix:
    """Square every entry."""
    return matrix.squared() if isinstance(matrix, Rows) else matrix**2


def column_squares(matrix: Matrix, weight: Array) -> Array:
    """Return each column's weighted sum of squares."""
    return transposed_times(squared(matrix), weight)


def scaled_columns(matrix: Matrix, scale: Array) -> Matrix:
    """Return X diag(scale)."""
    return matrix.scaled_columns(scale) if isinstance(matrix, Rows) else matrix * scale[None, :]


def row_products(matrix: Matrix, table: Array, codes: Any) -> Array:
    """Return the product of each row i with table[codes[i]]."""
    return matrix.row_products(table, codes) if isinstance(matrix, Rows) else (matrix * table[codes]).sum(1)


def cross(left: Matrix, weight: Array, right: Matrix) -> Array:
    """Return Lᵀ diag(weight) R."""
    if isinstance(left, Rows):
        return left.cross(weight, right)
    return right.cross(weight, left).T if isinstance(right, Rows) else matmul(left.T, weight[:, None] * right)


def grouped_cross(groups: SparseRows, matrix: Matrix, *weights: Array) -> Array:
    """Return the sum over the groups of their own (Xᵀu)(Xᵀv)ᵀ, given u and v or one vector for both.

    `groups` holds their dummies.
    """
    if on_host() and isinstance(matrix, SparseRows):  # Most groups then touch few columns.
        members, rows = groups.in_scipy().T.tocsr(), matrix.in_scipy()

        def of_some(first: int) -> Array:
            some = members[first : first + GROUPS_AT_ONCE]
            each = [
                type(some)((x[some.indices], some.indices, some.indptr), some.shape) @ rows for x in weights
            ]
            return (each[0].T @ each[-1]).toarray()

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return reduce(operator.add, pool.map(of_some, range(0, groups.width, GROUPS_AT_ONCE)))
    sums = [cross(groups, weight, matrix) for weight in weights]
    return matmul(sums[0].T, sums[-1])


def quadratic_forms(matrix: Matrix, middle: Array) -> Array:
    """Return xᵀ M x for every row x."""
    if isinstance(matrix, Rows):
        return matrix.quadratic_forms(middle)
    return (matmul(matrix, middle) * matrix).sum(axis=1)
