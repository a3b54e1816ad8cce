"""The Python in a formula: what each of its names means, and how it is run."""

import ast
import builtins
import inspect
import operator
import sys
from collections import ChainMap
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from symtable import symtable
from types import FrameType, ModuleType
from typing import Any
from unicodedata import normalize

import cloudpickle
import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import Contrasts

from ...errors import InputError, listing
from ..tables.tables import require_columns
from .syntax import check_width

# formulaic's own exp10 is x¹⁰.
BUILT_IN: dict[str, Any] = {**vars(builtins), **TRANSFORMS, "exp10": partial(np.power, 10.0)}
# It marks a name that is called, which is then never a column: C(C) works.
CALLED = "_called_"
# The arguments by which built-in transforms are told how many columns to make.
_SIZES = ("df", "degree", "knots", "levels")


@dataclass(frozen=True, eq=False, kw_only=True)
class Expression:
    """Code whose names are all settled.

    Attributes:
        columns: The column that each of some identifiers reads.
        names: What the others mean.
        borrowed: Those that are the caller's.
        modules: The likes of scipy.special, which a process that unpickles it must import too.
    """

    source: str
    columns: Mapping[str, str]
    names: Mapping[str, Any]
    borrowed: frozenset[str]
    modules: tuple[ModuleType, ...]

    @staticmethod
    def of(
        code: str,
        quoted: Mapping[str, str],
        columns: tuple[Hashable, ...],
        scope: Mapping[str, Any],
        what: str,
    ) -> "Expression":
        """A name that is not called is a column if it can be. Otherwise the caller's come first."""
        tree = ast.parse(code, mode="eval")
        nodes = list(ast.walk(tree))
        bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        rewriter = _Rewriter(bound, dict(quoted))
        tree = rewriter.visit(tree)
        read, names, borrowed = {}, {}, set()
        # Python normalises identifiers, which turns the micro sign into a Greek letter.
        spelt = {normalize("NFKC", x): x for x in columns if isinstance(x, str)} | rewriter.quoted
        for identifier in _free_names(tree):
            name = identifier.removeprefix(CALLED)
            if identifier in columns or identifier in spelt:
                read[identifier] = identifier if identifier in columns else spelt[identifier]
            elif name in scope and (name not in BUILT_IN or _hides(scope[name], name, identifier != name)):
                names[identifier] = scope[name]
                borrowed.add(identifier)
            elif name in BUILT_IN:
                names[identifier] = BUILT_IN[name]
            elif identifier == name:
                require_columns([name], columns)
            else:
                raise InputError(f"{what} calls {name}, which is not defined where the fit is made.")
        require_columns(read.values(), columns)
        return Expression(
            source=ast.unparse(tree),
            columns=read,
            names=names,
            borrowed=frozenset(borrowed),
            modules=_submodules(tree, names),
        )

    @property
    def shadowing(self) -> list[str]:
        """The built-in names that the caller's hide."""
        return sorted({x.removeprefix(CALLED) for x in self.borrowed} & BUILT_IN.keys())

    def run(self, columns: Mapping[str, Any], state: dict[int, Any], what: str) -> Any:
        """Evaluate it. Transforms keep their knots and centres in `state`, and learn them if it is empty."""

        def call(place: int, function: Any, /, *arguments: Any, **options: Any) -> Any:
            if any(function is transform for transform in TRANSFORMS.values()) and inspect.isfunction(
                function
            ):
                given = inspect.signature(function).bind(*arguments, **options).arguments
                _check_sizes(given, what)
                if function is TRANSFORMS["C"]:
                    _check_coding(what, **given)
            if function is np.add:
                return _counting(function, *arguments, **options)
            if not getattr(function, "__is_stateful_transform__", False):
                return function(*arguments, **options)
            memory = state.setdefault(place, {})
            trained = bool(memory)
            try:
                return function(*arguments, **options, _state=memory, _context=columns)
            except ValueError:
                if trained and "knots" in memory:
                    _check_range(np.asarray(arguments[0]), memory, ", ".join(columns), what)
                raise

        read = {identifier: columns[name] for identifier, name in self.columns.items()}
        with np.errstate(all="ignore"):
            return eval(self.source, {**self.names, **read, "_call": call, **_SUMS})

    def __reduce__(self) -> tuple[Any, ...]:
        # Plain pickle takes neither modules, nor functions that another process cannot import.
        return _unpickled, (cloudpickle.dumps(vars(self)),)

    def __deepcopy__(self, memo: Any) -> "Expression":
        return self


