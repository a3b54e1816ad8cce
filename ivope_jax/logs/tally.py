"""Logs grouped into cells, before anything is decided about censoring. Tallies can be merged."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .coding import Coded, align
from .columns import Floats
from .grouping import group


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What was seen in the rows and cannot be seen in the cells.

    Attributes:
        reward_range: The least and the greatest reward.
        incomplete: Rows left out for missing values.
        instrument_fixed: As in `Cells`.
        cut_off: Whether the logs stop at a fixed step or date.
        concerns: Warnings still to be given.
    """

    reward_range: tuple[float, float] = (np.inf, -np.inf)
    incomplete: int = 0
    instrument_fixed: bool | None = None
    cut_off: bool = False
    concerns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """Distinct cells, in the order of their keys.

    Attributes:
        keys: "cluster" if there are clusters, "state", "level", "action", and "next_state" if the logs say
            what followed. That has labels of its own, and is blank in censored cells.
        count: The rows in each cell.
        mean: Their mean reward.
        ssd: The sum of their rewards' squared deviations from that mean.
        first: How many of them begin an episode. None without episodes.
    """

    keys: Mapping[str, Coded]
    count: Floats
    mean: Floats
    ssd: Floats
    first: Floats | None
    facts: Facts

    def take(self, cells: Any) -> "Tally":
        """Select cells by position or by mask."""
        return replace(
            self,
            keys={role: key.take(cells) for role, key in self.keys.items()},
            count=self.count[cells],
            mean=self.mean[cells],
            ssd=self.ssd[cells],
            first=None if self.first is None else self.first[cells],
        )


def tally_rows(
    keys: Mapping[str, Coded],
    reward: Floats,
    facts: Facts,
    count: Floats | None = None,
    ssd: Floats | None = None,
    first: Floats | None = None,
    *,
    mesh: Any = None,
) -> Tally:
    """Group checked rows, or cells, into distinct cells, and keep only the labels in use."""
    if not len(reward):
        unused = {role: key.compact() for role, key in keys.items()}
        return Tally(keys=unused, count=reward, mean=reward, ssd=reward, first=first, facts=facts)
    groups = group(list(keys.values()), reward, count, ssd, first, mesh=mesh)
    grouped = {
        role: replace(key, codes=codes).compact()
        for (role, key), codes in zip(keys.items(), groups.codes, strict=True)
    }
    return Tally(
        keys=grouped, count=groups.count, mean=groups.mean, ssd=groups.ssd, first=groups.first, facts=facts
    )


def merge(tallies: Sequence[Tally]) -> Tally:
    """Join the tallies of chunks, matching their cells by label. Chunks know nothing of episodes."""
    keys = {}
    for role in tallies[0].keys:
        parts = align([tally.keys[role] for tally in tallies])
        codes = np.concatenate([part.codes for part in parts])
        keys[role] = Coded(codes, parts[0].labels, any(part.marked for part in parts))
    lows, highs = zip(*(tally.facts.reward_range for tally in tallies), strict=True)
    facts = Facts(
        reward_range=(min(lows), max(highs)),
        incomplete=sum(tally.facts.incomplete for tally in tallies),
        concerns=distinct(concern for tally in tallies for concern in tally.facts.concerns),
    )
    mean, count, ssd = (
        np.concatenate([getattr(tally, name) for tally in tallies]) for name in ("mean", "count", "ssd")
    )
    return tally_rows(keys, mean, facts, count, ssd)


def distinct(concerns: Iterable[str]) -> tuple[str, ...]:
    """Say each thing once, in order."""
    return tuple(dict.fromkeys(concerns))
