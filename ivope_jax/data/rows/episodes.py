"""Link the rows of a long table into episodes."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import InputError
from ..tables.coding import Coded, Mask, encode, objects, rank
from ..tables.grouping import sort_rows


@dataclass(frozen=True, eq=False, kw_only=True)
class Links:
    """How the rows of a table follow each other. Each array has one entry per row, in the table's order.

    Attributes:
        following: The row of the episode's next step, or -1 at its end and before a gap.
        preceding: The row of its previous step, or -1.
        first: Whether the row is the earliest of its episode.
        latest: Whether the row is at the last step that any episode reaches, or at the last time logged.
        time: A code that orders the times, or -1 for a row that is linked to nothing.
        step: A code that orders the steps since the episode began, or -1 likewise.
        gaps: How many rows come just before a gap.
        dated: Whether the times are dates, among which there are no gaps.
        warnings: Warnings for the caller to give.
    """

    following: NDArray[np.int64]
    preceding: NDArray[np.int64]
    first: Mask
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


def link(
    episode: Coded, times: Coded, name: Hashable, terminal: Mask | None = None, skipped: Mask | None = None
) -> Links:
    """Order the rows of each episode by time.

    Link before dropping incomplete rows: a row without a reward still tells where the previous one led.

    Args:
        episode: Each row's episode. Rows with a blank episode or time are linked to nothing.
        times: Each row's time.
        name: The time column, for messages.
        terminal: Which rows end their episode.
        skipped: Rows that do not count as rows at all.
    """
    clock, dated = _clock(times, name)
    known = episode.codes < episode.ended
    if skipped is not None:
        known &= ~skipped
    timed = clock.codes < clock.ended
    placed = np.flatnonzero(known & timed)
    chosen = slice(None) if len(placed) == len(known) else placed
    rows = placed[sort_rows([episode.take(chosen), clock.take(chosen)])[0]]
    unit, tick = episode.codes[rows], clock.labels[clock.codes[rows]]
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

    # An undated row could lie between any two of its episode's rows.
    joined = same & (~np.isin(unit[1:], episode.codes[known & ~timed]) if dated else wait == 1)
    before, after = rows[:-1][joined], rows[1:][joined]
    following, preceding = np.full((2, len(known)), -1)
    following[before], preceding[after] = after, before
    first, latest = np.zeros((2, len(known)), bool)
    when, steps = np.full((2, len(known)), -1)
    if len(rows):
        starts = np.flatnonzero(np.concatenate([[True], ~same]))
        position = np.arange(len(rows)) if dated else tick
        step = position - np.repeat(position[starts], np.diff(starts, append=len(rows)))
        first[rows[starts]] = True
        when[rows], steps[rows] = clock.codes[rows], encode(step).codes
        latest[rows[(step == step.max()) | (tick == tick.max())]] = True
    return Links(
        following=following,
        preceding=preceding,
        first=first,
        latest=latest,
        time=when,
        step=steps,
        gaps=int(np.count_nonzero(same)) - len(before),
        dated=dated,
        warnings=_spacing_warnings(wait[joined if dated else same], dated, name),
    )


def never_changes(episode: Coded, columns: Sequence[Coded]) -> bool | None:
    """Tell whether the columns stay the same within every episode. None if no episode has two rows."""
    representative = np.empty(episode.size, np.int64)
    representative[episode.codes] = np.arange(len(episode.codes))
    other = representative[episode.codes]
    if not columns or (other == np.arange(len(other))).all():
        return None
    return all(np.array_equal(column.codes, column.codes[other]) for column in columns)


def _spacing_warnings(waits: NDArray[np.int64], dated: bool, name: Hashable) -> tuple[str, ...]:
    if not len(waits):
        return ()
    if not dated:
        if (waits == 1).any():
            return ()
        return (
            f"No two rows of an episode are 1 apart in column {name!r}, so every step looks like a gap. "
            "Number the steps 0, 1, 2 and so on.",
        )
    ratio = waits / np.median(waits)
    long = np.count_nonzero(ratio > 1.75)
    if not long or np.mean(np.abs(ratio - 1) < 0.15) <= 0.5:
        return ()
    return (
        f"The dates in column {name!r} are mostly evenly spaced, but {long:,} of the waits between rows are "
        "about twice as long or more. Each still counts as one step. If steps are missing there, number "
        "the steps with integers, so that the gaps show.",
    )


def _clock(times: Coded, name: Hashable) -> tuple[Coded, bool]:
    """Relabel times as integers, and tell whether they were dates."""
    kind = times.labels.dtype.kind
    if kind in "iumM":
        return Coded(times.codes, times.labels.astype(np.int64), times.marked), kind in "mM"
    values = times.values()
    if all(type(value) is int and abs(value) < 2**63 for value in values):
        return Coded(times.codes, np.array(values, np.int64), times.marked), False
    if all(hasattr(value, "ordinal") for value in values):  # pandas periods number themselves.
        return times.relabel(encode(np.array([value.ordinal for value in values]))), False
    ticks = objects([_microseconds(value) for value in values])
    if others := [value for value, tick in zip(values, ticks, strict=True) if tick is None]:
        example = next((value for value in others if not isinstance(value, int)), others[0])
        raise InputError(
            f"Column {name!r} must hold whole numbers or dates, but it holds {example!r}. Number the steps "
            "or parse the dates first. Of text, only dates written as 2024-01-31 are read."
        )
    return times.relabel(encode(ticks.astype(np.int64))), True


def _microseconds(value: Any) -> int | None:
    if isinstance(value, str) and re.match(r"\s*\d{4}[-/]\d\d[-/]\d\d", value):
        try:
            value = datetime.fromisoformat(value.strip().replace("/", "-"))
        except ValueError:
            return None
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        value = moment - datetime(1970, 1, 1, tzinfo=UTC if moment.tzinfo else None)
    return value // timedelta(microseconds=1) if isinstance(value, timedelta) else None
