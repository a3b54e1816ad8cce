"""How many steps each wait between an episode's rows lasts."""

from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from ..tables.coding import Mask
from .clock import DAY, Clock, Ticks

# A few waits may be shorter than a step, as after a retry, and a few may lie between whole steps.
STRAY_SHARE = 0.05
# How far from a whole number of steps a wait may be: months, clock changes and late jobs all stay within it.
SLACK = 0.2
# Among irregular times too the shortest wait is the commonest, but it is rare.
LEAST_SINGLE_SHARE = 0.1


def count_steps(clock: Clock, codes: NDArray[np.integer], same: Mask) -> Ticks | None:
    """Return the steps in each wait, or None for irregular times, which only order the rows.

    Args:
        clock: The times.
        codes: Those of its ticks, sorted by episode and time.
        same: Which neighbours among them share an episode.
    """
    waits = np.diff(clock.ticks.labels[codes])[same]
    if clock.stride is not None:
        # Periods that overlap step by their unit, not by their length.
        stride = 1 if (waits < clock.stride).any() else clock.stride
        even = None if clock.declared or (waits == stride).any() else _on_grid(waits)
        return -(-waits // stride) if even is None else even
    best = _on_grid(waits)
    if clock.wall is None or (best is not None and (best == 1).all()):
        return best
    for slots in _schedules(clock.wall, np.flatnonzero(np.bincount(codes))):
        steps = np.diff(slots[codes])[same]
        if (
            steps.min() == 1
            and _mostly_single(steps)
            and (best is None or (steps > 1).sum() < (best > 1).sum())
        ):
            best = steps
    return best


def _on_grid(waits: Ticks) -> Ticks | None:
    """Count in units of the shortest wait, if that is also the commonest."""
    if not len(waits) or (waits == waits[0]).all():
        return np.ones_like(waits)
    lengths, rows = np.unique(waits, return_counts=True)
    shortest = np.searchsorted(rows.cumsum(), STRAY_SHARE * len(waits))
    single = (lengths >= (1 - SLACK) * lengths[shortest]) & (lengths < 1.5 * lengths[shortest])
    step = np.average(lengths[single], weights=rows[single])
    steps = np.maximum(np.rint(waits / step), 1).astype(np.int64)
    exact = rows[shortest] > max(np.delete(rows, shortest).max(), LEAST_SINGLE_SHARE * len(waits))
    between = np.abs(waits / step - steps) > SLACK
    # Terms of unequal length also repeat exactly, but a longer one is no whole number of the shorter.
    exact &= 2 * np.count_nonzero(between & (steps > 1)) <= np.count_nonzero(steps > 1)
    return steps if (exact or between.mean() <= 2 * STRAY_SHARE) and _mostly_single(steps) else None


def _mostly_single(steps: Ticks) -> bool:
    rows = np.unique(steps, return_counts=True)[1]
    return bool(np.count_nonzero(steps == 1) >= max(rows.max(), LEAST_SINGLE_SHARE * len(steps)))


def _schedules(wall: Ticks, used: NDArray[np.intp]) -> Iterator[Ticks]:
    """Number local times by their working day, and then by their place among each day's fixed hours."""
    day, hour = np.divmod(wall, DAY)
    days = np.arange(day[used].min(), day[used].max() + 1)
    # Monday is 0. A weekday is a day off if the logs pass over it again and again, or over the weekend.
    passed, logged = (np.bincount((x + 3) % 7, minlength=7) for x in (days, day[used]))
    off = (logged == 0) & (passed > 1)
    off[5:] |= not logged[5:].any()
    weeks, weekday = np.divmod(day + 3, 7)
    yield (working := weeks * np.count_nonzero(~off) + np.cumsum(~off)[weekday])
    # The earliest times show whether hours recur, and spare irregular logs a sort.
    if 2 * len(np.unique(hour[early := used[:4096]])) <= len(early):
        hours = np.unique(hour[used])
        yield working * len(hours) + np.searchsorted(hours, hour)


def gap_warnings(steps: Ticks, name: Hashable) -> tuple[str, ...]:
    """Warn if most waits are gaps."""
    if 2 * (single := np.count_nonzero(steps == 1)) >= len(steps):
        return ()
    return (
        f"{f'Only {single:,}' if single else 'None'} of the {len(steps):,} waits in column {name!r} are one "
        "step long, so the rest are gaps. A gap censors the row before it, and the row after it has no lags. "
        "If each row is one step after the last, number the steps 0, 1, 2 and so on.",
    )


def irregular_warnings(waits: Ticks, name: Hashable) -> tuple[str, ...]:
    """Warn if dates that lie on no grid still have a usual wait, and seem to skip some."""
    if not len(waits):
        return ()
    ratio = waits / np.median(waits)
    long = np.count_nonzero(ratio > 1.75)
    if not long or np.mean(np.abs(ratio - 1) < SLACK) <= 0.5:
        return ()
    return (
        f"The dates in column {name!r} lie on no grid, so each wait counts as one step, though {long:,} are "
        "about twice the usual length or more. If steps are missing there, number the steps with integers, "
        "so that the gaps show.",
    )
