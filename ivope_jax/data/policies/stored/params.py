"""A pytree of parameters in JSON. Classes and functions are code, so only their places are stored."""

from collections import OrderedDict
from collections.abc import Callable
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ....errors import InputError, listing
from .labels import read_distinct, read_label, write_label, write_labels

_DTYPES = {
    np.dtype(kind).name: np.dtype(kind)
    for kind in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", jnp.bfloat16)
}
_CONTAINERS = {kind: kind.__name__ for kind in (dict, OrderedDict, list, tuple)} | {type(None): "None"}


def write_array(array: Any, what: str) -> dict[str, Any]:
    """Every stored type widens exactly to one of JSON's. Infinities, as in masked logits, become text."""
    if array.dtype.name not in _DTYPES:
        raise InputError(
            f"{what} cannot be stored, since its type is {array.dtype}. Use floats, integers or booleans; "
            "for a random key, jax.random.key_data."
        )
    flat = np.ravel(array)
    flat = flat if flat.dtype.kind in "biu" else flat.astype(np.float64)
    if np.isnan(flat).any():
        raise InputError(f"{what} cannot be stored, since it holds NaN. Give it numbers, or leave it out.")
    values = flat.tolist()
    for place in np.flatnonzero(np.isinf(flat)):
        values[place] = str(values[place])
    return {"type": "array", "dtype": array.dtype.name, "shape": list(array.shape), "values": values}


def read_array(entry: Any) -> Any:
    dtype = _DTYPES[entry["dtype"]]
    values = np.array(entry["values"], dtype if dtype.kind in "biu" else np.float64)
    if np.isnan(values).any():
        raise ValueError("an array holds something other than numbers")
    return values.astype(dtype).reshape(entry["shape"])


def write_params(node: Any, where: str = "params", in_class: bool = False) -> dict[str, Any]:
    if isinstance(node, np.ndarray | np.generic | jax.Array):
        return write_array(node, where)
    if jax.tree_util.all_leaves([node]):
        if not callable(node):
            return {"type": "value", "value": write_label(node, f"{where} =")}
        if in_class:  # Such as a module's activation, which comes back with its class.
            return {"type": "function"}
        raise InputError(
            f"{where} cannot be stored, since it is a function and a policy file holds no code. Move it "
            "into apply, and learn the policy again."
        )
    kind, keys, paths, children, _ = _opened(node)
    entry: dict[str, Any] = {"type": kind}
    if kind in ("namedtuple", "class"):
        entry["name"] = type(node).__name__
    if keys is not None:
        entry["keys"] = write_labels(keys, f"In {where}, the key")
    inside = in_class or kind == "class"
    items = (write_params(child, where + path, inside) for path, child in zip(paths, children, strict=True))
    return entry | {"items": list(items)}


def read_params(entry: Any, like: Any = None, where: str = "params") -> Any:
    """Rebuild the parameters. `like` supplies classes and functions, and none of its numbers are used."""
    kind = entry["type"]
    if kind == "array":
        return read_array(entry)
    if kind == "value":
        return read_label(entry["value"])
    if kind == "function":
        if not callable(like):
            raise _unlike(where, "a function", like)
        return like
    keys, items = read_distinct(entry["keys"]) if "keys" in entry else None, entry["items"]
    if like is None:
        if kind == "class":
            raise InputError(
                f"{where} is of the class {entry['name']}, and a policy file holds no code. Pass like=, "
                "parameters of the same structure with any numbers, such as those that the search began at."
            )
        paths = range(len(items)) if keys is None else keys
        parts = [read_params(x, None, f"{where}[{key!r}]") for key, x in zip(paths, items, strict=True)]
        return _BUILDERS[kind](entry.get("name"), keys, parts)
    found = None if jax.tree_util.all_leaves([like]) else _opened(like)
    if found is None or (found[0], found[1], len(found[2])) != (kind, keys, len(items)):
        content = f"{len(items)} items" if keys is None else listing(keys, 12)
        raise _unlike(where, f"a {entry.get('name', kind)} of {content}", like)
    *_, steps, children, structure = found
    return structure.unflatten(
        [read_params(x, child, where + step) for x, child, step in zip(items, children, steps, strict=True)]
    )


def _opened(node: Any) -> tuple[str, tuple[Any, ...] | None, list[str], list[Any], Any]:
    """Return a container's kind, any keys, its children's paths, the children, and its treedef."""
    pairs, structure = jax.tree.flatten_with_path(node, is_leaf=lambda other: other is not node)
    paths, children = [jax.tree_util.keystr(path) for path, _ in pairs], [child for _, child in pairs]
    keys: tuple[Any, ...] | None
    if (kind := _CONTAINERS.get(type(node))) is not None:
        keys = tuple(path[0].key for path, _ in pairs) if isinstance(node, dict) else None
    elif isinstance(node, tuple) and len(getattr(node, "_fields", ())) == len(children):
        kind, keys = "namedtuple", tuple(getattr(node, "_fields", ()))
    else:  # A class that names no children has them numbered, in words that JAX may change.
        named = (not isinstance(path[0], jax.tree_util.FlattenedIndexKey) for path, _ in pairs)
        kind, keys = "class", tuple(paths) if all(named) else None
    return kind, keys, paths, children, structure


def _unlike(where: str, saved: str, like: Any) -> InputError:
    return InputError(
        f"like= differs from the saved parameters at {where}, which was {saved} and is now "
        f"{jax.tree.structure(like)}. Pass parameters of the structure that the policy was learned with."
    )


def _named_tuple(name: str, fields: tuple[str, ...], parts: list[Any]) -> Any:
    """Stand in for a named tuple. `collections.namedtuple` would compile the stored names as source."""
    if any(field.startswith("_") for field in fields):
        raise ValueError("a named tuple has a private field")
    members = {field: property(itemgetter(place)) for place, field in enumerate(fields)}
    made = {"_fields": fields, "__new__": lambda cls, *items: tuple.__new__(cls, items)}
    return type(name, (tuple,), members | made | {"__getnewargs__": lambda self: tuple(self)})(*parts)


_BUILDERS: dict[str, Callable[[Any, Any, list[Any]], Any]] = {
    "None": lambda name, keys, parts: None,
    "list": lambda name, keys, parts: parts,
    "tuple": lambda name, keys, parts: tuple(parts),
    "dict": lambda name, keys, parts: dict(zip(keys, parts, strict=True)),
    "OrderedDict": lambda name, keys, parts: OrderedDict(zip(keys, parts, strict=True)),
    "namedtuple": _named_tuple,
}
