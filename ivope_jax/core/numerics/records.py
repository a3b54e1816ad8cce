"""Typed wrappers for JAX's pytree registration and `jit`."""

import dataclasses
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast, dataclass_transform

import jax

from .backend import on_host
from .modules import as_argument

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[..., Any])


def static(**options: Any) -> Any:
    """Mark a field of a record as known at trace time."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass and a pytree."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False, kw_only=True)(cls))


def jit(*static_names: str) -> Callable[[Function], Function]:
    """Return `jax.jit` in a form that takes modules, and leaves the signature visible to type checkers."""

    def decorate(function: Function) -> Function:
        jitted = jax.jit(function, static_argnames=static_names)

        @wraps(function)
        def call(*given: object, **named: object) -> object:
            return jitted(*map(as_argument, given), **{name: as_argument(x) for name, x in named.items()})

        return cast(Function, call)

    return decorate


def traced_once(function: Function) -> Function:
    """Let programs share the trace of a function that also runs on the host."""
    jitted = jax.jit(function)
    return cast(Function, wraps(function)(lambda *given: (function if on_host() else jitted)(*given)))
