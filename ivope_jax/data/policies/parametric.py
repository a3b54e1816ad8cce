"""A policy that is a JAX function of its parameters, or a stack of such policies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...errors import InputError, listing

if TYPE_CHECKING:
    from ..formulas.encoding import Encoding


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


@dataclass(frozen=True, eq=False)
class Rule:
    """The user's function, with all of its parameters but their arrays.

    Programs are cached by this object and not by the function, so each `parametric` reads its globals anew.

    Attributes:
        others: By position, the leaves that are not arrays, such as a module's activation function.
    """

    apply: Callable[[Any, Any], Any]
    structure: Any
    others: dict[int, Any]

    def params(self, arrays: Sequence[Any]) -> Any:
        rest, places = iter(arrays), range(self.structure.num_leaves)
        return self.structure.unflatten([self.others[i] if i in self.others else next(rest) for i in places])

    def __call__(self, arrays: Sequence[Array], states: Array) -> Array:
        # Not every operation accepts float32 weights beside float64 states.
        wide = [array.astype(states.dtype) if is_float(array) else array for array in arrays]
        return jnp.asarray(self.apply(self.params(wide), states))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # Which, unlike pickle, takes a lambda.

        return _unpickled, (cloudpickle.dumps((self.apply, self.structure, self.others)),)


def _unpickled(fields: bytes) -> Rule:
    import cloudpickle

    return Rule(*cloudpickle.loads(fields))


@dataclass(frozen=True, eq=False, repr=False)
class Parametric:
    """A policy with parameters. Make one with `parametric`."""

    _rule: Rule
    _arrays: tuple[Any, ...]
    # The number of policies in a stack, and which of them this stands for, if only one.
    _count: int | None = None
    _row: int | None = None
    # A learned policy keeps that of its fit. Any other takes that of the fit which evaluates it.
    _encoding: "Encoding | None" = None

    @property
    def _parametric(self) -> "Parametric":
        return self

    @property
    def apply(self) -> Callable[[Any, Any], Any]:
        """The function, as given."""
        return self._rule.apply

    @property
    def params(self) -> Any:
        """A copy of the parameters, with NumPy arrays."""
        return self._rule.params([array.copy()[()] for array in self._arrays])

    @property
    def _free(self) -> Any:
        """The parameters that can be learned, in their own structure, with None for the other leaves."""
        rule = replace(self._rule, others=dict.fromkeys(self._rule.others))
        return rule.params([array if is_float(array) else None for array in self._arrays])

    def _with(self, free: Any) -> "Parametric":
        """Return the policy with new values for those, each in the precision that it had."""
        new = iter(jax.tree.leaves(free))
        arrays = (np.array(next(new), array.dtype) if is_float(array) else array for array in self._arrays)
        return replace(self, _arrays=tuple(arrays))

    def __repr__(self) -> str:
        numbers = sum(array.size for array in self._arrays) // (self._count or 1)
        what = "policy" if self._count is None else f"stack of {self._count:,} policies, each"
        return f"<parametric {what} with {numbers:,} parameters>"


def parametric(apply: Callable[[Any, Any], Any], params: Any, *, stacked: bool = False) -> Parametric:
    """Make a policy from a JAX function and its parameters, for formula and continuous fits.

    Args:
        apply: A pure JAX function `apply(params, states)`, each of whose rows depends on its own state only.
            `states` is an (n, k) float array of the state's columns, in the order that the fit's summary
            lists them. A column of numbers is given as it is. A column of labels is given as 0, 1, ...: the
            place among its declared categories, or else among its logged labels, sorted.
            It returns (n, A) probabilities of the logged actions, in their declared order or else sorted; or
            (n,) actions, which are places in that order only if the actions are not numbers.
            With several action columns it must return probabilities, of their logged combinations.
        params: Any pytree. Its arrays are copied, and its floats reach `apply` as float64.
        stacked: Whether the leading axis of every array runs over policies. Pass such a stack to
            `Fit.evaluate` in place of the mapping; its rows are named 0, 1, ...

    Example:
        `iv.parametric(lambda line, states: line[0] + line[1] * states[:, 0], np.array([1.0, 0.0]))`
    """
    if not callable(apply):
        raise InputError(
            f"parametric takes the function apply(params, states) first, not a {type(apply).__name__}."
        )
    if not isinstance(stacked, bool | np.bool_):
        raise InputError(f"stacked must be True or False, not {stacked!r}.")
    leaves, structure = jax.tree.flatten(params)
    kinds = (np.ndarray, np.generic, Array) if stacked else (np.ndarray, np.generic, Array, float)
    others = {place: leaf for place, leaf in enumerate(leaves) if not isinstance(leaf, kinds)}
    arrays = tuple(_copied(leaf) for place, leaf in enumerate(leaves) if place not in others)
    return Parametric(Rule(apply, structure, others), arrays, _stack_size(arrays) if stacked else None)


def _copied(leaf: Any) -> Any:
    if isinstance(leaf, jax.core.Tracer):
        raise InputError("parametric needs concrete parameters. Within jit or grad, use ivope_jax.core.")
    is_key = isinstance(leaf, Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return leaf if is_key else np.array(leaf)


def _stack_size(arrays: Sequence[Any]) -> int:
    lengths = {array.shape[0] if array.ndim else 0 for array in arrays}
    if len(lengths) != 1 or 0 in lengths:
        raise InputError(
            "With stacked=True, every array of params needs the same leading axis, with an entry for each "
            f"policy; their shapes are {listing(array.shape for array in arrays) or 'none'}. Stack a list "
            "of parameters with jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)."
        )
    return int(lengths.pop())


def parametric_of(policy: Any) -> Parametric | None:
    """Return the `Parametric` that a policy is or, if it was learned, holds."""
    return policy._parametric if hasattr(type(policy), "_parametric") else None


def unstacked(policies: Any) -> Any:
    """Return a stack as the mapping from row to policy that it stands for, and anything else as it is."""
    if (stack := parametric_of(policies)) is None or stack._count is None:
        return policies
    return {row: replace(stack, _row=row) for row in range(stack._count)}
