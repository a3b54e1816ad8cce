"""The two ways in which a formula's fixed effects mislead: a bias, and noise that clusters cannot show."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..errors import listing
from ..logs.formulas import factors
from ..logs.formulas.design import Design
from ..logs.formulas.reading import Rows
from ..logs.formulas.specification import Specification
from ..logs.formulas.variables import distinct_rows, stack, take

Codes = NDArray[np.integer]

# With G effects and n rows, the bias of an autoregression is G / √n × √((1 + ρ) / (1 − ρ)) standard errors.
# This bound on G / √n keeps it under a half for a persistence ρ of up to 0.6.
MOST_EFFECTS_PER_ROOT_ROW = 0.25


@dataclass(frozen=True, kw_only=True)
class Panel:
    """What a formula's fixed effects do to its estimates.

    Attributes:
        cluster_effects: The term of the features that gives the clusters effects of their own, if any.
        nickell_bias: A warning, if the instrument has a moving state beside effects for short groups.
    """

    cluster_effects: str | None
    nickell_bias: str | None

    @staticmethod
    def of(specification: Specification, rows: Rows, features: Design, instrument: Design) -> "Panel":
        own = None
        if (cluster := rows.cluster) is not None:
            effects = _fixed_effects(features, rows, set(specification.state))
            own = next((term for term, groups in effects if _determines(groups, cluster)), None)
        return Panel(cluster_effects=own, nickell_bias=_nickell_bias(specification, rows, instrument))


def _kinds(*columns: Any) -> int:
    return len(distinct_rows(columns, len(columns[0]))[0])


def _determines(known: Any, other: Any) -> bool:
    return _kinds(known, other) == _kinds(known)


def _fixed_effects(design: Design, rows: Rows, variables: set[str]) -> Iterator[tuple[str, Codes]]:
    """Yield each term that is made of categories of these variables alone, with the group of every cell."""
    frame, categories = rows.cells.frame, {}
    for piece in design.terms.pieces:
        encoding = design.spec.encoder_state.get(piece.name, (None, {}))[1]
        if "categories" in encoding and variables.issuperset(piece.variables):
            categories[piece.name] = factors.evaluate(piece, frame, design.spec.transform_state)
    for term in design.terms.formula:
        if all(factor.expr in categories for factor in term.factors):
            yield str(term), distinct_rows((categories[f.expr] for f in term.factors), len(frame))[1]


def _nickell_bias(specification: Specification, rows: Rows, instrument: Design) -> str | None:
    continuing = np.flatnonzero(rows.successor >= 0)
    if rows.arrivals is None or not len(continuing):
        return None
    steps = stack(
        take(rows.cells.frame, continuing, specification.state),
        take(rows.arrivals, rows.successor[continuing]),
    )
    used = {*instrument.terms.variables, *(column for column, _ in instrument.terms.lags.values())}
    pairs = {name: _halves(steps[name].values) for name in specification.state if name in used}
    held = {name for name, (now, later) in pairs.items() if (now == later).all()}

    num_rows = rows.cells.count.sum()
    for term, groups in _fixed_effects(instrument, rows, held):
        if groups.max() <= MOST_EFFECTS_PER_ROOT_ROW * np.sqrt(num_rows):
            continue
        moving = [name for name, pair in pairs.items() if name not in held and not _is_clock(*pair)]
        if moving and _holds_episodes(groups, rows, continuing, [pairs[name] for name in moving]):
            return (
                f"instrument= has {listing(moving)}, which moves from step to step, beside the fixed effects "
                f"{term}, with only {num_rows / (groups.max() + 1):,.0f} rows each. An effect fitted to so "
                "few steps takes in the shocks that moved the state, so estimates may be off by several "
                "standard errors, or have the wrong sign (Nickell bias). More groups do not help. Drop the "
                "fixed effects if the groups are alike, or replace the moving state in instrument= by lag() "
                "of the instrument proper."
            )
    return None


def _halves(values: Any) -> list[NDArray[Any]]:
    """Split a column into the values before and after each step, in a form that can be compared."""
    return np.split(values.codes if isinstance(values, pd.Categorical) else values, 2)


def _is_clock(now: NDArray[Any], later: NDArray[Any]) -> bool:
    """Say whether a variable moves as a date does, with no shock."""
    return 2 * _kinds(now) <= len(now) and _determines(now, later)


def _holds_episodes(groups: Codes, rows: Rows, continuing: Codes, moving: list[list[NDArray[Any]]]) -> bool:
    """Say whether a row's next step is in its own group, as with shops and not with years."""
    cluster = rows.cluster
    if cluster is not None and (_determines(groups, cluster) or _determines(cluster, groups)):
        return True
    own = groups[continuing]

    def share_found_in(other: Codes) -> float:
        columns = (np.concatenate(pair) for pair in ([own, other], *moving))
        logged, reached = np.split(distinct_rows(columns, 2 * len(own))[1], 2)
        return float(np.isin(reached, logged).mean())

    # A state with few values is found in any group. Where clusters speak against episodes, allow for that.
    by_chance = 0 if cluster is None else share_found_in((own + 1) % (groups.max() + 1))
    return share_found_in(own) - by_chance > 0.25
