"""A policy that is a JAX function of its parameters, or a stack of such policies."""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...errors import InputError, listing
from ...runtime import programs

if TYPE_CHECKING:
    from ..formulas.encoding import Encoding


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def in_64_bits() -> bool:
    return jnp.result_type(float) == np.float64


@dataclass(frozen=True, eq=False)
class UsersFunction:
    """A JAX function that runs in the float mode of the code that gave it, even within a 64-bit program.

    In another mode a key draws other numbers, thresholds round otherwise, and a NumPy constant that it closes
    over breaks its owner's next `jit`. Programs are cached by this object, so each reads its globals anew.
    """

    function: Callable[..., Any]
    x64: bool = field(default_factory=in_64_bits)

    def own(self, array: Array) -> Array:
        """Narrow an array as JAX would in that mode."""
        with programs.in_float_mode(self.x64):
            kind: Any = jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)
        return array if kind == array.dtype else array.astype(kind)

    def __call__(self, *arguments: object) -> Any:
        with programs.in_float_mode(self.x64):
            return jax.tree.map(jnp.asarray, self.function(*arguments))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (_pickled(UsersFunction, self.function, self.x64),)


@dataclass(frozen=True, eq=False)
class Rule:
    """The user's function, with all of its parameters but their arrays.

    Attributes:
        others: By position, the leaves that are not arrays, such as a module's activation function.
        kinds: The arrays' own types, which a search widens.
        gaussian: Whether it returns a mean and a standard deviation.
    """

    apply: UsersFunction
    structure: Any
    others: dict[int, Any]
    kinds: tuple[np.dtype, ...]
    gaussian: bool

    def params(self, arrays: Sequence[Any]) -> Any:
        rest, places = iter(arrays), range(self.structure.num_leaves)
        return self.structure.unflatten([self.others[i] if i in self.others else next(rest) for i in places])

    def __call__(self, arrays: Sequence[Array], states: Array) -> Array:
        """Return (n,) actions, (n, A) probabilities or, if it is `gaussian`, (n, 2)."""
        typed = [x.astype(kind) if is_float(x) else x for x, kind in zip(arrays, self.kinds, strict=True)]
        output = self.apply(self.params(list(map(self.apply.own, typed))), self.apply.own(states))
        if not self.gaussian:
            return _without_unit_axis(jnp.asarray(output))
        if not isinstance(output, tuple | list) or len(output) != 2:
            raise TypeError("a Gaussian policy must return a tuple, (mean, standard deviation)")
        return jnp.stack([jnp.broadcast_to(_without_unit_axis(x), len(states)) for x in output], axis=1)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (_pickled(Rule, *(getattr(self, x.name) for x in fields(self))),)


def _without_unit_axis(output: Array) -> Array:
    return output[:, 0] if output.shape[1:] == (1,) else output


def _pickled(*call: object) -> bytes:
    import cloudpickle  # Which, unlike pickle, takes a lambda.

    return cloudpickle.dumps(call)


def _unpickled(call: bytes) -> object:
    make, *arguments = pickle.loads(call)
    return make(*arguments)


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
        return self._rule.apply.function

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

    The function always runs in the float mode that is on now, so it acts just as when you call it.

    Args:
        apply: A pure JAX function `apply(params, states)`, each of whose rows depends on its own state only.
            `states` is an (n, k) float array of the state's columns, in the order that the fit's summary
            lists them. A column of numbers is given as it is. A column of labels is given as 0, 1, ...: the
            place among its declared categories, or else among its logged labels, sorted.
            It returns (n, A) probabilities of the logged actions, in their declared order or else sorted; or
            (n,) or (n, 1) actions, which are places in that order only if the actions are not numbers.
            With several action columns it must return probabilities, of their logged combinations.
        params: Any pytree, such as a Flax or Equinox module. Its arrays are copied, and keep their types.
        stacked: Whether the leading axis of every array runs over policies. Pass such a stack to
            `Fit.evaluate` in place of the mapping; its rows are named 0, 1, ...

    Example:
        `iv.parametric(lambda line, states: line[0] + line[1] * states[:, 0], np.array([1.0, 0.0]))`
    """
    return policy_of(UsersFunction(apply), params, stacked, gaussian=False)


def gaussian(apply: Callable[[Any, Any], Any], params: Any, *, stacked: bool = False) -> Parametric:
    """Make a policy that draws a continuous action from a normal law. It goes wherever `parametric` does.

    Args:
        apply: As in `parametric`, but it returns the tuple (mean, standard deviation). Each is one number, or
            has the shape (n,) or (n, 1).
        params: As in `parametric`.
        stacked: As in `parametric`.

    Example:
        `iv.gaussian(lambda p, states: (p[0] * states[:, 0], jnp.exp(p[1])), np.array([0.5, -1.0]))`
    """
    return policy_of(UsersFunction(apply), params, stacked, gaussian=True)


def policy_of(apply: UsersFunction, params: object, stacked: bool, gaussian: bool) -> Parametric:
    if not callable(apply.function):
        raise InputError(
            f"The function apply(params, states) comes first, not a {type(apply.function).__name__}."
        )
    if not isinstance(stacked, bool | np.bool_):
        raise InputError(f"stacked must be True or False, not {stacked!r}.")
    leaves, structure = jax.tree.flatten(params)
    kinds = (np.ndarray, np.generic, Array) if stacked else (np.ndarray, np.generic, Array, float)
    others = {place: leaf for place, leaf in enumerate(leaves) if not isinstance(leaf, kinds)}
    arrays = tuple(_copied(leaf) for place, leaf in enumerate(leaves) if place not in others)
    rule = Rule(apply, structure, others, tuple(array.dtype for array in arrays), gaussian)
    return Parametric(rule, arrays, _stack_size(arrays) if stacked else None)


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