def _counting(operation: Callable[..., Any], *terms: Any, **options: Any) -> Any:
    """Make booleans count in a sum, as in Python, Polars and R. pandas and NumPy would take + for "or"."""
    if all(isinstance(x, bool) or getattr(getattr(x, "dtype", None), "kind", "") == "b" for x in terms):
        terms = tuple(x * np.int64(1) for x in terms)
    return operation(*terms, **options)


_SUMS = {"_Add": partial(_counting, operator.add), "_Sub": partial(_counting, operator.sub)}


def _hides(own: object, name: str, called: bool) -> bool:
    return own is not BUILT_IN[name] and (callable(own) or not called)


def _unpickled(fields: bytes) -> Expression:
    return Expression(**cloudpickle.loads(fields))


class _Rewriter(ast.NodeTransformer):
    """Turns Q("a b") into an identifier, f(x) into _call(place, _called_f, x) and a + b into _Add(a, b)."""

    def __init__(self, bound: Collection[str], quoted: dict[str, str]) -> None:
        self.bound, self.quoted, self.calls = bound, quoted, 0

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        name = f"_{type(node.op).__name__}"
        return ast.Call(ast.Name(name, ast.Load()), [node.left, node.right], []) if name in _SUMS else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        self.calls += 1
        match node:
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(column))]):
                self.quoted[identifier := f"_named_{self.calls}_"] = column
                return ast.Name(identifier, ast.Load())
            case ast.Call(func=ast.Name(id=name)) if name not in self.bound:
                node.func = ast.Name(CALLED + name, ast.Load())
        arguments = [ast.Constant(self.calls), node.func, *node.args]
        return ast.Call(ast.Name("_call", ast.Load()), arguments, node.keywords)


def _free_names(tree: ast.AST) -> list[str]:
    """Return the names that the code reads from outside itself, outermost first."""
    scopes = [symtable(f"lambda: ({ast.unparse(tree)})", "", "eval")]
    for scope in scopes:
        scopes += scope.get_children()
    free = {x.get_name() for scope in scopes for x in scope.get_symbols() if x.is_global()} - {
        "_call",
        *_SUMS,
    }
    return list(dict.fromkeys(x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and x.id in free))


def _submodules(tree: ast.AST, names: Mapping[str, Any]) -> tuple[ModuleType, ...]:
    paths = (ast.unparse(node).split(".") for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    dotted = (
        ".".join([names[root].__name__, *rest]) for root, *rest in paths if inspect.ismodule(names.get(root))
    )
    return tuple(sys.modules[name] for name in dotted if name in sys.modules)


def _check_sizes(arguments: Mapping[str, Any], what: str) -> None:
    for size in (arguments[name] for name in _SIZES if arguments.get(name) is not None):
        check_width(len(size) if hasattr(size, "__len__") else size, what)


def _check_coding(what: str, data: Any, contrasts: Any = None, levels: Any = None, **others: Any) -> None:
    """formulaic would fail late on patsy's contrasts, and take an unlisted value for the baseline."""
    kind = contrasts if inspect.isclass(contrasts) else type(contrasts)
    if contrasts is not None and not issubclass(kind, Contrasts | Collection):
        raise TypeError(f"its contrasts must be formulaic's, or a matrix, and not a {kind.__name__}")
    listed = None if levels is None else set(levels)
    if listed and (absent := [x for x in pd.Series(data).dropna().unique().tolist() if x not in listed]):
        raise InputError(f"{what} meets {listing(absent)}, which its levels= must list too.")


def _check_range(values: Any, spline: Mapping[str, Any], variables: str, what: str) -> None:
    low, high = spline["lower_bound"], spline["upper_bound"]
    if values.min() < low or values.max() > high:
        raise InputError(
            f"{what} is asked for {variables} from {values.min():.6g} to {values.max():.6g}, but its knots "
            f"were fitted from {low:.6g} to {high:.6g}. Stay inside that range, or say what lies outside it, "
            "as with extrapolation='clip' or 'extend'."
        ) from None


# Their frames stand between the user's code and ours, as in `logs.pipe(iv.fit_formula, ...)`.
GO_BETWEENS = {"ivope_jax", "narwhals", "pandas", "polars"}


def callers_names() -> Mapping[str, Any]:
    """Return the names that an expression could use on the user's line."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in GO_BETWEENS:
        frame = frame.f_back
    return ChainMap(*_enclosing(frame), frame.f_globals) if frame else {}


def _enclosing(frame: FrameType | None) -> list[dict[str, Any]]:
    """A comprehension or a lambda does not capture a name that only a string mentions, so look outwards."""
    inner, scopes = None, []
    while frame:
        if inner is None or any(constant is inner for constant in frame.f_code.co_consts):
            inner = frame.f_code
            scopes.append(dict(frame.f_locals))
        frame = frame.f_back
    return scopes
