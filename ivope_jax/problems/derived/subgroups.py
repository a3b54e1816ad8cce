"""The same policies from several starts. Their scores are of the same units, which gives their covariance."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from ...core.summaries.two_way import TwoWay
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ..estimates import Estimates, Solved
from ..intervals import SamplingLaw
from ..observed.estimates import ObservedReturns
from ..problem import Names
from .comparisons import Difference
from .derived import Derived, inflation_of

# A report gives a line that differs between subgroups for so many of them.
MOST_DESCRIBED = 8


@dataclass(frozen=True, eq=False)
class BySubgroup(Derived):
    """Each part is that of one of the `labels`.

    Attributes:
        part: For each row its part, and `place` its row in that.
        policies: The names of each policy's rows.
        refusals: Why some subgroups have no values, by label.
    """

    labels: tuple[str, ...]
    part: NDArray[np.intp]
    place: NDArray[np.intp]
    policies: Mapping[Hashable, list[Hashable]]
    refusals: Mapping[str, str]

    @staticmethod
    def of(each: Mapping[str, Solved], origin: str, refusals: Mapping[str, str]) -> "BySubgroup":
        first = next(iter(each.values()))
        policies: dict[Hashable, list[Hashable]] = {
            x: [f"{x}: {label}" for label in each] for x in first.names
        }
        parts = tuple(
            x.selected(names)
            for x, names in zip(each.values(), zip(*policies.values(), strict=True), strict=True)
        )
        names = tuple(name for names in policies.values() for name in names)
        place, part = np.divmod(np.arange(len(names)), len(each))
        quantities = replace(first.quantities, origin=origin)
        return BySubgroup(
            first.problem, names, quantities, parts, tuple(each), part, place, policies, refusals
        )

    @cached_property
    def _answered(self) -> Mask:
        return np.array([label not in self.refusals for label in self.labels])

    @property
    def _standing(self) -> list[tuple[str, Estimates]]:
        """Those that have values, by label; or all, if none has."""
        pairs = list(zip(self.labels, self.parts, strict=True))
        return [pair for pair in pairs if pair[0] not in self.refusals] or pairs

    def joined(self, read: Callable[[Estimates], Floats | Mask]) -> Floats:
        """Put something of each part's rows in the order of the whole."""
        offsets = np.cumsum([0, *(len(part.names) for part in self.parts)])
        found = np.concatenate([read(part) for part in self.parts])[offsets[self.part] + self.place]
        return np.where(self._answered[self.part], found.T, np.nan).T

    @cached_property
    def value(self) -> Floats:  # type: ignore[override]
        return self.joined(attrgetter("value"))

    @property
    def std_error(self) -> Floats:
        return self.joined(attrgetter("std_error"))

    @cached_property
    def law(self) -> SamplingLaw:  # type: ignore[override]
        laws = {part: vars(part.law) for part in self.parts}
        return SamplingLaw(**{x: self.joined(lambda part: laws[part][x]) for x in laws[self.parts[0]]})  # noqa: B023

    @property
    def one_event(self) -> Floats:
        return self.law.one_event

    @property
    def inflation(self) -> Floats:
        return self.joined(inflation_of)

    @property
    def units(self) -> Floats:
        return np.array([part.units for part in self.parts])[self.part]

    @property
    def identified(self) -> Mask:
        return np.asarray(self.joined(attrgetter("identified")) == 1)

    @property
    def num_clusters(self) -> int | None:
        """Each row's own interval allows for those of its subgroup."""
        return min(sum(part.num_clusters or 0 for _, part in self._standing), self.logged[1] or 0) or None

    @property
    def ways(self) -> TwoWay | None:
        return self._standing[0][1].ways

    @cached_property
    def _width(self) -> int:
        """Starts add units of their own after the fit's, and some add none."""
        return max(part.scores(np.zeros(1, np.intp)).shape[1] for _, part in self._standing)

    def scores(self, rows: NDArray[np.intp]) -> Floats:
        found = np.zeros((len(rows), self._width))
        for number in np.intersect1d(self.part[rows], np.flatnonzero(self._answered)):
            own = self.part[rows] == number
            scores = self.parts[number].scores(self.place[rows][own])
            found[own, : scores.shape[1]] = np.nan_to_num(scores)
        return found

    def powers(self, scores: Floats) -> Floats:
        return self._standing[0][1].powers(scores)

    @property
    def doubted(self) -> Sequence[tuple[str, Estimates]]:
        return [(f"In the subgroup {label!r}: ", part) for label, part in self._standing]

    @cached_property
    def beside(self) -> tuple[str, Estimates] | None:  # type: ignore[override]
        if not self.refusals:
            return super().beside
        parts = (x.markov if isinstance(x, ObservedReturns) else x for x in self.parts)
        return "Markov model", replace(self, parts=tuple(parts), refusals={})

    @property
    def facts(self) -> dict[str, object]:
        each = {label: part.facts for label, part in self._standing}
        facts: dict[str, object] = {}
        for name in dict.fromkeys(name for lines in each.values() for name in lines):
            lines = {label: str(x[name]) for label, x in each.items() if name in x}
            alike = len(lines) == len(each) and len(set(lines.values())) == 1
            listed = [f"\n    {label}: {line}" for label, line in lines.items()]
            more = f"\n    and {len(listed) - MOST_DESCRIBED} more" * (len(listed) > MOST_DESCRIBED)
            facts[name] = next(iter(lines.values())) if alike else "".join(listed[:MOST_DESCRIBED]) + more
        return facts

    def source(self, row: int) -> tuple[Solved, int] | None:
        return (
            self.parts[self.part[row]].source(int(self.place[row]))
            if self._answered[self.part[row]]
            else None
        )

    def expand(self, name: Hashable) -> list[Hashable]:
        return (
            [name]
            if not isinstance(name, Hashable) or name in self.names
            else self.policies.get(name, [name])
        )

    def contrast(self, names: Names, rows: Sequence[int], baselines: Sequence[int]) -> Estimates:
        """Within subgroups, each part gives its own contrasts, and so its checks and robust sets."""
        left, right = self.place[list(rows)], self.place[list(baselines)]
        if not np.array_equal(self.part[list(rows)], self.part[list(baselines)]):
            return Difference.of(self, names, rows, baselines)
        used, part = np.unique(self.part[list(rows)], return_inverse=True)
        parts, place = [], np.zeros_like(part)
        for number, old in enumerate(used):
            own = np.flatnonzero(part == number)
            place[own] = np.arange(len(own))
            parts.append(
                self.parts[old].contrast(
                    tuple(names[x] for x in own), left[own].tolist(), right[own].tolist()
                )
            )
        quantities, labels = replace(self.quantities, kind="contrast"), tuple(self.labels[x] for x in used)
        return BySubgroup(
            self.problem, names, quantities, tuple(parts), labels, part, place, {}, self.refusals
        )

    def draws(self, replicates: int, seed: int) -> Floats:
        """One seed draws the same clusters for every part."""
        return self.joined(lambda part: part.draws(replicates, seed).T).T

    def bias_per_delta(self) -> Floats:
        return self.joined(lambda part: part.bias_per_delta())

    def explain(self, row: int) -> str:
        label, part = self.labels[self.part[row]], self.parts[self.part[row]]
        cause = self.refusals.get(label) or part.explain(int(self.place[row]))
        return f"{cause} To go on without such subgroups, pass unidentified='nan'."
