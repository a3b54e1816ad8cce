"""What the core uses of `jax.lax`, in plain Python and NumPy, where nothing has a derivative."""

from collections.abc import Callable
from operator import itemgetter
from typing import TypeVar

import jax
import numpy as np
from numpy.typing import NDArray

Carry = TypeVar("Carry")
Tree = TypeVar("Tree")
Result = TypeVar("Result")
Floats = NDArray[np.float64]


def stop_gradient(tree: Tree) -> Tree:
    return tree


def rsqrt(values: Floats) -> Floats:
    return 1 / np.sqrt(values)


def top_k(values: Floats, count: int) -> tuple[Floats, NDArray[np.intp]]:
    places = np.argpartition(-values, count - 1)[:count]
    places = places[np.argsort(-values[places])]
    return values[places], places


def cond(
    condition: bool, then: Callable[..., Result], otherwise: Callable[..., Result], *given: object
) -> Result:
    return then(*given) if condition else otherwise(*given)


def while_loop(goes_on: Callable[[Carry], bool], step: Callable[[Carry], Carry], carry: Carry) -> Carry:
    while goes_on(carry):
        carry = step(carry)
    return carry


def fori_loop(first: int, end: int, step: Callable[[int, Carry], Carry], carry: Carry) -> Carry:
    for index in range(first, end):
        carry = step(index, carry)
    return carry


def scan(
    step: Callable[[Carry, Tree], tuple[Carry, Result]],
    carry: Carry,
    stacks: Tree | None = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carry, Result]:
    """There must be a step or more."""
    order, results = -1 if reverse else 1, []
    for index in range(length or len(jax.tree.leaves(stacks)[0]))[::order]:
        carry, result = step(carry, jax.tree.map(itemgetter(index), stacks))
        results.append(result)
    return carry, jax.tree.map(lambda *leaves: np.array(leaves), *results[::order])


def map(function: Callable[[Tree], Result], stacks: Tree, batch_size: int | None = None) -> Result:
    return scan(lambda _, each: (None, function(each)), None, stacks)[1]


def custom_linear_solve(
    product: object,
    right: Floats,
    solve: Callable[[object, Floats], Floats],
    transpose_solve: object = None,
    symmetric: bool = False,
) -> Floats:
    return solve(product, right)
