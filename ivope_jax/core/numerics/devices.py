"""How much work to give a device at once."""

import jax


def widened(size: int) -> int:
    """Scale a chunk or batch that suits a processor's cache. An accelerator pays by the launch instead."""
    return size if jax.default_backend() == "cpu" else 32 * size
