"""Join the tallies of the processes of one `jax.distributed` job, each of which reads its own rows."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...errors import InputError

Part = TypeVar("Part")


def gather(read_own: Callable[[], Part]) -> list[Part]:
    """Return what every process read, in process order. Bad input in one is an error in all, not a hang."""
    own: Part | InputError
    try:
        own = read_own()
    except InputError as error:
        own = error
    parts = _exchange(own)
    for process, part in enumerate(parts):
        if isinstance(part, InputError):
            raise InputError(f"In process {process}: {part}")
    return parts


def _exchange(own: object) -> list[Any]:
    from jax.experimental.multihost_utils import process_allgather

    # Shards differ in size and in labels, so they travel as bytes, padded to the longest.
    message = np.frombuffer(pickle.dumps(own), np.uint8)
    longest = int(process_allgather(np.int32(len(message))).max())
    return [
        pickle.loads(row.tobytes()) for row in process_allgather(np.pad(message, (0, longest - len(message))))
    ]
