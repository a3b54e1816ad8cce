"""A formula's factors, evaluated on the columns as the user's table holds them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.materializers.types import FactorValues
from formulaic.parser.types import Factor as FormulaicFactor
from formulaic.utils.cast import as_columns

from ...errors import InputError, listing
from .column_types import Types, unpacked
from .expressions import Expression
from .terms import Piece
from .variables import describe_row, take

LARGEST_ENTRY = 1e100


@dataclass(frozen=True, eq=False)
class Evaluated:
    """A factor in some rows.

    Attributes:
        values: An (n, k) array of float64, or a categorical.
        labelled: The same, with the names and contrasts by which formulaic lays it out.
    """

    values: Any
    labelled: Any

    @staticmethod
    def of(result: Any) -> "Evaluated":
        metadata, raw = (
            getattr(result, "__formulaic_metadata__", None),
            getattr(result, "__wrapped__", result),
        )
        raw = raw if isinstance(raw, dict | pd.DataFrame | pd.Series | pd.Categorical) else np.asarray(raw)

        def marked(values: Any) -> Any:
            return values if metadata is None else FactorValues(values, metadata=metadata)

        declared = metadata is not None and metadata.kind is FormulaicFactor.Kind.CATEGORICAL
        if declared or getattr(raw, "dtype", np.dtype(float)).kind in "OU":
            labels = pd.Categorical(raw).remove_unused_categories()
            if labels.categories.inferred_type == "timedelta":  # As formulaic will hold and name them later.
                labels = labels.rename_categories(pd.to_timedelta(labels.categories))
            return Evaluated(labels, marked(pd.Series(labels)))
        if getattr(raw, "dtype", np.dtype(float)).kind in "mM":
            raise TypeError("it gives times, which have no unit. Take a number from them, as .dt.days does")
        if not isinstance(columns := as_columns(marked(raw)), dict):
            column = np.asarray(raw, np.float64)
            return Evaluated(column[:, None], marked(column))
        numbers = {name: np.asarray(column, np.float64) for name, column in columns.items()}
        return Evaluated(np.column_stack(list(numbers.values())), marked(numbers))


@dataclass(frozen=True, eq=False, kw_only=True)
class Factor:
    """A piece of a formula, with all that is settled when it first meets the logs.

    Attributes:
        types: Those of its variables.
        number: The type that its integers get in place of their own, if those overflow in the logs.
        state: What its transforms have learned.
    """

    piece: Piece
    types: Types
    number: type | None = None
    state: dict[int, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.piece.name

    @property
    def expression(self) -> Expression | None:
        return self.piece.expression

    def run(self, frame: pd.DataFrame, number: Any = None) -> Evaluated:
        """Evaluate it, perhaps with its integers as `number`. The first call trains it."""
        if self.expression is None:
            values = frame[self.name].values
            return Evaluated.of(unpacked(values) if self.types[self.name].beyond_floats else values)
        variables = {name: frame[name].values for name in self.types}
        labelled = all(isinstance(values, pd.Categorical) for values in variables.values())
        if self.piece.use == "category" and labelled and not self.expression.shadowing:
            return self._on(variables)
        for name, stored in self.types.items():
            stored.require_fitting(variables[name], name)
        typed = {name: stored.restore(variables[name]) for name, stored in self.types.items()}
        number = number or self.number
        return self._on(
            {name: x.astype(number) if number and x.dtype.kind in "iu" else x for name, x in typed.items()}
        )

    def evaluate(self, frame: pd.DataFrame) -> Evaluated:
        """Evaluate it once it is trained, perhaps on larger numbers than the logs have."""
        found = self.run(frame)
        return self.run(frame, float) if self.overflows(frame, found.values) else found

    def _on(self, arrays: dict[str, Any]) -> Evaluated:
        assert self.expression is not None
        columns = {name: pd.Series(x, dtype=x.dtype, name=name) for name, x in arrays.items()}
        try:
            found = Evaluated.of(self.expression.run(columns, self.state, self.name))
        except InputError:
            raise
        except Exception as error:  # The formula is the user's code, and may raise anything.
            kinds = ", ".join(f"{name} is {x.dtype}" for name, x in columns.items())
            own = self.expression.shadowing
            hint = f" It uses your own {listing(own)}. Rename that to use the built-in one." * bool(own)
            raise InputError(f"{self.name} cannot be evaluated: {error!r}, where {kinds}.{hint}") from error
        if len(found.values) != (rows := len(next(iter(columns.values())))):
            raise InputError(f"{self.name} gives {len(found.values):,} values for {rows:,} rows.")
        return found

    def overflows(self, frame: pd.DataFrame, found: Any) -> bool:
        """Say whether 64-bit integers wrapped round, as in population**3, which nobody means."""
        whole = [x for x in self.types.values() if x.kind in "iu"]
        if self.number or self.piece.use != "computed" or not whole or isinstance(found, pd.Categorical):
            return False
        in_floats = self.attempt(frame, float)
        if not isinstance(in_floats, np.ndarray) or in_floats.shape != np.shape(found):
            return False
        rows = np.flatnonzero((~np.isclose(found, in_floats, 1e-9, 0) & np.isfinite(in_floats)).any(axis=1))[
            :8
        ]
        if not len(rows):
            return False
        # Either may be at fault, since floats round large integers. Python's own settle it, where they work.
        exact = self.attempt(take(frame, rows, self.types), object)
        if exact is None:
            return not any(x.beyond_floats for x in whole)
        exact = np.asarray(exact, np.float64).reshape(len(rows), -1)
        return bool(np.isclose(exact, in_floats[rows], 1e-9, 0).all())

    def attempt(self, frame: pd.DataFrame, number: Any) -> Any:
        """Return its values with its integers in another type, or None if it then fails."""
        try:
            return self.run(frame, number).values
        except InputError:
            return None

    def check(self, frame: pd.DataFrame, values: Any, levels: list[Any] | None = None) -> None:
        """Raise if it has a value that formulaic would drop, or take for the baseline category."""
        labelled = isinstance(values, pd.Categorical)
        bad = values.codes < 0 if labelled else ~(np.abs(values) <= LARGEST_ENTRY).all(axis=1)
        if bad.any():
            raise InputError(
                f"{self.name} is NaN, infinite or beyond ±{LARGEST_ENTRY:g} at "
                f"{describe_row(frame, int(bad.argmax()), self.types)}. Change the term so that it is "
                "defined there, or correct such values."
            )
        known = set(levels or ())
        if labelled and known and (unseen := [level for level in values.categories if level not in known]):
            raise InputError(
                f"{self.name} meets {listing(unseen)}, which the fit has never seen and knows nothing "
                f"about. Its categories are {listing(levels or ())}."
            )


def agree(found: Any, expected: Any, scale: Any = 0.0, share: float = 1e-12) -> bool:
    """Compare two values of a factor, up to round-off."""
    if type(found) is not type(expected) or found.shape != expected.shape:
        return False
    if isinstance(expected, pd.Categorical):
        return bool((np.asarray(found, object) == np.asarray(expected, object)).all())
    return bool((np.abs(found - expected) <= 1e-6 * scale + share * np.abs(expected)).all())
