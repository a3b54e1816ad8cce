"""The action shares by instrument level, for `report.plots` to draw."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..problems.finite import finite_map
from ..problems.problem import Problem
from ..report import plots

MOST_PLOTTED_LEVELS = 2000


def plot_first_stage(problem: Problem, ax: Any = None) -> Any:
    """Plot the actions' shares in each instrument level, or in the fullest of very many."""
    refusal = (
        "The first stage can be plotted only for finitely many actions and levels. See fit.diagnostics()."
    )
    cells = finite_map(problem, refusal).logs
    if (nudges := problem.nudges) is not None:
        if not nudges.chances.size:
            raise InputError(
                "iv.randomized has a continuous nudge, with no levels to plot. See fit.diagnostics()."
            )
        drawn = nudges.drawn.take(cells.keys["level"].labels[cells.level])
        free = drawn.codes < drawn.ended
        keys = {role: key.take(free) for role, key in {**cells.keys, "level": drawn}.items()}
        cells = replace(cells, keys=keys, count=cells.count[free], crossed=True)
    elif cells.basis is not None:
        raise InputError(refusal)
    if not problem.instrumented:
        raise InputError("A fit with no instrument has no first stage to plot.")
    levels = cells.keys["level"].values()
    width, by_state = len(levels), cells.crossed and len(cells.states) > 1
    codes, level = np.unique(cells.full_level, return_inverse=True)
    shown = np.sort(np.argsort(-np.bincount(level, cells.count), kind="stable")[:MOST_PLOTTED_LEVELS])
    kept = np.isin(level, shown)
    rows = np.zeros((len(shown), len(cells.actions)))
    np.add.at(rows, (np.searchsorted(shown, level[kept]), cells.action[kept]), cells.count[kept])
    labels = [
        f"{cells.states[state]}, {levels[index]}" if by_state else levels[index]
        for state, index in zip(*np.divmod(codes[shown], width), strict=True)
    ]
    ax = plots.first_stage(labels, cells.actions, rows / rows.sum(axis=1, keepdims=True), ax=ax)
    if len(shown) < len(codes):
        ax.set_ylabel(f"the fullest {len(shown):,} of {len(codes):,} levels")
    return ax
