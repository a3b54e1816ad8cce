"""Join the tallies of the processes of one `jax.distributed` job, each of which reads its own rows."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...errors import InputError

Part = TypeVar("Part")


def gather(read_own: Callable[[], Part]) -> list[Part]:
    """Return what every process read, in process order. An error in one is an error in all, not a hang."""
    failure: Exception | None = None
    try:
        message = pickle.dumps(read_own())
    except Exception as error:
        # The error itself may not survive a pickle.
        failure = error
        sent = InputError(str(error)) if isinstance(error, InputError) else RuntimeError(repr(error))
        message = pickle.dumps(sent)
    parts = _exchange(message)
    for process, part in enumerate(parts):
        if isinstance(part, Exception):
            raise type(part)(f"In process {process}: {part}") from failure
    return parts


def _exchange(own: bytes) -> list[Any]:
    from jax.experimental.multihost_utils import process_allgather

    # Shards differ in size and in labels, so they travel as bytes, padded to the longest.
    message = np.frombuffer(own, np.uint8)
    longest = int(process_allgather(np.int32(len(message))).max())
    return [
        pickle.loads(row.tobytes()) for row in process_allgather(np.pad(message, (0, longest - len(message))))
    ]
