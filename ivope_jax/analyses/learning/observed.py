"""What a search needs to maximise a randomised experiment's corrected returns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ...core.learning.goals import ReturnGoal
from ...data.tables.columns import Floats

if TYPE_CHECKING:
    from ...problems.observed.corrections import Study


def return_goal(
    study: "Study",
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
        "cost": design.charged * table[:, :, -1],
        "expected": design.laid_out(design.expected),
        "logged_cost": design.charged * design.laid_out(design.terms.logged[:, -1]),
    }
    tail = later if study.episodes.has_tail else None
    return ReturnGoal(experiment=study.experiment, weights=weights, later=tail, pessimism=pessimism, **arrays)
