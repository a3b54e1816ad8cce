"""Matrices whose rows are Kronecker products, such as terms of the action times terms of the state."""

from dataclasses import replace
from itertools import accumulate

from jax import Array
from jaxtyping import Float, Int

from .arithmetic import matmul
from .backend import add_at, lax, xp
from .matrices import gather_sum
from .records import record, static
from .rows import Matrix, Rows, block, chunk_length, fold


@record
class ProductRows(Rows):
    """Each column j of `left` multiplies the first `sizes[j]` columns of `right`."""

    left: Float[Array, "n J"]
    right: Float[Array, "n m"]
    sizes: tuple[int, ...] = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.left.shape[:-1], sum(self.sizes))

    def block(self, rows: Array) -> Array:
        left, right = self.left[rows], self.right[rows]
        return xp.hstack([left[:, j, None] * right[:, :size] for j, size in enumerate(self.sizes)])

    def times(self, vector: Array) -> Array:
        parts = xp.split(vector, list(accumulate(self.sizes[:-1])))
        table = xp.stack([xp.pad(part, (0, self.right.shape[1] - len(part))) for part in parts])
        return (self.left.T * matmul(table, self.right.T)).sum(axis=0)

    def transposed_times(self, vector: Array) -> Array:
        table = matmul(self.left.T * vector[None, :], self.right)
        return xp.concatenate([table[j, :size] for j, size in enumerate(self.sizes)])

    def squared(self) -> Rows:
        return replace(self, left=self.left**2, right=self.right**2)


@record
class LevelRows(ProductRows):
    """`left` holds dummies, and each multiplies all of `right`. Rows of one level then share their zeros."""

    @property
    def codes(self) -> Int[Array, " n"]:
        return self.left.argmax(axis=1)

    def cross(self, weight: Array, right: Matrix) -> Array:
        # Another matrix of this kind splits the rows further, and has zeros of its own to skip.
        split = isinstance(right, LevelRows)
        codes, levels, other = (right.codes, len(right.sizes), right.right) if split else (0, 1, right)  # type: ignore[union-attr]
        shape = len(self.sizes), levels, self.right.shape[1], other.shape[1]

        def add(total: Array, level: Array, rows: Array, present: Array) -> Array:
            weighted = (present * weight[rows])[:, None] * self.right[rows]
            return add_at(total, (level // levels, level % levels), matmul(weighted.T, block(other, rows)))

        chunks = _by_level(self.codes * levels + codes, shape[0] * levels, max(shape[2:]))
        return fold(add, xp.zeros(shape), *chunks).swapaxes(1, 2).reshape(self.shape[1], -1)

    def scattered(self, columns: Array, entries: Array, size: int) -> Array:
        levels, rows = len(self.sizes), xp.repeat(xp.arange(len(columns)), columns.shape[1])
        places = (columns * levels + self.codes[:, None]).ravel()
        return gather_sum(entries.ravel(), self.right, rows, places, size * levels).reshape(size, -1)

    def quadratic_forms(self, middle: Array) -> Array:
        levels, (length, size) = len(self.sizes), self.right.shape
        blocks = middle.reshape(levels, size, levels, size)

        def forms(chunk: tuple[Array, Array]) -> Array:
            level, right = chunk[0], self.right[chunk[1]]
            return (matmul(right, blocks[level, :, level]) * right).sum(axis=1)

        level, rows, present = _by_level(self.codes, levels, size)
        return add_at(xp.zeros(length), (rows,), present * lax.map(forms, (level, rows)))


def _by_level(codes: Array, levels: int, entries_per_row: int) -> tuple[Array, Array, Array]:
    """Cut the rows into chunks of one level each. Return their levels, their rows and which count."""
    length = chunk_length(max(len(codes) // (4 * levels), 1), entries_per_row)
    # A counting sort, which compiles far faster than `argsort`.
    so_far = (codes[:, None] == xp.arange(levels)[None, :]).cumsum(axis=0, dtype=xp.int32)
    needed, chunks = -(-so_far[-1] // length), xp.arange(len(codes) // length + levels)
    ends, every = needed.cumsum(), xp.arange(len(codes))
    place = (ends - needed)[codes] * length + so_far[every, codes] - 1
    rows = add_at(xp.full(len(chunks) * length, -1), (place,), every + 1).reshape(-1, length)
    return (chunks[:, None] >= ends[None, :-1]).sum(axis=1), xp.maximum(rows, 0), rows >= 0
