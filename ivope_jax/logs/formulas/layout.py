"""From matrices on the host to the core's, padded to one of a few lengths."""

from typing import Any

import numpy as np
from scipy import sparse

from ...core.matrices import SparseRows
from ...errors import InputError
from ..to_core import padded_size
from .design import HostMatrix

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
    spare = ((0, padded_size(rows) - rows), (0, 0))
    if slots is None:
        return np.pad(
            matrix.toarray() if isinstance(matrix, sparse.csr_array) else matrix, spare, mode="edge"
        )
    matrix = sparse.csr_array(matrix)
    filled = np.arange(slots) < np.diff(matrix.indptr)[:, None]
    columns: Any = np.zeros((rows, slots), np.int32)
    entries: Any = np.zeros((rows, slots))
    columns[filled], entries[filled] = matrix.indices, matrix.data
    columns, entries = (np.pad(part, spare, mode="edge") for part in (columns, entries))
    return SparseRows(columns=columns, entries=entries, width=width)


def compactly(matrix: HostMatrix) -> Any:
    """Return the core's form of a matrix in the layout that suits it."""
    return to_core(matrix, choose_slots(slots_needed(matrix), matrix.shape[1]))
