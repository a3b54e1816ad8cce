"""The caller's variables and functions, which formulas may use."""

import inspect
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType
from typing import Any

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
