"""Parse a formula, and find out what it reads."""

import ast
import builtins
import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from ...errors import InputError
from ..tables.tables import require_columns

_LAG = re.compile(
    r"""(?<![\w.`])lag\(\s*(?:(\w+)|([`'"])(.+?)\2)\s*(?:,\s*(?:steps\s*=\s*)?([1-9]\d*)\s*)?\)"""
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Piece:
    """A factor of a formula, such as `stock`, `C(region)` or `bs(price, df=4)`.

    Attributes:
        code: The factor as a Python expression.
        use: "bare" for a column, "category" for C(column, ...), and otherwise "computed".
        variables: The columns that it reads.
        borrowed: The caller's variables and functions that it reads.
    """

    name: str
    code: str
    use: str
    variables: tuple[str, ...]
    borrowed: Mapping[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Terms:
    """A parsed formula.

    Attributes:
        role: The argument that it came from, for messages.
        lags: For each variable that stands for a `lag(...)`, its column and number of steps.
    """

    role: str
    formula: SimpleFormula
    pieces: tuple[Piece, ...]
    lags: Mapping[str, tuple[str, int]]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for piece in self.pieces for name in piece.variables))

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables that are columns of the table, read in the row itself."""
        return tuple(
            name for name in self.variables if {name, name.removeprefix("no ")}.isdisjoint(self.lags)
        )

    @property
    def context(self) -> dict[str, Any]:
        return {name: value for piece in self.pieces for name, value in piece.borrowed.items()}

    def uses(self, variable: str) -> set[str]:
        return {piece.use for piece in self.pieces if variable in piece.variables}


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

    formula = _formula(role, _LAG.sub(name_lag, text) if role == "instrument" else text, text)
    # Rows with no earlier row get a dummy, so that it does not matter what stands in for their lag.
    markers = [f"no {name}" for name in lags]
    if markers:
        formula = SimpleFormula([*formula, *_formula(role, "0 + `" + "` + `".join(markers) + "`", text)])
    factors = dict.fromkeys(factor for term in formula for factor in term.factors)
    known = (*columns, *lags, *markers)
    pieces = (_piece(role, f, known, scope) for f in factors if f.eval_method != Factor.EvalMethod.LITERAL)
    return Terms(role=role, formula=formula, pieces=tuple(pieces), lags=lags)


def _formula(role: str, text: str, written: str) -> SimpleFormula:
    try:
        formula = Formula(text.strip().removeprefix("~"))
    except (FormulaicError, SyntaxError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{role}={written!r} cannot be read as a formula: {reason}") from None
    if not isinstance(formula, SimpleFormula) or not len(formula):
        raise InputError(
            f"{role}={written!r} must be one sum of terms, with no '~' or '|'. Name the outcome with "
            "reward=, and write fixed effects as C(column)."
        )
    return formula


def _piece(role: str, factor: Factor, columns: tuple[Hashable, ...], scope: Mapping[str, Any]) -> Piece:
    name = factor.expr
    if factor.eval_method == Factor.EvalMethod.LOOKUP:
        require_columns([name], columns)
        return Piece(name=name, code=f"`{name}`", use="bare", variables=(name,), borrowed={})
    aliases: dict[str, str] = {}
    tree = ast.parse(sanitize_variable_names(name, {}, aliases), mode="eval").body
    values, functions = _names(tree, aliases, columns)
    if "lag" in functions:
        raise InputError(
            f"{name} in {role}= cannot be used. lag(column) and lag(column, steps) belong in instrument=. To "
            "make an earlier value part of the state, give it a column of its own."
        )
    variables = tuple(value for value in values if value in columns)
    others = [other for other in values + functions if other not in variables and other not in TRANSFORMS]
    unknown = [other for other in others if other not in scope and not hasattr(builtins, other)]
    if missing := [other for other in unknown if other in functions]:
        raise InputError(f"{name} in {role}= calls {missing[0]}, which is not defined where the fit is made.")
    require_columns([*variables, *unknown], columns)
    if not variables:
        raise InputError(f"{name} in {role}= reads no column of the table. Add its values as a column.")
    wraps = isinstance(tree, ast.Call) and getattr(tree.func, "id", None) == "C" and len(variables) == 1
    plain = wraps and any(isinstance(first, ast.Name) for first in getattr(tree, "args", ())[:1])
    borrowed = {other: scope[other] for other in others if other in scope}
    use = "category" if plain else "computed"
    return Piece(name=name, code=name, use=use, variables=variables, borrowed=borrowed)


def _names(
    tree: ast.expr, aliases: Mapping[str, str], columns: Collection[Hashable]
) -> tuple[list[str], list[str]]:
    """Return the free names that an expression reads, and those that it calls, outermost first."""
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = [call.func for call in calls if isinstance(call.func, ast.Name)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    free = [node.id for node in names if node not in called and (node.id not in bound or node.id in columns)]
    quoted = [call.args[0] for call in calls if getattr(call.func, "id", None) == "Q" and call.args]
    free += [str(node.value) for node in quoted if isinstance(node, ast.Constant)]
    return list(dict.fromkeys(aliases.get(name, name) for name in free)), [node.id for node in called]


def state_formula(features: Terms, action: str) -> str:
    """Return the formula of the features with the action taken out of every term."""
    pieces, terms = {piece.name: piece for piece in features.pieces}, ["1"]
    for term in features.formula:
        parts = [pieces[factor.expr] for factor in term.factors if factor.expr in pieces]
        codes = [
            p.code if p.use != "computed" else f"{{{p.code}}}" for p in parts if action not in p.variables
        ]
        terms += [":".join(codes)] * bool(codes)
        # The action cannot be taken out of a factor such as I(stock * price), so its columns enter as they
        # are.
        terms += [
            f"`{name}`" for p in parts if action in p.variables for name in p.variables if name != action
        ]
    return " + ".join(dict.fromkeys(terms))
