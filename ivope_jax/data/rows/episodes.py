"""Link the rows of a long table into episodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..tables.coding import Coded, Mask, encode, rank
from ..tables.grouping import sort_rows
from .clock import Clock
from .spacing import count_steps, gap_warnings, irregular_warnings


@dataclass(frozen=True, eq=False, kw_only=True)
class Links:
    """How the rows of a table follow each other. Each array has one entry per row, in the table's order.

    Attributes:
        following: The row of the episode's next step, or -1 at its end and before a gap.
        preceding: The row of its previous step, or -1.
        first: Whether the row is the earliest of its episode.
        head: That earliest row, or -1 for a row that is linked to nothing.
        latest: Whether the row is at the last step that any episode reaches, or at the last time logged.
        time: A code that orders the times, or -1 for a row that is linked to nothing.
        step: A code that orders the steps since the episode began, or -1 likewise.
        gaps: How many rows come just before a gap.
        dated: Whether the times are irregular dates, among which there are no gaps.
        warnings: Warnings for the caller to give.
    """

    following: NDArray[np.int64]
    preceding: NDArray[np.int64]
    first: Mask
    head: NDArray[np.int64]
    latest: Mask
    time: NDArray[np.int64]
    step: NDArray[np.int64]
    gaps: int
    dated: bool
    warnings: tuple[str, ...]

    def next_of(self, column: Coded) -> Coded:
        """Return each row's value at the next step, blank where there is none."""
        return column.take(self.following).mark(self.following < 0, column.blank)

    def earlier(self, steps: int) -> NDArray[np.int64]:
        """Return the row of some steps before each row, or -1 where there is none."""
        rows = self.preceding
        for _ in range(steps - 1):
            if (rows < 0).all():
                break
            rows = np.where(rows < 0, -1, self.preceding[rows])
        return rows

    def lagged(self, column: Coded, steps: int) -> Coded:
        """Return each row's value some steps earlier, with the label None where there is no such row."""
        rows = self.earlier(steps)
        return with_none(column.take(rows), rows < 0)


def with_none(column: Coded, rows: Mask) -> Coded:
    """Give some rows the label None, which unlike a blank is a level."""
    labels = rank([*column.values(), None])
    shifted = column.relabel(labels.take(slice(-1)))
    return Coded(np.where(rows, labels.codes[-1], shifted.codes), labels.labels, column.marked)


def link(episode: Coded, clock: Clock, terminal: Mask | None = None, skipped: Mask | None = None) -> Links:
    """Order the rows of each episode by time.

    Link before dropping incomplete rows: a row without a reward still tells where the previous one led.

    Args:
        episode: Each row's episode. Rows with a blank episode or time are linked to nothing.
        clock: Each row's time.
        terminal: Which rows end their episode.
        skipped: Rows that do not count as rows at all.
    """
    times, ticks = clock.times, clock.ticks
    known = episode.codes < episode.ended
    if skipped is not None:
        known &= ~skipped
    timed = ticks.codes < ticks.ended
    placed = np.flatnonzero(known & timed)
    chosen = slice(None) if len(placed) == len(known) else placed
    rows = placed[sort_rows([episode.take(chosen), ticks.take(chosen)])[0]]
    unit, tick = episode.codes[rows], ticks.labels[ticks.codes[rows]]
    same, wait = unit[1:] == unit[:-1], np.diff(tick)

    if (repeated := same & (wait == 0)).any():
        row = rows[repeated.argmax()]
        raise InputError(
            f"Episode {episode.label_at(row)!r} has more than one row at time {times.label_at(row)!r}. "
            "Remove the duplicates or, if they are different episodes, give each an id of its own."
        )
    if terminal is not None and (late := same & terminal[rows[:-1]]).any():
        row = rows[late.argmax()]
        raise InputError(
            f"Episode {episode.label_at(row)!r} has rows after its terminal row at time "
            f"{times.label_at(row)!r}. Remove them or, if they begin a new episode, give that its own id."
        )

    if (counted := count_steps(clock, ticks.codes[rows], same)) is None:
        # An undated row could lie between any two of its episode's rows.
        joined = same & ~np.isin(unit[1:], episode.codes[known & ~timed])
        position, warnings = np.arange(len(rows)), irregular_warnings(wait[joined], clock.name)
    else:
        lasts = np.zeros(len(rows), np.int64)
        lasts[1:][same] = counted
        joined, position, warnings = lasts[1:] == 1, lasts.cumsum(), gap_warnings(counted, clock.name)
    before, after = rows[:-1][joined], rows[1:][joined]
    following, preceding = np.full((2, len(known)), -1)
    following[before], preceding[after] = after, before
    first, latest = np.zeros((2, len(known)), bool)
    when, steps, head = np.full((3, len(known)), -1)
    if len(rows):
        starts = np.flatnonzero(np.concatenate([[True], ~same]))
        opening = np.repeat(starts, np.diff(starts, append=len(rows)))
        step, head[rows], first[rows[starts]] = position - position[opening], rows[opening], True
        when[rows], steps[rows] = ticks.codes[rows], encode(step).codes
        latest[rows[(step == step.max()) | (tick == tick.max())]] = True
    return Links(
        following=following,
        preceding=preceding,
        first=first,
        head=head,
        latest=latest,
        time=when,
        step=steps,
        gaps=int(np.count_nonzero(same)) - len(before),
        dated=counted is None,
        warnings=warnings,
    )


def never_changes(episode: Coded, columns: Sequence[NDArray[Any]]) -> bool | None:
    """Tell whether the columns stay the same within every episode. None if no episode has two rows."""
    representative = np.empty(episode.size, np.int64)
    representative[episode.codes] = np.arange(len(episode.codes))
    other = representative[episode.codes]
    if not columns or (other == np.arange(len(other))).all():
        return None
    return all(np.array_equal(column, column[other]) for column in columns)
