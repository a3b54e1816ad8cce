"""Pytrees with leaves that are not arrays, such as an Equinox module's activation, as arguments of `jit`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import jax
import numpy as np
from jax import Array
from jax.tree_util import Partial

Tree = TypeVar("Tree")
TRACEABLE = (np.ndarray, np.generic, Array, float)


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Static:
    value: object
    # 1 and True are equal.
    kind: type


def is_traceable(leaf: object) -> bool:
    return isinstance(leaf, TRACEABLE)


def hide_statics(tree: Tree) -> Tree:
    """Move the leaves that JAX cannot trace into the tree's structure."""
    return jax.tree.map(lambda leaf: leaf if is_traceable(leaf) else _Static(leaf, type(leaf)), tree)


def show_statics(tree: Tree) -> Tree:
    def is_static(node: object) -> bool:
        return isinstance(node, _Static)

    return jax.tree.map(lambda node: node.value if is_static(node) else node, tree, is_leaf=is_static)


def _call(function: Callable[..., object], *arguments: object) -> object:
    return show_statics(function)(*arguments)


def as_partial(function: Callable[..., object]) -> Partial:
    """Return a function, a `Partial` or a callable module as a `Partial` whose leaves are all arrays."""
    if isinstance(function, Partial) and all(map(is_traceable, jax.tree.leaves(function))):
        return function
    is_plain = jax.tree_util.all_leaves([function])
    return Partial(function) if is_plain else Partial(_call, hide_statics(function))


def as_argument(argument: object) -> object:
    return as_partial(argument) if callable(argument) else argument


def pick(stack: Tree, index: Array | int) -> Tree:
    """Take one of a stack of pytrees. They share any single number, such as a module's dropout rate."""
    return jax.tree.map(lambda leaf: leaf[index] if leaf.ndim else leaf, stack)
