"""Which terms keep a formula fit from identifying a policy's value, in words."""

import numpy as np
from formulaic.parser.types import Term

from ..core.numerics.linalg import Span
from ..data.formulas.expectations import RowFeatures
from ..data.formulas.specification import Specification
from ..errors import listing
from ..runtime.engine import Engine
from ..runtime.quantities import Quantities
from ..runtime.scores import has_value
from .cures import explain_full_rank, tell_states_apart
from .problem import Problem


def explain_terms(
    problem: Problem, specification: Specification, features: RowFeatures, quantities: Quantities, row: int
) -> str:
    """Say whether the logs or the instrument fall short, and where."""
    if cause := explain_full_rank(problem, features.width):
        return cause
    naive = problem.naive
    rank, logged_rank = problem.rank, naive.rank
    plain = not has_value(naive.engine, quantities.select([row]))
    names = _undetermined((naive if plain else problem).engine, features)
    if plain or rank == logged_rank:
        return (
            f"the logged features have rank {logged_rank:,} of {features.width:,}, and the policy or the "
            f"start goes where no logged row does. The logs cannot tell the effects of {listing(names, 10)} "
            "apart. Simplify features=, or keep to the states and actions that were logged."
        )
    absent = [
        str(term)
        for term in specification.features.formula
        if term not in specification.instrument.formula and not _acts(specification, term)
    ]
    advice = (
        f"Terms of the state that are not confounded are their own instruments: add {listing(absent)} to "
        "instrument=."
        if absent
        else f"Each feature that involves {listing(specification.actions)} needs its own instrument "
        "column that moves it: add the matching products or powers of the instrument, or simplify features=."
    )
    history = problem.history
    moves = history is not None and bool(history.moving)
    if specification.randomized:
        advice = tell_states_apart(problem) if moves else "The nudge varies too little. Simplify features=."
    elif absent and moves and quantities.looks_ahead and history and not history.trusts_state:
        advice = (
            f"instrument= lacks {listing(absent)}. Add the terms that never change. One that moves is valid "
            "only if no confounder lasts, so leave it out if it has drawn a warning, on the previous step or "
            f"of Nickell bias. {tell_states_apart(problem)}"
        )
    return (
        f"the first stage has rank {rank:,} of {logged_rank:,}, and does not tell the effects of "
        f"{listing(names, 10)} apart. {advice}"
    )


def _acts(specification: Specification, term: Term) -> bool:
    acting = {piece.name for piece in specification.features.pieces if piece.reads(specification.actions)}
    return any(factor.expr in acting for factor in term.factors)


def _undetermined(engine: Engine, features: RowFeatures) -> list[str]:
    units = features.conditioning.apply(np.eye(features.width))
    known = engine.judge(Span.contains_each, engine.model.span, units)
    return [name for name, ok in zip(features.design.names, known, strict=True) if not ok]
