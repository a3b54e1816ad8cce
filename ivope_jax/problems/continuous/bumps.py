"""Smooth functions of some columns: a low polynomial, and then the eigenfunctions of a Gaussian kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from ...data.formulas.frames import DistinctRows
from ...data.formulas.variables import take
from ...data.matrices.conditioning import orthonormalising
from ...data.tables.columns import Floats
from .coordinates import Coordinate, in_units, tamed

# Squares and products of so many numbers are among the terms, which makes linear-quadratic problems exact.
MOST_QUADRATIC = 4
# The kernel's squared width is this share of the median squared distance to so near a centre. Wider
# bumps combine into functions that swing wildly where the rows thin out.
WIDTH_SHARE, NEIGHBOUR = 0.45, 2
LEAST_CENTRES = 64
DENSITY_ROWS = 1024
# In standard units.
LEAST_DEPARTURE = 1e-3
CHUNK_ROWS = 2**13
# A term of the polynomial that rests on no more than these, as in a column's long tail, is damped too.
FEW_ROWS = 8


@dataclass(frozen=True, eq=False, kw_only=True)
class Bumps:
    """Orthogonal functions, smoothest first, so that any number of the first make a basis too.

    If the polynomial's terms are collinear in the logs, a last function is one in the states where they are
    not, and otherwise zero. No row has it, so the rank guard refuses whatever rests on such states.

    Attributes:
        smooth: The columns that enter the kernel and the whole polynomial.
        linear: Further columns, which enter only as they are.
        scale: For each coordinate of `smooth`, one over the kernel's width along it.
        mix: From the kernel at the centres to its leading principal components.
        change: From all the terms to orthogonal ones.
        damping: For each of those, a row's worth if it is a bump or rests on a few rows, and else zero.
        relations: Combinations of the polynomial's terms that are below one in every logged row.
    """

    smooth: tuple[Coordinate, ...]
    linear: tuple[Coordinate, ...]
    scale: Floats
    centres: Floats
    mix: Floats
    change: Floats
    relations: Floats
    damping: Floats

    @staticmethod
    def of(
        smooth: Sequence[Coordinate],
        weights: Sequence[float],
        linear: Sequence[Coordinate],
        count: int,
        rows: DistinctRows,
        sample: pd.DataFrame,
    ) -> tuple["Bumps", Floats]:
        """Return `count` bumps where the `sample` lies, or fewer if its states are few, and their `rows`."""
        scale = np.repeat(weights, [coordinate.width for coordinate in smooth]).astype(float)
        points = tamed(standard := in_units(smooth, sample)) * scale
        centres = points[_spread_out(points, max(2 * count, LEAST_CENTRES))]
        width = _width(centres[: max(count, NEIGHBOUR + 1)])
        points, centres = points / width, centres / width
        density = _kernel(points, points[:DENSITY_ROWS]).mean(axis=1)
        polynomial = _polynomial(smooth, standard, standard[:, :0])
        mix = _eigenvectors(_kernel(points, centres), polynomial, density, count)
        kernel: dict[str, Any] = {"scale": scale / width, "centres": centres, "mix": mix}
        raw = Bumps(
            smooth=tuple(smooth), linear=tuple(linear), **kernel, change=mix, relations=mix, damping=mix
        )
        terms = raw._in_chunks(raw._terms, rows.frame)
        gram, size = (terms.T * rows.count) @ terms / rows.count.sum(), terms.shape[1] - mix.shape[1]
        simple = orthonormalising(gram[:size, :size])
        relations = _relations(terms[:, :size], gram[:size, :size], simple)
        change = _orthogonalising(gram, np.pad(simple, ((0, mix.shape[1]), (0, 0))), size)
        bumps = replace(raw, change=change, relations=relations)
        logged = bumps._finished(terms)
        squares = logged[:, : simple.shape[1]] ** 2
        few = (rows.count @ squares) ** 2 < FEW_ROWS * (rows.count @ squares**2)
        damping = np.append(few * squares.max(axis=0), np.ones(bumps.width - len(few)))
        return replace(bumps, damping=damping), logged

    @property
    def width(self) -> int:
        return self.change.shape[1] + bool(self.relations.size)

    def __call__(self, frame: pd.DataFrame) -> Floats:
        return self._in_chunks(lambda chunk: self._finished(self._terms(chunk)), frame)

    def _in_chunks(self, function: Callable[[pd.DataFrame], Floats], frame: pd.DataFrame) -> Floats:
        names = [coordinate.name for coordinate in self.smooth + self.linear]
        chunks = np.array_split(np.arange(len(frame)), len(frame) // CHUNK_ROWS + 1)
        return np.concatenate([function(take(frame, rows, names)) for rows in chunks])

    def _terms(self, frame: pd.DataFrame) -> Floats:
        standard = in_units(self.smooth, frame)
        bumps = _kernel(tamed(standard) * self.scale, self.centres) @ self.mix
        return np.hstack([_polynomial(self.smooth, standard, in_units(self.linear, frame)), bumps])

    def _finished(self, terms: Floats) -> Floats:
        if not self.relations.size:
            return terms @ self.change
        unlike_any = (np.abs(terms[:, : len(self.relations)] @ self.relations) > 1).any(axis=1)
        return np.column_stack([terms @ self.change, unlike_any])


def _polynomial(coordinates: Sequence[Coordinate], standard: Floats, linear: Floats) -> Floats:
    numeric = np.repeat([x.labels is None for x in coordinates], [x.width for x in coordinates]).astype(bool)
    numbers = standard[:, numeric].T if numeric.sum() <= MOST_QUADRATIC else ()
    products = [a * b for a, b in combinations_with_replacement(numbers, 2)]
    return np.column_stack([np.ones(len(standard)), standard, linear, *products])


def polynomial_width(smooth: Sequence[Coordinate], linear: Sequence[Coordinate]) -> int:
    """Bound the functions that there are beside the bumps."""
    standard, others = (np.zeros((1, sum(x.width for x in part))) for part in (smooth, linear))
    return _polynomial(smooth, standard, others).shape[1] + 1


def _orthogonalising(gram: Floats, polynomial: Floats, first: int) -> Floats:
    """Take the polynomial out of the terms from `first` on, and rotate them, which keeps their heights."""
    beyond = (np.eye(len(gram)) - polynomial @ polynomial.T @ gram)[:, first:]
    sizes, rotation = np.linalg.eigh(beyond.T @ gram @ beyond)
    return np.hstack([polynomial, beyond @ rotation[:, sizes > 1e-12][:, ::-1]])


def _relations(terms: Floats, gram: Floats, change: Floats) -> Floats:
    """Return each redundant term less its fit on the others, in units of what still counts as zero."""
    redundant = ~change.any(axis=1)
    left = (np.eye(len(gram)) - change @ change.T @ gram)[:, redundant]
    return np.asarray(left / np.maximum(2 * np.abs(terms @ left).max(axis=0), LEAST_DEPARTURE))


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
