"""A factor's first meeting with the logs, which settles its names, its knots and its centres."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError
from ..tables.columns import Floats
from .column_types import Types, lost_order
from .expressions import CALLED, Expression
from .factors import Factor, agree
from .terms import Piece
from .variables import take

_MOST_REPEATED_ROWS = 2**24


@dataclass(frozen=True, eq=False)
class Trained:
    """A factor, its values in the logs, and what to tell the user of it."""

    factor: Factor
    values: Any
    warnings: tuple[str, ...] = ()


def train(piece: Piece, types: Types, frame: pd.DataFrame, count: Floats) -> Trained:
    """Train a factor on counted rows. The caller's names win over built-in ones wherever they work."""
    own = {name: types[name] for name in piece.variables}
    sound: list[Trained] = []
    errors: list[InputError] = []
    for expression in piece.expression.meanings() if piece.expression else [None]:
        factor = Factor(piece=piece, types=own, expression=expression)
        try:
            sound.append(_checked(_trained(factor, frame, count), frame))
        except InputError as error:
            errors.append(error)
    if not sound:
        raise next((error for error in errors if isinstance(error, _Unfit)), errors[-1])
    chosen, built_in = sound[0], sound[-1]
    if piece.expression is None or not piece.expression.contested:
        return chosen
    names = " and ".join(x.removeprefix(CALLED) for x in piece.expression.contested)
    remedy = "Rename yours to say which you mean."
    if not agree(chosen.values, built_in.values, share=1e-6):
        said = f"{piece.name} uses your own {names}, which gives other values than the built-in one. {remedy}"
    elif chosen.factor.expression is not piece.expression and (
        isinstance(errors[0], _Unfit) or _differs_on_one_row(piece.expression, frame, chosen.values)
    ):
        said = f"{piece.name} uses the built-in {names}, since with your own {errors[0]} {remedy}"
    else:
        return chosen
    return replace(chosen, warnings=(*chosen.warnings, said))


class _Unfit(InputError):
    """The factor runs, but its values cannot be used."""


def _trained(factor: Factor, frame: pd.DataFrame, count: Floats) -> Trained:
    basic, warnings = replace(factor, basic=True, state={}), []
    try:
        if factor.overflows(frame, values := factor.run(frame).values):
            factor, values = basic, basic.run(frame).values
    except InputError as error:
        try:
            factor, values = basic, basic.run(frame).values
        except InputError:
            raise error from error.__cause__
        warnings = lost_order(factor.name, factor.types, error.__cause__ or error)
    if factor.state and (count > 1).any():
        factor = replace(factor, state={})
        repeats = np.ceil(count * min(1, max(_MOST_REPEATED_ROWS, len(count)) / count.sum())).astype(np.intp)
        factor.run(take(frame, np.repeat(np.arange(len(frame)), repeats)))
        values = factor.evaluate(frame).values
    return Trained(factor, values, (*warnings, *_added_booleans(factor, frame, values)))


def _added_booleans(factor: Factor, frame: pd.DataFrame, values: Any) -> list[str]:
    """Warn where + means "or", as it does in pandas and NumPy but not in Polars, R or Stata."""
    if "+" not in factor.name or all(stored.kind != "b" for stored in factor.types.values()):
        return []
    counted = factor.attempt(frame, np.int8, kinds="b")
    if counted is None or agree(counted, values, share=1e-6):
        return []
    return [
        f"{factor.name} treats its booleans as pandas does, so True + True is True and not 2. Write | for "
        "'or', or 1 * a + b to count."
    ]


def _checked(trained: Trained, frame: pd.DataFrame) -> Trained:
    try:
        trained.factor.check(frame, trained.values)
    except InputError as error:
        raise _Unfit(*error.args) from None
    if trained.factor.piece.use == "computed":
        _require_row_by_row(trained.factor, frame, trained.values)
    return trained


def _require_row_by_row(factor: Factor, frame: pd.DataFrame, values: Any) -> None:
    """Evaluate telling rows on their own, where any mean, rank or shift over other rows must change."""
    labelled = isinstance(values, pd.Categorical)
    columns = [frame[name].values for name in frame] + [values if labelled else values[:, 0]]
    ordered = [getattr(column, "codes", column) for column in columns]
    extremes = (find(column) for column in ordered for find in (np.argmin, np.argmax))
    scale = None if labelled else np.ptp(values, axis=0)
    share = 1e-6 if any(stored.single for stored in factor.types.values()) else 1e-12
    for row in {*np.linspace(0, len(frame) - 1, 4).astype(int), *extremes}:
        with suppress(InputError):
            if agree(factor.evaluate(take(frame, np.array([row]))).values, values[[row]], scale, share):
                continue
        raise _Unfit(
            f"{factor.name} gives a row a value that depends on the other rows, so it would change from one "
            "table of states to the next. Use center(), scale() or bs(), which remember the logs; write the "
            "statistic as a number; or compute a column beforehand."
        )


def _differs_on_one_row(expression: Expression, frame: pd.DataFrame, values: Any) -> bool:
    """Say whether the caller's function takes single numbers only, and is not merely `math.log`."""
    row = {name: frame[name].iloc[-1] for name in frame}
    with suppress(Exception):
        found = expression.run(row, {}, "")
        return isinstance(found, Real) and not np.isclose(float(found), values[-1, 0])
    return False
