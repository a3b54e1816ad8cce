"""Open a saved policy."""

import os
from collections.abc import Callable
from typing import Any

from ...data.policies.stored import file
from ...errors import InputError
from .learned import LearnedPolicy
from .learned_table import LearnedTable


def load_policy(
    path: str | os.PathLike[str], apply: Callable[[Any, Any], Any] | None = None, *, like: Any = None
) -> LearnedPolicy:
    """Read a file that `LearnedPolicy.save` wrote. Nothing in the file is run or imported.

    The policy predicts as the saved one did, and goes wherever that could. Its `curve` is empty.

    Args:
        path: The policy file.
        apply: For a parametric policy, the function that was given to `parametric`. It is tried on a few
            stored states, and refused unless it returns there what the original did.
        like: For parameters that hold a class of your own, such as a dataclass or an Equinox module: any
            parameters of the same structure. Its classes and functions are used, and its numbers are not.

    Raises:
        InputError: The file is not a policy file, is damaged or is of a newer version; or `apply` or `like`
            is missing or does not match.
    """
    document = file.read(path)
    with file.intact(path):
        if document["kind"] == "table":
            if apply is not None or like is not None:
                raise InputError("This policy is a table of states and actions. Leave out apply= and like=.")
            return LearnedTable._restored(document)
        if document["kind"] != "parametric":
            raise KeyError(document["kind"])
        try:
            from .learned_rule import LearnedRule
        except ImportError as error:
            raise ImportError("A parametric policy needs the formula extra of ivope_jax.") from error
        return LearnedRule._restored(document, apply, like)
