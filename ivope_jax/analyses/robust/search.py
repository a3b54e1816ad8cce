"""Finds the values at which some coefficients bring the statistic down to its critical value.

Values are angles in [−π/2, π/2], whose ends are both infinity. One point below the critical value proves that
a value is in the set, but no failed search proves that it is out. So a rejection has to survive starts from
the LIML directions and from the neighbouring values, each end of the set has to survive many more, and a
search that does not settle counts as an acceptance.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice, pairwise
from typing import Any

import numpy as np

from ...core.statistics.anderson_rubin import Moments, descend
from ...data.tables.columns import Floats
from ...runtime import programs
from .canonical import CanonicalForm
from .confidence_set import Pieces

EVEN_ANGLES = 24
FEW_STARTS = 4
MANY_STARTS = 24
MOST_RETRIES = 6


@dataclass(frozen=True)
class Found:
    """The least statistic found so far, and where."""

    statistic: float
    point: Floats


def _padded(sums: Floats, spread: Floats) -> Any:
    """Pad with zeros to one of a few shapes, so that few programs are compiled."""
    blocks, size, width = sums.shape
    spare = [(0, -blocks % 16), (0, 0)] if size <= 2 else [(0, 0), (0, -size % 4)]
    columns = (0, -width % 4 if width > 12 else 12 - width)
    return np.pad(sums, [*spare, columns]), np.pad(spread, [*spare, spare[1], columns, columns])


def _directions(plane: Floats, signal: Floats, noise: Floats, rows: float) -> Iterator[Floats]:
    """Yield a plane's directions of least signal for their noise, then seeded mixtures that favour those."""
    totals, axes = np.linalg.eigh(plane.T @ (signal + noise) @ plane)
    whitened = plane @ axes / np.sqrt(np.maximum(totals, 1e-14 * totals[-1]))
    shares, vectors = np.linalg.eigh(whitened.T @ signal @ whitened)
    directions = (whitened @ vectors).T
    yield from directions[: MANY_STARTS // 4]
    random = np.random.default_rng(0)
    while len(directions) > 1:
        yield random.normal(size=len(shares)) / np.sqrt(abs(shares) + 1 / rows) @ directions


class Search:
    """The profile of the statistic over the values, filled in as far as is needed."""

    def __init__(self, form: CanonicalForm, moments: tuple[Floats, Floats], critical: float) -> None:
        self.form, self.critical = form, critical
        self.profile: dict[float, Found] = {}
        size = len(form.explained)
        # Hundreds of small searches each wait on the last, which no accelerator would speed up.
        sums, spread = programs.to_processor(_padded(*moments))
        self._moments = Moments(sums=sums, spread=spread)
        signal, noise = programs.run(Moments.pencil, self._moments, self._point(form.two_stage))
        # LIML as it stands, and with the moments weighted, for when their noise differs greatly.
        self._pencils = (signal[:size, :size], noise[:size, :size]), (form.explained, np.eye(size))

    def _point(self, entries: Floats) -> Any:
        point = np.zeros(self._moments.sums.shape[-1])
        point[: len(entries)] = entries / (np.linalg.norm(entries) or 1)
        return point

    def _descend(self, start: Floats, angle: float | None) -> Found:
        normal = np.zeros(2) if angle is None else np.array([-math.sin(angle), math.cos(angle)])
        end = programs.run(descend, self._moments, self._point(start), self._point(normal), self.critical)
        point, statistic = np.asarray(end.point[: len(start)]), float(end.statistic)
        if end.settled:
            return Found(statistic, point)
        return Found(min(self.critical, statistic), point if np.isfinite(point).all() else start)

    def _starts(self, angle: float | None) -> Iterator[Floats]:
        plane = np.eye(len(self.form.explained))
        if angle is not None:
            plane[:2, 1] = math.cos(angle), math.sin(angle)
            plane = plane[:, 1:]
        kinds = (_directions(plane, signal, noise, self.form.num_rows) for signal, noise in self._pencils)
        return chain.from_iterable(zip(*kinds, strict=True))

    def accepted(self, angle: float) -> bool:
        return angle in self.profile and self.profile[angle].statistic <= self.critical

    def _record(self, angle: float, found: Found) -> None:
        if angle not in self.profile or found.statistic < self.profile[angle].statistic:
            self.profile[angle] = found

    def test(self, angle: float, known: Iterable[Floats], fresh: int) -> bool:
        """Look for coefficients that fit a value, from some known points and then from fresh ones."""
        for start in chain(known, islice(self._starts(angle), fresh)):
            if self.accepted(angle):
                break
            self._record(angle, self._descend(start, angle))
        return self.accepted(angle)

    def _release(self, start: Floats) -> None:
        """Descend with the value left free. This finds pieces of the set too narrow for any grid."""
        found = self._descend(start, None)
        angle = math.atan2(math.copysign(1, found.point[0]) * found.point[1], abs(found.point[0]))
        nearest = min(self.profile, key=lambda known: abs(known - angle), default=math.inf)
        # The same minimum is found again and again, and need not crowd the grid.
        if abs(nearest - angle) > 1e-3 or (found.statistic <= self.critical and not self.accepted(nearest)):
            self._record(angle, found)

    def _sweep(self, angles: list[float], fresh: int) -> None:
        for previous, angle in pairwise(angles):
            self.test(angle, [self.profile[previous].point], fresh)

    def _scan(self, hints: Iterable[float]) -> None:
        for start in chain([self.form.two_stage], islice(self._starts(None), FEW_STARTS)):
            self._release(start)
        best = min(self.profile, key=lambda angle: self.profile[angle].statistic)
        even = np.linspace(-math.pi / 2, math.pi / 2, EVEN_ANGLES + 1).tolist()
        angles = sorted({*even, *hints, *self.profile})
        outwards = angles[angles.index(best) :], angles[angles.index(best) :: -1]
        for side in outwards:
            self._sweep(side, FEW_STARTS)
        for end in (angles[0], angles[-1]):
            self.test(end, [self.profile[-end].point], MANY_STARTS)
        for side in outwards:
            self._sweep(side[::-1], 0)
        heights = [self.profile[angle].statistic for angle in angles]
        for index, angle in enumerate(angles):
            if self.critical < heights[index] <= min(heights[index - 1], heights[(index + 1) % len(angles)]):
                self._release(self.profile[angle].point)

    def _crossing(self, inside: float, outside: float) -> float:
        """Return a rejected angle just past the last accepted one."""
        from scipy.optimize import brentq

        bracket = [inside, outside]

        def excess(angle: float) -> float:
            if angle not in bracket:
                fits = self.test(angle, [self.profile[end].point for end in bracket], 0)
                bracket[not fits] = angle
            # The root of the statistic is close to linear. An unsettled search sits at exactly zero.
            gap = math.sqrt(max(self.profile[angle].statistic, 0)) - math.sqrt(self.critical)
            return gap or -1e-9

        brentq(excess, inside, outside, xtol=1e-7 * abs(outside - inside) + 1e-300, disp=False)
        return bracket[1]

    def _edge(self, inside: float, outside: float) -> float:
        """Return the end of the set between two angles, moving on whenever fresh starts overturn it."""
        for _ in range(MOST_RETRIES):
            edge = self._crossing(inside, outside)
            beyond = edge + 1e-3 * (outside - edge)
            if not self.test(beyond, [self.profile[edge].point], MANY_STARTS):
                return edge
            if self.test(outside, [self.profile[beyond].point], 0):
                break
            inside = beyond
        self._record(outside, Found(self.critical, self.profile[beyond].point))
        return outside

    def pieces(self, hints: Iterable[float]) -> Pieces:
        """Return the set. `hints` are values near which it may end."""
        self._scan(self.form.angle(hint) for hint in hints if math.isfinite(hint))
        angles = sorted(self.profile)
        edges: dict[tuple[float, float], float] = {}
        while True:
            if self.accepted(angles[0]) != self.accepted(angles[-1]):
                self.profile[angles[0]] = self.profile[angles[-1]] = min(
                    (self.profile[angles[0]], self.profile[angles[-1]]), key=lambda found: found.statistic
                )
            neighbours = chain(pairwise(angles), pairwise(angles[::-1]))
            crossings = [pair for pair in neighbours if self.accepted(pair[0]) > self.accepted(pair[1])]
            pending = next((pair for pair in crossings if pair not in edges), None)
            if pending is None:
                break
            if not self.test(pending[1], [self.profile[pending[0]].point], 0):
                edges[pending] = self._edge(*pending)
        runs = [list(run) for fits, run in groupby(angles, self.accepted) if fits]
        lows = {inside: edges[inside, outside] for inside, outside in crossings if outside < inside}
        highs = {inside: edges[inside, outside] for inside, outside in crossings if outside > inside}
        value = self.form.value
        return tuple((value(lows.get(run[0], run[0])), value(highs.get(run[-1], run[-1]))) for run in runs)
