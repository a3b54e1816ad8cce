"""Checks on the shapes of a public function's arguments, made at trace time."""

from typing import Any

from .backend import xp


def require_shape(name: str, value: Any, *sizes: int | str) -> None:
    """Raise unless an argument has these sizes. A letter stands for any size."""
    shape = tuple(value.shape) if hasattr(value, "shape") else xp.shape(xp.asarray(value))
    pairs = zip(shape, sizes, strict=False)
    if len(shape) != len(sizes) or any(not isinstance(size, str) and found != size for found, size in pairs):
        wanted = ", ".join(map(str, sizes)) + "," * (len(sizes) == 1)
        raise AssertionError(f"{name} needs the shape ({wanted}), but has {shape}.")
