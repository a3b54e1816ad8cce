"""Smooth functions of some columns: a low polynomial, and then the eigenfunctions of a Gaussian kernel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from ..formulas.reading import Weighted
from ..formulas.variables import take
from ..matrices.conditioning import orthonormalising
from ..tables.columns import Floats
from .coordinates import Coordinate, in_units, tamed

# Squares and products of so many numbers are among the terms, which makes linear-quadratic problems exact.
MOST_QUADRATIC = 4
# The kernel's squared width is this share of the median squared distance to so near a centre.
WIDTH_SHARE, NEIGHBOUR = 0.25, 8
LEAST_CENTRES = 64
# A centre needs so many rows within the kernel's width, or else this share of what a typical row has.
LEAST_ROWS, LEAST_DENSITY = 60, 0.25
CHUNK_ROWS = 2**13


@dataclass(frozen=True, eq=False, kw_only=True)
class Bumps:
    """Orthonormal functions, smoothest first, so that any number of the first make a basis too.

    Attributes:
        smooth: The columns that enter the polynomial and the kernel.
        linear: Further columns, which enter last, and only as they are.
        scale: For each coordinate of `smooth`, one over the kernel's width along it.
        mix: From the kernel at the centres to its leading eigenfunctions.
        change: From all the terms to orthonormal ones.
    """

    smooth: tuple[Coordinate, ...]
    linear: tuple[Coordinate, ...]
    scale: Floats
    centres: Floats
    mix: Floats
    change: Floats | None = None

    @staticmethod
    def of(
        smooth: Sequence[Coordinate],
        weights: Sequence[float],
        linear: Sequence[Coordinate],
        count: int,
        rows: Weighted,
        sample: pd.DataFrame,
    ) -> "Bumps":
        """Place `count` bumps where the `sample` of the `rows` lies, or fewer if it has few distinct states."""
        scale = np.repeat(weights, [coordinate.width for coordinate in smooth]).astype(float)
        points = tamed(standard := in_units(smooth, sample)) * scale
        chosen, width = _centres(points, count, rows.count.sum())
        centres = points[chosen] / width
        mix = _eigenvectors(centres, _polynomial(smooth, standard[chosen]), count)
        raw = Bumps(smooth=tuple(smooth), linear=tuple(linear), scale=scale / width, centres=centres, mix=mix)
        terms = raw(rows.frame)
        return replace(raw, change=orthonormalising((terms.T * rows.count) @ terms / rows.count.sum()))

    @property
    def width(self) -> int:
        assert self.change is not None
        return self.change.shape[1]

    def __call__(self, frame: pd.DataFrame) -> Floats:
        firsts = range(0, len(frame) or 1, CHUNK_ROWS)
        names = [coordinate.name for coordinate in self.smooth + self.linear]
        chunks = (np.arange(first, min(first + CHUNK_ROWS, len(frame))) for first in firsts)
        return np.concatenate([self._chunk(take(frame, rows, names)) for rows in chunks])

    def _chunk(self, frame: pd.DataFrame) -> Floats:
        standard = in_units(self.smooth, frame)
        bumps = _kernel(tamed(standard) * self.scale, self.centres) @ self.mix
        terms = np.hstack([_polynomial(self.smooth, standard), bumps, in_units(self.linear, frame)])
        return terms if self.change is None else terms @ self.change


def _polynomial(coordinates: Sequence[Coordinate], standard: Floats) -> Floats:
    numeric = np.repeat([x.labels is None for x in coordinates], [x.width for x in coordinates]).astype(bool)
    numbers = standard[:, numeric].T if numeric.sum() <= MOST_QUADRATIC else ()
    products = [a * b for a, b in combinations_with_replacement(numbers, 2)]
    return np.column_stack([np.ones(len(standard)), standard, *products])


def _kernel(points: Floats, centres: Floats) -> Floats:
    return np.asarray(np.exp(cdist(points, centres, "sqeuclidean") / -2))


def _spread_out(points: Floats, most: int) -> list[int]:
    """Pick points one by one, each as far as can be from those before."""
    chosen, distance = [0], np.full(len(points), np.inf)
    while len(chosen) < most:
        distance = np.minimum(distance, ((points - points[chosen[-1]]) ** 2).sum(axis=1))
        if not distance.any():
            break
        chosen.append(int(distance.argmax()))
    return chosen


def _width(centres: Floats) -> float:
    nearest = np.sort(cdist(centres, centres, "sqeuclidean"), axis=1)[:, min(NEIGHBOUR, len(centres) - 1)]
    return float(np.sqrt(WIDTH_SHARE * np.median(nearest))) or 1.0


def _centres(points: Floats, count: int, num_rows: float) -> tuple[list[int], float]:
    """Cover the points evenly, but for thin tails, where a bump would rest on a row or two."""
    resolved = max(count, NEIGHBOUR + 1)
    unitless = points / _width(points[_spread_out(points, resolved)])
    near = _kernel(unitless, unitless[: len(points) // 4 + 1]).mean(axis=1) * num_rows
    dense = np.flatnonzero(near >= min(LEAST_ROWS, LEAST_DENSITY * np.median(near)))
    chosen = dense[_spread_out(points[dense], max(2 * count, LEAST_CENTRES))].tolist()
    return chosen, _width(points[chosen[:resolved]])


def _eigenvectors(centres: Floats, polynomial: Floats, count: int) -> Floats:
    """Return those of the kernel among the centres, beyond what the polynomial gives."""
    basis = polynomial @ orthonormalising(polynomial.T @ polynomial)
    beyond = np.eye(len(centres)) - basis @ basis.T
    sizes, vectors = np.linalg.eigh(beyond @ _kernel(centres, centres) @ beyond)
    return vectors[:, sizes > 1e-7][:, ::-1][:, :count]
