"""The third and fourth moments of groups of independent rows, and the one rule by which they pool.

In a group, U is a row's weight w, and V is w times its reward's deviation from the mean under w². Each is
divided by its root mean square, and V is zero if the rewards are all alike. A *shape* holds means of Uᵖ⁻ʲVʲ,
which no scale of the weights or rewards changes, nor repeating every row. Its columns are groups, and it has

    no rows       for groups of identical rows
    `PLAIN`       without weights: the skewness and the kurtosis
    `WEIGHTED`    with them
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .columns import Floats

# The entries' (p, j).
PLAIN = ((3, 3), (4, 4))
WEIGHTED = tuple((p, j) for p in (3, 4) for j in range(p + 1))
_NORMAL = dict(zip(WEIGHTED, (1, 0, 1, 0, 1, 0, 1, 0, 3), strict=True))
_BLOCK = 2**15


class Sums(NamedTuple):
    """Each group's rows, its mean reward and squared deviations under w², and Σw².

    None stands for one row, no deviations and no weights.
    """

    rows: Floats | None
    mean: Floats
    ssd: Floats | None
    squares: Floats | None = None


def entries(weighted: bool) -> tuple[tuple[int, int], ...]:
    return WEIGHTED if weighted else PLAIN


def normal_shape(unevenness: Floats, weighted: bool) -> Floats:
    """Assume normal noise, and that a group has its rows over `unevenness` of one weight, and no others."""
    return np.array([_NORMAL[p, j] * unevenness ** (p / 2 - 1) for p, j in entries(weighted)])


def moments_of(shape: Floats) -> dict[tuple[int, int], Floats | float]:
    """Return the mean of Uᵖ⁻ʲVʲ by (p, j), leaving out those that are always zero."""
    if len(shape) == len(WEIGHTED):
        return dict(zip(WEIGHTED, shape, strict=True))
    if len(shape) == len(PLAIN):
        skewness, kurtosis = shape
        return {
            (3, 0): 1,
            (3, 2): 1,
            (3, 3): skewness,
            (4, 0): 1,
            (4, 2): 1,
            (4, 3): skewness,
            (4, 4): kurtosis,
        }
    return {(3, 0): 1, (4, 0): 1}


def pool_shapes(member: NDArray[np.intp], shape: Floats, parts: Sums, groups: Sums) -> Floats:
    """Return the shape of some groups, given that of their parts and the group of each.

    A part's own U and V are αU and βU + γV in its group, so the binomial theorem gives its share of a mean.
    α, β and γ are at most the root of the group's rows, so no power overflows.
    """
    assert groups.rows is not None and groups.ssd is not None
    wanted = entries(groups.squares is not None)
    totals = np.zeros((len(wanted), len(groups.rows)))
    scale = np.sqrt(groups.rows) / np.sqrt(np.where(groups.ssd > 0, groups.ssd, np.inf))
    typical = None if groups.squares is None else np.sqrt(groups.squares / groups.rows)
    step = max(_BLOCK, len(groups.rows))  # Each block pays for a table of its own.
    for start in range(0, len(member), step):
        block = slice(start, start + step)
        rows, ssd, squares = (None if x is None else x[block] for x in (parts.rows, parts.ssd, parts.squares))
        to, size, moments = member[block], 1.0 if rows is None else rows, moments_of(shape[:, block])
        unit = scale.take(to)
        alpha, beta, gamma = None, (parts.mean[block] - groups.mean.take(to)) * unit, None
        if squares is not None and typical is not None:
            weight = np.sqrt(squares / size)
            alpha, beta = weight / typical.take(to), weight * beta
        if ssd is not None and len(shape):
            gamma = np.sqrt(ssd / size) * unit
        a, b, c = map(_powers, (alpha, beta, gamma))
        a = [_product(power, size) for power in a]
        for total, (p, j) in zip(totals, wanted, strict=True):
            terms = (
                _product(math.comb(j, i), moments[p, i], b[j - i], c[i])
                for i in range(j + 1)
                if (p, i) in moments
            )
            total += np.bincount(to, _product(reduce(np.add, terms), a[p - j]), len(total))
    return np.asarray(totals / groups.rows)


def _powers(x: Floats | None) -> list[Floats | float]:
    """`**` is many times slower."""
    return [1] * 5 if x is None else [1, x, (square := x * x), square * x, square * square]


def _product(*factors: Floats | float) -> Floats | float:
    return reduce(np.multiply, [x for x in factors if isinstance(x, np.ndarray) or x != 1] or [1.0])
