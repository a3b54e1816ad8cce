"""A hash of labels that is the same in every run, on every machine, in every time zone and for every library.

Stored cell tables hold buckets made by it, so it must never change.
"""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..tables.coding import Coded, encode
from ..tables.labels import in_utc


def hash_labels(column: Coded) -> NDArray[np.uint64]:
    """Return 64 well-mixed bits for each label, by the SplitMix64 finaliser."""
    if column.labels.dtype.kind in "biu":
        bits = column.labels.astype(np.uint64)
    else:
        bits = np.fromiter(map(_bits, column.values()), np.uint64, len(column.labels))
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def into_buckets(cluster: Coded, buckets: int) -> Coded:
    """Replace each cluster by the number of its bucket."""
    return cluster.relabel(encode((hash_labels(cluster) % np.uint64(buckets)).astype(np.int64)))


def _bits(label: Any) -> int:
    if isinstance(label, int):
        return label % 2**64
    text = label if type(label) is str else str(in_utc(label))
    # An id lands in one bucket whether a chunk was read as integers or as text.
    if text.removeprefix("-").isdecimal():
        return int(text) % 2**64
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little")
