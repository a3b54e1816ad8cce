"""An instrument with finitely many levels, as in the paper. Projections on it are means by level."""

from typing import Any, cast

from jax import Array
from jaxtyping import Int

from ..numerics.arithmetic import block_product, divide, matmul, rank_keys, segment_sum
from ..numerics.backend import xp
from ..numerics.matrices import gather_sum, one_hot_rows
from ..numerics.records import record, static
from ..numerics.rows import Matrix
from .contract import Instrument

# No table over pairs of codes is built beyond this size; the cells are then visited one by one.
LARGEST_TABLE = 2**24


@record
class Levels(Instrument):
    """Levels given by a code for each group.

    A *stratum* is a state, if every level lies within one state; otherwise all the logs are one stratum.

    Attributes:
        codes: Stratum × `per_stratum` + the level's number within its stratum.
        ordered: Whether the groups of each (cluster, level) are next to each other.
    """

    disjoint = True

    codes: Any
    strata: int = static(default=1)
    per_stratum: int = static()
    ordered: bool = static(default=False)

    @property
    def width(self) -> int:
        return self.strata * self.per_stratum

    @property
    def matrix(self) -> Matrix:
        return one_hot_rows(self.codes, self.width)

    @property
    def num_strata(self) -> int:
        return self.strata

    @property
    def nearest_levels(self) -> "Levels":
        return self

    def sums(self, groups: Array) -> Array:
        return segment_sum(groups, self.codes, self.width)

    def at(self, coefficients: Array) -> Array:
        return coefficients[self.codes]

    def regress(self, sums: Array, count: Array) -> Array:
        return divide(sums, self.sums(count).reshape(-1, *[1] * (sums.ndim - 1)))

    def leverage(self, count: Array) -> Array:
        return self.at(divide(1, self.sums(count)))

    def local_mean(self, sums: Array, count: Array) -> Array:
        return self.at(self.regress(self.sums(sums), count))

    def gram_times(self, weight: Array, coefficients: Array) -> Array:
        return self.sums(weight)[:, None] * coefficients

    def fitted_forms(self, explained: Array, middle: Array) -> Array:
        return self.at((matmul(explained, middle) * explained).sum(axis=-1).ravel())

    def tabulate(self, weight: Array, codes: Array, size: int) -> Array:
        return segment_sum(weight, self.codes.astype(int) * size + codes, self.width * size).reshape(-1, size)

    def _affords_table(self, size: int, features: int) -> bool:
        return self.width * size <= min(LARGEST_TABLE, len(self.codes) * features)

    def table_sums(self, weight: Array, table: Array, codes: Array) -> Array:
        size = len(table) // self.strata
        if not self._affords_table(size, table.shape[-1]):
            return gather_sum(weight, table, codes, self.codes, self.width)
        return block_product(self.tabulate(weight, codes % size, size), table)

    def sums_by_code(self, coefficients: Array, weight: Array, codes: Array, size: int) -> Array:
        blocks, levels, features = coefficients.shape
        if self._affords_table(size, features):
            return super().sums_by_code(coefficients, weight, codes, size)
        destination = self.codes // levels * size + codes
        sums = gather_sum(weight, coefficients.reshape(-1, features), self.codes, destination, blocks * size)
        return sums.reshape(blocks, size, features).swapaxes(1, 2)

    def by_value(self, groups: Array) -> Array:
        return self.sums(groups)

    def stratum_totals(self, groups: Array) -> Array:
        """Give each group the sum over its stratum."""
        return self.at(xp.repeat(self.sums(groups).reshape(self.strata, -1).sum(axis=1), self.per_stratum))

    def within(self, cluster: Array, by_stratum: bool = False) -> Int[Array, " groups"]:
        """Return a code that the groups of one (cluster, level) share, or those of one (cluster, stratum)."""
        key = self.codes // self.per_stratum if by_stratum else self.codes
        if not self.ordered:
            return rank_keys(cluster, key)
        changes = (xp.diff(cluster) != 0) | (xp.diff(key) != 0)
        return xp.cumsum(xp.append(False, changes), dtype=xp.int32)


@record
class GridLevels(Levels):
    """Levels that are the first axis of a `Grid`, and so need no codes."""

    codes: Any = None

    def sums(self, groups: Array) -> Array:
        return groups.sum(axis=(1, 2))

    def at(self, coefficients: Array) -> Array:
        return coefficients[:, None, None]


def levels_of(instrument: Instrument) -> Levels:
    """Tell the type checker of an instrument that is known to be `disjoint`."""
    return cast(Levels, instrument)
