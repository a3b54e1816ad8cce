"""Runs the projections that turn a per-row estimator into one with absorbed effects."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..core.absorption.absorbed import Absorbed
from ..core.absorption.dummies import Dummies
from ..core.absorption.features import AbsorbedFeatures
from ..core.absorption.instruments import ManyLevels, WithinBasis
from ..core.absorption.projection import Absorption
from ..core.instruments.basis import Basis
from ..core.instruments.levels import Levels
from ..core.methods.estimator import Estimator
from ..core.statistics.leverage import fits_itself
from ..errors import InputError
from . import programs, threads
from .progress import progress

# Beyond this many levels of the largest factor times those of the others, checks go by rough leverages.
CHEAP_TABLE = 2**18
# A row that its effects all but fit is not trusted to show more than ten times its residual's square.
LEVERAGE_CAP = 0.9
# Each thread holds a few vectors as long as the logs.
MOST_THREADS = 4
# Fewer rows are projected in NumPy before a program would have compiled.
MOST_HOST_ROWS = 2**17


def absorbing(plain: Estimator, effects: Dummies, levels: Dummies | None, crossed_levels: int) -> Estimator:
    """Project the effects out of logs whose features and basis are arrays that begin with the intercept.

    Their leverages are left for `with_leverages`.

    Args:
        plain: The estimator without them, with NumPy leaves.
        effects: Their factors.
        levels: Those of the instrument that its basis lacks.
        crossed_levels: As in `Absorbed`.
    """
    summary: Any = plain.summary
    logged, basis, count = plain.features.array, summary.instrument.rows, summary.count
    absorbed = Absorbed(
        reward=count, leverage=count, exact=count, inflation=count, crossed_levels=crossed_levels
    )
    method = plain.method.for_logs(replace(summary, absorbed=absorbed))
    if refusal := method.refusal(replace(summary, absorbed=absorbed), plain.features):
        raise InputError(refusal)

    ones: Any = np.ones(len(count))
    absorption = Absorption(dummies=effects, count=count, start_weight=ones / count.sum())
    reward = summary.total / np.where(count > 0, count, 1)
    of_basis = [] if levels else list(basis.T[1:])
    own, *within = _within(absorption, [reward, *logged.T[1:], *of_basis])
    own, width = own + count @ reward / count.sum(), logged.shape[1] - 1
    rows = _columns([ones, *within[:width]])
    rows[:, 1:] += count @ logged[:, 1:] / count.sum()

    instrument: Any = WithinBasis(rows=_columns([ones, *within[width:]]))
    if levels:
        every = effects.beside(levels)
        beyond = _columns([0 * ones, *_within(replace(absorption, dummies=every), list(basis.T[1:]))])
        finest = Levels(codes=levels.codes[0], per_stratum=levels.sizes[0])
        instrument = ManyLevels(dummies=every, basis=Basis(rows=beyond), finest=finest, beyond_effects=count)
    absorbed = replace(absorbed, reward=reward - own)
    return replace(
        plain,
        summary=replace(summary, total=count * own, instrument=instrument, absorbed=absorbed),
        features=AbsorbedFeatures(rows=rows, logged=logged, absorption=absorption),
        method=method,
    )


def with_leverages(
    projected: Estimator, effects: Dummies, in_clusters: Dummies | None, exactly: bool
) -> Estimator:
    """Find how much of each row the effects fit: exactly if that is wanted or cheap, and else roughly.

    `in_clusters` are those of the effects whose levels each lie within one cluster.
    """
    summary: Any = projected.summary
    count, instrument = summary.count, summary.instrument

    def leverage(dummies: Dummies) -> Any:
        exact = exactly or is_cheap(dummies)
        with progress("Fitting"):
            return _runner(count)(Dummies.leverage if exact else Dummies.rough_leverage, dummies, count)

    of_effects = leverage(effects) - 1 / count.sum()
    if isinstance(instrument, ManyLevels):
        instrument = replace(instrument, beyond_effects=leverage(instrument.dummies) - of_effects)
    whole = summary.row_weight * (of_effects + 1 / count.sum())
    exact = (fits_itself(whole) & (count > 0)) | _singletons(effects, summary.effective_rows)
    # A cluster's sum loses nothing of a slope to the effects that lie within it.
    across = summary.row_weight * of_effects
    if in_clusters is not None:
        across = (
            0 * across
            if in_clusters.width == effects.width
            else whole - summary.row_weight * leverage(in_clusters)
        )
    inflation = 1 / np.sqrt(1 - np.where(exact | (count == 0), 0, np.clip(across, 0, LEVERAGE_CAP)))
    absorbed = replace(summary.absorbed, leverage=of_effects, exact=exact, inflation=inflation)
    return replace(projected, summary=replace(summary, instrument=instrument, absorbed=absorbed))


def is_cheap(dummies: Dummies) -> bool:
    return dummies.sizes[0] * dummies.others.width <= CHEAP_TABLE


def _singletons(effects: Dummies, rows: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Find the rows that are alone in a level, or are left so once such rows are set aside."""
    left = rows
    while (
        alone := np.any([np.bincount(x, left)[x] < 1 + 1e-9 for x in effects.codes], axis=0) & (left > 0)
    ).any():
        left = np.where(alone, 0, left)
    return left < rows


def _runner(count: NDArray[np.float64] | Array) -> Callable[..., Any]:
    return programs.on_host if len(count) <= MOST_HOST_ROWS else programs.run


def _columns(columns: list[Any]) -> Any:
    return np.column_stack(columns)


def _within(absorption: Absorption, columns: Sequence[NDArray[np.float64]]) -> list[Any]:
    """Project each distinct column once. One alone would keep only one core busy."""
    sample = slice(None, None, len(absorption.count) // 64 + 1)
    alike: dict[bytes, list[int]] = {}
    first = []
    for place, column in enumerate(columns):
        earlier = alike.setdefault(column[sample].tobytes(), [])
        first.append(next((other for other in earlier if np.array_equal(columns[other], column)), place))
        earlier += [place] * (first[-1] == place)
    placed, distinct = programs.to_device(absorption), sorted(set(first))

    def project(place: int) -> Any:
        return _runner(absorption.count)(Absorption.within, placed, columns[place])

    with progress("Absorbing"):
        found = dict(zip(distinct, threads.in_threads(project, distinct, MOST_THREADS), strict=True))
    if any(np.isnan(column[0]) for column in found.values()):
        raise InputError(
            "The effects in absorb= could not be projected out, since too few rows link their levels to each "
            "other. Absorb fewer columns, merge levels, or fit loosely linked parts of the logs apart."
        )
    return [found[place] for place in first]
