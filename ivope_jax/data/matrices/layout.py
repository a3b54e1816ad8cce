"""From matrices on the host to the core's, padded to one of a few lengths."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from ...core.numerics.matrices import SparseRows
from ...errors import InputError
from .padding import padded

HostMatrix: TypeAlias = NDArray[np.float64] | sparse.csr_array

LARGEST_MATRIX = 2**29


def slots_needed(matrix: HostMatrix) -> int:
    """Return the most entries that any row holds."""
    return (
        max(int(np.diff(matrix.indptr).max()), 1) if isinstance(matrix, sparse.csr_array) else matrix.shape[1]
    )


def choose_slots(needed: int, width: int) -> int | None:
    """Return the slots of a sparse layout, or None where a dense one is better."""
    return needed if 4 * needed <= width else None


def check_size(entries: int, what: str) -> None:
    if entries > LARGEST_MATRIX:
        raise InputError(
            f"{what} would take {entries:,} numbers, and the limit is {LARGEST_MATRIX:,}. Use fewer rows or "
            "terms, or round the columns so that rows repeat."
        )


def to_core(matrix: HostMatrix, slots: int | None) -> Any:
    """Return NumPy leaves. Spare rows repeat the last one, since a row of zeros would read as an ending."""
    rows, width = matrix.shape
    check_size(rows * (slots or width), "One matrix of rows by terms")
    if slots is None:
        return padded(matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix, "edge")
    matrix = sparse.csr_array(matrix)
    filled = np.arange(slots) < np.diff(matrix.indptr)[:, None]
    columns: Any = np.zeros((rows, slots), np.int32)
    entries: Any = np.zeros((rows, slots))
    columns[filled], entries[filled] = matrix.indices, matrix.data
    columns, entries = (padded(part, "edge") for part in (columns, entries))
    return SparseRows(columns=columns, entries=entries, width=width)
