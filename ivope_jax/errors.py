"""What the library raises and warns."""

import inspect
import warnings
from collections.abc import Iterable
from itertools import islice
from pathlib import Path


class InputError(ValueError):
    """The data or an argument cannot be used as given. The message names the cause and the remedy."""


class NotIdentifiedError(ValueError):
    """The logs do not determine the quantity asked for, however many such rows there were."""


class IVOPEWarning(UserWarning):
    """There is an answer, and a reason to doubt it."""


def warn(message: str) -> None:
    """Issue an `IVOPEWarning` that points at the user's line and not at ours."""
    package = str(Path(__file__).parent)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, IVOPEWarning, stacklevel=level)


def listing(labels: Iterable[object], most: int = 6) -> str:
    """Quote the first few labels for a message, and count the others."""
    remaining = iter(labels)
    shown = ", ".join(repr(label) for label in islice(remaining, most))
    others = sum(1 for _ in remaining)
    return f"{shown} and {others:,} more" if others else shown
