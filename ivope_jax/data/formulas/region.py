"""Where the logs lie: each column's range, overall and among the rows that are alike in other columns.

Rows are alike if a regression on those columns predicts much the same for them. Unlike a distance, that is
not blinded by columns which do not matter.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..tables.coding import Mask
from ..tables.columns import Floats
from .frames import DistinctRows
from .variables import distinct_rows, take

# A range leaves out this share at each end, so that an outlier does not stretch it.
TRIMMED = 0.001
# How far outside a value must lie, as shares of the whole range and of the range among like rows.
MARGIN, LOCAL_MARGIN, LEAST_MARGIN = 0.05, 0.25, 0.01
# A column with no more values than this is discrete, and each of them counts as logged.
MOST_LEVELS = 20
MOST_ROWS, MOST_BINS = 2**13, 16
ROWS_PER_BIN, ROWS_PER_COEFFICIENT = 100, 25
# A discrete value counts as absent from a bin only if chance would have put so many there.
LEAST_EXPECTED = 10


@dataclass(frozen=True)
class Extent:
    """The range of a column of numbers."""

    low: float
    high: float

    @staticmethod
    def of(values: Floats, trimmed: float = TRIMMED) -> "Extent":
        ordered = np.sort(values)
        spare = int(trimmed * len(ordered)) * (np.count_nonzero(np.diff(ordered)) >= MOST_LEVELS)
        spare *= ordered[spare] < ordered[-1 - spare]
        return Extent(ordered[spare], ordered[-1 - spare])

    @property
    def widened(self) -> tuple[float, float]:
        margin = MARGIN * (self.high - self.low) + 1e-6 * max(abs(self.low), abs(self.high))
        return self.low - margin, self.high + margin

    def excludes(self, values: Floats) -> Mask:
        low, high = self.widened
        return (values < low) | (values > high)


@dataclass(frozen=True, eq=False)
class _Predictor:
    """An additive regression: broken lines in numbers, and the mean of each category."""

    knots: dict[str, Floats]
    means: dict[str, pd.Series]
    centre: Any = 0.0
    slopes: Any = None
    mean: float = 0.0

    @staticmethod
    def of(rows: pd.DataFrame, given: Sequence[str], target: Floats) -> "_Predictor":
        most = len(rows) // ROWS_PER_COEFFICIENT
        given, knots, means = given[:most], {}, {}
        for name in given:
            if isinstance(values := rows[name].values, np.ndarray):
                knots[name] = np.unique(
                    np.quantile(values, [0.25, 0.5, 0.75][: 3 * (4 * len(given) <= most)])
                )
            else:
                groups = pd.Series(target - target.mean()).groupby(np.asarray(values), sort=False)
                means[name] = groups.mean()[groups.size() >= ROWS_PER_COEFFICIENT]
        design = _Predictor(knots, means)._design(rows)
        design -= (centre := design.mean(axis=0))
        scale = 1 / np.where((size := design.std(axis=0)) > 0, size, np.inf)
        design *= scale
        slopes = np.linalg.lstsq(design.T @ design, design.T @ target, rcond=1e-10)[0]
        return _Predictor(knots, means, centre, slopes * scale, target.mean())

    def _design(self, rows: pd.DataFrame) -> Floats:
        columns: list[Any] = [np.empty((len(rows), 0))]
        for name, knots in self.knots.items():
            values = rows[name].to_numpy()
            columns += [values, np.maximum(values[:, None] - knots, 0)]
        for name, means in self.means.items():
            columns.append(means.reindex(np.asarray(rows[name].values), fill_value=0).to_numpy(float))
        return np.column_stack(columns)

    def __call__(self, rows: pd.DataFrame) -> Floats:
        return np.asarray(self.mean + (self._design(rows) - self.centre) @ self.slopes)


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalExtent:
    """The range of one number in bins of its prediction, from which a continuous one is measured.

    Attributes:
        ordered: The logged values of a discrete number, and otherwise None.
        shares: Those of the rows in each bin.
    """

    predict: _Predictor
    edges: Floats
    low: Floats
    high: Floats
    margin: Floats
    ordered: Floats | None
    shares: Floats

    @staticmethod
    def of(rows: pd.DataFrame, given: Sequence[str], values: Floats) -> "LocalExtent":
        predict, discrete = _Predictor.of(rows, given, values), len(np.unique(values)) <= MOST_LEVELS
        predicted, bins = predict(rows), min(len(rows) // ROWS_PER_BIN, MOST_BINS)
        # Edges lie between distinct predictions, so that equal rows share a bin.
        distinct, counts = np.unique(predicted, return_counts=True)
        edges, last, tie = [], 0, 1e-9 * np.ptp(values)
        for place in np.unique(np.searchsorted(counts.cumsum(), np.arange(1, bins) * len(rows) / bins)):
            below = counts[: place + 1].sum()
            if min(below - last, len(rows) - below) >= ROWS_PER_BIN / 2 and np.diff(distinct)[place] > tie:
                edges.append(distinct[place : place + 2].mean())
                last = below
        groups = pd.Series(values if discrete else values - predicted).groupby(np.digitize(predicted, edges))
        low, high = groups.min().to_numpy(), groups.max().to_numpy()
        whole = Extent.of(values)
        return LocalExtent(
            predict=predict,
            edges=np.array(edges),
            low=low,
            high=high,
            margin=np.maximum(LOCAL_MARGIN * (high - low), LEAST_MARGIN * (whole.high - whole.low)),
            ordered=np.sort(values) if discrete else None,
            shares=groups.size().to_numpy() / len(rows),
        )

    def judge(self, rows: pd.DataFrame, values: Floats) -> tuple[Mask, Floats, Floats]:
        """Say which values lie outside the logged range among rows like theirs, and return its two ends."""
        predicted = self.predict(rows)
        place, origin = np.digitize(predicted, self.edges), predicted * (self.ordered is None)
        low, high = origin + self.low[place], origin + self.high[place]
        margin = self.margin[place] + 1e-6 * np.abs(values)
        below, above = values < low - margin, values > high + margin
        if self.ordered is None:
            return below | above, low, high
        as_far = below * np.searchsorted(self.ordered, values, "right")
        as_far += above * (len(self.ordered) - np.searchsorted(self.ordered, values, "left"))
        return as_far * self.shares[place] >= LEAST_EXPECTED, low, high


@dataclass(frozen=True, eq=False)
class LoggedRegion:
    """The logged states and actions. Only the `state` columns that matter are looked at."""

    logged: DistinctRows
    state: tuple[str, ...]
    actions: tuple[str, ...]

    @cached_property
    def _rows(self) -> tuple[pd.DataFrame, Floats]:
        """The logged rows and their counts. The lightest say nothing of the fit, and so do not count."""
        logged = self.logged
        if logged.unweighted is None:
            return logged.frame, logged.count
        order = np.argsort(weight := logged.count / logged.rows)
        least = weight[order[np.searchsorted(logged.count[order].cumsum(), TRIMMED * logged.count.sum())]]
        rows = np.flatnonzero(weight >= least)
        return take(logged.frame, rows), logged.rows[rows]

    def is_numeric(self, name: str) -> bool:
        return isinstance(self.logged.frame[name].values, np.ndarray)

    def extent(self, name: str, trimmed: float = TRIMMED) -> Extent:
        if (key := ("extent", name, trimmed)) not in self._known:
            self._known[key] = Extent.of(self._rows[0][name].to_numpy(), trimmed)
        return self._known[key]  # type: ignore[no-any-return]

    def gaps(self, name: str, values: Floats) -> tuple[Mask, Floats, Floats]:
        """Say which values lie in a gap of a continuous column, and return the logged values on each side."""
        logged, extent = np.unique(self._rows[0][name].to_numpy()), self.extent(name)
        place = np.searchsorted(logged, values)
        below, above = logged[np.maximum(place - 1, 0)], logged[np.minimum(place, len(logged) - 1)]
        far = np.minimum(values - below, above - values) > MARGIN * (extent.high - extent.low)
        return far & (len(logged) >= ROWS_PER_BIN), below, above

    def judge(self, name: str, rows: pd.DataFrame, values: Any) -> tuple[Mask, Floats, Floats]:
        """Say which values of a column were never logged with the other state columns like those of `rows`.

        For numbers, also return the ends of the range that was.
        """
        outside, blank = np.zeros(len(rows), bool), np.full(len(rows), np.nan)
        if len(self._sample) < ROWS_PER_BIN or not set(self.state) - {name}:
            return outside, blank, blank
        if self.is_numeric(name):
            return self._local(name, None).judge(rows, values)
        labels = np.asarray(values)
        for label in pd.unique(labels)[:MOST_LEVELS]:
            outside |= self._local(name, label).judge(rows, np.ones(len(rows)))[0] & (labels == label)
        return outside, blank, blank

    def _local(self, name: str, label: Any) -> LocalExtent:
        if (name, label) not in self._known:
            values = np.asarray(self._sample[name].values)
            target = values if self.is_numeric(name) else 1.0 * (values == label)
            given = [other for other in self.state if other != name]
            self._known[name, label] = LocalExtent.of(self._sample, given, target)
        return self._known[name, label]  # type: ignore[no-any-return]

    @cached_property
    def _known(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def _sample(self) -> pd.DataFrame:
        frame, count = self._rows
        rows = sample(np.ones(len(frame)), MOST_ROWS)[0]
        states = distinct_rows((frame[name].values[rows] for name in self.state), len(rows))[0]
        # A count stands for rows only where states recur. Elsewhere it may be a weight.
        if 2 * len(states) <= len(rows):
            rows = np.repeat(rows, np.minimum(np.ceil(count[rows]), ROWS_PER_BIN).astype(np.intp))
            rows = rows[sample(np.ones(len(rows)), MOST_ROWS)[0]]
        return take(frame, rows, (*self.state, *self.actions))


def sample(weight: Floats, most: int) -> tuple[NDArray[np.intp], Floats]:
    """Return at most so many rows that stand for all, and their shares. The draw is always the same."""
    rows = np.flatnonzero(weight)
    if len(rows) <= most:
        return rows, weight[rows] / weight.sum()
    points = (np.arange(most) + np.random.default_rng(0).random(most)) / most * weight.sum()
    rows, counts = np.unique(np.searchsorted(weight.cumsum(), points), return_counts=True)
    return rows, counts / most
