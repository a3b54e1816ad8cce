"""The numbers by which checks judge a corrected return. They are read off its weights and its scores."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...core.returns.experiment import Units
from ...core.statistics.concentration import TAIL
from ...data.rows.weights import ratio
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...runtime import programs

if TYPE_CHECKING:
    from .corrections import Linear, Study


class Judged(NamedTuple):
    """Each row's estimate, and the numbers by which to judge it.

    Attributes:
        identified: Whether any tail needs no ridge.
        strength: The first-stage F of the combination of effects that it rests on.
        leverage: The mean share that a unit has of its step's squared weights.
        lopsidedness: The skewness of the units' weights, times √n: 0 for an even contrast.
        powers: The `score_powers`, and `extremes` the greatest scores over the standard error.
    """

    value: Floats
    std_error: Floats
    identified: Mask
    strength: Floats
    leverage: Floats
    lopsidedness: Floats
    powers: Floats
    extremes: Floats


def judge(study: "Study", row: "Linear", without_ridge: bool) -> tuple[object, ...]:
    """Return one row's entries of `Judged`."""
    units, missing = study.clustering.units, 0 * row.value
    unit, size, share = np.asarray(units.of_episode), len(units.scale), study.clustering.share
    squares = np.array([np.bincount(unit, step**2, size) for step in row.slopes]) * share
    weights = np.bincount(unit, row.slopes.sum(axis=0), size)
    sizes = ratio(row.scores, np.linalg.norm(row.scores)) * np.sqrt(share)
    return (
        row.value,
        np.sqrt(programs.on_host(Units.variance, units, row.scores)) + missing,
        np.isfinite(row.value) and without_ridge,
        _strength(study, row) + missing,
        ratio(ratio(squares**2 @ share, squares.sum(axis=1)).sum(), squares.sum()),
        (ratio(weights, np.linalg.norm(weights)) ** 3).sum() * np.sqrt(np.count_nonzero(weights)),
        study.clustering.powers(np.nan_to_num(row.scores)[None])[:, 0],
        -np.sort(np.partition(-np.abs(sizes), TAIL)[:TAIL]),
    )


def _strength(study: "Study", row: "Linear") -> float:
    design, history = study.design, study.problem.history
    assert history is not None
    if history.nudge_is_action:
        return np.inf
    steps = zip(design.by_step, row.adjoint, strict=True)
    mix = np.vstack([design.modifiers[rows] @ adjoint.T for rows, adjoint in steps])
    moved = design.weight * (mix * design.nudge).sum(axis=1) * (mix * design.action).sum(axis=1)
    count = history.count[study.episodes.rows[design.places]]
    return float(moved.sum() ** 2 / (moved**2 / count).sum()) if moved.any() else np.inf
