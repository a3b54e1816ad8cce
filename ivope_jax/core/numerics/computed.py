"""Tall matrices whose rows a function computes, a chunk at a time, whenever they are needed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

from .arithmetic import as_float
from .modules import as_partial
from .records import record, static
from .rows import Rows
from .shapes import require_shape


@record
class ComputedRows(Rows):
    """Row i is that of `function(*arrays)`, and depends on row i of each array alone."""

    function: Partial
    arrays: tuple[Array, ...]
    width: int = static()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.arrays[0]), self.width

    def block(self, rows: Array) -> Array:
        return as_float(self.function(*(array[rows] for array in self.arrays)))


def as_column(values: ArrayLike) -> Array:
    """Convert floats to the caller's float mode. Integers stay, since a function may index with them."""
    values = jnp.asarray(values)
    return as_float(values) if jnp.issubdtype(values.dtype, jnp.floating) else values


def result_on_rows(name: str, function: Partial, *arrays: Array) -> tuple[int, ...]:
    """Return the shape of one row of a function's result, after checking that it has one for each row."""
    shapes = []
    for length in (2, 3):  # Two lengths, since any one might be the size of another axis.
        chunks = (jax.ShapeDtypeStruct((length, *array.shape[1:]), array.dtype) for array in arrays)
        shapes.append(getattr(jax.eval_shape(lambda f, *x: f(*x), function, *chunks), "shape", None))
    if shapes[0] is None or shapes != [(length, *shapes[0][1:]) for length in (2, 3)]:
        found = "no single array" if shapes[1] is None else f"the shape {shapes[1]}"
        raise AssertionError(f"{name} must return an array with a row for each row; for 3 it gave {found}.")
    return shapes[0][1:]


def by_rows(function: Callable[..., Array], *arrays: ArrayLike) -> ComputedRows:
    """Stand for the (n, k) matrix `function(*arrays)`, which is computed in chunks and never held whole.

    Pass it as the `instrument` of `summarize_rows`, or to `mean`.

    Args:
        function: A JAX function from m rows of each array to (m, k). Each row of the result must depend on
            that row alone: a mean over the rows would be that of a chunk. Each new function compiles again.
            To change or differentiate what it reads, pass `jax.tree_util.Partial(function, data)`.
        arrays: Arrays whose first axis runs over the logged rows.
    """
    columns = tuple(map(as_column, arrays))
    if not columns or not columns[0].ndim or not len(columns[0]):
        raise AssertionError("by_rows needs one or more arrays, whose first axis runs over the logged rows.")
    for place, column in enumerate(columns):
        require_shape(f"arrays[{place}]", column, len(columns[0]), *["k"] * (column.ndim - 1))
    row = result_on_rows("function", function := as_partial(function), *columns)
    if len(row) != 1:
        raise AssertionError(f"function must return the shape (m, k) for m rows, but gives {('m', *row)}.")
    return ComputedRows(function=function, arrays=columns, width=row[0])


def joined(parts: Sequence[ComputedRows]) -> tuple[ComputedRows, Array]:
    """Stack the rows of one function. Also say whether it read the same data in every part."""
    first = parts[0]

    def kind(part: ComputedRows) -> Any:
        sizes = [jnp.shape(leaf) for leaf in jax.tree.leaves(part.function)]
        return jax.tree.structure(part), sizes, [array.shape[1:] for array in part.arrays]

    if any(kind(part) != kind(first) for part in parts):
        raise AssertionError(
            "merge needs the same instrument in every summary. Give by_rows one function object, and not a "
            "new lambda for each chunk, with arrays of the same columns."
        )
    data = zip(*(jax.tree.leaves(part.function) for part in parts), strict=True)
    same = jnp.array([jnp.array_equal(leaf, leaves[0]) for leaves in data for leaf in leaves[1:]], bool).all()
    arrays = jax.tree.map(lambda *columns: jnp.concatenate(columns), *(part.arrays for part in parts))
    return replace(first, arrays=arrays), same
