"""Parse a formula, and find out what it reads."""

import ast
import re
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from formulaic import SimpleFormula
from formulaic.parser.types import Factor, Term

from ...errors import InputError
from ..rows.roles import Lag
from ..tables.tables import require_columns
from .expressions import CALLED, Expression
from .syntax import Parsed, parse_text

_LAG = re.compile(
    r"""(?<![\w.`])lag\(\s*(?:(\w+)|([`'"])(.+?)\2)\s*(?:,\s*(?:steps\s*=\s*)?([1-9]\d*)\s*)?\)"""
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Piece:
    """A factor of a formula, such as `stock`, `C(region)` or `bs(price, df=4)`.

    Attributes:
        use: "bare" for a column, "category" for C(column, ...), and otherwise "computed".
        variables: The columns that it reads.
        expression: None for a bare column.
    """

    name: str
    use: str
    variables: tuple[str, ...]
    expression: Expression | None = None

    def reads(self, columns: Collection[str]) -> bool:
        return any(name in columns for name in self.variables)


@dataclass(frozen=True, eq=False, kw_only=True)
class Terms:
    """A parsed formula.

    Attributes:
        role: The argument that it came from, for messages.
        formula: Its factors are look-ups by name, since we evaluate them and formulaic only lays them out.
        lags: For each variable that stands for a `lag(...)`, its column and number of steps.
        carried: Absorbed columns that no term reads. They are part of the state all the same.
    """

    role: str
    formula: SimpleFormula
    pieces: tuple[Piece, ...]
    lags: Mapping[str, tuple[str, int]]
    carried: tuple[str, ...] = ()

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for piece in self.pieces for name in piece.variables)) + self.carried

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables that are columns of the table, read in the row itself."""
        return tuple(
            name for name in self.variables if {name, str(name).removeprefix("no ")}.isdisjoint(self.lags)
        )

    def uses(self, variable: str) -> set[str]:
        uses = {piece.use for piece in self.pieces if variable in piece.variables}
        return {"category"} if variable in self.carried else uses

    def absorbing(self, columns: Iterable[str] = ()) -> "Terms":
        """Return the terms with an intercept first, which stands for the effects of some columns."""
        intercept = Term([Factor("1", eval_method="literal")])
        formula = SimpleFormula([intercept, *(term for term in self.formula if term != intercept)])
        carried = tuple(name for name in dict.fromkeys(columns) if name not in self.variables)
        return replace(self, formula=formula, carried=carried)


def parse(role: str, text: Any, columns: tuple[Hashable, ...], scope: Mapping[str, Any]) -> Terms:
    """Parse the right-hand side of a formula. `scope` holds the caller's variables."""
    if not isinstance(text, str):
        example = "tax + lag(tax) + stock" if role == "instrument" else "price + stock + C(region)"
        raise InputError(f"{role}= must be a formula such as {example!r}, not a {type(text).__name__}.")
    lags: dict[str, tuple[str, int]] = {}

    def name_lag(match: re.Match[str]) -> str:
        column, steps = match[1] or match[3], int(match[4] or 1)
        require_columns([column], columns)
        lags[f"{column} at lag {steps}"] = column, steps
        return f"`{column} at lag {steps}`"

    parsed = parse_text(
        _LAG.sub(name_lag, text) if role == "instrument" else text, columns, f"{role}={text!r}"
    )
    # Rows with no earlier row get a dummy, so that it does not matter what stands in for their lag.
    markers = [f"no {name}" for name in lags]
    terms = [*parsed.formula, *(Term([Factor(marker, eval_method="lookup")]) for marker in markers)]
    factors = dict.fromkeys(factor for term in terms for factor in term.factors)
    known = (*columns, *lags, *markers)
    pieces = {
        factor: _piece(role, factor, parsed, known, scope)
        for factor in factors
        if factor.eval_method != Factor.EvalMethod.LITERAL
    }
    looked_up = {factor: Factor(piece.name, eval_method="lookup") for factor, piece in pieces.items()}
    formula = SimpleFormula(
        [Term(looked_up.get(factor, factor) for factor in term.factors) for term in terms]
    )
    return Terms(role=role, formula=formula, pieces=tuple(pieces.values()), lags=lags)


def _piece(
    role: str, factor: Factor, parsed: Parsed, columns: tuple[Hashable, ...], scope: Mapping[str, Any]
) -> Piece:
    if factor.eval_method == Factor.EvalMethod.LOOKUP:
        require_columns([factor.expr], columns)
        return Piece(name=factor.expr, use="bare", variables=(factor.expr,))
    name = parsed.as_written(factor.expr)
    expression = Expression.of(factor.expr, parsed.quoted, columns, scope, f"{name} in {role}=")
    if CALLED + "lag" in expression.names:
        raise InputError(
            f"{name} in {role}= cannot be used. lag(column) and lag(column, steps) belong in instrument=. To "
            "make an earlier value part of the state, give it a column of its own."
        )
    if not (variables := tuple(dict.fromkeys(expression.columns.values()))):
        raise InputError(f"{name} in {role}= reads no column of the table. Add its values as a column.")
    match ast.parse(factor.expr, mode="eval").body:
        case ast.Call(func=ast.Name(id="C"), args=[ast.Name(), *_]) if len(variables) == 1:
            return Piece(name=name, use="category", variables=variables, expression=expression)
    return Piece(name=name, use="computed", variables=variables, expression=expression)


def state_formula(features: Terms, actions: Collection[str]) -> str:
    """Return the formula of the features with the action taken out of every term."""
    pieces, terms = {piece.name: piece for piece in features.pieces}, ["1"]
    for term in features.formula:
        parts = [pieces[factor.expr] for factor in term.factors if factor.expr in pieces]
        acting = [piece for piece in parts if piece.reads(actions)]
        codes = [f"{{{p.name}}}" if p.expression else f"`{p.name}`" for p in parts if p not in acting]
        terms += [":".join(codes)] * bool(codes)
        # The action cannot be taken out of a factor such as I(stock * price), so its columns enter bare.
        terms += [f"`{name}`" for piece in acting for name in piece.variables if name not in actions]
    return " + ".join(dict.fromkeys(terms))


def bare_terms(role: str, entries: Iterable[Any]) -> Terms:
    """Return the terms that read some columns, or their `Lag`, just as they are."""
    names, lags = [], dict[str, Any]()
    for entry in entries:
        if isinstance(entry, Lag):
            lags[name := f"{entry._column} at lag {entry._steps}"] = entry._column, entry._steps
        names += [name, f"no {name}"] if isinstance(entry, Lag) else [entry]
    pieces = tuple(Piece(name=str(name), use="bare", variables=(name,)) for name in dict.fromkeys(names))
    terms = [Term([Factor(piece.name, eval_method="lookup")]) for piece in pieces]
    formula = SimpleFormula([Term([Factor("1", eval_method="literal")]), *terms])
    return Terms(role=role, formula=formula, pieces=pieces, lags=lags)
