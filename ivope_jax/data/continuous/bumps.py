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
# The kernel's squared width is this share of the median squared distance to so near a centre. Wider
# bumps combine into functions that swing wildly where the rows thin out.
WIDTH_SHARE, NEIGHBOUR = 0.14, 8
LEAST_CENTRES = 64
DENSITY_ROWS = 1024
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
    ) -> tuple["Bumps", Floats]:
        """Return `count` bumps where the `sample` lies, or fewer if its states are few, and their `rows`."""
        scale = np.repeat(weights, [coordinate.width for coordinate in smooth]).astype(float)
        points = tamed(standard := in_units(smooth, sample)) * scale
        centres = points[_spread_out(points, max(2 * count, LEAST_CENTRES))]
        width = _width(centres[: max(count, NEIGHBOUR + 1)])
        points, centres = points / width, centres / width
        density = _kernel(points, points[:DENSITY_ROWS]).mean(axis=1)
        mix = _eigenvectors(_kernel(points, centres), _polynomial(smooth, standard), density, count)
        raw = Bumps(smooth=tuple(smooth), linear=tuple(linear), scale=scale / width, centres=centres, mix=mix)
        terms = raw(rows.frame)
        change = orthonormalising((terms.T * rows.count) @ terms / rows.count.sum())
        return replace(raw, change=change), terms @ change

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


def _eigenvectors(bumps: Floats, polynomial: Floats, density: Floats, count: int) -> Floats:
    """Return the principal components of the bumps over some points, beyond what the polynomial gives.

    Thin regions count for more than their rows, since a policy may go there. They do not count for as much as
    their area, since a function that rests on a few rows has no instrument.
    """
    weight = (density + 0.1 * np.median(density))[:, None] ** -0.25
    bumps, polynomial = weight * bumps, weight * polynomial
    basis = polynomial @ orthonormalising(polynomial.T @ polynomial)
    beyond = bumps - basis @ (basis.T @ bumps)
    sizes, vectors = np.linalg.eigh(beyond.T @ beyond)
    return vectors[:, sizes > 1e-10 * (bumps**2).sum(axis=0).max()][:, ::-1][:, :count]
