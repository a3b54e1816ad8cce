"""What a search needs to maximise a randomised experiment's corrected returns."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.learning.goals import ReturnGoal
from ...data.policies.action_terms import TableTerms
from ...data.tables.coding import Mask
from ...data.tables.columns import Floats
from ...problems.observed.corrections import Study
from ...problems.observed.support import MOST_UNSEEN


def return_goal(
    study: Study,
    state: NDArray[np.intp],
    table: Floats,
    weights: Callable[[Any], Any],
    later: Callable[[Any], Any] | None,
    pessimism: float,
) -> ReturnGoal:
    """`table` has g and the cost of K actions in some states, and `state` each row's place among those."""
    design = study.design
    arrays: dict[str, Any] = {
        "state": design.laid_out(state),
        "terms": (table[0, :, :-1] - design.centre) @ design.whitening,
        "cost": table[:, :, -1],
        "expected": design.laid_out(design.expected),
        "logged_cost": design.laid_out(design.terms.logged[:, -1]),
    }
    tail = later if study.episodes.has_tail else None
    return ReturnGoal(experiment=study.experiment, weights=weights, later=tail, pessimism=pessimism, **arrays)


def supported_pairs(study: Study, terms: TableTerms) -> Mask:
    """Say for each state and action whether a policy may choose it there, and the logs show its effect."""
    design, (states, actions) = study.design, terms.table.shape[:2]
    weight = design.weight * design.free
    total, found = np.bincount(terms.state, weight, states), []
    for action in range(actions):
        lacking = study.support.lacking(terms.table[terms.state, action])
        never, unseen = (np.bincount(terms.state, weight * rows, states) for rows in lacking)
        found.append((never == 0) & (unseen < MOST_UNSEEN * total))
    return np.column_stack(found)
