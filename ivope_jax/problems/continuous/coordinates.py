"""Columns as numbers in standard units, and a sample of rows that does not depend on their order."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...data.formulas.frames import DistinctRows, Frames
from ...data.tables.columns import Floats
from ...errors import InputError, listing

MOST_CATEGORIES = 64
SAMPLE_ROWS = 4096
# Beyond about so many standard units, distances grow as logarithms.
LINEAR_RANGE = 3.0


@dataclass(frozen=True, eq=False)
class Coordinate:
    """One column: a number with its centre and unit, or else a category, with a dummy for each label."""

    name: str
    centre: float = 0.0
    unit: float = 1.0
    labels: pd.Index | None = None

    @staticmethod
    def of(rows: DistinctRows, name: str) -> "Coordinate":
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
        low, middle, high = np.quantile(values, [0.05, 0.5, 0.95], weights=rows.count, method="inverted_cdf")
        # For a normal column the first is its standard deviation.
        return Coordinate(name, middle, (high - low) / 3.29 or np.ptp(values) or 1.0)

    @property
    def width(self) -> int:
        return 1 if self.labels is None else len(self.labels)

    def __call__(self, frame: pd.DataFrame) -> Floats:
        values: Any = frame[self.name].values
        if self.labels is None:
            if not np.isfinite(values).all():
                raise InputError(f"{self.name!r} has infinite values. Mend or remove those rows.")
            return np.asarray((values[:, None] - self.centre) / self.unit)
        return 1.0 * (self.labels.get_indexer(values.categories)[values.codes, None] == np.arange(self.width))

    def require_logged(self, frame: pd.DataFrame) -> None:
        """Refuse a label that no fitted row has, which would otherwise get no dummy."""
        if self.labels is not None and len(new := frame[self.name][~self(frame).any(axis=1)].unique()):
            raise InputError(
                f"no fitted row has {self.name}={listing(new)}, so nothing is known of it. The logs have "
                f"{listing(self.labels, 12)}."
            )


def in_units(coordinates: Iterable[Coordinate], frame: pd.DataFrame) -> Floats:
    return np.hstack([np.empty((len(frame), 0)), *(coordinate(frame) for coordinate in coordinates)])


def tamed(standard: Floats) -> Floats:
    """Pull in long tails, so that a few far rows do not set the distances."""
    return LINEAR_RANGE * np.arcsinh(standard / LINEAR_RANGE)


def sample_cells(frames: Frames, by: Sequence[str]) -> NDArray[np.intp]:
    """Draw cells in proportion to their rows, evenly along the sorted columns, and then shuffle them."""
    frame, count = frames.cells.frame, frames.cells.count
    keys = [getattr(values := frame[name].values, "codes", values) for name in sorted(by, key=str)]
    order, size = np.lexsort([frames.logs.mean, *keys]), min(round(count.sum()), SAMPLE_ROWS)
    rng = np.random.default_rng(0)
    points = (np.arange(size) + rng.random(size)) / size * count.sum()
    return rng.permutation(order[np.searchsorted(count[order].cumsum(), points)])
