"""The basis of `iv.randomized` for a formula fit, whose f(s) is the state's terms."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ..rows.history import moves_at_random
from ..rows.nudges import Nudges
from ..rows.screening import Screened
from ..rows.variables import Variable
from ..tables.columns import Floats
from .column_types import ColumnType
from .design import Design
from .specification import Specification
from .variables import take


def randomized_basis(
    specification: Specification,
    types: Mapping[str, ColumnType],
    rows: Screened,
    frame: pd.DataFrame,
    count: Floats,
) -> tuple[Any, Nudges]:
    """Return Ψ for every row of the table."""
    assert specification.randomized is not None
    terms = specification.instrument
    known = np.flatnonzero(~frame[list(terms.variables)].isna().to_numpy(bool).any(axis=1) & (count > 0))
    states = take(frame, known, terms.variables)
    design = Design.of(terms, types, states, count[known])
    placed = sparse.csr_array((np.ones(len(known)), (known, np.arange(len(known)))), (len(frame), len(known)))
    matrix = placed @ sparse.csr_array(design.matrix(states))

    moving = {
        name for name in terms.variables if moves_at_random(Variable.of(frame[name].values), rows.links)
    }
    unsteady = {piece.name for piece in terms.pieces if not moving.isdisjoint(piece.variables)}
    steady = [
        column
        for term, columns in design.spec.term_indices.items()
        if unsteady.isdisjoint(factor.expr for factor in term.factors)
        for column in columns
    ]
    powers = 3 if specification.curved else 1
    action = frame[list(specification.actions)]
    arms = all(frame[name].dtype != float for name in action)
    actions = len(action.dropna().drop_duplicates()) if arms else 0
    return specification.randomized.basis(rows, matrix, matrix[:, steady], powers, actions)
