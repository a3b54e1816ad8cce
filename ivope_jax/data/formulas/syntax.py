"""From a formula's text to formulaic's terms, whatever the columns are called and however large it is."""

import keyword
import math
import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos import tokenize
from formulaic.parser.types import ASTNode, Token

from ...errors import InputError
from .variables import MOST_COLUMNS

_STRING_OR_NAME = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]+)`|(?<![\w.])(\w+)""")
_STAND_IN = re.compile(r"_quoted_\d+_")
# The keywords that have a meaning inside an expression, and so need backticks there to name a column.
_OPERATORS = {"and", "or", "not", "in", "is", "if", "else", "for", "lambda", "None", "True", "False"}
# Repeats are counted before they are merged, so the first limit is loose.
MOST_TERMS, MOST_PRODUCTS = 4 * MOST_COLUMNS, 2**21


@dataclass(frozen=True, eq=False)
class Parsed:
    """A formula in whose expressions plain identifiers stand in for quoted columns.

    formulaic's own stand-ins confuse names that differ only in punctuation.

    Attributes:
        quoted: The column that each stands for.
    """

    formula: SimpleFormula
    quoted: dict[str, str]

    def as_written(self, code: str) -> str:
        return _STAND_IN.sub(lambda match: f"`{self.quoted[match[0]]}`", code)


def parse_text(text: str, columns: Collection[Hashable], what: str) -> Parsed:
    """Parse one sum of terms. `what` opens any message."""
    stand_ins: dict[str, str] = {}

    def quote(match: re.Match[str]) -> str:
        word = match[2]
        name = match[1] or (keyword.iskeyword(word) and word not in _OPERATORS and word in columns and word)
        return f" {stand_ins.setdefault(name, f'_quoted_{len(stand_ins)}_')} " if name else match[0]

    text = _STRING_OR_NAME.sub(quote, text.strip().removeprefix("~"))
    quoted = {stand_in: name for name, stand_in in stand_ins.items()}
    try:
        # Outside an expression, formulaic must see that `price` and price are one factor.
        for token in reversed([token for token in tokenize(text) if token.kind is Token.Kind.NAME]):
            if token.token in quoted:
                if (name := quoted[token.token]) in ("0", "1"):
                    raise InputError(
                        f"{what} would take the column {name} for the intercept. Write I(`{name}`)."
                    )
                begin, end = token.source_loc
                text = f"{text[:begin]}`{quoted[token.token]}`{text[(end or 0) + 1 :]}"
        _refuse_huge(DefaultFormulaParser().get_ast(text), what)
        formula = Formula(text)
    except (FormulaicError, SyntaxError) as error:
        words = [word for word in sorted(_OPERATORS) if word in columns]
        hint = f" Inside a call, write a column such as `{words[0]}` in backticks." if words else ""
        raise InputError(f"{what} cannot be read as a formula: {str(error).splitlines()[0]}{hint}") from None
    if not isinstance(formula, SimpleFormula) or not len(formula):
        raise InputError(
            f"{what} must be one sum of terms, with no '~' or '|'. Name the outcome with reward=, and write "
            "fixed effects as C(column) or in absorb=."
        )
    check_width(len(formula), what)
    return Parsed(formula, quoted)


def check_width(width: float, what: str) -> None:
    if width > MOST_COLUMNS:
        raise InputError(
            f"{what} would make {width:,} columns or so, and the limit is {MOST_COLUMNS:,}. Use fewer "
            "products or knots, or enter a continuous column as a number. Fixed effects with many levels "
            "go in absorb=, beside which the instrument may have any number of levels."
        )


def _refuse_huge(tree: Any, what: str) -> None:
    """Bound the terms of every part before any is expanded. A long sum is too deep for recursion."""
    nodes, terms = [tree], dict[int, int]()
    for node in nodes:
        nodes += node.args if isinstance(node, ASTNode) else ()
    for node in reversed(nodes):
        terms[id(node)] = (
            _terms(node, [terms[id(x)] for x in node.args], what) if isinstance(node, ASTNode) else 1
        )
        if terms[id(node)] > MOST_TERMS:
            check_width(terms[id(node)], f"Part of {what}")


def _terms(node: Any, parts: list[int], what: str) -> int:
    symbol = node.operator.symbol
    if symbol in ("**", "^") and (power := str(getattr(node.args[1], "token", ""))).isdigit():
        terms = sum(math.comb(parts[0], size + 1) for size in range(min(int(power), parts[0], 16)))
        if terms <= MOST_TERMS and max(parts[0], 2) ** min(int(power), 64) > MOST_PRODUCTS:
            raise InputError(
                f"{what} has a power of {power}, which would take over {MOST_PRODUCTS:,} products to expand. "
                "Lower it, or write a*b*c for all the products of some columns, or I(a**2) for arithmetic."
            )
        return terms
    if symbol in (":", "*"):
        return math.prod(parts) + (symbol == "*") * sum(parts)
    return parts[0] if symbol == "-" else sum(parts)
