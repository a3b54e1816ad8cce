"""Least squares on the dummies of several factors, with any number of levels."""

from itertools import accumulate

from jax import Array
from jaxtyping import Float, Int

from ..numerics.arithmetic import divide, matmul, segment_sum, tolerance
from ..numerics.backend import lax, on_host, xp
from ..numerics.krylov import conjugate_residuals
from ..numerics.linalg import Span
from ..numerics.matrices import SparseRows, cross
from ..numerics.records import record, static

# The entries of the table of levels by levels that is held at once.
TABLE_ENTRIES = 2**22


@record
class Dummies:
    """The matrix D, with a column for each level of each factor. The factor with the most levels is first.

    That factor is solved for exactly, so iterations and dense matrices are only as large as the others.
    """

    codes: tuple[Int[Array, " n"], ...]
    sizes: tuple[int, ...] = static()

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @property
    def first(self) -> "Dummies":
        return Dummies(codes=self.codes[:1], sizes=self.sizes[:1])

    @property
    def others(self) -> "Dummies":
        return Dummies(codes=self.codes[1:], sizes=self.sizes[1:])

    @property
    def matrix(self) -> SparseRows:
        starts = accumulate(self.sizes, initial=0)
        columns = xp.stack([codes + start for codes, start in zip(self.codes, starts, strict=False)], axis=1)
        return SparseRows(columns=columns, entries=xp.ones(columns.shape), width=self.width)

    def beside(self, more: "Dummies") -> "Dummies":
        factors = zip(self.codes + more.codes, self.sizes + more.sizes, strict=True)
        codes, sizes = zip(*sorted(factors, key=lambda factor: -factor[1]), strict=True)
        return Dummies(codes=codes, sizes=sizes)

    def sums(self, values: Float[Array, " n"]) -> Float[Array, " levels"]:
        """Return Dᵀx."""
        return xp.concatenate([segment_sum(values, *x) for x in zip(self.codes, self.sizes, strict=True)])

    def at(self, effects: Float[Array, " levels"]) -> Float[Array, " n"]:
        """Return Dα."""
        tables = xp.split(effects, list(accumulate(self.sizes))[:-1])
        first, *others = (
            table[codes]
            if on_host()
            else table.at[codes].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for table, codes in zip(tables, self.codes, strict=True)
        )
        return sum(others, first)

    def regress(self, sums: Float[Array, " levels"], count: Array) -> Float[Array, " levels"]:
        """Return some α with Dᵀ diag(count) Dα = sums, if there is one. It is NaN if it was not reached."""
        fixed = lax.stop_gradient(count)
        rows = self.sums(fixed)
        return lax.custom_linear_solve(
            lambda effects: self.sums(count * self.at(effects)),
            sums,
            lambda _, right: self._solve(right, fixed, rows),
            symmetric=True,
        )

    def fitted(self, values: Array, count: Array) -> Array:
        """Return the projection of a variable on D."""
        centre = lax.stop_gradient(matmul(count, values) / count.sum())  # So that its level costs no digits.
        return centre + self.at(self.regress(self.sums(count * (values - centre)), count))

    def _solve(self, sums: Array, count: Array, rows: Array) -> Array:
        first, others, size = self.first, self.others, self.sizes[0]
        means = divide(sums[:size], rows[:size])
        if not others.codes:
            return means

        def first_means(values: Array) -> Array:
            return divide(first.sums(count * values), rows[:size])

        def within_first(effects: Array) -> Array:
            return others.sums(count * (others.at(effects) - first.at(first_means(others.at(effects)))))

        # Where the first factor explains everything, what is left is round-off, and cannot set the scale.
        enough = tolerance(0.75) ** 2 * matmul(sums, divide(sums, rows))
        right = sums[size:] - others.sums(count * first.at(means))
        effects = conjugate_residuals(within_first, right, rows[size:], enough)
        return xp.concatenate([means - first_means(others.at(effects)), effects])

    def rough_leverage(self, count: Array) -> Array:
        """Return `leverage` as it would be if each factor fitted a like share of what the others leave."""
        each = (
            Dummies(codes=(codes,), sizes=(size,)) for codes, size in zip(self.codes, self.sizes, strict=True)
        )
        total, *others = (factor.at(divide(1, factor.sums(count))) for factor in each)
        for own in others:
            total = total + (own - 1 / count.sum()) * xp.maximum(1 - xp.minimum(count, 1) * total, 0)
        return total

    def leverage(self, count: Array) -> Array:
        """Return dᵀ(Dᵀ diag(count) D)⁺d for each row d. It inverts a matrix of the `others`' levels."""
        if not self.others.codes:
            return self.rough_leverage(count)
        others, rows = self.others.matrix, self.first.sums(count)
        length = min(max(TABLE_ENTRIES // others.width, 1), len(rows))
        (chunk_of, place), chunks = xp.divmod(self.codes[0], length), -(-len(rows) // length)

        def sums_in(chunk: Array, weight: Array) -> Array:
            members = SparseRows(
                columns=place[:, None], entries=1.0 * (chunk_of == chunk)[:, None], width=length
            )
            return cross(members, weight, others)

        def less_explained(chunk: Array, gram: Array) -> Array:
            explained = sums_in(chunk, divide(count, xp.sqrt(self.first.at(rows))))
            return gram - matmul(explained.T, explained)

        gram = cross(others, count, others)
        within = lax.fori_loop(0, chunks, less_explained, gram)[None]
        inverse = Span.of(within, xp.diagonal(gram)[None]).invert(within)[0]

        # A row's others, less their means in its level of the first factor, in the quadratic form.
        def add_means(chunk: Array, total: Array) -> Array:
            means = sums_in(chunk, divide(count, self.first.at(rows)))
            solved = matmul(means, inverse)
            terms = (solved * means).sum(axis=1)[place] - 2 * others.row_products(solved, place)
            return total + xp.where(chunk_of == chunk, terms, 0)

        own = self.first.rough_leverage(count) + others.quadratic_forms(inverse)
        return lax.fori_loop(0, chunks, add_means, own)
