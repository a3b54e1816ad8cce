"""Columns as numbers in standard units, and a sample of rows that does not depend on their order."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...data.formulas.frames import DistinctRows, Frames
from ...data.formulas.specification import Specification
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...errors import InputError, listing

MOST_CATEGORIES = 64
# An action or an instrument of numbers is discrete if it has no more values than this.
MOST_VALUES = 10
SAMPLE_ROWS = 4096
# Beyond about so many standard units, distances grow as logarithms.
LINEAR_RANGE = 3.0
# Stray values are at least so many times as far from the middle as the rest, and at most this share of all.
STRAY_RATIO, STRAY_SHARE = 10, 0.01


@dataclass(frozen=True, eq=False)
class Coordinate:
    """One column: a number with its centre and unit, or else a category, with a dummy for each label.

    Attributes:
        strays: Numbers so far from all the others that they are read as the nearer of the `limits`.
    """

    name: str
    centre: float = 0.0
    unit: float = 1.0
    labels: pd.Index | None = None
    strays: tuple[float, ...] = ()
    limits: tuple[float, float] = (-np.inf, np.inf)

    @staticmethod
    def of(rows: DistinctRows, name: str, arrivals: pd.DataFrame | None = None) -> "Coordinate":
        values = rows.frame[name].values
        if isinstance(values, pd.Categorical):
            if len(labels := values.remove_unused_categories().categories) > MOST_CATEGORIES:
                raise InputError(
                    f"Column {name!r} has {len(labels):,} labels, and features are learned for at most "
                    f"{MOST_CATEGORIES}. Merge them, describe them by numbers, or use iv.fit_formula."
                )
            return Coordinate(name, labels=labels)
        if not np.isfinite(values).all():
            raise InputError(f"Column {name!r} has infinite values. Mend or remove those rows.")
        every = values if arrivals is None else np.append(values, arrivals[name])
        stray = _stray(every)
        limits = (every[~stray].min(), every[~stray].max()) if stray.any() else Coordinate.limits
        values = np.clip(values, *limits)
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], weights=rows.count, method="inverted_cdf")
        # For a normal column the first is its standard deviation.
        unit = (high - low) / 3.29 or np.ptp(values) or 1.0
        return Coordinate(name, middle, unit, strays=tuple(np.unique(every[stray]).tolist()), limits=limits)

    @property
    def width(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    def __call__(self, frame: pd.DataFrame) -> Floats:
        values: Any = frame[self.name].values
        if self.labels is None:
            if not np.isfinite(values).all():
                raise InputError(f"{self.name!r} has infinite values. Mend or remove those rows.")
            return np.asarray((np.clip(values, *self.limits)[:, None] - self.centre) / self.unit)
        return 1.0 * (self.labels.get_indexer(values.categories)[values.codes, None] == np.arange(self.width))

    def require_logged(self, frame: pd.DataFrame) -> None:
        """Refuse a label that no fitted row has, which would otherwise get no dummy."""
        if self.labels is not None and len(new := frame[self.name][~self(frame).any(axis=1)].unique()):
            raise InputError(
                f"no fitted row has {self.name}={listing(new)}, so nothing is known of it. The logs have "
                f"{listing(self.labels, 12)}."
            )


def is_discrete(column: pd.Series) -> bool:
    return bool(column.dtype != float or column.nunique() <= MOST_VALUES)


def _stray(values: Floats) -> Mask:
    """Select the few values, if any, that lie beyond a gulf. The longer the tail, the wider that must be."""
    distance = np.abs(values - np.median(values))
    if len(away := np.sort(distance[distance > 0])[::-1]) < 2:
        return np.zeros(len(values), bool)
    furthest, typical = away[: 2 + int(STRAY_SHARE * len(values))], away[len(away) // 10]
    inside = furthest[1:]
    beyond = furthest[:-1][furthest[:-1] > inside * np.maximum(STRAY_RATIO, (inside / typical) ** 3)]
    return distance >= beyond.min(initial=np.inf)


def in_units(coordinates: Iterable[Coordinate], frame: pd.DataFrame) -> Floats:
    return np.hstack([np.empty((len(frame), 0)), *(coordinate(frame) for coordinate in coordinates)])


def tamed(standard: Floats) -> Floats:
    """Pull in long tails, so that a few far rows do not set the distances."""
    return LINEAR_RANGE * np.arcsinh(standard / LINEAR_RANGE)


def sample_cells(frames: Frames, specification: Specification) -> NDArray[np.intp]:
    """Draw cells in proportion to their rows, evenly along the sorted columns, and then shuffle them.

    No name of a column, a label or an action enters into the order.
    """
    frame, count = frames.cells.frame, frames.cells.count

    def key(name: str) -> Floats:
        values = frame[name].values
        if isinstance(values, np.ndarray) and (name in specification.state or not is_discrete(frame[name])):
            return values
        codes = pd.factorize(values)[0]
        by_label = [np.bincount(codes, x) for x in (count * frames.logs.mean, count)]
        return np.argsort(np.lexsort(by_label))[codes]

    keys = map(key, (*specification.state, *specification.actions))
    order, size = np.lexsort([frames.logs.mean, *keys]), min(round(count.sum()), SAMPLE_ROWS)
    rng = np.random.default_rng(0)
    points = (np.arange(size) + rng.random(size)) / size * count.sum()
    return rng.permutation(order[np.searchsorted(count[order].cumsum(), points)])
